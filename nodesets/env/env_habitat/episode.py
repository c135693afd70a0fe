"""An episode as env_habitat plays it, and the rules of its dataset."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._simulator import BodySize, Camera
from ..._vln import SUCCESS_DISTANCE_M
from ..._walking import Body, DepthRange, Rules

if TYPE_CHECKING:
    from ..._houses import House

R2R_BODY = Body(15, True, 4, 1.25, Camera(224, 224, 90), Camera(256, 256, 90))
RXR_BODY = Body(
    turn_deg=30,
    sliding=False,
    action_count=6,
    eye_height_m=0.88,
    rgb=Camera(640, 480, 79),
    depth=Camera(640, 480, 79),
    size=BodySize(0.18, 0.88),
    depth_range=DepthRange(0.5, 5),
    max_tilt_deg=90,
)
_MAX_RISE_M = 0.25
GENERATED = "generated"
RULES = {
    GENERATED: Rules(R2R_BODY, SUCCESS_DISTANCE_M),
    "r2r_ce": Rules(R2R_BODY, SUCCESS_DISTANCE_M),
    "rxr_ce": Rules(RXR_BODY, SUCCESS_DISTANCE_M),
}


@dataclass(frozen=True, eq=False)
class Episode:
    """Positions are in Habitat's frame."""

    episode_id: str
    scene_id: str
    instruction: str
    start: np.ndarray
    yaw_rad: float  # 0 faces -Z, and it grows leftwards
    goal: np.ndarray | None  # A test split withholds it.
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
            "one_floor": self._stays_level(),
        }

    def _stays_level(self) -> bool:
        points = [self.goal, *([] if self.reference is None else self.reference)]
        heights = (point[1] for point in points if point is not None)
        return all(abs(height - self.start[1]) <= _MAX_RISE_M for height in heights)
