"""The check-env command, and how the report of a check is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options as o
from .output import FAILED, print_json, printable, working

if TYPE_CHECKING:
    from ..graph.report import Report


def report_fields(report: Report) -> dict[str, Any]:
    return {key: getattr(report, key) for key in ("name", "ok", "errors", "warnings")}


def print_report(report: Report, if_not_ok: str) -> None:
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
        print_json(report_fields(report))
    else:
        print_report(report, "failed")
    if not report.ok:
        raise typer.Exit(FAILED)
