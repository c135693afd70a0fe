"""Finds a scene's navigation mesh, and reads its headers. The file is a series of Detour tiles."""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from .interface import BodySize

MAX_FILE_BYTES = 256 * 2**20
MAX_COORDINATE_M = 1e5

# The marks are the integers 'MSET' and 'DNAV', so their bytes are reversed.
_FILE_MARK, _TILE_MARK = b"TESM", b"VAND"
_HEADER = struct.Struct("<4s2i28x")  # mark, version, tile count
_SETTINGS_BYTES_BY_VERSION = {1: 0, 2: 56}
_TILE_ENTRY = struct.Struct("<Ii")  # reference, size
# mark, version, counts; the agent's height, radius and climb; two corners; the tree's scale
_TILE_HEADER = struct.Struct("<4si16x8i4x10f")
# A tile ends with its search tree, of which only the last node of 16 bytes is spare.
_NEVER_ALL_ZERO_BYTES = 32


class Counts(NamedTuple):
    polygons: int
    vertices: int
    links: int
    detail_meshes: int
    detail_vertices: int
    detail_triangles: int
    tree_nodes: int
    off_mesh_links: int


class Tile(NamedTuple):
    version: int
    counts: Counts
    body: BodySize
    climb_m: float
    bounds: np.ndarray  # (2, 3): the lower and upper corner
    tree_scale: float  # of the search tree's boxes, in steps a metre
    content: memoryview  # all that follows the header


def find_navmesh(scene: Path) -> Path | None:
    """The navigation mesh beside a scene: the one of its own name, else its plain or Basis twin."""
    own, plain, beside = scene.stem.lower(), _plain_name(scene), _navmeshes_beside(scene)
    names = (f"{stem}.navmesh" for stem in (own, f"{plain}.basis", plain))
    return next((beside[name] for name in names if name in beside), None)


def find_navmesh_for(scene: Path, body: BodySize) -> Path | None:
    """A mesh that was saved for this body, such as `<scene>.rxr.navmesh`; else the scene's own."""
    own, plain = find_navmesh(scene), _plain_name(scene)
    if own is not None and read_navmesh_body(own).is_like(body):
        return own
    fitting = [
        path
        for name, path in _navmeshes_beside(scene).items()
        if name.startswith((f"{plain}.", f"{plain}_", f"{plain}-"))
        # hall_2.navmesh may be the mesh of another scene, hall_2.glb.
        and (name.startswith(f"{plain}.") or (own is not None and _have_one_outline(own, path)))
        and read_navmesh_body(path).is_like(body)
    ]
    for other in fitting[1:]:
        if other.read_bytes() != fitting[0].read_bytes():
            raise InputError(
                f"{fitting[0]} and {other} differ, and both were made for a body {body}. "
                "Remove one."
            )
    return fitting[0] if fitting else own


def read_navmesh_body(path: Path) -> BodySize:
    """The body for which the mesh was made."""
    return read_tiles(path)[0].body


def read_navmesh_bounds(path: Path) -> np.ndarray:
    """The lower and upper corner, (2, 3), of the box around all tiles, in Habitat's frame."""
    boxes = np.array([tile.bounds for tile in read_tiles(path)])
    return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])


def read_tiles(path: Path) -> list[Tile]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
        return _split_tiles(memoryview(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise damaged_navmesh(path, error) from error


def damaged_navmesh(path: Path, cause: Exception) -> InputError:
    return InputError(f"Navigation mesh {path} cannot be read ({cause}). Download it again.")


def _plain_name(scene: Path) -> str:
    name = scene.stem.lower()
    return name[: -len(".basis")] if name.endswith(".basis") else name


def _navmeshes_beside(scene: Path) -> dict[str, Path]:
    beside = sorted(scene.parent.glob("*"))
    return {path.name.lower(): path for path in beside if path.suffix.lower() == ".navmesh"}


def _have_one_outline(one: Path, other: Path) -> bool:
    """The bounds are those of the scene, so two meshes of one scene share them in x and z."""
    gaps_m = read_navmesh_bounds(one) - read_navmesh_bounds(other)
    return bool(np.abs(gaps_m[:, ::2]).max() < 0.01)


def _split_tiles(data: memoryview) -> list[Tile]:
    if data[:19] == b"version https://git":
        raise ValueError("it is a Git LFS pointer")
    mark, version, tile_count = _unpack(_HEADER, data, 0)
    if mark != _FILE_MARK:
        raise ValueError("it is not a Habitat navigation mesh")
    if version not in _SETTINGS_BYTES_BY_VERSION:
        raise ValueError(f"its version is {version}, not 1 or 2")
    if tile_count < 1:
        raise ValueError("it has no tiles")
    tiles, offset = [], _HEADER.size + _SETTINGS_BYTES_BY_VERSION[version]
    for number in range(tile_count):
        reference, size = _unpack(_TILE_ENTRY, data, offset)
        offset += _TILE_ENTRY.size
        mark, tile_version, *fields = _unpack(_TILE_HEADER, data, offset)
        height_m, radius_m, climb_m, *corners, scale = fields[8:]
        box = np.reshape(corners, (2, 3))
        is_box = (np.abs(box) < MAX_COORDINATE_M).all() and (box[0] <= box[1]).all()
        is_sound = is_box and all(map(math.isfinite, fields[8:])) and size >= _TILE_HEADER.size
        if mark != _TILE_MARK or not reference or not is_sound:
            raise ValueError(f"tile {number} is damaged")
        if offset + size > len(data):
            raise ValueError("it is cut short")
        # A download that was given its whole size at once ends in zeros where it broke off.
        if not any(data[offset + size - _NEVER_ALL_ZERO_BYTES : offset + size]):
            raise ValueError("it ends in zeros, so a part of it is missing")
        content, body = data[offset + _TILE_HEADER.size : offset + size], (radius_m, height_m)
        counts = Counts(*fields[:8])
        tiles.append(Tile(tile_version, counts, BodySize(*body), climb_m, box, scale, content))
        offset += size
    return tiles


def _unpack(layout: struct.Struct, data: memoryview, offset: int) -> tuple:
    if offset + layout.size > len(data):
        raise ValueError("it is cut short")
    return layout.unpack_from(data, offset)
