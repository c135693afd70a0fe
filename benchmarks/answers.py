"""ExploreEQA's success with a real model beside its ablations, a cached rerun, and calibration.

It takes over an hour on two cores.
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
    command = [sys.executable, "-m", "agentcanvas_flows", *arguments, "--json"]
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
            f"{name:20} success {success['mean']:.3f} "
            f"({success['ci95'][0]:.3f} to {success['ci95'][1]:.3f}), {seconds[name]:.0f} s, "
            f"{runs[name]['usage'].get('model_calls', 0):.0f} model calls, {runs[name]['run_id']}",
            flush=True,
        )
    full = runs["ExploreEQA"]
    gain = full["metrics"]["success"]["mean"] - runs["blind"]["metrics"]["success"]["mean"]
    print(f"Over the blind baseline: {gain:+.3f} {verdict(gain >= 0.25)}")
    share = seconds["max vote"] / seconds["ExploreEQA"]
    print(f"Time of the rerun with another vote: {share:.3f} {verdict(share < 0.1)}")
    report, _ = agentcanvas(folder, "calibrate", full["run_id"], "--error-rate", "0.2")
    print(json.dumps({k: v for k, v in report.items() if not isinstance(v, list)}, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=24)
    parser.add_argument("--keep", type=Path, help="An empty folder in which to keep the runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.keep or Path(scratch), options.episodes)


if __name__ == "__main__":
    main()
