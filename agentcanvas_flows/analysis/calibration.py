"""Calibrates a stopping rule on a finished run, through a nodeset's `get_stopping_rule`."""

from __future__ import annotations

import io
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic import BaseModel, JsonValue

from ..errors import InputError
from ..graph.model import Graph
from ..graph.storage import read_graph
from ..nodes.catalog import Catalog
from ..nodes.scoring import Metric, ScoreHistory, StoppingRule
from ..runs.folder import RunFolder
from ..runs.log import read_firings
from ..runs.results import EpisodeResult, MetricSummary
from ..runs.statistics import interval, mean
from .stored import whole_summary

_CURVE_ERROR_RATES = tuple(percent / 100 for percent in (1, 2, *range(5, 100, 5)))
_RULE_COLOUR, _BASELINE_COLOURS = "#0072b2", ("#e69f00", "#8c8c8c")


class _Played(NamedTuple):
    result: EpisodeResult
    history: ScoreHistory


class Part(BaseModel):
    run_id: str
    episodes: int
    scenes: list[str]


class FixedStep(BaseModel):
    """The test episodes, if each had stopped at one step. `success` is by the way of voting."""

    steps: MetricSummary
    success: dict[str, MetricSummary]


class UnderRule(BaseModel):
    """The test episodes under the threshold that was fitted for an error rate."""

    error_rate: float
    threshold: float
    coverage: MetricSummary
    success: MetricSummary
    steps: MetricSummary
    steps_saved: float
    endings: dict[str, int]


class Calibration(UnderRule):
    run_id: str
    set: str
    seed: int | None
    calibration: Part
    test: Part
    full_budget: FixedStep
    curve: list[UnderRule]
    fixed_steps: list[FixedStep]
    episodes: list[dict[str, JsonValue]]
    warnings: list[str]


def calibrate(
    catalog: Catalog, run: RunFolder, error_rate: float, test: RunFolder | None, seed: int
) -> Calibration:
    if not 0 < error_rate < 1:
        raise InputError(f"--error-rate is {error_rate}; use a share between 0 and 1, such as 0.2.")
    nodes = dict(_node_ids(read_graph(run.path / "graph.json")))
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
    curve = [_under_rule(held_out, *each) for each in zip(rates, thresholds, strict=True)]
    chosen = curve[rates.index(error_rate)]
    longest = max(episode.history.steps for episode in held_out)
    fixed = [_after(held_out, steps) for steps in range(1, longest + 1)]
    node_id = nodes.get(rule.node_type, rule.usual_node_id)
    warnings = _warnings(run, test, played + held_out, chosen)
    if rule.node_type not in nodes:
        warnings.append(f"The run's graph has no {rule.node_type} to take the threshold.")
    return Calibration(
        **dict(chosen),
        run_id=run.run_id,
        set=f"{node_id}.threshold={chosen.threshold!r}",
        seed=None if test else seed,
        calibration=_describe(run, fitted),
        test=_describe(test or run, held_out),
        full_budget=fixed[-1],
        curve=curve,
        fixed_steps=fixed,
        episodes=[
            {"episode_id": e.result.episode_id, **asdict(e.history.replay(chosen.threshold))}
            for e in held_out
        ],
        warnings=warnings,
    )


def _node_ids(graph: Graph) -> Iterator[tuple[str, str]]:
    """Yield each node's type, and the id by which --set finds it, inside composites too."""
    for node in graph.nodes:
        yield node.type, node.id
        if node.subgraph is not None:
            yield from ((kind, f"*{name}") for kind, name in _node_ids(node.subgraph))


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
    summary = whole_summary(run, "leaving episodes out would bias the result")
    played = []
    for result in summary.episodes:
        try:
            played.append(_Played(result, _read_episode(run, result, rule)))
        except InputError as error:
            raise InputError(f"Run {run.run_id}, episode {result.episode_index}: {error}") from None
    return played


def _read_episode(run: RunFolder, result: EpisodeResult, rule: StoppingRule) -> ScoreHistory:
    log = filter(None, read_firings(run.episode_dir(result.key) / "log.jsonl"))
    firings = [firing for firing in log if firing.node_type == rule.scores_from]
    history = rule.read(firings[-1].model_dump(mode="json") if firings else {}, result.metrics)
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


def _describe(run: RunFolder, played: Sequence[_Played]) -> Part:
    return Part(run_id=run.run_id, episodes=len(played), scenes=sorted(_scenes(played)))


def _estimate(played: Sequence[_Played], values: Iterable[float], rate: bool) -> MetricSummary:
    numbers, scenes = list(map(float, values)), [episode.result.scene_id for episode in played]
    metric = Metric.rate("share") if rate else Metric("count", bounds=(0, None))
    return MetricSummary(mean=mean(numbers), ci95=interval(numbers, scenes, metric), n=len(numbers))


def _under_rule(played: Sequence[_Played], error_rate: float, threshold: float) -> UnderRule:
    replays = [episode.history.replay(threshold) for episode in played]
    sizes, steps = [replay.set_size for replay in replays], [replay.steps for replay in replays]
    return UnderRule(
        error_rate=error_rate,
        threshold=threshold,
        coverage=_estimate(played, (replay.truth_in_set for replay in replays), rate=True),
        success=_estimate(played, (replay.success for replay in replays), rate=True),
        steps=_estimate(played, steps, rate=False),
        steps_saved=1 - sum(steps) / sum(episode.history.steps for episode in played),
        endings={
            "one_option": sizes.count(1),
            "empty_set": sizes.count(0),
            "budget": sum(size > 1 for size in sizes),
        },
    )


def _after(played: Sequence[_Played], limit: int) -> FixedStep:
    marks = [episode.history.success_after(limit) for episode in played]
    return FixedStep(
        steps=_estimate(played, (min(limit, e.history.steps) for e in played), rate=False),
        success={vote: _estimate(played, (m[vote] for m in marks), rate=True) for vote in marks[0]},
    )


def _warnings(
    run: RunFolder, test: RunFolder | None, played: Sequence[_Played], chosen: UnderRule
) -> list[str]:
    warnings = []
    if test and run.spec.fingerprints["graph"] != test.spec.fingerprints["graph"]:
        warnings.append("The runs' graphs or settings differ, so the coverage is not guaranteed.")
    if any(e.history.steps < e.history.full_steps for e in played):
        warnings.append(
            "The step budget cut episodes short. The threshold is not valid for a larger budget."
        )
    if not chosen.steps_saved:
        warnings.append("No test episode stops early at this error rate.")
    return warnings


def plot(result: Calibration) -> bytes:
    """Return a PNG of success against the steps used, beside that of stopping at a fixed step."""
    from matplotlib.figure import Figure

    figure, fixed, curve = Figure((7, 4.5), layout="constrained"), result.fixed_steps, result.curve
    axes: Any = figure.subplots()
    # The votes often agree, so the line underneath is the wider one.
    for vote, colour, width in zip(fixed[0].success, _BASELINE_COLOURS, (3, 1), strict=False):
        steps, means = [at.steps.mean for at in fixed], [at.success[vote].mean for at in fixed]
        axes.plot(steps, means, ".-", color=colour, lw=width, label=f"Fixed step, {vote} vote")
    label = f"Stop when confident, error rates {curve[0].error_rate:g} to {curve[-1].error_rate:g}"
    steps, means = [at.steps.mean for at in curve], [at.success.mean for at in curve]
    axes.plot(steps, means, ".-", color=_RULE_COLOUR, label=label)
    label = f"Error rate {result.error_rate:g}, with its 95% interval"
    axes.plot([result.steps.mean] * 2, result.success.ci95, color=_RULE_COLOUR, lw=1)
    axes.plot(result.steps.mean, result.success.mean, "ko", fillstyle="none", ms=10, label=label)
    tested = f"{result.test.episodes} episodes in {len(result.test.scenes)} held-out scenes"
    axes.set(title=f"Success on {tested}", xlabel="Mean steps used", xlim=0, ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    figure.savefig(file := io.BytesIO(), format="png", dpi=200)
    return file.getvalue()
