"""Keeping choices in the page's address, so that it can be shared, and linking between pages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

_history = st.components.v2.component(
    "history", js=Path(__file__).with_name("history.js").read_text("utf-8")
)


def keep_history() -> None:
    """Have Back return to the page before, with its filters."""
    _history(key="history")


def choose(
    label: str,
    parameter: str,
    options: Sequence[str],
    shown: Callable[[str], str] = str,
    resets: Sequence[str] = (),
    default: str | None = None,
    on_change: Callable[[], None] | None = None,
) -> str:
    """A select box that stands for a parameter of the address. A change drops those in `resets`."""
    asked, key = st.query_params.get(parameter), f"choice of {parameter}"
    if asked is not None and asked not in options:
        st.warning(f"The address names an unknown {label.lower()}, so another is shown.")
    st.session_state[key] = asked if asked in options else default or options[0]

    def changed() -> None:
        st.query_params[parameter] = st.session_state[key]
        for name in resets:
            st.query_params.pop(name, None)
        if on_change:
            on_change()

    chosen = st.selectbox(label, options, format_func=shown, key=key, on_change=changed)
    # Also the default, which would otherwise move on to each newer run.
    if asked is None:
        st.query_params[parameter] = chosen
    return chosen


def choose_run(
    label: str,
    parameter: str,
    labels: dict[str, str],
    resets: Sequence[str] = (),
    on_change: Callable[[], None] | None = None,
) -> str:
    """With none in the address, the run that was last looked at, so that the top bar keeps it."""
    last = st.session_state.get("last run")
    default = last if last in labels else None
    chosen = choose(label, parameter, list(labels), labels.__getitem__, resets, default, on_change)
    st.session_state["last run"] = chosen
    return chosen


def search(label: str, parameter: str = "search") -> str:
    """Show a box that stands for a parameter of the address, and return its words in lower case."""
    return st.text_input(label, key=parameter, bind="query-params").lower()


def link(page: str, label: str, **parameters: Any) -> None:
    """`label` is Markdown."""
    given = {name: str(value) for name, value in parameters.items() if value not in (None, "")}
    st.page_link(st.session_state["pages"][page], label=f":blue[{label}]", query_params=given)
