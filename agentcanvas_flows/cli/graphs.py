"""Commands on one graph: validate, run, draw and schema."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InputError
from ..runs.options import RunOptions, options_of
from . import options as o
from .checking import print_report, report_fields
from .output import FAILED, REFUSED, print_json, print_table, warn, working


@o.taking("env", "env_args", "overrides", "swaps", *o.FOLDERS)
def validate(
    graphs: Annotated[list[str] | None, typer.Argument(metavar="GRAPH...")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Validate every graph, both bundled and your own.")
    ] = False,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Check graphs for errors without running them. This needs no simulator, model or GPU."""
    from ..agents import EnvChoice
    from ..workspace import open_workspace

    with working(as_json):
        if not graphs and not every:
            raise InputError("Name the graphs to validate, or give --all.")
        given = o.parse(flags)
        space = open_workspace(given.get("workspace"))
        sources = [*(graphs or ()), *(space.graph_files().values() if every else ())]
        choice = EnvChoice.of(given.get("env"), given.get("env_args"))
        reports = space.check_all(sources, given.get("swaps"), given.get("overrides"), choice)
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


@o.taking(*options_of(RunOptions))
def run(
    graph: o.GraphName,
    index: Annotated[
        int | None, typer.Option(metavar="N", help="The index of the episode to play. Default: 0.")
    ] = None,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Run a graph or a function agent once, for debugging.

    It runs in this process and without Prefect, so print and breakpoint() work. To score many
    episodes, use `agentcanvas eval`.
    """
    from .. import public
    from ..hosting.descendants import ended_afterwards
    from ..runs.numerals import counted

    with working(as_json, public.RunResult(status="rejected").to_dict()), ended_afterwards():
        result = public.run(graph, episode_index=index, **o.parse(flags))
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


@o.taking("env", "env_args")
def draw(
    graph: o.GraphName,
    to: Annotated[Path, typer.Option(metavar="FILE.svg", help="The file to write.")],
    workspace: o.WorkspaceDir = None,
    **flags: Any,
) -> None:
    """Draw a graph as an SVG picture, for a paper or a slide."""
    from .. import public

    with working(False):
        given = o.parse(flags)
        built = given.get("env") and public.agent_graph(graph, workspace=workspace, **given)
        public.draw(built or graph, to=to, workspace=workspace)
    print(to)


def schema() -> None:
    """Print the JSON Schema of a graph file, for editors."""
    from ..graph.storage import graph_schema

    print(json.dumps(graph_schema(), indent=2))
