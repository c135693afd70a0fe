"""Is B better than A? The paired comparison of two runs, or of two groups of seeds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Literal

from pydantic import BaseModel

from ..errors import InputError, suggest
from ..graph.report import Privilege
from ..runs.results import Result
from ..runs.statistics import MIN_SCENES, can_cluster, headline_of, mean
from . import paired
from .changes import Change, changes_between
from .seeds import SeedGroup, Table, episode_gaps, episode_means, estimate, given_values
from .stored import (
    REJECTED_ADVICE,
    metric_of,
    metrics_of_other_code,
    pair_episodes,
    scores_of,
    status_of,
)

_USUAL_GAP = 0.05
_ENOUGH_SCENES = 10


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
        statuses = set(map(status_of, a.episodes(keys) + b.episodes(keys)))
        self._all_completed = statuses == {"completed"} and not is_unscored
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
            if self.is_rate:
                low, high = max(-1.0, low), min(1.0, high)
            result.ci95 = (low, high) if math.isfinite(high - low) else None
            result.p = 1.0 if _has_either_sign(result) else p
        return result


def _filled(values: Sequence[Sequence[float | None]], missing: float) -> Table:
    return [[missing if value is None else value for value in each] for each in values]


def _has_either_sign(result: MetricDifference) -> bool:
    return result.bounds is not None and result.bounds[0] <= 0 <= result.bounds[1]


class Side(BaseModel):
    """A or B of a comparison. Its counts are over all its runs."""

    # One for each seed.
    run_ids: list[str]
    seeds: list[int]
    label: str
    status: str
    coverage: str
    # Among the paired episodes.
    failed: int
    not_run: int
    with_node_errors: int = 0
    repeated: int = 0
    # Its episodes that the other run did not select.
    unpaired: int
    privileged: list[Privilege] = []
    # The env's outputs that its agent uses and the other's does not, in words.
    also_reads: list[str] = []


class Flip(BaseModel):
    """An episode whose headline metric changed, or that only one run completed."""

    key: str
    episode_index: int
    episode_id: str
    scene_id: str
    instruction: str
    a: float | None
    b: float | None
    status_a: str
    status_b: str


class Needed(BaseModel):
    """What would detect this gap in the headline metric four times out of five."""

    gap: float
    episodes: int
    scenes: int | None


class Comparison(Result):
    """B against A, on the episodes that both selected."""

    a: Side
    b: Side
    paired: int
    coverage: str
    scenes: int
    clustered: bool
    headline: str | None
    metrics: dict[str, MetricDifference]
    flipped: list[Flip]
    changes: list[Change]
    needed: Needed | None
    warnings: list[str]


def compare_groups(
    a: SeedGroup, b: SeedGroup, metric: str | None = None, gap: float | None = None
) -> Comparison:
    """Compare B with A. A single run is a group of one seed."""
    has_seeds = len(a.runs) > 1 or len(b.runs) > 1
    if gap is not None and has_seeds:
        raise InputError(
            "--gap is for two single runs. It does not estimate how many seeds to use."
        )
    if gap is not None and not 1e-9 <= gap <= 1e9:
        raise InputError(f"--gap {gap}: expected a number above 0, such as 0.05.")
    keys = pair_episodes(a.first, b.first)
    scenes = [a.scenes[key] or b.scenes[key] for key in keys]
    names, left_out = _metric_names(a, b, keys, metric)
    values = {name: PairedValues(name, a, b, keys, scenes) for name in names}
    metrics = {name: each.difference() for name, each in values.items()}
    if not has_seeds and a.first.folder.path.resolve() == b.first.folder.path.resolve():
        for same in (m for m in metrics.values() if m.difference is not None):
            same.ci95, same.p, same.bounds = (0.0, 0.0), 1.0, None
    declared = {each.name for run in (*a.runs, *b.runs) for each in run.summary.declared}
    headline = metric or headline_of(sorted(names, key=lambda name: name not in declared))
    sides = {"A": _side(a, b, keys), "B": _side(b, a, keys)}
    warnings = [
        *_scene_warnings(scenes),
        *_side_warnings("A", sides["A"], a, keys),
        *_side_warnings("B", sides["B"], b, keys),
        *_inherited(a.notes, b.notes),
        *left_out,
    ]
    warnings += [
        f"{name} has one seed, so the intervals do not cover how its score varies with the seed."
        for name, side in sides.items()
        if has_seeds and len(side.seeds) == 1
    ]
    needed = _needed(values[headline], headline, gap) if headline and not has_seeds else None
    if gap and not needed:
        warnings.append(
            f"--gap {gap:g}: the number of episodes cannot be estimated, because the difference "
            "between these runs does not vary from episode to episode."
        )
    changes = changes_between(a.first, b.first)
    return Comparison(
        a=sides["A"],
        b=sides["B"],
        paired=len(keys),
        coverage=_coverage(a, b, len(keys), sides),
        scenes=len(set(scenes) - {""}),
        clustered=can_cluster(scenes),
        headline=headline,
        metrics=metrics,
        flipped=list(_flips(a, b, keys, headline or "")),
        changes=[c for c in changes if not has_seeds or (c.kind, c.name) != ("settings", "seed")],
        needed=needed,
        warnings=warnings,
    )


def _metric_names(
    a: SeedGroup, b: SeedGroup, keys: list[str], asked: str | None
) -> tuple[list[str], list[str]]:
    """Return the metrics that both sides compute alike, and warnings about the others."""
    first, second = (
        dict.fromkeys(name for e in group.episodes(keys) for name in scores_of(e))
        for group in (a, b)
    )
    # A side that completed nothing has no metrics, yet its rates are 0.
    alone = first.keys() ^ second.keys() if first and second else set()
    warnings = [f"Only {'A' if n in first else 'B'} gives '{n}'." for n in sorted(alone)]
    if unlike := metrics_of_other_code([*a.runs, *b.runs]):
        judges = (judge for run in (*a.runs, *b.runs) for judge in run.summary.judges)
        is_judged = any(each.name in unlike for judge in judges for each in judge.metrics)
        source, fix = ("another judge", "--judge") if is_judged else ("other code", "file")
        warnings.append(
            f"{', '.join(unlike)} came from {source} in A than in B, and cannot be compared. "
            f"Rescore both with one {fix}."
        )
        if asked in unlike:
            raise InputError(warnings[-1])
    names = [name for name in first | second if name not in {*alone, *unlike}]
    if asked is not None and asked not in names:
        raise InputError(f"These runs do not both give '{asked}'.{suggest(asked, names)}")
    return names, warnings


def _side(group: SeedGroup, other: SeedGroup, keys: list[str]) -> Side:
    episodes = group.episodes(keys)
    statuses = [status_of(episode) for episode in episodes]
    completed = (episode for episode in episodes if status_of(episode) == "completed")
    worst = min(group.runs, key=lambda run: run.summary.completed)
    retried = (
        run.episodes[key] for run in group.runs for key in run.folder.failed_before() & set(keys)
    )
    return Side(
        run_ids=[run.folder.run_id for run in group.runs],
        seeds=group.seeds,
        label=group.label,
        status=worst.summary.status,
        coverage=group.coverage,
        failed=statuses.count("error"),
        not_run=statuses.count("not run"),
        with_node_errors=sum(bool(getattr(e, "node_errors", None)) for e in completed),
        repeated=sum(status_of(episode) == "completed" for episode in retried),
        unpaired=len(group.first.episodes) - len(keys),
        privileged=group.privileged,
        also_reads=_also_reads(group, other),
    )


def _also_reads(group: SeedGroup, other: SeedGroup) -> list[str]:
    if not other.first.spec.audited:
        return []
    shared = _outputs_read(other)
    return [
        f"the true pose ({output})" if wire_type == "POSE" else output
        for output, wire_type in _outputs_read(group).items()
        if output not in shared
    ]


def _outputs_read(group: SeedGroup) -> dict[str, str]:
    """Return the env's outputs that reach a decision, less those that were left unread in `obs`."""
    return {
        output: wire_type
        for run in group.runs
        for output, wire_type in run.spec.env_outputs.items()
        if output not in run.spec.obs_keys or {*run.spec.obs_keys[output]} & {*run.summary.obs_read}
    }


def _coverage(a: SeedGroup, b: SeedGroup, count: int, sides: dict[str, Side]) -> str:
    # What two runs share is a sample only if it is all of one.
    samples = (group.first.summary.sample for group in (a, b) if len(group.first.episodes) == count)
    shared = a.first.summary.model_copy(
        update={"total": count, "sample": next(filter(None, samples), None)}
    )
    missing = (
        f"{number:,} {noun} in {name}"
        for (name, side), group in zip(sides.items(), (a, b), strict=True)
        for number, noun in (
            (side.failed, "failed"),
            (side.not_run, "not run"),
            (side.with_node_errors, "with node errors"),
            (side.repeated, "repeated after failing"),
            (sum(run.summary.unscored for run in group.runs), "unscored"),
        )
        if number
    )
    privileged = (f"{name} privileged" for name, side in sides.items() if side.privileged)
    return ", ".join((shared.selection, *missing, *privileged))


def _flips(a: SeedGroup, b: SeedGroup, keys: list[str], metric: str) -> Iterator[Flip]:
    scorers = (each for run in (*a.runs, *b.runs) for each in run.summary.rescored)
    is_unscored = any(each.unscored and metric in each.metrics for each in scorers)
    for key in keys:
        (first, status_a), (second, status_b) = (_outcome(g, key, metric) for g in (a, b))
        # A judge's failure is no change in the agent.
        if is_unscored and status_a == status_b == "completed" and None in (first, second):
            continue
        if first != second or (status_a == "completed") != (status_b == "completed"):
            # Without a listing from the env, an episode has an identity only once it was begun.
            episode = (a if a.first.episodes[key].content_hash else b).first.episodes[key]
            known = episode.model_dump(include=set(Flip.model_fields))
            yield Flip(**known, a=first, b=second, status_a=status_a, status_b=status_b)


def _outcome(group: SeedGroup, key: str, metric: str) -> tuple[float | None, str]:
    """Return an episode's mean over the seeds, and its status: failed, if it failed with any."""
    statuses = map(status_of, group.episodes([key]))
    status = next((each for each in statuses if each != "completed"), "completed")
    values = given_values(group.values(metric, [key]))
    return mean(values) if len(values) == len(group.runs) else None, status


def _needed(values: PairedValues, name: str, gap: float | None) -> Needed | None:
    if values.is_rate and (gap or 0) > 1:
        raise InputError(f"--gap {gap:g}: {name} lies in 0..1. For 5 points, give 0.05.")
    gap = gap or (_USUAL_GAP if values.is_rate else None)
    differences, scenes = values.completed()
    count = gap and paired.episodes_needed(differences, scenes, gap, values.is_binary)
    if not (gap and count):
        return None
    in_scenes = math.ceil(count * len(set(scenes)) / len(scenes))
    return Needed(gap=gap, episodes=count, scenes=in_scenes if can_cluster(scenes) else None)


def _scene_warnings(scenes: list[str]) -> Iterator[str]:
    count = len(set(scenes) - {""})
    naive = "The intervals take the episodes as independent, and may be too narrow."
    if count < MIN_SCENES and not all(scenes):
        yield f"{scenes.count(''):,} episodes name no scene, so none are clustered. {naive}"
    elif count < MIN_SCENES:
        yield f"Too few scenes to cluster by: {count}, where it takes {MIN_SCENES}. {naive}"
    elif count < _ENOUGH_SCENES:
        yield f"With as few as {count} scenes, intervals that are clustered by scene are rough."


def _side_warnings(name: str, side: Side, group: SeedGroup, keys: list[str]) -> Iterator[str]:
    if side.unpaired:
        yield f"{side.unpaired:,} episodes of {name} are left out: the other run lacks them."
    if side.failed or side.not_run:
        advice, paired_keys = REJECTED_ADVICE, set(keys)
        if resumable := [run for run in group.runs if paired_keys - run.final_keys]:
            resume = min(resumable, key=lambda run: run.summary.completed).folder.resume_command
            advice = f"If the fix is in the graph or its code, start a new run; else: {resume}"
        yield (
            f"{side.failed + side.not_run:,} paired episodes failed or did not run in {name}. "
            f"They count as the worst value, and the intervals allow for any outcome. {advice}"
        )


def _inherited(first: list[str], second: list[str]) -> Iterator[str]:
    for text in dict.fromkeys([*first, *second]):
        owners = [name for name, own in (("A", first), ("B", second)) if text in own]
        yield f"{' and '.join(owners)}: {text}"
