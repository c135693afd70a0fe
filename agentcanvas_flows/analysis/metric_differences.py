"""One metric's paired difference, under the rule that a failure never passes for a result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import compress

from pydantic import BaseModel

from ..runs.statistics import is_rate, mean
from . import paired
from .pairing import Pair
from .seeds import Table, episode_means, filled, given_values
from .stored import status_of, value_of


class McNemar(BaseModel):
    """It takes the episodes as independent, whatever their scenes."""

    gained: int
    lost: int
    # Pairs in which a run gave no value. `p` is the largest that their outcomes could make it.
    undecided: int
    p: float


class MetricDifference(BaseModel):
    """B - A. With values missing, only a rate has a `difference`, and they count in it as 0."""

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
    # The least and the most that a rate's difference could be. `ci95` and `p` hold for both.
    bounds: tuple[float, float] | None = None
    difference_completed: float | None = None
    mcnemar: McNemar | None = None

    @property
    def is_clear(self) -> bool:
        if self.ci95 is None or self.p is None:
            return False
        return (self.p_corrected or self.p) < 0.05 and not self.ci95[0] <= 0 <= self.ci95[1]


class PairedValues:
    """A metric's values in both runs; None where an episode gave none."""

    def __init__(self, name: str, pairs: Sequence[Pair], rates: Collection[str]) -> None:
        self.values = [(value_of(a, name), value_of(b, name)) for a, b in pairs]
        self.scenes = [pair.known.scene_id for pair in pairs]
        given = [value for both in self.values for value in both if value is not None]
        self.is_rate = is_rate(name, given, rates)
        self.is_binary = self.is_rate and all(value in (0, 1) for value in given)
        self._all_completed = all(status_of(e) == "completed" for pair in pairs for e in pair)

    def completed(self) -> tuple[list[float], list[str]]:
        """The differences and scenes of the pairs in which both runs gave a value."""
        kept = [
            (b - a, scene)
            for (a, b), scene in zip(self.values, self.scenes, strict=True)
            if a is not None and b is not None
        ]
        return [difference for difference, _ in kept], [scene for _, scene in kept]

    def difference(self) -> MetricDifference:
        def estimate(a: Table, b: Table, scenes: Sequence[str]) -> paired.Estimate | None:
            gaps = [y - x for x, y in zip(a[0], b[0], strict=True)]
            return paired.estimate(gaps, scenes, self.is_binary)

        first, second = ([list(side)] for side in zip(*self.values, strict=True))
        sides = Sides(first, second, self.scenes, self.is_rate, self._all_completed)
        result, (completed, _) = sides.difference(estimate), self.completed()
        undecided = len(self.values) - len(completed)
        if completed and undecided:
            result.difference_completed = mean(completed)
        if self.is_binary:
            gaps = ([y - x for x, y in zip(a, b, strict=True)] for (a,), (b,) in sides.cases())
            result.mcnemar = McNemar(
                gained=sum(d > 0 for d in completed),
                lost=sum(d < 0 for d in completed),
                undecided=undecided,
                p=1.0 if _has_either_sign(result) else max(map(paired.mcnemar_p, gaps)),
            )
        return result


@dataclass
class Sides:
    """A metric in A and in B: a list for each seed, with None where an episode gave no value."""

    a: Sequence[Sequence[float | None]]
    b: Sequence[Sequence[float | None]]
    scenes: Sequence[str]
    is_rate: bool
    all_completed: bool

    def cases(self) -> list[tuple[Table, Table]]:
        """A rate's missing values as 0, and then as they would be worst and best for B."""
        lacks_any = any(None in each for each in (*self.a, *self.b))
        # A crash in A would otherwise pass for a gain in B.
        fillings = [(0, 0), (1, 0), (0, 1)] if self.is_rate and lacks_any else [(0, 0)]
        return [(filled(self.a, for_a), filled(self.b, for_b)) for for_a, for_b in fillings]

    def difference(
        self, estimate: Callable[[Table, Table, Sequence[str]], paired.Estimate | None]
    ) -> MetricDifference:
        missing_a, missing_b = (sum(row.count(None) for row in side) for side in (self.a, self.b))
        result = MetricDifference(n=len(self.scenes), missing_a=missing_a, missing_b=missing_b)
        cases, scenes = self.cases(), self.scenes
        if not self.is_rate:
            given = [[value is not None for value in each] for each in (*self.a, *self.b)]
            result.n = sum(map(all, zip(*given, strict=True)))
            if not (result.n and self.all_completed and all(each == given[0] for each in given)):
                return result
            # The env may give this metric only in some episodes, if always in the same ones.
            scenes = list(compress(scenes, given[0]))
            first, second = ([given_values([each]) for each in side] for side in (self.a, self.b))
            cases = [(first, second)]
        means = [(episode_means(a), episode_means(b)) for a, b in cases]
        gaps = [mean([y - x for x, y in zip(a, b, strict=True)]) for a, b in means]
        (result.a, result.b), result.difference = map(mean, means[0]), gaps[0]
        result.bounds = (gaps[1], gaps[2]) if len(cases) > 1 else None
        if found := list(filter(None, (estimate(a, b, scenes) for a, b in cases))):
            low, high, p = paired.widest(found)
            result.ci95 = (max(-1.0, low), min(1.0, high)) if self.is_rate else (low, high)
            result.p = 1.0 if _has_either_sign(result) else p
        return result


def _has_either_sign(result: MetricDifference) -> bool:
    return result.bounds is not None and result.bounds[0] <= 0 <= result.bounds[1]
