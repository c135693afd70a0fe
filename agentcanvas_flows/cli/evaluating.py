"""Commands that choose and evaluate episodes."""

from __future__ import annotations

import asyncio
import atexit
import gc
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..runs.options import OF_TASKS, OPTIONS
from . import options as o
from .output import FAILED, print_json, print_table, real_stdout, stop_on_signals, working

_HOW_MANY = ("episode_count", "sample", "sample_seed")


@o.taking(*OPTIONS, repeated=OF_TASKS)
def evaluate(
    graphs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[GRAPH]...", help=f"{o.GRAPH_HELP} Several are compared."),
    ] = None,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Score a graph or a function agent over episodes."""
    from ..flows.server import EmbeddedServer

    # Importing Prefect makes millions of objects and no garbage. Searching them takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    stop_on_signals()
    with working(as_json):
        options = o.parse(flags)
        # The server takes longest, so it starts before anything else is imported.
        with EmbeddedServer.started_for(options) as server:
            from ..flows.launching import asks_for_experiment, launch_experiment, prepare_evaluation
            from .progress import launch_in_view, show_progress
            from .summaries import print_experiment

            if asks_for_experiment(graphs, options):
                experiment = launch_experiment(graphs, options, server, show_progress)
                with real_stdout():
                    print_experiment(experiment, as_json)
                is_completed = experiment.status == "completed"
            else:
                evaluation = prepare_evaluation(graphs[0] if graphs else None, options)
                is_completed = launch_in_view(evaluation, server, as_json) == "completed"
    if not is_completed:
        raise typer.Exit(FAILED)


@o.taking(*(name for name in OPTIONS if name not in ("seeds", "shard")))
def search(
    agents: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AGENT]...", help=f"{o.GRAPH_HELP} The first is the baseline."),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            metavar="EPISODES",
            help="The most episodes to play, over all variants, with the held-out ones. With "
            "--resume, the new total.",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        o.repeatable(
            "--range",
            "NODE.KEY=LOW:HIGH",
            "Draw a setting from a range. Add :int for whole numbers, :log for a log scale.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Draw this many variants from the ranges and the --sweep lists. With --resume, "
            "the new total.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The metric to choose by. Default: the best-known."),
    ] = None,
    better: Annotated[
        str | None,
        typer.Option(metavar="higher|lower", help="Its direction, if the env declares none."),
    ] = None,
    holdout: Annotated[
        str | None,
        typer.Option(
            metavar="SPLIT", help="Score the winner on this split, and set no scenes aside."
        ),
    ] = None,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Find the best of several variants, and score it on held-out episodes."""
    from ..flows.server import EmbeddedServer

    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    stop_on_signals()
    with working(as_json):
        options, ends = o.parse(flags), o.pairs(ranges, "--range", "NODE.KEY=LOW:HIGH")
        with EmbeddedServer.started_for(options) as server:
            from ..analysis.search_planning import SearchOptions
            from ..flows.launching import launch_search
            from .progress import show_progress
            from .summaries import print_search

            own = SearchOptions(budget, ends, trials, metric, better, holdout)
            result = launch_search(agents, options, own, server, show_progress)
            with real_stdout():
                print_search(result, as_json)
    if result.status != "completed":
        raise typer.Exit(FAILED)


@o.taking("worker_count", "name", "model_cache", "force", *o.FOLDERS)
def rerun(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, name or folder.")],
    files: Annotated[
        list[Path] | None,
        o.repeatable(
            "--file", "PATH", "A file that the run did not copy, or a folder that holds such files."
        ),
    ] = None,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Play a run's stored code, small files and settings again, as a new run."""
    from ..flows.server import EmbeddedServer

    stop_on_signals()
    with working(as_json), EmbeddedServer.started_for(flags) as server:
        from ..flows.launching import prepare_rerun
        from .progress import launch_in_view

        status = launch_in_view(prepare_rerun(run, o.parse(flags), files or ()), server, as_json)
    if status != "completed":
        raise typer.Exit(FAILED)


def host(
    nodeset: Annotated[str, typer.Argument(metavar="NODESET")],
    workspace: o.WorkspaceDir = None,
    data: o.DataDir = None,
) -> None:
    """Keep a nodeset, such as a model, loaded until Ctrl-C.

    Runs that are started with `--attach NODESET` use it instead of loading their own copy.
    """
    from ..evaluation.request import EvalRequest
    from ..hosting.standing_hosts import serve
    from ..paths import using_data
    from ..workspace import open_workspace

    stop_on_signals()
    with working(False), suppress(KeyboardInterrupt), using_data(EvalRequest.build(data=data).data):
        asyncio.run(serve(open_workspace(workspace), nodeset, print))


@o.taking("env", "env_args", "split", *_HOW_MANY, "dataset", "selectors", "swaps", *o.FOLDERS)
def episodes(graph: o.GraphName, as_json: o.Json = False, **flags: Any) -> None:
    """List the episodes of a graph's env."""
    from ..evaluation.job import list_episodes
    from ..evaluation.request import EvalRequest

    with working(as_json):
        request = EvalRequest.build(graph_name=graph, **o.parse(flags))
        rows = asyncio.run(list_episodes(request))
    if as_json:
        print_json({"episodes": rows})
        return
    usual = ("episode_index", "episode_id", "scene_id", "instruction", "choices", "answer")
    columns = [name for name in usual if name in rows[0]]
    print_table(columns, ([row.get(name) for name in columns] for row in rows))
