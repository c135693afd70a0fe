"""Drawing the page again at intervals.

Streamlit's own timers belong to fragments, which no page may use. A fragment's request carries the
address and the widgets' state of an earlier moment, so it can replay a click or undo a change of
page. If it meets a run of the whole page, the browser fails and shows only white.
"""

from __future__ import annotations

from pathlib import Path

import streamlit as st

_timer = st.components.v2.component(
    "refresh", js=Path(__file__).with_suffix(".js").read_text("utf-8")
)


def refresh_every(seconds: float, name: str, only_if: str | None = None) -> bool:
    """Start the timer, and return whether it is why the page is being drawn.

    `only_if` is the address of a route that answers whether the page is out of date.
    """
    data = {"seconds": seconds, "onlyIf": only_if}
    return bool(_timer(key=f"refresh-{name}", data=data, on_due_change=lambda: None).due)
