"""The Nodesets page: the catalogue, what failed to import, and what is loaded for play."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

import streamlit as st

from agentcanvas_flows.studio.descriptions import port_list

from . import client
from .addresses import search
from .text import plain, refusals_shown


def show() -> None:
    with st.spinner("Importing the nodesets"):
        entries = client.get("/components/nodesets")
    words = search("Nodeset or node type")
    for entry in (entry for entry in entries if entry.get("error")):
        st.error(f"**{plain(entry['name'])}** failed to import. {plain(entry['error'])}")
    for entry in entries:
        if not entry.get("error") and words in " ".join([entry["name"], *entry["tools"]]).lower():
            _show_nodeset(entry)


def _show_nodeset(entry: dict[str, Any]) -> None:
    where = "as a server" if entry["mode"] == "server" else "in process"
    state = f":green-badge[loaded {where}]" if entry["loaded"] else ":gray-badge[not loaded]"
    origin = "bundled" if entry["bundled"] else "workspace"
    title = f"**{plain(entry['name'])}** {state} :blue-badge[{origin}] "
    title += plain(entry["description"][:140])
    with st.expander(title, key=f"nodeset {entry['name']}"), refusals_shown():
        route = f"/components/nodesets/{quote(entry['name'], safe='')}"
        actions = {"Load in process": "load?mode=local", "Load as a server": "load?mode=server"}
        with st.container(horizontal=True, vertical_alignment="center"):
            for label, action in ({"Unload": "unload"} if entry["loaded"] else actions).items():
                barred = entry["requires_server"] and action.endswith("local")
                if st.button(label, f"{label} {entry['name']}", disabled=barred):
                    with st.spinner(label):
                        client.post(f"{route}/{action}")
                    st.rerun()
            st.caption(plain(entry["file"]))
        rows = [
            {
                "Node type": node_type,
                "Inputs": port_list(node["inputs"]),
                "Outputs": port_list(node["outputs"]),
                "Description": node["description"],
            }
            for node_type, node in entry["nodes"].items()
        ]
        st.dataframe(rows, hide_index=True)
