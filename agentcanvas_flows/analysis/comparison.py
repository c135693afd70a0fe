"""Is B better than A? The paired comparison of two stored runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from ..errors import InputError, suggest
from ..graph.report import Privilege
from ..runs.results import Episode, EpisodeResult
from ..runs.statistics import MIN_SCENES, can_cluster, headline_of
from . import paired
from .changes import Change, changes_between
from .metric_differences import MetricDifference, PairedValues
from .pairing import Pair, pair_episodes
from .stored import StoredRun, metrics_of_other_code, status_of, value_of

_USUAL_GAP = 0.05
_ENOUGH_SCENES = 10


class Side(BaseModel):
    run_id: str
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
    # One for each run, of which a group of seeds has several. The counts above are over them all.
    run_ids: list[str] = []
    seeds: list[int] = []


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


class Comparison(BaseModel):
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

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def compare_runs(
    a: StoredRun, b: StoredRun, metric: str | None = None, gap: float | None = None
) -> Comparison:
    if gap is not None and not 1e-9 <= gap <= 1e9:
        raise InputError(f"--gap {gap}: expected a number above 0, such as 0.05.")
    pairs = pair_episodes(a, b)
    names, one_sided = _metric_names(pairs)
    names = scored_alike(names, a, b, metric)
    if metric is not None and metric not in names:
        raise InputError(f"These runs do not both give '{metric}'.{suggest(metric, names)}")
    rates = {*a.rates, *b.rates}
    values = {name: PairedValues(name, pairs, rates) for name in names}
    metrics = {name: each.difference() for name, each in values.items()}
    if a.folder.path.resolve() == b.folder.path.resolve():
        for same in (m for m in metrics.values() if m.difference is not None):
            same.ci95, same.p, same.bounds = (0.0, 0.0), 1.0, None
    headline = metric or headline_of(sorted(names, key=lambda name: name not in rates))
    scenes = [pair.known.scene_id for pair in pairs]
    sides = {
        "A": side_of(a, b, [p.a.key for p in pairs]),
        "B": side_of(b, a, [p.b.key for p in pairs]),
    }
    warnings = [*own_warnings(scenes, sides, [a], [b]), *one_sided, *rescored_apart(a, b)]
    needed = _needed(values[headline], headline, gap) if headline else None
    if gap and not needed:
        warnings.append(
            f"--gap {gap:g}: the number of episodes cannot be estimated, because the difference "
            "between these runs does not vary from episode to episode."
        )
    return Comparison(
        a=sides["A"],
        b=sides["B"],
        paired=len(pairs),
        coverage=coverage_of(a, len(pairs), sides),
        scenes=len(set(scenes) - {""}),
        clustered=can_cluster(scenes),
        headline=headline,
        metrics=metrics,
        flipped=list(_flips(pairs, headline or "")),
        changes=changes_between(a, b),
        needed=needed,
        warnings=warnings,
    )


def _metric_names(pairs: list[Pair]) -> tuple[list[str], list[str]]:
    """Those to compare, and a warning for each that one run does not compute."""
    first, second = (
        dict.fromkeys(
            name
            for episode in episodes
            if isinstance(episode, EpisodeResult) and episode.status == "completed"
            for name in episode.metrics
        )
        for episodes in zip(*pairs, strict=True)
    )
    # A run that completed nothing has no metrics, yet its rates are 0.
    alone = first.keys() ^ second.keys() if first and second else set()
    warnings = [f"Only {'A' if n in first else 'B'} gives '{n}'." for n in sorted(alone)]
    return [name for name in first | second if name not in alone], warnings


def side_of(run: StoredRun, other: StoredRun, paired_keys: list[str]) -> Side:
    statuses = [status_of(run.episodes[key]) for key in paired_keys]
    failed_before = run.folder.failed_before().intersection(paired_keys)
    return Side(
        run_id=run.folder.run_id,
        label=run.label,
        status=run.summary.status,
        coverage=run.summary.coverage,
        failed=statuses.count("error"),
        not_run=statuses.count("not run"),
        with_node_errors=sum(_has_node_errors(run.episodes[key]) for key in paired_keys),
        repeated=sum(status_of(run.episodes[key]) == "completed" for key in failed_before),
        unpaired=len(run.episodes) - len(paired_keys),
        privileged=run.summary.privileged,
        also_reads=_also_reads(run, other),
        run_ids=[run.folder.run_id],
        seeds=[run.seed],
    )


def _has_node_errors(episode: Episode) -> bool:
    return status_of(episode) == "completed" and bool(getattr(episode, "node_errors", None))


def _also_reads(run: StoredRun, other: StoredRun) -> list[str]:
    if not other.spec.audited:
        return []
    return [
        f"the true pose ({output})" if wire_type == "POSE" else output
        for output, wire_type in run.spec.env_outputs.items()
        if output not in other.spec.env_outputs
    ]


def coverage_of(a: StoredRun, count: int, sides: dict[str, Side]) -> str:
    clean = {"errors": 0, "pending": 0, "with_node_errors": 0, "repeated": 0, "privileged": []}
    shared = a.summary.model_copy(update={"total": count, **clean})
    missing = (
        f"{number:,} {noun} in {name}"
        for name, side in sides.items()
        for number, noun in (
            (side.failed, "failed"),
            (side.not_run, "not run"),
            (side.with_node_errors, "with node errors"),
            (side.repeated, "repeated after failing"),
        )
        if number
    )
    privileged = (f"{name} privileged" for name, side in sides.items() if side.privileged)
    return ", ".join((shared.coverage, *missing, *privileged))


def _flips(pairs: list[Pair], metric: str) -> Iterator[Flip]:
    for pair in pairs:
        first, second = (value_of(episode, metric) for episode in pair)
        status_a, status_b = map(status_of, pair)
        if first != second or (status_a == "completed") != (status_b == "completed"):
            yield Flip(
                **pair.known.model_dump(include=set(Flip.model_fields)),
                a=first,
                b=second,
                status_a=status_a,
                status_b=status_b,
            )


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


def own_warnings(
    scenes: list[str], sides: dict[str, Side], a: list[StoredRun], b: list[StoredRun]
) -> list[str]:
    """Return the warnings of a comparison of these runs, with those that the runs bring along."""
    notes = (list(dict.fromkeys(text for run in runs for text in run.notes)) for runs in (a, b))
    unfinished = (min(runs, key=lambda run: run.summary.completed) for runs in (a, b))
    resumes = [run.folder.resume_command for run in unfinished]
    return [*_scene_warnings(scenes), *_side_warnings(sides, resumes), *_inherited(*notes)]


def rescored_apart(a: StoredRun, b: StoredRun) -> Iterator[str]:
    if names := metrics_of_other_code([a, b]):
        yield (
            f"{', '.join(names)} came from other code in A than in B, and cannot be compared. "
            "Rescore both with one file."
        )


def scored_alike(names: list[str], a: StoredRun, b: StoredRun, asked: str | None) -> list[str]:
    """Return the metrics that one code gave in both runs. Refuses if another was asked for."""
    unlike = metrics_of_other_code([a, b])
    if asked in unlike:
        raise InputError(next(rescored_apart(a, b)))
    return [name for name in names if name not in unlike]


def _scene_warnings(scenes: list[str]) -> Iterator[str]:
    count = len(set(scenes) - {""})
    naive = "The intervals take the episodes as independent, and may be too narrow."
    if count < MIN_SCENES and not all(scenes):
        yield f"{scenes.count(''):,} episodes name no scene, so none are clustered. {naive}"
    elif count < MIN_SCENES:
        yield f"Too few scenes to cluster by: {count}, where it takes {MIN_SCENES}. {naive}"
    elif count < _ENOUGH_SCENES:
        yield f"With as few as {count} scenes, intervals that are clustered by scene are rough."


def _side_warnings(sides: dict[str, Side], resumes: list[str]) -> Iterator[str]:
    for (name, side), resume in zip(sides.items(), resumes, strict=True):
        if side.unpaired:
            yield f"{side.unpaired:,} episodes of {name} are left out: the other run lacks them."
        if side.failed or side.not_run:
            yield (
                f"{side.failed + side.not_run:,} paired episodes failed or did not run in {name}. "
                "Rates count them as 0, and their intervals allow for any outcome. "
                "If the fix is in the graph or its code, start a new run; "
                f"else: {resume}"
            )


def _inherited(first: list[str], second: list[str]) -> Iterator[str]:
    for text in dict.fromkeys([*first, *second]):
        owners = [name for name, own in (("A", first), ("B", second)) if text in own]
        yield f"{' and '.join(owners)}: {text}"
