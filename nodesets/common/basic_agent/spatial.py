"""Distances and headings in Habitat's frame: y is up, and an unturned agent faces -z.

Headings are clockwise from -z seen from above, so a positive difference is to the right.
"""

from __future__ import annotations

import json
import math
from typing import Any

from agentcanvas_flows.nodes import Context, InputError, NodeUIConfig, PortDef

from .tool import Tool, text_of

_SECTORS = ((15, "ahead"), (60, "slightly {}"), (120, "{}"), (165, "behind-{}"))
_SAME_PLACE_M = 1e-9


def _vector(inputs: dict[str, Any], port: str, part: str, size: int) -> list[float]:
    try:
        numbers = [float(number) for number in inputs[port][part]]
    except (LookupError, TypeError, ValueError):
        numbers = []
    if len(numbers) != size or not all(map(math.isfinite, numbers)):
        raise InputError(f"input '{port}' must be a pose whose {part} is {size} finite numbers.")
    return numbers


def _position(inputs: dict[str, Any], port: str) -> list[float]:
    return _vector(inputs, port, "position", 3)


def _facing_deg(inputs: dict[str, Any], port: str) -> float:
    x, y, z, w = quaternion = _vector(inputs, port, "orientation", 4)
    if not any(quaternion):
        raise InputError(f"input '{port}' has an orientation of zeros; unturned is [0, 0, 0, 1].")
    # Where the rotation takes -z. This form holds for a quaternion of any length.
    return -math.degrees(math.atan2(2 * (w * y + x * z), w * w + z * z - x * x - y * y))


def _in_words(relative_deg: float) -> str:
    side = "left" if relative_deg < 0 else "right"
    return next((text.format(side) for end, text in _SECTORS if abs(relative_deg) < end), "behind")


class MeasureDistance(Tool):
    node_type = "basic_agent__measure_distance"
    display_name = "Spatial: Measure Distance"
    description = "The straight-line distance between two poses, in metres."
    input_ports = [PortDef("from_pose", "POSE"), PortDef("to_pose", "POSE")]
    output_ports = [PortDef("distance", "TEXT")]
    ui_config = NodeUIConfig(color="emerald")

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        distance_m = math.dist(_position(inputs, "from_pose"), _position(inputs, "to_pose"))
        return {"distance": f"{distance_m:.4f}"}


class ComputeHeading(Tool):
    node_type = "basic_agent__compute_heading"
    display_name = "Spatial: Compute Heading"
    description = "The direction of a target, in degrees and in words."
    input_ports = [PortDef("current", "POSE"), PortDef("target", "POSE")]
    output_ports = [PortDef("heading", "TEXT", "JSON: absolute_deg, relative_deg, interpretation")]
    ui_config = NodeUIConfig(color="emerald")

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        here, there = _position(inputs, "current"), _position(inputs, "target")
        dx, dz = there[0] - here[0], there[2] - here[2]
        absolute_deg = facing_deg = _facing_deg(inputs, "current")
        if math.hypot(dx, dz) > _SAME_PLACE_M:
            absolute_deg = math.degrees(math.atan2(dx, -dz))
        # Adding zero turns -0.0 into 0.0.
        relative_deg = round((absolute_deg - facing_deg + 180) % 360 - 180, 1) + 0.0
        heading = {
            "absolute_deg": round(absolute_deg % 360, 1) % 360,
            "relative_deg": relative_deg,
            "interpretation": _in_words(relative_deg),
        }
        return {"heading": json.dumps(heading)}


class ObsToText(Tool):
    node_type = "basic_agent__obs_to_text"
    display_name = "Observation to Text"
    description = "Puts a pose and a caption into sentences for a prompt."
    input_ports = [
        PortDef("pose", "POSE", optional=True),
        PortDef("caption", "TEXT"),
        PortDef("extra", "TEXT", optional=True),
    ]
    output_ports = [PortDef("observation", "TEXT")]
    ui_config = NodeUIConfig(color="emerald")

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        lines = []
        if inputs.get("pose") is not None:
            place = ", ".join(f"{axis:z.2f}" for axis in _position(inputs, "pose"))
            lines.append(f"You are at position ({place}).")
            if inputs["pose"].get("orientation") is not None:
                facing_deg = round(_facing_deg(inputs, "pose")) % 360
                lines.append(f"You are facing heading {facing_deg} degrees.")
        if caption := text_of(inputs.get("caption")).strip():
            lines.append(f"You see: {caption}")
        if extra := text_of(inputs.get("extra")).strip():
            lines.append(extra)
        return {"observation": "\n".join(lines) or "(no observation)"}
