"""The `agentcanvas` command. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from ..network import bypass_proxy_for_loopback
from ..version import __version__
from . import analysing, authoring, evaluating, operating, runs

app = typer.Typer(
    help="Evaluate agents, written as AgentCanvas graphs or as Python functions, over simulator "
    "episodes.\n\n"
    "The exit status is 0 on success, 1 if the run had failures, and 2 if the input was refused.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("eval")(evaluating.evaluate)
app.command()(evaluating.search)
app.command()(evaluating.rerun)
app.command()(evaluating.episodes)
app.command()(runs.runs)
app.command()(runs.show)
app.command()(analysing.compare)
app.command()(analysing.export)
app.command()(analysing.render)
app.command()(runs.merge)
app.command()(runs.rescore)
app.command()(runs.label)
app.command()(runs.prune)
app.command()(analysing.score)
app.command()(analysing.calibrate)
app.command()(runs.reindex)
app.command()(evaluating.host)
app.command()(operating.cancel)
app.command()(operating.up)
app.command()(operating.dashboard)
app.command()(operating.deploy)
app.add_typer(authoring.new, name="new")
app.command()(authoring.nodesets)
app.command()(authoring.run)
app.command()(authoring.validate)
app.command()(authoring.draw)
app.command()(authoring.check_env)
app.command()(authoring.schema)
app.command()(operating.navmesh)
app.command()(operating.setup)
app.command()(operating.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    bypass_proxy_for_loopback()
    # A node or an env that has a parser of its own must not read our options.
    arguments, sys.argv[1:] = sys.argv[1:], []
    app(arguments, prog_name="agentcanvas")
