"""Finds the HM-EQA files."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from agentcanvas_flows.nodes import InputError, data_dir

from ..._visiting.scenes import walk_folders
from .tables import has_columns

logger = logging.getLogger(__name__)

MAX_TABLES = 50
_TABLES = (".csv", ".tsv")
_GET_QUESTIONS = (
    "Get questions.csv and scene_init_poses.csv from the data folder of "
    "https://github.com/Stanford-ILIAD/explore-eqa and name their folder with --data, "
    "or use --split demo, which needs no files."
)


def find_table(name: str, columns: Sequence[str]) -> Path:
    """The file of this name, or else the one table that has these columns."""
    root = _data_folder()
    found: list[Path] = []
    others: list[Path] = []
    for folder, files in walk_folders(root):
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


def _data_folder() -> Path:
    root = data_dir()
    if root is None:
        raise InputError(f"Split 'val' is HM-EQA, and no data folder is set. {_GET_QUESTIONS}")
    if not root.is_dir():
        raise InputError(f"The data folder {root} is not a folder. {_GET_QUESTIONS}")
    return root
