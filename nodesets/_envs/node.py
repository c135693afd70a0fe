"""The base of an env's node types."""

from __future__ import annotations

from typing import Generic, TypeVar

from agentcanvas_flows.nodes import BaseCanvasNode, PortDef

Env = TypeVar("Env")


class EnvNode(BaseCanvasNode, Generic[Env]):
    category = "environment"
    input_ports = [PortDef("trigger", "ANY", "Any value fires the node", optional=True)]

    def __init__(self, environment: Env) -> None:
        super().__init__()
        self.environment = environment
