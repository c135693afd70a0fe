"""Building a run's Summary from its folder."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..engine.action_sanity import CONSTANT, SATURATED
from ..graph.report import Privilege
from ..nodes.scoring import Metric
from .folder import RunFolder
from .marks import JUDGE
from .numerals import counted, without_numbers
from .rescores import Rescores
from .results import (
    ACTIVE,
    Episode,
    EpisodeResult,
    LabelGroup,
    MetricSummary,
    Rescored,
    RunOrigin,
    RunProgress,
    RunSpec,
    RunState,
    Sample,
    Summary,
    TaskSummary,
)
from .statistics import grouped, mean, metric_named, summarise_metrics

_MAX_WARNINGS, _MAX_EXAMPLES = 10, 5


def summarise(
    folder: RunFolder,
    state: RunState | None = None,
    results: list[EpisodeResult] | None = None,
    as_ended: bool = False,
) -> Summary:
    """Return a run's Summary. `state` and `results` are read unless the caller holds them.

    Until a run ends, its scores are over the episodes played so far, unless `as_ended`.
    """
    spec, state = folder.spec, state or folder.state()
    results = folder.results() if results is None else results
    rescores = Rescores(folder, results)
    results, rescored = rescores.results, rescores.applied
    unscored = {name for each in rescored if each.unscored for name in each.metrics}
    declared = _declared(spec, rescored, unscored)
    completed = [result for result in results if result.status == "completed"]
    # An env without a listing names an episode's scene only once it is played.
    scenes = {episode.key: episode.scene_id for episode in (*spec.episodes, *results)}
    by_key = {result.key: result for result in results}
    failed_before = folder.failed_before()
    so_far = state.status in ACTIVE and 0 < len(results) < len(spec.episodes) and not as_ended

    def metrics_of(episodes: Sequence[Episode]) -> dict[str, MetricSummary]:
        if so_far:
            # One that is being played again stays a failure until it has completed.
            episodes = [e for e in episodes if e.key in by_key or e.key in failed_before]
        played = [by_key.get(episode.key) for episode in episodes]
        values = [r.metrics if r and r.status == "completed" else None for r in played]
        return summarise_metrics(values, [scenes[e.key] for e in episodes], declared, unscored)

    def summary_of(own: Sequence[Episode]) -> TaskSummary:
        return TaskSummary(
            total=len(own),
            errors=sum(by_key[e.key].status != "completed" for e in own if e.key in by_key),
            chance=_chance(own),
            metrics=metrics_of(own),
        )

    by_task = {task: summary_of(own) for task, own in _tasks(spec.episodes)}
    by_group = {
        name: {text: summary_of(own) for text, own in groups.items()}
        for name, groups in grouped((e, e.groups) for e in spec.episodes).items()
    }
    labels = folder.labels()
    total = len(spec.episodes)
    attempts = [(result.usage, result.elapsed_sec) for result in results]
    attempts += folder.other_attempts({result.key for result in results})
    usage: Counter[str] = Counter()
    for spent, _ in attempts:
        usage.update(spent)
    warnings = [*spec.notices, *state.notices, *rescores.warnings]
    warnings += [
        *_warnings(results, completed, unscored),
        *_broken_declarations(declared, completed),
    ]
    if retried := len(failed_before & {result.key for result in completed}):
        warnings.append(f"{retried} episodes completed only after failing; see attempts/.")
    if rejected := sum(result.rejected for result in results):
        warnings.append(
            f"In {counted(rejected, 'episode')} the agent's action or answer was rejected. That is "
            "the agent's result, so no retry or resume plays such an episode again."
        )
    stored = {name: getattr(spec, name) for name in RunOrigin.model_fields}
    stored |= {name: getattr(state, name) for name in RunProgress.model_fields}
    stored |= {"run_id": folder.run_id, "privileged": _privileges([spec, state, *results])}
    stored["waiting"] = waiting = state.waiting if state.status in ACTIVE else None
    # Episode files may have been lost since the run ended.
    short = state.status == "completed" and (len(completed) < total or rescores.unjudged)
    stored["status"] = "incomplete" if short else "queued" if waiting else state.status
    if rescores.judge_error and state.status not in ACTIVE:
        stored["error"] = " ".join(filter(None, (state.error, rescores.judge_error)))
    for judge in rescores.judges[:1]:
        stored["conventions"] = spec.conventions | {JUDGE: judge.conventions}
    return Summary(
        **stored,
        run_dir=str(folder.path),
        name=labels.name,
        tags=labels.tags,
        seed=spec.request.seed,
        shard=spec.request.shard,
        sample=Sample.of(spec.request),
        selectors=_common_selectors(spec.episodes),
        total=total,
        completed=len(completed),
        errors=len(results) - len(completed),
        pending=total - len(results),
        so_far=so_far,
        with_node_errors=sum(bool(result.node_errors) for result in completed),
        repeated=retried,
        rejected=rejected,
        actions_per_query=max(filter(None, (r.actions_per_query for r in results)), default=None),
        unscored=len(rescores.unscored),
        unjudged=rescores.unjudged,
        judges=rescores.judges,
        scored_by=list(dict.fromkeys(node for result in completed for node in result.scored_by)),
        rescored=rescored,
        declared=declared,
        scenes=len(set(scenes.values()) - {""}),
        metrics=metrics_of(spec.episodes),
        by_task=by_task,
        by_group=by_group,
        by_label=_by_label(completed),
        chance=_chance(spec.episodes),
        usage=dict(usage),
        episode_sec=sum(seconds for _, seconds in attempts),
        warnings=list(dict.fromkeys(warnings)),
        obs_read=sorted({key for result in results for key in result.obs_read}),
        episodes=results,
    )


def _declared(spec: RunSpec, rescored: list[Rescored], unscored: set[str]) -> list[Metric]:
    """Return the declarations of the env and of the scorers, in both their forms."""
    rates = [*spec.rates, *(rate for each in rescored for rate in each.rates)]
    own = [*spec.metrics, *map(Metric.rate, rates)]
    own += [metric for each in rescored for metric in each.declared]
    # A scorer's failure is not the agent's, so it must not count as the worst value.
    open_ended = {
        name: replace(metric_named(name, own), bounds=(None, None), on_failure=None)
        for name in sorted(unscored)
    }
    return [*dict.fromkeys(m for m in own if m.name not in open_ended), *open_ended.values()]


def _broken_declarations(declared: list[Metric], completed: list[EpisodeResult]) -> Iterator[str]:
    for metric in declared:
        values = {r.metrics[metric.name] for r in completed if metric.name in r.metrics}
        if outside := [value for value in values if not metric.allows(value)]:
            yield (
                f"An episode gave {min(outside):g} for '{metric.name}', which its declaration "
                "rules out. So its bounds and its value on failure are not used."
            )


def _by_label(completed: list[EpisodeResult]) -> dict[str, dict[str, LabelGroup]]:
    indices: dict[tuple[str, str], list[int]] = defaultdict(list)
    for result in completed:
        for label in result.labels.items():
            indices[label].append(result.episode_index)
    groups: dict[str, dict[str, LabelGroup]] = defaultdict(dict)
    for (name, text), own in sorted(indices.items(), key=lambda item: -len(item[1])):
        groups[name][text] = LabelGroup(count=len(own), examples=own[:_MAX_EXAMPLES])
    return groups


def _privileges(records: list[RunSpec | RunState | EpisodeResult]) -> list[Privilege]:
    return list({str(way): way for record in records for way in record.privileged}.values())


def _common_selectors(episodes: Sequence[Episode]) -> dict[str, Any]:
    return {
        name: value
        for name, value in (episodes[0].selectors if episodes else {}).items()
        if name != "split" and all(episode.selectors.get(name) == value for episode in episodes)
    }


def _chance(episodes: Sequence[Episode]) -> float | None:
    chances = [episode.chance for episode in episodes if episode.chance is not None]
    return mean(chances) if chances and len(chances) == len(episodes) else None


def _tasks(episodes: Sequence[Episode]) -> list[tuple[str, list[Episode]]]:
    """Return each task's episodes, or nothing if there is only one task, and it has no id."""
    tasks: dict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        tasks[episode.task_id or json.dumps(episode.selectors, sort_keys=True)].append(episode)
    return [] if len(tasks) == 1 and not episodes[0].task_id else sorted(tasks.items())


def _episodes_warnings(results: list[EpisodeResult]) -> list[str]:
    """Return each warning once, with its count. Nodes' errors come first, so that all show."""
    texts = Counter(warning for result in results for warning in result.warnings)
    # A sound policy may stand still, or go flat out, in some episodes.
    suspect = Counter({text: texts.pop(text, 0) for text in (CONSTANT, SATURATED)})
    if suspect.total() > len(results) / 2:
        texts.update(dict(suspect.most_common(1)))
    errors = {error for result in results for error in result.node_errors}
    kinds: dict[str, list[str]] = defaultdict(list)
    for text in texts:
        kinds[without_numbers(text)].append(text)
    counts = [(alike, sum(texts[text] for text in alike)) for alike in kinds.values()]
    counts.sort(key=lambda kind: (kind[0][0] not in errors, -kind[1]))
    warnings = [
        f"{first} (in {counted(count, 'episode')}{', with other numbers too' if others else ''})"
        for (first, *others), count in counts[:_MAX_WARNINGS]
    ]
    if len(kinds) > _MAX_WARNINGS:
        more = counted(len(kinds) - _MAX_WARNINGS, "more warning")
        warnings.append(f"The episodes' own records hold {more}.")
    return warnings


def _warnings(
    results: list[EpisodeResult], completed: list[EpisodeResult], unscored: set[str]
) -> list[str]:
    warnings = _episodes_warnings(results)
    for name, count in Counter(name for result in completed for name in result.metrics).items():
        if count < len(completed) and name not in unscored:
            warnings.append(f"Only {count} of {len(completed)} completed episodes gave '{name}'.")
    served = {frozenset(result.served_models) for result in completed}
    if any(one - other and other - one for one in served for other in served):
        names = ", ".join(sorted(frozenset().union(*served)))
        warnings.append(f"Different episodes were answered by different models: {names}.")
    identities = Counter(
        (r.episode_id, r.scene_id, r.instruction, json.dumps(r.selectors)) for r in completed
    )
    repeats = sum(count - 1 for (episode_id, *_), count in identities.items() if episode_id)
    if repeats:
        warnings.append(
            f"{repeats} episodes repeat another's id, scene and instruction. "
            "Check that the env's panel acts on episode_index."
        )
    return warnings
