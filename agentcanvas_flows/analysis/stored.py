"""Stored runs with every selected episode, played or not, and matching those of two runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ..errors import InputError
from ..nodes.edits import in_words
from ..nodes.scoring import Metric
from ..runs.folder import RunFolder
from ..runs.index import stored_summary
from ..runs.inputs import Inputs, differences, joined, read_inputs, some
from ..runs.results import Episode, EpisodeResult, RunSpec, RunState, Summary
from ..runs.statistics import headline_of, metric_named
from ..runs.summary import summarise

REJECTED_ADVICE = (
    "No resume plays an episode again whose action or answer was rejected, so mend the agent and "
    "start a new run."
)


class StoredRun:
    """A run's spec and Summary, with each selected episode by its key."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.spec, self.summary = folder, folder.spec, stored_summary(folder)
        if self.summary.so_far:
            # Comparisons, tables and exports are over every selected episode.
            self.summary = summarise(folder, as_ended=True)
        results = {result.key: result for result in self.summary.episodes}
        # Those that no resume plays again.
        self.final_keys = {key for key, result in results.items() if result.is_final}
        selected = sorted(self.spec.episodes, key=lambda episode: episode.episode_index)
        self.episodes: dict[str, Episode] = {e.key: results.get(e.key, e) for e in selected}

    @cached_property
    def state(self) -> RunState:
        return self.folder.state()

    @cached_property
    def inputs(self) -> list[Inputs]:
        return read_inputs(self.folder.path)

    @property
    def seed(self) -> int:
        return self.summary.seed

    @property
    def notes(self) -> list[str]:
        """The privileges and warnings that are shown wherever its score is."""
        return [*map(str, self.summary.privileged), *self.summary.warnings]

    def label(self, with_seed: bool = True) -> str:
        """Return the graph's name, and what the request changed in it."""
        edits = changes_of(self.spec, with_seed)
        return self.spec.graph_name + (f" ({edits})" if edits else "")


def whole_summary(run: RunFolder, why: str) -> Summary:
    """Return the Summary of a run whose episodes all completed. Refuse any other, saying `why`."""
    summary = stored_summary(run)
    if summary.shortfall or not summary.episodes:
        advice = REJECTED_ADVICE if summary.rejected else f"Finish it with: {run.resume_command}"
        raise InputError(
            f"Run {run.run_id} is {summary.status} ({summary.coverage}), and {why}. {advice}"
        )
    return summary


def changes_of(spec: RunSpec, with_seed: bool = True) -> str:
    """Return what the request changed in the graph, in words."""
    request = spec.request
    edits = [in_words(target, value) for target, value in request.overrides.items()]
    edits += [f"{new} for {old}" for old, new in request.swaps.items()]
    if budget := spec.step_budget:
        edits.append(f"step budget {budget}")
    if with_seed and request.seed:
        edits.append(f"seed {request.seed}")
    return ", ".join(edits)


def status_of(episode: Episode) -> str:
    return episode.status if isinstance(episode, EpisodeResult) else "not run"


def scores_of(episode: Episode) -> dict[str, float]:
    """Return its metrics if it completed. A failed episode's numbers are not scores."""
    if isinstance(episode, EpisodeResult) and episode.status == "completed":
        return episode.metrics
    return {}


def value_of(episode: Episode, metric: str) -> float | None:
    return scores_of(episode).get(metric)


def metric_of(name: str, runs: Sequence[StoredRun]) -> Metric:
    """Return what the name means in these runs together."""
    declared = (metric for run in runs for metric in run.summary.declared)
    values = (value_of(episode, name) for run in runs for episode in run.summary.episodes)
    return metric_named(name, declared, values)


def headline_of_runs(runs: Sequence[StoredRun]) -> str | None:
    """Return the best-known metric. One that all the runs give, and a declared one, come first."""
    played = [run.summary for run in runs if run.summary.completed]
    names = list(dict.fromkeys(name for each in played for name in each.metrics))
    shared = [name for name in names if all(name in each.metrics for each in played)]
    declared = {metric.name for each in played for metric in each.declared}
    return headline_of(sorted(shared or names, key=lambda name: name not in declared))


def changed_between(runs: Sequence[StoredRun]) -> list[str]:
    """Return the files and profiles of which these runs read different versions."""
    names, before = [], list[Inputs]()
    for run in runs:
        found = differences(before, run.inputs)
        # Each task has files that the others do not read.
        names += [each.name for each in found if each.a is not None and each.b is not None]
        before = joined([*before, *run.inputs])
    return list(dict.fromkeys(names))


def metrics_of_other_code(runs: Sequence[StoredRun]) -> list[str]:
    """Return the metrics that were not rescored or judged alike in all the runs that have them."""
    hashes: dict[str, set[str]] = {}
    for run in runs:
        added = {name: each.source_hash for each in run.summary.rescored for name in each.metrics}
        for name in run.summary.metrics:
            hashes.setdefault(name, set()).add(added.get(name, ""))
    unlike = [name for name, found in hashes.items() if len(found) > 1]
    # One profile may have reached other models at other times.
    judges = [judge for run in runs for judge in run.summary.judges[:1]]
    if len({model for judge in judges for model in judge.answered_by}) > 1:
        unlike += [metric.name for judge in judges for metric in judge.metrics]
    return list(dict.fromkeys(unlike))


def pair_episodes(a: StoredRun, b: StoredRun) -> list[str]:
    """Return the keys of the episodes that both selected. Refuse runs of different tasks."""
    if reason := why_incomparable(a, b):
        raise InputError(
            f"Runs {a.folder.run_id} and {b.folder.run_id} cannot be compared, because {reason}. "
            "Evaluate both on the same episodes, with the same env."
        )
    return [key for key in a.episodes if key in b.episodes]


def why_incomparable(a: StoredRun, b: StoredRun) -> str | None:
    if a.spec.split != b.spec.split:
        return f"their episodes differ: A played the split {a.spec.split}, and B {b.spec.split}"
    first, second = a.spec.conventions, b.spec.conventions
    if names := [n for n in first | second if first.get(n) != second.get(n)]:
        named = (f"{n} is {first.get(n)!r} in A and {second.get(n)!r} in B" for n in names)
        return f"their metric conventions differ: {'; '.join(named)}"
    if not (keys := [key for key in a.episodes if key in b.episodes]):
        return "they have no episode in common"
    if not (unlike := [key for key in keys if not _is_same(key, a, b)]):
        return None
    listed = some([str(a.episodes[key].episode_index) for key in unlike])
    cause = _first_difference(a.episodes[unlike[0]], b.episodes[unlike[0]])
    if a.spec.env_nodeset != b.spec.env_nodeset:
        cause += f" (the envs are {a.spec.env_nodeset} and {b.spec.env_nodeset})"
    return f"the content of episode {listed} differs: {cause}"


def _is_same(key: str, a: StoredRun, b: StoredRun) -> bool:
    first, second = a.episodes[key], b.episodes[key]
    alike = first.content_hash == second.content_hash and first.episode_id == second.episode_id
    if (hashed := first.content_hash and second.content_hash) and not alike:
        return False
    chosen_alike = first.selectors == second.selectors
    # An env that names no episode may give the same content for all of them.
    if not (hashed and first.episode_id):
        return chosen_alike and a.spec.env_nodeset == b.spec.env_nodeset
    # One that is given a task with each episode may name those of every task alike.
    return chosen_alike or not any(run.spec.request.episode_selectors for run in (a, b))


def _first_difference(a: Episode, b: Episode) -> str:
    for field in ("selectors", "episode_id", "scene_id", "instruction", "truth", "content_hash"):
        first, second = getattr(a, field), getattr(b, field)
        if first != second:
            return f"its {field} is {first!r:.120} in A and {second!r:.120} in B"
    return "the env does not identify it"
