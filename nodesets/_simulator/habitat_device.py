"""Checks before a run that habitat-sim can draw on the chosen device."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from agentcanvas_flows.nodes import InputError

from .contract_scene import write_scene
from .geometry import Camera
from .habitat import open_renderer
from .habitat_choice import DEVICE_VARIABLE, SOFTWARE, habitat_device
from .habitat_process import command_calling

_TIMEOUT_S = 120


def check_device() -> None:
    """In a process of its own, since habitat-sim ends the process if it finds no device."""
    device = habitat_device()
    command = command_calling(sys.executable, "habitat_device", "open_and_close")
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_TIMEOUT_S} s"
    else:
        if done.returncode == 0:
            return
        said = done.stderr.decode(errors="replace").strip().splitlines()[-2:]
        cause = " ".join(said) or f"exit status {done.returncode}"
    if device == SOFTWARE:
        raise InputError(
            f"habitat-sim cannot draw in software ({cause}). Install Mesa's EGL and its llvmpipe "
            f"driver, or set {DEVICE_VARIABLE} to the number of an NVIDIA GPU."
        )
    raise InputError(
        f"habitat-sim cannot draw on GPU {device} ({cause}). Set {DEVICE_VARIABLE} to the number "
        f"of an NVIDIA GPU, or to {SOFTWARE} to draw in software."
    )


def open_and_close() -> int:
    with tempfile.TemporaryDirectory() as folder:
        open_renderer(write_scene(Path(folder, "room.glb")), [Camera(16, 16, 90)]).close()
    return 0
