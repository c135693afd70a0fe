"""The categories of what a house holds, and the frame that gives each pixel's category."""

from __future__ import annotations

import numpy as np

from .._simulator import Camera, Pose, Simulator
from .catalog import KINDS
from .layout import House, Piece

# HM3D's, in its order.
GOAL_CATEGORIES = ("chair", "bed", "plant", "toilet", "tv_monitor", "sofa")

_CATEGORY_OF = {name: name for name in (*KINDS, "wall", "floor", "ceiling")}
_CATEGORY_OF["TV"] = "tv_monitor"

# The goals come first, so that a goal has one number in the frame and in the task.
SEMANTIC_CATEGORIES = (
    *GOAL_CATEGORIES,
    *(name for name in _CATEGORY_OF.values() if name not in GOAL_CATEGORIES),
    "nothing",
)
_LABELS = {name: SEMANTIC_CATEGORIES.index(category) for name, category in _CATEGORY_OF.items()}


def instances(house: House, category: str) -> list[Piece]:
    return [piece for piece in house.pieces if _CATEGORY_OF[piece.kind] == category]


def semantic_frame(simulator: Simulator, camera: Camera, pose: Pose) -> np.ndarray:
    """Return (H, W) int32 indexes into SEMANTIC_CATEGORIES. A scene file raises InputError."""
    frame = simulator.render_labels(camera, pose, _LABELS)
    frame[frame < 0] = SEMANTIC_CATEGORIES.index("nothing")
    return frame
