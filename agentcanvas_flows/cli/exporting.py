"""The commands that write runs as files for others: export and render."""

from __future__ import annotations

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError
from ..paths import out_folder
from . import options as o
from .output import print_answer, print_json, printable, warn, working


class ExportFormat(StrEnum):
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"
    LEADERBOARD = "leaderboard"


_BY_SUFFIX = {".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}


def export(
    run_ids: o.RunIds,
    file_format: Annotated[
        ExportFormat | None,
        Option(
            "--format",
            case_sensitive=False,
            help="The file's format. Default: chosen by the extension of --to, or else csv.",
        ),
    ] = None,
    to: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The file to write, or - for standard output. Default: a file in the first run's "
            "folder.",
        ),
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="A,B", help="Export only these metrics, in this order.")
    ] = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Write runs as CSV, JSON, a paper's table or a submission."""
    from ..analysis.exporting import export_runs
    from ..analysis.leaderboards import export_leaderboard
    from ..runs.folder import RunFolder
    from ..workspace import open_workspace

    chosen = file_format or _BY_SUFFIX.get(to.suffix.lower() if to else "", "csv")
    with working(as_json):
        if str(to) == "-" and (as_json or chosen == "leaderboard"):
            raise InputError("With --json or a leaderboard's format, --to must name a file.")
        folders = RunFolder.locate_all(out_folder(out), run_ids)
        names = [name.strip() for name in (metrics or "").split(",") if name.strip()]
        if chosen != "leaderboard":
            result, content = export_runs(folders, str(chosen), names, to)
        elif len(folders) > 1 or names:
            raise InputError("A leaderboard's submission takes one run, and no --metrics.")
        else:
            result = export_leaderboard(open_workspace(workspace).catalog, folders[0], to)
    warn(result.warnings)
    if result.file is None:
        sys.stdout.buffer.write(content)
    elif as_json:
        print_json(result.to_dict())
    else:
        print(printable(f"Wrote {result.file}: {result.coverage}."))


def render(
    run_id: o.RunId,
    episode: Annotated[int, Option(metavar="INDEX", help="The index of the episode to show.")],
    to: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The file to write: .mp4 or .gif for a video, or .pdf, .svg or .png for a figure "
            "of the agent's path. Default: an .mp4 in the run's folder.",
        ),
    ] = None,
    port: Annotated[
        str | None,
        Option(
            metavar="NODE.PORT",
            help="The port whose images make the video. Default: the one with the most images.",
        ),
    ] = None,
    fps: Annotated[float, Option(metavar="N", help="Frames per second.")] = 4.0,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Make a video of an episode, or a map of the agent's path."""
    from ..analysis.rendering import render_episode
    from ..runs.folder import RunFolder

    with working(as_json):
        rendered = render_episode(RunFolder.locate(out_folder(out), run_id), episode, to, port, fps)
    warn(rendered.warnings)
    print_answer(as_json, rendered.model_dump(), f"Wrote {rendered.file}: {rendered.shows}.")
