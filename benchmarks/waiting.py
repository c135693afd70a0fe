"""Many agents that only wait, as for a hosted model, beside Inspect AI on the same work."""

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

from .measuring import verdict

EPISODES, AT_ONCE, WAITS = 256, 64, 5
ENV = f"""
from agentcanvas_flows.nodes import Env, Episode, PortDef

class Counter(Env):
    name = "counter"
    step_budget = {WAITS}
    observation_ports = [PortDef("count", "ANY")]

    def episodes(self, split):
        return [Episode(str(n), "scene", "") for n in range({EPISODES})]

    def begin(self, episode, seed):
        self.count = 0

    def observe(self):
        return {{"count": self.count}}

    def step(self, action):
        self.count += action
        return 0, self.count == {WAITS}, False, {{}}

    def score(self):
        return {{"count": self.count}}
"""
AGENT = """
import asyncio

async def act(obs):
    await asyncio.sleep(1)
    return 1
"""
INSPECT_TASK = f"""
import asyncio

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver

@solver
def wait():
    async def solve(state, generate):
        for _ in range({WAITS}):
            await asyncio.sleep(1)
        state.output.completion = state.input_text
        return state
    return solve

@task
def waiting():
    samples = [Sample("yes", target="yes") for _ in range({EPISODES})]
    return Task(samples, solver=wait(), scorer=includes())
"""
# Reading the memory maps of all processes takes CPU time from them.
SAMPLE_S = 3.0


@dataclass
class Measured:
    seconds: float
    peak_gb: float
    output: str


def measure(command: list[str], folder: Path) -> Measured:
    """Time a command to its exit, and sample the proportional set size of all its processes."""
    began, peak = time.perf_counter(), 0
    with (folder / "output").open("w") as output, (folder / "errors").open("w") as errors:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors)
        while process.poll() is None:
            peak = max(peak, _memory_of_descendants())
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_S)
    seconds = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{(folder / 'errors').read_text()}")
    return Measured(seconds, peak / 1e9, (folder / "output").read_text())


def _memory_of_descendants() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "workspace/nodesets").mkdir(parents=True)
        (folder / "workspace/nodesets/counter.py").write_text(ENV)
        (folder / "agent.py").write_text(AGENT)
        (folder / "task.py").write_text(INSPECT_TASK)
        os.environ["PREFECT_HOME"] = str(folder / "prefect")
        ours = [sys.executable, "-m", "agentcanvas_flows", "eval", "agent.py:act", "--json"]
        ours += ["--env", "counter", "--episodes"]
        peer = [str(Path(sys.prefix, "inspect/bin/inspect")), "eval", "task.py"]
        peer += ["--model", "mockllm/model", "--display", "plain", "--max-samples", str(AT_ONCE)]
        # The first runs make Prefect's database, and bring both programs' files into memory.
        measure([*ours, "1"], folder)
        measure([*peer, "--limit", "1"], folder)
        we = measure([*ours, str(EPISODES), "--workers", str(AT_ONCE)], folder)
        they = measure(peer, folder)
    counts = [episode["metrics"]["count"] for episode in json.loads(we.output)["episodes"]]
    if counts != [WAITS] * EPISODES:
        raise SystemExit(f"The episodes were not all played to their end: {counts}")
    ratio = we.seconds / they.seconds
    print(f"{EPISODES} episodes of {WAITS} waits of 1 s, {AT_ONCE} at a time: {we.seconds:.1f} s")
    print(f"  {ratio:.2f} times Inspect's {they.seconds:.1f} s")
    print(f"  at most 1.25: {verdict(ratio <= 1.25)}")
    print(
        f"  {we.peak_gb:.2f} GB, and Inspect {they.peak_gb:.2f}; "
        f"at most 1.2: {verdict(we.peak_gb <= 1.2)}"
    )


if __name__ == "__main__":
    main()
