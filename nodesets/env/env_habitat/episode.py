"""An episode as env_habitat plays it, and the body that its dataset gives the agent."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._simulator import DEFAULT_BODY, BodySize, Camera

if TYPE_CHECKING:
    from ..._houses import House

STEP_M = 0.25
MAX_STEPS = 500
ACTIONS = ("STOP", "FORWARD", "TURN_LEFT", "TURN_RIGHT", "LOOK_UP", "LOOK_DOWN")
STOP, FORWARD, TURN_LEFT, TURN_RIGHT, LOOK_UP, LOOK_DOWN = range(len(ACTIONS))


class Body(NamedTuple):
    turn_deg: int
    sliding: bool
    action_count: int
    eye_height_m: float
    rgb: Camera
    depth: Camera
    size: BodySize = DEFAULT_BODY


R2R_BODY = Body(15, True, 4, 1.25, Camera(224, 224, 90), Camera(256, 256, 90))
RXR_BODY = Body(
    30, False, 6, 0.88, Camera(640, 480, 79), Camera(640, 480, 79), BodySize(0.18, 0.88)
)


@dataclass(frozen=True, eq=False)
class Episode:
    """Positions are in Habitat's frame."""

    episode_id: str
    scene_id: str
    instruction: str
    start: np.ndarray
    yaw_rad: float  # 0 faces -Z, and it grows leftwards
    goal: np.ndarray | None  # A test split withholds it.
    body: Body = R2R_BODY
    house: House | None = None
    # The dataset's own walk, recorded in habitat-sim. If it lacks that truth, its waypoints.
    reference: np.ndarray | None = None
    lacks_truth: bool = False
    truth_note: str = ""
    instruction_id: str = ""
    extras: dict[str, Any] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        return {
            "episode_id": self.episode_id,
            "scene_id": self.scene_id,
            "instruction": self.instruction,
            "start_position": self.start.tolist(),
            "start_yaw_rad": self.yaw_rad,
            **({} if self.goal is None else {"goal_position": self.goal.tolist()}),
            **self.extras,
        }
