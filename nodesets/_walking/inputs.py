"""Reads what arrives on the step nodes' ports."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import ActionRejectedError

from .._simulator import Pose
from .body import ACTIONS

MAX_LEG_M = 100.0
MAX_LEGS = 500
_OTHER_NAMES = {"MOVE_FORWARD": "FORWARD", "LEFT": "TURN_LEFT", "RIGHT": "TURN_RIGHT"}


def read_action(value: Any, action_count: int) -> int:
    text, names = str(value).strip().upper(), ACTIONS[:action_count]
    for action, name in enumerate(names):
        if _OTHER_NAMES.get(text, text) in (name, str(action)):
            return action
    choices = ", ".join(f"{action} or {name}" for action, name in enumerate(names))
    raise ActionRejectedError(f"action is {value!r:.100}; send {choices}.")


def read_leg(angle: Any, distance: Any) -> tuple[float, float]:
    angle_rad, distance_m = _number(angle), _number(distance)
    if not (math.isfinite(angle_rad) and 0 <= distance_m <= MAX_LEG_M):
        raise ActionRejectedError(
            f"The angle is {angle!r:.60} and the distance {distance!r:.60}; send radians to the "
            f"left, and 0 to {MAX_LEG_M:g} metres."
        )
    return angle_rad, distance_m


def read_legs(path_angles: Any, path_distances: Any) -> list[tuple[float, float]]:
    angles, distances = _parsed(path_angles), _parsed(path_distances)
    lists = isinstance(angles, (list, tuple)) and isinstance(distances, (list, tuple))
    if not (lists and len(angles) == len(distances) <= MAX_LEGS):
        raise ActionRejectedError(
            f"path_angles is {path_angles!r:.100} and path_distances {path_distances!r:.100}; "
            f"send two JSON lists of one length, {MAX_LEGS} at most."
        )
    return [read_leg(angle, distances[index]) for index, angle in enumerate(angles)]


def read_pose(value: Any) -> tuple[np.ndarray, float | None]:
    """The position, and the yaw if the pose has an orientation."""
    pose = _parsed(value)
    try:
        position, turn = np.array(pose["position"], float), pose.get("orientation")
        quaternion = np.array([0, 0, 0, 1] if turn is None else turn, float)
        is_finite = np.isfinite(position).all() and np.isfinite(quaternion).all()
        if is_finite and position.shape == (3,) and quaternion.shape == (4,) and quaternion.any():
            return position, None if turn is None else yaw_of(quaternion)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        pass  # Every way to be malformed gets the same message.
    raise ActionRejectedError(
        f"target is {value!r:.200}; send finite numbers, like "
        '{"position": [x, y, z], "orientation": [x, y, z, w]}.'
    )


def yaw_of(quaternion: Any) -> float:
    """How far left of -Z an [x, y, z, w] rotation faces."""
    x, y, z, w = np.asarray(quaternion, float) / np.linalg.norm(quaternion)
    backward = Pose((0, 0, 0), (x, y, z, w)).rotation()[:, 2]
    return math.atan2(backward[0], backward[2])


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None
