"""Commands that make, change and delete stored runs: merge, rescore, label and prune."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError
from ..paths import out_folder, workspace_folder
from . import options as o
from .output import FAILED, print_json, print_table, printable, real_stdout, warn, working


def merge(
    runs: o.RunIds,
    name: Annotated[
        str | None,
        Option(help="A name for the merged run. Default: the name that the parts share."),
    ] = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Join the runs that `eval --shard` made into one run."""
    from .. import public
    from .summaries import print_summary

    with working(as_json):
        summary = public.merge(runs, name=name, out=out)
    print_summary(summary, as_json)
    if summary.status != "completed":
        raise typer.Exit(FAILED)


def rescore(
    runs: o.RunIds,
    metric: Annotated[
        str, Option(metavar="FILE.py:NAME", help="A function or Scorer that scores one episode.")
    ],
    rates: Annotated[
        list[str] | None,
        Option(
            "--rate",
            metavar="NAME",
            help="Treat this new metric as a rate: it is from 0 to 1, higher is better, and a "
            "failed episode counts as 0. Repeatable.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Score N episodes at once. Default: 8 for an async function, else 1.",
        ),
    ] = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Add metrics to finished runs, without playing them again."""
    from ..analysis.rescoring import rescore_runs
    from ..runs.folder import RunFolder
    from .summaries import print_summary

    with working(as_json):
        folders = RunFolder.locate_all(out_folder(out), runs)
        summaries = rescore_runs(folders, metric, workspace_folder(workspace), rates or (), workers)
    if as_json and len(summaries) > 1:
        print_json({"runs": [summary.to_dict() for summary in summaries]})
    else:
        for summary in summaries:
            print_summary(summary, as_json)
    if any(summary.unscored for summary in summaries):
        raise typer.Exit(FAILED)


def label(
    runs: o.RunIds,
    name: Annotated[str | None, Option(help='The new name; "" removes the name.')] = None,
    tags: Annotated[list[str] | None, Option("--tag", help="A tag to add. Repeatable.")] = None,
    untag: Annotated[list[str] | None, Option(help="A tag to remove. Repeatable.")] = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Change the name and the tags of runs."""
    from ..runs.folder import RunFolder

    rows = []
    with working(as_json):
        for folder in RunFolder.locate_all(out_folder(out), runs):
            folder.write_labels(labels := folder.labels().changed(name, tags or (), untag or ()))
            rows.append((folder.run_id, labels))
    if as_json:
        print_json({"runs": [{"run_id": i, "name": e.name, "tags": e.tags} for i, e in rows]})
    else:
        print_table(["Run", "Name", "Tags"], ((i, e.name, ", ".join(e.tags)) for i, e in rows))


def prune(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Only the runs with these ids.")
    ] = None,
    name: o.NameFilter = None,
    tags: o.TagFilter = None,
    graph: o.GraphFilter = None,
    statuses: o.StatusFilter = None,
    older_than: Annotated[
        float | None,
        Option(metavar="DAYS", min=0, help="Only runs that ended more than this many days ago."),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Show runs that can be deleted, and ask whether to delete them.

    By default these are the runs that completed no episode. A run that has a name or a tag is kept
    unless you choose it by its id, its name or a tag. A queued or running one is always kept.
    """
    from ..runs import pruning
    from ..runs.folder import RunFolder
    from ..runs.index import list_runs
    from ..runs.numerals import counted

    with working(as_json):
        wanted = pruning.RunFilter(name, tags or (), graph, o.statuses(statuses), older_than)
        warn(pruning.finish_deleting(out_folder(out)))
        listed = list_runs(out_folder(out)).runs
        for unknown in set(runs or ()) - {run.run_id for run in listed}:
            raise InputError(
                f"There is no run with the id '{unknown:.60}' in {out_folder(out)}. To choose runs "
                "by their name, use --name."
            )
        chosen = pruning.prunable(listed, wanted, runs or ())
        if (name or tags) and not runs and (merged := pruning.merged_from_others(chosen)):
            chosen = [run for run in chosen if run not in merged]
            fix = "To delete it too, give its id."
            warn([f"Run {run.run_id} was merged from these, and is kept. {fix}" for run in merged])
        sizes = [pruning.size_bytes(Path(run.run_dir)) for run in chosen]
        amount = f"{counted(len(chosen), 'run')} ({sum(sizes) / 2**20:,.1f} MB)"
        if chosen and not as_json:
            rows = (
                (r.run_id, r.name, r.graph_name, r.status, r.coverage, f"{size / 2**20:,.1f}")
                for r, size in zip(chosen, sizes, strict=True)
            )
            with real_stdout():
                print_table(["Run", "Name", "Graph", "Status", "Over", "MB"], rows)
        deleting = bool(chosen) and (yes or (not as_json and _confirmed(f"Delete {amount}?")))
        for run in chosen if deleting else ():
            pruning.delete(RunFolder(Path(run.run_dir)))
        warn(list_runs(out_folder(out)).warnings if deleting else [])
    if as_json:
        print_json({"runs": [r.run_id for r in chosen], "bytes": sum(sizes), "deleted": deleting})
    elif not chosen:
        print("No run matches. `agentcanvas prune --help` says which are chosen.")
    else:
        print(printable(f"Deleted {amount}." if deleting else "Nothing was deleted."))


def _confirmed(question: str) -> bool:
    print(f"{question} This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
