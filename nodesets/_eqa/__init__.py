"""What the two ExploreEQA nodesets must agree on."""

from __future__ import annotations

from typing import Any

import numpy as np

from agentcanvas_flows.nodes import ConfigField, InputError, PortDef

LETTERS = "ABCD"
# The method's pixel sizes were chosen for a frame of this size.
REFERENCE_WIDTH_PX, REFERENCE_HEIGHT_PX = 640, 480

POINT_COUNT = PortDef("num_candidates", "ANY", "How many prompt points there are")
BLACK_PIXEL_RATIO = ConfigField(
    "black_pixel_ratio", "number", "Share of black pixels that voids a frame", 0.5, 0.01, 1.0
)
ORIGINAL_BEHAVIOR = ConfigField(
    "original_behavior", "toggle", "Behave as the published code does, faults included", False
)


def as_frame(rgb: Any) -> np.ndarray:
    """`rgb` as an H x W x 3 uint8 array. Alpha is dropped: it is opaque on empty background."""
    frame = np.asarray(rgb)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8 or not frame.size:
        raise InputError(
            f"input 'rgb' has shape {frame.shape} and type {frame.dtype}; "
            "wire an H x W x 3 uint8 image."
        )
    return frame[:, :, :3]


def is_black(frame: np.ndarray, ratio: float) -> bool:
    """Whether at least `ratio` of the pixels are pure black, as when looking out of the mesh."""
    lit = frame[:, :, 0] | frame[:, :, 1] | frame[:, :, 2]
    return bool(lit.size - np.count_nonzero(lit) >= ratio * lit.size)
