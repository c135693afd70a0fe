"""The nodes around the llmCall of an agent that sees captions, after NavGPT (Zhou et al. 2023)."""

from __future__ import annotations

import json
import math
import textwrap
from typing import Any

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from .replies import STOP, parse_choice

_SIDES = (
    "ahead",
    "ahead right",
    "right",
    "behind right",
    "behind",
    "behind left",
    "left",
    "ahead left",
)
_STAIR_RISE_M = 0.4
_OBJECTS_A_WAY = 3


class Describe(NodeSettings, BaseCanvasNode):
    node_type = "r2r_agents__describe"
    display_name = "R2R: Describe the choices"
    description = "Put the place, the walk so far and the numbered ways on into words."
    category = "method"
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("options_chars", "number", "Characters for all captions", 1600, min=200),
            ConfigField("history_steps", "number", "Steps to recall", 6, min=1),
        ]
    )
    input_ports = [
        PortDef("viewpoint_id", "TEXT"),
        PortDef("heading", "TEXT", "Degrees"),
        PortDef("navigable_json", "TEXT"),
        PortDef("summary", "TEXT"),
        PortDef("captions_json", "TEXT"),
        PortDef("objects_json", "TEXT"),
    ]
    output_ports = [
        PortDef("scene", "TEXT"),
        PortDef("history", "TEXT"),
        PortDef("options", "TEXT", "The numbered ways, from left to right, and STOP"),
        PortDef("choices", "ANY", "{here, ways}: the viewpoints behind the numbers"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        here, navigable = inputs["viewpoint_id"], json.loads(inputs["navigable_json"])
        captions, objects = json.loads(inputs["captions_json"]), json.loads(inputs["objects_json"])
        self._remember(ctx, here, inputs["summary"])
        heading_rad = math.radians(float(inputs["heading"]))
        turns = {
            v: math.remainder(w["heading"] - heading_rad, math.tau) for v, w in navigable.items()
        }
        ways = sorted(navigable, key=turns.__getitem__)
        ctx.moves = {way: _move(turns[way], navigable[way]) for way in ways}
        width = max(20, self.setting("options_chars") // max(1, len(ways)))
        lines = []
        for number, way in enumerate(ways, 1):
            sector = _sector(navigable[way]["heading"])
            seen = _short(captions[sector] + _nearest(objects[sector]), width)
            lines.append(f"{number}. {ctx.moves[way]}{' (visited)' * (way in ctx.visited)}: {seen}")
        return {
            "scene": _short(inputs["summary"], 300),
            "history": "\n".join(ctx.history[-self.setting("history_steps") :]) or "Nothing yet.",
            "options": "\n".join([*lines, "STOP. Stay here: the instruction is complete."]),
            "choices": {"here": here, "ways": ways},
        }

    @staticmethod
    def _remember(ctx: Context, here: str, summary: str) -> None:
        if ctx.visited is None:
            ctx.visited, ctx.history = [here], []
            return
        if here == ctx.visited[-1]:
            event = "your reply named no option, so you did not move."
        else:
            event = f"went {ctx.moves.get(here, 'on')}, to: {_short(summary, 100)}"
        ctx.history.append(f"Step {len(ctx.visited)}: {event}")
        ctx.visited.append(here)


class Choose(BaseCanvasNode):
    node_type = "r2r_agents__choose"
    display_name = "R2R: Read the choice"
    description = "Turn a reply into a move. One that names no single option is counted, and waits."
    category = "method"
    input_ports = [PortDef("response", "TEXT"), PortDef("choices", "ANY")]
    output_ports = [
        PortDef("viewpoint_id", "TEXT", "A neighbour, STOP, or the present viewpoint"),
        PortDef("counts", "METRICS", "replies and unparsed_replies, so far"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        here, ways = inputs["choices"]["here"], inputs["choices"]["ways"]
        choice = parse_choice(inputs["response"] or "", len(ways))
        ctx.replies, ctx.unparsed = (ctx.replies or 0) + 1, (ctx.unparsed or 0) + (choice is None)
        if choice is None:
            self._self_log("usage", {"unparsed_replies": 1})
            self._self_log("fallback", "A reply named no single option, so the agent lost a step.")
        return {
            "viewpoint_id": (
                here if choice is None else "STOP" if choice == STOP else ways[choice - 1]
            ),
            "counts": {"replies": ctx.replies, "unparsed_replies": ctx.unparsed},
        }


class Report(BaseCanvasNode):
    node_type = "r2r_agents__report"
    display_name = "R2R: Report"
    description = "Add the counts of replies to the env's metrics."
    category = "method"
    input_ports = [PortDef("metrics", "TEXT"), PortDef("counts", "METRICS")]
    output_ports = [PortDef("metrics", "METRICS")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # There are no counts if the first model call failed.
        return {"metrics": json.loads(inputs["metrics"]) | (inputs["counts"] or {})}


def _sector(angle_rad: float) -> int:
    return round(angle_rad / math.tau * len(_SIDES)) % len(_SIDES)


def _move(turn_rad: float, way: dict[str, float]) -> str:
    rise_m = way["distance"] * math.sin(way["elevation"])
    slope = "" if abs(rise_m) < _STAIR_RISE_M else " and up" if rise_m > 0 else " and down"
    return f"{_SIDES[_sector(turn_rad)]}{slope}, {way['distance']:.1f} m"


def _nearest(objects: list[dict[str, Any]]) -> str:
    names = dict.fromkeys(o["name"] for o in sorted(objects, key=lambda o: o["distance_m"]))
    return f" Near: {', '.join(list(names)[:_OBJECTS_A_WAY])}." if names else ""


def _short(text: str, width: int) -> str:
    return textwrap.shorten(text, width, placeholder="...")
