"""The env of a visit: its scene, its camera and its moves. A task adds questions and scores."""

from __future__ import annotations

import json
import math
from typing import Any, Generic

import numpy as np

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    ActionSpec,
    AgentCanvasError,
    Env,
    InputError,
    PortDef,
)

from .._envs.listing import Listed
from .._envs.stage import Stage
from .._houses import House
from .._simulator import Camera, Simulator, habitat_python, habitat_to_z_up, prepare_backend
from .scenes import find_scenes
from .visit import HFOV_DEG, Record, Visit

EGOCENTRIC_PORTS = [
    PortDef("rgb", "IMAGE"),
    PortDef("depth", "ANY", "Metres along the view axis; 0 where nothing is hit"),
    PortDef("pose", "POSE", "The agent, in Habitat's frame"),
    PortDef("intrinsics", "ANY", "3x3 camera matrix"),
    PortDef("cam_pose_matrix", "ANY", "4x4, camera (right, down, ahead) to the Z-up world"),
    PortDef("pose_normal", "ANY", "The agent's position, Z-up"),
    PortDef("angle", "ANY", "Yaw in radians; 0 faces +y"),
]


class VisitingEnv(Env, Generic[Record]):
    # A step of these graphs makes four calls to a vision model, perhaps on a busy CPU.
    default_per_step_budget_sec = 180.0
    observation_ports = EGOCENTRIC_PORTS
    action_port = PortDef("action", "TEXT", '{"position_normal": [x, y], "angle": radians}')
    action_spec = ActionSpec(
        names=("x", "y", "angle"),
        shape=(3,),
        units=("m", "m", "rad"),
        note='sent as {"position_normal": [x, y], "angle": angle}',
    )

    def __init__(self) -> None:
        self._visit: Visit[Record] | None = None
        self._stage = Stage(find_scenes)

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        return habitat_python()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        return prepare_backend()

    def start_visit(self, episode: Record) -> Visit[Record]:
        raise NotImplementedError

    def begin(self, episode: Listed[Record], seed: int) -> None:
        self._visit = None
        self._visit = self.start_visit(episode.record)
        self.step_budget = self._visit.num_step

    def load_scene(
        self, episode: int | str, scene: str, house: House | None, start: tuple[float, ...]
    ) -> Simulator:
        """Return the simulator with an episode's scene, which must hold its start."""
        simulator = self._stage.load(scene, house)
        low, high = simulator.navigation_bounds()
        if np.any(np.abs(np.clip(start, low, high) - np.asarray(start)) > 0.5):
            raise InputError(
                f"Episode {episode} starts at {start}, outside scene "
                f"{scene}, which spans {low.round(2)} to {high.round(2)} in Habitat's "
                "frame. Check that the file is that scene, in metres and Z-up."
            )
        return simulator

    @staticmethod
    def map_bounds(simulator: Simulator, house: House | None, floor_m: float) -> np.ndarray:
        """Return (low, high) along each axis of the volume to map, in the normal frame."""
        if house is not None:
            plan = np.reshape(house.bounds, (2, 2)).T
        else:
            plan = np.sort(habitat_to_z_up(simulator.navigation_bounds()).T[:2])
        return np.vstack([plan, [floor_m - 0.2, floor_m + 3.5]])

    def floor_plan(self) -> list[list[list[float]]]:
        return self._stage.floor_plan()

    def observe(self) -> dict[str, Any]:
        return self.visit.observe()

    def step(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        """Only the budget ends an episode."""
        visit = self.visit
        goal = _parse_action(action)
        if visit.steps_taken >= visit.num_step:
            raise AgentCanvasError(
                f"The episode's {visit.num_step} steps are used up. Wire the 'truncated' output "
                f"of {self.name}__step_pose to the loop's 'stop'."
            )
        visit.move(*goal)
        visit.steps_taken += 1
        place = {"pose_normal": visit.position.tolist(), "angle": visit.yaw_rad}
        info = {"step_index": visit.steps_taken, **place}
        return 0.0, False, visit.steps_taken >= visit.num_step, info

    @property
    def visit(self) -> Visit[Record]:
        while self._visit is None:
            self.restart()
        return self._visit

    def reset(self, width: int, height: int, tilted_mast: bool) -> Visit[Record]:
        """Begin the episode again, with this camera."""
        self.restart()
        self.visit.camera, self.visit.tilted_mast = Camera(width, height, HFOV_DEG), tilted_mast
        self.visit.was_reset = True
        return self.visit

    async def shutdown(self) -> None:
        self._stage.close()
        self._visit = None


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
