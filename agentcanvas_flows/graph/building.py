"""The methods of a Graph by which a script adds wires, loops, state and hooks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import PrivateAttr

from ..errors import InputError
from .assistant import AssistantSlot
from .handles import Loop, Port, PortSpec, port_entries
from .parts import ContainerSpec, EdgeDef, GrantDef, HookDef, Part
from .script import free_id
from .wire_types import mismatch


class Building(Part):
    _assistant: AssistantSlot = PrivateAttr(default_factory=AssistantSlot)

    if TYPE_CHECKING:
        nodes: list[Any]
        edges: list[EdgeDef]
        containers: list[ContainerSpec]
        access_grants: list[GrantDef]
        hooks: list[HookDef]

        def add(self, node_id: str, node_type: Any, /, **config: Any) -> Any: ...

    def use_workspace(self, folder: str | Path) -> Self:
        """Look this graph's node types up there, and not in the default workspace."""
        self._assistant = AssistantSlot(Path(folder).expanduser().resolve())
        return self

    def connect(self, source: str | Port, target: str | Port, **fields: Any) -> Self:
        """Append a wire from an output to an input. Text such as "node.port" is not checked."""
        for end, is_output in ((source, True), (target, False)):
            if isinstance(end, Port) and end.graph.nodes is not self.nodes:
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
        """Append an input of this graph as a composite. Gives the output that delivers it."""
        return self._boundary("graphIn", name, wire_type, is_output=True)

    def graph_out(self, name: str, wire_type: str = "ANY") -> Port:
        """Append an output of this graph. Gives the input to wire its value to."""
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
