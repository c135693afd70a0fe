"""OpenEQA's recorded histories: finding their folders, and reading their files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from agentcanvas_flows.nodes import InputError, data_dir

from ..._openeqa import find_file, find_questions
from ..._openeqa.questions import QUESTIONS_FILE
from .history import History, camera_matrix, looking_ahead, read_picture

# AgentCanvas names OpenEQA's folder by it.
FOLDER_VARIABLE = "OPENEQA_DATA_DIR"
# OpenEQA's name for the folder of histories, and AgentCanvas's.
_LAYOUTS = ("frames", "episodes")
_FRAME = re.compile(r"([0-9]+)-rgb\.png", re.IGNORECASE)
_DEPTH_UNIT_M = {"hm3d": 10 / 65535, "scannet": 0.001}
_MOST_NAMED = 200


def data_folders() -> list[Path]:
    """Return the folders that the user named for the data, the first choice first."""
    named = os.environ.get(FOLDER_VARIABLE)
    return [folder for folder in (data_dir(), named and Path(named).expanduser()) if folder]


def questions_file() -> Path:
    folders = data_folders()
    found = next(filter(None, (find_file(QUESTIONS_FILE, folder) for folder in folders)), None)
    try:
        return found or find_questions(folders[-1] if folders else None)
    except InputError as error:
        raise InputError(f"{error} To play without it, add --dataset generated.") from None


class Recordings:
    """The histories that belong to a file of questions."""

    def __init__(self, questions: Path) -> None:
        self._roots = list(dict.fromkeys([questions.parent, *data_folders()]))

    def open(self, name: str, source: str) -> RecordedHistory | None:
        """Return the history, or None if no folder has a frame of it."""
        path = PurePosixPath(name)
        if not path.parts or path.is_absolute() or ".." in path.parts:
            raise InputError(f"A question's episode_history is {name!r:.80}; name a folder.")
        for folder in (root / layout / name for root in self._roots for layout in _LAYOUTS):
            if (history := RecordedHistory(folder.absolute(), source)).files:
                return history
        return None

    def explain(self, missing: Iterable[str]) -> str:
        names = sorted(missing)
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return (
            f"OpenEQA's frames are missing for {len(names):,} of the histories: "
            f"{', '.join(names[:_MOST_NAMED])}{more}. Put each one's <number>-rgb.png files in "
            f"{self._roots[0] / _LAYOUTS[0]}/<history>/. The splits hm3d and scannet each need "
            "only their own."
        )


class RecordedHistory(History):
    def __init__(self, folder: Path, source: str) -> None:
        self._source = source
        try:
            self._paths = {path.name.lower(): path for path in folder.iterdir()}
        except (FileNotFoundError, NotADirectoryError):
            self._paths = {}
        except OSError as error:
            raise InputError(f"{folder} cannot be read: {error.strerror}.") from None
        found = (match[1] for match in map(_FRAME.fullmatch, self._paths) if match)
        self._numbers = sorted(found, key=lambda number: (int(number), number))
        self.files = [str(self._paths[f"{number}-rgb.png"]) for number in self._numbers]

    def depth(self, index: int) -> np.ndarray | None:
        if (file := self._paths.get(f"{self._numbers[index]}-depth.png")) is None:
            return None
        if self._source not in _DEPTH_UNIT_M:
            raise InputError(f"The unit of {file} is unknown: it is neither HM3D's nor ScanNet's.")
        values = read_picture(file)
        if values.ndim != 2 or values.itemsize == 1:
            raise InputError(f"{file} is no 16-bit depth picture. Get it again.")
        return (values * _DEPTH_UNIT_M[self._source]).astype(np.float32)

    def pose(self, index: int) -> np.ndarray | None:
        pose = self._matrix(f"{self._numbers[index]}.txt")
        return looking_ahead(pose) if pose is not None and self._source == "hm3d" else pose

    def intrinsics(self, camera: str = "color") -> np.ndarray | None:
        if camera not in ("color", "depth"):
            raise InputError(f"There is no camera {camera!r:.40}; use color or depth.")
        if (stated := self._matrix(f"intrinsic_{camera}.txt")) is None:
            return None
        # HM3D's pixels are square, but its files have a miscalculated vertical focal length.
        fy = stated[0, 0] if self._source == "hm3d" else stated[1, 1]
        return camera_matrix(stated[0, 0], fy, stated[0, 2], stated[1, 2])

    def _matrix(self, name: str) -> np.ndarray | None:
        """Return a file's 4x4 matrix. A pose that the scanner lost is stored as infinite."""
        if (file := self._paths.get(name)) is None:
            return None
        try:
            matrix = np.array(file.read_text(encoding="utf-8-sig").split(), float).reshape(4, 4)
        except (OSError, ValueError):
            raise InputError(f"{file} cannot be read as a 4x4 matrix. Get it again.") from None
        return matrix if np.isfinite(matrix).all() else None
