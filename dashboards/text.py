"""Showing users' and models' text as text. Streamlit reads most strings as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import streamlit as st

from agentcanvas_flows.errors import AgentCanvasError

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Links, emoji, icons and arrows are found after escapes are undone, but only within one text node.
_STILL_MARKUP = re.compile(
    r"(?<=[:@])(?=\S)|(?<=www)(?=\.)|(?<=-)(?=[->])|(?<=[<>~])(?=[-=])", re.IGNORECASE
)
# An empty element ends the text node. Unlike an invisible character, it is not copied.
_BREAK = ":small[]"
# An indented line would be a code block, which shows the escapes.
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)


def plain(text: object) -> str:
    """Markdown that shows, and is copied, as this text."""
    pieces = _STILL_MARKUP.split(_INDENT.sub("", str(text)))
    escaped = (_PUNCTUATION.sub(r"\\\g<0>", piece) for piece in pieces)
    return _BREAK.join(escaped).replace("\n", "  \n")


@contextmanager
def refusals_shown() -> Iterator[None]:
    try:
        yield
    except AgentCanvasError as error:
        st.error(plain(error))


def show_warnings(warnings: Sequence[str], name: str = "result") -> None:
    """In one box, so that many do not push the result off the screen."""
    if 0 < len(warnings) <= 2:
        st.warning(plain("\n".join(warnings)))
    elif warnings:
        first = warnings[0] if len(warnings[0]) < 130 else warnings[0][:129] + "…"
        title = f":orange-badge[{len(warnings):,} warnings] {plain(first)}"
        with st.expander(title, key=f"warnings of {name}"):
            st.text("\n\n".join(warnings))
