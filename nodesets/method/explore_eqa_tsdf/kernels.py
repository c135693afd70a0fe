"""The planner's inner loops, compiled by numba."""

from __future__ import annotations

import heapq
import math

import numpy as np

from ..._compiling import compiled


@compiled()
def _clip(low: float, high: float, offset: float, slope: float) -> tuple[float, float]:
    """Narrow [low, high] to the heights z where offset + slope * z >= 0."""
    if slope > 1e-9:
        return max(low, -offset / slope), high
    if slope < -1e-9:
        return low, min(high, -offset / slope)
    return (low, high) if offset > -1e-3 else (1.0, 0.0)


@compiled()
def _layers_in_frustum(
    planes: np.ndarray, x: float, y: float, zs: np.ndarray, voxel_m: float
) -> tuple[int, int]:
    """A range of layers that holds every voxel of column (x, y) inside all `planes`."""
    low, high = zs[0] - voxel_m, zs[-1] + voxel_m
    for p in range(len(planes)):
        offset = planes[p, 0] * x + planes[p, 1] * y + planes[p, 3]
        low, high = _clip(low, high, offset, planes[p, 2])
        if low > high:
            return 0, 0
    return max(0, int((low - zs[0]) / voxel_m)), min(len(zs), int((high - zs[0]) / voxel_m) + 2)


@compiled()
def _project(
    to_camera: np.ndarray, lens: np.ndarray, x: float, y: float, z: float
) -> tuple[float, float, float]:
    """The rounded pixel and the depth of a world point; `lens` is (fx, fy, cx, cy)."""
    m = to_camera
    ahead = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
    if ahead <= 0:
        return -1.0, -1.0, ahead
    right = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]
    down = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]
    u = np.rint(right * lens[0] / ahead + lens[2])
    v = np.rint(down * lens[1] / ahead + lens[3])
    return u, v, ahead


@compiled()
def columns_in_view(
    cells: np.ndarray,
    axes: tuple[np.ndarray, np.ndarray, np.ndarray],
    camera: tuple[np.ndarray, np.ndarray, np.ndarray],
    limits_px: tuple[int, int, int, int],
    voxel_m: float,
) -> np.ndarray:
    """Which cells have a voxel that projects inside (left, right, top, bottom)."""
    xs, ys, zs = axes
    to_camera, lens, planes = camera
    left, right, top, bottom = limits_px
    in_view = np.zeros(len(cells), np.bool_)
    for n in range(len(cells)):
        x, y = xs[cells[n, 0]], ys[cells[n, 1]]
        first, stop = _layers_in_frustum(planes, x, y, zs, voxel_m)
        for k in range(first, stop):
            u, v, _ = _project(to_camera, lens, x, y, zs[k])
            if left <= u < right and top <= v < bottom:
                in_view[n] = True
                break
    return in_view


@compiled()
def in_sight(
    cells: np.ndarray, agent: tuple[int, int], unoccupied: np.ndarray, near: int, far: int
) -> np.ndarray:
    """Which cells lie between `near` and `far` with at most one blocked sample on the way."""
    kept = np.zeros(len(cells), np.bool_)
    for n in range(len(cells)):
        di, dj = agent[0] - cells[n, 0], agent[1] - cells[n, 1]
        length = math.sqrt(di * di + dj * dj)
        if not near < length < far:
            continue
        blocked = 0
        for m in range(int(length) + 1):
            i, j = int(cells[n, 0] + m * (di / length)), int(cells[n, 1] + m * (dj / length))
            blocked += not unoccupied[i, j]
        kept[n] = blocked <= 1
    return kept


@compiled()
def shortest_path(free: np.ndarray, start: tuple[int, int], goal: tuple[int, int]) -> np.ndarray:
    """Dijkstra over 8 neighbours: the cells from start to goal, or none. Ties pop row-major."""
    rows, columns = free.shape
    cost = np.full(rows * columns, np.inf)
    parent = np.full(rows * columns, -1, np.int64)
    source, target = start[0] * columns + start[1], goal[0] * columns + goal[1]
    cost[source] = 0.0
    heap = [(0.0, source)]
    while heap:
        so_far, here = heapq.heappop(heap)
        if here == target:
            break
        if so_far > cost[here]:
            continue
        row, column = here // columns, here % columns
        for i in range(max(row - 1, 0), min(row + 2, rows)):
            for j in range(max(column - 1, 0), min(column + 2, columns)):
                there = i * columns + j
                total = so_far + (math.sqrt(2.0) if i != row and j != column else 1.0)
                if free[i, j] and total < cost[there]:
                    cost[there], parent[there] = total, here
                    heapq.heappush(heap, (total, there))
    if cost[target] == np.inf:
        return np.empty((0, 2), np.int64)
    chain = [target]
    while chain[-1] != source:
        chain.append(parent[chain[-1]])
    path = np.empty((len(chain), 2), np.int64)
    for n, index in enumerate(chain[::-1]):
        path[n, 0], path[n, 1] = index // columns, index % columns
    return path
