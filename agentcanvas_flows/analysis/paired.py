"""Statistics of the difference between two runs of the same episodes, which share scenes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from ..runs.statistics import Z95, mean, t_quantile

# With fewer, the spread between scenes is too uncertain to give an interval of any use.
MIN_SCENES = 5
# McNemar's test needs six flips one way. This many expected gives six four times out of five.
_LEAST_FLIPS = 8


class Estimate(NamedTuple):
    low: float
    high: float
    p: float


def can_cluster(scenes: Sequence[str]) -> bool:
    return all(scenes) and len(set(scenes)) >= MIN_SCENES


def widest(estimates: Sequence[Estimate]) -> Estimate:
    lows, highs, ps = zip(*estimates, strict=True)
    return Estimate(min(lows), max(highs), max(ps))


def estimate(differences: Sequence[float], scenes: Sequence[str], binary: bool) -> Estimate | None:
    """The 95% interval of the mean, and p for its being 0. `binary`: both runs gave 0 or 1.

    Scenes can agree by chance, so clustering only ever widens what independent episodes give.
    """
    if not binary and len(differences) < 2:
        return None
    found = [_of_flips(differences) if binary else _of_independent(differences)]
    if can_cluster(scenes):
        found.append(by_scene(differences, scenes))
    return widest(found)


def by_scene(values: Sequence[float], scenes: Sequence[str]) -> Estimate:
    return _student(mean(values), *_clustered_error(values, scenes))


def mcnemar_p(differences: Sequence[float]) -> float:
    """Exact and two-sided: could the gains and losses be tosses of a fair coin?"""
    from scipy.special import bdtr

    gained, lost = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))


def episodes_needed(
    differences: Sequence[float], scenes: Sequence[str], gap: float, binary: bool
) -> int | None:
    """For 80% power at the 5% level, with this spread and this many episodes to a scene."""
    count = len(differences)
    if not differences or math.isclose(min(differences), max(differences)):
        return None
    error, per_scene, least = _standard_error(differences), 1.0, 0.0
    if can_cluster(scenes):
        error = max(error, _clustered_error(differences, scenes)[0])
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
    """Bonett and Price's interval, which keeps a width when few episodes flip, or all do."""
    count = len(differences) + 2
    gained = (sum(d > 0 for d in differences) + 1) / count
    lost = (sum(d < 0 for d in differences) + 1) / count
    half = Z95 * math.sqrt((gained + lost - (gained - lost) ** 2) / count)
    return Estimate(gained - lost - half, gained - lost + half, mcnemar_p(differences))


def _of_independent(differences: Sequence[float]) -> Estimate:
    if math.isclose(min(differences), max(differences)):
        # With no spread to measure, only the signs are evidence.
        return Estimate(min(differences), max(differences), mcnemar_p(differences))
    return _student(mean(differences), _standard_error(differences), len(differences) - 1)


def _standard_error(values: Sequence[float]) -> float:
    """Nothing is squared, which huge values would overflow and tiny ones turn into certainty."""
    centre, count = mean(values), len(values)
    deviation = math.hypot(*(value - centre for value in values))
    return deviation / math.sqrt((count - 1) * count)


def _clustered_error(values: Sequence[float], scenes: Sequence[str]) -> tuple[float, float]:
    """Of the mean, with its degrees of freedom: Bell and McCaffrey's, for unequal scenes."""
    centre, count = mean(values), len(values)
    residuals: dict[str, list[float]] = defaultdict(list)
    for value, scene in zip(values, scenes, strict=True):
        residuals[scene].append(value - centre)
    sums = (math.fsum(r) / math.sqrt(1 - len(r) / count) for r in residuals.values())
    error = math.hypot(*sums) / count
    sizes = [len(r) for r in residuals.values()]
    pulls = [size**2 / (count - size) for size in sizes]
    overlap = sum(pulls) ** 2 - sum(pull**2 for pull in pulls)
    return error, count**2 / (sum(size**2 for size in sizes) + overlap)


def _student(centre: float, error: float, degrees_of_freedom: float) -> Estimate:
    from scipy.special import stdtr

    if not error:
        return Estimate(centre, centre, 0.0 if centre else 1.0)
    half = t_quantile(0.975, degrees_of_freedom) * error
    p = 2 * float(stdtr(degrees_of_freedom, -abs(centre) / error))
    return Estimate(centre - half, centre + half, p)
