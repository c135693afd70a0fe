"""Metrics and scorers, and what a nodeset offers to `score`, `export` and `calibrate`."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import (
    Any,
    Callable,
    Iterable,
    Iterator,
    Literal,
    Mapping,
    Protocol,
    Sequence,
)

from ..errors import InputError, describe
from ..keys import masked
from ..llm.call_record import CallRecord, current_call_record, use_call_record
from ..llm.spending import Caps, Spending, current_spending, use_spending
from .importing import place_in_workspace

_ASYNC_WORKERS = 8
# Work that ends within this time is not worth starting processes for.
_FORK_AFTER_S = 0.5


@dataclass(frozen=True)
class Metric:
    """What a metric's numbers mean: `Metric("collisions", bounds=(0, 50), better="lower")`.

    An episode that failed counts as `on_failure`, which is the worse bound unless you give it.
    A metric with neither has no mean once an episode has failed.
    """

    name: str
    # None is an open end.
    bounds: tuple[float | None, float | None] = (None, None)
    better: Literal["higher", "lower"] | None = None
    on_failure: float | None = None
    # For tables and plots, such as "NE (m)".
    display_name: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        try:
            low, high = (
                None if end is None or math.isinf(end) else float(end) for end in self.bounds
            )
            failure = None if self.on_failure is None else float(self.on_failure)
        except (TypeError, ValueError):
            raise self._fault(
                "`bounds` is (low, high) and `on_failure` a number, or None"
            ) from None
        worst = {1: low, -1: high}.get(self.sign)
        object.__setattr__(self, "bounds", (low, high))
        object.__setattr__(self, "on_failure", worst if failure is None else failure)
        if self.better not in ("higher", "lower", None):
            raise self._fault(f"`better` is {self.better!r}; use 'higher', 'lower' or None")
        if not self._ends[0] < self._ends[1]:
            raise self._fault(f"`bounds` is {self.bounds}; give the lower end first")
        if failure is not None and not (self.sign and math.isfinite(failure)):
            raise self._fault("`on_failure` must be finite, and needs `better`")
        if worst is not None and self.on_failure != worst:
            raise self._fault(f"a failure must not raise a score, so `on_failure` is {worst:g}")

    def _fault(self, text: str) -> InputError:
        return InputError(f"Metric {self.name!r}: {text}.")

    @classmethod
    def rate(cls, name: str, display_name: str = "") -> Metric:
        """Return a metric from 0 to 1 of which higher is better, as `rates` and `--rate` do."""
        return cls(name, (0, 1), "higher", display_name=display_name)

    @property
    def is_rate(self) -> bool:
        return self.bounds == (0, 1)

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and otherwise 0."""
        return 1 if self.better == "higher" else -1 if self.better == "lower" else 0

    @property
    def best(self) -> float | None:
        return self.bounds[self.sign > 0] if self.sign else None

    @property
    def _ends(self) -> tuple[float, float]:
        low, high = self.bounds
        return -math.inf if low is None else low, math.inf if high is None else high

    def allows(self, value: float) -> bool:
        """Say whether the value is within the bounds and no worse than a failure, in float32."""
        (low, high), slack = self._ends, 1e-6 * max(1.0, abs(value))
        margin = 0.0 if self.on_failure is None else self.sign * (value - self.on_failure)
        return low - slack <= value <= high + slack and margin >= -slack

    def counted(self, value: float | None) -> float | None:
        """Return what an episode counts as. Its value is None if it failed, or gave none."""
        return self.on_failure if value is None else value


def declared_metrics(metrics: object, rates: Iterable[str] = ()) -> list[Metric]:
    """Return the declarations of both forms. AgentCanvas's `metrics`, mere names, declare none."""
    given = metrics.values() if isinstance(metrics, Mapping) else metrics
    found = [
        m for m in (given if isinstance(given, Iterable) else [given]) if isinstance(m, Metric)
    ]
    by_name: dict[str, Metric] = {}
    for metric in (*found, *(Metric.rate(str(name)) for name in rates)):
        if by_name.setdefault(metric.name, metric) != metric:
            raise InputError(f"The metric {metric.name!r} is declared in two ways. Keep one.")
    return list(by_name.values())


@dataclass
class Score:
    """What a scorer makes of one episode."""

    metrics: dict[str, float] = field(default_factory=dict)
    # Texts to group episodes by, such as {"mistake": "wrong room"}.
    labels: dict[str, str] = field(default_factory=dict)
    explanation: str = ""
    # Why the episode is unscored. That is the scorer's failure, and not the agent's.
    error: str | None = None
    # What its model calls used, and the models that answered. The Scorer fills these in.
    usage: dict[str, float] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Scorer:
    """A function, async or not, that gives an episode a number, a dict of numbers or a Score."""

    function: Callable[..., Any]
    metrics: Sequence[Metric] = ()
    # Caps on its model calls, over all the episodes of one `score_all`.
    max_cost: float | None = None
    max_tokens: int | None = None
    # How many episodes are scored at once. The default is 8 for an async function. It is 1 for
    # any other, whose workers are forked processes, and so do not share its variables.
    workers: int | None = None
    # Of the metric that a bare number is. The default is the function's name.
    name: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(metric, Metric) for metric in self.metrics):
            raise InputError(f"A Scorer's `metrics` is a list of Metric, not {self.metrics!r:.60}.")
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers > 0):
            raise InputError(f"A Scorer's `workers` is {self.workers!r}; use 1 or more.")

    @property
    def is_async(self) -> bool:
        called = (self.function, type(self.function).__call__)
        return any(map(inspect.iscoroutinefunction, called))

    def score_all(self, episodes: Sequence[Any]) -> list[Score]:
        """Return each episode's Score, in order. Where scoring failed, it has an `error`."""
        spending, call_record = current_spending(), current_call_record()
        with tempfile.NamedTemporaryFile() as file:
            use_spending(Spending(Caps(self.max_cost, self.max_tokens), Path(file.name)))
            try:
                if self.is_async:
                    return asyncio.run(self._score_concurrently(episodes))
                scores, fork_at = [], time.monotonic() + _FORK_AFTER_S
                for done, episode in enumerate(episodes):
                    if (self.workers or 1) > 1 and time.monotonic() > fork_at:
                        return scores + self._score_in_forks(episodes[done:])
                    scores.append(self._score(episode))
                return scores
            finally:
                use_spending(spending)
                use_call_record(call_record)

    async def _score_concurrently(self, episodes: Sequence[Any]) -> list[Score]:
        free = asyncio.Semaphore(self.workers or _ASYNC_WORKERS)

        async def score_one(episode: Any) -> Score:
            async with free:
                with _scoring() as score:
                    self._fill(score, await self.function(episode))
            return score

        return list(await asyncio.gather(*map(score_one, episodes)))

    def _score_in_forks(self, episodes: Sequence[Any]) -> list[Score]:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        # A fork inherits the function and the episodes, so neither need be picklable.
        with ProcessPoolExecutor(
            self.workers, get_context("fork"), _begin_fork, (self, episodes)
        ) as pool:
            futures = [pool.submit(_score_in_fork, index) for index in range(len(episodes))]
            try:
                died = Score(error="a process that was scoring episodes died.")
                return [died if future.exception() else future.result() for future in futures]
            finally:
                for future in futures:
                    future.cancel()

    def _score(self, episode: Any) -> Score:
        with _scoring() as score:
            result = self.function(episode)
            self._fill(score, asyncio.run(result) if asyncio.iscoroutine(result) else result)
        return score

    def _fill(self, score: Score, result: Any) -> None:
        """Check what the function returned, and put it into the score."""
        if not isinstance(result, Score):
            own_name = self.name or getattr(self.function, "__name__", "score")
            result = Score(dict(result) if isinstance(result, Mapping) else {own_name: result})
        score.explanation, score.error = masked(str(result.explanation)), result.error
        score.labels = {str(name): masked(str(text)) for name, text in result.labels.items()}
        for name, value in result.metrics.items():
            if not hasattr(value, "__float__") or not math.isfinite(number := float(value)):
                raise InputError(
                    f"it gave {value!r:.60} for '{name}'. Return finite numbers, and text as "
                    "Score(labels=...)."
                )
            if not all(metric.allows(number) for metric in self.metrics if metric.name == name):
                raise InputError(f"it gave {number:g} for '{name}', outside its declared bounds.")
            score.metrics[str(name)] = number


@contextmanager
def _scoring() -> Iterator[Score]:
    """Yield a Score to fill, and then book on it the block's model calls and its failure."""
    score, call_record = Score(), CallRecord(models_required=True)
    use_call_record(call_record)
    try:
        yield score
    except (Exception, SystemExit) as error:  # noqa: BLE001 - it costs only this episode
        place = "" if isinstance(error, InputError) else place_in_workspace(error)
        score.error = describe(error) + place
    entries, failure = call_record.drain()
    for usage in (entry["value"] for entry in entries if entry["key"] == "usage"):
        for name, value in usage.items():
            if not isinstance(value, str):
                score.usage[name] = score.usage.get(name, 0) + value
            elif name == "model" and value not in score.models:
                score.models.append(value)
    # A call that failed counts even if the function caught the error, and made a mark up.
    if failure or score.error is not None:
        score.metrics, score.labels, score.error = {}, {}, masked(str(failure or score.error))


_inherited: tuple[Scorer, Sequence[Any]]


def _begin_fork(scorer: Scorer, episodes: Sequence[Any]) -> None:
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    global _inherited
    _inherited = scorer, episodes
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _score_in_fork(index: int) -> Score:
    scorer, episodes = _inherited
    return scorer._score(episodes[index])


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
