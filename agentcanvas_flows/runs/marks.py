"""The marks that judges gave to answers. Each is stored as it arrives, and none is overwritten."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ..keys import masked
from .folder import DamagedRecordError, read_record, write_record
from .hashes import content_hash
from .results import Agreement, EpisodeResult, JudgeRecord, JudgeSummary
from .statistics import mean

FOLDER = "marks"
# What stands for the judge among a run's scorers, and among an episode's explanations.
JUDGE = "judge"
_JUDGES_FILE = "judges.json"


class Mark(BaseModel):
    """What one judge made of one answer: a line of that judge's file."""

    format: int = 1
    key: str
    # A hash of the answer with its episode. The mark holds for nothing else.
    of: str
    prompt_hash: str = ""
    # None if there was no answer, or with an `error`.
    mark: float | None = None
    reply: str = ""
    metrics: dict[str, float] = {}
    error: str | None = None
    # The model that replied, as its server names it.
    model: str = ""
    usage: dict[str, float] = {}


class Judges(BaseModel):
    format: int = 1
    # The id of the one whose marks are the run's metrics.
    current: str = ""
    judges: list[JudgeRecord] = []


def stamp_of(result: EpisodeResult) -> str:
    return content_hash([result.answer, result.content_hash, result.metrics])


class MarkBook:
    """The folder of a run's marks, or of a results file's. Only one process may write to it."""

    def __init__(self, owner: Path) -> None:
        self.path = owner / FOLDER
        self._listed = Judges()
        # If the list is lost, judging again finds the marks by their judge's id.
        with suppress(FileNotFoundError, DamagedRecordError):
            self._listed = read_record(self.path / _JUDGES_FILE, Judges)

    @property
    def judges(self) -> list[JudgeRecord]:
        return self._listed.judges

    @property
    def current(self) -> JudgeRecord | None:
        return next((j for j in self.judges if j.judge_id == self._listed.current), None)

    def enrol(self, judge: JudgeRecord, as_current: bool) -> None:
        by_id = {each.judge_id: each for each in (*self.judges, judge)}
        current = judge.judge_id if as_current or not self.current else self._listed.current
        self._listed = Judges(current=current, judges=list(by_id.values()))
        self.path.mkdir(parents=True, exist_ok=True)
        write_record(self.path / _JUDGES_FILE, self._listed)

    def add(self, judge: JudgeRecord, marks: Iterable[Mark]) -> None:
        # Each begins a line, since a kill may have left the one before it unfinished.
        lines = "".join("\n" + masked(mark.model_dump_json()) for mark in marks)
        with self._file(judge).open("ab", buffering=0) as file:
            file.write(lines.encode())

    def sync(self, judge: JudgeRecord) -> None:
        with self._file(judge).open("ab") as file:
            os.fsync(file.fileno())

    def history(self, judge: JudgeRecord) -> list[Mark]:
        """Return all that the judge ever gave, oldest first."""
        marks, file = [], self._file(judge)
        for line in filter(None, file.read_bytes().split(b"\n") if file.exists() else ()):
            with suppress(ValidationError):
                marks.append(Mark.model_validate_json(line))
        return marks

    def marks(self, judge: JudgeRecord, stamps: Mapping[str, str]) -> dict[str, Mark]:
        """Return the judge's latest word on each of these answers, by key."""
        own = [mark for mark in self.history(judge) if stamps.get(mark.key) == mark.of]
        latest = {mark.key: mark for mark in own}
        # A name such as "gpt-4-turbo" may come to mean another model. Marks must not be mixed.
        model = next((mark.model for mark in reversed(own) if mark.model and not mark.error), "")
        for key, mark in latest.items():
            if mark.model not in ("", model) and not mark.error:
                error = f"it was marked by {mark.model}, and the profile now reaches {model}."
                latest[key] = mark.model_copy(update={"error": error, "metrics": {}, "mark": None})
        return latest

    def usage(self, judge: JudgeRecord) -> Counter[str]:
        usage: Counter[str] = Counter()
        for mark in self.history(judge):
            usage.update(mark.usage)
        return usage

    def summaries(self, stamps: Mapping[str, str], failed: int = 0) -> list[JudgeSummary]:
        """Return each judge's score for these answers and `failed` episodes, the current first."""
        judges = sorted(self.judges, key=lambda judge: judge != self.current)
        every = [
            {key: mark for key, mark in self.marks(judge, stamps).items() if not mark.error}
            for judge in judges
        ]
        summaries = []
        for judge, marks in zip(judges, every, strict=True):
            main, is_current = judge.metrics[0], judge == self.current
            values = [mark.metrics.get(main.name) for mark in marks.values()]
            values += [main.on_failure] * failed
            given = [value for value in values if value is not None]
            summaries.append(
                JudgeSummary(
                    **dict(judge),
                    is_current=is_current,
                    mean=mean(given) if given and len(given) == len(stamps) + failed else None,
                    unscored=len(stamps) - len(marks),
                    answered_by=sorted({mark.model for mark in marks.values()} - {""}),
                    usage=dict(self.usage(judge)),
                    agreement=None if is_current else _agreement(every[0], marks),
                )
            )
        return summaries

    def take_over(self, other: MarkBook) -> None:
        """Add the judges and the marks of another part of the same run."""
        for judge in sorted(other.judges, key=lambda judge: judge != other.current):
            self.enrol(judge, as_current=False)
            self.add(judge, other.history(judge))

    def _file(self, judge: JudgeRecord) -> Path:
        return self.path / f"{judge.judge_id}.jsonl"


def _agreement(first: Mapping[str, Mark], second: Mapping[str, Mark]) -> Agreement | None:
    """Compare the answers that both marked. Unanswered questions would agree for nothing."""
    pairs = ((mark.mark, second[key].mark) for key, mark in first.items() if key in second)
    gaps = [abs(a - b) for a, b in pairs if a is not None and b is not None]
    return Agreement(n=len(gaps), same=gaps.count(0), mean_gap=mean(gaps)) if gaps else None
