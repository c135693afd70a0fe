"""Commands for those who write graphs, nodesets and envs: to start, check, try and draw them."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError, suggest
from ..paths import workspace_folder
from ..runs.options import RunOptions, options_of
from . import options as o
from .output import (
    FAILED,
    REFUSED,
    print_answer,
    print_conventions,
    print_json,
    print_table,
    printable,
    warn,
    working,
)

if TYPE_CHECKING:
    from ..graph.report import Report

Name = Annotated[str, typer.Argument(metavar="NAME")]
new = typer.Typer(
    help="Create a working nodeset or graph to start from.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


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
            _report_fields(report) | {"privileged": [way.model_dump() for way in report.privileged]}
            for report in reports
        ]
        print_json({"graphs": graphs_found})
    else:
        for report in reports:
            _print_report(report, "refused")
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
        print_conventions(result.conventions)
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


def _report_fields(report: Report) -> dict[str, str | bool | list[str]]:
    return {key: getattr(report, key) for key in ("name", "ok", "errors", "warnings")}


def _print_report(report: Report, if_not_ok: str) -> None:
    print(f"{printable(report.name)}: {'ok' if report.ok else if_not_ok}")
    for finding in report.findings:
        print(f"  {finding.severity}: {printable(finding.message)}")
    for way in report.privileged:
        print(f"  privileged: {printable(way)}")


@o.taking("env_args", "workspace", "data")
def check_env(
    nodeset: Annotated[
        str,
        typer.Argument(
            metavar="ENV", help="The name of the env's nodeset, or gym:ID for a Gymnasium env."
        ),
    ],
    split: Annotated[
        str | None, typer.Option(help="The split to check. Default: the env's default split.")
    ] = None,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Check that an env is written correctly.

    This checks its metadata, its ports and its panel (the form that chooses an episode), and that
    an episode gives the same results when it is played again with the same seed.
    """
    from .. import public

    with working(as_json, {"name": nodeset, "ok": False, "warnings": []}):
        report = public.check_env(nodeset, split=split, **o.parse(flags))
    if as_json:
        print_json(_report_fields(report))
    else:
        _print_report(report, "failed")
    if not report.ok:
        raise typer.Exit(FAILED)


@new.command("nodeset")
def start_nodeset(name: Name, workspace: o.WorkspaceDir = None, as_json: o.Json = False) -> None:
    """Create a Python file with a small env and an agent for it."""
    from ..editing.starters import new_nodeset

    with working(as_json):
        files = [new_nodeset(workspace_folder(workspace), name)]
    _report_files(files, f"new graph {name}", workspace, as_json)


@new.command("graph")
def start_graph(
    name: Name,
    over: Annotated[
        str | None,
        typer.Option(
            "--nodeset",
            metavar="NAME",
            help="The nodeset to use, made by `new nodeset`. Default: the one with the graph's "
            "name, or else the newest. If there is none, one is created.",
        ),
    ] = None,
    workspace: o.WorkspaceDir = None,
    as_json: o.Json = False,
) -> None:
    """Create a graph that observes, decides and steps in a loop, ready to evaluate."""
    from ..editing.starters import new_graph

    with working(as_json):
        files = new_graph(workspace_folder(workspace), name, over)
    _report_files(files, f"eval {name}", workspace, as_json)


@o.taking(*o.FOLDERS)
def nodesets(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A nodeset, or gym:ID, to show in full.")
    ] = None,
    as_json: o.Json = False,
    **folders: Path | None,
) -> None:
    """List the nodesets, which are modules of node types."""
    import asyncio

    from ..agents import EnvChoice
    from ..episodes.env_check import actions_of
    from ..studio import descriptions
    from ..workspace import open_workspace

    with working(as_json):
        opened, choice = open_workspace(folders["workspace"]), EnvChoice.of(name, None)
        found = descriptions.nodesets(opened.catalog, lambda _: None)
        entries = [entry for entry in found if not choice or choice.nodeset == entry["name"]]
        if not entries:
            hint = suggest(name, {entry["name"] for entry in found})
            raise InputError(f"There is no nodeset '{name}'.{hint}")
        specs = {
            entry["name"]: asyncio.run(actions_of(choice or EnvChoice(entry["name"]), opened))
            for entry in entries
            if not entry["error"]
        }
    warn(f"{e['file']} failed to import: {e['error']}" for e in entries if e["error"])
    if as_json:
        kept = ("name", "description", "file", "bundled", "nodes", "error")
        actions = {of: vars(spec) for of, spec in specs.items() if spec}
        shown = [{k: e[k] for k in kept} | {"actions": actions.get(e["name"])} for e in entries]
        print_json({"nodesets": shown})
    elif name is None:
        origin = {True: "bundled", False: "workspace"}
        sound = (e for e in entries if not e["error"])
        rows = ((e["name"], origin[e["bundled"]], len(e["nodes"]), e["description"]) for e in sound)
        print_table(["Nodeset", "From", "Nodes", "Description"], rows)
    else:
        nodes = (
            (node_type, *(descriptions.port_list(node[side]) for side in ("inputs", "outputs")))
            for entry in entries
            for node_type, node in entry["nodes"].items()
        )
        print_table(["Node type", "Inputs (? is optional)", "Outputs"], nodes)
        for spec in filter(None, specs.values()):
            print(printable(f"Actions: {spec}"))


def _report_files(files: list[Path], then: str, workspace: Path | None, as_json: bool) -> None:
    where = f" --workspace {shlex.quote(str(workspace))}" if workspace else ""
    lines = [*(f"Wrote {file}" for file in files), f"Next: agentcanvas {then}{where}"]
    print_answer(as_json, {"files": list(map(str, files))}, "\n".join(lines))
