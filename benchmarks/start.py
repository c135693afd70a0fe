"""Three trivial episodes from the command line, beside Inspect AI on three trivial samples."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from .measuring import TESTS, best_times, verdict

INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver

@solver
def echo():
    async def solve(state, generate):
        state.output.completion = state.input_text
        return state
    return solve

@task
def trivial():
    return Task([Sample("yes", target="yes") for _ in range(3)], solver=echo(), scorer=includes())
"""
OURS = [sys.executable, "-m", "agentcanvas_flows"]


def measure(folder: Path, situation: str, target: float) -> None:
    inspect = str(Path(sys.prefix, "inspect/bin/inspect"))  # `make bench` installs it.
    commands = {
        "ours": [*OURS, "eval", "corridor_walk", "--episodes", "3"],
        "inspect": [inspect, "eval", "task.py", "--model", "mockllm/model", "--display", "plain"],
    }
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    contenders = {name: partial(run, command) for name, command in commands.items()}
    ours, theirs = best_times(contenders, clock=time.perf_counter).values()
    print(
        f"{situation}: {ours:.1f} s, {ours / theirs:.2f} times Inspect's {theirs:.1f} s "
        f"(at most {target:g}: {verdict(ours <= target * theirs)})"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(TESTS.parent / "workspace", folder / "workspace")
        (folder / "task.py").write_text(INSPECT_TASK)
        os.environ["PREFECT_HOME"] = str(folder / "prefect")
        began = time.perf_counter()
        first = [*OURS, "eval", "corridor_walk", "--episodes", "3"]
        subprocess.run(first, cwd=folder, check=True, capture_output=True)
        print(
            f"The first time, which makes Prefect's database: {time.perf_counter() - began:.1f} s"
        )
        measure(folder, "With no server up", 2)
        ports = ["--prefect-port", "0", "--dashboard-port", "0", "--api-port", "0"]
        with subprocess.Popen([*OURS, "up", *ports], cwd=folder, stdout=subprocess.PIPE) as up:
            try:
                next(line for line in up.stdout or () if b"Ctrl-C" in line)
                measure(folder, "While `up` is running", 1)
            finally:
                up.send_signal(signal.SIGINT)
                up.communicate()


if __name__ == "__main__":
    main()
