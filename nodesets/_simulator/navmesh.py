"""Finds a scene's saved navigation mesh, and handles its headers. The rest is Detour tiles."""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from .interface import DEFAULT_BODY, BodySize, Navmesh

MAX_FILE_BYTES = 256 * 2**20
MAX_COORDINATE_M = 1e5

# The marks are the integers 'MSET' and 'DNAV', so their bytes are reversed.
FILE_MARK, _TILE_MARK = b"TESM", b"VAND"
# mark, version, tile count; the tiling: its origin, a tile's two sides, most tiles and polygons
_HEADER = struct.Struct("<4s2i5f2i")
_SETTINGS = struct.Struct("<13f4?")
_SETTINGS_BYTES_BY_VERSION = {1: 0, 2: _SETTINGS.size}
_TILE_ENTRY = struct.Struct("<Ii")  # reference, size
# mark, version, counts; the agent's height, radius and climb; two corners; the tree's scale
_TILE_HEADER = struct.Struct("<4si16x8i4x10f")
# A tile ends with its search tree, of which only the last node of 16 bytes is spare.
_NEVER_ALL_ZERO_BYTES = 32


class Settings(NamedTuple):
    """All that habitat-sim builds a mesh with, in the file's order. Sizes are in cells."""

    cell_size_m: float
    cell_height_m: float
    height_m: float
    radius_m: float
    climb_m: float
    slope_deg: float = 45.0
    least_region: float = 20.0
    merged_region: float = 20.0
    edge_length_m: float = 12.0
    edge_error: float = 1.3
    corners: float = 6.0
    detail_distance: float = 6.0
    detail_error: float = 1.0
    filters_low_obstacles: bool = True
    filters_ledges: bool = True
    filters_low_ceilings: bool = True
    has_static_objects: bool = False

    @classmethod
    def of(cls, body: BodySize) -> Settings:
        radius_m, height_m, climb_m, cell_height_m = map(float, body)
        return cls(0.05, cell_height_m, height_m, radius_m, climb_m)

    def pack(self) -> bytes:
        return _SETTINGS.pack(*self)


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
    reference: int
    version: int
    counts: Counts
    body: BodySize  # but for the cell height, which a tile does not hold
    bounds: np.ndarray  # (2, 3): the lower and upper corner
    tree_scale: float  # of the search tree's boxes, in steps a metre
    content: memoryview  # all that follows the header


def find_navmesh(scene: Path) -> Path | None:
    """The navigation mesh beside a scene: the one of its own name, else its plain or Basis twin."""
    own, plain, beside = scene.stem.lower(), _plain_name(scene), _navmeshes_beside(scene)
    names = (f"{stem}.navmesh" for stem in (own, f"{plain}.basis", plain))
    return next((beside[name] for name in names if name in beside), None)


def find_saved_navmesh(scene: Path, body: BodySize) -> Path | None:
    """Return the mesh beside a scene that was built with all of this body's settings, if any.

    It is the scene's own, or one such as `<scene>.rxr.navmesh`.
    """
    own, plain = find_navmesh(scene), _plain_name(scene)
    if own is not None and _is_for(body, own, is_own=True):
        return own
    fitting = [
        path
        for name, path in _navmeshes_beside(scene).items()
        if name.startswith((f"{plain}.", f"{plain}_", f"{plain}-"))
        # hall_2.navmesh or hall.2.navmesh may be the mesh of another scene.
        and (name.startswith(f"{plain}.") or (own is not None and _have_one_outline(own, path)))
        and not path.with_suffix(".glb").exists()
        and _is_for(body, path, is_own=False)
    ]
    for other in fitting[1:]:
        if other.read_bytes() != fitting[0].read_bytes():
            raise InputError(
                f"{fitting[0]} and {other} differ, and both were made for a body {body}. "
                "Remove one."
            )
    return fitting[0] if fitting else None


def read_navmesh(source: Path | Navmesh) -> Navmesh:
    if isinstance(source, Navmesh):
        return source
    try:
        if source.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
        return Navmesh(str(source), source.read_bytes(), is_saved=True)
    except (OSError, ValueError) as error:
        raise damaged_navmesh(str(source), error) from error


def read_navmesh_bounds(source: Path | Navmesh) -> np.ndarray:
    """The lower and upper corner, (2, 3), of the box around all tiles, in Habitat's frame."""
    boxes = np.array([tile.bounds for tile in read_tiles(source)])
    return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])


def read_tiles(source: Path | Navmesh) -> list[Tile]:
    name, content, _ = read_navmesh(source)
    try:
        return split_tiles(memoryview(content))
    except ValueError as error:
        raise damaged_navmesh(name, error) from error


def file_around(tile: bytearray, settings: Settings, bounds: np.ndarray) -> bytearray:
    """Return a file of version 2 that holds this one tile. `bounds` are those of the scene."""
    polygons = _TILE_HEADER.unpack_from(tile)[2]
    sides = (bounds[1] - bounds[0])[::2]
    header = _HEADER.pack(FILE_MARK, 2, 1, *bounds[0], *sides, 1, polygons)
    entry = _TILE_ENTRY.pack(1 << (polygons - 1).bit_length(), len(tile))
    return bytearray(header + settings.pack() + entry + tile)


def damaged_navmesh(name: str, cause: Exception) -> InputError:
    return InputError(f"Navigation mesh {name} cannot be read ({cause}). Download it again.")


def _is_for(body: BodySize, path: Path, is_own: bool) -> bool:
    navmesh = read_navmesh(path)
    tile = read_tiles(navmesh)[0]
    if _HEADER.unpack_from(navmesh.content)[1] == 1:
        # It holds no settings. Datasets ship such files, built with the defaults.
        return is_own and body.is_like(DEFAULT_BODY) and tile.body.is_like(DEFAULT_BODY)
    saved = Settings(*_SETTINGS.unpack_from(navmesh.content, _HEADER.size))
    return saved.pack() == Settings.of(body).pack()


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


def split_tiles(data: memoryview) -> list[Tile]:
    if data[:19] == b"version https://git":
        raise ValueError("it is a Git LFS pointer")
    mark, version, tile_count, *_ = _unpack(_HEADER, data, 0)
    if mark != FILE_MARK:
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
        content = data[offset + _TILE_HEADER.size : offset + size]
        counts, body = Counts(*fields[:8]), BodySize(radius_m, height_m, climb_m)
        tiles.append(Tile(reference, tile_version, counts, body, box, scale, content))
        offset += size
    return tiles


def _unpack(layout: struct.Struct, data: memoryview, offset: int) -> tuple:
    if offset + layout.size > len(data):
        raise ValueError("it is cut short")
    return layout.unpack_from(data, offset)
