"""What `rescore` has added to a run. It is kept apart from the episodes' own records."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from ..errors import InputError
from ..nodes.scorer import Score
from .folder import read_record
from .numerals import counted
from .results import EpisodeResult, Rescored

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

    def __init__(self, run_dir: Path, results: list[EpisodeResult]) -> None:
        self.results = results
        self.applied: list[Rescored] = []
        self.unscored: set[str] = set()
        self.warnings: list[str] = []
        for path in sorted(run_dir.glob(f"{FOLDER}/*.json")):
            try:
                self._apply(read_record(path, RescoreFile))
            except InputError as error:
                self.warnings.append(f"{error}. Its metrics are left out.")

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


def _with_score(result: EpisodeResult, scorer: str, score: Score) -> EpisodeResult:
    added = {"metrics": score.metrics | result.metrics, "labels": score.labels | result.labels}
    explained = {scorer: score.explanation} if score.explanation else {}
    return result.model_copy(update=added | {"explanations": result.explanations | explained})
