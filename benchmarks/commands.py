"""Wall time of `agentcanvas --help` and of `validate`, beside a Python that does nothing."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from agentcanvas_flows.workspace import Workspace

from .measuring import best_times, verdict

PEER = "python -c pass"


def execute(folder: str, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    script = str(Path(sys.executable).with_name("agentcanvas"))
    # An empty folder has no workspace, so it finds the bundled graphs alone.
    with tempfile.TemporaryDirectory() as folder:
        graphs = Workspace(Path(folder)).graph_files()
        targets_s = {"--help": 0.5} | {f"validate {name}": 2.0 for name in graphs}
        contenders = {PEER: partial(execute, folder, sys.executable, "-c", "pass")}
        contenders |= {name: partial(execute, folder, script, *name.split()) for name in targets_s}
        seconds = best_times(contenders, rounds, time.perf_counter)
    print(f"{PEER}: {seconds[PEER]:.3f} s")
    for name, target_s in targets_s.items():
        print(
            f"agentcanvas {name}: {seconds[name]:.2f} s, {seconds[name] / seconds[PEER]:.0f} times "
            f"that; under {target_s:g} s: {verdict(seconds[name] < target_s)}"
        )


if __name__ == "__main__":
    main()
