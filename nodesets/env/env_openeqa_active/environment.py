"""The questions, their scenes, and what the judge needs of each walk."""

from __future__ import annotations

from functools import partial
from typing import cast

import numpy as np

from agentcanvas_flows.nodes import InputError, Judge, Metric

from ..._envs.listing import Listed
from ..._envs.stage import scene_faults
from ..._houses import QUESTION_SPLITS
from ..._openeqa import open_answer_judge
from ..._simulator import (
    DEFAULT_BODY,
    HABITAT,
    check_floor,
    check_generated_houses,
    habitat_to_z_up,
    uses_habitat,
)
from ..._visiting.environment import VisitingEnv
from ..._visiting.scenes import find_scenes
from .tasks import Task, generated_tasks, read_tasks
from .walk import Walk


class Environment(VisitingEnv[Task]):
    splits = ("val", *QUESTION_SPLITS)
    rates = ("answered",)
    metrics = (
        Metric("path_length", display_name="Path length (m)"),
        Metric("gt_path_length", display_name="Reference path (m)"),
    )

    def episodes(self, split: str) -> list[Listed[Task]]:
        tasks = generated_tasks(split) if split in QUESTION_SPLITS else read_tasks()
        return [Listed(task, task.describe(), "", split) for task in tasks]

    def get_conventions(self) -> dict[str, str]:
        return {
            "simulator": HABITAT if uses_habitat() else "embedded",
            "efficiency": "metres, as in 3D-Mem; each move is walked on the navigation mesh",
            "unanswered": "scores 0",
        }

    def get_judge(self, split: str = "", dataset: str = "") -> Judge:
        return open_answer_judge(efficiency=("gt_path_length", "path_length"))

    async def check_episodes(self, split: str, indices: list[int]) -> None:
        """Refuse these episodes, with every reason, if a scene is missing or unreadable."""
        if split in QUESTION_SPLITS:
            check_generated_houses()
            return
        tasks = read_tasks()
        found = find_scenes(tasks[index].question.history for index in indices)
        if faults := scene_faults(found, partial(check_floor, body=DEFAULT_BODY)):
            raise InputError("\n".join(faults))

    def start_visit(self, episode: Task) -> Walk:
        name, start = episode.question.question_id, episode.start_position
        simulator = self.load_scene(name, episode.question.history, episode.house, start)
        simulator.open_floor(np.array(start))
        position = habitat_to_z_up(start)
        bounds = self.map_bounds(simulator, episode.house, position[2])
        return Walk(
            episode, name, simulator, episode.moves, bounds, position, episode.start_yaw_rad
        )

    @property
    def walk(self) -> Walk:
        return cast(Walk, self.visit)

    def score(self) -> dict[str, float]:
        walk = self.walk
        return {
            "answered": float(walk.answer is not None),
            "path_length": walk.walked_m,
            "gt_path_length": walk.reference_m,
            "steps_taken": walk.steps_taken,
        }
