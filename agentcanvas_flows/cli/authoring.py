"""Commands for those who write nodesets and graphs: new and nodesets."""

from __future__ import annotations

import shlex
from typing import Annotated

import typer

from ..paths import workspace_folder
from . import options as o
from .output import print_json, print_table, printable, warn, working

Name = Annotated[str, typer.Argument(metavar="NAME")]
new = typer.Typer(
    help="Create a working nodeset or graph to start from.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@new.command()
def nodeset(name: Name, workspace: o.WorkspaceDir = None, as_json: o.Json = False) -> None:
    """Create a Python file with a small env and an agent for it."""
    from ..editing.starters import new_nodeset

    with working(as_json):
        files = [new_nodeset(workspace_folder(workspace), name)]
    _report([str(file) for file in files], f"new graph {name}", workspace, as_json)


@new.command()
def graph(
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
    _report([str(file) for file in files], f"eval {name}", workspace, as_json)


def nodesets(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A nodeset, or gym:ID, to show in full.")
    ] = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """List the nodesets, which are modules of node types."""
    import asyncio

    from ..agents import EnvChoice
    from ..episodes.env_check import actions_of
    from ..errors import InputError, suggest
    from ..studio import descriptions
    from ..workspace import open_workspace

    with working(as_json):
        opened, choice = open_workspace(workspace), EnvChoice.of(name, None)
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
        rows = (
            (
                e["name"],
                "bundled" if e["bundled"] else "workspace",
                len(e["nodes"]),
                e["description"],
            )
            for e in entries
            if not e["error"]
        )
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


def _report(files: list[str], then: str, workspace: object, as_json: bool) -> None:
    if as_json:
        print_json({"files": files})
        return
    for file in files:
        print(printable(f"Wrote {file}"))
    where = f" --workspace {shlex.quote(str(workspace))}" if workspace else ""
    print(printable(f"Next: agentcanvas {then}{where}"))
