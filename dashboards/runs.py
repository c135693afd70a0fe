"""The Runs page: one run's result, every evaluation, and that run's episodes."""

from __future__ import annotations

import hashlib
import threading
import time
from contextlib import suppress
from pathlib import Path

import streamlit as st
from fastapi import APIRouter, BackgroundTasks

from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import RunListing, list_runs, stored_summary
from agentcanvas_flows.runs.refusals import WaitingRun, dismiss_refusal, recent_refusals

from . import client
from .addresses import choose_run, search
from .places import outputs
from .records import graph_and_changes, run_label
from .refresh import refresh_every
from .run_details import show_actions, show_episodes, show_metrics, show_result
from .starting import show_started_run, start_button, start_form
from .tables import address_on, table_of_links
from .text import plain, show_warnings

_REFRESH_S, _ASK_PREFECT_EVERY_S = 2.0, 6.0
_ROWS_IN_VIEW = 5
_WAITING_SHOWN = 3
router = APIRouter()


class _Prefect:
    """What Prefect last said of queued runs. The page never waits for it."""

    def __init__(self) -> None:
        self.waiting: list[WaitingRun] = []
        self._asking = threading.Lock()
        self._due = 0.0

    def ask(self) -> None:
        if time.monotonic() < self._due or not self._asking.acquire(blocking=False):
            return
        try:
            # Reading a queued run through the API ends it, if Prefect has cancelled its flow run.
            for run in (run for run in list_runs(outputs()).runs if run.status == "queued"):
                with suppress(AgentCanvasError):
                    client.get(f"/eval/v2/runs/{run.run_id}")
            self.waiting = [WaitingRun(**run) for run in client.get("/eval/v2/waiting")]
        except AgentCanvasError:
            self.waiting = []
        finally:
            self._due = time.monotonic() + _ASK_PREFECT_EVERY_S
            self._asking.release()


_prefect = _Prefect()


def show() -> None:
    show_started_run()
    listed = list_runs(outputs())
    # Only when it is out of date, since a long table is slow to send.
    refresh_every(_REFRESH_S, "runs", only_if=f"news/runs?shown={_progress(listed.runs)}")
    # Containers that are always there, so that nothing below is built anew when they fill.
    with st.container():
        _refused_runs()
        _waiting_runs()
        show_warnings(listed.warnings, "index")
    if not listed.runs:
        st.info(f"There are no runs in {plain(outputs())} yet.")
        start_form()
        return
    top, result = st.container(horizontal=True, vertical_alignment="bottom"), st.container()
    by_id = {run.run_id: run for run in listed.runs}
    with top:
        labels = {run.run_id: run_label(RunFolder(Path(run.run_dir))) for run in listed.runs}
        run = by_id[choose_run("Run", "run", labels)]
        actions = st.container(
            horizontal=True, vertical_alignment="center", width="content", height=40, border=False
        )
        start_button()
    with st.container():
        _all_runs(listed.runs, run)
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


@router.get("/runs")
def has_changed(shown: str, afterwards: BackgroundTasks) -> bool:
    """Say whether the page that was drawn with this digest is out of date."""
    afterwards.add_task(_prefect.ask)
    return _progress(list_runs(outputs()).runs) != shown


def _progress(runs: list[RunListing]) -> str:
    """Return a digest of what the page shows that can change."""
    marks: list[object] = [(r.run_id, r.name, r.tags, r.status, r.coverage) for r in runs]
    with suppress(AgentCanvasError):
        marks += [RunFolder(Path(r.run_dir)).state().waiting for r in runs if r.status == "queued"]
    marks += [*recent_refusals(outputs()), *_prefect.waiting]
    return hashlib.sha256(repr(marks).encode()).hexdigest()


def _refused_runs() -> None:
    for refusal in recent_refusals(outputs()):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.error(plain(refusal))
            if refusal.flow_run_url.startswith("http"):
                st.link_button("Flow run", refusal.flow_run_url)
            key = f"dismiss {refusal.refused_at} {refusal.flow_run_url}"
            st.button("Dismiss", key, on_click=dismiss_refusal, args=(outputs(), refusal))


def _waiting_runs() -> None:
    waiting = _prefect.waiting
    for run in waiting[:_WAITING_SHOWN]:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.info(
                plain(f"{run.name}, a run of {run.graph_name}, is queued in Prefect ({run.state}).")
            )
            if run.flow_run_url.startswith("http"):
                st.link_button("Flow run", run.flow_run_url)
    if len(waiting) > _WAITING_SHOWN:
        st.caption(f"{len(waiting) - _WAITING_SHOWN:,} more are queued in Prefect.")


def _all_runs(runs: list[RunListing], chosen: RunListing) -> None:
    rows = {run.run_id: _row(run) for run in runs}
    names = [name for name in rows[chosen.run_id] if any(row[name] for row in rows.values())]
    words = ""
    if len(runs) > _ROWS_IN_VIEW:
        words = search(f"Find among {len(runs):,} runs", "runs")
        rows = {i: row for i, row in rows.items() if words in " ".join(row.values()).lower()}
    columns = {name: [row[name] for row in rows.values()] for name in names}
    links = [address_on("Runs", run=i, **({"runs": words} if words else {})) for i in rows]
    current = list(rows).index(chosen.run_id) if chosen.run_id in rows else None
    table_of_links("runs", columns, links, _ROWS_IN_VIEW, current)


def _row(run: RunListing) -> dict[str, str]:
    changes = ""
    with suppress(OSError, AgentCanvasError):
        _, changes = graph_and_changes(RunFolder(Path(run.run_dir)))
    return {
        "Run": run.run_id,
        "Name": run.name or "",
        "Tags": ", ".join(run.tags),
        "Graph": run.graph_name or "",
        "Status": run.status,
        "Score": run.score,
        "95% interval": run.interval,
        "Over": run.coverage or "",
        "Overrides": changes,
    }
