"""A draft, edited as the canvas edits one."""

from pydantic import TypeAdapter

from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.edits import Edit, apply_edit
from agentcanvas_flows.editing.view import view_of
from agentcanvas_flows.workspace import Workspace

EDITS = TypeAdapter(Edit)


class Desk:
    def __init__(self, bench, source):
        self.root, self.catalog = bench.workspace, Workspace(bench.workspace).catalog
        self.draft = source if isinstance(source, Draft) else Draft(source.to_dict())

    @property
    def graph(self):
        return self.draft.graph

    def do(self, kind, inside=(), **fields):
        edit = EDITS.validate_python({"kind": kind, **fields})
        return apply_edit(self.draft, edit, self.catalog, self.root, inside)

    def add(self, name, kind="node", **wired):
        return self.do("add", item={"kind": kind, "name": name}, **wired)

    def connect(self, source, target):
        """Each is "node.port", or "node" for a drop on the node itself."""
        ends = ([*end.split("."), None][:2] for end in (source, target))
        self.do("connect", **dict(zip(("source", "target"), ends, strict=True)))

    def view(self, *inside):
        return view_of(self.draft, self.catalog, inside)

    def card(self, node_id):
        return next(card for card in self.view().cards if card.id == node_id)

    def config(self, node_id):
        return next(node.config for node in self.graph.nodes if node.id == node_id)

    def wires(self):
        edges = self.graph.edges
        return [f"{e.source}.{e.source_handle} > {e.target}.{e.target_handle}" for e in edges]
