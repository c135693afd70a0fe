"""What a Graph that is built in Python needs from its workspace."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from .agents.capture import capture
from .editing import drawing
from .editing.level import composite_ports, read_level
from .errors import InputError, describe
from .graph.handles import WireTypes
from .graph.model import Graph, NodeDef
from .graph.ports import declared_ports
from .nodes.builtin.python_nodes import PythonNode
from .nodes.function_node import FunctionNode, node
from .nodes.importing import BUNDLED_PACKAGE
from .workspace import Workspace, open_workspace


class WorkspaceAssistant:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    @cached_property
    def _workspace(self) -> Workspace:
        return open_workspace(self._folder)

    def ports_of(self, placed: NodeDef) -> tuple[WireTypes, WireTypes]:
        if placed.is_composite:
            ports = composite_ports(placed)
            return ports.inputs, ports.outputs
        if placed.type in ("iterIn", "iterOut"):
            raise InputError(
                f"Node '{placed.id}' is an end of a loop. Wire it through what Graph.loop returned."
            )
        catalog = self._workspace.catalog
        node_class = catalog.node_class(placed.type)
        if node_class is None:
            causes = [catalog.explain_unknown(placed.type), *catalog.import_failures(placed.type)]
            raise InputError(
                f"Node '{placed.id}' has the unknown type '{placed.type}'.{' '.join(causes)} If it "
                f"is not in {self._workspace.roots[0]}, call use_workspace(folder) on the graph."
            )
        try:
            ports = declared_ports(*node_class._resolve_ports(placed.config))
        except Exception as error:
            cause = describe(error)
            raise InputError(f"The config of node '{placed.id}' cannot be read: {cause}") from error
        return ports.inputs, ports.outputs

    def node_for(self, function: Any) -> tuple[str, dict[str, Any]]:
        made = function if isinstance(function, FunctionNode) else node(function)
        is_listed = function.__module__.startswith(("workspace.nodes", BUNDLED_PACKAGE))
        if is_listed and self._workspace.catalog.node_class(made.node_type) is not None:
            return made.node_type, {}
        declared = {"inputs": made.input_ports, "outputs": made.output_ports}
        code = capture(function, self._workspace.roots)
        code = code.model_copy(update={**declared, "settings": list(made.settings)})
        return PythonNode.node_type, code.to_config()

    def svg(self, graph: Graph) -> str:
        return drawing.draw(read_level(graph, self._workspace.catalog)).svg
