"""What an execution shows while it runs: its step, and each of its viewer nodes."""

from __future__ import annotations

import base64
import binascii
from typing import Any

import streamlit as st

from .pictures import TRAJECTORY_COLOURS, draw_points, show_picture
from .text import plain

_HEIGHT = 280
_SHOWN_LINES = 50


def show_views(live: dict[str, Any] | None) -> None:
    if live is None:
        st.caption("Waiting for the first frame.")
        return
    step, viewers = live.get("nav_step") or {}, list((live.get("viewers") or {}).items())
    with st.container(horizontal=True):
        for node_id, viewer in viewers:
            with st.container(width="content" if viewer["node_type"] == "imageViewer" else 300):
                _show_viewer(viewer["label"] or node_id, viewer["node_type"], viewer["fields"])
        for name, caption in (("rgb_base64", "RGB"), ("depth_base64", "Depth")):
            _show_encoded(step.get(name), caption)
        for name, encoded in logged_pictures(step).items():
            _show_encoded(encoded, name)
    st.text("\n".join(f"{name}: {text}" for name, text in facts_of(step).items()))
    if table := step.get("metrics"):
        _show_numbers("Metrics", table)
    for container_id, container in (step.get("containers") or {}).items():
        with st.expander(plain(container.get("label") or container_id)):
            st.json(container.get("states"), expanded=2)


def facts_of(step: dict[str, Any]) -> dict[str, str]:
    """Return a step's action, pose, reply and logged values as text, each under its title."""
    facts = {"Action": step.get("action_name") or step.get("action"), "Reply": step.get("response")}
    facts |= {"Position": step.get("position"), "Orientation": step.get("orientation")}
    texts = {name: str(_rounded(value)) for name, value in facts.items() if value is not None}
    logged = step.get("logged", {}).items()
    return texts | {name: str(each["value"]) for name, each in logged if "value" in each}


def logged_pictures(step: dict[str, Any]) -> dict[str, str]:
    """Return the latest pictures of `ctx.log`, as PNG in base64."""
    logged = step.get("logged", {}).items()
    return {name: each["png_base64"] for name, each in logged if "png_base64" in each}


def _show_viewer(label: str, node_type: str, fields: dict[str, Any]) -> None:
    if "error" in fields and len(fields) == 1:
        st.warning(plain(f"{label}: {fields['error']}"))
    elif node_type == "imageViewer":
        with st.container(horizontal=True, width="content"):
            for port, value in fields.items():
                for each in value if isinstance(value, list) else [value]:
                    _show_encoded(each, label if len(fields) == 1 else f"{label}: {port}")
    elif node_type == "metrics":
        _show_numbers(label, fields.get("metrics"))
    elif node_type == "trajectoryViewer":
        layers = [(fields.get(name) or [], colour) for name, colour in TRAJECTORY_COLOURS.items()]
        st.image(draw_points(layers), plain(label))
    elif node_type == "pointCloudViewer":
        from_above = [(point[0], point[2]) for point in fields.get("cloud") or ()]
        st.image(draw_points([(from_above, "#2563eb")]), plain(f"{label}, from above"))
    else:
        st.caption(plain(label))
        for value in fields.values():
            lines = value[-_SHOWN_LINES:] if isinstance(value, list) else [value]
            st.container(height=_HEIGHT, autoscroll=True).text("\n".join(map(str, lines)))


def _show_encoded(value: Any, caption: str) -> None:
    if value is not None:
        try:
            content = base64.b64decode(value)
        except (binascii.Error, TypeError, ValueError):
            content = b""
        show_picture(content, caption, _HEIGHT)


def _show_numbers(label: str, table: Any) -> None:
    st.caption(plain(label))
    if not isinstance(table, dict):
        st.text(str(table))
    elif all(isinstance(value, int | float) and 0 <= value <= 1 for value in table.values()):
        for name, value in table.items():
            st.progress(float(value), plain(f"{name}: {value:.2f}"))
    else:
        st.text("\n".join(f"{name}: {_rounded(value)}" for name, value in table.items()))


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    return round(value, 3) if isinstance(value, float) else value
