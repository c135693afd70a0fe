"""Calibrates a stopping rule on a finished run, through a nodeset's `get_stopping_rule`."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import orjson

from ..errors import InputError
from ..nodes.catalog import Catalog
from ..nodes.scoring import ScoreHistory, StoppingRule
from ..runs.folder import RunFolder
from ..runs.index import stored_summary
from ..runs.log import read_firings
from ..runs.results import EpisodeResult
from ..runs.statistics import interval, mean

_CURVE_ERROR_RATES = tuple(percent / 100 for percent in (1, 2, *range(5, 100, 5)))


@dataclass(frozen=True)
class _Played:
    result: EpisodeResult
    history: ScoreHistory


def calibrate(
    catalog: Catalog, run: RunFolder, error_rate: float, test: RunFolder | None, seed: int
) -> dict[str, Any]:
    if not 0 < error_rate < 1:
        raise InputError(f"--error-rate is {error_rate}; use a share between 0 and 1, such as 0.2.")
    nodes = _node_ids(run)
    rule = _find_rule(catalog, run, nodes)
    played = _read_run(run, rule)
    fitted, held_out = (played, _read_run(test, rule)) if test else _split(run, played, seed)
    if test and (shared := sorted(_scenes(fitted) & _scenes(held_out))):
        raise InputError(
            f"Runs {run.run_id} and {test.run_id} share {len(shared)} scenes, such as "
            f"'{shared[0]}'. Test on other scenes, or leave out --test to split one run."
        )
    if len(fitted) < (needed := rule.episodes_needed(error_rate)):
        whole = "" if test else f" Half the scenes calibrate, so evaluate about {2 * needed}."
        raise InputError(
            f"An error rate of {error_rate} needs at least {needed} episodes to calibrate on, and "
            f"run {run.run_id} gives {len(fitted)}.{whole} Add episodes or raise --error-rate."
        )
    rates = sorted(
        rate
        for rate in {error_rate, *_CURVE_ERROR_RATES}
        if rule.episodes_needed(rate) <= len(fitted)
    )
    thresholds = rule.thresholds([episode.history for episode in fitted], rates)
    curve = [
        {"error_rate": rate, "threshold": threshold, **_under_rule(held_out, threshold)}
        for rate, threshold in zip(rates, thresholds, strict=True)
    ]
    chosen = curve[rates.index(error_rate)]
    longest = max(episode.history.steps for episode in held_out)
    fixed = [_after(held_out, steps) for steps in range(1, longest + 1)]
    node_id = nodes.get(rule.node_type, rule.usual_node_id)
    warnings = _warnings(run, test, played + held_out, chosen)
    if rule.node_type not in nodes:
        warnings.append(f"The run's graph has no {rule.node_type} to take the threshold.")
    return {
        "run_id": run.run_id,
        **chosen,
        "set": f"{node_id}.threshold={chosen['threshold']!r}",
        "seed": None if test else seed,
        "calibration": _describe(run, fitted),
        "test": _describe(test or run, held_out),
        "full_budget": fixed[-1],
        "curve": curve,
        "fixed_steps": fixed,
        "episodes": [
            {"episode_id": e.result.episode_id, **asdict(e.history.replay(chosen["threshold"]))}
            for e in held_out
        ],
        "warnings": warnings,
    }


def _node_ids(run: RunFolder) -> dict[str, str]:
    """By node type, with the nodes of composites."""

    def walk(graph: dict[str, Any]) -> Iterable[tuple[str, str]]:
        for node in graph.get("nodes", ()):
            yield node["type"], node["id"]
            yield from ((kind, f"*{name}") for kind, name in walk(node.get("subgraph") or {}))

    path = run.path / "graph.json"
    try:
        return dict(walk(orjson.loads(path.read_bytes())))
    except (ValueError, KeyError, AttributeError):
        raise InputError(f"{path} is not the graph that the run stored.") from None


def _find_rule(catalog: Catalog, run: RunFolder, nodes: dict[str, str]) -> StoppingRule:
    for entry in catalog.bundled_first():
        rule = entry.instance.get_stopping_rule()
        if rule is not None and rule.scores_from in nodes:
            return rule
    raise InputError(
        f"Run {run.run_id} is of graph '{run.spec.graph_name}', which has no stopping rule to "
        "calibrate; see docs/explore-eqa.md."
    )


def _read_run(run: RunFolder, rule: StoppingRule) -> list[_Played]:
    summary = stored_summary(run)
    if summary.shortfall or not summary.episodes:
        raise InputError(
            f"Run {run.run_id} is {summary.status} ({summary.coverage}), and leaving episodes out "
            f"would bias the result. Finish it with: {run.resume_command}"
        )
    played = []
    for result in summary.episodes:
        try:
            played.append(_Played(result, _read_episode(run, result, rule)))
        except InputError as error:
            raise InputError(f"Run {run.run_id}, episode {result.episode_index}: {error}") from None
    return played


def _read_episode(run: RunFolder, result: EpisodeResult, rule: StoppingRule) -> ScoreHistory:
    log = filter(None, read_firings(run.episode_dir(result.key) / "log.jsonl"))
    firings = [firing for firing in log if firing.get("node_type") == rule.scores_from]
    history = rule.read(firings[-1] if firings else {}, result.metrics)
    budget = min(history.full_steps, result.step_budget or float("inf"))
    if history.stopped_early or history.steps < budget:
        raise InputError(
            f"it stopped early, after {history.steps} steps, and calibration needs whole "
            "episodes. Evaluate again without a threshold."
        )
    if not result.scene_id:
        raise InputError("its env named no scene, so the test scenes cannot be kept apart.")
    return history


def _scenes(played: Sequence[_Played]) -> set[str]:
    return {episode.result.scene_id for episode in played}


def _split(run: RunFolder, played: list[_Played], seed: int) -> tuple[list[_Played], list[_Played]]:
    scenes = sorted(_scenes(played))
    if len(scenes) < 2:
        raise InputError(
            f"Run {run.run_id} has one scene, which leaves none to test on. Evaluate more "
            "episodes, or name a run on other scenes with --test."
        )
    held_out = set(random.Random(seed).sample(scenes, len(scenes) // 2))
    return (
        [episode for episode in played if episode.result.scene_id not in held_out],
        [episode for episode in played if episode.result.scene_id in held_out],
    )


def _describe(run: RunFolder, played: Sequence[_Played]) -> dict[str, Any]:
    return {"run_id": run.run_id, "episodes": len(played), "scenes": sorted(_scenes(played))}


def _estimate(
    played: Sequence[_Played], values: Iterable[float], rate: bool = True
) -> dict[str, Any]:
    numbers, scenes = list(map(float, values)), [episode.result.scene_id for episode in played]
    return {"mean": mean(numbers), "ci95": interval(numbers, scenes, rate), "n": len(numbers)}


def _under_rule(played: Sequence[_Played], threshold: float) -> dict[str, Any]:
    histories = [episode.history for episode in played]
    replays = [history.replay(threshold) for history in histories]
    sizes, steps = [replay.set_size for replay in replays], [replay.steps for replay in replays]
    return {
        "coverage": _estimate(played, (replay.truth_in_set for replay in replays)),
        "success": _estimate(played, (replay.success for replay in replays)),
        "steps": _estimate(played, steps, rate=False),
        "steps_saved": 1 - sum(steps) / sum(history.steps for history in histories),
        "endings": {
            "one_option": sizes.count(1),
            "empty_set": sizes.count(0),
            "budget": sum(size > 1 for size in sizes),
        },
    }


def _after(played: Sequence[_Played], limit: int) -> dict[str, Any]:
    histories = [episode.history for episode in played]
    marks = [history.success_after(limit) for history in histories]
    return {
        "steps": _estimate(
            played, (min(limit, history.steps) for history in histories), rate=False
        ),
        "success": {vote: _estimate(played, (mark[vote] for mark in marks)) for vote in marks[0]},
    }


def _warnings(
    run: RunFolder, test: RunFolder | None, played: Sequence[_Played], chosen: dict[str, Any]
) -> list[str]:
    warnings = []
    if test and run.spec.fingerprints["graph"] != test.spec.fingerprints["graph"]:
        warnings.append("The runs' graphs or settings differ, so the coverage is not guaranteed.")
    if any(e.history.steps < e.history.full_steps for e in played):
        warnings.append(
            "The step budget cut episodes short. The threshold is not valid for a larger budget."
        )
    if not chosen["steps_saved"]:
        warnings.append("No test episode stops early at this error rate.")
    return warnings
