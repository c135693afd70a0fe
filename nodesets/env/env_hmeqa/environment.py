"""The chosen episode, its scene, and the visit to it."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError, InputError, suggest

from ..._envs.choosing import episode_at
from ..._envs.stage import FoundScenes, Stage, scene_faults
from ..._simulator import Camera, check_generated_houses, check_scene, habitat_to_z_up, uses_habitat
from ..._simulator.navmesh import find_navmesh, read_navmesh_bounds
from .dataset import read_episodes
from .episode import FILLER, Episode
from .finding import find_scenes
from .generated import GENERATED_SPLITS, generated_episodes
from .visit import Visit

logger = logging.getLogger(__name__)

DEFAULT_SPLIT = "val"
SPLITS = (DEFAULT_SPLIT, *GENERATED_SPLITS)
HFOV_DEG = 120.0


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise InputError(f"env_hmeqa has no split {split!r}.{suggest(split, SPLITS)}")


class Environment:
    """Between episodes it keeps only the questions that it read and the scene that it loaded."""

    def __init__(self) -> None:
        self.split = DEFAULT_SPLIT
        self.episode_index = 0
        self._visit: Visit | None = None
        self._questions: tuple[Episode, ...] | None = None
        self._stage = Stage(_find_to_load)

    def episodes(self, split: str) -> tuple[Episode, ...]:
        check_split(split)
        if split in GENERATED_SPLITS:
            return generated_episodes(split)
        if self._questions is None:
            self._questions = read_episodes()
        return self._questions

    def episode(self, split: str, index: int) -> Episode:
        return episode_at(self.episodes(split), split, index)

    def check(self, split: str, indices: list[int]) -> None:
        """Refuse these episodes, with every reason, if a scene is missing or unreadable."""
        episodes = [self.episode(split, index) for index in indices]
        if split in GENERATED_SPLITS:
            check_generated_houses()
            return
        found = find_scenes(episode.scene for episode in episodes)
        if faults := scene_faults(found, _check_scene_and_navmesh):
            raise InputError("\n".join(faults))
        _warn_without_navmesh(found.paths)
        for episode in episodes:
            _warn_if_filler(episode)

    def choose(self, split: str, episode_index: int) -> None:
        self.split, self.episode_index, self._visit = split, episode_index, None

    @property
    def chosen(self) -> Episode:
        return self.episode(self.split, self.episode_index)

    @property
    def visit(self) -> Visit:
        if self._visit is None:
            raise AgentCanvasError("No episode has begun: env_hmeqa__reset must fire first.")
        return self._visit

    def step_budget(self) -> int:
        """The chosen episode's steps: 3 a metre of the side of a square of its scene's area."""
        episode = self.chosen
        if episode.fixed_steps is not None:
            return episode.fixed_steps
        return max(1, int(3 * math.sqrt(np.prod(np.diff(self._plan_bounds(episode))))))

    def reset(self, width: int, height: int, tilted_mast: bool) -> Visit:
        self._visit = None
        episode = self.chosen
        _warn_if_filler(episode)
        simulator = self._stage.load(episode.scene, episode.house)
        low, high = simulator.navigation_bounds()
        if np.any(
            np.abs(np.clip(episode.start_position, low, high) - episode.start_position) > 0.5
        ):
            raise InputError(
                f"Episode {episode.index} starts at {episode.start_position}, outside scene "
                f"{episode.scene}, which spans {low.round(2)} to {high.round(2)} in Habitat's "
                "frame. Check that the file is that scene, in metres and Z-up."
            )
        position = habitat_to_z_up(episode.start_position)
        heights = [position[2] - 0.2, position[2] + 3.5]
        self._visit = Visit(
            episode=episode,
            simulator=simulator,
            camera=Camera(width, height, HFOV_DEG),
            tilted_mast=tilted_mast,
            num_step=self.step_budget(),
            tsdf_bounds=np.vstack([self._plan_bounds(episode), heights]),
            position=position,
            yaw_rad=episode.start_yaw_rad,
        )
        return self._visit

    def close(self) -> None:
        self._stage.close()
        self._visit = None

    def _plan_bounds(self, episode: Episode) -> np.ndarray:
        """(low, high) along x and y of the normal frame."""
        if episode.house is not None:
            return np.reshape(episode.house.bounds, (2, 2)).T
        simulator = self._stage.load(episode.scene, None)
        return np.sort(habitat_to_z_up(simulator.navigation_bounds()).T[:2])


def _check_scene_and_navmesh(path: Path) -> None:
    check_scene(path)
    if not uses_habitat() and (navmesh := find_navmesh(path)):
        read_navmesh_bounds(navmesh)


def _find_to_load(scenes: Iterable[str]) -> FoundScenes:
    found = find_scenes(scenes)
    _warn_without_navmesh(found.paths)
    return found


def _warn_if_filler(episode: Episode) -> None:
    if episode.answer_text == FILLER:
        logger.warning(
            "Question %d has the answer %s, which is the filler %r. It is scored as published.",
            episode.index,
            episode.answer,
            FILLER,
        )


def _warn_without_navmesh(paths: dict[str, Path]) -> None:
    if scenes := sorted(scene for scene, path in paths.items() if not find_navmesh(path)):
        logger.warning(
            "No .navmesh lies beside %s, so the step budget comes from the scene's own bounds and "
            "can differ from the paper's. HM3D's 'habitat' download has these files.",
            ", ".join(scenes),
        )
