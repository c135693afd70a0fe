"""What a nodeset may offer to `score`, `export --format leaderboard` and `calibrate`."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterable, Mapping, Protocol, Sequence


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
        """Whether this split is only a part of what the leaderboard asks for."""

    def submission(self, episode_folders: Sequence[Path], file_name: str) -> str:
        """The text of the file to submit."""


@dataclass
class Replay:
    """How an episode would have ended under a stopping threshold."""

    steps: int
    answer: str
    success: bool
    truth_in_set: bool
    set_size: int


class ScoreHistory(Protocol):
    """One episode's scores at every step."""

    @property
    def steps(self) -> int: ...

    @property
    def full_steps(self) -> int:
        """The steps that the env allowed this episode; 0 if it does not say."""

    @property
    def stopped_early(self) -> bool: ...

    def replay(self, threshold: float) -> Replay: ...

    def success_after(self, steps: int) -> dict[str, bool]:
        """For each way of voting, had the episode ended there."""


class StoppingRule(Protocol):
    """A rule for stopping early, whose threshold is derived from a finished run."""

    # The node that takes the `threshold`, its usual id, and the node that logs the scores.
    node_type: str
    usual_node_id: str
    scores_from: str

    def read(self, firing: dict[str, Any], metrics: Mapping[str, float]) -> ScoreHistory:
        """From the last logged firing of `scores_from`, and the episode's metrics."""

    def episodes_needed(self, error_rate: float) -> int: ...

    def thresholds(self, histories: Sequence[Any], error_rates: Iterable[float]) -> list[float]: ...
