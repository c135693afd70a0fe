"""A node as a model's tool: its inputs are the arguments, and its outputs the result."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Awaitable, Callable

from ..errors import InputError
from ..graph.wire_types import WIRE_FORMAT_SPEC, item_type
from ..llm.schemas import schema_of
from ..llm.tools import Tool, function_tool
from .base import BaseCanvasNode
from .context import Context
from .declarations import FireSpec, PortDef
from .function_node import FunctionNode
from .signatures import arguments_for
from .verbs import TRIGGER


def _numbers(count: int, meaning: str) -> dict[str, Any]:
    size = {"minItems": count, "maxItems": count}
    return {"type": "array", "items": {"type": "number"}, **size, "description": meaning}


_POSE = {"position": _numbers(3, "x, y, z"), "orientation": _numbers(4, "quaternion x, y, z, w")}
_CONTROL = {"pos": _numbers(3, "the move"), "rot": _numbers(3, "the turn")}
_CONTROL["gripper"] = {"type": "number", "minimum": -1, "maximum": 1}
# The wire types whose values a model can write.
_SCHEMAS: dict[str, dict[str, Any]] = {
    "TEXT": {"type": "string"},
    "BOOL": {"type": "boolean"},
    "DISCRETE_ACTION": {"type": ["integer", "string"]},
    "POSE": {"type": "object", "properties": _POSE, "required": list(_POSE)},
    "CONTROL": {"type": "object", "properties": _CONTROL, "required": list(_CONTROL)},
    "ANY": {"type": ["string", "number", "boolean", "array", "object"], "items": {}},
}


def node_tool(
    node: BaseCanvasNode, spec: FireSpec, fire: Callable[[FireSpec], Awaitable[dict[str, Any]]]
) -> Tool:
    """Return a tool that fires the node. The model gives the inputs that `spec` does not."""
    for fault in node.check_config(spec.config):
        raise InputError(f"the tool {spec.node_type}: {fault}")
    inputs, outputs = node._resolve_ports(spec.config)
    ports = [port for port in inputs if port.name != TRIGGER and port.name not in spec.inputs]
    name = spec.label or spec.node_type

    async def run(arguments: dict[str, Any]) -> Any:
        result = await fire(replace(spec, inputs={**arguments, **spec.inputs}))
        return result.get(outputs[0].name, result) if len(outputs) == 1 else result

    if isinstance(node, FunctionNode):
        # Its annotations say more than its wire types.
        hidden = {*spec.inputs, "ctx", *(setting.name for setting in node.settings)}
        return function_tool(type(node).function, name, hidden, run)
    properties = {port.name: found for port in ports if (found := _schema_of(port))}
    required = [port for port in ports if not port.optional]
    for port in (port for port in required if port.name not in properties):
        raise InputError(
            f"no model can write the {port.wire_type} '{port.name}' of the tool {spec.node_type}. "
            f'In Python, offer FireSpec("{spec.node_type}", {{"{port.name}": ...}}).'
        )
    arguments = {
        "type": "object",
        "properties": properties,
        "required": [port.name for port in required],
        "additionalProperties": False,
    }
    return Tool(name, node.description, schema_of(arguments), run)


def is_same_function(listed: Any, node: Any) -> bool:
    """Return whether a listed node type is this `@node` function. A file may be imported twice."""
    code, other = type(node).function.__code__, getattr(listed, "function", None)
    return other is not None and other.__code__ == code


def unlisted_node_tool(node: Any, ctx: Context) -> Tool:
    """Return a tool that calls a `@node` function which no workspace lists."""
    for port in (port for port in node.output_ports if port.ground_truth):
        raise InputError(
            f"the tool {node.node_type} gives the ground truth '{port.name}'. Put its file in the "
            "workspace's nodes/ folder, so that the audit can follow it."
        )
    function = type(node).function
    defaults = {setting.name: setting.default for setting in node.settings}
    bound = partial(function, **arguments_for(function, defaults, ctx))
    return function_tool(bound, node.node_type)


def _schema_of(port: PortDef) -> dict[str, Any] | None:
    item = item_type(port.wire_type)
    if (schema := _SCHEMAS.get(item or port.wire_type)) is None:
        return None
    # Gemini is not sent the properties of an object within the arguments.
    form = WIRE_FORMAT_SPEC[item or port.wire_type] if schema["type"] == "object" else ""
    described = {"description": text} if (text := f"{port.description} {form}".strip()) else {}
    return {**({"type": "array", "items": schema} if item else schema), **described}
