"""The pages, and what they all share."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

import streamlit as st

from .addresses import keep_history
from .text import refusals_shown
from .toasts import raise_toasts

_PAGES = {
    "Runs": "runs",
    "Episode": "episode",
    "Experiments": "experiments",
    "Compare": "compare",
    "Report": "report",
    "Live": "live",
    "Graph": "graph.page",
    "Nodesets": "nodesets",
}
_STYLE = """<style>
.stMainBlockContainer {padding: 4.2rem 2rem 2rem}
.stElementContainer[class*=st-key-refresh-],
.stElementContainer.st-key-history {display: none}
.stElementContainer.st-key-toasts {position: absolute}
[data-testid=stImageContainer] img {outline: 1px solid #8884}
</style>"""


def main() -> None:
    st.set_page_config(page_title="AgentCanvas Flows", layout="wide")
    st.html(_STYLE)
    pages = [
        st.Page(_page(module), title=title, url_path=title.lower())
        for title, module in _PAGES.items()
    ]
    st.session_state["pages"] = {page.title: page for page in pages}
    # The default page has no address of its own, so it only leads on.
    home = st.Page(
        lambda: st.switch_page(pages[0]), title="Home", default=True, visibility="hidden"
    )
    chosen = st.navigation([home, *pages], position="top")
    keep_history()
    raise_toasts()
    with refusals_shown():
        chosen.run()


def _page(module: str) -> Callable[[], None]:
    return lambda: import_module(f".{module}", __package__).show()
