"""A stored run, with every selected episode, played or not."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ..errors import InputError
from ..nodes.scoring import Metric
from ..runs.folder import RunFolder
from ..runs.index import stored_summary
from ..runs.inputs import Inputs, read_inputs
from ..runs.results import Episode, EpisodeResult, RunSpec, RunState, Summary
from ..runs.statistics import metric_named

REJECTED_ADVICE = (
    "No resume plays an episode again whose action or answer was rejected, so mend the agent and "
    "start a new run."
)


class StoredRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.spec, self.summary = folder, folder.spec, stored_summary(folder)
        results = {result.key: result for result in self.summary.episodes}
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
    def step_budget(self) -> int | None:
        return _budget_of(self.spec)

    @property
    def notes(self) -> list[str]:
        """What must go wherever its score goes."""
        return [*map(str, self.summary.privileged), *self.summary.warnings]

    @property
    def label(self) -> str:
        """The graph, and what the request changed in it."""
        return self._label(changes_of(self.spec))

    @property
    def label_without_seed(self) -> str:
        return self._label(changes_of(self.spec, with_seed=False))

    def _label(self, edits: str) -> str:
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


def _budget_of(spec: RunSpec) -> int | None:
    """The budget in force, if the request asked for one."""
    asked = spec.request.step_budget
    return asked and (spec.loop_budget or asked)


def changes_of(spec: RunSpec, with_seed: bool = True) -> str:
    """What the request changed in the graph; empty if nothing."""
    request = spec.request
    edits = [f"{key}={value}" for key, value in request.overrides.items()]
    edits += [f"{new} for {old}" for old, new in request.swaps.items()]
    if budget := _budget_of(spec):
        edits.append(f"step budget {budget}")
    if with_seed and request.seed:
        edits.append(f"seed {request.seed}")
    return ", ".join(edits)


def status_of(episode: Episode) -> str:
    return episode.status if isinstance(episode, EpisodeResult) else "not run"


def is_final(episode: Episode) -> bool:
    return isinstance(episode, EpisodeResult) and episode.is_final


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


def metrics_of_other_code(runs: Sequence[StoredRun]) -> list[str]:
    """Return the metrics that `rescore` did not compute alike in all the runs that have them."""
    hashes: dict[str, set[str]] = {}
    for run in runs:
        added = {name: each.source_hash for each in run.summary.rescored for name in each.metrics}
        for name in run.summary.metrics:
            hashes.setdefault(name, set()).add(added.get(name, ""))
    return [name for name, found in hashes.items() if len(found) > 1]
