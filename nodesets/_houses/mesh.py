"""Turns a layout into the surfaces that a simulator loads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from .._simulator import Surface, z_up_to_habitat
from .catalog import COLORS, KINDS, PAINTS
from .furniture import MODELS, WHITE
from .layout import CEILING_M, DOOR_HEIGHT_M, WALL_M, House, Piece, Rect, Room
from .shading import shade
from .shapes import Shape, Span, box
from .textures import REPEAT_M, texture

_TRIM = (176, 150, 120)


def build_surfaces(house: House) -> list[Surface]:
    """A closed house in Habitat's frame. A piece's surface is named after its kind."""
    surfaces = []
    for index, room in enumerate(house.rooms):
        gaps = [doorway.floor for doorway in house.doorways if index in doorway.rooms]
        cell, parts = room.floor.grown(WALL_M / 2).rounded(), list(_wall_parts(room, gaps))
        walls = [_slab(rect, (bottom, CEILING_M), PAINTS[room.paint]) for rect, bottom in parts]
        skirting = [_slab(_thicker(r, cell), (0, 0.1), _TRIM) for r, bottom in parts if not bottom]
        ceiling = _slab(cell, (CEILING_M, CEILING_M + 0.1), WHITE)
        surfaces += [
            _surface("floor", [_slab(cell, (-0.1, 0), WHITE)], room.flooring),
            _surface("wall", walls, "wallpaper"),
            _surface("wall", skirting),
            # Lit as if it faced up: a ceiling in shadow makes a room look like a cellar.
            _surface("ceiling", [ceiling._replace(normals=-ceiling.normals)]),
        ]
    surfaces += [_surface("wall", _door_frame(doorway.floor)) for doorway in house.doorways]
    return surfaces + [_surface(piece.kind, _placed(piece)) for piece in house.pieces]


def wall_footprints(house: House) -> list[Rect]:
    """Return the plan of the walls, without the doorways."""
    gaps = [doorway.floor for doorway in house.doorways]
    return [rect for room in house.rooms for rect, bottom in _wall_parts(room, gaps) if not bottom]


def piece_boxes(piece: Piece) -> np.ndarray:
    """Return (N, 2, 3): the lower and upper corner of each part of the piece, Z-up."""
    return np.array([[s.vertices.min(axis=0), s.vertices.max(axis=0)] for s in _placed(piece)])


def _slab(rect: Rect, z: Span, color: tuple[int, int, int]) -> Shape:
    return box((rect.x0, rect.x1), (rect.y0, rect.y1), z, color)


def _thicker(wall: Rect, cell: Rect) -> Rect:
    x0, y0, x1, y1 = wall.grown(0.015)
    return Rect(max(x0, cell.x0), max(y0, cell.y0), min(x1, cell.x1), min(y1, cell.y1))


def _wall_parts(room: Room, gaps: list[Rect]) -> Iterator[tuple[Rect, float]]:
    """The room's half of each of its walls, as (plan, height of the underside)."""
    floor, cell = room.floor, room.floor.grown(WALL_M / 2).rounded()
    for wall in (cell._replace(y1=floor.y0), cell._replace(y0=floor.y1)):
        gap = next((gap for gap in gaps if gap.overlaps(wall)), None)
        if gap is None:
            yield wall, 0
        else:
            yield from ((wall._replace(x1=gap.x0), 0), (wall._replace(x0=gap.x1), 0))
            yield wall._replace(x0=gap.x0, x1=gap.x1), DOOR_HEIGHT_M
    for wall in (cell._replace(x1=floor.x0), cell._replace(x0=floor.x1)):
        gap = next((gap for gap in gaps if gap.overlaps(wall)), None)
        if gap is None:
            yield wall, 0
        else:
            yield from ((wall._replace(y1=gap.y0), 0), (wall._replace(y0=gap.y1), 0))
            yield wall._replace(y0=gap.y0, y1=gap.y1), DOOR_HEIGHT_M


def _door_frame(gap: Rect) -> Iterator[Shape]:
    if gap.x1 - gap.x0 < gap.y1 - gap.y0:
        frame = Rect(gap.x0 - 0.03, gap.y0 - 0.08, gap.x1 + 0.03, gap.y1 + 0.08)
        posts = frame._replace(y1=gap.y0 + 0.02), frame._replace(y0=gap.y1 - 0.02)
    else:
        frame = Rect(gap.x0 - 0.08, gap.y0 - 0.03, gap.x1 + 0.08, gap.y1 + 0.03)
        posts = frame._replace(x1=gap.x0 + 0.02), frame._replace(x0=gap.x1 - 0.02)
    for post in posts:
        yield _slab(post, (0, DOOR_HEIGHT_M - 0.02), _TRIM)
    yield _slab(frame, (DOOR_HEIGHT_M - 0.02, DOOR_HEIGHT_M + 0.08), _TRIM)


def _placed(piece: Piece) -> Iterator[Shape]:
    turn = np.linalg.matrix_power(np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]), piece.quarter_turns)
    middle = np.array([0, KINDS[piece.kind].depth_m / 2, 0])
    place = np.array([*piece.footprint.center, 0])
    for shape in MODELS[piece.kind](COLORS.get(piece.color, WHITE)):
        vertices = (shape.vertices - middle) @ turn + place
        yield shape._replace(vertices=vertices, normals=shape.normals @ turn)


def _surface(name: str, parts: Iterable[Shape], texture_name: str = "") -> Surface:
    shapes = list(parts)
    counts = [len(shape.vertices) for shape in shapes]
    starts = np.cumsum([0, *counts])
    points = np.concatenate([shape.vertices for shape in shapes])
    normals = np.concatenate([shape.normals for shape in shapes])
    faces = np.concatenate([shape.faces + starts[i] for i, shape in enumerate(shapes)])
    paint = np.repeat([shape.color for shape in shapes], counts, axis=0)
    vertices, colors = z_up_to_habitat(points), shade(paint, z_up_to_habitat(normals))
    if not texture_name:
        return Surface(name, vertices, faces, colors)
    x, y, z = points.T
    level = np.abs(normals[:, 2:]) > 0.5
    uv = np.where(level, np.column_stack([x, y]), np.column_stack([x + y, z])) / REPEAT_M
    return Surface(name, vertices, faces, colors, texture(texture_name), uv)
