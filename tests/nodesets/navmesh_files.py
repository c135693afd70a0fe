"""Writes navigation meshes in habitat-sim's format. It runs on Python 3.8 with NumPy alone."""

import struct

import numpy as np

_TREE_SCALE = 20


def cells(plan, side=1.0, height=lambda x, z: 0.0, origin=(0, 0)):
    """A square for each "." of a plan, whose lines run along +x and follow each other along +z."""
    squares = []
    for row, line in enumerate(plan.split()):
        for column in (column for column, mark in enumerate(line) if mark == "."):
            steps = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) + np.array([column, row])
            squares.append([(x, height(x, z), z) for x, z in steps * side + origin])
    return squares


def navmesh_of(polygons, version=2, body=(0.1, 1.5), peaks=(), closed=(), tiles=1, bounds=None):
    """Polygons wind anticlockwise from above, and are neighbours where they share an edge.

    `peaks` maps a polygon's index to a point inside, to which its surface rises. Those in `closed`
    are not walkable.
    """
    numbers, peaks = {}, dict(peaks)
    rings = [[numbers.setdefault(tuple(p), len(numbers)) for p in each] for each in polygons]
    vertices = np.array(list(numbers), "<f4")
    owners = {edge: index for index, ring in enumerate(rings) for edge in _edges(ring)}
    records, details, extras, triangles = [], [], [], []
    for index, ring in enumerate(rings):
        size, unused = len(ring), [0] * (6 - len(ring))
        beyond = [owners.get((b, a), -1) + 1 for a, b in _edges(ring)]
        flags = 0 if index in closed else 1
        records.append(struct.pack("<I13H2B", 0, *ring, *unused, *beyond, *unused, flags, size, 0))
        if index in peaks:
            own = [(k, (k + 1) % size, size, 1) for k in range(size)]
        else:
            own = [(0, k, k + 1, (k == 1) | 4 | (k == size - 2) << 4) for k in range(1, size - 1)]
        details.append(
            struct.pack("<2I2B2x", len(extras), len(triangles), index in peaks, len(own))
        )
        extras += [peaks[index]] if index in peaks else []
        triangles += own
    box = np.array(bounds or [vertices.min(axis=0), vertices.max(axis=0) + np.array([0, 1.6, 0])])
    steps = [(vertices[ring] - box[0]) * _TREE_SCALE for ring in rings]
    boxes = np.array([[*np.floor(s.min(axis=0)), *np.ceil(s.max(axis=0))] for s in steps], int)
    tree = _tree(boxes.clip(0), np.arange(len(rings)))
    counts = (len(rings), len(vertices), 1, len(rings), len(extras), len(triangles), len(tree), 0)
    radius, height, climb, cell_height = (*body, 0.2, 0.2)[:4]
    settings = (height, radius, climb, *box.ravel(), _TREE_SCALE)
    tile = b"".join(
        [
            struct.pack("<4si16x9i10f", b"VAND", 7, *counts, len(rings), *settings),
            vertices.tobytes(),
            *records,
            bytes(12),
            *details,
            np.array(extras, "<f4").tobytes(),
            np.array(triangles, "u1").tobytes(),
            *(struct.pack("<6Hi", *node) for node in tree),
        ]
    )
    header = struct.pack("<4s2i28x", b"TESM", version, tiles)
    if version == 2:
        others = (45, 20, 20, 12, 1.3, 6, 6, 1, True, True, True, False)
        header += struct.pack("<13f4?", 0.05, cell_height, height, radius, climb, *others)
    return header + (struct.pack("<Ii", 1, len(tile)) + tile) * tiles


def _edges(ring):
    return [(corner, ring[(index + 1) % len(ring)]) for index, corner in enumerate(ring)]


def _tree(boxes, members):
    low, high = boxes[members, :3].min(axis=0), boxes[members, 3:].max(axis=0)
    if len(members) == 1:
        return [(*low, *high, members[0])]
    order = members[np.argsort(boxes[members, np.argmax(high - low)], kind="stable")]
    below = [node for half in np.array_split(order, 2) for node in _tree(boxes, half)]
    return [(*low, *high, -len(below) - 1), *below]
