"""Showing users' and models' text as text. Streamlit reads most strings as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator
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
