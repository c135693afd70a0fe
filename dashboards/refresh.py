"""Drawing a fragment again at intervals.

Streamlit's own `run_every` fires whatever the user is doing. Its request carries the address and
the widgets' state of an earlier moment, so it can replay a click or undo a change of page.
"""

from __future__ import annotations

from pathlib import Path

import streamlit as st

_timer = st.components.v2.component(
    "refresh", js=Path(__file__).with_suffix(".js").read_text("utf-8")
)


def refresh_every(seconds: float, name: str) -> bool:
    """Call it inside an `st.fragment`. Gives whether the timer is why it is being drawn."""
    return bool(_timer(key=f"refresh-{name}", data=seconds, on_due_change=lambda: None).due)
