"""The Runs page: one run's result, every evaluation, and that run's episodes."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import streamlit as st

from agentcanvas_flows.analysis.stored import changes_of
from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import RunListing, list_runs, stored_summary
from agentcanvas_flows.runs.refusals import recent_refusals

from . import client
from .addresses import choose_run
from .places import outputs
from .refresh import refresh_every
from .run_details import show_actions, show_episodes, show_metrics, show_result
from .starting import show_started_run, start_button, start_form
from .tables import open_selected_row, table_of_links
from .text import plain, show_warnings

_REFRESH_S, _ASK_PREFECT_EVERY_S = 2.0, 6.0
_ROWS_IN_VIEW = 5


def show() -> None:
    open_selected_row()
    show_started_run()
    listed = list_runs(outputs())
    _follow(_progress(listed.runs))
    # Containers that are always there, so that nothing below is built anew when they fill.
    with st.container():
        _refused_runs()
        show_warnings(listed.warnings, "index")
    if not listed.runs:
        st.info(f"There are no runs in {plain(outputs())} yet.")
        start_form()
        return
    top, result = st.container(horizontal=True, vertical_alignment="bottom"), st.container()
    _all_runs(listed.runs)
    by_id = {run.run_id: run for run in listed.runs}
    with top:
        run = by_id[
            choose_run(
                "Run", "run", {i: f"{i}  {r.name or r.graph_name or ''}" for i, r in by_id.items()}
            )
        ]
        actions = st.container(
            horizontal=True, vertical_alignment="center", width="content", height=40, border=False
        )
        start_button()
    if run.status == "unreadable":
        result.error(plain(run.error))
        return
    folder = RunFolder.find(outputs(), run.run_id)
    summary = stored_summary(folder)
    with actions:
        show_actions(folder, summary)
    with result:
        show_result(summary)
    show_episodes(summary)
    show_metrics(summary)


@st.fragment
def _follow(shown: list[object]) -> None:
    """The page is drawn again only when it is out of date, since a long table is slow to send."""
    if not refresh_every(_REFRESH_S, "runs"):
        return
    runs = list_runs(outputs()).runs
    if time.monotonic() - st.session_state.get("asked Prefect", 0) > _ASK_PREFECT_EVERY_S:
        st.session_state["asked Prefect"] = time.monotonic()
        # Reading a queued run through the API ends it, if Prefect has cancelled its flow run.
        for run in (run for run in runs if run.status == "queued"):
            with suppress(AgentCanvasError):
                client.get(f"/eval/v2/runs/{run.run_id}")
    if _progress(runs) != shown:
        st.rerun()


def _progress(runs: list[RunListing]) -> list[object]:
    marks: list[object] = [(run.run_id, run.status, run.coverage) for run in runs]
    with suppress(AgentCanvasError):
        marks += [RunFolder(Path(r.run_dir)).state().waiting for r in runs if r.status == "queued"]
    return [*marks, *map(str, recent_refusals(outputs()))]


def _refused_runs() -> None:
    for refusal in recent_refusals(outputs()):
        with st.container(horizontal=True):
            st.error(plain(refusal))
            if refusal.flow_run_url.startswith("http"):
                st.link_button("Flow run", refusal.flow_run_url)


def _all_runs(runs: list[RunListing]) -> None:
    columns: dict[str, list[str | None]] = {
        "Run": [run.run_id for run in runs],
        "Name": [run.name for run in runs],
        "Tags": [", ".join(run.tags) for run in runs],
        "Graph": [run.graph_name for run in runs],
        "Status": [run.status for run in runs],
        "Score": [run.score for run in runs],
        "95% interval": [run.interval for run in runs],
        "Over": [run.coverage for run in runs],
        "Overrides": [
            None if r.status == "unreadable" else _overrides(r.run_dir, r.created_at) for r in runs
        ],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    addresses = [{"run": run.run_id} for run in runs]
    table_of_links("runs", columns, "Runs", addresses, 38 + 35 * min(len(runs), _ROWS_IN_VIEW))
    if len(runs) > _ROWS_IN_VIEW:
        st.caption(f"The newest {_ROWS_IN_VIEW} of {len(runs):,} runs. Scroll the table for more.")


@lru_cache(maxsize=10_000)
def _overrides(run_dir: str, created_at: str | None) -> str:
    """Remembered, since a spec lists every episode. A folder's name may be used again."""
    try:
        return changes_of(RunFolder(Path(run_dir)).spec)
    except AgentCanvasError:
        return ""
