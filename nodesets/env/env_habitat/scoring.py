"""Scores a predictions file of R2R-CE or RxR-CE, from the scenes' navigation meshes alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError, ScoredPredictions

from ..._simulator import BodySize
from ..._simulator.interface import path_length
from ..._simulator.navmesh import find_navmesh_for, read_navmesh_body
from ..._simulator.navmesh_polygons import read_polygons
from ..._vln import CONTINUOUS_CONVENTION, DATASETS, Episode, score_continuous
from ..._vln.benchmarks import Benchmark
from ..._vln.score_messages import goal_warnings, id_faults, naming, refuse_faults
from ..._vln.walks import PredictedWalk, read_walks
from .dataset import REAL_DATASETS
from .episode import STEP_M
from .ground import other_body_warning
from .scenes import find_navmeshes

if TYPE_CHECKING:
    from ..._simulator.path_finder import PathFinder

# Coordinates may have been rounded.
_AT_START_M = 0.02
# No step is longer, even with sliding.
_LONGEST_MOVE_M = 2 * STEP_M
_OFF_MESH_M = 0.5


class _Scored(NamedTuple):
    metrics: dict[str, float]
    lacks_start: bool
    jumps: bool
    leaves_mesh: bool


class ContinuousBenchmark(Benchmark):
    def score(
        self, file: Path, split: str, data: Path | None, convention: str | None, subset: bool
    ) -> ScoredPredictions:
        if convention and convention.strip().lower().replace("_", "-") != CONTINUOUS_CONVENTION:
            raise InputError(
                f"{self.dataset.title} has the one convention {CONTINUOUS_CONVENTION}, not "
                f"{convention!r}. Leave --convention out."
            )
        walks = read_walks(file)
        episodes = self.episodes_to_score(split, data)
        by_instruction = {e.instruction_id: name for name, e in episodes.items()}
        ids = [_episode_id(walk, by_instruction) for walk in walks]
        faults = id_faults(ids, episodes, split, subset)
        by_id = dict(zip(ids, walks))
        chosen = [episode for name, episode in episodes.items() if name in by_id]
        body = REAL_DATASETS[self.name].size
        navmeshes = _navmeshes({episode.scan for episode in chosen}, data, body)
        finders = {scan: _path_finder(path) for scan, path in navmeshes.items()}

        scored, illegal = {}, []
        for episode in chosen:
            try:
                walk, finder = by_id[episode.episode_id], finders[episode.scan]
                scored[episode.episode_id] = _score_walk(episode, walk, finder)
            except InputError as error:
                illegal.append(f"{episode.episode_id}: {error}")
        refuse_faults(file, faults, illegal, bool(scored))

        scores = {name: each.metrics for name, each in scored.items()}
        # RxR-CE's format has no STOP, so its absence is no news there.
        unsaid = [n for n in scores if by_id[n].stopped is None and self.name == "r2r_ce"]
        warnings = _walk_warnings(scored, unsaid) + goal_warnings(scores)
        made_for = {scan: read_navmesh_body(path) for scan, path in sorted(navmeshes.items())}
        rules = CONTINUOUS_CONVENTION
        if others := {scan: size for scan, size in made_for.items() if not size.is_like(body)}:
            warnings.append(other_body_warning(others, body))
            rules += ", on meshes for another body than the dataset's"
        scenes = {episode.episode_id: episode.scan for episode in chosen}
        return ScoredPredictions(scores, len(episodes), rules, warnings, scenes)


def _episode_id(walk: PredictedWalk, by_instruction: Mapping[str, str]) -> str:
    """RxR-CE numbers its episodes and its instructions apart, so one must not pass as the other."""
    if not walk.is_instruction_id:
        return walk.stated_id
    return by_instruction.get(walk.stated_id, f"instruction {walk.stated_id}")


def _navmeshes(scans: set[str], data: Path | None, body: BodySize) -> dict[str, Path]:
    found, missing = find_navmeshes(scans, data)
    if missing:
        raise InputError(missing)
    return {scan: find_navmesh_for(path, body) or path for scan, path in found.items()}


def _path_finder(navmesh: Path) -> PathFinder:
    # Late, since it loads numba, which habitat-sim's interpreter may lack.
    from ..._simulator.path_finder import PathFinder

    return PathFinder(read_polygons(navmesh))


def _score_walk(episode: Episode, walk: PredictedWalk, finder: PathFinder) -> _Scored:
    gap_m = math.dist(walk.positions[0], episode.start_position)
    if gap_m > _LONGEST_MOVE_M:
        raise InputError(
            f"The walk starts at {list(walk.positions[0])}, {gap_m:.3g} m from the episode's "
            f"start, {list(episode.start_position)}. Give the agent's feet, in Habitat's frame."
        )
    lacks_start = gap_m > _AT_START_M
    positions = np.array([episode.start_position] * lacks_start + walk.positions)
    goal = np.array(episode.goals[0].position)
    distances_m = [path_length(finder.shortest_path(position, goal)) for position in positions]
    if distances_m[0] == math.inf:
        raise InputError(
            f"No walk leads from its start to its goal on the navigation mesh of {episode.scan}. "
            "Use the mesh from the dataset's 'habitat' download."
        )
    stopped = walk.stopped is not False
    metrics = score_continuous(positions.tolist(), distances_m, episode.gt_locations, stopped)
    moves_m = np.linalg.norm(np.diff(positions[:, ::2], axis=0), axis=1)
    places = ((finder.snap(position), position) for position in positions)
    leaves_mesh = any(place is None or math.dist(place, at) > _OFF_MESH_M for place, at in places)
    return _Scored(metrics, lacks_start, bool((moves_m > _LONGEST_MOVE_M).any()), leaves_mesh)


def _walk_warnings(scored: Mapping[str, _Scored], without_stop: list[str]) -> list[str]:
    return naming(
        (
            "Walks that lack their start",
            [name for name, each in scored.items() if each.lacks_start],
            "It was added.",
        ),
        ("Walks without a 'stop' field", without_stop, "The end of each counts as a STOP."),
        (
            f"Walks with a move of over {_LONGEST_MOVE_M} m",
            [name for name, each in scored.items() if each.jumps],
            "It is measured in a straight line, even through a wall, so spl may be too high.",
        ),
        (
            "Walks that leave the navigation mesh",
            [name for name, each in scored.items() if each.leaves_mesh],
            "Their distances are those of the nearest place on it.",
        ),
    )


CONTINUOUS_BENCHMARKS = tuple(ContinuousBenchmark(DATASETS[name]) for name in REAL_DATASETS)
