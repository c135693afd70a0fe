"""Fuses a depth frame into the volume, skipping the columns of voxels that it cannot reach.

Skipping never changes a result: a column goes only if it is outside the view, or further behind
every depth that it covers than the truncation distance. The rest lie in long runs in memory, and
go through loops without branches, which compile to vector instructions.
"""

from __future__ import annotations

import numpy as np

from ..._compiling import compiled

TRUNCATION_VOXELS = 5
# Reach is judged for blocks of voxels, this wide and this high.
_SIDE, _HEIGHT = 4, 10
_TILE_PX = 16
_SLACK = 1e-3  # far more than any rounding error
_INFINITY_BITS = 0x7F800000

Vector = tuple[float, float, float]
Row = tuple[float, float, float, float]
Axes = tuple[np.ndarray, np.ndarray, np.ndarray]
Box = tuple[int, int, int, int]
# World-to-camera, the lens, and the planes that enclose the view.
Frustum = tuple[np.ndarray, np.ndarray, np.ndarray]

kernel = compiled(error_model="numpy")


@kernel
def farthest_by_tile(depth: np.ndarray) -> np.ndarray:
    """The greatest finite depth in each square of pixels; 0 where there is none."""
    height, width = depth.shape
    # Positive floats are in the order of their bits, and integers have no NaN to look out for.
    bits = depth.view(np.int32)
    tiles = np.zeros((-(-height // _TILE_PX), -(-width // _TILE_PX)), np.int32)
    by_column = np.empty((tiles.shape[1], _TILE_PX), np.int32)
    line = by_column.ravel()
    for row in range(len(tiles)):
        line[:] = 0
        for v in range(row * _TILE_PX, min((row + 1) * _TILE_PX, height)):
            for u in range(width):
                value = bits[np.uint64(v), u]
                line[u] = max(line[u], value if value < _INFINITY_BITS else np.int32(0))
        for tile in range(len(by_column)):
            farthest = np.int32(0)
            for u in range(_TILE_PX):
                farthest = max(farthest, by_column[tile, u])
            tiles[row, tile] = farthest
    return tiles.view(np.float32)


@kernel
def _row(matrix: np.ndarray, n: int) -> Row:
    return matrix[n, 0], matrix[n, 1], matrix[n, 2], matrix[n, 3]


@kernel
def _apply(row: Row, x: float, y: float, z: float) -> float:
    return row[0] * x + row[1] * y + row[2] * z + row[3]


@kernel
def _span(row: Row, low: Vector, high: Vector) -> tuple[float, float]:
    """The least and the greatest value of an affine function over a box, with slack."""
    middle = _apply(row, (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2)
    size = (abs(row[0]), abs(row[1]), abs(row[2]), _SLACK)
    reach = _apply(size, high[0] - low[0], high[1] - low[1], high[2] - low[2]) / 2
    return middle - reach, middle + reach


@kernel
def _tiles_covered(
    sideways: tuple[float, float], near: float, far: float, focal: float, centre: float, count: int
) -> tuple[int, int]:
    first = min(sideways[0] / near, sideways[0] / far) * focal + centre - 1
    last = max(sideways[1] / near, sideways[1] / far) * focal + centre + 1
    return int(max(first / _TILE_PX, 0.0)), int(min(last / _TILE_PX + 1, count))


@kernel
def _is_outside(sides: tuple[Row, Row, Row, Row, Row], low: Vector, high: Vector) -> bool:
    return (
        _span(sides[0], low, high)[1] < 0
        or _span(sides[1], low, high)[1] < 0
        or _span(sides[2], low, high)[1] < 0
        or _span(sides[3], low, high)[1] < 0
        or _span(sides[4], low, high)[1] < 0
    )


@kernel
def _stacks_in_reach(
    axes: Axes, box: Box, camera: Frustum, tiles: np.ndarray, truncation_m: float
) -> np.ndarray:
    """For each square of _SIDE columns in `box`, whether the frame may change a voxel of it."""
    xs, ys, zs = axes
    to_camera, lens, planes = camera
    right, down, ahead = _row(to_camera, 0), _row(to_camera, 1), _row(to_camera, 2)
    sides = (_row(planes, 0), _row(planes, 1), _row(planes, 2), _row(planes, 3), _row(planes, 4))
    stacks = np.zeros((-((box[0] - box[1]) // _SIDE), -((box[2] - box[3]) // _SIDE)), np.bool_)
    for m, n in np.ndindex(stacks.shape):
        i, j = box[0] + m * _SIDE, box[2] + n * _SIDE
        x, y = xs[min(i + _SIDE, box[1]) - 1], ys[min(j + _SIDE, box[3]) - 1]
        if _is_outside(sides, (xs[i], ys[j], zs[0]), (x, y, zs[-1])):
            continue
        for k in range(0, len(zs), _HEIGHT):
            low, high = (xs[i], ys[j], zs[k]), (x, y, zs[min(k + _HEIGHT, len(zs)) - 1])
            near, far = _span(ahead, low, high)
            reached = near < truncation_m
            if not reached:
                across, along = _span(right, low, high), _span(down, low, high)
                u0, u1 = _tiles_covered(across, near, far, lens[0], lens[2], tiles.shape[1])
                v0, v1 = _tiles_covered(along, near, far, lens[1], lens[3], tiles.shape[0])
                for v in range(v0, v1):
                    for u in range(u0, u1):
                        reached |= tiles[np.uint64(v), np.uint64(u)] >= near - truncation_m
                    if reached:
                        break
            if reached:
                stacks[m, n] = True
                break
    return stacks


@kernel
def _slab_in_camera(ys: np.ndarray, zs: np.ndarray, row: Row) -> np.ndarray:
    """One camera coordinate of each voxel of the slab at x = 0, in the volume's order."""
    values = np.empty((len(ys), len(zs)))
    for j in range(len(ys)):
        for k in range(len(zs)):
            values[j, k] = _apply(row, 0.0, ys[j], zs[k])
    return values.ravel()


@kernel
def _project(
    slab: Axes,
    shift: Vector,
    lens: Row,
    limits: tuple[float, float, float, float],
    pixels: np.ndarray,
) -> None:
    """Each voxel's pixel, times two, plus one if that is inside the margins; -1 out of view."""
    rights, downs, aheads = slab
    fx, fy, cx, cy = lens
    width, height, top, side = limits
    for n in range(len(aheads)):
        ahead = aheads[n] + shift[2]
        inverse = 1 / ahead
        u = np.rint((rights[n] + shift[0]) * fx * inverse + cx)
        v = np.rint((downs[n] + shift[1]) * fy * inverse + cy)
        in_view = (ahead > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
        central = 1.0 if (v >= top) & (u >= side) & (u < width - side) else 0.0
        pixels[n] = np.int32(2 * (v * width + u) + central if in_view else -1.0)


@kernel
def _update(
    volumes: Axes,
    aheads: np.ndarray,
    shift: float,
    pixels: np.ndarray,
    measured: np.ndarray,
    truncation_m: float,
) -> None:
    tsdf, weight, explored = volumes
    for n in range(len(aheads)):
        gap = measured[n] - (aheads[n] + shift)
        hit = (pixels[n] >= 0) & (measured[n] > 0) & (gap >= -truncation_m) & (gap < np.inf)
        seen, before = weight[n], tsdf[n]
        distance = 1.0 if gap >= truncation_m else gap * (1 / truncation_m)
        # A miss divides by one, since a store under a condition is slow on many processors.
        tsdf[n] = (seen * before + distance if hit else before) / (seen * np.float32(hit) + 1.0)
        weight[n] = seen + np.float32(hit)
        explored[n] |= hit & (pixels[n] & 1 == 1)


@kernel
def fuse(
    volumes: Axes,
    unexplored: np.ndarray,
    axes: Axes,
    box: Box,
    camera: Frustum,
    frame: tuple[np.ndarray, np.ndarray],
    margins_px: tuple[int, int],
    voxel_m: float,
) -> Box:
    """Fuse a depth frame, given with its tiles, into `box`. Returns a box around all it changed."""
    xs, ys, zs = axes
    tsdf, weight, explored = volumes[0].ravel(), volumes[1].ravel(), volumes[2].ravel()
    to_camera, depth, (height, width) = camera[0], frame[0].ravel(), frame[0].shape
    lens = (camera[1][0], camera[1][1], camera[1][2], camera[1][3])
    limits = (float(width), float(height), float(margins_px[0]), float(margins_px[1]))
    truncation_m, layers = TRUNCATION_VOXELS * voxel_m, len(zs)
    rights = _slab_in_camera(ys[box[2] : box[3]], zs, _row(to_camera, 0))
    downs = _slab_in_camera(ys[box[2] : box[3]], zs, _row(to_camera, 1))
    aheads = _slab_in_camera(ys[box[2] : box[3]], zs, _row(to_camera, 2))
    pixels, measured = np.empty(len(aheads), np.int32), np.empty(len(aheads), np.float32)
    changed = (len(xs), 0, len(ys), 0)
    for i0, i1, j0, j1 in _runs(_stacks_in_reach(axes, box, camera, frame[1], truncation_m), box):
        part = slice((j0 - box[2]) * layers, (j1 - box[2]) * layers)
        slab = (rights[part], downs[part], aheads[part])
        for i in range(i0, i1):
            shift = (to_camera[0, 0] * xs[i], to_camera[1, 0] * xs[i], to_camera[2, 0] * xs[i])
            _project(slab, shift, lens, limits, pixels)
            for n in range(len(slab[2])):
                measured[n] = depth[np.uint32(max(pixels[n], 0) >> 1)]
            run = slice((i * len(ys) + j0) * layers, (i * len(ys) + j1) * layers)
            voxels = (tsdf[run], weight[run], explored[run])
            _update(voxels, slab[2], shift[2], pixels, measured, truncation_m)
            for j in range(j0, j1):
                if unexplored[i, j]:
                    unexplored[i, j] = not _any(volumes[2], i, j)
        changed = min(changed[0], i0), max(changed[1], i1), min(changed[2], j0), max(changed[3], j1)
    return changed


@kernel
def _runs(stacks: np.ndarray, box: Box) -> list[Box]:
    """The boxes of cells that neighbouring stacks of one row make."""
    runs, count = [], stacks.shape[1]
    for m in range(len(stacks)):
        i, start = box[0] + m * _SIDE, 0
        for n in range(count + 1):
            if n == count or not stacks[m, n]:
                if n > start:
                    j0, j1 = box[2] + start * _SIDE, min(box[2] + n * _SIDE, box[3])
                    runs.append((i, min(i + _SIDE, box[1]), j0, j1))
                start = n + 1
    return runs


@kernel
def _any(volume: np.ndarray, i: int, j: int) -> bool:
    found = False
    for k in range(volume.shape[2]):
        found |= volume[np.uint64(i), np.uint64(j), k]
    return found
