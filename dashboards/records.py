"""Choosing a stored run: an evaluation, or a single execution."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import streamlit as st

from agentcanvas_flows.analysis.stored import changes_of
from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder

from .addresses import choose_run
from .places import outputs

SINGLE = "single:"


def run_label(folder: RunFolder) -> str:
    """Return what tells a run apart in a picker: its id, name, graph and overrides."""
    with suppress(OSError, AgentCanvasError):
        graph_name, changes = graph_and_changes(folder)
        parts = (folder.run_id, folder.labels().name, graph_name, changes and f"({changes[:200]})")
        return "  ".join(filter(None, parts))
    return f"{folder.run_id}  (unreadable)"


def graph_and_changes(folder: RunFolder) -> tuple[str, str]:
    """Return the name of a run's graph, and what its request changed in that."""
    return _read_changes(folder.path, (folder.path / "spec.json").stat().st_mtime_ns)


@lru_cache(maxsize=10_000)
def _read_changes(path: Path, written_ns: int) -> tuple[str, str]:
    # Remembered, since a spec lists every episode.
    spec = RunFolder(path).spec
    return spec.graph_name, changes_of(spec)


def choose_record(on_change: Callable[[], None] | None = None) -> RunFolder | Execution | None:
    # Not from the index, whose check of every episode's file would slow each move of a slider.
    labels = {folder.run_id: run_label(folder) for folder in RunFolder.all_in(outputs())}
    singles = sorted(
        (path.parent.name for path in outputs().glob("runs/*/graph.json")), reverse=True
    )
    labels |= {SINGLE + name: f"{name}  (single run)" for name in singles}
    if not labels:
        st.info("Nothing has run yet. Start an evaluation under Runs, or play a graph under Graph.")
        return None
    chosen = choose_run("Run", "run", labels, ("episode", "step", "node"), on_change)
    if chosen.startswith(SINGLE):
        return Execution(outputs() / "runs" / chosen.removeprefix(SINGLE))
    return RunFolder.find(outputs(), chosen)


def address_of(execution: Execution) -> dict[str, str]:
    """The parameters that open it on the Episode page."""
    if execution.source == "eval":
        return {"run": execution.folder.parents[1].name, "episode": execution.folder.name}
    return {"run": SINGLE + execution.folder.name}
