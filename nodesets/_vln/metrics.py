"""The metrics of one episode, as pure functions. Lengths are metres and rates are fractions.

Every value is finite. Where the goal cannot be reached, each rate is 0, distances to the goal
are left out, and `unreachable_goal` is 1. `start_at_goal` is 1 where there is no way to go.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TypeVar

from agentcanvas_flows.nodes import InputError

from .conventions import CONVENTIONS, DEFAULT_CONVENTION, SUCCESS_DISTANCE_M, Convention
from .datasets import Dataset, as_dataset
from .episode import Episode
from .graph import NavGraph
from .names import chosen_id

Place = TypeVar("Place")
_RATES = ("sr", "osr", "spl", "ndtw", "sdtw")


def score_discrete(
    dataset: Dataset | str,
    episode: Episode,
    trajectory: Sequence[str | Sequence[object]],
    graph: NavGraph,
    convention: Convention | str = DEFAULT_CONVENTION,
    object_id: str | int | None = None,
) -> dict[str, float]:
    """`trajectory` holds viewpoints or [viewpoint, heading, elevation], the start included."""
    name, rules = as_dataset(dataset).name, CONVENTIONS[str(convention)]
    if not episode.scorable:
        raise InputError(f"Episode {episode.episode_id} has no goal: export it, to be scored.")
    path = [step if isinstance(step, str) else str(step[0]) for step in trajectory]
    check_moves(episode, path, graph, rules)
    in_region = name == "ndh" and rules.goal_region
    goals = episode.end_panos if in_region else episode.path[-1:]
    errors = [_nearest(graph, here, goals) for here in path]
    walked, reference_length = graph.length(path), graph.length(episode.path)
    if math.inf in (errors[0], reference_length):
        return _unreachable(walked, "cls", *(("rgs", "rgspl") if name == "reverie" else ()))

    if name == "reverie" or in_region:
        arrived = [here in (goals if in_region else episode.visible_from) for here in path]
    else:
        arrived = [error < SUCCESS_DISTANCE_M for error in errors]
    needed = reference_length if rules.reference_length and not in_region else errors[0]
    efficiency = path_efficiency(needed, walked, rules.least_length_m)
    compared = path if rules.keeps_repeats else without_repeats(path)
    fidelity = ndtw(compared, episode.path, graph.distance)
    more = {"cls": coverage_weighted_by_length(path, episode.path, graph)}
    if name == "reverie":
        found = float(chosen_id(object_id) == episode.object_id)
        more |= {"rgs": found, "rgspl": found * efficiency}
    if name == "ndh":
        before, after = (_nearest(graph, here, episode.end_panos) for here in (path[0], path[-1]))
        if before == math.inf:
            return _unreachable(walked, "cls")
        more["goal_progress"] = before - after
    return _scores(walked, errors, arrived[-1], any(arrived), efficiency, fidelity, more)


def score_continuous(
    positions: Sequence[Sequence[float]],
    goal_distances: Sequence[float],
    gt_locations: Sequence[Sequence[float]],
    stopped: bool,
    success_distance_m: float = SUCCESS_DISTANCE_M,
) -> dict[str, float]:
    """VLN-CE's rules. `goal_distances` has the geodesic distance of each position, from the start.

    Success needs `stopped`, an explicit STOP. Without `gt_locations`, there is no nDTW or SDTW.
    """
    if not 0 < len(positions) == len(goal_distances):
        raise InputError("Scoring needs a goal distance for each position.")
    path = without_repeats([tuple(map(float, position)) for position in positions])
    if not all(math.isfinite(value) for position in path for value in position):
        raise InputError("A position of the agent is not finite, so the episode has no score.")
    walked = walked_length(path)
    errors = [float(d) if math.isfinite(d) else math.inf for d in goal_distances]
    reference = [tuple(location) for location in gt_locations]
    if errors[0] == math.inf:
        scores = _unreachable(walked)
    elif errors[-1] == math.inf:
        raise InputError("The walk ends where no way leads to the goal, so no step took it there.")
    else:
        success, was_near = (
            stopped and errors[-1] < success_distance_m,
            min(errors) < success_distance_m,
        )
        fidelity = ndtw(path, reference, math.dist) if reference else 0.0
        efficiency = path_efficiency(errors[0], walked)
        scores = _scores(walked, errors, success, was_near, efficiency, fidelity, {})
    return {k: v for k, v in scores.items() if reference or k not in ("ndtw", "sdtw")}


def walked_length(positions: Sequence[Sequence[float]]) -> float:
    return math.fsum(math.dist(a, b) for a, b in zip(positions, positions[1:]))


def check_moves(episode: Episode, path: Sequence[str], graph: NavGraph, rules: Convention) -> None:
    if not path or path[0] != episode.path[0]:
        found = f"starts at {path[0]!r:.60}" if path else "is empty"
        raise InputError(f"The trajectory {found}; it must start at {episode.path[0]}.")
    for position, (a, b) in enumerate(zip(path, path[1:]), 1):
        if graph.distance(a, b) == math.inf:
            raise InputError(f"Move {position} is illegal: no way leads from {a} to {b}.")
        if a != b and b not in graph.neighbours[a] and not rules.allows_jumps:
            raise InputError(
                f"Move {position} is illegal: {a} and {b} are not neighbours. Add the viewpoints "
                "between them, or use the convention duet or reverie, which charge the distance."
            )


def without_repeats(path: Sequence[Place]) -> list[Place]:
    return [place for place, _ in groupby(path)]


def path_efficiency(needed: float, walked: float, least: float = 0.0) -> float:
    """The weight of a success in SPL. Staying put where there is no way to go is perfect."""
    longest = max(needed, walked, least)
    return needed / longest if longest else 1.0


def ndtw(
    path: Sequence[Place], reference: Sequence[Place], distance: Callable[[Place, Place], float]
) -> float:
    above = [0.0] + [math.inf] * len(reference)
    for here in path:
        row = [math.inf]
        for column, there in enumerate(reference):
            row.append(distance(here, there) + min(above[column], above[column + 1], row[-1]))
        above = row
    return math.exp(-above[-1] / (SUCCESS_DISTANCE_M * len(reference)))


def coverage_weighted_by_length(
    path: Sequence[str], reference: Sequence[str], graph: NavGraph
) -> float:
    gaps = (_nearest(graph, there, path) for there in reference)
    coverage = math.fsum(math.exp(-gap / SUCCESS_DISTANCE_M) for gap in gaps) / len(reference)
    expected = coverage * graph.length(reference)
    spread = expected + abs(expected - graph.length(path))
    return coverage * expected / spread if spread else coverage


def _nearest(graph: NavGraph, here: str, places: Sequence[str]) -> float:
    return min(graph.distance(here, place) for place in places)


def _scores(
    walked: float,
    errors: list[float],
    success: bool,
    oracle_success: bool,
    efficiency: float,
    fidelity: float,
    more: dict[str, float],
) -> dict[str, float]:
    return {
        "tl": walked,
        "ne": errors[-1],
        "oracle_error": min(errors),
        "sr": float(success),
        "osr": float(oracle_success),
        "spl": success * efficiency,
        "ndtw": fidelity,
        "sdtw": success * fidelity,
        **more,
        "start_at_goal": float(errors[0] == 0),
        "unreachable_goal": 0.0,
    }


def _unreachable(walked: float, *more_rates: str) -> dict[str, float]:
    rates = dict.fromkeys((*_RATES, *more_rates), 0.0)
    return {"tl": walked, **rates, "start_at_goal": 0.0, "unreachable_goal": 1.0}
