"""Gives the navigation mesh of a scene for a body: one that was saved, cached, or is built now."""

from __future__ import annotations

import hashlib
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError, cache_dir

from .glb import check_in_place, open_scene
from .interface import DEFAULT_BODY, BodySize, Scene
from .navmesh import (
    FILE_MARK,
    MAX_FILE_BYTES,
    Navmesh,
    Settings,
    find_navmesh,
    find_saved_navmesh,
    read_navmesh,
)
from .navmesh_polygons import areas_m2, read_polygons
from .recast import Triangles, build_navmesh
from .recast.machine import NoBuilderError
from .recast.triangles import triangles_of_file, triangles_of_surfaces

logger = logging.getLogger(__name__)

# An entry is a mesh's file, and then the SHA-256 of the entry's name and that file.
CACHE_VERSION = 1
# Change it with whatever changes the mesh that is built from the same triangles.
_BUILDER = "recast-navigation 0.44.0 as habitat-sim 0.3.3"
_DIGEST_BYTES = 32


def navmesh_for(scene: Scene, body: BodySize) -> Navmesh:
    """Return exactly this body's mesh. Raises InputError if there is none and none can be built."""
    if isinstance(scene, Path) and (saved := find_saved_navmesh(scene, body)):
        return read_navmesh(saved)
    return built_navmesh(scene, body)


def own_navmesh(scene: Path) -> Navmesh:
    """Return the mesh that came with the scene, whatever its settings, or the default body's."""
    own = find_navmesh(scene)
    return navmesh_for(scene, DEFAULT_BODY) if own is None else read_navmesh(own)


def built_navmesh(scene: Scene, body: BodySize) -> Navmesh:
    """Return the mesh that is built from the scene's triangles, whatever lies beside it."""
    if isinstance(scene, Path):
        check_in_place(open_scene(scene))
        name, triangles = f"Scene {scene}", triangles_of_file(scene)
    else:
        name, triangles = "The generated house", triangles_of_surfaces(scene)
    try:
        content = _cached(triangles, body, lambda: build_navmesh(triangles, body, name))
    except NoBuilderError as error:
        raise NoBuilderError(
            f"{name} needs a navigation mesh for a body {body}, and none can be built: {error}."
        ) from error
    return Navmesh(f"for {name[0].lower()}{name[1:]}", content)


def save_navmesh(scene: Path, body: BodySize, to: Path) -> dict[str, Any]:
    """Build the scene's mesh, write it in habitat-sim's format, and return facts about it."""
    if to.exists() and not _may_be_replaced(to):
        raise InputError(f"{to} exists, and is no navigation mesh. Name another file with --to.")
    navmesh = built_navmesh(scene, body)
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        _replace(to.resolve(), navmesh.content)
    except OSError as error:
        raise InputError(
            f"{to} cannot be written ({error.strerror}). Name another file with --to."
        ) from error
    mesh = read_polygons(navmesh)
    area_m2 = round(float(areas_m2(mesh).sum()), 2)
    return {"body": body.name, "polygons": len(mesh.sizes), "area_m2": area_m2}


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".navmesh" or file.read(len(FILE_MARK)) in (FILE_MARK, b"")


def _cached(triangles: Triangles, body: BodySize, build: Callable[[], bytes]) -> bytes:
    """Return what `build` gave before for the same inputs, or else call it and keep the result."""
    key = hashlib.sha256(
        f"{_BUILDER} {len(triangles.vertices)}".encode() + Settings.of(body).pack()
    )
    for array in triangles:
        key.update(array.tobytes())
    entry = cache_dir() / "navmeshes" / f"v{CACHE_VERSION}-{key.hexdigest()}"
    with suppress(OSError), entry.open("rb") as file:
        stored = file.read(MAX_FILE_BYTES)
        if stored == _sealed(entry, stored[:-_DIGEST_BYTES]):
            return stored[:-_DIGEST_BYTES]
    content = build()
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        _replace(entry, _sealed(entry, content))
    except OSError as error:
        logger.info("A navigation mesh was not cached, so it will be built again: %s", error)
    return content


def _replace(path: Path, content: bytes) -> None:
    """Write in one step, so that no lane reads half of what another is writing."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _sealed(entry: Path, content: bytes) -> bytes:
    return content + hashlib.sha256(entry.name.encode() + content).digest()
