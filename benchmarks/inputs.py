"""What it costs to observe a run's inputs: for each episode, and for a large checkpoint."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import agentcanvas_flows as acf
from agentcanvas_flows.flows.server import EmbeddedServer

from .measuring import verdict

EPISODES, ROUNDS, CHECKPOINT_BYTES = 300, 7, 2 * 2**30
AGENT = """
from pathlib import Path

def act(obs, checkpoint=""):
    return int(Path("prompt.txt").read_text())
"""
COMMAND = "from agentcanvas_flows.cli import main; main()"
# The peer: the same command, with no audit hook in its lanes and no look at any file.
UNOBSERVED = f"""
from agentcanvas_flows.lanes import pool, watch

async def hear_nothing(*_, **__):
    return watch.Heard(watch.Inputs())

pool.JOURNAL_VARIABLE, watch.InputWatch.look = "UNUSED", hear_nothing
{COMMAND}
"""


def seconds_each(program: str) -> float:
    """Return the median time from the start of a one-step episode to the start of the next."""
    arguments = ["eval", "agent.py:act", "--env", "gym:CartPole-v1", "--step-budget", "1", "--json"]
    command = [sys.executable, "-c", program, *arguments, "--episodes", str(EPISODES)]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    starts = sorted(p.stat().st_mtime for p in Path(summary["run_dir"]).glob("episodes/*/started"))
    # Files' times are coarse, so twenty episodes are timed together.
    spans = sorted(after - before for before, after in zip(starts, starts[20:], strict=False))
    return spans[len(spans) // 2] / 20


def one_step_episode() -> None:
    rounds = [(seconds_each(COMMAND), seconds_each(UNOBSERVED)) for _ in range(ROUNDS)]
    observed, unobserved = map(min, zip(*rounds, strict=True))
    print(f"A one-step episode: {observed * 1e3:.2f} ms, and {unobserved * 1e3:.2f} unobserved")
    print(
        f"  {observed / unobserved - 1:+.1%}; at most 5%: {verdict(observed <= 1.05 * unobserved)}"
    )


def checkpoint() -> None:
    with Path("checkpoint.bin").open("wb") as file:
        file.writelines(os.urandom(2**20) for _ in range(CHECKPOINT_BYTES // 2**20))
    options = {"env": "gym:CartPole-v1", "episode_count": 1, "step_budget": 1}
    acf.evaluate("agent.py:act", **options)
    for run in ("first", "second"):
        before, began = psutil.Process().io_counters().read_chars, time.perf_counter()
        acf.evaluate("agent.py:act", overrides={"agent.checkpoint": "checkpoint.bin"}, **options)
        share = (psutil.Process().io_counters().read_chars - before) / CHECKPOINT_BYTES
        seconds = time.perf_counter() - began
        print(
            f"The {run} run on a 2 GB checkpoint: {seconds:.1f} s, reading {share:.2f} of its size"
        )
    print(f"  it is not hashed again: {verdict(share < 0.1)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("agent.py").write_text(AGENT)
        Path("prompt.txt").write_text("1")
        os.environ.update(PREFECT_HOME=f"{folder}/prefect", AGENTCANVAS_CACHE=f"{folder}/cache")
        with EmbeddedServer() as embedded:
            (server := embedded.start()).wait_until_up()
            os.environ.update(PREFECT_API_URL=server.api_url, PREFECT_API_AUTH_STRING=server.secret)
            one_step_episode()
            checkpoint()


if __name__ == "__main__":
    main()
