"""The frames and the firings of one step."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import streamlit as st

from agentcanvas_flows.agents.wiring import AGENT_ID
from agentcanvas_flows.llm.call_record import PICTURE
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.log import NodeLogEntry

from .pictures import show_picture
from .text import plain

PANEL_HEIGHT = 470
_MAX_FRAMES, _MAX_LINES = 12, 100


def show_frames(execution: Execution, entries: list[NodeLogEntry]) -> None:
    """Show each once, named for the node that first had it. The main picture is first and large."""
    captions: dict[str, str] = {}
    ranks: dict[str, tuple[bool, bool, int]] = {}
    for entry in entries:
        for port, asset in (*_assets(entry.inputs), *_assets(entry.outputs)):
            path, rank = str(asset.get("path")), _prominence(asset, entry)
            captions.setdefault(path, f"{entry.node_id}.{port}")
            ranks[path] = max(rank, ranks.get(path, rank))
    frames: dict[bytes, str] = {}
    for path in sorted(ranks, key=ranks.__getitem__, reverse=True):
        if len(frames) < _MAX_FRAMES and (file := execution.asset(path)):
            frames.setdefault(file.read_bytes(), captions[path])
    for place, (content, caption) in enumerate(frames.items()):
        show_picture(content, caption, 125 if place else None)


def show_logged(execution: Execution, entries: list[NodeLogEntry]) -> None:
    """Show what a step's firings gave to `ctx.log`: the pictures, then a line for each other."""
    logged = [(f"{e.node_id}.{i['key']}", i) for e in entries for i in e.inner_log if "shown" in i]
    if not logged:
        return
    lines, pictures = [], 0
    st.markdown("**Logged in this step**")
    with st.container(horizontal=True, gap="medium"):
        for name, item in logged:
            value = item["value"]
            if item["shown"] != PICTURE:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                lines.append(f"{name}: {text}")
            elif (file := execution.asset(value.get("path", ""))) is None:
                lines.append(f"{name}: a picture, which only the log level full saves")
            elif (pictures := pictures + 1) <= _MAX_FRAMES:
                span = ", from {:.3g} to {:.3g}".format(*item["range"]) if "range" in item else ""
                show_picture(file.read_bytes(), name + span, 200)
        if lines:
            st.text("\n".join(lines[:_MAX_LINES]))


def _prominence(asset: dict[str, Any], entry: NodeLogEntry) -> tuple[bool, bool, int]:
    """Rank a picture above a depth map, then one that a viewer shows, then by its pixels."""
    pixels = math.prod(asset.get("shape", [0])[:2])
    return asset.get("wire_type") != "DEPTH", entry.node_type == "imageViewer", pixels


def show_firings(execution: Execution, entries: list[NodeLogEntry], at_end: bool) -> None:
    """It opens on the node that the address names, else on the first that failed, else on the
    last of a failed episode, else on the agent."""
    if not entries:
        return
    asked = [n for n, entry in enumerate(entries) if entry.node_id == st.query_params.get("node")]
    failed = [n for n, entry in enumerate(entries) if entry.error]
    agent = next((n for n, entry in enumerate(entries) if entry.node_id == AGENT_ID), 0)
    key = f"firing {execution.id} {entries[0].step} {st.query_params.get('node')}"

    def changed() -> None:
        st.query_params["node"] = entries[st.session_state[key]].node_id
        st.session_state[key.rpartition(" ")[0] + f" {st.query_params['node']}"] = st.session_state[
            key
        ]

    listing, given, sent = (
        column.container(height=PANEL_HEIGHT, border=False) for column in st.columns([1, 1.2, 1.2])
    )
    position = listing.radio(
        "Firing",
        range(len(entries)),
        index=[*asked, *failed, len(entries) - 1 if at_end else agent][0],
        format_func=lambda n: _label(entries[n]),
        key=key,
        on_change=changed,
        label_visibility="collapsed",
    )
    entry = entries[position]
    with given:
        st.markdown(f"**Inputs** of {plain(entry.node_id)}")
        show_values(execution, entry.inputs)
    with sent:
        _show_outcome(execution, entry)


def _show_outcome(execution: Execution, entry: NodeLogEntry) -> None:
    st.markdown(f"**Outputs** of {plain(entry.node_id)}")
    if entry.error:
        st.error(plain(entry.error))
    show_values(execution, entry.outputs)
    told = [item for item in entry.inner_log if "shown" not in item]
    for item in (item for item in told if item["key"] == "printed"):
        st.markdown("**Printed**")
        st.code(str(item["value"]), language=None, wrap_lines=True)
    apart = ("reasoning", "printed")
    inner = [{item["key"]: item["value"]} for item in told if item["key"] not in apart]
    if inner:
        st.markdown("**Inner log**")
        show_values(execution, inner)
    for item in (item for item in told if item["key"] == "reasoning"):
        with st.expander("The model's reasoning, which no node saw", expanded=True):
            st.text(str(item["value"]))


def _label(entry: NodeLogEntry) -> str:
    name = f"{plain(entry.node_id)} :gray[{entry.duration_ms:,.1f} ms]"
    return f"{name} :red[failed]" if entry.error else name


def show_values(execution: Execution, values: Any) -> None:
    if not values:
        st.caption("None")
        return
    frames = list(_assets(values)) if isinstance(values, dict) else []
    for port, asset in frames[:_MAX_FRAMES]:
        _show_asset(execution, str(asset.get("path")), port)
    pictured = {port for port, _ in frames}
    rest = {k: v for k, v in values.items() if k not in pictured} if frames else values
    if rest:
        st.json(rest, expanded=3)


def _assets(values: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for port, value in values.items():
        listed = isinstance(value, dict) and value.get("__type") == "image_list"
        for item in value.get("items", ()) if listed else [value]:
            if isinstance(item, dict) and item.get("__type") == "asset":
                yield port, item


def _show_asset(execution: Execution, path: str, caption: str) -> None:
    if file := execution.asset(path):
        show_picture(file.read_bytes(), caption, 140)
