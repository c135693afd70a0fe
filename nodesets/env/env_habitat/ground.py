"""What the agent walks on, and where an episode's start and goal lie on it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..._envs.stage import places_near
from ..._simulator import DEFAULT_BODY, HABITAT, BodySize, Simulator, uses_habitat
from .episode import Episode

ON_GRID = "embedded: distances on a 5 cm grid of one floor, not habitat-sim's"
ON_NAVMESH = "embedded: on each scene's navigation mesh"


class Ground(NamedTuple):
    is_grid: bool
    start: np.ndarray
    goal: np.ndarray | None


def ground_conventions(is_generated: bool, body: BodySize) -> dict[str, str]:
    if is_generated and body.is_like(DEFAULT_BODY):
        return {"simulator": ON_GRID}
    stated = {} if body.is_like(DEFAULT_BODY) else {"body": str(body)}
    return {"simulator": HABITAT if uses_habitat() else ON_NAVMESH, **stated}


def open_ground(episode: Episode, simulator: Simulator, body: BodySize) -> Ground:
    """Get the loaded scene ready for the body. Raise InputError if no walk leads to the goal."""
    start, goal = episode.start, episode.goal
    if episode.house is not None and goal is not None and body.is_like(DEFAULT_BODY):
        simulator.open_grid(start)
        snapped = simulator.snap(start)
        return Ground(True, start if snapped is None else snapped, goal)
    simulator.open_floor(start, body)
    if episode.house is not None and goal is not None:
        return _fitted(episode, simulator, body, goal)
    if goal is not None and simulator.shortest_path(start, goal) is None:
        raise InputError(
            f"Episode {episode.episode_id} has no walk to its goal on the navigation mesh of "
            f"{episode.scene_id}, for a body {body}. Use the dataset's own body, with the scene "
            "from its 'habitat' download."
        )
    return Ground(False, start, goal)


def _fitted(episode: Episode, simulator: Simulator, body: BodySize, goal: np.ndarray) -> Ground:
    """Generated episodes were laid out for the default body, and on the floor under the mesh."""
    goals = places_near(goal, simulator)
    for start in places_near(episode.start, simulator):
        for end in goals:
            if simulator.shortest_path(start, end) is not None:
                return Ground(False, start, end)
    raise InputError(
        f"A body {body} cannot walk from the start of episode {episode.episode_id} to its goal. "
        "Set a smaller reset.body."
    )
