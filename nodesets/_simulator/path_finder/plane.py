"""Geometry in 32-bit floats. "Flat" means in x and z alone.

Rounding decides on which side of an edge a point lies, and agents often stand on edges. So no
constant here may be a Python float, which would widen the result to 64 bits.
"""

from __future__ import annotations

import numpy as np

from ..raster import kernel

Point = tuple[np.float32, np.float32, np.float32]

ZERO, HALF, ONE, ENDLESS = np.float32(0), np.float32(0.5), np.float32(1), np.float32(np.inf)
_PARALLEL = np.float32(1e-6)


@kernel
def point_of(table: np.ndarray, row: int, corner: int) -> Point:
    return table[row, corner, 0], table[row, corner, 1], table[row, corner, 2]


@kernel
def minus(a: Point, b: Point) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def along(a: Point, b: Point, share: np.float32) -> Point:
    x, y, z = minus(b, a)
    return a[0] + x * share, a[1] + y * share, a[2] + z * share


@kernel
def squared_distance(a: Point, b: Point) -> np.float32:
    x, y, z = minus(b, a)
    return x * x + y * y + z * z


@kernel
def distance(a: Point, b: Point) -> np.float32:
    return np.sqrt(squared_distance(a, b))


@kernel
def flat_cross(u: Point, v: Point) -> np.float32:
    return u[2] * v[0] - u[0] * v[2]


@kernel
def nearest_on_edge(point: Point, a: Point, b: Point) -> tuple[np.float32, Point]:
    """The squared flat distance to an edge, and the place on it."""
    edge, offset = minus(b, a), minus(point, a)
    length, share = edge[0] * edge[0] + edge[2] * edge[2], edge[0] * offset[0] + edge[2] * offset[2]
    place = along(a, b, min(max(share / length if length > ZERO else share, ZERO), ONE))
    x, _, z = minus(place, point)
    return x * x + z * z, place


@kernel
def crossing(start: Point, end: Point, a: Point, b: Point) -> tuple[bool, Point]:
    """Whether a flat segment meets an edge, ends included, and the place on the edge."""
    edge, step, offset = minus(b, a), minus(end, start), minus(a, start)
    turn = flat_cross(edge, step)
    if abs(turn) < _PARALLEL:
        return False, a
    of_edge, of_step = flat_cross(step, offset) / turn, flat_cross(edge, offset) / turn
    return ZERO <= of_edge <= ONE and ZERO <= of_step <= ONE, along(a, b, of_edge)


@kernel
def height_in_triangle(point: Point, a: Point, b: Point, c: Point) -> tuple[bool, np.float32]:
    """Whether a point is flat-inside a triangle, and the triangle's height there."""
    to_b, to_c, offset = minus(b, a), minus(c, a), minus(point, a)
    whole, of_b, of_c = flat_cross(to_b, to_c), flat_cross(offset, to_c), flat_cross(to_b, offset)
    if whole < ZERO:
        whole, of_b, of_c = -whole, -of_b, -of_c
    if whole < _PARALLEL or of_b < ZERO or of_c < ZERO or of_b + of_c > whole:
        return False, ZERO
    return True, a[1] + (to_c[1] * of_c + to_b[1] * of_b) / whole


@kernel
def is_inside(point: Point, corners: np.ndarray, polygon: int, size: int) -> bool:
    """Flat, by the even-odd rule."""
    inside, before = False, point_of(corners, polygon, size - 1)
    for index in range(size):
        corner = point_of(corners, polygon, index)
        if (corner[2] > point[2]) != (before[2] > point[2]):
            x, _, z = minus(before, corner)
            if point[0] < x * (point[2] - corner[2]) / z + corner[0]:
                inside = not inside
        before = corner
    return inside
