"""What the agent walks on in each scene. Scores depend on it, so a run states it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..._simulator import DEFAULT_BODY, HABITAT, BodySize, check_scene, uses_habitat
from ..._simulator.navmesh import find_navmesh_for, read_navmesh_body
from ..._simulator.navmesh_polygons import read_polygons

logger = logging.getLogger(__name__)

ON_GRID = "embedded: distances on a 5 cm grid of one floor, not habitat-sim's"
ON_NAVMESH = "embedded: on each scene's navigation mesh"


class Ground(NamedTuple):
    is_grid: bool
    # The body for which it was made.
    body: BodySize

    @classmethod
    def of(cls, scene: Path | None, body: BodySize) -> Ground:
        if uses_habitat() and not body.is_like(DEFAULT_BODY):
            return cls(False, body)
        navmesh = None if scene is None else find_navmesh_for(scene, body)
        return cls(navmesh is None, DEFAULT_BODY if navmesh is None else read_navmesh_body(navmesh))


class Description(NamedTuple):
    conventions: dict[str, str]
    warnings: list[str]

    def warn(self) -> None:
        for warning in self.warnings:
            logger.warning("%s", warning)


def checked_ground(scene: Path, body: BodySize) -> Ground:
    """Raises InputError for a scene or a navigation mesh that the backend cannot use."""
    check_scene(scene)
    if not uses_habitat() and (navmesh := find_navmesh_for(scene, body)):
        read_polygons(navmesh)
    return Ground.of(scene, body)


def describe_grounds(grounds: Mapping[str, Ground], body: BodySize) -> Description:
    """Of a dataset's scenes, by name, and the dataset's body."""
    conventions, warnings = {"simulator": HABITAT if uses_habitat() else ON_NAVMESH}, []
    if grids := sorted(scene for scene, ground in grounds.items() if ground.is_grid):
        mixed = f"{ON_NAVMESH}, but on a 5 cm grid of one floor in {', '.join(grids)}"
        conventions["simulator"] = ON_GRID if len(grids) == len(grounds) else mixed
        warnings.append(
            f"No .navmesh lies beside {', '.join(grids)}, so the agent walks on a grid there, and "
            "its scores are not Habitat's. The dataset's 'habitat' download has these files."
        )
    others = {scene: g.body for scene, g in sorted(grounds.items()) if not g.body.is_like(body)}
    if others:
        walked = " or ".join(sorted(set(map(str, others.values()))))
        where = "" if len(others) == len(grounds) else f", in {', '.join(others)}"
        conventions["body"] = f"{walked}, not the dataset's{where}"
        warnings.append(other_body_warning(others, body))
    elif not body.is_like(DEFAULT_BODY):
        conventions["body"] = str(body)
    return Description(conventions, warnings)


def other_body_warning(walked: Mapping[str, BodySize], body: BodySize) -> str:
    return (
        f"The dataset's body is {body}, and no navigation mesh was saved for it in "
        f"{', '.join(walked)}. A body {' or '.join(sorted(set(map(str, walked.values()))))} is "
        "used there, so scores can differ from published ones. Save a mesh for the dataset's "
        "body with habitat-sim, as <scene>.<any name>.navmesh."
    )
