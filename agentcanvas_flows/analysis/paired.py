"""Statistics of the difference between two runs of the same episodes, which share scenes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from ..runs.statistics import (
    MIN_SCENES,
    Z95,
    can_cluster,
    clustered_error,
    mean,
    standard_error,
    t_quantile,
)

# McNemar's test needs six flips one way. This many expected gives six four times out of five.
_LEAST_FLIPS = 8


class Estimate(NamedTuple):
    low: float
    high: float
    p: float


def widest(estimates: Sequence[Estimate]) -> Estimate:
    lows, highs, ps = zip(*estimates, strict=True)
    return Estimate(min(lows), max(highs), max(ps))


def estimate(differences: Sequence[float], scenes: Sequence[str], binary: bool) -> Estimate | None:
    """Return the mean's 95% interval, and p for its being 0. `binary`: both runs gave 0 or 1.

    Scenes can agree by chance, so clustering only ever widens what independent episodes give.
    """
    if not binary and len(differences) < 2:
        return None
    found = [_of_flips(differences) if binary else _of_independent(differences)]
    if can_cluster(scenes):
        found.append(by_scene(differences, scenes))
    return widest(found)


def by_scene(values: Sequence[float], scenes: Sequence[str]) -> Estimate:
    return _student(mean(values), *clustered_error(values, scenes))


def mcnemar_p(differences: Sequence[float]) -> float:
    """Return the exact, two-sided p for the gains and losses being tosses of a fair coin."""
    from scipy.special import bdtr

    gained, lost = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))


def episodes_needed(
    differences: Sequence[float], scenes: Sequence[str], gap: float, binary: bool
) -> int | None:
    """Return how many episodes give 80% power at the 5% level, with this spread and scene size."""
    count = len(differences)
    if not differences or math.isclose(min(differences), max(differences)):
        return None
    error, per_scene, least = standard_error(differences), 1.0, 0.0
    if can_cluster(scenes):
        error = max(error, clustered_error(differences, scenes)[0])
        per_scene = count / len(set(scenes))
        least = MIN_SCENES * per_scene
    if binary:
        # A gap in success takes at least that share of flips, however few these runs had.
        error = max(error, math.sqrt(gap * (1 - gap) / count))
        least = max(least, _LEAST_FLIPS / gap)
    ratio = (Z95 + NormalDist().inv_cdf(0.8)) * error / gap
    # Two more scenes pay for having to estimate the spread.
    needed = max(least, ratio * ratio * count + 2 * per_scene)
    return math.ceil(needed) if math.isfinite(needed) else None


def _of_flips(differences: Sequence[float]) -> Estimate:
    """Return Bonett and Price's interval, which keeps a width when few flip, or all do."""
    count = len(differences) + 2
    gained = (sum(d > 0 for d in differences) + 1) / count
    lost = (sum(d < 0 for d in differences) + 1) / count
    half = Z95 * math.sqrt((gained + lost - (gained - lost) ** 2) / count)
    return Estimate(gained - lost - half, gained - lost + half, mcnemar_p(differences))


def _of_independent(differences: Sequence[float]) -> Estimate:
    if math.isclose(min(differences), max(differences)):
        # With no spread to measure, only the signs are evidence.
        p = mcnemar_p(differences)
        if p >= 0.05 and differences[0]:
            # So few signs rule no difference out, at the 95% level.
            return Estimate(-math.inf, math.inf, p)
        return Estimate(min(differences), max(differences), p)
    return _student(mean(differences), standard_error(differences), len(differences) - 1)


def _student(centre: float, error: float, degrees_of_freedom: float) -> Estimate:
    from scipy.special import stdtr

    if not error:
        return Estimate(centre, centre, 0.0 if centre else 1.0)
    half = t_quantile(0.975, degrees_of_freedom) * error
    p = 2 * float(stdtr(degrees_of_freedom, -abs(centre) / error))
    return Estimate(centre - half, centre + half, p)
