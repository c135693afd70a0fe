"""The tables of a comparison and of a sweep."""

from __future__ import annotations

from typing import Any

from ..analysis import wording
from ..analysis.comparison import Comparison
from ..analysis.divergence import Divergence
from ..analysis.sweeps import Sweep, sweep_rows
from ..runs.log import NodeLogEntry
from .output import print_json, print_rows, printable, warn
from .summaries import print_causes

_MAX_CHANGES = 30
_MAX_FLIPS = 12


def print_comparison(comparison: Comparison, divergence: Divergence | None) -> None:
    for name, side in (("A", comparison.a), ("B", comparison.b)):
        print(printable(f"{name}: {','.join(side.run_ids)}  {side.label}, {side.coverage}"))
    _print_some(wording.change_rows(comparison), _MAX_CHANGES)
    if not comparison.changes:
        print("Their graphs, settings, sources and models are the same.")
    if comparison.flipped:
        print(printable(f"Episodes that flipped in {comparison.headline or 'status'}:"))
        _print_some([wording.flip_row(flip) for flip in comparison.flipped], _MAX_FLIPS)
    if divergence is not None:
        _print_divergence(divergence)
    print_rows(wording.metric_rows(comparison))
    print(printable("\n".join(wording.conclusions(comparison))))


def print_sweep(sweep: Sweep, as_json: bool) -> None:
    warn(sweep.warnings)
    for variant in sweep.variants:
        for summary in variant.summaries:
            if summary.error or summary.errors:
                seed = f", seed {summary.seed}" if variant.further_seeds else ""
                warn([wording.brief(variant.settings) + seed], f"Run {summary.run_id}")
            print_causes(summary)
    if as_json:
        print_json(sweep.to_dict())
        return
    print_rows(sweep_rows(sweep))
    groups = [",".join(each.run_id for each in variant.summaries) for variant in sweep.variants]
    if len(sweep.variants[0].seeds) > 1:
        print("± is the standard deviation over seeds. The intervals cover seeds and episodes.")
    if len(groups) > 2:
        print(f"The corrected p allows for making {len(groups) - 1} comparisons, by Holm's method.")
    if len(groups) > 1:
        command = f"agentcanvas compare {groups[0]} {groups[1]}"
        print(f"For every metric and the episodes that flipped: {command}")
    print(f"For a paper: agentcanvas export {' '.join(groups)} --to table.tex")


def _print_some(rows: list[wording.Row], limit: int) -> None:
    print_rows(rows[:limit])
    if len(rows) > limit:
        print(f"{len(rows) - limit:,} more are in --json, and on the dashboard's Compare page.\n")


def _print_divergence(divergence: Divergence) -> None:
    print(printable(f"Episode {divergence.key}: {divergence.description}"))
    first, second = _values(divergence.a), _values(divergence.b)
    rows = [
        {"": "*" if port in divergence.ports else "", "Port": port}
        | wording.contrast(first.get(port), second.get(port), 400)
        for port in first | second
    ]
    print_rows(rows)


def _values(firing: NodeLogEntry | None) -> dict[str, Any]:
    if firing is None:
        return {}
    values = wording.port_values(firing)
    for port, value in values.items():
        if isinstance(value, dict) and value.get("__type") == "asset":
            values[port] = value.get("path")
    return values | ({"error": firing.error} if firing.error else {})
