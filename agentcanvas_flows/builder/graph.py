"""The Graph of the Python API: a graph's model, with the methods by which a script edits it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from ..editing.drawing import draw
from ..editing.level import read_level
from ..errors import InputError, suggest
from ..graph import model
from ..graph.model import ContainerSpec, EdgeDef, GrantDef, HookDef
from ..graph.wire_types import mismatch
from .handles import Lookup, Loop, Port, PortSpec, checked_name, free_id, port_entries
from .script import write_script


class NodeDef(model.NodeDef):
    """A node whose inside, if it is a composite, can be edited too."""

    subgraph: Graph | None = None


class Graph(model.Graph):
    """An agent as typed nodes and wires. The order of nodes and edges breaks ties at run time."""

    nodes: list[NodeDef] = []  # type: ignore[assignment]
    _lookup: Lookup = PrivateAttr(default_factory=Lookup)

    def use_workspace(self, folder: str | Path) -> Self:
        """Look this graph's node types up there, and not in the default workspace."""
        self._lookup = Lookup(Path(folder).expanduser().resolve())
        return self

    def add(self, node_id: str, node_type: NodeKind, /, **config: Any) -> NodeHandle:
        """Append a node of a type, a function, or a Graph, which is copied in as a composite."""
        self.nodes = [*self.nodes, self._new_node(node_id, node_type, config)]
        return NodeHandle(self, self.nodes[-1])

    def replace(self, node: str | NodeHandle, node_type: NodeKind, /, **config: Any) -> NodeHandle:
        """Give a node another type and config. It keeps its id, place, wires and grants."""
        old = self._node(node)
        if old.type in model.LOOP_ENDS:
            raise InputError(f"Node '{old.id}' is an end of a loop. Remove it, and add a new loop.")
        new = NodeHandle(self, self._new_node(old.id, node_type, config))
        # A wire from an output that is gone would never deliver.
        for edge in self.edges:
            if edge.source == old.id and edge.source_handle:
                new.out(edge.source_handle)
        old.type, old.config, old.subgraph = new.node.type, new.node.config, new.node.subgraph
        old.is_group = False
        old.model_fields_set.discard("is_group")
        if old.subgraph is None:
            old.model_fields_set.discard("subgraph")
        return NodeHandle(self, old)

    def remove(self, node: str | NodeHandle, /) -> Self:
        """Remove a node with its wires and grants. The two ends of a loop go together."""
        found = self._node(node)
        # Only the iterOut has to name its partner.
        ends = ([n.id, n.config.get("pairedWith")] for n in self.nodes if n.type == "iterOut")
        gone = next((pair for pair in ends if found.id in pair), [found.id])
        self.nodes = [each for each in self.nodes if each.id not in gone]
        self.edges = [e for e in self.edges if e.source not in gone and e.target not in gone]
        if self.access_grants:
            self.access_grants = [g for g in self.access_grants if g.node_id not in gone]
        return self

    def connect(self, source: str | Port, target: str | Port, **fields: Any) -> Self:
        """Append a wire from an output to an input. Text such as "node.port" is not checked."""
        for end, is_output in ((source, True), (target, False)):
            if isinstance(end, Port) and end.graph is not self:
                raise InputError(f"{end} belongs to another graph.")
            if isinstance(end, Port) and end.is_output != is_output:
                raise InputError(
                    f"A wire runs from an output to an input, not {source} to {target}."
                )
            if not isinstance(end, Port | str):
                raise InputError('A wire joins two ports, such as a.out("x") and b.in_("y").')
        types = (getattr(end, "wire_type", None) for end in (source, target))
        if why := mismatch(*types):
            raise InputError(f"The wire from {source} to {target} does not fit: {why}.")
        (source_id, output), (target_id, port) = _node_and_port(source), _node_and_port(target)
        edge = {
            "id": fields.get("id") or free_id("e", (edge.id for edge in self.edges)),
            "source": source_id,
            "target": target_id,
            "sourceHandle": output,
            "targetHandle": port,
        }
        self.edges = [*self.edges, EdgeDef.model_validate(edge | fields)]
        return self

    def loop(
        self,
        node_id: str = "loop",
        /,
        *,
        init: Sequence[PortSpec] = (),
        carry: Sequence[PortSpec] = (),
        end: str | None = None,
        **config: Any,
    ) -> Loop:
        """Append an iterIn and its iterOut, whose id is `end`.

        Every iteration gets the same values of `init`, and those of `carry` from the one before.
        """
        end_id, carried = end or f"{node_id}_end", port_entries(carry)
        carried_types = {entry["name"]: entry.get("wire_type") for entry in carried}
        # A carried value is seeded in its own slot.
        seeds = [
            entry
            for spec, entry in zip(init, port_entries(init, persist=True), strict=True)
            if isinstance(spec, Mapping) or entry["name"] not in carried_types
        ]
        return Loop(
            self.add(node_id, "iterIn", pairedWith=end_id, initPorts=seeds, **config),
            self.add(end_id, "iterOut", pairedWith=node_id, ports=carried),
            {entry["name"]: entry.get("wire_type") for entry in seeds},
            carried_types,
        )

    def graph_in(self, name: str, wire_type: str = "ANY") -> Port:
        """Append an input of this graph as a composite. Return the output that delivers it."""
        return self._boundary("graphIn", name, wire_type, is_output=True)

    def graph_out(self, name: str, wire_type: str = "ANY") -> Port:
        """Append an output of this graph. Return the input to wire its value to."""
        return self._boundary("graphOut", name, wire_type, is_output=False)

    def container(
        self, container_id: str, /, states: Mapping[str, Any] | None = None, **fields: Any
    ) -> ContainerSpec:
        """Append shared state. Each state is a reducer's name, or a dict as in the graph file."""
        if states is not None:
            fields["states"] = {
                name: {"type": state} if isinstance(state, str) else state
                for name, state in states.items()
            }
        self.containers = [*self.containers, ContainerSpec(id=container_id, **fields)]
        return self.containers[-1]

    def grant(self, node: Any, container: Any, /, **fields: Any) -> Self:
        """Let a node read and write a container. Each is a handle or an id."""
        node_id, container_id = (getattr(each, "id", each) for each in (node, container))
        fields.setdefault("id", free_id("g", (grant.id for grant in self.access_grants)))
        grant = GrantDef(node_id=node_id, container_id=container_id, **fields)
        self.access_grants = [*self.access_grants, grant]
        return self

    def hook(self, event: str, command: str, /, **fields: Any) -> Self:
        self.hooks = [*self.hooks, HookDef(event=event, command=command, **fields)]
        return self

    def to_code(self) -> str:
        """Return a Python script that builds this graph again, as the variable `graph`."""
        return write_script(self.to_dict(), self._lookup)

    def _repr_svg_(self) -> str | None:
        with suppress(InputError):
            return draw(read_level(self, self._lookup.workspace.catalog)).svg
        return None

    def _new_node(self, node_id: str, kind: NodeKind, config: dict[str, Any]) -> NodeDef:
        if isinstance(kind, Graph | NodeHandle):
            inner = kind.model_copy(deep=True)
            return NodeDef(id=node_id, type="compositeNode", config=config, subgraph=inner)
        made = self._lookup.node_for(kind) if callable(kind) else (kind, {})
        return NodeDef(id=node_id, type=made[0], config=made[1] | config)

    def _node(self, node: str | NodeHandle) -> NodeDef:
        if isinstance(node, NodeHandle) and node.graph is not self:
            raise InputError(f"Node '{node.id}' belongs to another graph.")
        node_id, known = getattr(node, "id", node), {each.id: each for each in self.nodes}
        if node_id not in known:
            raise InputError(f"The graph has no node '{node_id}'.{suggest(node_id, known)}")
        return known[node_id]

    def _boundary(self, node_type: str, name: str, wire_type: str, is_output: bool) -> Port:
        taken = [node.id for node in self.nodes]
        node_id = name if name not in taken else free_id(f"{name}_", taken)
        self.add(node_id, node_type, portName=name, wireType=wire_type)
        return Port(self, node_id, "value", wire_type, is_output)


def _node_and_port(end: str | Port) -> tuple[str, str]:
    if isinstance(end, Port):
        return end.node_id, end.name
    node_id, _, port = end.rpartition(".")
    return node_id, port


@dataclass(frozen=True, eq=False)
class NodeHandle:
    """A node of a graph. It passes other attributes on to the graph, so calls can be chained."""

    graph: Graph = field(repr=False)
    node: NodeDef

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.graph, name)

    @property
    def id(self) -> str:
        return self.node.id

    def out(self, port: str) -> Port:
        """Return an output. `default` is the whole result, and `error` the message of a failure."""
        outputs = self.graph._lookup.ports_of(self.node).outputs
        if port not in ("default", "error"):
            checked_name(port, outputs, self._title, "output")
        return Port(self.graph, self.id, port, outputs.get(port), True)

    def in_(self, port: str) -> Port:
        """Return an input."""
        inputs = self.graph._lookup.ports_of(self.node).inputs
        checked_name(port, inputs, self._title, "input")
        return Port(self.graph, self.id, port, inputs[port], False)

    def update(self, /, **fields: Any) -> Self:
        """Set the node's own fields, such as `label`. A `config` of None is left out of a file."""
        checked = NodeDef.model_validate({"id": self.id} | fields)
        for name in fields:
            setattr(self.node, name, dict(checked)[name])
        if fields.get("config", {}) is None:
            self.node.model_fields_set.discard("config")
        return self

    @property
    def _title(self) -> str:
        return f"Node '{self.id}' ({self.node.type})"


# A node type's name, a function, or the inside of a composite.
NodeKind = str | Callable[..., Any] | Graph | NodeHandle
