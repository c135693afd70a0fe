"""Whether the envs run on habitat-sim. Scores depend on it, so only a variable decides."""

from __future__ import annotations

import os
import re
from pathlib import Path

from agentcanvas_flows.nodes import InputError, conda_env_python

VARIABLE = "AGENTCANVAS_HABITAT_PYTHON"
DEVICE_VARIABLE = "AGENTCANVAS_HABITAT_DEVICE"
HABITAT = "habitat-sim"
SOFTWARE = -1


def habitat_python() -> str | None:
    """The interpreter that the variable names, by its path or by its conda env."""
    named = os.environ.get(VARIABLE, "").strip()
    if named and Path(named).name == named:
        return conda_env_python(named) or named
    return named or None


def habitat_device() -> int:
    """habitat-sim's `gpu_device_id`: the number of a CUDA device, or SOFTWARE."""
    named = os.environ.get(DEVICE_VARIABLE, "").strip().lower() or "0"
    if named in (str(SOFTWARE), "cpu"):
        return SOFTWARE
    if number := re.fullmatch(r"(?:cuda:)?([0-9]{1,3})", named):
        return int(number[1])
    raise InputError(
        f"{DEVICE_VARIABLE} is {named!r:.60}. Set it to the number of a GPU, or to {SOFTWARE} to "
        "draw in software."
    )


def uses_habitat() -> bool:
    return habitat_python() is not None


def check_generated_houses() -> None:
    """Raises InputError if the chosen backend cannot play them."""
    if uses_habitat():
        raise InputError(
            f"Generated houses run on the embedded simulator only, and {VARIABLE} chooses "
            "habitat-sim. Unset it, or choose a real dataset's split."
        )
