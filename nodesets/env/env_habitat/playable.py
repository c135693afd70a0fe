"""Refuses the episodes that a backend would score wrongly."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..._simulator import BodySize, Simulator
from .episode import Episode

MAX_RISE_M = 0.25
MAX_DETOUR_M = 0.5


def leaves_level(episode: Episode) -> bool:
    points = [episode.goal, *([] if episode.reference is None else episode.reference)]
    heights = (point[1] for point in points if point is not None)
    return any(abs(height - episode.start[1]) > MAX_RISE_M for height in heights)


def check_level(episode: Episode) -> None:
    if leaves_level(episode):
        raise _unplayable(episode, f"its path rises or falls by over {MAX_RISE_M} m")


def level_faults(on_grid: Mapping[int, Episode]) -> list[str]:
    """`check_level` for the episodes of a run whose scenes have no navigation mesh, by index."""
    stairs = {index: e.scene_id for index, e in on_grid.items() if leaves_level(e)}
    message = (
        f"{len(stairs)} episodes change level: indices {', '.join(map(str, stairs))}. That "
        f"needs a .navmesh beside their scenes: {', '.join(sorted(set(stairs.values())))}. It "
        "is part of the dataset's 'habitat' download. Or choose other episodes with "
        "--indices; `agentcanvas episodes --json` marks them 'one_floor'."
    )
    return [message] if stairs else []


def check_on_floor(episode: Episode, simulator: Simulator) -> np.ndarray:
    """Where the agent starts. What the dataset shows to be walkable must be so on this floor."""
    start = simulator.snap(episode.start)
    if start is None:
        raise _unplayable(episode, "its start is no place to stand")
    if episode.reference is not None and episode.goal is not None:
        walked = np.array([start, *episode.reference, episode.goal])
        left_m = np.array([simulator.geodesic_distance(point, episode.goal) for point in walked])
        legs_m = np.linalg.norm(np.diff(walked, axis=0), axis=1)
        # Where the grid closes a gap that the dataset's agent passed, the distance leaps.
        if not np.isfinite(left_m).all() or np.any(np.abs(np.diff(left_m)) > legs_m + MAX_DETOUR_M):
            raise _unplayable(episode, "its reference path is blocked")
    return start


def check_on_navmesh(episode: Episode, simulator: Simulator, size: BodySize) -> np.ndarray:
    """The dataset's own start. Its episodes were made on this mesh, so each has a way."""
    if episode.goal is not None and simulator.shortest_path(episode.start, episode.goal) is None:
        raise InputError(
            f"Episode {episode.episode_id} has no walk to its goal on the navigation mesh of "
            f"{episode.scene_id}, for a body {size}. Use the scene and the mesh from "
            "the dataset's 'habitat' download."
        )
    return episode.start


def _unplayable(episode: Episode, cause: str) -> InputError:
    return InputError(
        f"Episode {episode.episode_id} in scene {episode.scene_id} cannot be played on the "
        f"embedded simulator's grid of one floor: {cause}. Put the scene's .navmesh beside it, "
        "or leave the episode out with --indices."
    )
