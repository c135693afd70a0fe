"""An oracle that arrives at one of a goal's view points."""

from __future__ import annotations

import math

import numpy as np

from ..._simulator.interface import path_length
from ..._walking import STEP_M, Oracle, Walk
from .measures import arrival_gap_m, nearest_walk

# A view point that lies higher or lower than the mesh by more than this share of the success
# distance leaves too small a spot to stop on, or none.
_MAX_GAP_SHARE = 0.8
# From this near, another view point than the one that it heads for may be easier to step on.
_NEAR_M = 3 * STEP_M


def oracle_for(walk: Walk, view_points: np.ndarray) -> Oracle:
    within_m = walk.rules.success_distance_m
    return Oracle(walk, _WayLeft(walk, _attainable(walk, view_points, within_m)), within_m)


def _attainable(walk: Walk, view_points: np.ndarray, within_m: float) -> np.ndarray:
    """The view points at which the agent can arrive. Without any, all of them."""
    gaps_m = np.array([arrival_gap_m(walk.simulator, walk.position, p) for p in view_points])
    for most_m in (_MAX_GAP_SHARE * within_m, within_m):
        if (gaps_m < most_m).any():
            return view_points[gaps_m < most_m]
    return view_points


class _WayLeft:
    """Gives the walking distance to the goal, for places around the agent.

    Behind a wall, finding the nearest of thousands of view points takes thousands of searches. So
    it is found once a step, and far places are measured to that one.
    """

    def __init__(self, walk: Walk, view_points: np.ndarray) -> None:
        self._walk, self._view_points = walk, view_points
        self._aimed_from = np.full(3, math.inf)
        self._aim: np.ndarray | None = None

    def __call__(self, place: np.ndarray) -> float:
        simulator, here = self._walk.simulator, self._walk.position
        if math.dist(here, self._aimed_from) > 1e-4:
            corners = nearest_walk(simulator, here, self._view_points)
            self._aimed_from, self._aim = here, None if corners is None else corners[-1]
        if self._aim is None:
            return math.inf
        left_m = simulator.geodesic_distance(place, self._aim)
        if left_m > _NEAR_M + self._walk.rules.success_distance_m:
            return left_m
        return path_length(nearest_walk(simulator, place, self._view_points))
