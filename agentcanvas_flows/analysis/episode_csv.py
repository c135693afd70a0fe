"""Runs as CSV, one row for each selected episode, safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from ..runs.results import Episode, EpisodeResult
from .stored import StoredRun, status_of, value_of

_IDENTITY = ("episode_index", "episode_id", "scene_id", "task_id", "instruction", "truth")
_OUTCOME = ("step_count", "seed", "elapsed_sec", "error")
_FIXED = ("run_id", "run_label", "run_coverage", *_IDENTITY, "status", *_OUTCOME)
# Where semicolons separate columns, a spreadsheet also begins a cell after each of them.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])")


def episodes_as_csv(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    rows = [_row(run, episode, metrics) for run in runs for episode in run.episodes.values()]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    table: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text).writerows(map(_inert, row) for row in table)
    # Without the byte-order mark, Excel reads UTF-8 as the machine's old code page.
    return "\ufeff" + text.getvalue()


def _row(run: StoredRun, episode: Episode, metrics: Sequence[str]) -> dict[str, Any]:
    known = dict(episode) | {"run_id": run.folder.run_id, "run_label": run.label}
    known |= {"run_coverage": run.summary.coverage, "status": status_of(episode)}
    row = {name: known.get(name) for name in _FIXED}
    for name in metrics:
        value, summary = value_of(episode, name), run.summary.metrics.get(name)
        # An average skips blank cells, which would let a crash raise a rate.
        counts_as_zero = value is None and summary is not None and summary.bounds is not None
        row[f"metric:{name}" if name in _FIXED else name] = 0.0 if counts_as_zero else value
    if isinstance(episode, EpisodeResult) and episode.status == "completed":
        row |= {f"output:{k}": v for k, v in episode.outputs.items() if isinstance(v, str)}
    row.pop("output:metrics", None)
    return row


def _inert(cell: Any) -> Any:
    return _FORMULA.sub("'", cell.replace("\0", "")) if isinstance(cell, str) else cell
