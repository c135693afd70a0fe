"""A table whose rows are plain links. The browser sorts it, and opens a row, without the server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st

_table = st.components.v2.component(
    "table_of_links",
    html='<div class="rows"><table><thead><tr></tr></thead><tbody></tbody></table></div>',
    css=Path(__file__).with_suffix(".css").read_text("utf-8"),
    js=Path(__file__).with_suffix(".js").read_text("utf-8"),
)


def address_on(page: str, **parameters: str) -> str:
    return f"{page.lower()}?{urlencode(parameters)}"


def table_of_links(
    name: str,
    columns: Mapping[str, Sequence[str | float | None]],
    links: Sequence[str | None],
    rows_in_view: int = 12,
    current: int | None = None,
) -> None:
    """Show a row for each link, which may be None. `current` is the place of the open one."""
    cells = zip(links, zip(*columns.values(), strict=True), strict=True)
    rows = [{"link": link or f"#{n}", "cells": row} for n, (link, row) in enumerate(cells)]
    data = {"name": name, "headings": list(columns), "rows": rows, "inView": rows_in_view}
    _table(key=f"table-{name}", data=data | {"current": current is not None and links[current]})


def table_of_rows(
    name: str,
    rows: Sequence[Mapping[str, str]],
    links: Sequence[str | None] = (),
    rows_in_view: int = 16,
    current: int | None = None,
) -> None:
    """Show the rows, if there are any, without the columns that are empty in all of them."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = {h: cells for h in headings if any(cells := [row.get(h, "") for row in rows])}
    if rows:
        table_of_links(name, columns, links or [None] * len(rows), rows_in_view, current)
