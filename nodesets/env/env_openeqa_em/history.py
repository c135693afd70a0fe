"""A history: the frames of a walk through a house, of which only those that are read are made."""

from __future__ import annotations

import operator
import os
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn, overload

import numpy as np
from PIL import Image

from agentcanvas_flows.nodes import InputError, suggest

STRATEGIES = ("uniform", "first_last_middle", "openeqa")


def frame_indices(count: int, k: int, strategy: str) -> list[int]:
    """Return which `k` of `count` frames to show. Only `openeqa` repeats frames to reach `k`."""
    if strategy not in STRATEGIES:
        raise InputError(f"There is no strategy {strategy!r:.40}.{suggest(strategy, STRATEGIES)}")
    if count < 1 or k < 1:
        raise InputError(f"{k} of {count} frames cannot be chosen; both must be 1 or more.")
    if strategy == "openeqa":
        return [int(index) for index in np.linspace(0, count - 1, k).round()]
    if k >= count:
        return list(range(count))
    if strategy == "uniform":
        return [round(i * count / k) for i in range(k)]
    return [round(i * (count - 1) / (k - 1)) for i in range(k)] if k > 1 else [count // 2]


def sample(frames: Any, k: int, strategy: str, size: int) -> tuple[list[np.ndarray], list[int]]:
    """Return the chosen frames, with a long side of `size`, and their indices.

    Only `openeqa` enlarges a frame, and a size of 0 leaves each as it is.
    """
    indices = frame_indices(len(frames), k, strategy)
    made = {i: _resized(read_frame(frames[i]), size, strategy == "openeqa") for i in set(indices)}
    return [made[index].copy() for index in indices], indices


def read_frame(frame: Any) -> np.ndarray:
    """Return the RGB array of a path, or of anything that NumPy makes an array of."""
    if isinstance(frame, str | os.PathLike) and not hasattr(frame, "__array__"):
        return read_picture(frame, "RGB")
    array = np.asarray(frame)
    if array.dtype != np.uint8 or array.shape[2:] != (3,):
        raise InputError(f"A frame is {frame!r:.60}; give a file's path or a uint8 RGB array.")
    return array


def read_picture(file: str | os.PathLike[str], mode: str | None = None) -> np.ndarray:
    try:
        with Image.open(file) as picture:
            return np.array(picture.convert(mode) if mode else picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or no picture"
        raise InputError(f"The frame {file} cannot be read: {cause}. Get it again.") from None


def _resized(image: np.ndarray, size: int, may_grow: bool) -> np.ndarray:
    factor = size / max(image.shape[:2])
    if factor in (0, 1) or (factor > 1 and not may_grow):
        return image
    height, width = (max(1, round(side * factor)) for side in image.shape[:2])
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def camera_matrix(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def looking_ahead(pose: np.ndarray) -> np.ndarray:
    """Turn the pose of a camera that looks along -z into one with the axes right, down, ahead."""
    return pose * np.array([1, -1, -1, 1])


class History(Sequence[np.ndarray]):
    """The RGB frames in order. What a recording lacks of depth, poses and intrinsics is None."""

    # A path for each frame.
    files: Sequence[Any]

    def __len__(self) -> int:
        return len(self.files)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...

    @overload
    def __getitem__(self, index: slice) -> list[np.ndarray]: ...

    def __getitem__(self, index: int | slice) -> np.ndarray | list[np.ndarray]:
        if isinstance(index, slice):
            return [read_frame(file) for file in self.files[index]]
        return read_frame(self.files[operator.index(index)])

    def sample(self, k: int = 50, size: int = 512, strategy: str = "openeqa") -> list[np.ndarray]:
        """Return `k` frames from the first to the last, as OpenEQA's baselines choose them."""
        return sample(self.files, k, strategy, size)[0]

    @abstractmethod
    def depth(self, index: int) -> np.ndarray | None:
        """Return metres along the view axis, and 0 where they are unknown."""

    @abstractmethod
    def pose(self, index: int) -> np.ndarray | None:
        """Return the 4x4 matrix from the camera's axes (right, down, ahead) to the world's."""

    @abstractmethod
    def intrinsics(self, camera: str = "color") -> np.ndarray | None:
        """Return the 3x3 matrix of the `color` or the `depth` camera, at the frames' full size."""

    def __deepcopy__(self, memo: dict[int, Any]) -> History:
        return self

    def __repr__(self) -> str:
        return f"<a history of {len(self)} frames>"


class MissingFrames:
    """Stands for frames that are not there, so that only an agent that uses them fails."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(self._reason)

    __bool__ = __getitem__ = __index__ = __iter__ = __len__ = __str__ = _refuse

    def __repr__(self) -> str:
        return "<frames that are not there>"
