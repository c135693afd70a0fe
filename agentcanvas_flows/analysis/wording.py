"""A comparison in words and table rows, the same in the terminal, the dashboard and Prefect."""

from __future__ import annotations

import json
from typing import Any

from ..runs.statistics import number
from .comparison import Comparison, Flip
from .metric_differences import MetricDifference

Row = dict[str, str]


def conclusions(comparison: Comparison) -> list[str]:
    """The answer first, then what it rests on."""
    name = comparison.headline
    if name is None:
        return ["These runs have no metric in common."]
    metric = comparison.metrics[name]
    basis = f"clustered by {comparison.scenes} scenes" if comparison.clustered else "not clustered"
    lines = [_verdict(name, metric), f"Paired over {comparison.coverage}; {basis}."]
    if test := metric.mcnemar:
        undecided = f", with {test.undecided:,} undecided" if test.undecided else ""
        lines.append(
            f"B gains {test.gained:,} episodes and loses {test.lost:,}{undecided}: "
            f"p = {test.p:.2g} by McNemar's test, which ignores scenes."
        )
    if needed := comparison.needed:
        scenes = f" in {_roughly(needed.scenes)} scenes" if needed.scenes else ""
        lines.append(
            f"Detecting a gap of {needed.gap:g} in {name} would take about "
            f"{_roughly(needed.episodes)} episodes{scenes}."
        )
    return lines


def difference_cells(metric: MetricDifference) -> Row:
    return {
        "B - A": number(metric.difference, "+"),
        "95% interval": " to ".join(number(end, "+") for end in metric.ci95 or [None]),
        "p": "-" if metric.p is None else f"{metric.p:.2g}",
    }


def metric_rows(comparison: Comparison) -> list[Row]:
    rows = [
        {"Metric": name, "A": number(m.a), "B": number(m.b), **difference_cells(m)}
        | {"n": f"{m.n:,}", "Missing": _missing(m)}
        for name, m in comparison.metrics.items()
    ]
    if not any(row["Missing"] for row in rows):
        for row in rows:
            del row["Missing"]
    return rows


def change_rows(comparison: Comparison) -> list[Row]:
    return [
        {"Differs in": change.kind, "What": change.name, "A": brief(change.a), "B": brief(change.b)}
        for change in comparison.changes
    ]


def flip_row(flip: Flip) -> Row:
    return {
        "#": str(flip.episode_index),
        "Scene": flip.scene_id,
        "Instruction": flip.instruction[:90],
        "A": _outcome(flip.a, flip.status_a),
        "B": _outcome(flip.b, flip.status_b),
    }


def brief(value: Any, limit: int = 200) -> str:
    text = "-" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}..."


def _verdict(name: str, metric: MetricDifference) -> str:
    if metric.difference is None:
        return f"There is no difference in {name} to give, because episodes lack it."
    cells = difference_cells(metric)
    figures = f"{cells['B - A']} (95% interval {cells['95% interval']})"
    if metric.is_clear:
        return f"B's {name} is {'higher' if metric.difference > 0 else 'lower'}: {figures}."
    return f"No clear difference in {name}: {figures}."


def _missing(metric: MetricDifference) -> str:
    counts = (("A", metric.missing_a), ("B", metric.missing_b))
    notes = [f"{count:,} in {name}" for name, count in counts if count]
    if metric.bounds:
        notes.append("could be {:+.3f} to {:+.3f}".format(*metric.bounds))
    elif metric.difference is None and metric.difference_completed is not None:
        notes.append(f"{metric.difference_completed:+.3f} over the rest")
    return ", ".join(notes)


def _outcome(value: float | None, status: str) -> str:
    if status != "completed":
        return "FAILED" if status == "error" else status
    return "-" if value is None else f"{value:.4g}"


def _roughly(count: int) -> str:
    return f"{round(count, 2 - len(str(count))):,}"
