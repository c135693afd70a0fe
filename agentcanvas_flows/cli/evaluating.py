"""Commands that choose and evaluate episodes."""

from __future__ import annotations

import asyncio
import atexit
import gc
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import options as o
from .output import FAILED, print_json, print_table, real_stdout, stop_on_signals, working


def evaluate(
    graph: Annotated[str | None, typer.Argument(metavar="GRAPH", help=o.GRAPH_HELP)] = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    split: o.Split = None,
    count: o.Count = None,
    start: Annotated[
        int | None, Option(metavar="N", help="The index of the first episode. Default: 0.")
    ] = None,
    indices: Annotated[
        str | None, Option(metavar="3,7", help="Play only the episodes with these indices.")
    ] = None,
    dataset: o.Dataset = None,
    selects: o.Selects = None,
    workers: Annotated[
        int | None, Option(metavar="K", help="How many episodes to play at once. Default: 1.")
    ] = None,
    gpus: Annotated[
        int | None,
        Option(metavar="N", help="Spread the workers over N GPUs. Default: as few as they fit on."),
    ] = None,
    shard: Annotated[
        str | None,
        Option(
            metavar="I/N",
            help="Divide the episodes into N parts and play only part I, counted from 0. Join the "
            "parts with `agentcanvas merge`.",
        ),
    ] = None,
    seed: o.Seed = None,
    seeds: Annotated[
        str | None,
        Option(metavar="0,1,2", help="Make one run for each seed, and report them together."),
    ] = None,
    name: Annotated[
        str | None,
        Option(help="A name for the run, which other commands accept instead of its id."),
    ] = None,
    tags: Annotated[
        list[str] | None,
        Option(
            "--tag",
            metavar="TAG",
            help="Tag the run, to find it with `agentcanvas runs --tag`. Repeatable.",
        ),
    ] = None,
    step_budget: o.StepBudget = None,
    step_timeout: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="Seconds allowed per step. An episode's time limit is this times its step budget.",
        ),
    ] = None,
    retries: Annotated[
        int | None,
        Option(metavar="N", help="How many times to retry a failed episode. Default: 0."),
    ] = None,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Fail an episode if a warning puts its result in doubt, as when a node uses a "
            "fallback in place of an answer.",
        ),
    ] = False,
    allow_node_errors: o.AllowNodeErrors = False,
    max_cost: Annotated[
        float | None,
        Option(metavar="USD", help="Stop once the run, or the whole sweep, has cost this much."),
    ] = None,
    max_tokens: Annotated[
        int | None,
        Option(
            metavar="N", help="Stop once the run, or the whole sweep, has used this many tokens."
        ),
    ] = None,
    resume: Annotated[
        str | None,
        Option(metavar="RUN_ID", help="Continue this run: play its missing and failed episodes."),
    ] = None,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Resume even if the graph, code, models or data changed. The run is marked as "
            "mixed.",
        ),
    ] = False,
    priority: Annotated[
        str | None,
        Option(
            help="Which run starts first when several wait for memory: high, normal (default) or "
            "low."
        ),
    ] = None,
    vram: Annotated[
        int | None,
        Option(
            metavar="MB",
            help="GPU memory to reserve, if no earlier run has measured what the graph needs.",
        ),
    ] = None,
    exclusive_gpu: Annotated[
        bool, Option("--exclusive-gpu", help="Let no other run use this run's GPU.")
    ] = False,
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Play the episodes on the Ray cluster at this address."),
    ] = None,
    ray_gpus: Annotated[
        float | None, Option(metavar="N", help="With --ray, the number of GPUs for each worker.")
    ] = None,
    cache: Annotated[
        str | None,
        Option(
            help="Which model calls to cache: local (models on this machine; the default), all, "
            "replay (use only the cache, and fail on a miss) or off."
        ),
    ] = None,
    hosted: o.Hosted = None,
    attach: o.Attach = None,
    sets: o.Sets = None,
    sweeps: o.Sweeps = None,
    swaps: o.Swaps = None,
    log_level: o.LogLevel = None,
    check_values: o.CheckValues = False,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """Score a graph or a function agent over episodes."""
    from ..flows.server import EmbeddedServer

    # Importing Prefect makes millions of objects and no garbage. Searching them takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    stop_on_signals()
    with working(as_json):
        options = {
            "env": env,
            "env_args": o.env_arguments(env_args),
            "split": split,
            "episode_count": count,
            "start_episode_index": start,
            "episode_indices": o.parse_numbers(indices, "--indices"),
            "dataset": dataset,
            "worker_count": workers,
            "gpu_count": gpus,
            "shard": shard,
            "seed": seed,
            "seeds": o.parse_numbers(seeds, "--seeds"),
            "name": name,
            "tags": tags,
            "step_budget": step_budget,
            "per_step_budget_sec": step_timeout,
            "retries": retries,
            "strict": strict or None,
            "allow_node_errors": allow_node_errors or None,
            "max_cost": max_cost,
            "max_tokens": max_tokens,
            "resume": resume,
            "force": force or None,
            "priority": priority,
            "marginal_vram_mb": vram,
            "exclusive_gpu": exclusive_gpu or None,
            "ray_address": ray,
            "ray_gpus": ray_gpus,
            "model_cache": cache,
            "hosted": hosted,
            "attach": attach,
            "log_level": log_level,
            "check_values": check_values or None,
            "workspace": workspace,
            "out": out,
            "data": data,
            **o.edits(sets, swaps, selects),
        }
        # The server takes longest, so it starts before anything else is imported.
        with EmbeddedServer.started_for(options) as server:
            from ..launching import launch_evaluation, launch_sweep
            from .comparisons import print_sweep
            from .progress import ResultPrinter, show_progress

            printer = ResultPrinter(as_json)
            if sweeps or seeds is not None:
                values = o.parse_sweeps(sweeps) if sweeps else None
                sweep = launch_sweep(graph, values, options, server, show_progress)
                with real_stdout():
                    print_sweep(sweep, as_json)
                status = sweep.status
            else:
                printer.show(summary := launch_evaluation(graph, options, server, printer.watch))
                status = summary.status
    if status != "completed":
        raise typer.Exit(FAILED)


def rerun(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, name or folder.")],
    files: Annotated[
        list[Path] | None,
        Option(
            "--file",
            metavar="PATH",
            help="A file that the run did not copy, or a folder to look for such files in. "
            "Repeatable.",
        ),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="K", help="How many episodes to play at once.")
    ] = None,
    name: Annotated[str | None, Option(help="A name for the new run.")] = None,
    cache: Annotated[
        str | None, Option(help="Which model calls to cache: local, all, replay or off.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Play even if a model, a device or an episode has changed.")
    ] = False,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """Play a run's stored code, small files and settings again, as a new run."""
    from ..flows.server import EmbeddedServer

    stop_on_signals()
    options = {"worker_count": workers, "name": name, "model_cache": cache, "force": force}
    with working(as_json), EmbeddedServer.started_for(options) as server:
        from ..launching import launch_rerun
        from .progress import ResultPrinter

        printer, folders = (
            ResultPrinter(as_json),
            {"workspace": workspace, "out": out, "data": data},
        )
        summary = launch_rerun(run, options | folders, files or (), server, printer.watch)
        printer.show(summary)
    if summary.status != "completed":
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


def episodes(
    graph: o.GraphName,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    split: o.Split = None,
    count: o.Count = None,
    dataset: o.Dataset = None,
    selects: o.Selects = None,
    swaps: o.Swaps = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """List the episodes of a graph's env."""
    from ..evaluation.job import list_episodes
    from ..evaluation.request import EvalRequest
    from ..graph.display import to_plain

    with working(as_json):
        request = EvalRequest.build(
            graph_name=graph,
            env=env,
            env_args=o.env_arguments(env_args),
            split=split,
            episode_count=count,
            dataset=dataset,
            workspace=workspace,
            data=data,
            **o.edits(None, swaps, selects),
        )
        rows = to_plain(asyncio.run(list_episodes(request)))
    if as_json:
        print_json({"episodes": rows})
        return
    usual = ("episode_index", "episode_id", "scene_id", "instruction", "choices", "answer")
    columns = [name for name in usual if name in rows[0]]
    print_table(columns, ([row.get(name) for name in columns] for row in rows))
