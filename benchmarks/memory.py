"""Peak memory of a demo episode with each SmolVLM, beside one plain transformers call.

It downloads the models, 1.5 GB together.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile

MODELS = [f"HuggingFaceTB/SmolVLM-{size}-Instruct" for size in ("256M", "500M")]
ONE_PLAIN_CALL = """
import sys
import numpy as np
from agentcanvas_flows.nodesets.model.vlm_hf._loading import ModelSpec, load_model
from benchmarks.plain import score_plainly

loaded = load_model(ModelSpec(sys.argv[1], None, "cpu", "float32").resolved())
frame = np.zeros((480, 640, 3), np.uint8)
score_plainly(loaded.network, loaded.processor, frame, "Is it dark?", "", ["Yes", "No"])
"""


def peak_gb(name: str, *arguments: str) -> float:
    """The most resident memory of a new Python process, whose calls no cache can answer."""
    with tempfile.TemporaryDirectory() as folder:
        places = {f"AGENTCANVAS_{key}": folder for key in ("CACHE", "OUT", "WORKSPACE")}
        with subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | places,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            printed = "".join(process.stdout or ())
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed:\n{printed}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="hub names or folders")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    episode = ["-m", "agentcanvas_flows", "run", "explore_eqa_demo", "--set", "*.device=cpu"]
    episode += ["--step-budget", str(options.steps)]
    for model in options.models:
        plain = peak_gb("The plain call", "-c", ONE_PLAIN_CALL, model)
        ours = peak_gb("The episode", *episode, "--set", f"*.model={model}")
        print(
            f"{model}, {options.steps} steps in float32: {ours:.2f} GB, {ours / plain:.2f} times "
            f"one plain call's {plain:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
