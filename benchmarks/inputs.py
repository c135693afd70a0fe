"""What it costs to observe a run's inputs: for each episode, and for a large checkpoint."""

from __future__ import annotations

import asyncio
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median

import psutil

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.driver import Evaluation
from agentcanvas_flows.flows.launching import prepare_evaluation
from agentcanvas_flows.flows.local import _flush_background_workers
from agentcanvas_flows.flows.server import EmbeddedServer

from .measuring import verdict

CHECKPOINT_BYTES = 2 * 2**30
AGENT = """
from pathlib import Path

def act(obs, checkpoint=""):
    return int(Path("prompt.txt").read_text())
"""
OPTIONS = {"env": "gym:CartPole-v1", "step_budget": 1}


async def added_seconds(observed: Evaluation, unobserved: Evaluation) -> float:
    """Return how much longer an observed episode takes. The two runs' lanes take turns."""
    pool = unobserved._pool_here()
    # Its lane gets no journal, and so no audit hook, and its files are not looked at.
    pool._journal, pool._watch.is_quiet = "", lambda: True
    turn, times = asyncio.Lock(), ([], [])

    async def timed(seconds: list[float], _: object, play: Callable[[], Awaitable[object]]) -> None:
        async with turn:
            began = time.perf_counter()
            await play()
            seconds.append(time.perf_counter() - began)

    runs = zip((observed, unobserved), times, strict=True)
    await asyncio.gather(*(run.play_all(partial(timed, seconds)) for run, seconds in runs))
    return median(times[0]) - median(times[1])


def one_step_episode() -> None:
    played = Path(acf.evaluate("agent.py:act", episode_count=500, **OPTIONS).run_dir, "episodes")
    starts = [path.stat().st_mtime for path in played.glob("*/started")]
    whole = (max(starts) - min(starts)) / (len(starts) - 1)
    runs = [prepare_evaluation("agent.py:act", OPTIONS | {"episode_count": 2000}) for _ in "ab"]
    with runs[0].held(), runs[1].held():
        added = asyncio.run(added_seconds(*runs))
    share = added / (whole - added)
    print(f"A one-step episode takes {whole * 1e3:.1f} ms, of which observing is {added * 1e3:.2f}")
    print(f"  {share:+.1%}; at most 5%: {verdict(share <= 0.05)}")


def checkpoint() -> None:
    with Path("checkpoint.bin").open("wb") as file:
        file.writelines(os.urandom(2**20) for _ in range(CHECKPOINT_BYTES // 2**20))
    options = OPTIONS | {"episode_count": 1}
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
            _flush_background_workers()


if __name__ == "__main__":
    main()
