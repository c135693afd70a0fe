"""Means and intervals under one rule: a failure can never raise a score."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ..nodes.scoring import KNOWN, KNOWN_RATES, Metric
from .results import MetricSummary

Member = TypeVar("Member")
Z95 = 1.959963984540054
# With fewer, the spread between scenes is too uncertain to give an interval of any use.
MIN_SCENES = 5
# What an env with open answers knows before they are marked. None of it is the result.
_ANSWERED = "answered"
_UNMARKED = (_ANSWERED, "path_length", "gt_path_length", "steps_taken")


def metric_named(
    name: str, declared: Iterable[Metric] = (), values: Iterable[float | None] = ()
) -> Metric:
    """Return what the name means: as declared, else as it is well known, else nothing.

    Of declarations that disagree, only a shared direction holds. Bounds and a value on failure
    hold only if all the values keep to them, since a failure could otherwise raise the score.
    """
    known, own = KNOWN.get(name.lower(), Metric(name)), [m for m in declared if m.name == name]
    shown = next(filter(None, (each.display_name for each in (*own, known))), name)
    if len(set(own)) > 1:
        better = own[0].better if len({each.better for each in own}) == 1 else None
        return Metric(name, better=better, display_name=shown)
    metric = replace(own[0] if own else known, name=name, display_name=shown)
    is_bounded = metric.bounds != (None, None) or metric.on_failure is not None
    if not is_bounded or all(metric.allows(value) for value in set(values) if value is not None):
        return metric
    return Metric(name, better=metric.better if own else None, display_name=shown)


def headline_of(names: Iterable[str]) -> str | None:
    """Return the best-known of these metrics, else the first. Unmarked answers have none."""
    places, given = {name: place for place, name in enumerate(KNOWN_RATES)}, list(names)
    scores = [name for name in given if name not in _UNMARKED] if _ANSWERED in given else given
    return min(scores, key=lambda name: places.get(name.lower(), len(places)), default=None)


def headline_of_run(metrics: Mapping[str, MetricSummary], declared: Iterable[Metric]) -> str | None:
    """Return the metric that stands for a run. Only a judge's may be one without a mean."""
    names = (n for n, m in metrics.items() if m.mean is not None or _ANSWERED in metrics)
    preferred = {metric.name for metric in declared}
    return headline_of(sorted(names, key=lambda name: name not in preferred))


def summarise_metrics(
    episodes: Sequence[Mapping[str, float] | None],
    scenes: Sequence[str] = (),
    declared: Sequence[Metric] = (),
    unscored: Collection[str] = (),
) -> dict[str, MetricSummary]:
    """Summarise the selected episodes' metrics, which are None where one did not complete.

    The metrics in `unscored` are of a scorer that failed on some episodes.
    """
    scenes, completed = scenes or [""] * len(episodes), [e for e in episodes if e is not None]
    summaries = {}
    for name in dict.fromkeys(name for metrics in completed for name in metrics):
        each = [metrics.get(name) if metrics else None for metrics in episodes]
        values = [value for value in each if value is not None]
        metric, absent = metric_named(name, declared, values), len(each) - len(values)
        if absent and metric.on_failure is not None:
            counted = [value for value in map(metric.counted, each) if value is not None]
            at_best = None if metric.best is None else mean(values + [metric.best] * absent)
            centre = mean(counted)
            summaries[name] = MetricSummary(
                mean=centre,
                ci95=interval(counted, scenes, metric),
                n=len(counted),
                mean_completed=mean(values),
                bounds=None if at_best is None else (min(centre, at_best), max(centre, at_best)),
            )
        elif len(completed) < len(episodes) or name in unscored:
            summaries[name] = MetricSummary(
                mean=None, ci95=None, n=len(values), mean_completed=mean(values)
            )
        else:
            own = [scene for scene, value in zip(scenes, each, strict=True) if value is not None]
            summaries[name] = MetricSummary(
                mean=mean(values), ci95=interval(values, own, metric), n=len(values)
            )
    for name in sorted(set(unscored) - summaries.keys()) if completed else ():
        summaries[name] = MetricSummary(mean=None, ci95=None, n=0)
    return summaries


def grouped(
    members: Iterable[tuple[Member, Mapping[str, str]]],
) -> dict[str, dict[str, list[Member]]]:
    """Return the members by each way to group them, such as "source", and then by their group."""
    found: dict[str, dict[str, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for member, groups in members:
        for name, text in groups.items():
            found[name][text].append(member)
    return {name: dict(sorted(groups.items())) for name, groups in found.items()}


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def interval(
    values: Sequence[float], scenes: Sequence[str], metric: Metric
) -> tuple[float, float] | None:
    """Return the mean's 95% interval, which allows for shared scenes if there are enough.

    Scenes can agree by chance, so it is never narrower than that of independent episodes.
    """
    ends = _of_independent(values, metric.is_rate)
    if ends is None:
        return None
    if can_cluster(scenes):
        error, degrees_of_freedom = clustered_error(values, scenes)
        centre, half = mean(values), t_quantile(0.975, degrees_of_freedom) * error
        ends = min(ends[0], centre - half), max(ends[1], centre + half)
    return metric.clipped(*ends)


def _of_independent(values: Sequence[float], rate: bool) -> tuple[float, float] | None:
    """Return Wilson's interval for a rate of zeros and ones or of equal values, else Student's."""
    count, centre = len(values), mean(values)
    # Student's would have no width for two equal marks. Wilson's allows a rate its widest spread.
    if rate and (len(set(values)) == 1 or set(values) <= {0, 1}):
        return _wilson(min(1.0, max(0.0, centre)), count)
    if count == 1:
        return None
    half = t_quantile(0.975, count - 1) * standard_error(values)
    return centre - half, centre + half


def can_cluster(scenes: Sequence[str]) -> bool:
    """Say whether enough scenes are named. Episodes that name none then form one more cluster."""
    return len(set(scenes) - {""}) >= MIN_SCENES


def standard_error(values: Sequence[float]) -> float:
    """Return the mean's standard error, without squares, which would overflow or vanish."""
    centre, count = mean(values), len(values)
    deviation = math.hypot(*(value - centre for value in values))
    return deviation / math.sqrt((count - 1) * count)


def clustered_error(values: Sequence[float], scenes: Sequence[str]) -> tuple[float, float]:
    """Return the mean's error and degrees of freedom over scenes, by Bell and McCaffrey."""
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


def t_quantile(probability: float, degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, probability))


def _wilson(share: float, count: int) -> tuple[float, float]:
    pull = Z95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = Z95 * math.sqrt(share * (1 - share) / count + pull / (4 * count)) / (1 + pull)
    return (0.0 if share == 0 else centre - half, 1.0 if share == 1 else centre + half)
