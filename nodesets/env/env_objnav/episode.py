"""An episode of ObjectNav, OVON or PointNav. Positions are in Habitat's frame."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ..._houses import House


@dataclass(frozen=True, eq=False)
class Goal:
    """What is sought. The episodes of one scene and category share it."""

    category: str  # Empty in PointNav.
    # (N, 3): the agent has arrived when its feet are near any of these.
    view_points: np.ndarray
    objects: np.ndarray  # (K, 3)

    @cached_property
    def digest(self) -> str:
        """Stands for the view points in an episode's description, since there can be thousands."""
        tenths_of_mm = np.rint(self.view_points * 1e4).astype("<i8")
        return hashlib.sha256(tenths_of_mm.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Episode:
    episode_id: str
    # The scene's path below the folder of scenes, or a generated house's name.
    scene_id: str
    start: np.ndarray
    yaw_rad: float  # 0 faces -Z, and it grows leftwards
    goal: Goal
    category_id: int | None = None
    house: House | None = None

    def describe(self) -> dict[str, Any]:
        goal = self.goal
        described = {
            "episode_id": self.episode_id,
            "scene_id": self.scene_id,
            "instruction": goal.category,
            "start_position": self.start.tolist(),
            "start_yaw_rad": self.yaw_rad,
        }
        if not goal.category:
            return {**described, "goal_position": goal.objects[0].tolist()}
        # A generated house has its view points only once the body's mesh is known.
        places = {"view_points": len(goal.view_points), "view_points_digest": goal.digest}
        return {
            **described,
            "object_category": goal.category,
            **({} if self.category_id is None else {"objectgoal": self.category_id}),
            "goals": len(goal.objects),
            **({} if self.house else places),
        }
