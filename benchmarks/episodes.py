"""Whole evaluations on a real Prefect server: two workers, overhead, and long runs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from agentcanvas_flows.flows.server import EmbeddedServer

from .measuring import example_workspace, verdict

BUSY_POLICY = """
SPLITS["val_unseen"] = 5000
_greedy = GreedyPolicy.forward

async def _busy(self, inputs, ctx):
    sum(range(self.config.get("work", 0)))
    return await _greedy(self, inputs, ctx)

GreedyPolicy.forward = _busy
"""
BARE_TASKS = """
import asyncio, time
import agentcanvas_flows.flows
from prefect import flow, task
from prefect.cache_policies import NO_CACHE

@task(cache_policy=NO_CACHE)
async def nothing():
    pass

@flow
async def bare():
    await nothing()
    began = time.perf_counter()
    for _ in range(500):
        await nothing()
    return (time.perf_counter() - began) / 500

print(asyncio.run(bare()))
"""


@dataclass
class Measured:
    seconds_each: float
    peak_mb: dict[str, float]


def evaluate(folder: Path, episodes: int, *options: str) -> Measured:
    """From the start of the first episode to the end of the last; memory until the very end."""
    command = [sys.executable, "-m", "agentcanvas_flows", "eval", "my_env_graph", "--json"]
    command += ["--episodes", str(episodes), "--step-budget", "1", *options]
    peaks = {"flow": 0.0, "lane": 0.0}
    with (folder / "summary").open("w") as output:
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                for lane in process.children():
                    peaks["lane"] = max(peaks["lane"], lane.memory_info().rss / 2**20)
            time.sleep(0.2)
        # Its peak comes in the last moment, with the summary, where sampling would miss it.
        peaks["flow"] = ended[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    summary = json.loads((folder / "summary").read_text())
    if summary["status"] != "completed":
        raise SystemExit(f"The run did not complete: {summary}")
    played = Path(summary["run_dir"]) / "episodes"
    began = min(path.stat().st_mtime for path in played.glob("*/started"))
    finished = max(path.stat().st_mtime for path in played.glob("*/episode.json"))
    return Measured((finished - began) / episodes, peaks)


def two_workers(folder: Path) -> None:
    busy = ("--set", "policy.work=60000000")
    one, two = (evaluate(folder, 24, *busy, "--workers", count).seconds_each for count in "12")
    print(f"CPU-bound episodes of {one:.2f} s: two workers give {one / two:.2f} times one")
    print(f"  at least 1.7: {verdict(one / two >= 1.7)}")


def overhead(folder: Path) -> Measured:
    bare, ours = [], []
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", BARE_TASKS], capture_output=True, check=True)
        bare.append(float(done.stdout))
        ours.append(evaluate(folder, 500))
    best = min(ours, key=lambda measured: measured.seconds_each)
    ratio = best.seconds_each / min(bare)
    print(
        f"A one-step episode: {best.seconds_each * 1e3:.1f} ms; a bare task: {min(bare) * 1e3:.1f}"
    )
    print(f"  {ratio:.2f} times; at most 2: {verdict(ratio <= 2)}")
    return best


def long_run(folder: Path, short: Measured) -> None:
    long = evaluate(folder, 5000)
    figures = {"ms an episode": (short.seconds_each * 1e3, long.seconds_each * 1e3)}
    figures |= {f"{role} MB": (short.peak_mb[role], long.peak_mb[role]) for role in long.peak_mb}
    for name, (few, many) in figures.items():
        print(f"From 500 to 5,000 episodes, {name}: {few:.1f} to {many:.1f}")
        print(f"  {many / few - 1:+.0%}; within 20%: {verdict(many <= 1.2 * few)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (example_workspace(folder / "workspace") / "nodesets/env/my_env.py").open("a") as env:
            env.write(BUSY_POLICY)
        os.environ["PREFECT_HOME"] = str(folder / "prefect")
        with EmbeddedServer() as embedded:
            (server := embedded.start()).wait_until_up()
            os.environ.update(PREFECT_API_URL=server.api_url, PREFECT_API_AUTH_STRING=server.secret)
            two_workers(folder)
            long_run(folder, overhead(folder))


if __name__ == "__main__":
    main()
