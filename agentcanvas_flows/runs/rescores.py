"""Metrics that `rescore` has added to a run. They are kept apart from the episodes' own."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel

from ..errors import InputError
from .records import read_record
from .results import FORMAT, EpisodeResult, Rescored

FOLDER = "rescores"


class EpisodeScores(BaseModel):
    # Of the attempt that was scored. A lost episode is played again under the same key.
    elapsed_sec: float
    metrics: dict[str, float]


class RescoreFile(BaseModel):
    format: int = FORMAT
    about: Rescored
    created_at: str
    # The text of the function's file, and of the files beside it that it imports.
    sources: dict[str, str]
    episodes: dict[str, EpisodeScores]


def with_rescores(
    run_dir: Path, results: list[EpisodeResult]
) -> tuple[list[EpisodeResult], list[Rescored], list[str]]:
    """The results with the added metrics, what added them, and warnings."""
    applied, warnings = [], []
    for path in sorted(run_dir.glob(f"{FOLDER}/*.json")):
        try:
            rescore = read_record(path, RescoreFile)
        except InputError as error:
            warnings.append(f"{error}. Its metrics are left out.")
            continue
        completed = {r.key: r.elapsed_sec for r in results if r.status == "completed"}
        scored = {key: scores.elapsed_sec for key, scores in rescore.episodes.items()}
        if not completed.items() <= scored.items():
            warnings.append(
                f"The metrics of {rescore.about.function} are left out, because episodes were "
                "played since. Run `agentcanvas rescore` again."
            )
            continue
        applied.append(rescore.about)
        results = [
            r.model_copy(update={"metrics": rescore.episodes[r.key].metrics | r.metrics})
            if r.key in completed
            else r
            for r in results
        ]
    return results, applied, warnings
