"""The history of a generated house: a tour of its rooms, rendered when a frame is read."""

from __future__ import annotations

import math
import tempfile
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..._envs.stage import Stage
from ..._houses import House, HouseQuestion
from ..._simulator import Camera, Pose
from .history import History, camera_matrix, looking_ahead

CAMERA = Camera(640, 480, 90.0)
_EYE_HEIGHT_M, _TILT_RAD, _VIEWS_IN_A_ROOM = 1.5, math.radians(-20), 6
# The simulator draws one frame at a time, and an agent may read frames from several threads.
_RENDERING = threading.Lock()


def tour_poses(house: House, start: tuple[float, float, float]) -> list[Pose]:
    """Return a view from each doorway that leads to a new room, and a full turn in each room.

    The tour does not depend on the question, so it gives nothing away.
    """
    x, y, start_yaw_rad = start
    first = min(range(len(house.rooms)), key=lambda i: house.rooms[i].floor.distance_m(x, y))
    seen: set[int] = set()

    def visit(room: int, yaw_rad: float) -> Iterator[tuple[float, float, float]]:
        seen.add(room)
        for view in range(_VIEWS_IN_A_ROOM):
            yield *house.rooms[room].floor.center, yaw_rad + view * math.tau / _VIEWS_IN_A_ROOM
        for doorway in house.doorways:
            if room in doorway.rooms and (beyond := sum(doorway.rooms) - room) not in seen:
                door, centre = doorway.floor.center, house.rooms[beyond].floor.center
                bearing_rad = math.atan2(door[0] - centre[0], centre[1] - door[1])
                yield *door, bearing_rad
                yield from visit(beyond, bearing_rad)

    views = visit(first, start_yaw_rad)
    return [Pose.from_angles((x, _EYE_HEIGHT_M, -y), yaw, _TILT_RAD) for x, y, yaw in views]


class Tour(History):
    def __init__(self, stage: Stage, question: HouseQuestion) -> None:
        self._stage, self._question = stage, question
        self._poses = tour_poses(question.house, question.start)
        self.files = [TourFrame(self, index) for index in range(len(self._poses))]

    def render(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        with _RENDERING:
            simulator = self._stage.load(self._question.question_id, self._question.house)
            return simulator.render(CAMERA, self._poses[index])

    def depth(self, index: int) -> np.ndarray:
        return self.render(index)[1]

    def pose(self, index: int) -> np.ndarray:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = self._poses[index].rotation(), self._poses[index].position
        return looking_ahead(pose)

    def intrinsics(self, camera: str = "color") -> np.ndarray:
        return camera_matrix(CAMERA.focal_px, CAMERA.focal_px, CAMERA.width / 2, CAMERA.height / 2)

    def save(self, index: int) -> str:
        """Return the path of a file that holds the frame, until the tour is closed."""
        file = Path(self._folder.name, f"{index:05d}-rgb.png")
        if not file.exists():
            Image.fromarray(self.render(index)[0]).save(file, compress_level=1)
        return str(file)

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory(prefix="agentcanvas-tour-")
        # So that no run takes these files for its inputs.
        Path(folder.name, "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55")
        return folder

    def close(self) -> None:
        if folder := vars(self).pop("_folder", None):
            folder.cleanup()


class TourFrame:
    """The path of a frame. Its file is written only when something asks for the path."""

    def __init__(self, tour: Tour, index: int) -> None:
        self._tour, self._index = tour, index

    def __fspath__(self) -> str:
        return self._tour.save(self._index)

    __str__ = __fspath__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._tour.render(self._index)[0], dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> TourFrame:
        return self

    def __repr__(self) -> str:
        return f"<frame {self._index} of the tour>"
