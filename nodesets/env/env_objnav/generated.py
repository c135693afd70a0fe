"""The `generated` dataset: searches in our own houses, which need no download."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..._houses import (
    GOAL_CATEGORIES,
    SEARCH_SPLITS,
    Search,
    find_view_points,
    generate_searches,
    goal_positions,
)
from ..._simulator import Simulator
from .episode import Episode, Goal

GENERATED_SPLITS = SEARCH_SPLITS
# Along x, y and z. A mesh floats above the floor, and the roof is a part of it.
_MAX_SHIFT_M = (0.3, 1.0, 0.3)


@lru_cache(maxsize=len(GENERATED_SPLITS))
def generated_episodes(split: str) -> tuple[Episode, ...]:
    """Return ObjectNav's episodes, without view points: `on_mesh` adds those."""
    episodes = []
    for index, search in enumerate(generate_searches(split)):
        goal = Goal(
            search.category, np.empty((0, 3)), goal_positions(search.house, search.category)
        )
        episode = _episode(f"{split}_{index}", search, goal)
        episodes.append(replace(episode, category_id=GOAL_CATEGORIES.index(search.category)))
    return tuple(episodes)


@lru_cache(maxsize=len(GENERATED_SPLITS))
def generated_point_episodes(split: str) -> tuple[Episode, ...]:
    """Return PointNav's episodes, which share ObjectNav's houses and starts."""
    return tuple(
        _episode(f"{split}_{index}", s, Goal("", s.point_goal[None], s.point_goal[None]))
        for index, s in enumerate(generate_searches(split))
    )


def on_mesh(episode: Episode, simulator: Simulator) -> Episode:
    """Return a generated episode with its start and its goal on the mesh that is open."""
    goal, start = episode.goal, _snapped(episode.start, simulator)
    if goal.category and episode.house is not None:
        points = find_view_points(episode.house, goal.category, simulator, start)
        return replace(episode, start=start, goal=replace(goal, view_points=points))
    points = _snapped(goal.objects[0], simulator)[None]
    return replace(episode, start=start, goal=Goal("", points, points))


def _episode(episode_id: str, search: Search, goal: Goal) -> Episode:
    scene_id = f"house-{search.house.content_hash()}"
    return Episode(episode_id, scene_id, search.start, search.yaw_rad, goal, house=search.house)


def _snapped(place: np.ndarray, simulator: Simulator) -> np.ndarray:
    """The place on the mesh straight above an open spot of the floor."""
    snapped = simulator.snap(place)
    if snapped is None or (np.abs(snapped - place) > _MAX_SHIFT_M).any():
        raise InputError(
            f"The body has no room to stand at {np.round(place, 2).tolist()} in this generated "
            "house. Choose a smaller one in reset.body."
        )
    return snapped
