"""An experiment's charts: each variant's score with its interval, and score against cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import streamlit as st

from agentcanvas_flows.runs.numerals import counted
from agentcanvas_flows.runs.results import RunHeader

from .addresses import choose

_MONEY, _TOKENS, _TIME = "US dollars", "Tokens", "Seconds"
_HEIGHT_PX, _ROW_PX = 300, 22
# With more, the names would cover each other. The tooltips still have them.
_MOST_NAMED = 12


class Scored(NamedTuple):
    """A variant that has a score."""

    label: str
    mean: float
    ci95: tuple[float, float] | None
    coverage: str
    runs: Sequence[RunHeader]


class _Point(NamedTuple):
    variant: str
    score: float
    low: float | None
    high: float | None
    over: str
    cost: float | None = None


def show_charts(variants: Sequence[Scored], metric: str) -> None:
    """Draw both charts side by side, if there are variants to tell apart."""
    if len(variants) < 2:
        return
    points, labels = [], [each.label for each in variants]
    for place, each in enumerate(variants, 1):
        # Equal names would share a row.
        name = each.label + f" ({place})" * (labels.count(each.label) > 1)
        if failed := sum(run.errors + run.pending for run in each.runs):
            name = f"({failed:,} failed or not run) {name}"
        name = "(privileged) " * any(run.privileged for run in each.runs) + name
        low, high = each.ci95 or (None, None)
        points.append(_Point(name, each.mean, low, high, each.coverage))
    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Intervals", anchor=False)
        _draw_intervals(points, metric)
    with right:
        _score_against_cost(points, [each.runs for each in variants], metric)


def _score_against_cost(
    points: Sequence[_Point], runs: Sequence[Sequence[RunHeader]], metric: str
) -> None:
    costs = [_costs(summaries) for summaries in runs]
    kinds = [kind for kind in (_MONEY, _TOKENS, _TIME) if any(each.get(kind) for each in costs)]
    if not kinds:
        return
    st.subheader("Score against cost", anchor=False)
    chart = st.container()
    with st.container(width=160):
        kind = choose("Cost", "cost", kinds)
    known = [
        p._replace(cost=own[kind]) for p, own in zip(points, costs, strict=True) if kind in own
    ]
    with chart:
        _draw_costs(known, metric, f"{kind} per episode")
    if left_out := len(points) - len(known):
        st.caption(f"Left out, since their cost is not known: {counted(left_out, 'variant')}.")
    if any(summary.usage.get("cache_hits") for summaries in runs for summary in summaries):
        st.warning(
            "Some replies came from the cache, so those variants look cheaper than they are."
        )


def _costs(summaries: Sequence[RunHeader]) -> dict[str, float]:
    """Return what an episode cost on average. Money is left out if a call had no price."""

    def used(*names: str) -> float:
        return sum(each.usage.get(name, 0) for each in summaries for name in names)

    totals = {_TOKENS: used("prompt_tokens", "completion_tokens")}
    totals[_TIME] = sum(each.episode_sec for each in summaries)
    if not used("unpriced_calls"):
        totals[_MONEY] = used("cost_usd")
    played = sum(each.completed + each.errors for each in summaries)
    return {kind: total / played for kind, total in totals.items()} if played else {}


def _draw_intervals(points: Sequence[_Point], metric: str) -> None:
    """Draw a row for each point, in their order."""
    names = {"labelLimit": 320, "labelOverlap": False, "grid": True}
    variant = {"field": "variant", "type": "nominal", "sort": None, "title": None, "axis": names}
    layers = _dots_with_intervals("x", f"{metric}, with its 95% interval")
    _show(
        points,
        {"encoding": {"y": variant}, "layer": layers},
        max(_HEIGHT_PX, 70 + _ROW_PX * len(points)),
    )


def _draw_costs(points: Sequence[_Point], metric: str, cost: str) -> None:
    layers = _dots_with_intervals("y", metric)
    if len(points) <= _MOST_NAMED:
        mark = {"type": "text", "align": "left", "dx": 9, "limit": 200, "color": "#808495"}
        place = {"y": {"field": "score", "type": "quantitative"}, "text": {"field": "variant"}}
        layers.append({"mark": mark, "encoding": place})
    # The margin leaves room for the costliest point's name.
    domain = [0, 1.5 * max(point.cost or 0 for point in points) or 1]
    across = {"field": "cost", "type": "quantitative", "title": cost, "scale": {"domain": domain}}
    _show(points, {"encoding": {"x": across}, "layer": layers}, _HEIGHT_PX)


def _dots_with_intervals(axis: str, title: str) -> list[Any]:
    scale = {"type": "quantitative", "title": title, "scale": {"zero": False, "padding": 12}}
    ends = {axis: {"field": "low", **scale}, f"{axis}2": {"field": "high"}}
    figures = [
        {"field": name, "type": "quantitative", "format": ".4~g"} for name in ("low", "high")
    ]
    score = {"field": "score", "type": "quantitative", "format": ".4~g"}
    tooltip = [{"field": "variant"}, score, *figures, {"field": "over"}]
    dot = {"type": "circle", "size": 80, "opacity": 1}
    return [
        {"mark": {"type": "rule", "strokeWidth": 2, "color": "#808495"}, "encoding": ends},
        {"mark": dot, "encoding": {axis: {"field": "score", **scale}, "tooltip": tooltip}},
    ]


def _show(points: Sequence[_Point], spec: dict[str, Any], height: int) -> None:
    st.vega_lite_chart([point._asdict() for point in points], spec, height=height)
