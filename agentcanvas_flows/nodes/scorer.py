"""Scorer: a function that scores stored episodes, several at once and each at its own risk."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

from ..errors import InputError, describe
from ..llm.call_record import CallRecord, current_call_record, use_call_record
from ..llm.spending import Caps, Spending, current_spending, use_spending
from .importing import place_in_workspace
from .scoring import Metric

_ASYNC_WORKERS = 8
# Forking pays only once work has gone on for a while, at more than a message costs an episode.
_FORK_AFTER_S, _LEAST_EPISODE_S = 0.5, 0.002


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


# Takes an episode's place and its Score.
Keep = Callable[[int, Score], None]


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

    def score_all(self, episodes: Sequence[Any], keep: Keep | None = None) -> list[Score]:
        """Return each episode's Score, in order. Where scoring failed, it has an `error`.

        Each is also handed to `keep` at once, with its episode's place, and so outlasts a Ctrl-C.
        """
        made: dict[int, Score] = {}

        def note(place: int, score: Score) -> None:
            made[place] = score
            if keep is not None:
                keep(place, score)

        spending, call_record = current_spending(), current_call_record()
        with tempfile.NamedTemporaryFile() as file:
            use_spending(Spending(Caps(self.max_cost, self.max_tokens), Path(file.name)))
            try:
                if self.is_async:
                    asyncio.run(self.score_concurrently(episodes, note))
                else:
                    self._score_in_turn(episodes, note)
            finally:
                use_spending(spending)
                use_call_record(call_record)
        died = Score(error="a process that was scoring episodes died.")
        return [made.get(place, died) for place in range(len(episodes))]

    async def score_concurrently(self, episodes: Sequence[Any], keep: Keep) -> None:
        """Score with an async function, and hand each Score to `keep` with its episode's place."""
        free = asyncio.Semaphore(self.workers or _ASYNC_WORKERS)

        async def score_one(place: int) -> None:
            async with free:
                with _scoring() as score:
                    self._fill(score, await self.function(episodes[place]))
            keep(place, score)

        await asyncio.gather(*map(score_one, range(len(episodes))))

    def _score_in_turn(self, episodes: Sequence[Any], keep: Keep) -> None:
        began = time.monotonic()
        for place, episode in enumerate(episodes):
            is_slow = time.monotonic() - began > max(_FORK_AFTER_S, place * _LEAST_EPISODE_S)
            if is_slow and (self.workers or 1) > 1:
                return self._score_in_forks(episodes, place, keep)
            keep(place, self._score(episode))

    def _score_in_forks(self, episodes: Sequence[Any], first: int, keep: Keep) -> None:
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
        from multiprocessing import get_context

        # A fork inherits the function and the episodes, so neither need be picklable.
        pool = ProcessPoolExecutor(self.workers, get_context("fork"), _begin_fork, (self, episodes))
        futures = {}
        try:
            # A worker may die before the last episode is handed over.
            with suppress(BrokenExecutor):
                for place in range(first, len(episodes)):
                    futures[place] = pool.submit(_score_in_fork, place)
            wait(futures.values())
        finally:
            for place, future in futures.items():
                if not future.cancel() and future.done() and not future.exception():
                    keep(place, future.result())
            pool.shutdown()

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
        score.explanation, score.error = _text(result.explanation), result.error
        score.labels = {_text(name): _text(text) for name, text in result.labels.items()}
        for name, value in result.metrics.items():
            if not hasattr(value, "__float__") or not math.isfinite(number := float(value)):
                raise InputError(
                    f"it gave {value!r:.60} for '{name}'. Return finite numbers, and text as "
                    "Score(labels=...)."
                )
            if not all(metric.allows(number) for metric in self.metrics if metric.name == name):
                raise InputError(f"it gave {number:g} for '{name}', outside its declared bounds.")
            score.metrics[str(name)] = number


def _text(value: object) -> str:
    """Return it as text that JSON can hold: one lone surrogate would cost every score."""
    return str(value).encode(errors="backslashreplace").decode()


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
        score.metrics, score.labels, score.error = {}, {}, _text(failure or score.error)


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
