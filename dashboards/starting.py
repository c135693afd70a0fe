"""The form that submits an evaluation."""

from __future__ import annotations

from dataclasses import dataclass

import streamlit as st

from agentcanvas_flows.cli.options import pairs, parse_value
from agentcanvas_flows.runs.options import MAX_WORKERS

from . import client
from .places import workspace
from .text import refusals_shown


@dataclass
class _Form:
    """A second click can interrupt a write to `st.session_state`, but not one to this."""

    # Part of the form's key, so that a second click finds no button to press.
    submitted: int = 0
    started: str | None = None


def show_started_run() -> None:
    form = _form()
    if form.started:
        st.query_params["run"] = form.started
        form.started = None


def start_button() -> None:
    """Its form closes once a run has started."""
    key = f"start button {_form().submitted}"
    with st.popover("Start an evaluation", key=key), st.container(width=640):
        start_form()


def start_form() -> None:
    form = _form()
    with st.form(f"start {form.submitted}", border=False):
        with st.container(horizontal=True):
            request = {
                "graph_name": st.selectbox("Graph", sorted(workspace().graph_files()), width=300),
                "split": st.text_input("Split", placeholder="The graph's"),
                "episode_count": st.number_input("Episodes", 1, value=None, placeholder="All"),
                "worker_count": st.number_input("Workers", 1, MAX_WORKERS),
                "seed": st.number_input("Seed", value=0),
                "priority": st.selectbox("Priority", ["normal", "high", "low"]),
            }
        lines = st.text_area("Overrides, one a line", placeholder="NODE.KEY=VALUE", height=68)
        submitted = st.form_submit_button("Start", type="primary")
    if submitted:
        with refusals_shown(), st.spinner("Checking the request"):
            given = pairs(list(filter(str.strip, lines.splitlines())), "Override", "NODE.KEY=VALUE")
            overrides = {name: parse_value(text.strip()) for name, text in (given or {}).items()}
            form.started = client.post("/eval/v2/start", **request, overrides=overrides)["run_id"]
            form.submitted += 1
            st.rerun()


def _form() -> _Form:
    return st.session_state.setdefault("start form", _Form())
