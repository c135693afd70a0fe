"""Questions with open answers, and OpenEQA's files of them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import Episode, InputError, data_dir

QUESTIONS_FILE = "open-eqa-v0.json"
MAX_FILE_MB, MAX_FOLDER_DEPTH = 256, 4
_NEEDED = ("question_id", "question", "answer")
_KNOWN = (*_NEEDED, "category", "episode_history", "extra_answers")
# They hold hundreds of thousands of pictures, and none of the files that are looked for.
_FRAME_FOLDERS = ("hm3d-v0", "scannet-v0")
_GET_QUESTIONS = (
    f"Get data/{QUESTIONS_FILE} from https://github.com/facebookresearch/open-eqa and name its "
    "folder with --data."
)


@dataclass(frozen=True)
class Question:
    """A question and its true answer."""

    question_id: str
    question: str
    answer: str
    category: str = ""
    # The recording or the scene that it is about.
    history: str = ""
    # Further right answers.
    extra_answers: tuple[str, ...] = ()
    # The dataset of its scene, such as hm3d.
    source: str = ""
    # The other keys of its row.
    fields: Mapping[str, Any] = field(default_factory=dict)

    def content(self) -> dict[str, Any]:
        """Return its part of an episode's content, which the judge and the reports read."""
        own = {
            "question": self.question,
            "answer": self.answer,
            "extra_answers": list(self.extra_answers),
            "category": self.category,
            "source": self.source,
            "episode_history": self.history,
        }
        groups = {"source": self.source} if self.source else None
        episode = Episode(self.question_id, content=own)
        return episode.labelled(self.category or None, self.answer, groups=groups).content

    def episode(self, scene_id: str | None = None, **content: Any) -> Episode:
        """Return the episode that asks it, with any further content."""
        scene = self.history if scene_id is None else scene_id
        return Episode(self.question_id, scene, self.question, {**self.content(), **content})


def read_json(path: Path) -> Any:
    """Return a JSON file's data, in whichever Unicode encoding it was saved."""
    try:
        if path.stat().st_size > MAX_FILE_MB * 2**20:
            raise InputError(f"{path} is larger than {MAX_FILE_MB} MB. Is it the right file?")
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Is it the right file?") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r:.60} has two values in one object")
        found[key] = value
    return found


def read_questions(path: Path) -> list[Question]:
    """Return the questions of a file in OpenEQA's format, in its order."""
    rows = read_json(path)
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{path} must be a list of questions, each with {', '.join(_NEEDED)}.")
    found: dict[str, Question] = {}
    for number, row in enumerate(rows, 1):
        question = _question(row, f"{path}, question {number}")
        if found.setdefault(question.question_id, question) is not question:
            raise InputError(f"{path} has the id {question.question_id:.60} twice. Keep one.")
    return list(found.values())


def _question(row: Any, place: str) -> Question:
    if not isinstance(row, dict):
        raise InputError(f"{place} is {row!r:.60}; expected an object with {', '.join(_NEEDED)}.")
    for key in _NEEDED:
        if type(row.get(key)) not in (str, int, float) or not str(row[key]).strip():
            raise InputError(f"{place} needs '{key}', as text.")
    extra = row.get("extra_answers") or []
    if not isinstance(extra, list) or not all(isinstance(each, str) for each in extra):
        raise InputError(f"{place}: 'extra_answers' must be a list of texts.")
    history = str(row.get("episode_history") or "")
    # The active questions name only a scene's folder, and all of those are HM3D's.
    source = re.sub("-v0$", "", history.partition("/")[0]) if "/" in history else ""
    return Question(
        question_id=str(row["question_id"]).strip(),
        question=str(row["question"]),
        answer=str(row["answer"]),
        category=str(row.get("category") or ""),
        history=history,
        extra_answers=tuple(extra),
        source=source or ("hm3d" if history[:5].isdigit() else ""),
        fields={key: value for key, value in row.items() if key not in _KNOWN},
    )


def find_file(name: str, root: Path | None = None) -> Path | None:
    """Return the file of this name that is nearest to the top of `root`, or of the data folder."""
    root = root or data_dir()
    level = [root] if root else []
    for _ in range(MAX_FOLDER_DEPTH + 1):
        entries = [entry for folder in level for entry in _entries(folder)]
        found = [Path(e.path) for e in entries if e.name.lower() == name.lower() and e.is_file()]
        if len(found) > 1 and len({file.read_bytes() for file in found}) > 1:
            raise InputError(
                f"There are different files named {name}: {', '.join(map(str, found))}. Name the "
                "folder of one with --data."
            )
        if found:
            return found[0]
        level = [Path(e.path) for e in entries if e.is_dir() and e.name not in _FRAME_FOLDERS]
    return None


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if not e.name.startswith(".")), key=lambda e: e.name)
    except OSError:
        return []


def find_questions(root: Path | None = None) -> Path:
    """Return OpenEQA's file of questions, or raise InputError that says where to get it."""
    root = root or data_dir()
    if root is None:
        raise InputError(
            f"OpenEQA needs its questions, and no data folder is set. {_GET_QUESTIONS}"
        )
    if (file := find_file(QUESTIONS_FILE, root)) is None:
        raise InputError(f"There is no {QUESTIONS_FILE} in or below {root}. {_GET_QUESTIONS}")
    return file
