"""Commands on stored evaluations: runs, show and reindex."""

from __future__ import annotations

from itertools import islice

import typer

from ..paths import out_folder
from . import options as o
from .output import FAILED, print_json, print_rows, printable, warn, working

_MAX_PRIVILEGED = 5


def runs(
    name: o.NameFilter = None,
    tags: o.TagFilter = None,
    graph: o.GraphFilter = None,
    statuses: o.StatusFilter = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """List the evaluations, newest first."""
    from ..runs.index import list_runs
    from ..runs.pruning import RunFilter
    from ..runs.refusals import recent_refusals

    with working(as_json):
        wanted = RunFilter(name, tags or (), graph, o.statuses(statuses))
        listed = list_runs(out_folder(out))
        listed.runs = list(filter(wanted.matches, listed.runs))
        refused = [f"{r}\nFlow run: {r.flow_run_url}" for r in recent_refusals(out_folder(out))]
    warnings = [*listed.warnings, *(text.replace("\n", "\n  ") for text in refused)]
    warn(warnings)
    if as_json:
        print_json({"runs": [run.to_dict() for run in listed.runs], "warnings": warnings})
    elif listed.runs:
        rows = [
            {"Run": run.run_id, "Name": run.name, "Tags": ", ".join(run.tags)}
            | {"Graph": run.graph_name, "Status": run.status, "Score": run.score}
            | {"95% interval": run.interval, "Over": run.coverage or run.error}
            for run in listed.runs
        ]
        print_rows([{k: v for k, v in row.items() if any(r[k] for r in rows)} for row in rows])
        ways = ((run.run_id, way) for run in listed.runs for way in run.privileged[:1])
        for run_id, way in islice(ways, _MAX_PRIVILEGED):
            print(printable(f"{run_id} is privileged. {way}"))
    else:
        print(
            printable(f"There are no {'such ' * (wanted != RunFilter())}runs in {out_folder(out)}.")
        )


def show(run_id: o.RunId, out: o.OutDir = None, as_json: o.Json = False) -> None:
    """Print the result of an evaluation, finished or not."""
    from ..runs.folder import RunFolder
    from ..runs.index import stored_summary
    from .summaries import print_summary

    with working(as_json):
        summary = stored_summary(RunFolder.locate(out_folder(out), run_id))
    print_summary(summary, as_json)


def reindex(out: o.OutDir = None, as_json: o.Json = False) -> None:
    """Rebuild the SQL index of runs from the run folders."""
    from ..runs import index
    from ..runs.numerals import counted

    with working(as_json):
        listed = index.reindex(out_folder(out))
    errors = [f"Run {run.run_id}: {run.error}" for run in listed.runs if run.status == "unreadable"]
    count = len(listed.runs) - len(errors)
    warn(listed.warnings)
    warn(errors, "Error")
    if as_json:
        print_json({"indexed": count, "errors": errors, "warnings": listed.warnings})
    else:
        print(f"Indexed {count:,} of {counted(len(listed.runs), 'run')}.")
    if errors:
        raise typer.Exit(FAILED)
