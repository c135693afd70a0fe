"""An episode's model calls, as a conversation."""

from __future__ import annotations

from html import escape
from pathlib import Path

import streamlit as st

from agentcanvas_flows.runs.calls import CallIndex
from agentcanvas_flows.runs.conversation import Exchange, Turn, exchanges
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.live import read_restores
from agentcanvas_flows.runs.log_index import is_undone

from .pictures import picture_address

_MOST_CALLS, _MOST_WHOLE_CALLS, _MOST_PICTURES = 60, 12, 36
_STYLE = Path(__file__).with_suffix(".css")


def show_conversation(execution: Execution, step: int) -> None:
    """Show all the calls of a short episode, and of a long one those from this step on."""
    index = CallIndex.of(execution.folder)
    restores = read_restores(execution.folder)
    calls = [call for call in index.calls if not is_undone(restores, call.log_offset, call.step)]
    if index.damaged:
        st.warning(f"{index.damaged} of its model calls cannot be read: calls.jsonl is damaged.")
    if not calls:
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        st.markdown("**Conversation**", width="content")
        whole = st.toggle("Whole prompts", key="whole prompts")
        most, start = _MOST_WHOLE_CALLS if whole else _MOST_CALLS, 0
        if len(calls) > most:
            at_step = next((n for n, call in enumerate(calls) if call.step >= step), len(calls) - 1)
            key = f"first call {execution.id} {step}"
            start = st.number_input(
                "From call", 1, len(calls), at_step + 1, most, key=key, width=170
            )
            start -= 1
        st.caption(f"Calls {start + 1} to {min(start + most, len(calls))} of {len(calls):,}")
    shown = exchanges(calls, start, start + most, whole)
    body = "".join(_exchange(each, execution, step) for each in shown)
    st.html(f'<style>{_STYLE.read_text("utf-8")}</style><div class="conversation">{body}</div>')


def _exchange(exchange: Exchange, execution: Execution, step: int) -> str:
    call, about, turns = exchange
    heading = f"<b>Step {call.step}</b> {escape(f'{call.node_id} · call {call.number + 1}')}"
    return (
        f'<section aria-current="{"step" if call.step == step else "false"}">'
        f"<header>{heading} · {escape(about)}</header>"
        f"{''.join(_turn(turn, execution) for turn in turns)}</section>"
    )


def _turn(turn: Turn, execution: Execution) -> str:
    pictures = "".join(
        f'<img loading="lazy" src="{escape(picture_address(execution, path))}" '
        f'alt="picture {number}" title="picture {number}">'
        for number, path in enumerate(turn.pictures[:_MOST_PICTURES], 1)
    )
    return (
        f'<div class="turn {turn.kind}"><small>{escape(turn.title)}</small>'
        f'<div><div class="said">{escape(turn.text)}</div>{pictures}</div></div>'
    )
