"""env_mp3d's panorama beside that of release 0.1, whose code comes from the git history."""

from __future__ import annotations

import asyncio
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from agentcanvas_flows.nodesets.env.env_mp3d import MP3DNodeSet, cubemap, observations
from agentcanvas_flows.nodesets.env.env_mp3d.annotations import Annotations
from agentcanvas_flows.nodesets.env.env_mp3d.skyboxes import Skyboxes
from agentcanvas_flows.paths import using_data
from tests.nodesets.envs import begin
from tests.nodesets.vln import toy

from .measuring import TESTS, best_times, verdict

RELEASE = "e80289b"
# A camera that stands upright, a little askew, as real ones do.
ROTATION = Rotation.from_euler("xz", [-88, 50], degrees=True).as_matrix()


def released_cubemap() -> ModuleType:
    command = ["git", "show", f"{RELEASE}:nodesets/env/env_mp3d/cubemap.py"]
    module = sys.modules["released_cubemap"] = ModuleType("released_cubemap")
    exec(subprocess.check_output(command, cwd=TESTS), vars(module))
    return module


def picture(width: int, height: int, seed: int) -> Image.Image:
    """Coarse shapes under fine grain, so that its JPEG is about as large as a photograph's."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 235, (height // 16, width // 16, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray((smooth + rng.integers(-12, 12, (height, width, 1))).astype(np.uint8))


def write_original(folder: Path) -> None:
    for face in range(6):
        picture(1024, 1024, face).save(folder / f"a_skybox{face}_sami.jpg")


def write_small(folder: Path) -> None:
    picture(6 * 512, 512, 0).save(folder / "a_skybox_small.jpg")


def write_depth(folder: Path) -> None:
    ranges = np.asarray(picture(6 * 512, 512, 1))[..., 0].astype(np.uint16) * 60
    Image.fromarray(ranges).save(folder / "a_skybox_depth_small.png")


def panorama(node: observations.ObservePanorama, module: ModuleType) -> dict[str, Any]:
    with (
        mock.patch.multiple(observations, Camera=module.Camera, View=module.View),
        mock.patch.object(Annotations, "rotation", lambda *_: ROTATION),
    ):
        return asyncio.run(node.forward({}, None))


def main() -> None:
    modules = {"ours": cubemap, "released": released_cubemap()}
    with tempfile.TemporaryDirectory() as temporary, using_data(temporary):
        folder = Skyboxes(toy.SCAN, toy.write_toy_data(Path(temporary))).folder
        folder.mkdir(parents=True)
        node = observations.ObservePanorama(begin(MP3DNodeSet(), "val_unseen", 0, "R2R"))
        node.config = {}
        # Each adds its files to those before, and the small skybox is preferred.
        for title, write in (
            ("Six faces of 1,024 px", write_original),
            ("One strip of 512 px", write_small),
            ("The strip, with depth", write_depth),
        ):
            write(folder)
            work = {name: partial(panorama, node, module) for name, module in modules.items()}
            pairs = zip(*(run()["views"] for run in work.values()), strict=True)
            gap = max(np.abs(ours.astype(int) - theirs).max() for ours, theirs in pairs)
            best = best_times(work, 3)
            speed = best["released"] / best["ours"]
            print(
                f"{title}: {best['ours']:.2f} CPU s, {speed:.1f} times the speed of {RELEASE} "
                f"(target 10): {verdict(speed >= 10)}. Pixels within {gap} (target 1): "
                f"{verdict(gap <= 1)}"
            )


if __name__ == "__main__":
    main()
