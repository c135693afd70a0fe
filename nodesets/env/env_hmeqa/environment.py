"""The questions, their scenes, and the visit to one."""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import ActionRejectedError, InputError

from ..._envs.listing import Listed
from ..._envs.stage import scene_faults
from ..._simulator import check_generated_houses, check_scene, habitat_to_z_up, uses_habitat
from ..._simulator.navmesh import read_navmesh_bounds
from ..._simulator.navmesh_supply import own_navmesh
from ..._visiting.environment import VisitingEnv
from ..._visiting.scenes import find_scenes
from ..._visiting.visit import Visit
from .dataset import read_episodes
from .episode import FILLER, LETTERS, Episode
from .generated import GENERATED_SPLITS, generated_episodes

logger = logging.getLogger(__name__)

DEFAULT_SPLIT = "val"


class Environment(VisitingEnv[Episode]):
    """Between episodes it keeps only the questions that it read and the scene that it loaded."""

    splits = (DEFAULT_SPLIT, *GENERATED_SPLITS)
    rates = ("success",)

    def __init__(self) -> None:
        super().__init__()
        self._questions: tuple[Episode, ...] | None = None

    def episodes(self, split: str) -> list[Listed[Episode]]:
        return [
            Listed(e, e.describe(), "", split).labelled(e.label, e.answer_text, e.chance)
            for e in self.questions(split)
        ]

    def questions(self, split: str) -> tuple[Episode, ...]:
        if split in GENERATED_SPLITS:
            return generated_episodes(split)
        if self._questions is None:
            self._questions = read_episodes()
        return self._questions

    async def check_episodes(self, split: str, indices: list[int]) -> None:
        """Refuse these episodes, with every reason, if a scene is missing or unreadable."""
        episodes = [self.questions(split)[index] for index in indices]
        if split in GENERATED_SPLITS:
            check_generated_houses()
            return
        found = find_scenes(episode.scene for episode in episodes)
        if faults := scene_faults(found, _check_scene_and_navmesh):
            raise InputError("\n".join(faults))
        for episode in episodes:
            _warn_if_filler(episode)

    def start_visit(self, episode: Episode) -> Visit[Episode]:
        _warn_if_filler(episode)
        simulator = self.load_scene(
            episode.index, episode.scene, episode.house, episode.start_position
        )
        position = habitat_to_z_up(episode.start_position)
        bounds = self.map_bounds(simulator, episode.house, position[2])
        # 3 for each metre of the side of a square of the scene's area.
        steps = episode.fixed_steps or max(1, int(3 * math.sqrt(np.prod(np.diff(bounds[:2])))))
        return Visit(
            episode, str(episode.index), simulator, steps, bounds, position, episode.start_yaw_rad
        )

    def score(self, answer: Any = None) -> dict[str, float]:
        visit = self.visit
        letter = answer.strip().upper() if isinstance(answer, str) else None
        if letter not in LETTERS:
            raise ActionRejectedError(
                f"pred_letter is {answer!r:.100}, so there is no answer to score; "
                "send A, B, C or D."
            )
        return {
            "success": float(letter == visit.episode.answer),
            "num_steps": visit.num_step,
            "steps_taken": visit.steps_taken,
            "norm_step": visit.steps_taken / visit.num_step,
        }


def _check_scene_and_navmesh(path: Path) -> None:
    check_scene(path)
    if not uses_habitat():
        read_navmesh_bounds(own_navmesh(path))


def _warn_if_filler(episode: Episode) -> None:
    if episode.answer_text == FILLER:
        logger.warning(
            "Question %d has the answer %s, which is the filler %r. It is scored as published.",
            episode.index,
            episode.answer,
            FILLER,
        )
