"""A table whose rows open an address."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import streamlit as st

from .addresses import go


def table_of_links(
    name: str,
    columns: Mapping[str, object],
    page: str,
    addresses: Sequence[dict[str, str]],
    height: int | Literal["auto"] = "auto",
) -> None:
    """A selection is a row's number, so it is looked up in the rows that were on the screen."""
    # A table that was used is replaced, or it would keep its selection as the rows move.
    key = f"table {name} {st.session_state.get('rows opened', 0)}"

    def selected() -> None:
        selection = st.session_state[key]["selection"]
        for row in [*selection["rows"], *(row for row, _ in selection["cells"])][:1]:
            st.session_state["row to open"] = page, addresses[row]
            st.session_state["rows opened"] = st.session_state.get("rows opened", 0) + 1

    st.dataframe(
        columns,
        key=key,
        height=height,
        hide_index=True,
        placeholder="",
        on_select=selected,
        selection_mode=["single-row", "single-cell"],
    )


def open_selected_row() -> None:
    """Call it first on the page: a widget's callback cannot change the page itself."""
    if "row to open" in st.session_state:
        page, address = st.session_state.pop("row to open")
        go(page, **address)
