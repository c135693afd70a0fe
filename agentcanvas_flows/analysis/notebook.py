"""The results that the Python API returns: the records, with their HTML and their data frames.

All text is escaped, since much of it is a model's.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from pydantic import BaseModel, model_validator

from ..runs import results
from ..runs.folder import RunFolder
from . import comparison, experiments, search_result, wording
from .exporting import episodes_as_frame
from .stored import StoredRun

_MAX_LINES = 10


class _Result(BaseModel):
    """`model_validate` makes one from the record that it extends."""

    @model_validator(mode="before")
    @classmethod
    def _from_record(cls, given: Any) -> Any:
        return dict(given) if isinstance(given, BaseModel) else given


class Summary(_Result, results.Summary):
    """An evaluation's result. `total` = `completed` + `errors` + `pending`."""

    def to_dataframe(self) -> Any:
        """Return a pandas row for each selected episode, played or not."""
        return episodes_as_frame([StoredRun(RunFolder(Path(self.run_dir)))])

    def _repr_html_(self) -> str:
        title = f"Run {self.run_id} of {self.graph_name} is {self.status}"
        return _page(
            _lines([f"{title}: {self.coverage}."]),
            _table(wording.summary_rows(self)),
            _lines(f"Convention for {name}: {value}" for name, value in self.conventions.items()),
            _lines(_faults(self), "Error"),
            _lines(map(str, self.privileged), "Privileged"),
            _lines(self.warnings, "Warning"),
        )


class Comparison(_Result, comparison.Comparison):
    """B against A, on the episodes that both played."""

    def _repr_html_(self) -> str:
        sides = (("A", self.a), ("B", self.b))
        return _page(
            _lines(f"{name}: {', '.join(s.run_ids)} {s.label}, {s.coverage}" for name, s in sides),
            _table(wording.change_rows(self)),
            _table(wording.metric_rows(self)),
            _lines(wording.conclusions(self)),
            _lines(self.warnings, "Warning"),
        )


class TaskScore(_Result, experiments.TaskScore):
    comparison: Comparison | None = None


class Variant(_Result, experiments.Variant):
    summaries: list[Summary]  # type: ignore[assignment]
    summary: Summary | None = None
    tasks: list[TaskScore]  # type: ignore[assignment]
    comparison: Comparison | None = None


class Experiment(_Result, experiments.Experiment):
    """The variants of an experiment, each on each task, and there against the first."""

    variants: list[Variant]  # type: ignore[assignment]

    def _repr_html_(self) -> str:
        runs = self.summaries
        return _page(
            _lines([f"Experiment {self.name or self.experiment_id} is {self.status}."]),
            _table(experiments.experiment_rows(self)),
            _table(experiments.task_rows(self) if len(self.tasks) > 1 else []),
            _lines((f"run {s.run_id}, {fault}" for s in runs for fault in _faults(s)), "Error"),
            _lines([*self.warnings, *(text for s in runs for text in s.warnings)], "Warning"),
        )


class Search(_Result, search_result.Search):
    """A search's winner. Its score is `holdout`, on episodes that had no part in choosing it."""

    holdout: Summary | None = None
    baseline_holdout: Summary | None = None
    comparison: Comparison | None = None

    def _repr_html_(self) -> str:
        return _page(
            _table(search_result.holdout_rows(self)),
            _lines(search_result.closing_lines(self)),
            _table(search_result.variant_rows(self)),
            _lines(filter(None, [self.error]), "Error"),
            _lines(self.warnings, "Warning"),
        )


def _faults(summary: results.Summary) -> list[str]:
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
