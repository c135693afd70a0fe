"""One metric's paired difference, under the rule that a failure never passes for a result."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Literal

from pydantic import BaseModel

from ..runs.statistics import mean
from . import paired
from .seeds import SeedGroup, Table, episode_gaps, episode_means, estimate, given_values
from .stored import metric_of


class McNemar(BaseModel):
    """McNemar's test, which takes the episodes as independent, whatever their scenes."""

    gained: int
    lost: int
    # Pairs in which a run gave no value. `p` is the largest that their outcomes could make it.
    undecided: int
    p: float


class MetricDifference(BaseModel):
    """B - A. Missing values leave a `difference` only to a metric with both bounds."""

    better: Literal["higher", "lower"] | None = None
    a: float | None = None
    b: float | None = None
    difference: float | None = None
    ci95: tuple[float, float] | None = None
    p: float | None = None
    # In a sweep: `p` after Holm's correction for the number of variants.
    p_corrected: float | None = None
    n: int
    missing_a: int
    missing_b: int
    # The least and the most that the difference could be. `ci95` and `p` hold for both.
    bounds: tuple[float, float] | None = None
    difference_completed: float | None = None
    mcnemar: McNemar | None = None

    @property
    def is_clear(self) -> bool:
        if self.ci95 is None or self.p is None:
            return False
        return (self.p_corrected or self.p) < 0.05 and not self.ci95[0] <= 0 <= self.ci95[1]


class PairedValues:
    """A metric in A and in B: a list for each seed, with None where an episode gave no value."""

    def __init__(
        self, name: str, a: SeedGroup, b: SeedGroup, keys: Sequence[str], scenes: Sequence[str]
    ) -> None:
        self.a, self.b, self.scenes = a.values(name, keys), b.values(name, keys), scenes
        given = given_values([*self.a, *self.b])
        self.metric = metric_of(name, [*a.runs, *b.runs])
        self.is_rate = self.metric.is_rate
        self.is_binary = self.is_rate and all(value in (0, 1) for value in given)
        scorers = (each for run in (*a.runs, *b.runs) for each in run.summary.rescored)
        is_unscored = any(each.unscored and name in each.metrics for each in scorers)
        self._all_completed = a.all_completed(keys) and b.all_completed(keys) and not is_unscored
        self._same_seeds = a.seeds == b.seeds

    def completed(self) -> tuple[list[float], list[str]]:
        """Return the differences and scenes of the pairs in which both first runs gave a value."""
        kept = [
            (b - a, scene)
            for a, b, scene in zip(self.a[0], self.b[0], self.scenes, strict=True)
            if a is not None and b is not None
        ]
        return [difference for difference, _ in kept], [scene for _, scene in kept]

    def difference(self) -> MetricDifference:
        """Return B - A. Only two single runs get McNemar's test and `difference_completed`."""
        result = self._estimated()
        if len(self.a) > 1 or len(self.b) > 1:
            return result
        completed, _ = self.completed()
        undecided = len(self.scenes) - len(completed)
        if completed and undecided:
            result.difference_completed = mean(completed)
        if self.is_binary and (cases := self._cases()):
            gaps = (episode_gaps(a, b) for a, b in cases)
            sign = self.metric.sign or 1
            result.mcnemar = McNemar(
                gained=sum(sign * d > 0 for d in completed),
                lost=sum(sign * d < 0 for d in completed),
                undecided=undecided,
                p=1.0 if _has_either_sign(result) else max(map(paired.mcnemar_p, gaps)),
            )
        return result

    def _cases(self) -> list[tuple[Table, Table]]:
        """Return the values with missing ones as failures, and then as is worst and best for B."""
        worst, best = self.metric.on_failure, self.metric.best
        if worst is None or best is None:
            return []
        fillings = [(worst, worst)]
        if any(None in each for each in (*self.a, *self.b)):
            # A crash in A would otherwise pass for a gain in B.
            fillings += [(best, worst), (worst, best)]
        return [(_filled(self.a, for_a), _filled(self.b, for_b)) for for_a, for_b in fillings]

    def _estimated(self) -> MetricDifference:
        missing_a, missing_b = (sum(row.count(None) for row in side) for side in (self.a, self.b))
        result = MetricDifference(n=len(self.scenes), missing_a=missing_a, missing_b=missing_b)
        result.better, cases, scenes = self.metric.better, self._cases(), self.scenes
        if not cases:
            given = [[value is not None for value in each] for each in (*self.a, *self.b)]
            result.n = sum(map(all, zip(*given, strict=True)))
            if not (result.n and self._all_completed and all(each == given[0] for each in given)):
                return result
            # The env may give this metric only in some episodes, if always in the same ones.
            scenes = list(compress(scenes, given[0]))
            first, second = ([given_values([each]) for each in side] for side in (self.a, self.b))
            cases = [(first, second)]
        gaps = [mean(episode_gaps(a, b)) for a, b in cases]
        result.a, result.b = (mean(episode_means(side)) for side in cases[0])
        result.difference = gaps[0]
        result.bounds = (min(gaps), max(gaps)) if len(cases) > 1 else None
        estimates = (estimate(a, b, scenes, self._same_seeds, self.is_binary) for a, b in cases)
        if found := list(filter(None, estimates)):
            low, high, p = paired.widest(found)
            result.ci95 = (max(-1.0, low), min(1.0, high)) if self.is_rate else (low, high)
            result.p = 1.0 if _has_either_sign(result) else p
        return result


def _filled(values: Sequence[Sequence[float | None]], missing: float) -> Table:
    return [[missing if value is None else value for value in each] for each in values]


def _has_either_sign(result: MetricDifference) -> bool:
    return result.bounds is not None and result.bounds[0] <= 0 <= result.bounds[1]
