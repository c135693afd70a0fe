"""Runs as the text of a file in another format."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, suggest
from ..keys import masked
from ..runs.folder import RunFolder
from ..runs.results import FORMAT, Result, Summary
from .episode_csv import episodes_as_csv
from .pairing import pair_episodes
from .paper_table import as_latex, as_markdown, row_warnings
from .seeds import SeedGroup
from .stored import StoredRun


class Format(NamedTuple):
    file_name: str
    render: Callable[[Sequence[StoredRun], Sequence[str]], str]


def _as_json(runs: Sequence[StoredRun], metrics: Sequence[str]) -> str:
    # The Summary's fields win, since they also have what only playing showed.
    left_out = {*Summary.model_fields, "notices"}
    records = [
        run.summary.to_dict()
        | {"label": run.label, "coverage": run.summary.coverage}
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
    "markdown": Format("table.md", as_markdown),
    "latex": Format("table.tex", as_latex),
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


def exported(runs: Sequence[StoredRun], file_format: str, metrics: Sequence[str] | None) -> str:
    known = list(dict.fromkeys(name for run in runs for name in run.summary.metrics))
    if metrics and file_format == "json":
        raise InputError("JSON holds every metric; leave --metrics out.")
    for name in (name for name in metrics or () if name not in known):
        raise InputError(f"--metrics: no run gives '{name}'.{suggest(name, known)}")
    # A run of an earlier release may hold a key.
    return masked(FORMATS[file_format].render(runs, metrics or known))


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
