"""Choosing a stored run: an evaluation, or a single execution."""

from __future__ import annotations

import streamlit as st

from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import list_runs

from .addresses import choose_run
from .places import outputs

SINGLE = "single:"


def choose_record() -> RunFolder | Execution | None:
    evaluations = [run for run in list_runs(outputs()).runs if run.status != "unreadable"]
    labels = {run.run_id: f"{run.run_id}  {run.name or run.graph_name}" for run in evaluations}
    singles = sorted(
        (path.parent.name for path in outputs().glob("runs/*/graph.json")), reverse=True
    )
    labels |= {SINGLE + name: f"{name}  (single run)" for name in singles}
    if not labels:
        st.info("Nothing has run yet. Start an evaluation under Runs, or play a graph under Live.")
        return None
    chosen = choose_run("Run", "run", labels, ("episode", "step", "node"))
    if chosen.startswith(SINGLE):
        return Execution(outputs() / "runs" / chosen.removeprefix(SINGLE))
    return RunFolder.find(outputs(), chosen)


def address_of(execution: Execution) -> dict[str, str]:
    """The parameters that open it on the Episode page."""
    if execution.source == "eval":
        return {"run": execution.folder.parents[1].name, "episode": execution.folder.name}
    return {"run": SINGLE + execution.folder.name}
