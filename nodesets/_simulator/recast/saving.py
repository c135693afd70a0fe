"""Finishes a Detour tile as habitat-sim does, and wraps it in habitat-sim's file."""

from __future__ import annotations

import numpy as np

from ..navmesh import Settings, file_around, split_tiles
from ..navmesh_polygons import LEAST_AREA_M2, areas_m2, polygons_of, sections_of

_WALKABLE, _TOO_SMALL = 1, 4
_NO_LINK, _INSIDE_TILE = 0xFFFFFFFF, 0xFF


def as_file(tile_bytes: bytearray, settings: Settings, bounds: np.ndarray) -> bytes:
    """Return the file's content. `bounds` are those of the scene."""
    content = file_around(tile_bytes, settings, bounds)
    # Its sections are views, through which the content is changed.
    (tile,) = split_tiles(memoryview(content))
    polygons, _, links, *_, tree, _ = sections_of(tile)
    _link(polygons, links, tile.reference)
    _sort_tree(tree, len(polygons))
    is_small = areas_m2(polygons_of(tile)) < LEAST_AREA_M2
    polygons["area_type"] = 0
    polygons["flags"] = np.where(is_small, _TOO_SMALL, _WALKABLE)
    return bytes(content)


def _link(polygons: np.ndarray, links: np.ndarray, reference: int) -> None:
    """Chain each polygon's links. Readers do so again, but a checksum can then compare files."""
    links["next"] = [*range(1, len(links)), _NO_LINK]
    used = 0
    for index, neighbours in enumerate(polygons["neighbours"].tolist()):
        first = _NO_LINK
        for edge in reversed(range(polygons["size"][index])):
            if neighbours[edge]:
                links[used] = reference + neighbours[edge] - 1, first, edge, _INSIDE_TILE, 0
                first, used = used, used + 1
        polygons["link"][index] = first


def _sort_tree(tree: np.ndarray, count: int) -> None:
    """Build the search tree again with a stable sort. The bundled Recast orders ties otherwise."""
    nodes = tree[: 2 * count - 1]
    leaves = nodes[nodes["polygon"] >= 0]
    boxes = leaves["box"][np.argsort(leaves["polygon"])]
    waiting = [np.arange(count)]
    for row in range(len(nodes)):
        members = waiting.pop()
        low, high = boxes[members, :3].min(axis=0), boxes[members, 3:].max(axis=0)
        nodes[row] = [*low, *high], members[0] if len(members) == 1 else 1 - 2 * len(members)
        if len(members) > 1:
            members = members[np.argsort(boxes[members, np.argmax(high - low)], kind="stable")]
            waiting += [members[len(members) // 2 :], members[: len(members) // 2]]
