"""Is B better than A, where each was played with several seeds?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from ..errors import InputError, suggest
from ..runs.numerals import counted
from ..runs.statistics import headline_of, is_rate, mean
from . import seeds
from .comparison import (
    Comparison,
    Flip,
    Side,
    compare_runs,
    coverage_of,
    own_warnings,
    rescored_apart,
    scored_alike,
    side_of,
)
from .metric_differences import MetricDifference, Sides
from .pairing import pair_episodes
from .seeds import SeedGroup, given_values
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
    names = scored_alike(names, a.first, b.first, metric)
    if metric is not None and metric not in names:
        raise InputError(f"These runs do not all give '{metric}'.{suggest(metric, names)}")
    headline = metric or headline_of(
        sorted(names, key=lambda name: name not in _declared_rates(a, b))
    )
    sides = {"A": _side(a, b, keys), "B": _side(b, a, keys)}
    warnings = own_warnings(scenes, sides, a.runs, b.runs)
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
    counts = ("failed", "not_run", "with_node_errors", "repeated")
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
    first, second = a.values(name, keys), b.values(name, keys)
    given = given_values([*first, *second])
    rate = is_rate(name, given, _declared_rates(a, b))
    binary = rate and all(value in (0, 1) for value in given)
    sides = Sides(first, second, scenes, rate, a.all_completed(keys) and b.all_completed(keys))
    return sides.difference(partial(seeds.estimate, same_seeds=a.seeds == b.seeds, binary=binary))


def _declared_rates(a: SeedGroup, b: SeedGroup) -> set[str]:
    return {rate for run in (*a.runs, *b.runs) for rate in run.rates}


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
