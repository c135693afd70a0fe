"""The scene that an env keeps loaded from one episode to the next."""

from __future__ import annotations

import filecmp
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from .._houses import House, build_surfaces
from .._simulator import Simulator, check_generated_houses, check_scene, open_simulator
from .._simulator.navmesh_polygons import read_polygons

# How far a start or a goal may be moved, to make room for the body.
_MAX_SHIFT_M = 1.0
_DIRECTIONS = np.array([[np.cos(a), 0, np.sin(a)] for a in np.arange(8) * np.pi / 4])


class FoundScenes(NamedTuple):
    paths: dict[str, Path]
    missing: str = ""  # a message on the scenes for which no file can be taken


class Stage:
    def __init__(self, find_scenes: Callable[[Iterable[str]], FoundScenes]) -> None:
        self._find_scenes = find_scenes
        self._simulator: Simulator | None = None
        self._loaded: str | None = None
        # Of the loaded scene. A generated house has none.
        self.file: Path | None = None
        self._house: House | None = None

    def load(self, scene: str, house: House | None) -> Simulator:
        """The simulator, holding the house or, without one, the scene's file."""
        if self._simulator is None:
            self._simulator = open_simulator()
        if self._loaded != scene:
            self._loaded = self.file = None
            self._house = house
            if house is not None:
                check_generated_houses()
                self._simulator.load(build_surfaces(house))
            else:
                paths, missing = self._find_scenes([scene])
                if missing:
                    raise InputError(missing)
                self._simulator.load(paths[scene])
                self.file = paths[scene]
            self._loaded = scene
        return self._simulator

    def floor_plan(self) -> list[list[list[float]]]:
        """Return the loaded house's free floor, or the polygons of the scene's navigation mesh."""
        if self._house is not None:
            return [
                [[x0, 0, -y0], [x1, 0, -y0], [x1, 0, -y1], [x0, 0, -y1]]
                for x0, y0, x1, y1 in self._house.free_floor()
            ]
        # An env that walks on the mesh has refused a damaged one already.
        with suppress(InputError):
            if self._simulator is not None and self._simulator.navmesh is not None:
                mesh = read_polygons(self._simulator.navmesh)
                return [c[:n].tolist() for c, n in zip(mesh.corners, mesh.sizes)]
        return []

    def close(self) -> None:
        if self._simulator is not None:
            self._simulator.close()
        self._simulator = self._loaded = self.file = None


def are_copies(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def scene_faults(found: FoundScenes, check: Callable[[Path], None] = check_scene) -> list[str]:
    """A message on the missing scenes, and one for each file that `check` refuses."""
    faults = [found.missing] if found.missing else []
    for _, path in sorted(found.paths.items()):
        try:
            check(path)
        except InputError as error:
            faults.append(str(error))
    return faults


def places_near(point: np.ndarray, simulator: Simulator) -> list[np.ndarray]:
    """Return places to stand, nearest first. That one may be a table's top, or a cut-off nook."""
    tried = [point, *(point + _DIRECTIONS * 0.4), *(point + _DIRECTIONS * 0.8)]
    places = (place for place in map(simulator.snap, tried) if place is not None)
    by_gap = sorted(((float(np.linalg.norm(p - point)), p) for p in places), key=lambda x: x[0])
    return [place for gap_m, place in by_gap if gap_m <= _MAX_SHIFT_M]
