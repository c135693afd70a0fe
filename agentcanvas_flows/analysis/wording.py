"""A comparison in words and table rows, the same in the terminal, the dashboard and Prefect."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from ..runs.log import NodeLogEntry
from ..runs.numerals import counted, numerals, p_value
from ..runs.results import JudgeSummary, MetricSummary, Summary
from ..runs.statistics import metric_named
from .comparison import Comparison, Flip, MetricDifference

Row = dict[str, str]


def conclusions(comparison: Comparison) -> list[str]:
    """Return the comparison's answer, and then what it rests on."""
    name = comparison.headline
    if name is None:
        return [f"These runs have no {'score' if comparison.metrics else 'metric'} in common."]
    metric = comparison.metrics[name]
    basis = f"clustered by {comparison.scenes} scenes" if comparison.clustered else "not clustered"
    of_a, of_b = len(comparison.a.seeds), len(comparison.b.seeds)
    if max(of_a, of_b) > 1:
        basis += (
            f", and over {of_a} seeds" if of_a == of_b else f", and over {of_a} and {of_b} seeds"
        )
    lines = [_verdict(name, metric), f"Paired over {comparison.coverage}; {basis}."]
    for label, side in (("A", comparison.a), ("B", comparison.b)):
        if side.also_reads:
            lines.append(f"{label} also reads {', '.join(side.also_reads)}.")
    if test := metric.mcnemar:
        undecided = f", with {test.undecided:,} undecided" if test.undecided else ""
        p = p_value(test.p)
        lines.append(
            f"B gains {counted(test.gained, 'episode')} and loses {test.lost:,}{undecided}: "
            f"p {p if p.startswith('<') else f'= {p}'} by McNemar's test, which ignores scenes."
        )
    if needed := comparison.needed:
        scenes = f" in {_roughly(needed.scenes)} scenes" if needed.scenes else ""
        lines.append(
            f"Detecting a gap of {needed.gap:g} in {name} would take about "
            f"{_roughly(needed.episodes)} episodes{scenes}."
        )
    return lines


def difference_cells(metric: MetricDifference) -> Row:
    difference, *ends = numerals([metric.difference, *(metric.ci95 or [None])], "+")
    return {"B - A": difference, "95% interval": " to ".join(ends), "p": p_value(metric.p)}


def summary_rows(summary: Summary) -> list[Row]:
    rows = []
    for name, metric in summary.metrics.items():
        mean, ends, count = metric_cells(metric)
        row = {"Metric": name, "Mean": mean, "95% interval": ends}
        rows.append(row | {"n": str(count), "": _note(summary, name)})
    return rows


def judge_rows(judges: Sequence[JudgeSummary]) -> list[Row]:
    """Return a row for each judge, with how far it agrees with the first."""
    rows = []
    for judge in judges:
        both, stated = judge.agreement, judge.conventions
        row = {"Judge": judge.profile + " (current)" * judge.is_current}
        row |= {"Model": str(stated["model"]), "Protocol": str(stated["protocol"])}
        row[judges[0].metrics[0].name] = numerals([judge.mean])[0]
        row["Unscored"] = f"{judge.unscored:,}"
        row["Same mark as the current"] = f"{both.same:,} of {both.n:,}" if both else ""
        rows.append(row | {"Mean gap in marks": f"{both.mean_gap:.2f}" if both else ""})
    return rows


def whose_marks(judge: JudgeSummary) -> str:
    names = " and ".join(metric.name for metric in judge.metrics)
    return f"The judge '{judge.profile}' ({judge.conventions['model']}) gives {names}."


def convention(value: object) -> str:
    parts = value.items() if isinstance(value, dict) else ()
    return ", ".join(f"{name} {each}" for name, each in parts) or str(value)


def metric_cells(metric: MetricSummary) -> tuple[str, str, int]:
    mean, *ends = numerals([metric.mean, *(metric.ci95 or [None])])
    return mean, " to ".join(ends), metric.n


def _note(summary: Summary, name: str) -> str:
    metric, notes = summary.metrics[name], [summary.caveats] if summary.caveats else []
    is_part = summary.split_size not in (None, summary.total)
    part = f"{summary.total:,} of {summary.split_size:,}" if is_part else ""
    if selection := ", ".join(filter(None, (part, summary.sampling))):
        notes.insert(0, selection)
    meaning = metric_named(name, summary.declared)
    if metric.mean_completed is not None and metric.mean is not None:
        at_best = metric.bounds and metric.bounds[meaning.sign > 0]
        other = f"; as {meaning.best:g} it would be {at_best:.3f}" if metric.bounds else ""
        # After another caveat, "counted" would seem to be said of those episodes.
        subject = "counted" if summary.caveats == summary.shortfall else "a failure counts"
        notes.append(f"{subject} as {meaning.on_failure:g}{other}")
    elif metric.mean_completed is not None:
        notes.append(f"{metric.mean_completed:.3f} over the rest")
    if meaning.better == "lower":
        notes.append("lower is better")
    if name == "success" and summary.chance is not None:
        notes.append(f"chance {summary.chance:.3f}")
    return ", ".join(notes)


def metric_rows(comparison: Comparison) -> list[Row]:
    rows = [
        {"Metric": name + " ↓" * (m.better == "lower")}
        | dict(zip("AB", numerals([m.a, m.b]), strict=True))
        | difference_cells(m)
        | {"n": f"{m.n:,}", "Missing": _missing(m)}
        for name, m in comparison.metrics.items()
    ]
    if not any(row["Missing"] for row in rows):
        for row in rows:
            del row["Missing"]
    return rows


def change_rows(comparison: Comparison) -> list[Row]:
    return [
        {"Differs in": change.kind, "What": change.name, **contrast(change.a, change.b)}
        for change in comparison.changes
    ]


def port_values(firing: NodeLogEntry) -> dict[str, Any]:
    """Return a firing's inputs and outputs, named as in a Divergence's `ports`."""
    sides = {"inputs": firing.inputs, "outputs": firing.outputs}
    return {f"{side}.{port}": v for side, values in sides.items() for port, v in values.items()}


def flip_row(flip: Flip) -> Row:
    return {
        "#": str(flip.episode_index),
        "Scene": flip.scene_id,
        "Instruction": flip.instruction[:90],
        "A": _outcome(flip.a, flip.status_a),
        "B": _outcome(flip.b, flip.status_b),
    }


def brief(value: Any, limit: int = 200) -> str:
    return cut(_spelled(value), 0, limit)


def contrast(a: Any, b: Any, limit: int = 200) -> Row:
    """Return both values in brief, cut where they differ, since prompts often begin alike."""
    first, second = _spelled(a), _spelled(b)
    alike = next((n for n, (x, y) in enumerate(zip_longest(first, second)) if x != y), 0)
    start = alike - limit // 4 if alike > limit * 3 // 4 else 0
    return {"A": cut(first, start, limit), "B": cut(second, start, limit)}


def _spelled(value: Any) -> str:
    return "-" if value is None else json.dumps(value, ensure_ascii=False)


def cut(text: str, start: int, limit: int) -> str:
    """Return a part of the text, with dots where more was left out."""
    end = start + limit
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")


def _verdict(name: str, metric: MetricDifference) -> str:
    if metric.difference is None:
        return f"There is no difference in {name} to give, because episodes lack it."
    cells = difference_cells(metric)
    figures = f"{cells['B - A']} (95% interval {cells['95% interval']})"
    if metric.is_clear:
        way = "higher" if metric.difference > 0 else "lower"
        if metric.better == "lower":
            way += f", which is {'better' if way == 'lower' else 'worse'}"
        return f"B's {name} is {way}: {figures}."
    if missing := metric.missing_a + metric.missing_b:
        return f"Cannot tell, with {counted(missing, 'result')} missing: {name} {figures}."
    if metric.ci95 is None:
        return f"Too few episodes to tell: {name} {cells['B - A']}, with no interval."
    if not metric.ci95[0] <= 0 <= metric.ci95[1]:
        # The interval is approximate, and is not corrected for many comparisons.
        corrected = "the corrected " * (metric.p_corrected not in (None, metric.p))
        figures += f", because {corrected}p is {p_value(metric.p_corrected or metric.p)}"
    return f"No clear difference in {name}: {figures}."


def _missing(metric: MetricDifference) -> str:
    counts = (("A", metric.missing_a), ("B", metric.missing_b))
    notes = [f"{count:,} in {name}" for name, count in counts if count]
    if metric.bounds:
        notes.append("could be {} to {}".format(*numerals(metric.bounds, "+")))
    elif metric.difference is None and metric.difference_completed is not None:
        notes.append("{} over the rest".format(*numerals([metric.difference_completed], "+")))
    return ", ".join(notes)


def _outcome(value: float | None, status: str) -> str:
    if status != "completed":
        return "FAILED" if status == "error" else status
    return "-" if value is None else f"{value:.4g}"


def _roughly(count: int) -> str:
    return f"{round(count, 2 - len(str(count))):,}" if count < 10**12 else f"{count:.1e}"
