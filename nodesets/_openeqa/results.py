"""OpenEQA's results files: what `agentcanvas score openeqa` reads, and `export` writes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    Answered,
    InputError,
    ScoredPredictions,
    save_answer,
    suggest,
)

from .marking import PROMPT_FILES, open_answer_judge
from .questions import Question, find_file, find_questions, read_json, read_questions

_ACTIVE_IDS = "open-eqa-v0-184-questions.json"
_ENTRY = '{"question_id": ..., "answer": ...}'


class OpenEqa:
    """The benchmark, whose answers a judge marks."""

    name = "openeqa"
    submission_suffix = ".json"
    default_split = "all"

    def is_called(self, name: str) -> bool:
        return name.lower().replace("-", "").replace("_", "") == self.name

    def score(
        self, file: Path, split: str, data: Path | None, convention: str | None, subset: bool
    ) -> ScoredPredictions:
        return self.score_files([file], split, data, convention, subset)

    def score_files(
        self,
        files: Sequence[Path],
        split: str,
        data: Path | None,
        convention: str | None,
        subset: bool,
    ) -> ScoredPredictions:
        """Return the files' answers, with the judge that is to mark them."""
        if convention:
            raise InputError("openeqa takes no --convention: its judge is its convention.")
        questions, answers = _questions_of(split, data), _answers_in(files)
        _check_ids(answers, questions, f"the split {split}", subset, ", ".join(map(str, files)))
        judge, asked = (
            open_answer_judge(data=data),
            [q for q in questions if q.question_id in answers],
        )
        warnings = []
        if judge.protocol != self.name:
            warnings.append(
                f"{' and '.join(PROMPT_FILES)} are not in the data folder, so the judge was asked "
                "in our own words. For OpenEQA's protocol, put them there."
            )
        if unanswered := sum(answer is None for answer in answers.values()):
            warnings.append(f"Answers that are null, and score 0: {unanswered:,}.")
        return ScoredPredictions(
            episodes={q.question_id: {} for q in asked},
            split_size=len(questions),
            warnings=warnings,
            scenes={q.question_id: q.history for q in asked},
            groups={q.question_id: {"category": q.category, "source": q.source} for q in asked},
            answers={q.question_id: _answered(q, answers[q.question_id]) for q in asked},
            judge=judge,
        )

    def was_played_in(self, episode_folder: Path) -> bool:
        file = episode_folder / "content.json"
        return file.is_file() and {"question", "extra_answers"} <= {*read_json(file)["content"]}

    def is_partial(self, split: str) -> bool:
        return False

    def submission(self, episode_folders: Sequence[Path], file_name: str) -> str:
        records = [read_json(folder / "episode.json") for folder in episode_folders]
        entries = [{"question_id": r["episode_id"], "answer": r.get("answer")} for r in records]
        for name, count in Counter(entry["question_id"] for entry in entries).most_common(1):
            if count > 1:
                raise InputError(f"Question {name} was played more than once.")
        return json.dumps(entries, indent=2) + "\n"


OPENEQA = OpenEqa()


def _answered(question: Question, answer: str | None) -> Answered:
    return Answered(answer, question.content(), {"answered": float(answer is not None)})


def _questions_of(split: str, data: Path | None) -> list[Question]:
    questions = read_questions(find_questions(data))
    splits = ["all", *sorted({question.source for question in questions} - {""}), "active"]
    if split.lower() not in splits:
        raise InputError(f"openeqa has no split '{split}'.{suggest(split, splits)}")
    if split.lower() != "active":
        return [each for each in questions if split.lower() in ("all", each.source)]
    if not (file := find_file(_ACTIVE_IDS, data)) or not isinstance(ids := read_json(file), list):
        raise InputError(f"The split active needs OpenEQA's list of ids, {_ACTIVE_IDS}, in --data.")
    return [each for each in questions if each.question_id in ids]


def _answers_in(files: Sequence[Path]) -> dict[str, str | None]:
    answers: dict[str, str | None] = {}
    for file in files:
        entries = read_json(file)
        if not isinstance(entries, list) or not entries:
            raise InputError(f"{file} must be a list of one or more {_ENTRY}.")
        for number, entry in enumerate(entries, 1):
            name, answer = _entry(entry, f"{file}, entry {number}")
            if name in answers:
                raise InputError(f"{file} answers question {name:.60} again. Keep one answer.")
            answers[name] = answer
    return answers


def _entry(entry: Any, place: str) -> tuple[str, str | None]:
    if not isinstance(entry, dict) or not {"question_id", "answer"} <= entry.keys():
        raise InputError(f"{place} is {entry!r:.80}; expected {_ENTRY}, with null for no answer.")
    answer = entry["answer"]
    # pandas writes a missing answer as NaN, and `true` may be a flag that was exported by mistake.
    if isinstance(answer, bool) or answer != answer:
        raise InputError(f"{place}: the answer is {json.dumps(answer)}; give a text, or null.")
    try:
        return str(entry["question_id"]).strip(), save_answer(None, answer)
    except ActionRejectedError as error:
        raise InputError(f"{place}: {error}") from None


def _check_ids(
    answers: dict[str, str | None], questions: list[Question], of: str, subset: bool, files: str
) -> None:
    known = dict.fromkeys(question.question_id for question in questions)
    if unknown := [name for name in answers if name not in known]:
        raise InputError(
            f"{files}: {len(unknown):,} of the ids are not in {of}, such as {unknown[0]!r:.60}. "
            "Check --data and --split, or remove them."
        )
    if (missing := [name for name in known if name not in answers]) and not subset:
        raise InputError(
            f"{files}: {len(missing):,} of the {len(known):,} questions of {of} are missing, such "
            f"as {missing[0]}. Give each an answer or null, or add --subset to score only the rest."
        )
