"""A toast for each error that happens while a page is open."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

import streamlit as st

from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.log import read_lines

from .places import outputs
from .refresh import refresh_every
from .text import plain

_EVERY_S = 2.0
_MAX_TOASTS = 3
_RECENT_RUNS = 20


@st.fragment
def raise_toasts() -> None:
    refresh_every(_EVERY_S, "toasts")
    since, st.session_state["toasted_at"] = st.session_state.get("toasted_at"), time.time()
    told: set[str] = st.session_state.setdefault("toasted", set())
    news: dict[str, None] = {}
    with suppress(OSError, AgentCanvasError):
        for report in _reports_since(since) if since else ():
            for item in read_lines(report):
                if item.get("severity") == "error" and item["id"] not in told:
                    told.add(item["id"])
                    news[f"**{plain(item['title'])}**  \n{plain(item['message'][:200])}"] = None
    for message in list(news)[:_MAX_TOASTS]:
        st.toast(message, duration="long")


def _reports_since(moment: float) -> list[Path]:
    singles = sorted(outputs().glob("runs/*"), key=lambda path: path.stat().st_mtime)
    reports = [folder / "errors.jsonl" for folder in singles[-_RECENT_RUNS:]]
    for run in RunFolder.all_in(outputs())[:_RECENT_RUNS]:
        if run.is_held() or run.path.stat().st_mtime > moment:
            reports += run.path.glob("episodes/*/errors.jsonl")
    # File times are coarser than the clock.
    return [path for path in reports if path.exists() and path.stat().st_mtime > moment - 0.05]
