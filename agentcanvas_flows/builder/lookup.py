"""Looking up a node's ports, and a function's node type, in a graph's workspace."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..agents.capture import capture
from ..editing.level import composite_ports
from ..errors import InputError, describe
from ..graph.model import LOOP_ENDS, NodeDef
from ..graph.parts import Config
from ..graph.ports import Ports, declared_ports
from ..nodes.builtin.python_nodes import PythonNode
from ..nodes.function_node import FunctionNode, node
from ..nodes.importing import BUNDLED_PACKAGE
from ..workspace import Workspace, open_workspace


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

    def node_for(self, function: Any) -> tuple[str, Config]:
        """Return the type and the config of a node that runs a function."""
        made = function if isinstance(function, FunctionNode) else node(function)
        is_listed = function.__module__.startswith(("workspace.nodes", BUNDLED_PACKAGE))
        if is_listed and self.workspace.catalog.node_class(made.node_type) is not None:
            return made.node_type, {}
        declared = {"inputs": made.input_ports, "outputs": made.output_ports}
        code = capture(function, self.workspace.roots)
        code = code.model_copy(update={**declared, "settings": list(made.settings)})
        return PythonNode.node_type, code.to_config()
