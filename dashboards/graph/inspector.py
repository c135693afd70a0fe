"""Below the drawing: the selected node's config, ports, wires and source, and the faults."""

from __future__ import annotations

from collections.abc import Sized

import streamlit as st

from agentcanvas_flows.editing.draft import End
from agentcanvas_flows.editing.level import Block, find_node
from agentcanvas_flows.graph.report import Finding
from agentcanvas_flows.runs.numerals import counted

from ..text import plain, refusals_shown
from .config import show_config
from .editor import Editor, guarded, renew_widgets
from .source import show_source

_MAX_FAULTS = 100


def show_inspector(editor: Editor) -> None:
    if editor.selected is None:
        _overview(editor)
        return
    block = editor.level.blocks[editor.selected]
    node = block.node

    def remove() -> None:
        editor.draft.remove_node(editor.inside, node.id)
        editor.select(None)
        renew_widgets()

    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{plain(node.label or node.id)}** · {plain(node.id)} · {plain(node.type)}")
        if node.is_composite:
            st.button("Open", on_click=editor.enter, args=((*editor.inside, node.id),))
        st.button("Remove node", on_click=guarded(remove))
    with st.container():
        for fault in block.faults[:_MAX_FAULTS]:
            _fault(fault)
    config, ports, source = st.tabs(["Config", "Ports and wires", "Source"])
    with config:
        show_config(editor, node)
    with ports:
        if not block.declared:
            st.caption("Its type is not available, so these ports are those that its wires name.")
        for column, incoming in zip(st.columns(2, gap="large"), (True, False), strict=True):
            with column:
                _ports(block, incoming)
                _wires(editor, block, incoming)
    with source, refusals_shown():
        if node.is_composite:
            st.caption("A composite has no source. Open it to see its nodes.")
        else:
            show_source(editor, node.type)


def _fault(fault: Finding) -> None:
    (st.error if fault.severity == "error" else st.warning)(plain(fault.message))


def _overview(editor: Editor) -> None:
    level = editor.level
    parts: dict[str, Sized] = {"node": level.blocks, "wire": level.wires, "fault": level.findings}
    counts = ", ".join(counted(len(items), noun) for noun, items in parts.items()) + "."
    st.caption(f"{counts} Click a node to inspect it; drag to pan, and scroll to zoom.")
    if level.graph.description:
        with st.expander("Description"):
            st.text(level.graph.description)
    if not level.findings:
        return
    with st.expander("Faults", expanded=len(level.findings) < 6):
        ranked = sorted(level.findings, key=lambda fault: fault.severity)
        for number, fault in enumerate(ranked[:_MAX_FAULTS]):
            with st.container(horizontal=True, vertical_alignment="center"):
                _fault(fault)
                for node_id in [i for i in fault.node_ids if find_node(editor.draft.graph, i)][:1]:
                    address = ({"graph": editor.name, "node": node_id},)
                    st.button(
                        "Show", f"fault_{number}", on_click=st.query_params.from_dict, args=address
                    )
        if len(ranked) > _MAX_FAULTS:
            st.caption(f"These are the first {_MAX_FAULTS}. `agentcanvas validate` lists all.")


def _ports(block: Block, incoming: bool) -> None:
    st.markdown("**Inputs**" if incoming else "**Outputs**")
    lines = [
        f"{name}: {wire_type or 'type unknown'}"
        + ", required" * (incoming and name in block.required)
        for name, wire_type in (block.inputs if incoming else block.outputs).items()
    ]
    st.text("\n".join(lines) or "None")


def _wires(editor: Editor, block: Block, incoming: bool) -> None:
    node_id, level = block.node.id, editor.level
    ports = list(block.inputs if incoming else block.outputs)

    def remove(position: int) -> None:
        editor.draft.remove_wire(editor.inside, position)
        renew_widgets()

    def add(own: End, other: End) -> None:
        editor.draft.add_wire(editor.inside, *((other, own) if incoming else (own, other)))
        renew_widgets()

    # The graph's edges, since the level's wires leave out those whose other node is missing.
    for position, edge in enumerate(level.graph.edges):
        if node_id == (edge.target if incoming else edge.source):
            with st.container(horizontal=True, vertical_alignment="center"):
                st.text(
                    f"{edge.source}.{edge.source_handle} → {edge.target}.{edge.target_handle}",
                    width="stretch",
                )
                key = editor.key("unwire", incoming, position)
                st.button(
                    "Remove wire", key, on_click=guarded(remove), args=(position,), type="tertiary"
                )
    if not ports:
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        port = st.selectbox(
            "Input" if incoming else "Output", ports, key=editor.key("port", incoming)
        )
        own = (node_id, port)
        offered = level.sources_for(own) if incoming else level.targets_for(own)
        other = st.selectbox(
            "From" if incoming else "To",
            offered,
            None,
            format_func=".".join,
            key=editor.key("end", incoming, port),
            placeholder="Choose a port" if offered else "No compatible port",
        )
        key = editor.key("wire", incoming)
        st.button("Add wire", key, on_click=guarded(add), args=(own, other), disabled=other is None)
