"""habitat-sim's answers on a navigation mesh, in its 32-bit floats."""

from __future__ import annotations

import numpy as np

from ..navmesh_polygons import Polygons
from .islands import label_islands
from .paths import find_path
from .places import NOWHERE, nearest_place
from .plane import Point
from .steps import take_step

_NAVIGABLE_FLAT_M, _NAVIGABLE_HEIGHT_M = 0.01, 0.5
_FAR_M = 1e9


class PathFinder:
    """Points are (3,) arrays in Habitat's frame."""

    def __init__(self, polygons: Polygons) -> None:
        self._mesh, self._islands = polygons, label_islands(polygons)

    def snap(self, point: np.ndarray) -> np.ndarray | None:
        polygon, place = nearest_place(self._mesh, _point(point))
        return None if polygon == NOWHERE else np.array(place, float)

    def island(self, point: np.ndarray) -> int | None:
        """No walk leads from one island to another."""
        polygon, _ = nearest_place(self._mesh, _point(point))
        return None if polygon == NOWHERE else int(self._islands[polygon])

    def is_navigable(self, point: np.ndarray) -> bool:
        place = self.snap(point)
        if place is None:
            return False
        x, y, z = place - point
        return bool(np.hypot(x, z) <= _NAVIGABLE_FLAT_M and abs(y) <= _NAVIGABLE_HEIGHT_M)

    def try_step(self, start: np.ndarray, end: np.ndarray, sliding: bool) -> np.ndarray:
        reached = take_step(self._mesh, self._islands, _point(start), _point(end), sliding)
        return np.array(reached, float)

    def shortest_path(self, start: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
        corners = find_path(self._mesh, self._islands, _point(start), _point(goal))
        return corners if len(corners) else None


def _point(values: np.ndarray) -> Point:
    """A coordinate that is too large for a 32-bit float stays far off the mesh."""
    x, y, z = (min(max(value, -_FAR_M), _FAR_M) for value in np.asarray(values, float).tolist())
    return np.float32(x), np.float32(y), np.float32(z)
