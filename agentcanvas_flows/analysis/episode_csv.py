"""Runs with one row for each selected episode: as CSV that is safe to open, or as a DataFrame."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from ..nodes.scoring import Metric
from ..runs.results import Episode, EpisodeResult
from .stored import StoredRun, metric_of, status_of, value_of

Row = dict[str, str | float | None]
_IDENTITY = ("episode_index", "episode_id", "scene_id", "task_id", "instruction", "truth")
_OUTCOME = ("step_count", "seed", "elapsed_sec", "error")
_FIXED = ("run_id", "run_label", "run_coverage", *_IDENTITY, "status", *_OUTCOME)
# Where semicolons separate columns, a spreadsheet sees no quotes around our cells, and begins one
# of its own after each semicolon and line break.
_FORMULA = re.compile(
    r"(?:^|(?<=[;\r\n]))(?=(?:[^\S\r\n]|\")*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])"
)


def episodes_as_csv(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    rows = [row for run in runs for row in _rows(run, metrics)]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    table: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text).writerows(map(_inert, row) for row in table)
    # Without the byte-order mark, Excel reads UTF-8 as the machine's old code page.
    return "\ufeff" + text.getvalue()


def episodes_as_frame(runs: Sequence[StoredRun]) -> Any:
    """Return the CSV's rows in pandas, with each run's seed and the settings that it changed."""
    import pandas

    metrics = list(dict.fromkeys(name for run in runs for name in run.summary.metrics))
    return pandas.DataFrame(
        {**run.spec.request.overrides, "run_seed": run.seed} | row
        for run in runs
        for row in _rows(run, metrics)
    )


def _rows(run: StoredRun, names: Sequence[str]) -> list[Row]:
    # A metric that only other runs give stays blank. One that completed nothing may lack any.
    own = run.summary.metrics if run.summary.completed else names
    metrics = [metric_of(name, [run]) if name in own else Metric(name) for name in names]
    return [_row(run, episode, metrics) for episode in run.episodes.values()]


def _row(run: StoredRun, episode: Episode, metrics: Sequence[Metric]) -> Row:
    known = dict(episode) | {"run_id": run.folder.run_id, "run_label": run.label}
    known |= {"run_coverage": run.summary.coverage, "status": status_of(episode)}
    row = {name: known.get(name) for name in _FIXED}
    for metric in metrics:
        # An average skips blank cells, which would let a crash raise a score.
        column = f"metric:{metric.name}" if metric.name in _FIXED else metric.name
        row[column] = metric.counted(value_of(episode, metric.name))
    if isinstance(episode, EpisodeResult) and episode.status == "completed":
        row |= {f"output:{k}": v for k, v in episode.outputs.items() if isinstance(v, str)}
        row |= {f"label:{name}": text for name, text in episode.labels.items()}
    row.pop("output:metrics", None)
    # These come last, and only where they have something to say.
    if run.summary.with_node_errors:
        row["node_errors"] = " ".join(known.get("node_errors", ()))
    if run.summary.privileged:
        row["privileged"] = " ".join(map(str, run.summary.privileged))
    return row


def _inert(cell: Any) -> Any:
    return _FORMULA.sub("'", cell.replace("\0", "")) if isinstance(cell, str) else cell
