"""Finds the HM-EQA files, and the HM3D scenes that they name."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from agentcanvas_flows.nodes import InputError, data_dir

from ..._envs.stage import FoundScenes
from ..._simulator.navmesh import find_navmesh
from .tables import has_columns

logger = logging.getLogger(__name__)

MAX_FOLDER_DEPTH = 5
MAX_TABLES = 50
_TABLES = (".csv", ".tsv")
_SCENE_FOLDER = re.compile(r"\d{5}-\w+")
_GET_QUESTIONS = (
    "Get questions.csv and scene_init_poses.csv from the data folder of "
    "https://github.com/Stanford-ILIAD/explore-eqa and name their folder with --data, "
    "or use --split demo, which needs no files."
)
_GET_SCENES = (
    "Request HM3D at https://aihabitat.org/datasets/hm3d/ and unpack its 'habitat' files below "
    "the --data folder, or name their folder in AGENTCANVAS_SCENES."
)


def find_table(name: str, columns: Sequence[str]) -> Path:
    """The file of this name, or else the one table that has these columns."""
    root = _data_folder()
    found: list[Path] = []
    others: list[Path] = []
    for folder, files in _walk(root):
        found += [folder / file for file in files if file.lower() == name]
        others += [folder / file for file in sorted(files) if file.lower().endswith(_TABLES)]
        if found and folder == root:
            break
    if len(found) > 1:
        raise InputError(
            f"There are several {name}: {', '.join(map(str, found))}. Name the folder of one "
            "with --data, and that of the scenes in AGENTCANVAS_SCENES."
        )
    return found[0] if found else _by_columns(name, columns, root, others[:MAX_TABLES])


def _by_columns(name: str, columns: Sequence[str], root: Path, tables: list[Path]) -> Path:
    fitting = [table for table in tables if has_columns(table, columns)]
    if len(fitting) == 1:
        logger.warning("%s is read in place of %s.", fitting[0], name)
        return fitting[0]
    if fitting:
        listed = ", ".join(map(str, fitting))
        raise InputError(f"Each of these could be {name}: {listed}. Give one of them that name.")
    seen = ", ".join(table.name for table in tables[:5])
    nor = f" No table there ({seen}) has its columns: {', '.join(columns)}." if tables else ""
    raise InputError(f"There is no {name} in or below {root}.{nor} {_GET_QUESTIONS}")


def find_scenes(scenes: Iterable[str]) -> FoundScenes:
    named = os.environ.get("AGENTCANVAS_SCENES")
    root = Path(named).expanduser() if named else _data_folder()
    wanted = set(scenes)
    candidates: list[tuple[bool, int, str, Path]] = []
    for folder, files in _walk(root):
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


def _data_folder() -> Path:
    root = data_dir()
    if root is None:
        raise InputError(f"Split 'val' is HM-EQA, and no data folder is set. {_GET_QUESTIONS}")
    if not root.is_dir():
        raise InputError(f"The data folder {root} is not a folder. {_GET_QUESTIONS}")
    return root


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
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
