"""Finds the cells of one level floor on which Habitat's default agent can stand."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from agentcanvas_flows.nodes import InputError

from .interface import DEFAULT_BODY
from .raster import kernel

CELL_M = 0.05
AGENT_RADIUS_M, AGENT_HEIGHT_M = DEFAULT_BODY.radius_m, DEFAULT_BODY.height_m
CLIMB_M = 0.2
MAX_SLOPE_RAD = math.radians(45)
MAX_CELLS = 16_000_000


class FloorPlan(NamedTuple):
    free: np.ndarray  # bool, indexed [x, z]; false all along its border
    origin: np.ndarray  # (x, z) of the low corner of cell [0, 0]


def draw_floor_plan(triangles: np.ndarray, start: np.ndarray) -> FloorPlan:
    """The plan of the floor under `start`, from (T, 3, 3) corners in Habitat's frame."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    level = normals[:, 1] > math.cos(MAX_SLOPE_RAD) * areas
    height = _floor_height(triangles[level], areas[level], start)
    heights = triangles[:, :, 1]
    near = (heights.min(axis=1) <= height + CLIMB_M) & (heights.max(axis=1) >= height - CLIMB_M)
    ground = triangles[level & near]
    corners = ground.reshape(-1, 3)[:, [0, 2]].astype(float)
    origin = corners.min(axis=0) - 2 * CELL_M
    size = corners.max(axis=0) - origin
    if np.prod(size / CELL_M) > MAX_CELLS:
        raise InputError(
            f"The floor spans {size[0]:.0f} by {size[1]:.0f} m, and the limit is "
            f"{MAX_CELLS * CELL_M**2:,.0f} square metres. Check that the scene is in metres."
        )
    floor, blocked = np.zeros((2, *(size / CELL_M + 3).astype(int)), bool)
    _stamp(ground, height - CLIMB_M, height + CLIMB_M, origin, floor)
    _stamp(triangles, height + CLIMB_M, height + AGENT_HEIGHT_M, origin, blocked)
    clearance = ndimage.distance_transform_edt(floor & ~blocked)
    return FloorPlan(clearance > AGENT_RADIUS_M / CELL_M, origin)


def _floor_height(level: np.ndarray, areas: np.ndarray, start: np.ndarray) -> float:
    """Datasets' starts lie on a navigation mesh, which floats up to a climb above the floor."""
    reach = np.array([0.3, CLIMB_M, 0.3])
    heights = level[:, :, 1].mean(axis=1)
    under = (level.min(axis=1) <= start + reach) & (level.max(axis=1) >= start - reach)
    under = under[:, 0] & under[:, 2] & (np.abs(heights - start[1] + CLIMB_M / 2) <= 1.5 * CLIMB_M)
    if not under.any():
        raise InputError(
            f"There is no floor under {np.round(start, 2).tolist()} in Habitat's frame. Check "
            "that the file is the right scene, in metres and Z-up."
        )
    order = np.argsort(heights[under])
    covered = np.cumsum(areas[under][order])
    return float(heights[under][order][np.searchsorted(covered, covered[-1] / 2)])


@kernel
def _clip(
    polygon: np.ndarray, count: int, axis: int, low: float, high: float, out: np.ndarray
) -> int:
    """Write the corners of a convex polygon's part between two planes to `out`; count them."""
    kept = 0
    for i in range(count):
        j = (i + 1) % count
        a, b = polygon[i, axis], polygon[j, axis]
        if low <= a <= high:
            for k in range(3):
                out[kept, k] = polygon[i, k]
            kept += 1
        for plane in (low, high) if a < b else (high, low):
            if min(a, b) < plane < max(a, b):
                for k in range(3):
                    span = polygon[j, k] - polygon[i, k]
                    out[kept, k] = polygon[i, k] + span * (plane - a) / (b - a)
                kept += 1
    return kept


@kernel
def _cells(polygon: np.ndarray, count: int, axis: int, origin: float, size: int) -> tuple[int, int]:
    low, high = np.inf, -np.inf
    for i in range(count):
        low, high = min(low, polygon[i, axis]), max(high, polygon[i, axis])
    first, last = math.floor((low - origin) / CELL_M), math.floor((high - origin) / CELL_M)
    return max(first, 0), min(last + 1, size)


@kernel
def _stamp(
    triangles: np.ndarray, low: float, high: float, origin: np.ndarray, grid: np.ndarray
) -> None:
    """Mark every cell that a triangle touches between two heights."""
    slab, strip = np.empty((9, 3)), np.empty((27, 3))
    for face in range(len(triangles)):
        count = _clip(triangles[face], 3, 1, low, high, slab)
        if not count:
            continue
        first_row, end_row = _cells(slab, count, 0, origin[0], grid.shape[0])
        for row in range(first_row, end_row):
            x = origin[0] + row * CELL_M
            kept = _clip(slab, count, 0, x - 1e-9, x + CELL_M + 1e-9, strip)
            if kept:
                first, end = _cells(strip, kept, 2, origin[1], grid.shape[1])
                for column in range(first, end):
                    grid[row, column] = True
