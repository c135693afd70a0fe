"""Is B better than A, where each was played with several seeds?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..errors import InputError, suggest
from ..runs.numerals import counted
from ..runs.statistics import headline_of, mean
from . import paired, seeds
from .comparison import (
    Comparison,
    Flip,
    Side,
    compare_runs,
    coverage_of,
    own_warnings,
    rescored_apart,
    side_of,
)
from .metric_differences import MetricDifference
from .pairing import pair_episodes
from .seeds import SeedGroup, episode_means, filled, given_values
from .stored import status_of


def compare_groups(
    a: SeedGroup, b: SeedGroup, metric: str | None = None, gap: float | None = None
) -> Comparison:
    if len(a.runs) == len(b.runs) == 1:
        return compare_runs(a.first, b.first, metric, gap)
    if gap is not None:
        raise InputError(
            "--gap is for two single runs. It does not estimate how many seeds to use."
        )
    pairs = pair_episodes(a.first, b.first)
    keys = [pair.a.key for pair in pairs]
    scenes = [a.scenes[key] or b.scenes[key] for key in keys]
    first, second = a.metric_names, b.metric_names
    # A side that completed nothing has no metrics, yet its rates are 0.
    alone = set(first) ^ set(second) if first and second else set()
    names = [name for name in dict.fromkeys([*first, *second]) if name not in alone]
    if metric is not None and metric not in names:
        raise InputError(f"These runs do not all give '{metric}'.{suggest(metric, names)}")
    headline = metric or headline_of(sorted(names, key=lambda name: not a.is_rate(name)))
    sides = {"A": _side(a, b, keys), "B": _side(b, a, keys)}
    warnings = own_warnings(scenes, sides, a.notes, b.notes)
    warnings += [f"Only {'A' if name in first else 'B'} gives '{name}'." for name in sorted(alone)]
    warnings += [
        f"{name} has one seed, so the intervals do not cover how its score varies with the seed."
        for name, side in sides.items()
        if len(side.seeds) == 1
    ]
    warnings += rescored_apart(a.first, b.first)
    of_first_runs = compare_runs(a.first, b.first)
    return of_first_runs.model_copy(
        update={
            "a": sides["A"],
            "b": sides["B"],
            "coverage": coverage_of(a.first, len(keys), sides),
            "headline": headline,
            "metrics": {name: _difference(name, a, b, keys, scenes) for name in names},
            "flipped": list(_flips(headline or "", a, b, keys)),
            "changes": [
                c for c in of_first_runs.changes if (c.kind, c.name) != ("settings", "seed")
            ],
            "needed": None,
            "warnings": warnings,
        }
    )


def _side(group: SeedGroup, other: SeedGroup, keys: list[str]) -> Side:
    each = [side_of(run, other.first, keys) for run in group.runs]
    counts = ("failed", "not_run", "with_node_errors")
    # A resume is advised for this one.
    worst = max(each, key=lambda side: side.failed + side.not_run)
    return worst.model_copy(
        update={
            **{name: sum(getattr(side, name) for side in each) for name in counts},
            "label": group.label,
            "coverage": group.coverage,
            "privileged": list(
                {str(way): way for side in each for way in side.privileged}.values()
            ),
            "run_ids": [side.run_id for side in each],
            "seeds": group.seeds,
        }
    )


def _difference(
    name: str, a: SeedGroup, b: SeedGroup, keys: list[str], scenes: list[str]
) -> MetricDifference:
    first: Sequence[Sequence[float | None]] = a.values(name, keys)
    second: Sequence[Sequence[float | None]] = b.values(name, keys)
    missing_a, missing_b = (sum(each.count(None) for each in side) for side in (first, second))
    result = MetricDifference(n=len(keys), missing_a=missing_a, missing_b=missing_b)
    is_rate = a.is_rate(name) and b.is_rate(name)
    if not is_rate and (missing_a or missing_b):
        lacking = [[value is None for value in each] for each in (*first, *second)]
        is_whole = a.all_completed(keys) and b.all_completed(keys)
        if not is_whole or any(each != lacking[0] for each in lacking) or all(lacking[0]):
            return result
        # The env gives this metric only in some episodes, and always in the same ones.
        scenes = [scene for scene, absent in zip(scenes, lacking[0], strict=True) if not absent]
        first, second = ([[*given_values([each])] for each in side] for side in (first, second))
        result.n = len(scenes)
    # A crash in A would otherwise pass for a gain in B.
    fillings = [(0, 0), (1, 0), (0, 1)] if is_rate and (missing_a or missing_b) else [(0, 0)]
    cases = [(filled(first, for_a), filled(second, for_b)) for for_a, for_b in fillings]
    means = [[mean(episode_means(side)) for side in case] for case in cases]
    gaps = [of_b - of_a for of_a, of_b in means]
    (result.a, result.b), result.difference = means[0], gaps[0]
    result.bounds = (gaps[1], gaps[2]) if len(cases) > 1 else None
    binary = is_rate and all(value in (0, 1) for value in given_values([*first, *second]))
    estimates = (seeds.estimate(*case, scenes, a.seeds == b.seeds, binary) for case in cases)
    if found := list(filter(None, estimates)):
        low, high, result.p = paired.widest(found)
        result.ci95 = (max(-1.0, low), min(1.0, high)) if is_rate else (low, high)
        if result.bounds and result.bounds[0] <= 0 <= result.bounds[1]:
            result.p = 1.0
    return result


def _flips(name: str, a: SeedGroup, b: SeedGroup, keys: list[str]) -> Iterator[Flip]:
    """By the mean over seeds. An episode counts as failed if it failed with any seed."""
    for key in keys:
        (first, status_a), (second, status_b) = (_outcome(name, group, key) for group in (a, b))
        if first != second or (status_a == "completed") != (status_b == "completed"):
            known = a.first.episodes[key].model_dump(include=set(Flip.model_fields))
            yield Flip(**known, a=first, b=second, status_a=status_a, status_b=status_b)


def _outcome(name: str, group: SeedGroup, key: str) -> tuple[float | None, str]:
    statuses = [status_of(run.episodes[key]) for run in group.runs]
    status = next((each for each in statuses if each != "completed"), "completed")
    values = given_values(group.values(name, [key]))
    return mean(values) if len(values) == len(group.runs) else None, status


def seeds_in_words(sides: Sequence[Side]) -> str:
    counts = [len(side.seeds) for side in sides]
    return (
        counted(counts[0], "seed") if len(set(counts)) == 1 else "{} and {} seeds".format(*counts)
    )
