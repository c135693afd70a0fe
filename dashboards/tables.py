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


def table_of_links(
    name: str,
    columns: Mapping[str, Sequence[str | float | None]],
    page: str,
    addresses: Sequence[Mapping[str, str]],
    rows_in_view: int = 12,
    current: int | None = None,
) -> None:
    """Show a row for each address of the page. `current` is the place of the one that is open."""
    links = [f"{page.lower()}?{urlencode(address)}" for address in addresses]
    cells = zip(*columns.values(), strict=True)
    rows = [{"link": link, "cells": row} for link, row in zip(links, cells, strict=True)]
    data = {"name": name, "headings": list(columns), "rows": rows, "inView": rows_in_view}
    _table(key=f"table-{name}", data=data | {"current": current is not None and links[current]})
