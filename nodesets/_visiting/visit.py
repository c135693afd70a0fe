"""The agent in an episode. Its "normal" frame is Z-up: Habitat's (x, -z, y)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from .._simulator import Camera, Pose, Simulator, habitat_to_z_up, z_up_to_habitat

HFOV_DEG = 120.0
WIDTH_PX, HEIGHT_PX = 640, 480
EYE_HEIGHT_M = 1.5
TILT_RAD = math.radians(-30)
_USUAL_CAMERA = Camera(WIDTH_PX, HEIGHT_PX, HFOV_DEG)

Record = TypeVar("Record")


@dataclass
class Visit(Generic[Record]):
    """One play of an episode, from its beginning on."""

    episode: Record
    # What the step node gives as the episode's id.
    name: str
    simulator: Simulator
    num_step: int
    tsdf_bounds: np.ndarray  # (3, 2), normal frame
    position: np.ndarray  # normal frame
    yaw_rad: float
    camera: Camera = _USUAL_CAMERA
    tilted_mast: bool = False
    steps_taken: int = 0
    was_observed: bool = False
    was_reset: bool = False

    def move(self, x: float, y: float, yaw_rad: float) -> None:
        """Teleport, with no collision test, as HM-EQA does."""
        self.position, self.yaw_rad = np.array([x, y, self.position[2]]), yaw_rad

    def observe(self) -> dict[str, Any]:
        self.was_observed = True
        feet = z_up_to_habitat(self.position)
        body = Pose.from_angles(feet, self.yaw_rad, TILT_RAD if self.tilted_mast else 0.0)
        eye = Pose.from_angles(feet + EYE_HEIGHT_M * body.rotation()[:, 1], self.yaw_rad, TILT_RAD)
        frame = self.simulator.render(self.camera, eye)
        right, up, backward = eye.rotation().T
        camera_to_world = np.eye(4)
        camera_to_world[:3] = habitat_to_z_up(np.array([right, -up, -backward, eye.position])).T
        focal, width, height = self.camera.focal_px, self.camera.width, self.camera.height
        return {
            "rgb": frame.rgb,
            "depth": frame.depth_m,
            "pose": {"position": list(body.position), "orientation": list(body.orientation)},
            "intrinsics": np.array([[focal, 0, width // 2], [0, focal, height // 2], [0, 0, 1]]),
            "cam_pose_matrix": camera_to_world,
            "pose_normal": self.position.copy(),
            "angle": self.yaw_rad,
        }
