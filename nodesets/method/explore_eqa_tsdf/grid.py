"""The voxel grid and the camera, in the z-up world frame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agentcanvas_flows.nodes import InputError

MAX_VOXELS = 200_000_000  # 9 bytes each
FLOOR_ABOVE_ORIGIN_M = 0.2

Cell = tuple[int, int]
Window = tuple[slice, slice]


class Grid:
    """Voxel (i, j, k) is the point origin + voxel_m * (i, j, k), with no half-voxel shift."""

    def __init__(self, bounds: np.ndarray, voxel_m: float) -> None:
        counts = np.ceil((bounds[:, 1] - bounds[:, 0]) / voxel_m)
        self.voxel_m = voxel_m
        if counts.min() <= max(4, self.cells(0.4)) or counts.prod() > MAX_VOXELS:
            raise InputError(
                f"input 'tsdf_bnds' {bounds.tolist()} makes a grid of {counts.tolist()} voxels. "
                f"Give [lower, upper] for x, y and z in metres, at least 5 voxels and 0.5 m apart, "
                f"for at most {MAX_VOXELS:,} voxels; a larger 'voxel_size' needs fewer."
            )
        self.shape = (int(counts[0]), int(counts[1]), int(counts[2]))
        # Rounding as the published code does decides which pixel a borderline voxel reads.
        self.origin = _through_float32(bounds[:, 0])
        xs, ys, zs = (
            _through_float32(start + voxel_m * np.arange(count))
            for start, count in zip(self.origin, self.shape, strict=True)
        )
        self.axes = (xs, ys, zs)

    def cells(self, length_m: float) -> int:
        """A length as a number of cells."""
        return round(length_m / self.voxel_m)

    def cell(self, position: np.ndarray) -> Cell:
        """The nearest cell of the grid."""
        i, j = np.rint((position[:2] - self.origin[:2]) / self.voxel_m).tolist()
        return int(min(max(i, 0), self.shape[0] - 1)), int(min(max(j, 0), self.shape[1] - 1))

    def position(self, cell: Cell | np.ndarray) -> np.ndarray:
        return self.origin[:2] + self.voxel_m * np.asarray(cell)

    def window(self, i0: int, i1: int, j0: int, j1: int, pad: int = 0) -> Window:
        """A half-open box of cells, grown by `pad` and cut to the grid."""
        return (
            slice(max(i0 - pad, 0), min(i1 + pad, self.shape[0])),
            slice(max(j0 - pad, 0), min(j1 + pad, self.shape[1])),
        )

    def disc(self, centre: Cell, radius: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the cells within `radius` cells of `centre`, inclusive."""
        i, j = centre
        rows, columns = np.mgrid[self.window(i, i + 1, j, j + 1, radius)]
        inside = (rows - i) ** 2 + (columns - j) ** 2 <= radius**2
        return rows[inside], columns[inside]


@dataclass(frozen=True)
class Camera:
    """A pinhole camera. The columns of `pose` are right, down, the optical axis and the eye."""

    pose: np.ndarray
    intrinsics: np.ndarray
    width_px: int
    height_px: int

    @cached_property
    def lens(self) -> np.ndarray:
        """fx, fy, cx and cy."""
        return _through_float32(self.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]])

    def advanced(self, distance_m: float) -> Camera:
        """This camera, moved along its optical axis."""
        pose = self.pose.copy()
        pose[:3, 3] += distance_m * pose[:3, 2]
        return Camera(pose, self.intrinsics, self.width_px, self.height_px)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels (u, v) of N x 3 world points, unclamped, and which are on the image."""
        to_camera = np.linalg.inv(self.pose)
        local = points @ to_camera[:3, :3].T + to_camera[:3, 3]
        ahead = np.where(np.abs(local[:, 2:]) < 1e-9, -1e-9, local[:, 2:])
        pixels = np.rint(local[:, :2] * self.lens[:2] / ahead + self.lens[2:]).astype(np.int64)
        inside = (pixels >= 0) & (pixels < (self.width_px, self.height_px))
        return pixels, inside.all(axis=1) & (ahead[:, 0] > 0)

    def frustum(self, far_m: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the kernels: world-to-camera, the lens, and planes that enclose the view."""
        fx, fy, cx, cy = self.lens.tolist()
        planes = np.array(
            [
                [fx, 0, cx + 1, 0],
                [-fx, 0, self.width_px - cx, 0],
                [0, fy, cy + 1, 0],
                [0, -fy, self.height_px - cy, 0],
                [0, 0, -1, far_m],
            ]
        )
        to_camera = np.ascontiguousarray(np.linalg.inv(self.pose))
        return to_camera, self.lens, planes @ to_camera

    def footprint(self, far_m: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper corner of a box that holds the view out to depth `far_m`."""
        fx, fy, cx, cy = self.lens.tolist()
        rays = [
            ((u - cx) / fx, (v - cy) / fy, 1.0)
            for u in (-1, self.width_px)
            for v in (-1, self.height_px)
        ]
        corners = far_m * np.array([*rays, (0, 0, 0)]) @ self.pose[:3, :3].T + self.pose[:3, 3]
        return corners.min(axis=0), corners.max(axis=0)


def corner(window: Window) -> np.ndarray:
    """The grid cell at a window's index (0, 0)."""
    return np.array([window[0].start, window[1].start])


def _through_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(np.float64)
