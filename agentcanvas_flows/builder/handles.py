"""How a script names ports and loops, and looks them up so that a wrong name fails on its line."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..agents.capture import capture
from ..editing.level import composite_ports
from ..errors import InputError, describe, suggest
from ..graph.model import LOOP_ENDS, NodeDef
from ..graph.ports import Ports, declared_ports
from ..nodes.builtin.python_nodes import PythonNode
from ..nodes.function_node import FunctionNode, node
from ..nodes.importing import BUNDLED_PACKAGE
from ..workspace import Workspace, open_workspace

# A name, a name with a wire type, or the entry as the graph file has it.
PortSpec = str | tuple[str, str] | Mapping[str, Any]
WireTypes = Mapping[str, str | None]


@dataclass(frozen=True)
class Port:
    """One end of a wire. `a >> b` wires an output to an input."""

    graph: Any = field(repr=False, compare=False)
    node_id: str
    name: str
    wire_type: str | None
    is_output: bool

    def __rshift__(self, target: Port | str) -> None:
        self.graph.connect(self, target)

    def __str__(self) -> str:
        return f"{self.node_id}.{self.name}"


def free_id(prefix: str, taken: Iterable[str]) -> str:
    """Return the next id of a series such as e1, e2."""
    used = set(taken)
    return next(f"{prefix}{n}" for n in count(len(used) + 1) if f"{prefix}{n}" not in used)


def checked_name(name: str, known: WireTypes, owner: str, kind: str) -> str:
    if name not in known:
        raise InputError(f"{owner} has no {kind} '{name}'.{suggest(name, known)}")
    return name


def port_entries(specs: Sequence[PortSpec], **usual: Any) -> list[dict[str, Any]]:
    if isinstance(specs, str | Mapping):
        raise InputError(f'A loop takes a list of ports, such as ["x", ("y", "TEXT")]: {specs!r}.')
    pairs = ((spec, "ANY") if isinstance(spec, str) else spec for spec in specs)
    return [
        dict(each)
        if isinstance(each, Mapping)
        else {"name": each[0], "wire_type": each[1], **usual}
        for each in pairs
    ]


class Loop:
    """What `Graph.loop` gives. `start` and `end` are the handles of its iterIn and its iterOut."""

    def __init__(self, start: Any, end: Any, init: WireTypes, carry: WireTypes) -> None:
        self.start, self.end, self._init, self._carry = start, end, init, carry
        self._graph, self._name = start.graph, f"The loop '{start.id}'"

    def seed(self, name: str) -> Port:
        """Return the input for a value that the loop starts with."""
        return self._slot(name, is_output=False)

    def feed(self, name: str) -> Port:
        """Return the output that gives a value to each iteration."""
        return self._slot(name, is_output=True)

    def step(self) -> Port:
        """Return the output that counts the iterations of the outermost loop, from 0."""
        return Port(self._graph, self.start.id, "step", None, True)

    def carry(self, name: str) -> Port:
        """Return the input for a value that the next iteration gets."""
        wire_type = self._carry[checked_name(name, self._carry, self._name, "carried value")]
        return Port(self._graph, self.end.id, name, wire_type, False)

    def stop(self) -> Port:
        """Return the input on which any true value ends the loop."""
        return Port(self._graph, self.end.id, "stop", None, False)

    def final(self, name: str = "stop") -> Port:
        """Return the output that gives a carried value after the loop; by default, just True."""
        wire_type = None if name == "stop" else self.carry(name).wire_type
        return Port(self._graph, self.end.id, f"final_{name}", wire_type, True)

    def close(self) -> None:
        """List the iterOut after the nodes that were added since. The wires are not changed."""
        self._graph.nodes = sorted(self._graph.nodes, key=lambda node: node.id == self.end.id)

    def _slot(self, name: str, is_output: bool) -> Port:
        known = {**self._carry, **self._init}
        checked_name(name, known, self._name, "value")
        handle = f"init_{name}" if name in self._init else f"iterout_{name}"
        return Port(self._graph, self.start.id, handle, known[name], is_output)


@dataclass
class Lookup:
    """It reads a workspace at most once. That is no part of a graph's value, nor of a copy."""

    folder: Path | None = field(default=None, compare=False)

    def __reduce__(self) -> tuple[type[Lookup], tuple[Path | None]]:
        return Lookup, (self.folder,)

    @cached_property
    def workspace(self) -> Workspace:
        return open_workspace(self.folder)

    def ports_of(self, placed: NodeDef) -> Ports:
        """Return a node's ports. Raise InputError if its type is unknown."""
        if placed.is_composite:
            return composite_ports(placed)
        if placed.type in LOOP_ENDS:
            raise InputError(
                f"Node '{placed.id}' is an end of a loop. Wire it through what Graph.loop returned."
            )
        catalog = self.workspace.catalog
        node_class = catalog.node_class(placed.type)
        if node_class is None and (failure := catalog.failure_of_type(placed.type)):
            raise InputError(
                f"Node '{placed.id}': its type '{placed.type}' did not load. {failure}"
            )
        if node_class is None:
            causes = [catalog.explain_unknown(placed.type), *catalog.import_failures(placed.type)]
            raise InputError(
                f"Node '{placed.id}' has the unknown type '{placed.type}'.{' '.join(causes)} If it "
                f"is not in {self.workspace.roots[0]}, call use_workspace(folder) on the graph."
            )
        try:
            return declared_ports(*node_class._resolve_ports(placed.config))
        except Exception as error:
            cause = describe(error)
            raise InputError(f"The config of node '{placed.id}' cannot be read: {cause}") from error

    def node_for(self, function: Any) -> tuple[str, dict[str, JsonValue]]:
        """Return the type and the config of a node that runs a function."""
        made = function if isinstance(function, FunctionNode) else node(function)
        is_listed = function.__module__.startswith(("workspace.nodes", BUNDLED_PACKAGE))
        if is_listed and self.workspace.catalog.node_class(made.node_type) is not None:
            return made.node_type, {}
        declared = {"inputs": made.input_ports, "outputs": made.output_ports}
        code = capture(function, self.workspace.roots)
        code = code.model_copy(update={**declared, "settings": list(made.settings)})
        return PythonNode.node_type, code.to_config()
