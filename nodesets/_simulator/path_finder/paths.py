"""Habitat's shortest path: a corridor of polygons, and a string pulled tight through it.

That is the shortest way within one corridor, and not always the shortest of all. Published scores
rest on it, so a better solver would be a wrong one.
"""

from __future__ import annotations

import heapq

import numpy as np

from ..navmesh_polygons import WALL, Polygons
from ..raster import kernel
from .places import NOWHERE, nearest_place
from .plane import (
    ENDLESS,
    HALF,
    ZERO,
    Point,
    distance,
    flat_cross,
    is_inside,
    minus,
    nearest_on_edge,
    point_of,
    squared_distance,
)

# Beyond these, Habitat reports that there is no path.
MAX_CORRIDOR, MAX_SEARCHED = 256, 2048

_ESTIMATE_SHARE = np.float32(0.999)
_SAME_PLACE_M2, _AT_EDGE_M2 = np.float32(2.0**-28), np.float32(1e-3) ** 2
_UNSEEN, _OPEN, _CLOSED = 0, 1, 2


@kernel
def find_path(mesh: Polygons, islands: np.ndarray, start: Point, end: Point) -> np.ndarray:
    """The (N, 3) corners, or none if there is no path."""
    first, origin = nearest_place(mesh, start)
    last, goal = nearest_place(mesh, end)
    if first == NOWHERE or last == NOWHERE or islands[first] != islands[last]:
        return np.empty((0, 3))
    if _is_same(origin, goal):
        return _as_rows([origin, goal])
    corridor = _find_corridor(mesh, first, origin, last, goal)
    if not 0 < len(corridor) <= MAX_CORRIDOR:
        return np.empty((0, 3))
    ends = _within(mesh, first, start), _within(mesh, last, end)
    return _as_rows(_pull_string(mesh, corridor, ends[0], ends[1]))


@kernel
def _find_corridor(mesh: Polygons, first: int, origin: Point, last: int, goal: Point) -> list[int]:
    """A* over the polygons. Each lies at the middle of the edge by which it was first reached."""
    count, corners = len(mesh.sizes), mesh.corners
    states, parents = np.zeros(count, np.int8), np.empty(count, np.int64)
    costs, totals = np.empty(count, np.float32), np.empty(count, np.float32)
    places = np.empty((1, count, 3), np.float32)
    states[first], parents[first], costs[first] = _OPEN, NOWHERE, ZERO
    totals[first] = distance(origin, goal) * _ESTIMATE_SHARE
    _put(places, first, origin)
    waiting, searched = [(totals[first], first)], 1
    while waiting and searched <= MAX_SEARCHED:
        total, polygon = heapq.heappop(waiting)
        if states[polygon] != _OPEN or total != totals[polygon]:
            continue  # A lower total has replaced this entry.
        if polygon == last:
            return _traced_back(parents, last)
        states[polygon], size = _CLOSED, mesh.sizes[polygon]
        for edge in range(size):
            beyond = int(mesh.neighbours[polygon, edge])
            if beyond == WALL or beyond == parents[polygon] or not mesh.walkable[beyond]:
                continue
            if states[beyond] == _UNSEEN:
                a, b = (
                    point_of(corners, polygon, edge),
                    point_of(corners, polygon, (edge + 1) % size),
                )
                _put(
                    places,
                    beyond,
                    ((a[0] + b[0]) * HALF, (a[1] + b[1]) * HALF, (a[2] + b[2]) * HALF),
                )
                totals[beyond], searched = ENDLESS, searched + 1
            place = point_of(places, 0, beyond)
            cost = costs[polygon] + distance(point_of(places, 0, polygon), place)
            left = distance(place, goal)
            total = cost + (left if beyond == last else left * _ESTIMATE_SHARE)
            if total < totals[beyond]:
                states[beyond], parents[beyond] = _OPEN, polygon
                costs[beyond], totals[beyond] = cost, total
                heapq.heappush(waiting, (total, beyond))
    return [first][:0]


@kernel
def _put(places: np.ndarray, polygon: int, place: Point) -> None:
    places[0, polygon, 0], places[0, polygon, 1], places[0, polygon, 2] = place


@kernel
def _traced_back(parents: np.ndarray, last: int) -> list[int]:
    corridor = [last]
    while parents[corridor[-1]] != NOWHERE and len(corridor) <= MAX_CORRIDOR:
        corridor.append(parents[corridor[-1]])
    corridor.reverse()
    return corridor


@kernel
def _within(mesh: Polygons, polygon: int, point: Point) -> Point:
    """The point with its own height if it is flat-inside, else the nearest on the outline."""
    size, best, least = mesh.sizes[polygon], point, ENDLESS
    if is_inside(point, mesh.corners, polygon, size):
        return point
    for edge in range(size):
        a, b = _ends_of_edge(mesh, polygon, edge)
        gap, place = nearest_on_edge(point, a, b)
        if gap < least:
            best, least = place, gap
    return best


@kernel
def _pull_string(mesh: Polygons, corridor: list[int], start: Point, end: Point) -> list[Point]:
    """The funnel algorithm. Its two sides narrow, door by door; where they cross is a corner."""
    corners = [start]
    apex = left = right = start
    left_door = right_door = door = 0
    while door < len(corridor):
        next_left, next_right = end, end
        if door + 1 < len(corridor):
            next_left, next_right = _door(mesh, corridor[door], corridor[door + 1])
            if door == 0 and nearest_on_edge(apex, next_left, next_right)[0] < _AT_EDGE_M2:
                door += 1
                continue
        turns_at = -1
        if _side(apex, right, next_right) <= ZERO:
            if _is_same(apex, right) or _side(apex, left, next_right) > ZERO:
                right, right_door = next_right, door
            else:
                apex, turns_at = left, left_door
        if turns_at < 0 and _side(apex, left, next_left) >= ZERO:
            if _is_same(apex, left) or _side(apex, right, next_left) < ZERO:
                left, left_door = next_left, door
            else:
                apex, turns_at = right, right_door
        if turns_at >= 0:
            if not _is_same(corners[-1], apex):
                corners.append(apex)
            left = right = apex
            left_door = right_door = door = turns_at
        door += 1
    if not _is_same(corners[-1], end):
        corners.append(end)
    return corners


@kernel
def _ends_of_edge(mesh: Polygons, polygon: int, edge: int) -> tuple[Point, Point]:
    following = (edge + 1) % mesh.sizes[polygon]
    return point_of(mesh.corners, polygon, edge), point_of(mesh.corners, polygon, following)


@kernel
def _door(mesh: Polygons, polygon: int, beyond: int) -> tuple[Point, Point]:
    """The left and right end of the edge that leads from one polygon to the next."""
    edge = 0
    while mesh.neighbours[polygon, edge] != beyond:
        edge += 1
    return _ends_of_edge(mesh, polygon, edge)


@kernel
def _side(apex: Point, a: Point, b: Point) -> np.float32:
    return flat_cross(minus(a, apex), minus(b, apex))


@kernel
def _is_same(a: Point, b: Point) -> bool:
    return squared_distance(a, b) < _SAME_PLACE_M2


@kernel
def _as_rows(points: list[Point]) -> np.ndarray:
    rows = np.empty((len(points), 3))
    for index, point in enumerate(points):
        rows[index, 0], rows[index, 1], rows[index, 2] = point
    return rows
