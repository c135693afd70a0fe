"""Commands on one graph: validate, run, draw and schema."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from . import options as o
from .checking import print_report, report_fields
from .output import FAILED, REFUSED, print_json, print_table, warn, working


def validate(
    graphs: Annotated[list[str] | None, typer.Argument(metavar="GRAPH...")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Validate every graph, both bundled and your own.")
    ] = False,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    sets: o.Sets = None,
    swaps: o.Swaps = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """Check graphs for errors without running them. This needs no simulator, model or GPU."""
    from ..agents import EnvChoice
    from ..workspace import open_workspace

    with working(as_json):
        if not graphs and not every:
            raise InputError("Name the graphs to validate, or give --all.")
        space, edits = open_workspace(workspace), o.edits(sets, swaps)
        sources = [*(graphs or ()), *(space.graph_files().values() if every else ())]
        choice = EnvChoice.of(env, o.env_arguments(env_args))
        reports = space.check_all(sources, edits["swaps"], edits["overrides"], choice)
    if as_json:
        graphs_found = [
            report_fields(report) | {"privileged": [way.model_dump() for way in report.privileged]}
            for report in reports
        ]
        print_json({"graphs": graphs_found})
    else:
        for report in reports:
            print_report(report, "refused")
    if not all(report.ok for report in reports):
        raise typer.Exit(REFUSED)


def run(
    graph: o.GraphName,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    dataset: o.Dataset = None,
    sets: o.Sets = None,
    swaps: o.Swaps = None,
    split: o.Split = None,
    index: Annotated[
        int | None, typer.Option(metavar="N", help="The index of the episode to play. Default: 0.")
    ] = None,
    selects: o.Selects = None,
    hosted: o.Hosted = None,
    seed: o.Seed = None,
    step_budget: o.StepBudget = None,
    log_level: o.LogLevel = None,
    check_values: o.CheckValues = False,
    allow_node_errors: o.AllowNodeErrors = False,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """Run a graph or a function agent once, for debugging.

    It runs in this process and without Prefect, so print and breakpoint() work. To score many
    episodes, use `agentcanvas eval`.
    """
    from .. import public
    from ..hosting.descendants import ended_afterwards
    from ..runs.numerals import counted

    with working(as_json, public.RunResult(status="rejected").to_dict()), ended_afterwards():
        result = public.run(
            graph,
            episode_index=index,
            env=env,
            env_args=o.env_arguments(env_args),
            dataset=dataset,
            split=split,
            hosted=hosted,
            seed=seed,
            step_budget=step_budget,
            log_level=log_level,  # type: ignore[arg-type]
            check_values=check_values,
            allow_node_errors=allow_node_errors,
            workspace=workspace,
            out=out,
            data=data,
            **o.edits(sets, swaps, selects),
        )
    warn(result.warnings)
    warn(map(str, result.privileged), "Privileged")
    warn(result.errors, "Error")
    plain = result.to_dict()
    if as_json:
        print_json(plain)
    else:
        rows = [(name, json.dumps(v, ensure_ascii=False)) for name, v in plain["outputs"].items()]
        if rows:
            print_table(["Output", "Value"], rows)
        print(f"{result.status}: {counted(result.steps, 'step')} in {result.elapsed_sec:.2f} s")
        print(f"Log: {result.run_dir}")
    if result.status != "done":
        raise typer.Exit(FAILED)


def draw(
    graph: o.GraphName,
    to: Annotated[Path, typer.Option(metavar="FILE.svg", help="The file to write.")],
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    workspace: o.WorkspaceDir = None,
) -> None:
    """Draw a graph as an SVG picture, for a paper or a slide."""
    from .. import public

    with working(False):
        arguments = o.env_arguments(env_args)
        built = env and public.agent_graph(graph, env, env_args=arguments, workspace=workspace)
        public.draw(built or graph, to=to, workspace=workspace)
    print(to)


def schema() -> None:
    """Print the JSON Schema of a graph file, for editors."""
    from ..graph.storage import graph_schema

    print(json.dumps(graph_schema(), indent=2))
