"""A house as plain data. The plan is Z-up, in metres, with the floor at 0.

Plan (x, y) is Habitat (x, 0, -y).
"""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

# Planners on a 0.1 m grid close gaps of up to three cells in free space, and would walk through
# a thinner wall once they had seen both its sides.
WALL_M = 0.46
CEILING_M = 2.7
DOOR_HEIGHT_M = 2.2


class Rect(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

    @property
    def center(self) -> tuple[float, float]:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    def grown(self, margin_m: float) -> Rect:
        return Rect(self.x0 - margin_m, self.y0 - margin_m, self.x1 + margin_m, self.y1 + margin_m)

    def rounded(self) -> Rect:
        """To the millimetre, so that a layout's hash does not depend on float noise."""
        return Rect(*(round(value, 3) for value in self))

    def overlaps(self, other: Rect) -> bool:
        across_x = self.x0 < other.x1 and other.x0 < self.x1
        return across_x and self.y0 < other.y1 and other.y0 < self.y1

    def without(self, other: Rect) -> list[Rect]:
        """Return the rectangles that cover what `other` leaves of this one."""
        if not self.overlaps(other):
            return [self]
        x0, x1 = max(self.x0, other.x0), min(self.x1, other.x1)
        beside = [self._replace(x1=x0), self._replace(x0=x1)]
        parts = [*beside, Rect(x0, self.y0, x1, other.y0), Rect(x0, other.y1, x1, self.y1)]
        return [part for part in parts if part.x0 < part.x1 and part.y0 < part.y1]

    def distance_m(self, x: float, y: float) -> float:
        """0 for a point inside."""
        return math.hypot(max(self.x0 - x, 0, x - self.x1), max(self.y0 - y, 0, y - self.y1))


@dataclass(frozen=True)
class Room:
    kind: str
    floor: Rect  # between the faces of its walls
    flooring: str
    paint: str


@dataclass(frozen=True)
class Doorway:
    rooms: tuple[int, int]
    floor: Rect  # the gap in the wall


@dataclass(frozen=True)
class Piece:
    """Furniture. It faces +y after `quarter_turns` = 0, and turns anticlockwise."""

    kind: str
    color: str
    room: int
    footprint: Rect
    quarter_turns: int


@dataclass(frozen=True)
class House:
    """One can walk on the floors of rooms and doorways, outside the pieces' footprints."""

    rooms: tuple[Room, ...]
    doorways: tuple[Doorway, ...]
    pieces: tuple[Piece, ...]

    @property
    def bounds(self) -> Rect:
        """The box around the outer walls."""
        x0, y0, x1, y1 = zip(*(room.floor for room in self.rooms))
        return Rect(min(x0), min(y0), max(x1), max(y1)).grown(WALL_M / 2).rounded()

    def free_floor(self) -> list[Rect]:
        """Return rectangles that together cover where one can walk."""
        parts = [room.floor for room in self.rooms] + [doorway.floor for doorway in self.doorways]
        for piece in self.pieces:
            parts = [left for part in parts for left in part.without(piece.footprint)]
        return parts

    def find(self, kind: str) -> list[Piece]:
        return [piece for piece in self.pieces if piece.kind == kind]

    def content_hash(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()[:16]
