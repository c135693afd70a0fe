"""The rasteriser, which finds the nearest face at each pixel.

Camera space here is x right, y down, z ahead. For corners a, b, c and a pixel's ray d, the
corners' weights are d.(b x c), d.(c x a) and d.(a x b) over their sum, and the depth is
a.(b x c) over that sum. This needs no clipping, and two faces compute their shared edge with
exactly opposite signs, so there are no cracks. Fast math would break that.

Faces go in batches, held as one row for each quantity, through loops without branches, which
compile to vector instructions. Indices are unsigned, which spares the test for a negative one.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from .._compiling import compiled
from .packing import CLUSTER_SIZE, PackedScene

NEAR_M = 0.01
FAR_M = 1000.0

Vector = tuple[float, float, float]
Box = tuple[float, float, float, float]
# Rows right, down and ahead in the world, then the eye.
View = tuple[Vector, Vector, Vector, Vector]

kernel = compiled(nogil=True, error_model="numpy")
# A call that passes an array keeps its loop from being vectorised.
inlined = njit(inline="always")

# The first rows of a batch of faces: the edges' normals, a.(b x c), and the pixels to try.
_BC, _CA, _AB, _VOLUME, _LEFT, _RIGHT, _TOP, _BOTTOM, _ROWS = 0, 3, 6, 9, 10, 11, 12, 13, 14
_CROSSES_NEAR_PLANE = -1.0


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def read(batch: np.ndarray, row: int, n: int) -> Vector:
    return batch[row, n], batch[row + 1, n], batch[row + 2, n]


@inlined
def write(batch: np.ndarray, row: int, n: int, values: Vector) -> None:
    batch[row, n], batch[row + 1, n], batch[row + 2, n] = values


@inlined
def triple(table: np.ndarray, index: int) -> Vector:
    at = np.uint64(index)
    return table[at, 0], table[at, 1], table[at, 2]


@kernel
def to_camera(point: Vector, view: View) -> Vector:
    eye = view[3]
    p = (point[0] - eye[0], point[1] - eye[1], point[2] - eye[2])
    return dot(view[0], p), dot(view[1], p), dot(view[2], p)


@kernel
def _grow(box: Box, a: Vector, b: Vector) -> Box:
    """Widen a box of slopes by corner a, and by where edge ab crosses the near plane."""
    left, right, top, bottom = box
    if a[2] >= NEAR_M:
        x, y = a[0] / a[2], a[1] / a[2]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    if (a[2] >= NEAR_M) != (b[2] >= NEAR_M):
        t = (NEAR_M - a[2]) / (b[2] - a[2])
        x, y = (a[0] + t * (b[0] - a[0])) / NEAR_M, (a[1] + t * (b[1] - a[1])) / NEAR_M
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    return left, right, top, bottom


@kernel
def _pixels(low: float, high: float, focal: float, size: int) -> tuple[float, float]:
    """The range of pixels whose centres lie between two slopes."""
    middle = (size - 1) / 2
    first = _least(_most(low * focal + middle - 1e-6, 0.0), size)
    last = _least(_most(high * focal + middle + 1e-6, -1.0), size - 1)
    return np.ceil(first), np.floor(last) + 1


@kernel
def _least(a: float, b: float) -> float:
    return a if a < b else b


@kernel
def _most(a: float, b: float) -> float:
    return a if a > b else b


@kernel
def _between(a: float, b: float, c: float, focal: float, size: int) -> tuple[float, float]:
    return _pixels(_least(_least(a, b), c), _most(_most(a, b), c), focal, size)


@kernel
def _reach(axis: Vector, extent: Vector) -> float:
    return dot((abs(axis[0]), abs(axis[1]), abs(axis[2])), extent)


@kernel
def slopes(size: int, focal: float) -> np.ndarray:
    return (np.arange(size) - (size - 1) / 2) / focal


@kernel
def clusters_in_view(
    scene: PackedScene, view: View, focal: float, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each: its index, the pixels of its box and its least depth. And its distance."""
    centers, extents, eye = scene.cluster_centers, scene.cluster_extents, view[3]
    rows, distances, count = np.empty((len(centers), 6)), np.zeros(len(centers)), 0
    for cluster in range(len(centers)):
        (x, y, z), extent = to_camera(triple(centers, cluster), view), triple(extents, cluster)
        wide, high, deep = _reach(view[0], extent), _reach(view[1], extent), _reach(view[2], extent)
        near, far = max(z - deep, NEAR_M), z + deep
        if far < NEAR_M:
            continue
        left, right, top, bottom = x - wide, x + wide, y - high, y + high
        u0, u1 = _pixels(
            min(left / near, left / far), max(right / near, right / far), focal, shape[1]
        )
        v0, v1 = _pixels(
            min(top / near, top / far), max(bottom / near, bottom / far), focal, shape[0]
        )
        if u0 < u1 and v0 < v1:
            rows[count] = (float(cluster), u0, u1, v0, v1, near)
            for axis in range(3):
                gap = abs(centers[cluster, axis] - eye[axis]) - extent[axis]
                distances[count] += max(gap, 0.0) ** 2
            count += 1
    return rows[:count], distances[:count]


@inlined
def _is_hidden(clusters: np.ndarray, n: int, depth: np.ndarray) -> bool:
    """Whether a cluster is behind all that is drawn so far."""
    shows = False
    for v in range(np.uint64(clusters[n, 3]), np.uint64(clusters[n, 4])):
        for u in range(np.uint64(clusters[n, 1]), np.uint64(clusters[n, 2])):
            shows |= depth[v, u] >= clusters[n, 5]
        if shows:
            break
    return not shows


@inlined
def _set_up(batch: np.ndarray, view: View, focal: float, shape: tuple[int, int]) -> None:
    """Turn a batch's corners into its rows. A face that is seen from behind gets no pixels."""
    for n in range(CLUSTER_SIZE):
        a, b = to_camera(read(batch, 0, n), view), to_camera(read(batch, 3, n), view)
        c = to_camera(read(batch, 6, n), view)
        bc = cross(b, c)
        write(batch, _BC, n, bc)
        write(batch, _CA, n, cross(c, a))
        write(batch, _AB, n, cross(a, b))
        volume, over_a, over_b, over_c = dot(a, bc), 1 / a[2], 1 / b[2], 1 / c[2]
        u0, u1 = _between(a[0] * over_a, b[0] * over_b, c[0] * over_c, focal, shape[1])
        v0, v1 = _between(a[1] * over_a, b[1] * over_b, c[1] * over_c, focal, shape[0])
        ahead = (a[2] >= NEAR_M) & (b[2] >= NEAR_M) & (c[2] >= NEAR_M)
        bottom = v1 if ahead else _CROSSES_NEAR_PLANE
        batch[_VOLUME, n], batch[_LEFT, n], batch[_RIGHT, n], batch[_TOP, n] = volume, u0, u1, v0
        batch[_BOTTOM, n] = bottom if volume < 0 else 0.0


@kernel
def _clipped(a: Vector, b: Vector, c: Vector, focal: float, shape: tuple[int, int]) -> Box:
    box = _grow(_grow(_grow((np.inf, -np.inf, np.inf, -np.inf), a, b), b, c), c, a)
    return _pixels(box[0], box[1], focal, shape[1]) + _pixels(box[2], box[3], focal, shape[0])


@kernel
def find_faces(
    scene: PackedScene,
    clusters: np.ndarray,
    view: View,
    focal: float,
    depth: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Fill `depth` (given as FAR_M) and `seen` (given as -1) from the nearest front faces."""
    vertices, faces, shape = scene.vertices, scene.faces, depth.shape
    xs, ys = slopes(shape[1], focal), slopes(shape[0], focal)
    bits = depth.view(np.int64)
    batch, drawn = np.ones((_ROWS, CLUSTER_SIZE)), np.empty(CLUSTER_SIZE, np.uint64)
    for cluster in range(len(clusters)):
        if _is_hidden(clusters, cluster, depth):
            continue
        first = int(clusters[cluster, 0]) * CLUSTER_SIZE
        size, count = min(CLUSTER_SIZE, len(faces) - first), 0
        for n in range(size):
            for corner in range(3):
                write(batch, 3 * corner, n, triple(vertices, faces[np.uint64(first + n), corner]))
        _set_up(batch, view, focal, shape)
        for n in range(size):
            if batch[_BOTTOM, n] == _CROSSES_NEAR_PLANE:
                i, j, k = triple(faces, first + n)
                a, b = to_camera(triple(vertices, i), view), to_camera(triple(vertices, j), view)
                box = _clipped(a, b, to_camera(triple(vertices, k), view), focal, shape)
                batch[_LEFT, n], batch[_RIGHT, n], batch[_TOP, n], batch[_BOTTOM, n] = box
            drawn[np.uint64(count)] = n
            count += (batch[_TOP, n] < batch[_BOTTOM, n]) & (batch[_LEFT, n] < batch[_RIGHT, n])
        for place in range(count):
            _draw(batch, drawn[place], first, xs, ys, depth, bits, seen)


@inlined
def _draw(
    batch: np.ndarray,
    n: int,
    first: int,
    xs: np.ndarray,
    ys: np.ndarray,
    depth: np.ndarray,
    bits: np.ndarray,
    seen: np.ndarray,
) -> None:
    bc, ca, ab = read(batch, _BC, n), read(batch, _CA, n), read(batch, _AB, n)
    volume, face = batch[_VOLUME, n], np.int32(first + np.int64(n))
    left, right = np.int64(batch[_LEFT, n]), np.int64(batch[_RIGHT, n])
    column, row, bottom = left, np.int64(batch[_TOP, n]), np.int64(batch[_BOTTOM, n])
    # Most faces of a scan cover a pixel or two, where every branch would be a wrong guess.
    while row < bottom:
        u, v = np.uint64(column), np.uint64(row)
        ray = (xs[u], ys[v], 1.0)
        wa, wb, wc = dot(ray, bc), dot(ray, ca), dot(ray, ab)
        z = volume / (wa + wb + wc)
        wins = (_most(_most(wa, wb), wc) <= 0) & (z >= NEAR_M) & (z < depth[v, u])
        mask = -np.int64(wins)
        bits[v, u] ^= (bits[v, u] ^ np.float64(z).view(np.int64)) & mask
        seen[v, u] ^= (seen[v, u] ^ face) & mask
        ends = np.int64(column + 1 >= right)
        column, row = column + 1 - ends * (right - left), row + ends
