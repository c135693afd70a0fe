"""What asking a policy server adds to a step, with LIBERO's two pictures at every step.

The server is another process and its policy does nothing. Its own time is what a bare client waits
for the reply to a ready-made frame. The rest of the difference from a function agent is ours.
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

import numpy as np

import agentcanvas_flows as acf
from tests.agents.policy_servers import STAND_IN, OpenPiServer, VlaEvalServer

from .measuring import best_times, verdict

STEPS, TARGET_MS = 300, 2.0
ACTIONS = np.zeros((1, 7), np.float32)


def act(obs: dict[str, Any]) -> np.ndarray:
    obs["agentview_image"], obs["wrist_image"]
    return ACTIONS[0]


def serve(protocol: str) -> None:
    """Serve until the input ends."""

    def policy(_: object) -> np.ndarray:
        server.requests.clear()
        getattr(server, "frames", []).clear()
        return ACTIONS

    params = {"send_state": True, "send_wrist_image": True}
    server = OpenPiServer(policy) if protocol == "openpi" else VlaEvalServer(policy, params=params)
    with server:
        print(server.url, flush=True)
        sys.stdin.read()


async def bare_client(protocol: str, url: str) -> None:
    import msgpack
    from websockets.asyncio.client import connect

    side = 224 if protocol == "openpi" else 256
    picture = {"__ndarray__": True, "data": bytes(side**2 * 3), "dtype": "|u1"}
    picture["shape"] = [side, side, 3]
    message: Any = {"images": {"agentview": picture, "wrist": picture}}
    if protocol == "vla-eval":
        message = {"type": "observation", "payload": message, "seq": 1, "timestamp": 0}
    frame = msgpack.packb(message)
    async with connect(url, compression=None, proxy=None) as socket:
        if protocol == "openpi":
            await socket.recv()
        for _ in range(STEPS):
            await socket.send(frame)
            await socket.recv()


def measure(protocol: str, url: str, folder: str) -> None:
    def play(agent: Any) -> None:
        options = {"log_level": "off", "workspace": folder, "out": Path(folder, "out")}
        result = acf.run(agent, env="arm", step_budget=STEPS, **options)
        if result.status != "done":
            raise SystemExit(" ".join(result.errors))

    contenders = {
        "function": lambda: play(act),
        "served": lambda: play(f"{protocol}:{url}"),
        "bare": lambda: asyncio.run(bare_client(protocol, url)),
    }
    best = best_times(contenders, clock=time.perf_counter)
    function, served, bare = (best[name] / STEPS * 1e3 for name in contenders)
    added = served - function - bare
    print(
        f"A step served by {protocol}: {served:.2f} ms, of which a function agent's step takes "
        f"{function:.2f} and the server {bare:.2f}; {added:.2f} ms more "
        f"(at most {TARGET_MS:g}: {verdict(added <= TARGET_MS)})"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nodesets").mkdir()
        Path(folder, "nodesets", "arm.py").write_text(textwrap.dedent(STAND_IN))
        for protocol in ("openpi", "vla-eval"):
            command = [sys.executable, "-m", "benchmarks.served", protocol]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(command, text=True, **pipes) as server:
                measure(protocol, server.stdout.readline().strip(), folder)


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else main()
