"""Follows the shortest walk to a goal with the agent's own turns and steps."""

from __future__ import annotations

import heapq
import logging
import math
from itertools import count
from typing import Callable, NamedTuple

import numpy as np

from .body import FORWARD, STEP_M, STOP, TURN_LEFT, TURN_RIGHT
from .walk import Walk

logger = logging.getLogger(__name__)

MAX_TRIED_PLACES = 2000
_LEAST_GAIN_M = STEP_M / 5
# The search takes places in one cell of this size for one place.
_CELL_M = 0.02
# Above 1, it tries fewer places and finds slightly longer ways.
_DISTANCE_WEIGHT = 2.0


class _Step(NamedTuple):
    start: np.ndarray
    yaw_rad: float


class Oracle:
    """It takes the step that gains most. Where none gains, it searches for a way of several."""

    def __init__(self, walk: Walk, left_m: Callable[[np.ndarray], float], within_m: float) -> None:
        """`left_m` gives a place's walking distance to the goal. It stops under `within_m`."""
        self.walk, self._left_m, self._within_m = walk, left_m, within_m
        self._turn_rad = math.radians(walk.body.turn_deg)
        half = math.ceil(180 / walk.body.turn_deg)
        self._turns = sorted(range(1 - half, half + 1), key=abs)
        self._way: list[_Step] = []

    def next_action(self) -> int:
        walk = self.walk
        here_m = self._left_m(walk.position)
        if not self._within_m <= here_m < math.inf:
            return STOP
        # A graph need not do as it is told, so the way holds only while the agent is on it.
        while self._way and math.dist(self._way[0].start, walk.position) > 1e-4:
            del self._way[0]
        if not self._way or self._turns_to(self._way[0].yaw_rad) is None:
            self._way = []
            turns = self._best_turns(here_m)
            if turns is not None:
                return _action(turns)
            self._way = self._search(here_m)
        if not self._way:
            logger.warning("The oracle finds no steps that lead nearer to the goal, and stops.")
            return STOP
        return _action(self._turns_to(self._way[0].yaw_rad) or 0)

    def _turns_to(self, yaw_rad: float) -> int | None:
        """How many turns to the left lead to a heading; None if none do."""
        angle_rad = math.remainder(yaw_rad - self.walk.yaw_rad, math.tau)
        # Where turns do not divide the circle, only the long way round may end on the heading.
        for way_rad in (angle_rad, angle_rad - math.copysign(math.tau, angle_rad)):
            if abs(math.remainder(way_rad, self._turn_rad)) < 1e-6:
                return round(way_rad / self._turn_rad)
        return None

    def _best_turns(self, here_m: float) -> int | None:
        """How many turns to the left the best step lies; None if no step gains enough."""
        walk = self.walk
        good_m = STEP_M * math.cos(min(self._turn_rad, math.pi / 4))
        if here_m - self._left_m(walk.ahead()) >= good_m:
            return 0
        # Rounded, so that float noise between equal headings cannot make it turn to and fro.
        left_m = {n: round(self._left_m(walk.ahead(n * self._turn_rad)), 6) for n in self._turns}
        best = min(self._turns, key=left_m.__getitem__)
        return best if left_m[best] <= here_m - _LEAST_GAIN_M else None

    def _search(self, here_m: float) -> list[_Step]:
        """A* over steps, to a place that is a step nearer to the goal, or at it."""
        walk, order, enough_m = self.walk, count(), max(here_m - STEP_M, self._within_m)
        yaws_rad = [walk.yaw_rad + turns * self._turn_rad for turns in self._turns]
        waiting: list[tuple[float, int, np.ndarray, list[_Step]]] = [(0, -1, walk.position, [])]
        seen = {_cell(walk.position)}
        for _ in range(MAX_TRIED_PLACES):
            if not waiting:
                break
            _, _, position, way = heapq.heappop(waiting)
            if self._left_m(position) < enough_m:
                return way
            for yaw_rad in yaws_rad:
                end = walk.step_from(position, yaw_rad)
                if _cell(end) not in seen:
                    seen.add(_cell(end))
                    longer = [*way, _Step(position, yaw_rad)]
                    cost = len(longer) * STEP_M + _DISTANCE_WEIGHT * self._left_m(end)
                    heapq.heappush(waiting, (cost, next(order), end, longer))
        return []


def follow_to(walk: Walk, target: np.ndarray, within_m: float, most_actions: int) -> bool:
    """Go near `target` by real actions, but never STOP. Return whether the agent arrived."""
    walk.check_under_way()
    goal = walk.simulator.snap(target)
    if goal is None:
        return False
    oracle = Oracle(walk, lambda place: walk.simulator.geodesic_distance(place, goal), within_m)
    for _ in range(most_actions):
        if walk.is_over or (action := oracle.next_action()) == STOP:
            break
        walk.act(action)
    return walk.simulator.geodesic_distance(walk.position, goal) < within_m


def _action(turns: int) -> int:
    return FORWARD if turns == 0 else TURN_LEFT if turns > 0 else TURN_RIGHT


def _cell(position: np.ndarray) -> tuple[int, ...]:
    return tuple(np.floor(position / _CELL_M).astype(int).tolist())
