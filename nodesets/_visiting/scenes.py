"""Finds HM3D's scenes by the names of their folders."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentcanvas_flows.nodes import data_dir

from .._envs.stage import FoundScenes
from .._simulator.navmesh import find_navmesh

MAX_FOLDER_DEPTH = 5
_SCENE_FOLDER = re.compile(r"\d{5}-\w+")
_GET_SCENES = (
    "Request HM3D at https://aihabitat.org/datasets/hm3d/ and unpack its 'habitat' files below "
    "the --data folder, or name their folder in AGENTCANVAS_SCENES."
)


def find_scenes(scenes: Iterable[str]) -> FoundScenes:
    named = os.environ.get("AGENTCANVAS_SCENES")
    root = Path(named).expanduser() if named else data_dir() or Path()
    wanted = set(scenes)
    candidates: list[tuple[bool, int, str, Path]] = []
    for folder, files in walk_folders(root):
        if folder.name in wanted:
            stem = folder.name.split("-", 1)[-1].lower()
            names = [f"{stem}.glb", f"{stem}.basis.glb"]
            candidates += [
                (
                    not find_navmesh(folder / file),
                    names.index(file.lower()),
                    folder.name,
                    folder / file,
                )
                for file in files
                if file.lower() in names
            ]
    # Later entries win, so a copy with a navigation mesh is preferred, and then a plain GLB.
    found = {scene: path for *_, scene, path in sorted(candidates, reverse=True)}
    missing = sorted(wanted - set(found))
    if not missing:
        return FoundScenes(found)
    return FoundScenes(
        found,
        f"{len(missing)} of {len(wanted)} scenes are missing below {root}: {', '.join(missing)}. "
        "Each is a folder of that name, like "
        f"{missing[0]}/{missing[0].split('-', 1)[-1]}.basis.glb. "
        f"{_GET_SCENES}",
    )


def walk_folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Folders and their files. Datasets are often linked in, so links are followed, once each."""
    visited = set()
    for name, below, files in os.walk(root, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        is_scene = _SCENE_FOLDER.fullmatch(folder.name) and any(".glb" in f.lower() for f in files)
        if real in visited and not is_scene:
            below.clear()
            continue
        visited.add(real)
        is_leaf = is_scene or len(folder.relative_to(root).parts) >= MAX_FOLDER_DEPTH
        below[:] = [] if is_leaf else sorted(n for n in below if not n.startswith("."))
        yield folder, files
