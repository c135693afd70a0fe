"""habitat-lab's sensors and measures for walking to a goal. Lengths are metres."""

from __future__ import annotations

import math
from collections import Counter
from typing import Callable, Optional, Sequence

import numpy as np

from agentcanvas_flows.nodes import InputError, Metric

from ..._simulator import Simulator
from ..._simulator.interface import path_length
from ..._vln.metrics import path_efficiency
from .episode import Goal

METRICS = (
    Metric.rate("success", "Success"),
    Metric.rate("spl", "SPL"),
    Metric.rate("soft_spl", "SoftSPL"),
    Metric("distance_to_goal", better="lower", display_name="Distance to goal (m)"),
    Metric("path_length", display_name="Path length (m)"),
)
# From this gap on, no place on the mesh is within ObjectNav's 0.1 m of a view point. Heights come
# in whole cells, so gaps of just 0.1 m are common, and rounding must not decide them.
_ROUNDING_M = 0.001
STRAY_GAP_M = 0.1 - _ROUNDING_M
# A start may lie a cell above or below the mesh, or in the rim that a wider body takes off it.
STRAY_START_GAP_M = 0.5
# On the mesh that they were made for, next to none are stray. On another body's, from 38% up.
MAX_STRAY_SHARE = 0.25
_MOST_TRIED = 1000
Snap = Callable[[np.ndarray], Optional[np.ndarray]]


def nearest_walk(
    simulator: Simulator, position: np.ndarray, view_points: np.ndarray
) -> np.ndarray | None:
    """Return the corners of the shortest walk to any view point, or None if none is reached."""
    straight_m = np.linalg.norm(view_points - position, axis=1)
    best, best_m = None, math.inf
    for index in np.argsort(straight_m, kind="stable").tolist():
        if straight_m[index] > best_m:
            break
        corners = simulator.shortest_path(position, view_points[index])
        if (length_m := path_length(corners)) < best_m:
            best, best_m = corners, length_m
    return best


def arrival_gap_m(simulator: Simulator, position: np.ndarray, view_point: np.ndarray) -> float:
    """Return the least distance to a view point that any walk from `position` can leave."""
    place = simulator.snap(view_point)
    if place is None or simulator.shortest_path(position, place) is None:
        return math.inf
    # A walk keeps the height of its end, so no walk is shorter than this gap.
    return float(abs(place[1] - view_point[1]))


def stray_share(points: np.ndarray, snap: Snap, gap_m: float = STRAY_GAP_M) -> float:
    """Return the share of the points at which the body cannot arrive, wherever it starts."""
    tried = points[:: len(points) // _MOST_TRIED + 1]
    return sum(_is_stray(point, snap, gap_m) for point in tried) / max(len(tried), 1)


def stray_goal_share(goals: Sequence[Goal], snap: Snap, radius_m: float) -> float:
    """Return the share of the episodes' goals with no view point within this radius of the mesh."""
    gap_m = radius_m - _ROUNDING_M
    tried = Counter(goals[:: len(goals) // _MOST_TRIED + 1])
    lost = (goal for goal in tried if all(_is_stray(p, snap, gap_m) for p in goal.view_points))
    return sum(tried[goal] for goal in lost) / max(sum(tried.values()), 1)


def _is_stray(point: np.ndarray, snap: Snap, gap_m: float) -> bool:
    place = snap(point)
    return place is None or math.dist(place, point) > gap_m


def forward_and_right(origin: np.ndarray, yaw_rad: float, place: np.ndarray) -> np.ndarray:
    """Return where `place` is for someone who stands at `origin`."""
    x, _, z = place - origin
    sin, cos = math.sin(yaw_rad), math.cos(yaw_rad)
    return np.array([-x * sin - z * cos, x * cos - z * sin], np.float32)


def distance_and_bearing(origin: np.ndarray, yaw_rad: float, place: np.ndarray) -> np.ndarray:
    """Return the horizontal distance to `place`, and the left turn in radians that faces it."""
    forward, right = forward_and_right(origin, yaw_rad, place).tolist()
    return np.array([math.hypot(forward, right), math.atan2(-right, forward)], np.float32)


def score_search(
    first_m: float, last_m: float, walked_m: float, stopped: bool, radius_m: float
) -> dict[str, float]:
    """Return the metrics, from the distances to the goal at the start and at the end.

    Every value is finite. Where no view point can be reached, each rate is 0, the distance is left
    out, and `unreachable_goal` is 1. `start_at_goal` is 1 where there is no way to go.
    """
    facts = {
        "path_length": walked_m,
        "start_at_goal": float(first_m == 0),
        "unreachable_goal": float(first_m == math.inf),
    }
    if first_m == math.inf:
        return {"success": 0.0, "spl": 0.0, "soft_spl": 0.0, **facts}
    if last_m == math.inf:
        raise InputError("The walk ends where no way leads to the goal, so no step took it there.")
    success, efficiency = float(stopped and last_m < radius_m), path_efficiency(first_m, walked_m)
    progress = max(0.0, 1 - last_m / first_m) if first_m else float(last_m == 0)
    return {
        "success": success,
        "spl": success * efficiency,
        "soft_spl": progress * efficiency,
        "distance_to_goal": last_m,
        **facts,
    }
