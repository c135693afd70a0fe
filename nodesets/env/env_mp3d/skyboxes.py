"""Finding and reading Matterport3D's skybox images."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from agentcanvas_flows.nodes import InputError

_SCAN_FOLDERS = ("v1/scans", "scans", "mp3d/v1/scans", "data/v1/scans")
_DEPTH_UNIT_M = 0.00025
SOURCE = (
    "Download them with `download_mp.py --type matterport_skybox_images` "
    "(https://niessner.github.io/Matterport/) and unzip them there."
)


class Skyboxes:
    """Those of one scan."""

    def __init__(self, scan: str, data: Path) -> None:
        folders = [data / name / scan / "matterport_skybox_images" for name in _SCAN_FOLDERS]
        self.folder = next((folder for folder in folders if folder.is_dir()), folders[0])

    def missing(self, viewpoints: Iterable[str]) -> list[str]:
        return [viewpoint for viewpoint in viewpoints if not self._files(viewpoint)]

    def colour(self, viewpoint: str) -> np.ndarray:
        """6 x N x N x 3 bytes."""
        files = self._files(viewpoint)
        if not files:
            raise InputError(
                f"{self.folder} has neither {viewpoint}_skybox_small.jpg nor the six "
                f"{viewpoint}_skybox<n>_sami.jpg. {SOURCE}"
            )
        return _cube(files, "RGB")

    def ranges_m(self, viewpoint: str) -> np.ndarray | None:
        """6 x N x N distances to the camera, if the viewpoint has a depth skybox."""
        file = self.folder / f"{viewpoint}_skybox_depth_small.png"
        return _cube([file], "F") * np.float32(_DEPTH_UNIT_M) if file.is_file() else None

    def _files(self, viewpoint: str) -> list[Path]:
        strip = [self.folder / f"{viewpoint}_skybox_small.jpg"]
        faces = [self.folder / f"{viewpoint}_skybox{face}_sami.jpg" for face in range(6)]
        return next((files for files in (strip, faces) if all(map(Path.is_file, files))), [])


def _cube(files: list[Path], mode: str) -> np.ndarray:
    images = [_read(file, mode) for file in files]
    faces = np.array_split(images[0], 6, axis=1) if len(images) == 1 else images
    size = len(faces[0])
    if size < 2 or any(face.shape[:2] != (size, size) for face in faces):
        raise InputError(f"The skybox {files[0]} does not have six equal square faces. {SOURCE}")
    return np.stack(faces)


def _read(file: Path, mode: str) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(file) as image:
            return np.asarray(image if image.mode == mode else image.convert(mode))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The skybox {file} cannot be read: {error}. {SOURCE}") from error
