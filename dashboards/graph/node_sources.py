"""The code that the canvas's Source dialog shows for a node, and saving it."""

from __future__ import annotations

from agentcanvas_flows.editing.raw import Json, level_in, node_in
from agentcanvas_flows.editing.saving import OutOfBoundsError
from agentcanvas_flows.editing.sources import (
    NodeSource,
    Segment,
    find_source,
    function_source,
    read_slice,
    write_slice,
)
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.graph.model import Graph, NodeDef
from agentcanvas_flows.graph.plan import CODE_TYPES
from agentcanvas_flows.nodes.builtin.python_code import KEY, Code

from ..places import workspace
from .messages import SourceText
from .open_graphs import OpenedGraph, root

_STORED = "It is stored in the graph, so read-only. Change it in its notebook or script."


class NodeSources:
    def __init__(self) -> None:
        # Remembered, so that an edit which breaks a node's import can be put right on the canvas.
        self._by_type: dict[str, NodeSource] = {}

    def read(self, opened: OpenedGraph, asked: SourceText) -> SourceText:
        code = _code_of(opened, asked)
        asked = asked.model_copy(update={"title": code.name if code else asked.node_type})
        if code and not code.file:
            lines = code.source.count("\n") or 1
            whole = Segment(name=code.name, start_line=1, end_line=lines, text=code.source)
            return asked.model_copy(update={"segments": [whole], "why_read_only": _STORED})
        source = self._find(opened, asked)
        found, why = read_slice(source.file, source.definition), ""
        try:
            source.editable()
        except OutOfBoundsError as error:
            why = str(error)
        read = {"mtime_ns": str(found.mtime_ns), "segments": found.segments, "why_read_only": why}
        return asked.model_copy(update={"file": str(source.file), **read})

    def write(self, opened: OpenedGraph, asked: SourceText) -> None:
        source = self._find(opened, asked)
        if asked.file != str(source.file) or not asked.mtime_ns.isdecimal():
            raise InputError("Open the source again before you save it.")
        write_slice(source.editable(), int(asked.mtime_ns), asked.segments)

    def _find(self, opened: OpenedGraph, asked: SourceText) -> NodeSource:
        catalog, node_type = opened.catalog, asked.node_type
        if code := _code_of(opened, asked):
            alone = NodeDef(
                id=asked.node, type=node_type, config={KEY: _config(opened, asked)[KEY]}
            )
            is_saved = opened.read_only or workspace().has_code_of(Graph(nodes=[alone], edges=[]))
            return function_source(code, root(), is_saved)
        if catalog.node_class(node_type) or node_type not in self._by_type:
            self._by_type[node_type] = find_source(catalog, root(), node_type)
        return self._by_type[node_type]


def _code_of(opened: OpenedGraph, asked: SourceText) -> Code | None:
    return Code.of(_config(opened, asked)) if asked.node_type in CODE_TYPES else None


def _config(opened: OpenedGraph, asked: SourceText) -> Json:
    return node_in(level_in(opened.draft.data, asked.inside), asked.node).get("config") or {}
