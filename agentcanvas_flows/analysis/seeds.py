"""Runs that differ only in their seed, and means whose intervals cover seeds, scenes and tasks."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from pydantic import BaseModel

from ..errors import InputError
from ..graph.report import Privilege
from ..nodes.scoring import Metric
from ..runs.numerals import counted
from ..runs.results import Episode
from ..runs.statistics import (
    can_cluster,
    clustered_error,
    interval,
    mean,
    standard_error,
    t_quantile,
)
from . import paired
from .changes import differences
from .stored import StoredRun, metric_of, metrics_of_other_code, value_of, why_incomparable

# One list for each seed, with a value for each episode.
Table = Sequence[Sequence[float]]
# The variance V of the seeds' mean holds the episodes' luck L, which their own spread holds too.
# With a share c of it taken off, the squared half width is at least z²L + t²(V - cL). That is no
# less than t²V, of Student's exact interval over seeds, if c <= (z/t)². For five seeds that bound
# is (1.960/2.776)² = 0.498, and it grows with more. For three, benchmarks/comparison.py measures
# the coverage: 94% or more with this share, but as little as 92% with all of L taken off.
_LUCK_TAKEN_OFF = 0.5


class SeedScore(BaseModel):
    """A metric over seeds. Failed episodes count as they do in one run."""

    mean: float | None
    # The standard deviation of the seeds' means.
    sd: float | None
    ci95: tuple[float, float] | None
    by_seed: list[float | None]


class SeedGroup:
    """One run, or several that differ only in their seed."""

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.runs = list(runs)
        self.first = self.runs[0]

    @classmethod
    def checked(cls, runs: Sequence[StoredRun]) -> SeedGroup:
        if not runs:
            raise InputError("A group needs at least one run.")
        group = cls(runs[:1])
        for run in runs[1:]:
            if reason := group.why_not(run):
                raise InputError(
                    f"Run {run.folder.run_id} cannot be grouped with {group.first.folder.run_id}: "
                    f"{reason}. The runs of a group must differ only in their seed."
                )
            group.runs.append(run)
        return cls(sorted(group.runs, key=lambda run: run.seed))

    @classmethod
    def among(cls, runs: Sequence[StoredRun]) -> list[SeedGroup]:
        groups: list[SeedGroup] = []
        for run in runs:
            if group := next((each for each in groups if not each.why_not(run)), None):
                group.runs.append(run)
            else:
                groups.append(cls([run]))
        return groups

    def why_not(self, run: StoredRun) -> str | None:
        for member in self.runs:
            if found := differences(member, run, ignoring=["seed"]):
                return f"they differ in {'; '.join(found)}"
        if run.seed in self.seeds:
            return f"the seed {run.seed} would count twice"
        identities = (
            {e.key: (e.content_hash, e.selectors) for e in each.spec.episodes}
            for each in (self.first, run)
        )
        if next(identities) != next(identities):
            return "they selected different episodes"
        # Without a listing, the episodes' content is known only from their results.
        if any(why_incomparable(member, run) for member in self.runs):
            return "their episodes differ in content"
        if _scorers(self.first) != _scorers(run):
            return "they were not rescored alike"
        return None

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in self.runs]

    @property
    def label(self) -> str:
        return self.first.label(with_seed=len(self.runs) == 1)

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.summary.metrics))

    @property
    def privileged(self) -> list[Privilege]:
        return list({str(way): way for run in self.runs for way in run.summary.privileged}.values())

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(text for run in self.runs for text in run.notes))

    @property
    def unlike_seeds(self) -> list[str]:
        """A warning for each metric of which the seeds' values cannot be averaged."""
        return [
            f"The seeds of {self.label} were not judged or rescored alike, so they have no mean "
            f"of {name}. Rescore them all in one way."
            for name in self._unlike
        ]

    @cached_property
    def _unlike(self) -> list[str]:
        """One run of an experiment may since have got another judge or scorer."""
        return metrics_of_other_code(self.runs) if len(self.runs) > 1 else []

    @property
    def coverage(self) -> str:
        summaries = [run.summary for run in self.runs]
        if len(summaries) == 1:
            return summaries[0].coverage
        selection = f"{summaries[0].selection} with {counted(len(summaries), 'seed')}"
        return ", ".join(filter(None, (selection, caveats_of(self.runs))))

    @cached_property
    def scenes(self) -> dict[str, str]:
        """Each episode's scene, by key. An env without a listing names it only once played."""
        return {
            key: max(run.episodes[key].scene_id for run in self.runs) for key in self.first.episodes
        }

    def values(self, name: str, keys: Sequence[str]) -> list[list[float | None]]:
        return [[value_of(run.episodes[key], name) for key in keys] for run in self.runs]

    def episodes(self, keys: Sequence[str]) -> list[Episode]:
        return [run.episodes[key] for run in self.runs for key in keys]

    def score(self, name: str) -> SeedScore:
        metric = metric_of(name, self.runs)
        values = [list(map(metric.counted, each)) for each in self.values(name, list(self.scenes))]
        is_whole = not any(None in each for each in values)
        table = [given_values([each]) for each in values]
        if is_whole:
            by_seed: list[float | None] = [mean(each) for each in table]
        else:
            own = (run.summary.metrics.get(name) for run in self.runs)
            by_seed = [each.mean if each else None for each in own]
        means = given_values([by_seed])
        if len(means) < len(by_seed) or name in self._unlike:
            return SeedScore(mean=None, sd=None, ci95=None, by_seed=by_seed)
        if len(self.runs) == 1 and (alone := self.first.summary.metrics.get(name)):
            return SeedScore(mean=alone.mean, sd=None, ci95=alone.ci95, by_seed=by_seed)
        scenes = list(self.scenes.values())
        return SeedScore(
            mean=mean(means),
            sd=statistics.stdev(means) if len(means) > 1 else None,
            ci95=_interval(table, scenes, metric) if is_whole else None,
            by_seed=by_seed,
        )


class Suite(NamedTuple):
    """Variants on several tasks, by their labels, with a row of groups for each variant."""

    variants: list[str]
    tasks: list[str]
    groups: list[list[SeedGroup]]


def scores_in_suite(
    group: SeedGroup, on_task: Sequence[StoredRun], names: Sequence[str]
) -> dict[str, SeedScore]:
    """Return a variant's scores on a task, of which `on_task` are all the variants' runs.

    If it completed nothing, it has the worst value of each metric that the task may give.
    """
    given = group.metric_names or [name for run in on_task for name in run.summary.metrics]
    return {name: group.score(name) for name in names if name in given or not given}


def coverage_of_tasks(tasks: Sequence[SeedGroup]) -> str:
    """Return what a mean of tasks is over, such as "60 of 3,000 episodes of 3 tasks, 2 failed"."""
    if len(tasks) == 1:
        return tasks[0].coverage
    firsts, seeds = [group.first.summary for group in tasks], len(tasks[0].runs)
    total, size = sum(e.total for e in firsts), sum(e.split_size or e.total for e in firsts)
    text = f"{total:,}" + f" of {size:,}" * (size != total) + f" episodes of {len(tasks)} tasks"
    text += f" with {seeds} seeds" * (seeds > 1)
    sampling, shard = max(each.sampling for each in firsts), firsts[0].shard
    caveats = caveats_of([run for group in tasks for run in group.runs])
    return ", ".join(filter(None, (text, sampling, shard and f"shard {shard}", caveats)))


def caveats_of(runs: Sequence[StoredRun]) -> str:
    """Return the words that stand beside a number which is over all these runs."""
    counts = ("errors", "pending", "with_node_errors", "repeated", "unscored")
    together = {name: sum(getattr(run.summary, name) for run in runs) for name in counts}
    privileged = [way for run in runs for way in run.summary.privileged]
    return runs[0].summary.model_copy(update={**together, "privileged": privileged}).caveats


def mean_of_tasks(name: str, tasks: Sequence[SeedGroup], scores: Sequence[SeedScore]) -> SeedScore:
    """Return the mean of the tasks' scores, weighted equally. It has none if a task has none."""
    columns = zip(*(score.by_seed for score in scores), strict=True)
    by_seed = [None if None in each else mean(given_values([each])) for each in columns]
    if any(score.mean is None for score in scores):
        return SeedScore(mean=None, sd=None, ci95=None, by_seed=by_seed)
    samples = []
    for group in tasks:
        metric, keys = metric_of(name, group.runs), list(group.scenes)
        values = [list(map(metric.counted, each)) for each in group.values(name, keys)]
        # The env may give this metric only in some episodes.
        given = [None not in episode for episode in zip(*values, strict=True)]
        table = [given_values([list(compress(each, given))]) for each in values]
        clusters = list(group.scenes.values())
        clusters = clusters if can_cluster(clusters) else keys
        samples.append((table, list(compress(clusters, given))))
    ends = interval_of_tasks(scores, samples)
    means = given_values([by_seed])
    return SeedScore(
        mean=mean(given_values([[score.mean for score in scores]])),
        sd=statistics.stdev(means) if len(means) > 1 else None,
        ci95=ends and metric_of(name, [run for g in tasks for run in g.runs]).clipped(*ends),
        by_seed=by_seed,
    )


def interval_of_tasks(
    scores: Sequence[SeedScore], samples: Sequence[tuple[Table, Sequence[str]]]
) -> tuple[float, float] | None:
    """Return the 95% interval of the tasks' mean. A sample is a task's values and their clusters.

    It is the wider of two. One adds the tasks' own intervals as independent errors (Zou and
    Donner's MOVER), and so keeps a width at 0 and 1. The other pools all episodes, and so allows
    for tasks that share scenes, episodes or what a seed does.
    """
    known = [(s.mean, *s.ci95) for s in scores if s.mean is not None and s.ci95 is not None]
    if len(known) < len(scores) or any(len(clusters) < 2 for _, clusters in samples):
        return None
    centre, count = mean([each for each, _, _ in known]), len(scores)
    low = centre - math.hypot(*(each - end for each, end, _ in known)) / count
    high = centre + math.hypot(*(end - each for each, _, end in known)) / count
    clusters = [cluster for _, own in samples for cluster in own]
    pooled: list[list[float]] = [[] for _ in samples[0][0]]
    for table, own in samples:
        # Each episode's pull on the mean. Tasks are fixed, so their differences are no error.
        middle, weight = mean(episode_means(table)), len(clusters) / (count * len(own))
        for row, values in zip(pooled, table, strict=True):
            row += [weight * (value - middle) for value in values]
    half = _half_width(episode_means(pooled), clusters, _seed_spread(pooled, clusters))(0.05)
    return min(low, centre - half), max(high, centre + half)


def _scorers(run: StoredRun) -> list[tuple[str, str, list[str]]]:
    return [(each.function, each.source_hash, each.rates) for each in run.summary.rescored]


def given_values(values: Sequence[Sequence[float | None]]) -> list[float]:
    return [value for each in values for value in each if value is not None]


def episode_means(table: Table) -> list[float]:
    return [mean(over_seeds) for over_seeds in zip(*table, strict=True)]


def episode_gaps(a: Table, b: Table) -> list[float]:
    return [y - x for x, y in zip(episode_means(a), episode_means(b), strict=True)]


class Spread(NamedTuple):
    """One source of uncertainty in a mean."""

    error: float
    degrees_of_freedom: float


def _interval(table: Table, scenes: Sequence[str], metric: Metric) -> tuple[float, float] | None:
    means = episode_means(table)
    if (plain := interval(means, scenes, metric)) is None or min(len(table), len(means)) < 2:
        return plain
    wide = _combined(means, scenes, _seed_spread(table, scenes))
    return metric.clipped(min(plain[0], wide.low), max(plain[1], wide.high))


def estimate(
    a: Table, b: Table, scenes: Sequence[str], same_seeds: bool, binary: bool
) -> paired.Estimate | None:
    """Return the 95% interval of B - A over other scenes and seeds, and p for its being 0."""
    gaps = episode_gaps(a, b)
    if len(a) == len(b) == 1:
        return paired.estimate(gaps, scenes, binary)
    if len(gaps) < 2:
        return None
    if same_seeds:
        pairs = zip(a, b, strict=True)
        seeds = _seed_spread([[y - x for x, y in zip(*p, strict=True)] for p in pairs], scenes)
    else:
        seeds = _seed_spread(a, scenes) + _seed_spread(b, scenes)
    as_one_seed = paired.estimate(gaps, scenes, binary and all(gap in (-1, 0, 1) for gap in gaps))
    return paired.widest([_combined(gaps, scenes, seeds), *filter(None, [as_one_seed])])


def _seed_spread(table: Table, scenes: Sequence[str]) -> list[Spread]:
    """Return what a seed shifts in all episodes alike, without the luck in single ones."""
    count, centres = len(table), episode_means(table)
    if count < 2:
        return []
    residuals = ([v - centre for v, centre in zip(each, centres, strict=True)] for each in table)
    luck = math.hypot(*(_episode_spreads(r, scenes)[-1].error for r in residuals))
    luck *= math.sqrt(_LUCK_TAKEN_OFF / (count * (count - 1)))
    observed = standard_error([mean(each) for each in table])
    return [Spread(math.sqrt(max(0.0, observed - luck) * (observed + luck)), count - 1)]


def _episode_spreads(values: Sequence[float], scenes: Sequence[str]) -> list[Spread]:
    clustered = [Spread(*clustered_error(values, scenes))] if can_cluster(scenes) else []
    return [Spread(standard_error(values), len(values) - 1), *clustered]


def _half_width(
    values: Sequence[float], scenes: Sequence[str], seeds: list[Spread]
) -> Callable[[float], float]:
    """Return Banerjee's half width by p. Satterthwaite's is too narrow if three seeds agree."""
    episodes = _episode_spreads(values, scenes)

    def half_width(p: float) -> float:
        def scaled(spread: Spread) -> float:
            return -t_quantile(p / 2, spread.degrees_of_freedom) * spread.error

        return math.hypot(max(map(scaled, episodes)), *map(scaled, seeds))

    return half_width


def _combined(
    values: Sequence[float], scenes: Sequence[str], seeds: list[Spread]
) -> paired.Estimate:
    """Return the mean's interval over episodes and seeds together, and p for its being 0."""
    from scipy.optimize import brentq

    centre, half_width = mean(values), _half_width(values, scenes, seeds)

    def surplus(log_p: float) -> float:
        return half_width(math.exp(log_p)) - abs(centre)

    least = math.log(1e-30)
    log_p = 0.0 if surplus(0) >= 0 else least if surplus(least) <= 0 else brentq(surplus, least, 0)
    return paired.Estimate(centre - half_width(0.05), centre + half_width(0.05), math.exp(log_p))
