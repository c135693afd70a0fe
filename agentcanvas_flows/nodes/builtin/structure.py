"""Loop pivots and graph boundaries. They only pass values on; the engine gives them meaning."""

from __future__ import annotations

from typing import Any

from ..base import BaseCanvasNode
from ..context import Context
from ..declarations import ConfigField, NodeUIConfig, PortDef

_PAIRED_WITH = ConfigField("pairedWith", "text", "Paired with")
_BOUNDARY_FIELDS = [
    ConfigField("portName", "text", "Name"),
    ConfigField("wireType", "text", "Type"),
]


class IterIn(BaseCanvasNode):
    node_type = "iterIn"
    description = "Starts an iteration with the seeds and the values carried from the last one."
    category = "control"
    ui_config = NodeUIConfig(
        config_fields=[
            _PAIRED_WITH,
            ConfigField("initPorts", "port_list", "Seeds"),
            ConfigField("step_budget", "number", "Step budget", min=1, step=1),
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {**inputs, "step": ctx.step}


class IterOut(BaseCanvasNode):
    node_type = "iterOut"
    description = "Closes an iteration, and ends the loop on `stop` or at the budget."
    category = "control"
    ui_config = NodeUIConfig(
        config_fields=[_PAIRED_WITH, ConfigField("ports", "port_list", "Carried values")]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return dict(inputs)


class GraphIn(BaseCanvasNode):
    node_type = "graphIn"
    description = "An input of a composite."
    category = "control"
    input_ports = [PortDef("value", "ANY", optional=True)]
    output_ports = [PortDef("value", "ANY")]
    ui_config = NodeUIConfig(config_fields=_BOUNDARY_FIELDS)

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if "value" in inputs:
            return {"value": inputs["value"]}
        # With one port, an edge with an empty or odd handle can mean no other.
        return {"value": next(iter(inputs.values()))} if inputs else {}


class GraphOut(GraphIn):
    node_type = "graphOut"
    description = "An output of the graph or of a composite."


class NullSource(BaseCanvasNode):
    node_type = "nullSource"
    description = "Emits None once."
    category = "control"
    output_ports = [PortDef("value", "ANY")]
    ui_config = NodeUIConfig(config_fields=[ConfigField("wire_type", "text", "Type", "ANY")])

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        return [], [PortDef("value", config.get("wire_type") or "ANY")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"value": None}


class Note(BaseCanvasNode):
    node_type = "note"
    description = "Text for the reader of the graph."
    category = "control"
    ui_config = NodeUIConfig(
        layout="note", config_fields=[ConfigField("markdown", "textarea", "Text", "")]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {}
