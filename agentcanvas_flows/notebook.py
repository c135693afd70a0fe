"""How results show themselves in a notebook. All text is escaped, since much of it is a model's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from .analysis import wording
from .analysis.comparison import Comparison
from .analysis.sweeps import Sweep, sweep_rows
from .runs.results import Summary

_MAX_LINES = 10


def summary_html(summary: Summary) -> str:
    conventions = [f"Convention for {name}: {value}" for name, value in summary.conventions.items()]
    title = f"Run {summary.run_id} of {summary.graph_name} is {summary.status}"
    return _page(
        _lines([f"{title}: {summary.coverage}."]),
        _table(wording.summary_rows(summary)),
        _lines(conventions),
        _lines(_faults(summary), "Error"),
        _lines(map(str, summary.privileged), "Privileged"),
        _lines(summary.warnings, "Warning"),
    )


def comparison_html(comparison: Comparison) -> str:
    sides = (("A", comparison.a), ("B", comparison.b))
    return _page(
        _lines(
            f"{name}: {', '.join(side.run_ids)} {side.label}, {side.coverage}"
            for name, side in sides
        ),
        _table(wording.change_rows(comparison)),
        _table(wording.metric_rows(comparison)),
        _lines(wording.conclusions(comparison)),
        _lines(comparison.warnings, "Warning"),
    )


def sweep_html(sweep: Sweep) -> str:
    summaries = sweep.summaries
    return _page(
        _table(sweep_rows(sweep)),
        _lines((f"run {s.run_id}, {fault}" for s in summaries for fault in _faults(s)), "Error"),
        _lines([*sweep.warnings, *(text for s in summaries for text in s.warnings)], "Warning"),
    )


def _faults(summary: Summary) -> list[str]:
    causes = []
    for first, *others in summary.failures():
        more = f" and {len(others):,} more" if others else ""
        causes.append(f"episode {first.episode_index}{more}: {first.error}")
    return [*causes, *filter(None, [summary.error])]


def _page(*parts: str) -> str:
    # These classes keep Jupyter from reading $...$ as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _lines(texts: Iterable[str], label: str = "") -> str:
    distinct = list(dict.fromkeys(texts))
    shown = [
        *distinct[:_MAX_LINES],
        *[f"{len(distinct) - _MAX_LINES:,} more."] * (len(distinct) > _MAX_LINES),
    ]
    return "".join(f"<p>{f'<b>{label}:</b> ' * bool(label)}{escape(text)}</p>" for text in shown)


def _table(rows: Sequence[Mapping[str, object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    if not rows:
        return ""
    body = "".join(line("td", row.values()) for row in rows)
    return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"
