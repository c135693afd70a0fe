"""Reads HM-EQA's questions and start poses."""

from __future__ import annotations

import ast
import math
import unicodedata
from pathlib import Path
from typing import Tuple

from agentcanvas_flows.nodes import InputError

from .episode import FILLER, LETTERS, Episode
from .finding import find_table
from .tables import read_table

Start = Tuple[Tuple[float, float, float], float]
_POSE = ("init_x", "init_y", "init_z", "init_angle")


def read_episodes() -> tuple[Episode, ...]:
    """The questions in the data folder, numbered from 0 in file order."""
    columns = ("scene", "floor", "question", "choices", "answer", "label")
    questions = find_table("questions.csv", columns)
    poses = find_table("scene_init_poses.csv", ("scene_floor", *_POSE))
    starts = _read_starts(poses)
    episodes: list[Episode] = []
    for place, row in read_table(questions, columns):
        floor = _number(place, row, "floor")
        key = f"{row['scene']}_{floor:g}"
        if key not in starts:
            raise InputError(f"{place}: {poses} has no row for {key}. Add its start pose.")
        if row["answer"].upper() not in LETTERS:
            raise InputError(f"{place}: answer is {row['answer']!r:.60}; use A, B, C or D.")
        episodes.append(
            Episode(
                index=len(episodes),
                scene=row["scene"],
                floor=f"{floor:g}",
                question=row["question"],
                choices=_choices(place, row["choices"]),
                answer=row["answer"].upper(),
                label=_label(row["label"]),
                start_position=starts[key][0],
                start_yaw_rad=starts[key][1],
            )
        )
    return tuple(episodes)


def _label(cell: str) -> str:
    """One spelling for each group of questions."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(". ") or cell


def _read_starts(path: Path) -> dict[str, Start]:
    starts: dict[str, Start] = {}
    for place, row in read_table(path, ("scene_floor", *_POSE)):
        x, y, z, yaw_rad = (_number(place, row, column) for column in _POSE)
        start = ((x, y, z), yaw_rad)
        if starts.setdefault(row["scene_floor"], start) != start:
            raise InputError(f"{place} gives {row['scene_floor']} a second start. Remove one.")
    return starts


def _number(place: str, row: dict[str, str], column: str) -> float:
    # No value here reaches a thousand, so a comma can only be a decimal mark.
    try:
        value = float(row[column].replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not abs(value) < 1000:
        raise InputError(
            f"{place}: {column} is {row[column]!r:.60}; use a number between -1000 and 1000."
        )
    return value


def _choices(place: str, cell: str) -> tuple[str, ...]:
    try:
        choices = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        choices = None
    if not (
        isinstance(choices, list)
        and len(choices) == len(LETTERS)
        and all(isinstance(choice, str) for choice in choices)
        and any(choice != FILLER for choice in choices)
    ):
        raise InputError(
            f"{place}: choices is {cell!r:.200}; use a list of four texts in straight quotes, "
            f"like ['Yes', 'No', '{FILLER}', '{FILLER}']."
        )
    return tuple(choices)
