"""The random baseline of Anderson et al. 2018."""

from __future__ import annotations

import json
import math
import random
from typing import Any

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

# The published agent turns by 30 degrees, sees 80, and has 30 turns and moves in all.
_HEADINGS = 12
_HALF_VIEW_RAD = math.radians(40)
_ACTIONS = 30


class RandomAgent(NodeSettings, BaseCanvasNode):
    node_type = "r2r_agents__random"
    display_name = "R2R: Random agent"
    description = "Pick a heading and keep to it, turning right where the way is blocked."
    category = "method"
    ui_config = NodeUIConfig(config_fields=[ConfigField("moves", "number", "Moves", 5, min=0)])
    input_ports = [PortDef("navigable_json", "TEXT"), PortDef("heading", "TEXT", "Degrees")]
    output_ports = [PortDef("viewpoint_id", "TEXT", "A neighbour, or STOP")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if ctx.moves is None:
            ctx.moves, ctx.turns = 0, random.Random(ctx.episode_seed).randrange(_HEADINGS)
            ctx.first_heading = round(float(inputs["heading"]) / 360 * _HEADINGS)
        navigable = json.loads(inputs["navigable_json"])
        while ctx.moves < self.setting("moves") and ctx.moves + ctx.turns < _ACTIONS:
            ahead = _most_central(navigable, (ctx.first_heading + ctx.turns) * math.tau / _HEADINGS)
            if ahead is not None:
                ctx.moves += 1
                return {"viewpoint_id": ahead}
            ctx.turns += 1
        return {"viewpoint_id": "STOP"}


def _most_central(navigable: dict[str, Any], heading_rad: float) -> str | None:
    in_view = {}
    for viewpoint, way in navigable.items():
        aside_rad = math.remainder(way["heading"] - heading_rad, math.tau)
        if abs(aside_rad) <= _HALF_VIEW_RAD:
            in_view[viewpoint] = math.hypot(aside_rad, way["elevation"])
    return min(in_view, key=in_view.__getitem__, default=None)
