"""Wall time of `make demo`'s command, with the model downloaded and none of its calls cached."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from .answers import agentcanvas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", default="2")
    command = ["eval", "explore_eqa_demo", "--episodes"]
    episodes = parser.parse_args().episodes
    with tempfile.TemporaryDirectory() as warm_up, tempfile.TemporaryDirectory() as folder:
        # One step first, so that a download or compiling is not timed.
        agentcanvas(Path(warm_up), *command, "1", "--step-budget", "1", "--step-timeout", "900")
        summary, seconds = agentcanvas(Path(folder), *command, episodes)
    calls = summary["usage"]["model_calls"]
    print(f"The demo: {seconds:.0f} s for {summary['completed']} episodes and {calls} model calls")


if __name__ == "__main__":
    main()
