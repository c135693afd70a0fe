"""What scorers and judges added to a run. It is kept apart from the episodes' own records."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from ..errors import InputError
from ..nodes.scorer import Score
from .folder import RunFolder, out_option, read_record
from .marks import JUDGE, Mark, MarkBook, stamp_of
from .numerals import counted
from .results import EpisodeResult, JudgeSummary, Rescored

FOLDER = "rescores"


@dataclass
class EpisodeScore(Score):
    # Of the attempt that was scored. A lost episode is played again under the same key.
    elapsed_sec: float = field(kw_only=True)


class RescoreFile(BaseModel):
    # Format 1 held only numbers, and held them for every completed episode.
    format: int = 2
    about: Rescored
    created_at: str
    # The text of the function's file, and of the files beside it that it imports.
    sources: dict[str, str]
    episodes: dict[str, EpisodeScore]

    def score_of(self, result: EpisodeResult) -> EpisodeScore | None:
        """Return the score of this very attempt, or None if it was played since."""
        score = self.episodes.get(result.key)
        return score if score and score.elapsed_sec == result.elapsed_sec else None


class Rescores:
    """A run's results with what its scorers added, those scorers, and warnings."""

    def __init__(self, folder: RunFolder, results: list[EpisodeResult]) -> None:
        self.results = results
        self.applied: list[Rescored] = []
        self.unscored: set[str] = set()
        self.warnings: list[str] = []
        self.judges: list[JudgeSummary] = []
        # The episodes that lack their judge's mark, and what to do about them.
        self.unjudged, self.judge_error = 0, ""
        self._apply_judges(folder)
        self._note_graphs_judge(folder)
        for path in sorted(folder.path.glob(f"{FOLDER}/*.json")):
            try:
                self._apply(read_record(path, RescoreFile))
            except InputError as error:
                self.warnings.append(f"{error}. Its metrics are left out.")

    def _apply_judges(self, folder: RunFolder) -> None:
        book = MarkBook(folder.path)
        current = book.current
        if not (declared := current.metrics if current else folder.spec.judged):
            return
        stamps = {r.key: stamp_of(r) for r in self.results if r.status == "completed"}
        self.judges = book.summaries(stamps, len(folder.spec.episodes) - len(stamps))
        every = [book.marks(judge, stamps) for judge in self.judges]
        marks, names = every[0] if current else {}, [metric.name for metric in declared]
        lacking = [key for key in stamps if key not in marks or marks[key].error]
        self.unscored.update(lacking)
        self.unjudged = len(lacking)
        about = Rescored(
            function=JUDGE,
            metrics=names,
            rates=[],
            declared=declared,
            source_hash=current.judge_id if current else "",
            unscored=len(lacking),
        )
        self.applied.append(about)
        if current and self.judges[0].usage.get("dropped_temperature"):
            self.warnings.append(
                "The judge's model refuses a temperature, so it did not use the recorded one. To "
                'record that, put "omit": ["temperature"] in its profile and judge again.'
            )
        if lacking:
            failed = (r for r in self.results if r.key in marks and marks[r.key].error)
            cause = next((f" Episode {r.episode_index}: {marks[r.key].error}" for r in failed), "")
            profile = shlex.quote(current.profile) if current else "PROFILE"
            self.judge_error = (
                f"{'The judge left' if current else 'No judge was named, which leaves'} "
                f"{counted(len(lacking), 'episode')} unscored, so there is no {names[0]} yet."
                f"{cause}\nThe answers are kept. {_to_judge(folder, profile)}"
            )
        self.results = [
            self._with_marks(result, names, [each.get(result.key) for each in every])
            for result in self.results
        ]

    def _note_graphs_judge(self, folder: RunFolder) -> None:
        names = folder.spec.judged_in_graph
        completed = (result for result in self.results if result.status == "completed")
        if not (lacking := [r.key for r in completed if not r.metrics.keys() >= {*names}]):
            return
        said = f"The graph's own judge left {counted(len(lacking), 'episode')} unscored"
        about = Rescored(function="the graph's own judge", metrics=names, rates=[], source_hash="")
        about.unscored = len(lacking)
        self.applied.append(about)
        if self.judges or folder.spec.judged:
            self.warnings.append(f"{said}, so {names[0]} has no mean.")
        else:
            self.unscored.update(lacking)
            self.unjudged = len(lacking)
            self.judge_error = f"{said}.\nThe answers are kept. {_to_judge(folder, 'PROFILE')}"

    def _with_marks(
        self, result: EpisodeResult, names: Sequence[str], marks: Sequence[Mark | None]
    ) -> EpisodeResult:
        # No node may give a number in the judge's place.
        metrics = {name: value for name, value in result.metrics.items() if name not in names}
        explanations = dict(result.explanations)
        for judge, mark in zip(self.judges, marks, strict=True):
            if mark and judge.is_current:
                metrics = mark.metrics | metrics
            if mark and (said := mark.reply or mark.error):
                name = JUDGE if judge.is_current else f"other {JUDGE} {judge.profile}"
                explanations[name + f" {judge.judge_id}" * (name in explanations)] = said
        return result.model_copy(update={"metrics": metrics, "explanations": explanations})

    def _apply(self, rescore: RescoreFile) -> None:
        name = rescore.about.function
        completed = [result for result in self.results if result.status == "completed"]
        scores = {r.key: score for r in completed if (score := rescore.score_of(r))}
        if len(scores) < len(completed):
            self.warnings.append(
                f"The metrics of {name} are left out, because episodes were played since. "
                "Run `agentcanvas rescore` again."
            )
            return
        if failed := [r for r in completed if scores[r.key].error is not None]:
            self.warnings.append(
                f"{name} left {counted(len(failed), 'episode')} unscored, so its metrics have no "
                f"mean until you rescore. Episode {failed[0].episode_index}: "
                f"{scores[failed[0].key].error}"
            )
        self.unscored.update(result.key for result in failed)
        self.applied.append(rescore.about)
        self.results = [
            _with_score(r, name, scores[r.key]) if r.key in scores else r for r in self.results
        ]


def _to_judge(folder: RunFolder, profile: str) -> str:
    is_listed = folder.path.parent.name == "eval_runs"
    run = folder.run_id if is_listed else shlex.quote(str(folder.path))
    out = out_option(folder.path.parents[1]) if is_listed else ""
    return f"To mark them, playing nothing: agentcanvas rescore {run} --judge {profile}{out}"


def _with_score(result: EpisodeResult, scorer: str, score: Score) -> EpisodeResult:
    added = {"metrics": score.metrics | result.metrics, "labels": score.labels | result.labels}
    explained = {scorer: score.explanation} if score.explanation else {}
    return result.model_copy(update=added | {"explanations": result.explanations | explained})
