"""The questions, their scenes, and the visit to one."""

from __future__ import annotations

import json
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import ActionRejectedError, ActionSpec, Env, InputError, PortDef

from ..._envs.listing import Listed
from ..._envs.stage import Stage, scene_faults
from ..._simulator import Camera, check_generated_houses, check_scene, habitat_to_z_up, uses_habitat
from ..._simulator.navmesh import read_navmesh_bounds
from ..._simulator.navmesh_supply import own_navmesh
from .dataset import read_episodes
from .episode import FILLER, LETTERS, Episode
from .finding import find_scenes
from .generated import GENERATED_SPLITS, generated_episodes
from .visit import Visit

logger = logging.getLogger(__name__)

DEFAULT_SPLIT = "val"
HFOV_DEG = 120.0
WIDTH_PX, HEIGHT_PX = 640, 480
EGOCENTRIC_PORTS = [
    PortDef("rgb", "IMAGE"),
    PortDef("depth", "ANY", "Metres along the view axis; 0 where nothing is hit"),
    PortDef("pose", "POSE", "The agent, in Habitat's frame"),
    PortDef("intrinsics", "ANY", "3x3 camera matrix"),
    PortDef("cam_pose_matrix", "ANY", "4x4, camera (right, down, ahead) to the Z-up world"),
    PortDef("pose_normal", "ANY", "The agent's position, Z-up"),
    PortDef("angle", "ANY", "Yaw in radians; 0 faces +y"),
]


class Environment(Env):
    """Between episodes it keeps only the questions that it read and the scene that it loaded."""

    splits = (DEFAULT_SPLIT, *GENERATED_SPLITS)
    observation_ports = EGOCENTRIC_PORTS
    action_port = PortDef("action", "TEXT", '{"position_normal": [x, y], "angle": radians}')
    action_spec = ActionSpec(
        names=("x", "y", "angle"),
        shape=(3,),
        units=("m", "m", "rad"),
        note='sent as {"position_normal": [x, y], "angle": angle}',
    )
    rates = ("success",)

    def __init__(self) -> None:
        self._visit: Visit | None = None
        self._questions: tuple[Episode, ...] | None = None
        self._stage = Stage(find_scenes)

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

    def begin(self, episode: Listed[Episode], seed: int) -> None:
        self._visit = None
        self._visit = self._start_visit(episode.record)

    def _start_visit(self, episode: Episode) -> Visit:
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
        self.step_budget = self._steps_for(episode)
        return Visit(
            episode=episode,
            simulator=simulator,
            camera=Camera(WIDTH_PX, HEIGHT_PX, HFOV_DEG),
            tilted_mast=False,
            num_step=self.step_budget,
            tsdf_bounds=np.vstack([self._plan_bounds(episode), heights]),
            position=position,
            yaw_rad=episode.start_yaw_rad,
        )

    def floor_plan(self) -> list[list[list[float]]]:
        return self._stage.floor_plan()

    def observe(self) -> dict[str, Any]:
        return self.visit.observe()

    def step(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        """Only the budget ends an episode."""
        visit = self.visit
        visit.move(*_parse_action(action))
        place = {"pose_normal": visit.position.tolist(), "angle": visit.yaw_rad}
        info = {"step_index": visit.steps_taken, **place}
        return 0.0, False, visit.steps_taken >= visit.num_step, info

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

    @property
    def visit(self) -> Visit:
        while self._visit is None:
            self.restart()
        return self._visit

    def reset(self, width: int, height: int, tilted_mast: bool) -> Visit:
        """Begin the episode again, with this camera."""
        self.restart()
        self.visit.camera, self.visit.tilted_mast = Camera(width, height, HFOV_DEG), tilted_mast
        self.visit.was_reset = True
        return self.visit

    async def shutdown(self) -> None:
        self._stage.close()
        self._visit = None

    def _steps_for(self, episode: Episode) -> int:
        """3 for each metre of the side of a square of the scene's area."""
        if episode.fixed_steps is not None:
            return episode.fixed_steps
        return max(1, int(3 * math.sqrt(np.prod(np.diff(self._plan_bounds(episode))))))

    def _plan_bounds(self, episode: Episode) -> np.ndarray:
        """(low, high) along x and y of the normal frame."""
        if episode.house is not None:
            return np.reshape(episode.house.bounds, (2, 2)).T
        simulator = self._stage.load(episode.scene, None)
        return np.sort(habitat_to_z_up(simulator.navigation_bounds()).T[:2])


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


def _parse_action(action: Any) -> tuple[float, float, float]:
    try:
        fields = json.loads(action) if isinstance(action, str) else action
        x, y = fields["position_normal"]
        values = (x, y, fields["angle"])
        if all(math.isfinite(value) and not isinstance(value, bool) for value in values):
            return float(x), float(y), float(fields["angle"])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        pass  # Every way to be malformed gets the same message.
    raise ActionRejectedError(
        f"action is {action!r:.200}; send JSON with finite numbers, like "
        '{"position_normal": [1.5, -2.0], "angle": 0.5}.'
    )
