"""ExploreEQA's success with a real model beside its ablations, a cached rerun, and calibration.

It takes about an hour on two cores. The calibration's plot is in the first run's folder.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from .measuring import verdict

_COMMAND = [sys.executable, "-m", "agentcanvas_flows"]
_NO_SEMANTICS = ["--set", "ask_direction.use_lsv=false", "--set", "ask_direction.use_gsv=false"]
# A blank frame scores the same at every step, so one step gives the blind answer.
VARIANTS = {
    "ExploreEQA": [],
    "max vote": ["--set", "vote.vote=max"],
    "blind": ["--step-budget", "1", "--set", "ask_answer.blank_image=true", *_NO_SEMANTICS],
    "first view": ["--step-budget", "1"],
    "no semantic values": _NO_SEMANTICS,
}


def agentcanvas(folder: Path, *arguments: str) -> tuple[dict[str, Any], float]:
    """A command's JSON result and wall time, with a model cache that no other run has filled."""
    command = [*_COMMAND, *arguments, "--json"]
    settings = {"AGENTCANVAS_CACHE": str(folder / "cache"), "AGENTCANVAS_OUT": str(folder / "out")}
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout), time.perf_counter() - began


def measure(folder: Path, episodes: int) -> None:
    common = ["eval", "explore_eqa_demo", "--split", "demo_test", "--episodes", str(episodes)]
    runs, seconds = {}, {}
    for name, options in VARIANTS.items():
        runs[name], seconds[name] = agentcanvas(folder, *common, "--step-timeout", "900", *options)
        success = runs[name]["metrics"]["success"]
        print(
            f"{name:20} chance {runs[name]['chance']:.3f}, success {success['mean']:.3f} "
            f"({success['ci95'][0]:.3f} to {success['ci95'][1]:.3f}), {seconds[name]:.0f} s, "
            f"{runs[name]['usage'].get('model_calls', 0):.0f} model calls, {runs[name]['run_id']}",
            flush=True,
        )
    full = runs["ExploreEQA"]
    for name in list(VARIANTS)[1:]:
        compared, _ = agentcanvas(folder, "compare", runs[name]["run_id"], full["run_id"])
        gain, (low, high) = (compared["metrics"]["success"][key] for key in ("difference", "ci95"))
        target = verdict(gain >= 0.25) if name == "blind" else ""
        print(f"Gain over {name:20} {gain:+.3f} ({low:+.3f} to {high:+.3f}) {target}")
    share = seconds["max vote"] / seconds["ExploreEQA"]
    print(f"Time of the rerun with another vote: {share:.3f} {verdict(share < 0.1)}", flush=True)
    subprocess.run([*_COMMAND, "calibrate", full["run_dir"], "--error-rate", "0.2"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=24)
    parser.add_argument("--keep", type=Path, help="An empty folder in which to keep the runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.keep or Path(scratch), options.episodes)


if __name__ == "__main__":
    main()
