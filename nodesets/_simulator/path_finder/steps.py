"""Where a short step along the mesh ends."""

from __future__ import annotations

import numpy as np

from ..navmesh_polygons import WALL, Polygons
from ..raster import kernel
from .places import NOWHERE, nearest_place, on_surface
from .plane import (
    ENDLESS,
    HALF,
    ZERO,
    Point,
    along,
    crossing,
    distance,
    is_inside,
    minus,
    nearest_on_edge,
    point_of,
)

_MARGIN_M, _NUDGE_M = np.float32(1e-3), np.float32(1e-4)


@kernel
def take_step(
    mesh: Polygons, islands: np.ndarray, start: Point, target: Point, sliding: bool
) -> Point:
    first, origin = nearest_place(mesh, start)
    aimed_at, _ = nearest_place(mesh, target)
    # Habitat stays put here even where a slide was possible.
    if first == NOWHERE or aimed_at == NOWHERE or islands[first] != islands[aimed_at]:
        return start
    last, end = _search(mesh, first, origin, target, sliding)
    if last == NOWHERE:
        return start
    if is_inside(end, mesh.corners, last, mesh.sizes[last]):
        end = on_surface(mesh, last, end)
    # Where two islands touch, the next query could otherwise begin on the wrong one.
    nearest, _ = nearest_place(mesh, end)
    if nearest == NOWHERE or islands[nearest] != islands[first]:
        return _nudged_inwards(mesh, last, end)
    return end


@kernel
def _search(
    mesh: Polygons, first: int, start: Point, target: Point, sliding: bool
) -> tuple[int, Point]:
    """Breadth first, to the target or else to the place on a wall that is nearest to it."""
    corners, middle = mesh.corners, along(start, target, HALF)
    radius = distance(start, target) * HALF + _MARGIN_M
    best, best_place, least = NOWHERE, start, ENDLESS
    reached, done = [first], 0
    while done < len(reached):
        polygon, done = reached[done], done + 1
        size = mesh.sizes[polygon]
        if is_inside(target, corners, polygon, size):
            return polygon, target
        for corner in range(size):
            edge = (corner + size - 1) % size
            a, b = point_of(corners, polygon, edge), point_of(corners, polygon, corner)
            crossed, place = crossing(start, target, a, b)
            if not (sliding or crossed):
                continue
            beyond = int(mesh.neighbours[polygon, edge])
            if beyond == WALL or not mesh.walkable[beyond]:
                if sliding:
                    _, place = nearest_on_edge(target, a, b)
                x, _, z = minus(place, target)
                if x * x + z * z < least:
                    best, best_place, least = polygon, place, x * x + z * z
            elif beyond not in reached and nearest_on_edge(middle, a, b)[0] <= radius * radius:
                reached.append(beyond)
    return best, best_place


@kernel
def _nudged_inwards(mesh: Polygons, polygon: int, point: Point) -> Point:
    x = y = z = ZERO
    for index in range(mesh.sizes[polygon]):
        corner = point_of(mesh.corners, polygon, index)
        x, y, z = x + corner[0], y + corner[1], z + corner[2]
    size = np.float32(mesh.sizes[polygon])
    centre = x / size, y / size, z / size
    return along(point, centre, _NUDGE_M / max(distance(point, centre), _NUDGE_M))
