"""Runs as the text of a file in another format, or as a DataFrame."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, suggest
from ..keys import masked
from ..nodes.scoring import Metric
from ..runs.experiments import Choice
from ..runs.folder import RunFolder
from ..runs.marks import JUDGE
from ..runs.results import FORMAT, Episode, EpisodeResult, Result, Summary
from .paper_table import PaperTable, row_warnings
from .seeds import SeedGroup, Suite, coverage_of_tasks
from .stored import StoredRun, headline_of_runs, metric_of, pair_episodes, status_of, value_of

Row = dict[str, str | float | None]
_IDENTITY = ("episode_index", "episode_id", "scene_id", "task_id", "instruction", "truth")
_OUTCOME = ("step_count", "seed", "elapsed_sec", "error")
_FIXED = ("run_id", "run_label", "run_coverage", *_IDENTITY, "status", *_OUTCOME)
# Where semicolons separate columns, a spreadsheet sees no quotes around our cells, and begins one
# of its own after each semicolon and line break.
_FORMULA = re.compile(
    r"(?:^|(?<=[;\r\n]))(?=(?:[^\S\r\n]|\")*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])"
)


def episodes_as_csv(
    runs: Sequence[StoredRun], metrics: Sequence[str], further: Mapping[str, Row] | None = None
) -> str:
    """Return a row for each episode. `further` has more columns, by the id of their run."""
    rows = [
        row | (further or {}).get(run.folder.run_id, {})
        for run in runs
        for row in _rows(run, metrics)
    ]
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
    known = dict(episode) | {"run_id": run.folder.run_id, "run_label": run.label()}
    known |= {"run_coverage": run.summary.coverage, "status": status_of(episode)}
    row = {name: known.get(name) for name in _FIXED}
    for metric in metrics:
        # An average skips blank cells, which would let a crash raise a score.
        column = f"metric:{metric.name}" if metric.name in _FIXED else metric.name
        row[column] = metric.counted(value_of(episode, metric.name))
    if isinstance(episode, EpisodeResult) and episode.status == "completed":
        row |= {f"output:{k}": v for k, v in episode.outputs.items() if isinstance(v, str)}
        row |= {f"label:{name}": text for name, text in episode.labels.items()}
        if run.summary.judges or episode.answer is not None:
            row |= {"answer": episode.answer, "judge_reply": episode.explanations.get(JUDGE)}
    row.pop("output:metrics", None)
    # These come last, and only where they have something to say.
    if run.summary.with_node_errors:
        row["node_errors"] = " ".join(known.get("node_errors", ()))
    if run.summary.privileged:
        row["privileged"] = " ".join(map(str, run.summary.privileged))
    return row


def _inert(cell: Any) -> Any:
    return _FORMULA.sub("'", cell.replace("\0", "")) if isinstance(cell, str) else cell


class Format(NamedTuple):
    file_name: str
    render: Callable[[Sequence[StoredRun], Sequence[str]], str]


def _as_json(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    # The Summary's fields win, since they also have what only playing showed.
    left_out = {*Summary.model_fields, "notices"}
    records = [
        run.summary.to_dict()
        | {"label": run.label(), "coverage": run.summary.coverage}
        | run.spec.model_dump(mode="json", exclude=left_out)
        | {"loaded": run.folder.state().loaded}
        | {
            "inputs": {
                each.name_of(p): f.hash for each in run.inputs for p, f in each.files.items()
            }
        }
        for run in runs
    ]
    return json.dumps({"format": FORMAT, "runs": records}, indent=1) + "\n"


FORMATS = {
    "csv": Format("episodes.csv", episodes_as_csv),
    "json": Format("export.json", _as_json),
    "markdown": Format("table.md", lambda *given: PaperTable.of_runs(*given).as_markdown()),
    "latex": Format("table.tex", lambda *given: PaperTable.of_runs(*given).as_latex()),
}


class Exported(Result):
    """What `export` wrote."""

    format: str
    coverage: str
    warnings: list[str]
    # None if it goes to standard output.
    file: str | None = None


class ExportedRuns(Exported):
    run_ids: list[str]


def export_runs(
    folders: Sequence[RunFolder], file_format: str, metrics: Sequence[str], to: Path | None
) -> tuple[Exported, bytes]:
    """Write the runs to a file, unless `to` is "-". Return what was written, and its content."""
    runs = [StoredRun(folder) for folder in folders]
    content = exported(runs, file_format, metrics).encode(errors="backslashreplace")
    name = FORMATS[file_format].file_name
    result = ExportedRuns(
        run_ids=[folder.run_id for folder in folders],
        format=file_format,
        coverage=" and ".join(group.coverage for group in SeedGroup.among(runs)),
        warnings=export_warnings(runs),
        file=None if str(to) == "-" else str(folders[0].export(to, name, content)),
    )
    return result, content


def export_experiment(
    choice: Choice, file_format: str, metrics: Sequence[str], to: Path | None
) -> tuple[Exported, bytes]:
    """Write an experiment as `export_runs` does. A suite's table has a column for each task."""
    record, tasks = choice.record, range(len(choice.record.tasks))
    groups = [
        [SeedGroup.checked(list(map(StoredRun, one.runs(task)))) for task in tasks]
        for one in (choice._replace(variants=[variant]) for variant in choice.variants)
    ]
    labels = [record.variants[variant].label for variant in choice.variants]
    suite = Suite(labels, [task.label for task in record.tasks], groups)
    runs = [run for row in groups for group in row for run in group.runs]
    names = _metrics_to_export(runs, file_format, metrics)
    places = {
        run.folder.run_id: (variant, task)
        for variant, row in zip(suite.variants, groups, strict=True)
        for task, group in zip(suite.tasks, row, strict=True)
        for run in group.runs
    }
    if file_format in ("latex", "markdown"):
        if choice.is_suite:
            table = PaperTable.of_suite(suite, metrics or [headline_of_runs(runs) or "success"])
        else:
            table = PaperTable.of_runs(runs, names, {i: place[0] for i, place in places.items()})
        text = table.as_latex() if file_format == "latex" else table.as_markdown()
    elif file_format == "csv":
        further: dict[str, Row] = {
            i: {"run_variant": v, "run_task": t} for i, (v, t) in places.items()
        }
        text = episodes_as_csv(runs, names, further)
    else:
        text = FORMATS[file_format].render(runs, names)
    content = masked(text).encode(errors="backslashreplace")
    path = to or choice.folder.path / FORMATS[file_format].file_name
    columns = ([run for g in column for run in g.runs] for column in zip(*groups, strict=True))
    result = ExportedRuns(
        run_ids=[run.folder.run_id for run in runs],
        format=file_format,
        coverage=" and ".join(dict.fromkeys(map(coverage_of_tasks, groups))),
        warnings=[text for on_task in columns for text in export_warnings(on_task)],
        file=None if str(to) == "-" else str(runs[0].folder.export(path, "", content)),
    )
    return result, content


def exported(runs: Sequence[StoredRun], file_format: str, metrics: Sequence[str] | None) -> str:
    names = _metrics_to_export(runs, file_format, metrics)
    # A run folder of release 0.1 or 0.2 may hold a key.
    return masked(FORMATS[file_format].render(runs, names))


def _metrics_to_export(
    runs: Sequence[StoredRun], file_format: str, metrics: Sequence[str] | None
) -> Sequence[str]:
    known = list(dict.fromkeys(name for run in runs for name in run.summary.metrics))
    if metrics and file_format == "json":
        raise InputError("JSON holds every metric; leave --metrics out.")
    for name in (name for name in metrics or () if name not in known):
        raise InputError(f"--metrics: no run gives '{name}'.{suggest(name, known)}")
    return metrics or known


def export_warnings(runs: Sequence[StoredRun]) -> list[str]:
    warnings = [f"Run {run.folder.run_id}: {text}" for run in runs for text in run.notes]
    groups = SeedGroup.among(runs)
    warnings += row_warnings(groups)
    for run in runs[1:]:
        try:
            shared = len(pair_episodes(runs[0], run))
        except InputError as refusal:
            warnings.append(str(refusal))
            continue
        if shared < max(len(runs[0].episodes), len(run.episodes)):
            warnings.append(
                f"Runs {runs[0].folder.run_id} and {run.folder.run_id} selected different "
                f"episodes: they have {shared:,} in common."
            )
    return warnings
