"""The place on the mesh that is nearest to a point, with which every query begins."""

from __future__ import annotations

import numpy as np

from ..navmesh_polygons import Polygons
from ..raster import kernel
from .plane import (
    ENDLESS,
    ZERO,
    Point,
    height_in_triangle,
    is_inside,
    nearest_on_edge,
    point_of,
    squared_distance,
)

NOWHERE = -1
_REACH_M = (np.float32(2), np.float32(4), np.float32(2))


@kernel
def nearest_place(mesh: Polygons, point: Point) -> tuple[int, Point]:
    """The polygon, or NOWHERE, and the place on it. Walls and islands play no part."""
    best, best_place, best_score = NOWHERE, point, ENDLESS
    bounds, tree = mesh.bounds, mesh.tree
    for axis in (0, 2):
        low, high = point[axis] - _REACH_M[axis], point[axis] + _REACH_M[axis]
        if not (low <= bounds[1, axis] and high >= bounds[0, axis]):
            return best, best_place
    if np.isnan(point[1]):
        return best, best_place
    x0, x1 = _tree_range(bounds, mesh.tree_scale, point, 0)
    y0, y1 = _tree_range(bounds, mesh.tree_scale, point, 1)
    z0, z1 = _tree_range(bounds, mesh.tree_scale, point, 2)
    row = 0
    while row < len(tree):
        polygon = int(tree[row, 6])
        meets = x0 <= tree[row, 3] and x1 >= tree[row, 0] and y0 <= tree[row, 4]
        meets = meets and y1 >= tree[row, 1] and z0 <= tree[row, 5] and z1 >= tree[row, 2]
        row += 1 if meets or polygon >= 0 else -polygon
        if meets and polygon >= 0 and mesh.walkable[polygon]:
            if is_inside(point, mesh.corners, polygon, mesh.sizes[polygon]):
                place = on_surface(mesh, polygon, point)
                gap = max(abs(point[1] - place[1]) - mesh.climb_m, ZERO)
                score = gap * gap
            else:
                place = _on_triangle_edges(mesh, polygon, point, True)
                score = squared_distance(place, point)
            if score < best_score:
                best, best_place, best_score = polygon, place, score
    return best, best_place


@kernel
def on_surface(mesh: Polygons, polygon: int, point: Point) -> Point:
    """The place straight above or below a point that is flat-inside the polygon."""
    triangles = mesh.triangles
    for row in range(mesh.first_triangles[polygon], mesh.first_triangles[polygon + 1]):
        a, b, c = (
            point_of(triangles, row, 0),
            point_of(triangles, row, 1),
            point_of(triangles, row, 2),
        )
        found, height = height_in_triangle(point, a, b, c)
        if found:
            return point[0], height, point[2]
    # Rounding can leave a point on an edge outside both of its triangles.
    return point[0], _on_triangle_edges(mesh, polygon, point, False)[1], point[2]


@kernel
def _tree_range(bounds: np.ndarray, scale: np.float32, point: Point, axis: int) -> tuple[int, int]:
    """The reach around a point, in the tree's steps: from an even one to an odd one."""
    first, last = bounds[0, axis], bounds[1, axis]
    low = min(max(point[axis] - _REACH_M[axis], first), last) - first
    high = min(max(point[axis] + _REACH_M[axis], first), last) - first
    return int(scale * low) & ~1, (int(scale * high) + 1) | 1


@kernel
def _on_triangle_edges(mesh: Polygons, polygon: int, point: Point, only_outline: bool) -> Point:
    triangles, outlines = mesh.triangles, mesh.outlines
    best, least = point_of(mesh.corners, polygon, 0), ENDLESS
    for row in range(mesh.first_triangles[polygon], mesh.first_triangles[polygon + 1]):
        for first, second in ((2, 0), (0, 1), (1, 2)):
            if not only_outline or outlines[row] >> 2 * first & 1:
                a, b = point_of(triangles, row, first), point_of(triangles, row, second)
                gap, place = nearest_on_edge(point, a, b)
                if gap < least:
                    best, least = place, gap
    return best
