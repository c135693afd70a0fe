"""The questions and their starts: 3D-Mem's files, and the generated splits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError, data_dir

from ..._houses import House, generate_questions
from ..._openeqa import Question, find_file, read_json, read_questions

QUESTIONS_FILE, LENGTHS_FILE = "aeqa_questions-184.json", "gt_path_length.json"
MOVES, GENERATED_MOVES = 50, 10
# The sine of half the tilt that a start's rotation may have, which is about a degree.
_MAX_TILT = 0.01
_SOURCES = {
    QUESTIONS_FILE: "the data folder of https://github.com/UMass-Embodied-AGI/3D-Mem",
    LENGTHS_FILE: "https://github.com/yyuncong/3D-Mem-AEQA-Eval",
}


@dataclass(frozen=True)
class Task:
    """A question, and where it is asked."""

    question: Question
    start_position: tuple[float, ...]  # Habitat's frame
    start_yaw_rad: float
    moves: int
    # A scanned scene has the length against which a path is measured, and a generated one a house.
    reference_m: float | None = None
    house: House | None = None

    def describe(self) -> dict[str, Any]:
        """Return what defines the episode, as JSON data."""
        asked = self.question
        own: dict[str, Any] = {"gt_path_length": self.reference_m}
        return {
            "episode_id": asked.question_id,
            "scene_id": asked.history,
            "instruction": asked.question,
            **asked.content(),
            "start_position": list(self.start_position),
            "start_yaw_rad": self.start_yaw_rad,
            "num_step": self.moves,
            **(own if self.house is None else {"layout_hash": self.house.content_hash()}),
        }


def generated_tasks(split: str) -> list[Task]:
    tasks = []
    for each in generate_questions(split):
        name, (x, y, yaw_rad) = each.question_id, each.start
        asked = Question(
            name, each.question, each.answer, each.category, name, each.extra_answers, "generated"
        )
        tasks.append(Task(asked, (x, 0.0, -y), yaw_rad, GENERATED_MOVES, house=each.house))
    return tasks


def read_tasks() -> list[Task]:
    """Return the questions in the data folder, in their file's order."""
    questions, lengths_file = _find(QUESTIONS_FILE), _find(LENGTHS_FILE)
    lengths = read_json(lengths_file)
    if not isinstance(lengths, dict):
        raise InputError(f"{lengths_file} must be an object of metres by question id.")
    tasks = []
    for asked in read_questions(questions):
        place = f"{questions}, question {asked.question_id:.60}"
        if not asked.history:
            raise InputError(f"{place} needs 'episode_history', the name of its scene's folder.")
        length: Any = lengths.get(asked.question_id)
        if not (_is_number(length) and length > 0):
            raise InputError(
                f"{lengths_file} has {length!r:.60} for question {asked.question_id:.60}. "
                "Give its path's length, in metres above 0."
            )
        position = _numbers(asked, "position", "[x, y, z]", place)
        tasks.append(Task(asked, position, _yaw_rad(asked, place), MOVES, float(length)))
    return tasks


def _find(name: str) -> Path:
    root = data_dir()
    if root is not None and (file := find_file(name, root)) is not None:
        return file
    fault = f"There is no {name} in or below {root}" if root else "No data folder is set"
    raise InputError(
        f"{fault}. Split 'val' is active OpenEQA: get {name} from {_SOURCES[name]} and name its "
        "folder with --data, or use --split demo, which needs no files."
    )


def _yaw_rad(asked: Question, place: str) -> float:
    w, x, y, z = _numbers(asked, "rotation", "[w, x, y, z]", place)
    # A turn that was saved in Habitat's usual order, [x, y, z, w], is read here as a tilt.
    if math.hypot(x, z) > _MAX_TILT or abs(math.hypot(w, y) - 1) > _MAX_TILT:
        raise InputError(
            f"{place}: 'rotation' is {[w, x, y, z]}, which is no turn about the upright axis. "
            "Give a unit quaternion as [w, x, y, z]."
        )
    return 2 * math.atan2(y, w)


def _numbers(asked: Question, key: str, form: str, place: str) -> tuple[float, ...]:
    values = asked.fields.get(key)
    fits = isinstance(values, list) and len(values) == len(form.split())
    if not (isinstance(values, list) and fits and all(map(_is_number, values))):
        raise InputError(f"{place}: '{key}' is {values!r:.80}; give the numbers {form}.")
    return tuple(map(float, values))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e6
