"""Cutting perspective views out of a cube of six images."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    vfov_rad: float

    def rays(self, heading_rad: float, elevation_rad: float) -> tuple[np.ndarray, np.ndarray]:
        """3 x rows and 3 x columns, in the world's frame. A pixel's ray is the sum of its two.

        Each ray advances by 1 along the view axis.
        """
        sin_h, cos_h = math.sin(heading_rad), math.cos(heading_rad)
        level, rise = math.cos(elevation_rad), math.sin(elevation_rad)
        ahead = np.array([sin_h * level, cos_h * level, rise])
        below = np.array([sin_h * rise, cos_h * rise, -level])
        right = np.array([cos_h, -sin_h, 0.0])
        pitch = 2 * math.tan(self.vfov_rad / 2) / self.height
        across = (np.arange(self.width) - (self.width - 1) / 2) * pitch
        down = (np.arange(self.height) - (self.height - 1) / 2) * pitch
        return ahead[:, None] + np.outer(below, down), np.outer(right, across)


class View:
    """One view from the middle of the cube. Only its use loads numba, which takes a second."""

    def __init__(
        self, camera: Camera, rotation: np.ndarray, heading_rad: float, elevation_rad: float
    ) -> None:
        """`rotation` takes the pose's frame to the world's."""
        rays = camera.rays(heading_rad, elevation_rad)
        self._rays = [np.ascontiguousarray(rotation.T @ part, np.float32) for part in rays]

    def colour(self, faces: np.ndarray) -> np.ndarray:
        """From 6 x N x N x 3 bytes."""
        from .sampling import sample_colours

        return sample_colours(np.ascontiguousarray(faces), *self._rays)

    def depth(self, ranges_m: np.ndarray) -> np.ndarray:
        """Metres along the view axis, from 6 x N x N distances to the camera."""
        from .sampling import sample_depths

        return sample_depths(np.ascontiguousarray(ranges_m), *self._rays)
