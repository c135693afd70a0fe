"""The rule of a search: what is set aside, and which variants play how many episodes next.

It is successive halving on one growing sample, fitted to the budget. It reads and plays nothing,
so benchmarks/search.py can simulate it.
"""

from __future__ import annotations

import hashlib
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..nodes.scoring import Metric
from ..runs.statistics import MIN_SCENES, mean
from . import paired

# By variant, a value for each episode of the sample. It is None where the episode gave none.
Values = Mapping[int, Sequence[float | None]]
HELD_OUT_SHARE = 0.25
# An interval allows for scenes only if it has MIN_SCENES, and choosing needs a few more.
LEAST_SCENES = MIN_SCENES + 3
LEAST_EPISODES = 2
# The leader is the luckiest of many, so the usual 0.05 would drop good variants.
_CLEARLY_BEHIND_P = 0.005
# A round that adds less than this to the sample would only repeat the last.
_LEAST_GROWTH = 1.25


class Round(NamedTuple):
    """These variants play the first `size` episodes of the sample. A single one is the winner."""

    variants: list[int]
    size: int


def holds_out_scenes(scenes: Sequence[str]) -> bool:
    """Return whether episodes with these scenes can spare whole scenes."""
    return len(set(scenes) - {""}) >= LEAST_SCENES


def set_aside(scenes: Sequence[str], seed: int) -> set[int]:
    """Return the places of the held-out episodes: whole scenes, or else a part of every scene."""

    def lot(name: object) -> bytes:
        return hashlib.sha256(f"held out {seed} {name}".encode()).digest()

    places: dict[str, list[int]] = defaultdict(list)
    for place, scene in enumerate(scenes):
        places[scene].append(place)
    held: set[int] = set()
    if holds_out_scenes(scenes):
        named = sorted(places.keys() - {""}, key=lot)
        count = max(MIN_SCENES, round(HELD_OUT_SHARE * len(named)))
        held = {place for scene in named[:count] for place in places[scene]}
        places = {"": places[""]}
    shuffled = [place for own in places.values() for place in sorted(own, key=lot)]
    return held | set(shuffled[:: round(1 / HELD_OUT_SHARE)])


def reserved_size(budget: int, available: int) -> int:
    """Return how many held-out episodes the budget must leave to the winner and the baseline."""
    return min(available, max(LEAST_EPISODES, budget // 8))


def cost(size: int, played: Sequence[int]) -> int:
    """Return the episodes that bring runs, which have played so many, up to this size."""
    return sum(max(0, size - count) for count in played)


def affordable_size(played: Sequence[int], available: int, left: int) -> int:
    """Return the largest size to which `left` more episodes can bring all these runs."""
    return bisect_right(range(1, available + 1), left, key=lambda size: cost(size, played))


def halving_cost(size: int, played: Sequence[int], available: int) -> int:
    """Return the most that a round of this size costs, with all the rounds that follow it."""
    total, runs = 0, sorted(played)
    while len(runs) > 1:
        own = min(available, size * len(played) // len(runs))
        total += cost(own, runs)
        runs = [max(own, count) for count in runs[: math.ceil(len(runs) / 2)]]
    return total


def round_size(played: Sequence[int], available: int, left: int) -> int:
    """Return the size of the next round, such that the later ones can be paid for too."""
    sizes = range(1, available + 1)
    return bisect_right(sizes, left, key=lambda size: halving_cost(size, played, available))


def next_round(
    values: Values,
    scenes: Sequence[str],
    metric: Metric,
    played: Mapping[int, int],
    available: int,
    left: int,
) -> Round:
    """Return the round that follows the one which gave these values, with the best variant first.

    Half the variants go on, with any that tie with them, less those that are clearly behind.
    """
    merits, standing = merits_of(values, metric), standings(values, metric)
    ranked, size = sorted(values, key=lambda variant: (standing[variant], variant)), len(scenes)
    leader, cut = ranked[0], standing[ranked[math.ceil(len(ranked) / 2) - 1]]
    kept = [
        variant
        for variant in ranked
        if standing[variant] <= cut and not _is_behind(merits[variant], merits[leader], scenes)
    ]
    while len(kept) > 1 and size < available:
        grown = round_size([played[variant] for variant in kept], available, left)
        if grown >= min(available, _LEAST_GROWTH * size):
            return Round(kept, grown)
        kept.pop()
    return Round([leader], size)


def standings(values: Values, metric: Metric) -> dict[int, tuple[int, float]]:
    """Return a key for each variant that sorts the best first.

    If the metric has no value on failure, a crash could hide any score, so crashes count first.
    """
    return {
        variant: (list(values[variant]).count(None) * (metric.on_failure is None), -mean(own))
        for variant, own in merits_of(values, metric).items()
    }


def merits_of(values: Values, metric: Metric) -> dict[int, list[float]]:
    """Return the values so that higher is better, with the worst in place of a missing one."""
    given = (metric.sign * value for own in values.values() for value in own if value is not None)
    failure = metric.on_failure
    worst = min(given, default=0.0) if failure is None else metric.sign * failure
    return {
        variant: [worst if value is None else metric.sign * value for value in own]
        for variant, own in values.items()
    }


def _is_behind(own: list[float], leader: list[float], scenes: Sequence[str]) -> bool:
    gaps = [a - b for a, b in zip(own, leader, strict=True)]
    found = paired.estimate(gaps, scenes, binary={*own, *leader} <= {0, 1})
    return found is not None and found.high < 0 and found.p < _CLEARLY_BEHIND_P
