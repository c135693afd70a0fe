"""A textured floor of rooms, of any area and any number of triangles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from agentcanvas_flows.nodesets._simulator import Surface, z_up_to_habitat
from agentcanvas_flows.nodesets._simulator.interface import Mipmaps, Sampling

ROOM_M = (5.0, 6.0)
Box = tuple[tuple[float, float, float], tuple[float, float, float]]


def build_floor(columns: int, rows: int, triangles: int = 0) -> Surface:
    """Rooms with doors and furniture. Triangles are of one size throughout, as in a scan."""
    sides = [side for box in _boxes(columns, rows) for side in _sides(box)]
    size = np.array([columns * ROOM_M[0], rows * ROOM_M[1], 2.6])
    # A scan holds only what can be seen from indoors.
    sides = [s for s in sides if _faces_indoors(*s, size)]
    area = sum(np.linalg.norm(np.cross(across, up)) for _, across, up in sides)
    edge_m = math.sqrt(2 * area / triangles) if triangles else math.inf
    vertices, faces, uv, count = [], [], [], 0
    for origin, across, up in sides:
        lengths = np.linalg.norm([across, up], axis=1)
        m, n = np.maximum(np.rint(lengths / edge_m), 1).astype(int)
        shares = np.mgrid[: m + 1, : n + 1].reshape(2, -1).T / (m, n)
        vertices.append(origin + shares @ [across, up])
        uv.append(shares * lengths / 4)
        first = count + (np.arange(m)[:, None] * (n + 1) + np.arange(n)).reshape(-1, 1)
        faces.append((first + np.array([0, n + 1, n + 2, 0, n + 2, 1])).reshape(-1, 3))
        count += len(shares)
    return Surface(
        "floor",
        z_up_to_habitat(np.concatenate(vertices)).astype(np.float32),
        np.concatenate(faces).astype(np.int32),
        np.full((count, 3), 255, np.uint8),
        np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8),
        np.concatenate(uv).astype(np.float32),
        Sampling(mipmaps=Mipmaps.BLENDED),
    )


def _boxes(columns: int, rows: int) -> Iterator[Box]:
    """In the Z-up frame."""
    wide, deep = ROOM_M
    width, depth = columns * wide, rows * deep
    yield (0, 0, -1), (width, depth, 0)
    yield (0, 0, 2.6), (width, depth, 3)
    for x in (-0.25, width - 0.25):
        yield (x, 0, 0), (x + 0.5, depth, 2.6)
    for y in (-0.25, depth - 0.25):
        yield (0, y, 0), (width, y + 0.5, 2.6)
    for i, j in product(range(columns), range(rows)):
        x, y = i * wide, j * deep
        yield (x + 0.4, y + 0.4, 0), (x + 1.3, y + 2, 0.8)
        yield (x + 3.6, y + 5, 0), (x + 4.6, y + 5.6, 1.9)
        for start, end in ((0, 0.35), (0.65, 1)):
            if i:
                yield (x - 0.25, y + start * deep, 0), (x + 0.25, y + end * deep, 2.6)
            if j:
                yield (x + start * wide, y - 0.25, 0), (x + end * wide, y + 0.25, 2.6)


def _sides(box: Box) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A corner and two edges of each side, anticlockwise from outside."""
    low, high = np.array(box, float)
    edges = np.diag(high - low)
    for axis in range(3):
        first, second = edges[(axis + 1) % 3], edges[(axis + 2) % 3]
        yield low, second, first
        yield low + edges[axis], first, second


def _faces_indoors(
    origin: np.ndarray, across: np.ndarray, up: np.ndarray, size: np.ndarray
) -> bool:
    ahead = origin + (across + up) / 2 + 0.01 * np.sign(np.cross(across, up))
    return bool((ahead > 0).all() and (ahead < size).all())
