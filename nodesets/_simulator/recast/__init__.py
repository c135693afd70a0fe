"""Builds the navigation mesh that habitat-sim 0.3.3 builds, byte for byte.

The bundled Recast is newer than habitat-sim's. Where that shows, a comment says what is undone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..interface import BodySize
from ..navmesh import MAX_COORDINATE_M, Settings
from .machine import Machine, RecastError, open_machine
from .saving import as_file

# The module has 2 GB of memory. A floor of 300 m by 300 m fits.
MAX_AREA_M2 = 90_000
# The search tree counts cells in 16 bits.
MAX_SIDE_M = 3000
_SPLIT_WALL_EDGES = 1


class Triangles(NamedTuple):
    """A scene as the builder takes it, in Habitat's frame."""

    vertices: np.ndarray  # (V, 3) float32
    faces: np.ndarray  # (T, 3) int32
    bounds: np.ndarray  # (2, 3) float32. Vertices that no face uses count too.


def build_navmesh(triangles: Triangles, body: BodySize, scene: str) -> bytes:
    """Return the content of a `.navmesh` file. `scene` names the triangles in errors."""
    sides = (triangles.bounds[1] - triangles.bounds[0]).astype(float)
    is_far = np.abs(triangles.bounds).max() >= MAX_COORDINATE_M
    if sides[0] * sides[2] > MAX_AREA_M2 or sides.max() > MAX_SIDE_M or is_far:
        raise InputError(
            f"{scene} is {sides[0]:,.0f} m by {sides[2]:,.0f} m and {sides[1]:,.0f} m high. A "
            f"navigation mesh covers at most {MAX_AREA_M2:,} square metres and {MAX_SIDE_M:,} m "
            f"a side, within {MAX_COORDINATE_M:,.0f} m of the origin. Export it in metres."
        )
    settings = Settings.of(body)
    try:
        with open_machine() as machine:
            tile = _build_tile(machine, triangles, settings)
        content = tile and as_file(tile, settings, triangles.bounds)
    except (RecastError, ValueError) as error:
        raise InputError(
            f"{scene} is too large or too intricate for a navigation mesh ({error}). Cut it down "
            "to the part that is walked."
        ) from error
    if not content:
        raise InputError(
            f"{scene} has no floor for a body {body}. Check that the scene is in metres and Z-up, "
            "and that its floors face up."
        )
    return bytes(content)


def _build_tile(machine: Machine, triangles: Triangles, s: Settings) -> bytearray | None:
    """Return the Detour tile, or None if nothing is walkable."""
    recast, context = machine.new("Recast"), machine.new("rcContext")
    # Without a log or timers, the module calls nothing outside.
    for switch in ("enableLog", "enableTimer"):
        machine.call(f"rcContext.{switch}", context, 0)

    def step(name: str, *arguments: float) -> None:
        if machine.call(f"Recast.{name}", recast, context, *arguments) == 0:
            raise RecastError(f"{name} failed")

    field, compact, contours, mesh, details = (
        machine.call(f"Recast.alloc{kind}", recast)
        for kind in (
            "Heightfield",
            "CompactHeightfield",
            "ContourSet",
            "PolyMesh",
            "PolyMeshDetail",
        )
    )
    # In 32-bit floats, since a quotient such as 0.3 / 0.05 rounds otherwise in 64.
    cell, cell_height = np.float32(s.cell_size_m), np.float32(s.cell_height_m)
    height = math.ceil(np.float32(s.height_m) / cell_height)
    climb = math.floor(np.float32(s.climb_m) / cell_height)
    low, high = triangles.bounds
    columns, _, rows = ((high - low) / cell + np.float32(0.5)).astype(int).tolist()
    if not (columns and rows):
        return None
    corners = machine.put(low), machine.put(high)
    step("createHeightfield", field, columns, rows, *corners, s.cell_size_m, s.cell_height_m)

    vertices = machine.array(triangles.vertices), len(triangles.vertices)
    faces, count = machine.array(triangles.faces), len(triangles.faces)
    areas = machine.array(np.zeros(count, np.uint8))
    step("markWalkableTriangles", s.slope_deg, *vertices, faces, count, areas)
    step("rasterizeTriangles", *vertices, faces, areas, count, field, climb)
    step("filterLowHangingWalkableObstacles", climb, field)
    # habitat-sim's Recast rejects a gap of exactly the body's height.
    step("filterLedgeSpans", height + 1, climb, field)
    step("filterWalkableLowHeightSpans", height + 1, field)
    if not machine.call("Recast.getHeightFieldSpanCount", recast, context, field):
        return None
    step("buildCompactHeightfield", height, climb, field, compact)
    machine.call("Recast.freeHeightfield", recast, field)
    step("erodeWalkableArea", math.ceil(np.float32(s.radius_m) / cell), compact)
    step("buildDistanceField", compact)
    step("buildRegions", compact, 0, int(s.least_region**2), int(s.merged_region**2))
    edge = int(np.float32(s.edge_length_m) / cell)
    step("buildContours", compact, s.edge_error, edge, contours, _SPLIT_WALL_EDGES)
    step("buildPolyMesh", contours, int(s.corners), mesh)
    if not machine.call("rcPolyMesh.get_npolys", mesh):
        return None
    sampling = cell * np.float32(s.detail_distance), cell_height * np.float32(s.detail_error)
    step("buildPolyMeshDetail", mesh, compact, *map(float, sampling), details)
    return _create_tile(machine, mesh, details, s)


def _create_tile(machine: Machine, mesh: int, details: int, s: Settings) -> bytearray:
    builder, wish = machine.new("DetourNavMeshBuilder"), machine.new("dtNavMeshCreateParams")
    machine.call("DetourNavMeshBuilder.setPolyMeshCreateParams", builder, wish, mesh)
    machine.call("DetourNavMeshBuilder.setPolyMeshDetailCreateParams", builder, wish, details)
    for name, value in {
        "walkableHeight": s.height_m,
        "walkableRadius": s.radius_m,
        "walkableClimb": s.climb_m,
        "cs": s.cell_size_m,
        "ch": s.cell_height_m,
        "buildBvTree": 1,
    }.items():
        machine.call(f"dtNavMeshCreateParams.set_{name}", wish, value)
    result = machine.call("DetourNavMeshBuilder.createNavMeshData", builder, wish)
    if not machine.call("CreateNavMeshDataResult.get_success", result):
        raise RecastError("createNavMeshData failed")
    return machine.read(machine.call("CreateNavMeshDataResult.get_navMeshData", result))
