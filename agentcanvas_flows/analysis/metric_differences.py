"""One metric's paired difference, under the rule that a failure never passes for a result."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pydantic import BaseModel

from ..runs.statistics import is_rate, mean
from . import paired
from .pairing import Pair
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
        differences, scenes = self.completed()
        result = MetricDifference(
            n=len(differences),
            missing_a=sum(a is None for a, _ in self.values),
            missing_b=sum(b is None for _, b in self.values),
        )
        if differences and len(differences) < len(self.values):
            result.difference_completed = mean(differences)
        if self.is_rate:
            self._as_rate(result, differences)
        elif differences and self._all_completed and self._missing_alike():
            result.a = mean([a for a, _ in self.values if a is not None])
            result.b = mean([b for _, b in self.values if b is not None])
            result.difference = mean(differences)
            if found := paired.estimate(differences, scenes, binary=False):
                result.ci95, result.p = (found.low, found.high), found.p
        return result

    def _missing_alike(self) -> bool:
        return all((a is None) == (b is None) for a, b in self.values)

    def _filled(self, for_a: float, for_b: float) -> list[float]:
        return [(for_b if b is None else b) - (for_a if a is None else a) for a, b in self.values]

    def _as_rate(self, result: MetricDifference, completed: list[float]) -> None:
        result.n, undecided = len(self.values), len(self.values) - len(completed)
        result.a = mean([a or 0.0 for a, _ in self.values])
        result.b = mean([b or 0.0 for _, b in self.values])
        cases = [self._filled(0, 0)]
        result.difference, either_sign = mean(cases[0]), False
        if undecided:
            # A crash in A would otherwise pass for a gain in B.
            cases += [self._filled(1, 0), self._filled(0, 1)]
            result.bounds = (mean(cases[1]), mean(cases[2]))
            either_sign = result.bounds[0] <= 0 <= result.bounds[1]
        estimates = (paired.estimate(case, self.scenes, self.is_binary) for case in cases)
        if found := list(filter(None, estimates)):
            low, high, p = paired.widest(found)
            result.ci95, result.p = (max(-1.0, low), min(1.0, high)), 1.0 if either_sign else p
        if self.is_binary:
            result.mcnemar = McNemar(
                gained=sum(d > 0 for d in completed),
                lost=sum(d < 0 for d in completed),
                undecided=undecided,
                p=1.0 if either_sign else max(map(paired.mcnemar_p, cases)),
            )
