"""Scores a predictions file of R2R-CE or RxR-CE, on the navigation meshes of the dataset's body."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError, Score, ScoredPredictions

from ..._simulator.interface import path_length
from ..._simulator.navmesh import Navmesh
from ..._simulator.navmesh_polygons import read_polygons
from ..._vln import CONTINUOUS_CONVENTION, DATASETS, Episode, score_continuous
from ..._vln.benchmarks import Benchmark, score_each
from ..._vln.predictions import gather
from ..._vln.score_messages import goal_warnings, id_faults, naming
from ..._vln.walks import PredictedWalk, has_walks, read_walks
from ..._walking import MAX_STEPS, STEP_M
from .dataset import REAL_DATASETS
from .episode import RULES
from .scenes import find_navmeshes

if TYPE_CHECKING:
    from ..._simulator.path_finder import PathFinder

# Coordinates may have been rounded.
_ROUNDING_M = 0.02
# A step that slides along a wall can be longer than a free one, but never longer than this.
_LONGEST_SLIDE_M = 2 * STEP_M
# A slide keeps the height of the wall's edge, which on a slope can be 0.6 m from the floor's.
_OFF_FLOOR_M = 1.0


class _Floor(NamedTuple):
    finder: PathFinder
    sliding: bool


class ContinuousBenchmark(Benchmark):
    def score_files(
        self,
        sources: Sequence[Path],
        split: str,
        data: Path | None,
        convention: str | None,
        subset: bool,
    ) -> ScoredPredictions:
        if convention and convention.strip().lower().replace("_", "-") != CONTINUOUS_CONVENTION:
            raise InputError(
                f"{self.dataset.title} has the one convention {CONTINUOUS_CONVENTION}, not "
                f"{convention!r}. Leave --convention out."
            )
        gathered = gather(sources, has_walks)
        walks = read_walks(gathered)
        episodes, warnings = self.episodes_to_score(split, data)
        by_instruction = {e.instruction_id: name for name, e in episodes.items()}
        ids = [_episode_id(walk, by_instruction) for walk in walks]
        faults = id_faults(zip(ids, (walk.file for walk in walks)), episodes, split, subset)
        by_id = dict(zip(ids, walks))
        chosen = [episode for name, episode in episodes.items() if name in by_id]
        sliding, body = RULES[self.name].body.sliding, RULES[self.name].body.size
        navmeshes = find_navmeshes({episode.scan for episode in chosen}, data, body)
        floors = {scan: _Floor(_path_finder(each), sliding) for scan, each in navmeshes.items()}

        settings = ", ".join(sorted({setting for walk in walks for setting in walk.settings}))
        departure = (
            f"These walks were played with {settings:.500}, which is not {self.dataset.title}'s "
            "task. They are scored by its own body and success distance."
        )

        try:
            scored = score_each(
                lambda e: _score_walk(e, by_id[e.episode_id], floors[e.scan]),
                chosen,
                sources,
                faults,
            )
        except InputError as refusal:
            if not settings:
                raise
            raise InputError(f"{refusal}\n{departure}") from None
        scores = {name: each.metrics for name, each in scored.items()}
        # RxR-CE's format has no STOP, so its absence is no news there.
        unsaid = [n for n in scores if by_id[n].stopped is None and self.name == "r2r_ce"]
        warnings += gathered.warnings + _walk_warnings(scored, unsaid) + goal_warnings(scores)
        rules = CONTINUOUS_CONVENTION
        if unsaid:
            rules += ", with assume_stop"
        if settings:
            warnings.insert(0, departure)
            rules += f", but played with {settings:.500}"
        scenes = {episode.episode_id: episode.scan for episode in chosen}
        return ScoredPredictions(scores, len(episodes), rules, warnings, scenes)


def _episode_id(walk: PredictedWalk, by_instruction: Mapping[str, str]) -> str:
    """RxR-CE numbers its episodes and its instructions apart, so one must not pass as the other."""
    if not walk.is_instruction_id:
        return walk.stated_id
    return by_instruction.get(walk.stated_id, f"instruction {walk.stated_id}")


def _path_finder(navmesh: Navmesh) -> PathFinder:
    # Late, since it loads numba, which habitat-sim's interpreter may lack.
    from ..._simulator.path_finder import PathFinder

    return PathFinder(read_polygons(navmesh))


def _score_walk(episode: Episode, walk: PredictedWalk, floor: _Floor) -> Score:
    gap_m = math.dist(walk.positions[0], episode.start_position)
    if gap_m > _LONGEST_SLIDE_M:
        raise InputError(
            f"The walk starts at {list(walk.positions[0])}, {gap_m:.3g} m from the episode's "
            f"start, {list(episode.start_position)}. Give the agent's feet, in Habitat's frame."
        )
    lacks_start = gap_m > _ROUNDING_M
    positions = np.array([episode.start_position] * lacks_start + walk.positions)
    if len(positions) - 1 > MAX_STEPS:
        raise InputError(
            f"The walk takes {len(positions) - 1:,} steps, and the task allows {MAX_STEPS}. "
            "End it there, without a STOP."
        )
    goal = np.array(episode.goals[0].position)
    distances_m = [
        path_length(floor.finder.shortest_path(position, goal)) for position in positions
    ]
    if distances_m[0] == math.inf:
        raise InputError(
            f"No walk leads from its start to its goal on the navigation mesh of {episode.scan}. "
            "Use the scene and the mesh from the dataset's 'habitat' download."
        )
    for number, (here, there) in enumerate(zip(positions, positions[1:]), 1):
        cut_off = "leaves the floor from which the goal can be reached"
        fault = _fault_of_move(here, there, floor) or cut_off * (distances_m[number] == math.inf)
        if fault:
            raise InputError(
                f"Step {number}, to {there.round(3).tolist()}, {fault}. Give the agent's feet "
                f"after every action, as they were on the navigation mesh of {episode.scan}."
            )
    stopped = walk.stopped is not False
    metrics = score_continuous(positions.tolist(), distances_m, episode.gt_locations, stopped)
    return Score(metrics, labels={"start": "added" if lacks_start else "given"})


def _fault_of_move(here: np.ndarray, there: np.ndarray, floor: _Floor) -> str | None:
    """Return why no action leads from one place to the other, or None if one can."""
    if np.array_equal(here, there):
        return None
    finder, length_m = floor.finder, math.dist(here[::2], there[::2])
    place = finder.snap(there)
    if place is None or not _is_near(place, there, _ROUNDING_M):
        return "leaves the navigation mesh"
    if length_m > STEP_M + _ROUNDING_M:
        may_slide = floor.sliding and length_m <= _LONGEST_SLIDE_M
        if not (may_slide and _is_at_wall(place, finder)):
            return f"is {length_m:.3g} m long, where the task's steps are {STEP_M} m"
    # A shortest path can take a detour between near places, and a step can catch on a corner.
    if _is_near(finder.try_step(here, place, True), place, _ROUNDING_M):
        return None
    if path_length(finder.shortest_path(here, place)) <= STEP_M + _LONGEST_SLIDE_M:
        return None
    return "passes through a wall or a floor"


def _is_near(one: np.ndarray, other: np.ndarray, margin_m: float) -> bool:
    return math.dist(one[::2], other[::2]) <= margin_m and abs(one[1] - other[1]) <= _OFF_FLOOR_M


def _is_at_wall(place: np.ndarray, finder: PathFinder) -> bool:
    angles = np.linspace(0, math.tau, 8, endpoint=False)
    around = (place + 2 * _ROUNDING_M * np.array([math.cos(a), 0, math.sin(a)]) for a in angles)
    return any(not _is_near(finder.try_step(place, to, False), to, 1e-3) for to in around)


def _walk_warnings(scored: Mapping[str, Score], without_stop: list[str]) -> list[str]:
    return naming(
        (
            "Walks that lack their start",
            [name for name, each in scored.items() if each.labels["start"] == "added"],
            "It was added.",
        ),
        ("Walks without a 'stop' field", without_stop, "The end of each counts as a STOP."),
    )


CONTINUOUS_BENCHMARKS = tuple(ContinuousBenchmark(DATASETS[name]) for name in REAL_DATASETS)
