"""Reads the polygons of a navigation mesh.

Neither the compiled path finder nor habitat-sim checks an index, so every one is checked here.
The file has no checksum, but its parts repeat each other, so damage shows where they disagree.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from .navmesh import MAX_COORDINATE_M, Navmesh, Tile, damaged_navmesh, read_navmesh, read_tiles

WALL = -1
MAX_CORNERS = 6
LEAST_AREA_M2 = 1e-5

_TILE_VERSION = 7
_TILE_BORDER = 0x8000
# The search tree's boxes are rounded to its steps.
_ROUNDING_STEPS = 2
_POINT = np.dtype(("<f4", 3))
_POLYGON = np.dtype(
    [
        ("link", "<u4"),
        ("vertices", "<u2", MAX_CORNERS),
        ("neighbours", "<u2", MAX_CORNERS),
        ("flags", "<u2"),
        ("size", "u1"),
        ("area_type", "u1"),
    ]
)
_DETAIL = np.dtype(
    [
        ("first_vertex", "<u4"),
        ("first_triangle", "<u4"),
        ("vertices", "u1"),
        ("triangles", "u1"),
        ("padding", "V2"),
    ]
)
_LINK = np.dtype([("to", "<u4"), ("next", "<u4"), ("edge", "u1"), ("side", "u1"), ("span", "<u2")])
_TRIANGLE = np.dtype([("corners", "u1", 3), ("flags", "u1")])
_TREE_NODE = np.dtype([("box", "<u2", 6), ("polygon", "<i4")])
# In the order of `Counts`, which is that of the file, except that the vertices come first there.
_SECTIONS = (
    _POLYGON, _POINT, _LINK, _DETAIL, _POINT, _TRIANGLE, _TREE_NODE, np.dtype("V36"),
)  # fmt: skip


class Polygons(NamedTuple):
    """P convex polygons, each with the triangles that give its height. Positions are float32."""

    corners: np.ndarray  # (P, MAX_CORNERS, 3)
    sizes: np.ndarray  # (P,): how many of those it has
    # (P, MAX_CORNERS): the polygon beyond the edge from each corner to the next, or WALL
    neighbours: np.ndarray
    walkable: np.ndarray  # (P,) bool
    first_triangles: np.ndarray  # (P + 1,)
    triangles: np.ndarray  # (T, 3, 3)
    # (T,): bit 2k is set if the edge from corner k to the next lies on the polygon's outline
    outlines: np.ndarray
    # (N, 7): a box's two corners, then a polygon; or, negative, the rows that the box spans
    tree: np.ndarray
    bounds: np.ndarray  # (2, 3)
    tree_scale: np.float32
    climb_m: np.float32


def check_navmesh(source: Path | Navmesh) -> None:
    """Raises InputError if any tile is damaged."""
    navmesh = read_navmesh(source)
    for tile in read_tiles(navmesh):
        _checked(navmesh, tile)


def read_polygons(source: Path | Navmesh) -> Polygons:
    """Those of a mesh as habitat-sim writes it: one tile, with no off-mesh connections."""
    navmesh = read_navmesh(source)
    tile, *others = read_tiles(navmesh)
    if others or tile.counts.off_mesh_links:
        feature = f"{len(others) + 1} tiles" if others else "off-mesh connections"
        raise InputError(
            f"Navigation mesh {navmesh.name} has {feature}, which the embedded simulator cannot "
            "walk on. Remove it, and one plain tile is built from the scene."
        )
    return _checked(navmesh, tile)


def areas_m2(mesh: Polygons) -> np.ndarray:
    """Return each polygon's area, along its slopes."""
    return _areas_m2(mesh.triangles, mesh.first_triangles)


def _areas_m2(triangles: np.ndarray, first_triangles: np.ndarray) -> np.ndarray:
    count = len(first_triangles) - 1
    owners = np.repeat(np.arange(count), np.diff(first_triangles))
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return np.bincount(owners, np.linalg.norm(normals, axis=1) / 2, count)


def _checked(navmesh: Navmesh, tile: Tile) -> Polygons:
    try:
        return polygons_of(tile)
    except ValueError as error:
        raise damaged_navmesh(navmesh.name, error) from error


def _require(holds: object, part: str) -> None:
    if not np.all(holds):  # type: ignore[call-overload]
        raise ValueError(f"its {part} are damaged")


def sections_of(tile: Tile) -> list[np.ndarray]:
    """Return views of the tile's arrays, in the order of `Counts`."""
    counts = tile.counts
    if tile.version != _TILE_VERSION:
        raise ValueError(f"its tile's version is {tile.version}, not {_TILE_VERSION}")
    size = sum(count * layout.itemsize for count, layout in zip(counts, _SECTIONS))
    ground = counts.polygons - counts.off_mesh_links
    _require(min(counts) >= 0 and size == len(tile.content), "counts")
    _require(0 < ground == counts.detail_meshes and counts.links and counts.tree_nodes, "counts")
    sections, offset = {}, 0
    for index in (1, 0, *range(2, len(counts))):
        sections[index] = np.frombuffer(tile.content, _SECTIONS[index], counts[index], offset)
        offset += sections[index].nbytes
    return [sections[index] for index in range(len(counts))]


def polygons_of(tile: Tile) -> Polygons:
    """Return the tile's polygons. Raises ValueError if it is damaged."""
    polygons, vertices, _, details, detail_vertices, triangles, tree, _ = sections_of(tile)
    polygons = polygons[: len(details)]
    for points in (vertices, detail_vertices):
        with np.errstate(invalid="ignore"):
            _require(np.abs(points) < MAX_COORDINATE_M, "vertices")

    sizes = polygons["size"].astype(np.int32)
    used = np.arange(MAX_CORNERS) < sizes[:, None]
    indices = np.where(used, polygons["vertices"], 0)
    is_open = used & (polygons["neighbours"] & _TILE_BORDER == 0)
    neighbours = np.where(is_open, polygons["neighbours"].astype(np.int32) - 1, WALL)
    _require((sizes >= 3) & (sizes <= MAX_CORNERS), "polygons")
    _require((indices < len(vertices)) & (neighbours < len(polygons)), "polygons")
    corners = vertices[indices]
    _require(_are_distinct(np.where(used, indices, -1 - np.arange(MAX_CORNERS))), "polygons")
    here, edge = np.nonzero(neighbours != WALL)
    _require((neighbours[neighbours[here, edge]] == here[:, None]).any(axis=1), "neighbours")

    counts = details["triangles"].astype(np.int64)
    first_triangles = np.concatenate([[0], np.cumsum(counts)])
    owners = np.repeat(np.arange(len(polygons)), counts)
    rows = details["first_triangle"][owners] + np.arange(len(owners)) - first_triangles[owners]
    _require(np.array_equal(rows, np.arange(len(triangles))), "triangles")
    _require(_are_distinct(triangles["corners"]), "triangles")
    points = _triangle_corners(triangles[rows], corners, sizes, details, detail_vertices, owners)
    is_large = _areas_m2(points, first_triangles) >= LEAST_AREA_M2

    targets = tree["polygon"].astype(np.int64)
    in_range = (targets < len(polygons)) & (np.arange(len(tree)) - targets <= len(tree))
    _require(in_range, "search tree's nodes")
    _require(0 < tile.tree_scale < MAX_COORDINATE_M and tile.body.climb_m >= 0, "settings")
    boxes = _boxes_by_polygon(tree, len(polygons))
    places = np.concatenate([points.reshape(-1, 3), corners[used]])
    boxes = np.concatenate([boxes[owners.repeat(3)], boxes.repeat(sizes, axis=0)])
    steps = ((places - tile.bounds[0]) * tile.tree_scale)[:, ::2]
    outside = np.maximum(boxes[:, 0:3:2] - steps, steps - boxes[:, 3::2])
    _require(outside <= _ROUNDING_STEPS, "vertices or search tree's nodes")
    return Polygons(
        corners=corners,
        sizes=sizes,
        neighbours=neighbours.astype(np.int64),
        walkable=(polygons["flags"] & 1 == 1) & is_large,
        first_triangles=first_triangles.astype(np.int32),
        triangles=points,
        outlines=triangles["flags"][rows].astype(np.int32),
        tree=np.column_stack([tree["box"], targets]).astype(np.int64),
        bounds=tile.bounds.astype(np.float32),
        tree_scale=np.float32(tile.tree_scale),
        climb_m=np.float32(tile.body.climb_m),
    )


def _are_distinct(rows: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(rows.astype(np.int64), axis=1), axis=1) != 0


def _boxes_by_polygon(tree: np.ndarray, count: int) -> np.ndarray:
    """Return each polygon's box. Raises ValueError unless a search can reach every one."""
    part, nodes = "search tree's nodes", tree[: 2 * count - 1]
    targets, boxes = nodes["polygon"].astype(np.int64), nodes["box"].astype(np.int64)
    leaves, forks = np.flatnonzero(targets >= 0), np.flatnonzero(targets < 0)
    _require(np.array_equal(np.sort(targets[leaves]), np.arange(count)), part)
    # A fork is followed by the rows of its two halves.
    spans = np.maximum(-targets, 1)
    _require(spans[0] == len(nodes) and np.all(forks + spans[forks] <= len(nodes)), part)
    _require(spans[forks] >= 3, part)
    first = forks + 1
    second = first + spans[first]
    _require(second < len(nodes), part)
    _require(spans[forks] == 1 + spans[first] + spans[second], part)
    for half in (first, second):
        _require(
            (boxes[forks, :3] <= boxes[half, :3]) & (boxes[half, 3:] <= boxes[forks, 3:]), part
        )
    _require(boxes[:, :3] <= boxes[:, 3:], part)
    return boxes[leaves[np.argsort(targets[leaves])]]


def _triangle_corners(
    triangles: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
    details: np.ndarray,
    detail_vertices: np.ndarray,
    owners: np.ndarray,
) -> np.ndarray:
    """An index counts its polygon's corners first, and then that polygon's own detail vertices."""
    indices, owner = triangles["corners"].astype(np.int64), owners[:, None]
    beyond = indices - sizes[owner]
    extra = details["first_vertex"][owner] + beyond
    _require((beyond < 0) | (extra < len(detail_vertices)), "triangles")
    pool = np.concatenate([detail_vertices, corners.reshape(-1, 3)])
    return pool[np.where(beyond < 0, len(detail_vertices) + owner * MAX_CORNERS + indices, extra)]
