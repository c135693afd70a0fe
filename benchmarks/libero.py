"""LIBERO's steps a second, beside vla-eval's own runner on the same episodes with the same policy.

The policy notes the time of each query, so both sides are timed alike. Start-up is left out.
"""

from __future__ import annotations

import asyncio
import json
import os
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import agentcanvas_flows as acf
from agentcanvas_flows.nodesets.env.env_libero import installation
from tests.libero_assets import CACHE

from .measuring import verdict

# About the length of an episode that succeeds.
SUITE, EPISODES, STEPS, CHUNK, TARGET = "libero_spatial", 2, 120, 5, 2


def policy(front: np.ndarray, wrist: np.ndarray, state: np.ndarray, notes: str) -> np.ndarray:
    """Return five actions that sway the arm, and that depend on both pictures."""
    note = {
        "wall": time.monotonic(),
        "cpu": time.process_time(),
        "hand": state[:3].tolist(),
        "pictures": zlib.crc32(front.tobytes() + wrist.tobytes()),
    }
    with Path(notes).open("a") as file:
        print(json.dumps(note), file=file)
    actions = np.zeros((CHUNK, 7), np.float32)
    actions[:, :2], actions[:, 6] = 0.1 * np.sin([front.mean(), wrist.mean()]), -1
    return actions


def act(obs: dict[str, Any], notes: str = "") -> acf.Chunk:
    return acf.Chunk(policy(obs["agentview_image"], obs["wrist_image"], obs["state"], notes))


def play_ours(notes: Path) -> None:
    summary = acf.evaluate(
        act,
        env="env_libero",
        split=SUITE,
        episode_count=EPISODES,
        worker_count=1,
        overrides={"reset.max_steps": STEPS, "agent.notes": str(notes)},
        workspace=notes.parent,
        out=notes.parent,
    )
    if summary.status != "completed":
        raise SystemExit(f"Our run is {summary.status}: {[e.error for e in summary.episodes]}")


async def play_peer(notes: Path) -> None:
    installation.import_libero()
    import libero.libero
    from vla_eval import serve_background
    from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark
    from vla_eval.connection import Connection
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.runners.sync_runner import SyncEpisodeRunner

    class Server(PredictModelServer):
        def predict(self, obs: dict[str, Any], ctx: Any) -> dict[str, np.ndarray]:
            front, wrist = obs["images"]["agentview"], obs["images"]["wrist"]
            return {"actions": policy(front, wrist, obs["states"], str(notes))}

    # The peer finds the task files through LIBERO's configuration.
    config, package = notes.with_suffix(".yaml"), installation.package_folder()
    folders = {"bddl_files": package / "bddl_files", "init_states": package / "init_files"}
    config.write_text(json.dumps(folders, default=str))
    libero.libero.config_file = str(config)

    benchmark = LIBEROBenchmark(SUITE, send_wrist_image=True, send_state=True)
    task = benchmark.get_tasks()[0]
    with serve_background(Server(chunk_size=CHUNK), host="127.0.0.1") as server:
        async with Connection(server.url) as connection:
            for index in range(EPISODES):
                episode = {**task, "episode_idx": index}
                await SyncEpisodeRunner().run_episode(
                    benchmark, episode, connection, max_steps=STEPS
                )
    benchmark.cleanup()


def steps_a_second(queries: list[dict[str, Any]], clock: str) -> float:
    """Return the speed over whole episodes, each with one reset."""
    gaps = np.diff([query[clock] for query in queries])
    # No query follows the last chunk. It is charged as the first episode's last, with the reset.
    return EPISODES * STEPS / (gaps.sum() + gaps[STEPS // CHUNK - 1])


def main() -> None:
    # That is where `make libero` puts the assets.
    os.environ.setdefault("AGENTCANVAS_CACHE", str(CACHE))
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "ours.jsonl"), Path(folder, "peer.jsonl")
        play_ours(files[0])
        asyncio.run(play_peer(files[1]))
        ours, peer = ([*map(json.loads, file.read_text().splitlines())] for file in files)
    if not len(ours) == len(peer) == EPISODES * STEPS // CHUNK:
        raise SystemExit(f"We asked the policy {len(ours)} times, and the peer {len(peer)} times.")
    pairs = list(zip(ours, peer, strict=True))
    alike = sum(a["pictures"] == b["pictures"] for a, b in pairs)
    apart_m = max(np.abs(np.subtract(a["hand"], b["hand"])).max() for a, b in pairs)
    print(
        f"Equal pictures in {alike} of {len(pairs)} queries; the hands are {apart_m:.1g} m apart."
    )
    for clock in ("wall", "cpu"):
        we, they = steps_a_second(ours, clock), steps_a_second(peer, clock)
        print(
            f"Steps a second, {clock} time: {we:.1f}, {we / they:.2f} times vla-eval's {they:.1f} "
            f"(at least {TARGET}: {verdict(we >= TARGET * they)})"
        )


if __name__ == "__main__":
    main()
