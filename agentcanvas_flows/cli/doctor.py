"""The doctor command."""

from __future__ import annotations

import re
import textwrap
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import typer

from . import options as o
from .output import FAILED, print_json, printable, working

if TYPE_CHECKING:
    from .doctor_checks import Check

_SHOWN_LINES = 6


def doctor(
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    data: o.DataDir = None,
    as_json: o.Json = False,
) -> None:
    """Check the installation, GPUs, data and servers.

    The exit status is 1 if something is broken, and 0 if only optional parts are missing.
    """
    from .doctor_checks import examine

    with working(as_json, {"ok": False, "checks": []}):
        checks = examine(workspace, out, data)
    ok = all(check.status != "broken" for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": [asdict(check) for check in checks]})
    else:
        for area in dict.fromkeys(check.area for check in checks):
            print(area.capitalize())
            for check in _with_splits_merged([c for c in checks if c.area == area]):
                print(printable(_entry(check)))
        if ok:
            print("Nothing is broken.")
    if not ok:
        raise typer.Exit(FAILED)


def _entry(check: Check) -> str:
    label: str = check.status
    if label == "missing":
        label = "low" if check.area == "storage" else "optional"
    lines = f"{check.name}: {check.detail}".splitlines()
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = ["... (--json gives the rest)"]
    if check.fix:
        lines.append(check.fix if label == "optional" else f"Fix: {check.fix}")
    return f"  {label:8} " + textwrap.indent("\n".join(lines), " " * 11).lstrip()


def _with_splits_merged(checks: list[Check]) -> list[Check]:
    """One entry for the splits of an env whose gaps differ only in the split's name."""
    merged: dict[object, Check] = {}
    for position, check in enumerate(checks):
        if (check.area, check.status) != ("data", "missing"):
            merged[position] = check
            continue
        env, _, split = check.name.partition(" ")
        gap = re.sub(rf"(?<![^\W_]){re.escape(split)}(?![^\W_])", "<split>", check.detail)
        if first := merged.get((env, gap)):
            merged[env, gap] = replace(first, name=f"{first.name}, {split}", detail=gap)
        else:
            merged[env, gap] = check
    return list(merged.values())
