"""Commands that list, show, join, rescore, label and delete stored runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, get_args

import typer
from typer import Argument, Option

from ..errors import InputError, suggest
from ..paths import out_folder, workspace_folder
from . import options as o
from .output import (
    FAILED,
    print_answer,
    print_json,
    print_rows,
    print_table,
    printable,
    real_stdout,
    warn,
    working,
)

_MAX_PRIVILEGED = 5
NameFilter = Annotated[str | None, Option("--name", help="Only runs of this name.")]
TagFilter = Annotated[
    list[str] | None, o.repeatable("--tag", "TAG", "Only runs that have this tag.")
]
GraphFilter = Annotated[str | None, Option("--graph", help="Only runs of this graph.")]
StatusFilter = Annotated[
    list[str] | None,
    o.repeatable("--status", "STATUS", "Only runs with this status, such as incomplete."),
]


def runs(
    name: NameFilter = None,
    tags: TagFilter = None,
    graph: GraphFilter = None,
    statuses: StatusFilter = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """List the evaluations and their experiments, newest first."""
    from ..analysis.experiments import list_experiments
    from ..runs.index import list_runs
    from ..runs.pruning import RunFilter
    from ..runs.refusals import recent_refusals

    with working(as_json):
        wanted = RunFilter(name, tags or (), graph, _statuses(statuses))
        listed = list_runs(out_folder(out))
        listed.runs = list(filter(wanted.matches, listed.runs))
        refused = [f"{r}\nFlow run: {r.flow_run_url}" for r in recent_refusals(out_folder(out))]
        experiments, unreadable = list_experiments(out_folder(out))
    shown = {run.run_id for run in listed.runs}
    experiments = [each for each in experiments if shown.intersection(each.run_ids)]
    owners = {run_id: each.experiment_id for each in experiments for run_id in each.run_ids}
    warnings = [*listed.warnings, *unreadable, *(text.replace("\n", "\n  ") for text in refused)]
    warn(warnings)
    if as_json:
        answer = {"runs": [run.to_dict() for run in listed.runs], "warnings": warnings}
        print_json(answer | {"experiments": [each.to_dict() for each in experiments]})
    elif listed.runs:
        rows = [
            {"Run": run.run_id, "Name": run.name, "Tags": ", ".join(run.tags)}
            | {"Experiment": owners.get(run.run_id)}
            | {"Graph": run.graph_name, "Status": run.status, "Score": run.score}
            | {"95% interval": run.interval, "Over": run.coverage or run.error}
            for run in listed.runs
        ]
        print_rows([{k: v for k, v in row.items() if any(r[k] for r in rows)} for row in rows])
        if experiments:
            print_rows(
                [
                    {"Experiment": e.experiment_id, "Name": e.name, "Status": e.status}
                    | {"Variants": len(e.variants), "Tasks": len(e.tasks), "Seeds": len(e.seeds)}
                    | {"Shard": e.shard}
                    for e in experiments
                ]
            )
        ways = ((run.run_id, way) for run in listed.runs for way in run.privileged[:1])
        for run_id, way in islice(ways, _MAX_PRIVILEGED):
            print(printable(f"{run_id} is privileged. {way}"))
    else:
        such = "" if wanted == RunFilter() else "such "
        print(printable(f"There are no {such}runs in {out_folder(out)}."))


def show(run_id: o.RunId, out: o.OutDir = None, as_json: o.Json = False) -> None:
    """Print the result of a run, an experiment or a search, finished or not."""
    from ..runs.experiments import ExperimentFolder
    from ..runs.folder import RunFolder
    from ..runs.index import stored_summary
    from .summaries import print_experiment, print_search, print_summary

    with working(as_json):
        folder = ExperimentFolder.meant_by(out_folder(out), run_id)
        if folder and folder.is_search:
            from ..analysis.search_result import conclude_search

            printing = partial(print_search, conclude_search(folder))
        elif folder:
            from ..analysis.experiments import conclude_experiment

            printing = partial(print_experiment, conclude_experiment(folder))
        else:
            summary = stored_summary(RunFolder.locate(out_folder(out), run_id))
            printing = partial(print_summary, summary)
    printing(as_json)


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
    answer = {"indexed": count, "errors": errors, "warnings": listed.warnings}
    print_answer(as_json, answer, f"Indexed {count:,} of {counted(len(listed.runs), 'run')}.")
    if errors:
        raise typer.Exit(FAILED)


def merge(
    runs: o.RunIds,
    name: Annotated[
        str | None,
        Option(help="A name for the merged run. Default: the name that the parts share."),
    ] = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Join the runs, or the experiments, that `eval --shard` made into one."""
    from .. import public
    from .summaries import print_experiment, print_summary

    with working(as_json):
        merged = public.merge(runs, name=name, out=out)
    (print_experiment if isinstance(merged, public.Experiment) else print_summary)(merged, as_json)
    if merged.status != "completed":
        raise typer.Exit(FAILED)


def rescore(
    runs: o.RunIds,
    metric: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="A function or Scorer that scores one episode."),
    ] = None,
    judge: o.JudgeProfile = None,
    judge_max_cost: o.JudgeMaxCost = None,
    judge_max_tokens: o.JudgeMaxTokens = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder of the judge's prompts. Default: the run's data."),
    ] = None,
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
            help="Score N episodes at once. Default: 8 for a judge or an async function, else 1.",
        ),
    ] = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Add metrics to finished runs, or judge their answers, without playing them again."""
    from ..analysis.rejudging import judge_runs
    from ..analysis.rescoring import rescore_runs
    from ..evaluation.judging import JudgeChoice
    from ..llm.spending import Caps
    from ..runs.experiments import locate_runs
    from .summaries import print_summary

    with working(as_json):
        if bool(metric) == bool(judge):
            raise InputError("Give --metric FILE.py:NAME or --judge PROFILE: one of the two.")
        folders = locate_runs(out_folder(out), runs, whole=False)
        if metric:
            root = workspace_folder(workspace)
            summaries = rescore_runs(folders, metric, root, rates or (), workers)
        else:
            choice = JudgeChoice(judge, Caps(judge_max_cost, judge_max_tokens), workers=workers)
            summaries = judge_runs(folders, choice, workspace, data)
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
    """Change the name and the tags of runs, or of an experiment and its runs."""
    from ..runs.experiments import ExperimentFolder, locate_runs
    from ..runs.results import Labels

    rows = []
    with working(as_json):
        experiments = [
            e for text in runs for e in ExperimentFolder.all_meant_by(out_folder(out), text)
        ]
        # An earlier winner's run would keep a search's name, and be taken for its result.
        unnamed = {run.run_id for e in experiments if e.is_search for run in e.record().runs}
        Labels().changed(name, tags or ())
        for folder in locate_runs(out_folder(out), runs, whole=False):
            own = None if folder.run_id in unnamed else name
            folder.write_labels(labels := folder.labels().changed(own, tags or (), untag or ()))
            rows.append((folder.run_id, labels))
        for experiment in experiments if name is not None else ():
            with experiment.changing() as record:
                record.name = (name or "").strip() or None
    if as_json:
        print_json({"runs": [{"run_id": i, "name": e.name, "tags": e.tags} for i, e in rows]})
    else:
        print_table(["Run", "Name", "Tags"], ((i, e.name, ", ".join(e.tags)) for i, e in rows))


def prune(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Only the runs, or the experiments, with these ids."),
    ] = None,
    name: NameFilter = None,
    tags: TagFilter = None,
    graph: GraphFilter = None,
    statuses: StatusFilter = None,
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
        wanted = pruning.RunFilter(name, tags or (), graph, _statuses(statuses), older_than)
        warn(pruning.finish_deleting(out_folder(out)))
        experiments = pruning.runs_of_experiments(out_folder(out))
        listed = pruning.with_names_of_searches(list_runs(out_folder(out)).runs, experiments)
        members = {folder.experiment_id: own for folder, own in experiments.items()}
        for unknown in set(runs or ()) - {run.run_id for run in listed} - members.keys():
            raise InputError(
                f"There is no run with the id '{unknown:.60}' in {out_folder(out)}. To choose runs "
                "by their name, use --name."
            )
        ids = [each for given in runs or () for each in (given, *members.get(given, ()))]
        chosen = pruning.prunable(listed, wanted, ids)
        if (name or tags) and not runs and (merged := pruning.merged_from_others(chosen)):
            chosen = [run for run in chosen if run not in merged]
            fix = "To delete it too, give its id."
            warn([f"Run {run.run_id} was merged from these, and is kept. {fix}" for run in merged])
        chosen, spared = pruning.sparing_searches(chosen, listed, experiments)
        warn(spared)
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
        if deleting:
            pruning.discard_emptied(experiments, {run.run_id for run in chosen})
        warn(list_runs(out_folder(out)).warnings if deleting else [])
    if as_json:
        print_json({"runs": [r.run_id for r in chosen], "bytes": sum(sizes), "deleted": deleting})
    elif not chosen:
        print("No run matches. `agentcanvas prune --help` says which are chosen.")
    else:
        print(printable(f"Deleted {amount}." if deleting else "Nothing was deleted."))


def _statuses(given: list[str] | None) -> Sequence[str]:
    """Return the statuses to filter by, or raise InputError for an unknown one."""
    from ..runs.results import RunStatus

    known = (*get_args(RunStatus), "unreadable")
    for status in (status for status in given or () if status not in known):
        raise InputError(f"--status {status}: there is no such status.{suggest(status, known)}")
    return given or ()


def _confirmed(question: str) -> bool:
    print(f"{question} This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
