"""What a nodeset offers to `score` and `export`."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Sequence

from .judge import Answered, Judge


@dataclass
class ScoredPredictions:
    """A predictions file's metrics."""

    # The metrics of each episode, by its id.
    episodes: dict[str, dict[str, float]]
    split_size: int
    # Whose rules were followed, where evaluators differ.
    convention: str = ""
    warnings: list[str] = field(default_factory=list)
    # The scene of each episode, by its id. The intervals allow for episodes that share one.
    scenes: dict[str, str] = field(default_factory=dict)
    # Each episode's groups, such as {"category": "counting"}, by which the score is also given.
    groups: dict[str, dict[str, str]] = field(default_factory=dict)
    # Open answers, by their episodes' ids, and the judge that adds to their metrics.
    answers: dict[str, Answered] = field(default_factory=dict)
    judge: Judge | None = None


class Benchmark(Protocol):
    """A dataset whose predictions files can be scored, and whose leaderboard takes a file."""

    @property
    def name(self) -> str: ...

    @property
    def submission_suffix(self) -> str: ...

    def is_called(self, name: str) -> bool: ...

    def score(
        self, file: Path, split: str, data: Path | None, convention: str | None, subset: bool
    ) -> ScoredPredictions: ...

    def was_played_in(self, episode_folder: Path) -> bool: ...

    def is_partial(self, split: str) -> bool:
        """Say whether this split is only a part of what the leaderboard asks for."""

    def submission(self, episode_folders: Sequence[Path], file_name: str) -> str:
        """Return the text of the file to submit."""
