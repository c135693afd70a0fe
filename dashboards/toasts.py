"""A toast for each error that happens while a page is open."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

import streamlit as st
from fastapi import APIRouter
from pydantic import BaseModel

from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.log import read_lines

from .places import outputs

_RECENT_RUNS = 20
_STYLE = """
.toasts {position: fixed; top: 4.2rem; right: 1rem; z-index: 999999; width: 21rem; font-size: 14px}
.toast {margin-bottom: 0.5rem; padding: 0.8rem; overflow-wrap: anywhere; cursor: pointer;
  background: var(--st-secondary-background-color); box-shadow: 0 2px 12px #0005;
  border-left: 4px solid var(--st-red-color); border-radius: var(--st-base-radius)}
b {display: block}
"""
_toasts = st.components.v2.component(
    "toasts",
    html='<div class="toasts"></div>',
    css=_STYLE,
    js=Path(__file__).with_suffix(".js").read_text("utf-8"),
)
router = APIRouter()


class Toast(BaseModel):
    id: str
    title: str
    message: str


class News(BaseModel):
    # The next question's `since`.
    now: float
    errors: list[Toast] = []


def raise_toasts() -> None:
    _toasts(key="toasts")


@router.get("/errors")
def errors_since(since: float | None = None) -> News:
    news = News(now=time.time())
    with suppress(OSError, AgentCanvasError):
        news.errors = [
            Toast(id=item["id"], title=item["title"], message=item["message"][:200])
            for report in (_reports_since(since) if since else ())
            for item in read_lines(report)
            if item.get("severity") == "error"
        ]
    return news


def _reports_since(moment: float) -> list[Path]:
    singles = sorted(outputs().glob("runs/*"), key=lambda path: path.stat().st_mtime)
    reports = [folder / "errors.jsonl" for folder in singles[-_RECENT_RUNS:]]
    for run in RunFolder.all_in(outputs())[:_RECENT_RUNS]:
        if run.is_held() or run.path.stat().st_mtime > moment:
            reports += run.path.glob("episodes/*/errors.jsonl")
    # File times are coarser than the clock.
    return [path for path in reports if path.exists() and path.stat().st_mtime > moment - 0.05]
