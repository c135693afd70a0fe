"""Runs as a table for a paper, one row for each, in Markdown or LaTeX."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..runs.numerals import number, numerals
from ..runs.statistics import is_rate
from . import paired
from .stored import StoredRun, value_of

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def as_markdown(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    heading, *rows = ([_markdown(cell) for cell in row] for row in _cells(runs, metrics))
    rule = ["---", "---", *["---:"] * len(metrics)]
    lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *rows)]
    return "\n".join([*lines, "", *(f"- {_markdown(note)}" for note in _notes(runs)), ""])


def as_latex(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    # The braces keep a row that begins with [ or * from being read as an option of the one above.
    heading, *rows = (
        "{" + "} & {".join(map(_latex, row)) + r"} \\" for row in _cells(runs, metrics)
    )
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {_one_line(note)}" for note in _notes(runs)),
        rf"\begin{{tabular}}{{ll{'r' * len(metrics)}}}",
        *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])


def _cells(runs: Sequence[StoredRun], metrics: Sequence[str]) -> list[list[str]]:
    labels, rows = [run.label for run in runs], [["Agent", "Over", *metrics]]
    for run in runs:
        label = run.label + (f", {run.folder.run_id}" if labels.count(run.label) > 1 else "")
        rows.append([label, run.summary.coverage, *(_score(run, name) for name in metrics)])
    return rows


def _score(run: StoredRun, name: str) -> str:
    metric = run.summary.metrics.get(name)
    if metric is None or metric.mean is None:
        return "n/a"
    fewer = f", n = {metric.n:,}" if metric.n < run.summary.total else ""
    if metric.ci95 is None:
        return number(metric.mean) + fewer
    low, high = metric.ci95
    scored = [(value_of(episode, name), episode.scene_id) for episode in run.episodes.values()]
    counted = [(value or 0.0, s) for value, s in scored if value is not None or metric.bounds]
    values, scenes = zip(*counted, strict=True)
    if paired.can_cluster(scenes):
        clustered = paired.by_scene(values, scenes)
        low, high = min(low, clustered.low), max(high, clustered.high)
    if is_rate(name, values, run.spec.rates):
        low, high = max(0.0, low), min(1.0, high)
    return "{} ({}, {})".format(*numerals([metric.mean, low, high])) + fewer


def _notes(runs: Sequence[StoredRun]) -> Iterator[str]:
    yield "Means with 95% intervals. Rates count an episode that failed or did not run as 0."
    for row, run in enumerate(runs, 1):
        scenes = [episode.scene_id for episode in run.episodes.values()]
        facts = [
            f"clustered by {len(set(scenes))} scenes"
            if paired.can_cluster(scenes)
            else "too few known scenes to cluster by",
            *(f"{name}: {value}" for name, value in run.spec.conventions.items()),
        ]
        warnings = "".join(f" {warning}" for warning in run.notes)
        yield f"Row {row} is run {run.folder.run_id}; {'; '.join(facts)}.{warnings}"


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _markdown(text: str) -> str:
    """An underscore inside a word is no markup."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))
