"""What a Graph asks of the layers above this one, which know the node types and can draw."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

from ..errors import AgentCanvasError
from .handles import WireTypes


class Assistant(Protocol):
    """It serves one graph, and reads that graph's workspace at most once."""

    def ports_of(self, node: Any) -> tuple[WireTypes, WireTypes]:
        """A node's inputs and outputs. Raises InputError if its type is unknown."""

    def node_for(self, function: Any) -> tuple[str, dict[str, Any]]:
        """The type and the config of a node that runs a function."""

    def svg(self, graph: Any) -> str: ...


class AssistantSlot:
    """A graph's own. It is no part of the graph's value, so any two are equal."""

    # The Python API sets this, since it is the one way by which a user gets a Graph.
    make: Any = None

    def __init__(self, workspace: Path | None = None) -> None:
        self.workspace = workspace
        self._assistant: Assistant | None = None

    def get(self) -> Assistant:
        if AssistantSlot.make is None:
            raise AgentCanvasError("Import Graph from agentcanvas_flows to build with handles.")
        self._assistant = self._assistant or AssistantSlot.make(self.workspace)
        return self._assistant

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AssistantSlot)

    def __reduce__(self) -> tuple[Any, ...]:
        return AssistantSlot, (self.workspace,)
