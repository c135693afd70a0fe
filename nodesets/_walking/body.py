"""The agent's body and cameras, and the rules that a dataset gives it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._simulator import DEFAULT_BODY, BodySize, Camera

STEP_M = 0.25
MAX_STEPS = 500
ACTIONS = ("STOP", "FORWARD", "TURN_LEFT", "TURN_RIGHT", "LOOK_UP", "LOOK_DOWN")
STOP, FORWARD, TURN_LEFT, TURN_RIGHT, LOOK_UP, LOOK_DOWN = range(len(ACTIONS))


class DepthRange(NamedTuple):
    """What a depth sensor can measure."""

    near_m: float
    far_m: float

    def clipped(self, depth_m: np.ndarray) -> np.ndarray:
        """As in Habitat, a pixel that hits nothing comes to the near end."""
        return np.clip(depth_m, np.float32(self.near_m), np.float32(self.far_m))

    def scaled(self, depth_m: np.ndarray) -> np.ndarray:
        """The sensor's reading: 0 at the near end, and 1 at the far one."""
        near_m, far_m = np.float32(self.near_m), np.float32(self.far_m)
        return (self.clipped(depth_m) - near_m) / (far_m - near_m)

    def __str__(self) -> str:
        return f"{self.near_m:g}-{self.far_m:g}"


class Body(NamedTuple):
    """How an agent moves, and what it sees with. Both cameras are at the eye."""

    turn_deg: float
    sliding: bool
    # 4, or 6 if it can look up and down.
    action_count: int
    eye_height_m: float
    rgb: Camera
    depth: Camera | None
    size: BodySize = DEFAULT_BODY
    depth_range: DepthRange = DepthRange(0, 10)
    # Whether `observe` gives depth from 0 to 1, in place of metres.
    scales_depth: bool = False
    tilt_deg: float = 30
    max_tilt_deg: float = math.inf


class Rules(NamedTuple):
    """All that the settings of `reset` can change."""

    body: Body
    success_distance_m: float
    max_steps: int = MAX_STEPS


def intrinsics(camera: Camera) -> dict[str, float]:
    return {
        "fx": camera.focal_px,
        "fy": camera.focal_px,
        "cx": camera.width / 2,
        "cy": camera.height / 2,
        "width": camera.width,
        "height": camera.height,
    }
