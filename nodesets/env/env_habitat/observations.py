"""The nodes that look without moving."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import ConfigField, Context, NodeSettings, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from .environment import EGOCENTRIC_PORTS, Environment
from .pictures import in_rows, png_base64


class ObserveEgocentric(EnvNode[Environment]):
    node_type = "env_habitat__observe_egocentric"
    display_name = "Habitat: Observe"
    description = "Render what the agent sees."
    output_ports = [
        *EGOCENTRIC_PORTS,
        PortDef("raw_obs", "ANY", "rgb, depth and instruction in one dict"),
        PortDef("instruction_text", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        seen, text = self.environment.observe(), self.environment.walk.episode.instruction
        together = {"rgb": seen["rgb"], "depth": seen["depth"], "instruction": {"text": text}}
        return {**seen, "raw_obs": together, "instruction_text": text}


class ObserveCameraPose(EnvNode[Environment]):
    node_type = "env_habitat__observe_camera_pose"
    display_name = "Habitat: Camera pose"
    description = "Where the camera is, in Habitat's frame."
    output_ports = [
        PortDef("position", "ANY", "[x, y, z]"),
        PortDef("rotation", "ANY", "[x, y, z, w]"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        eye = self.environment.walk.eye()
        return {"position": list(eye.position), "rotation": list(eye.orientation)}


class ObservePanorama(NodeSettings, EnvNode[Environment]):
    node_type = "env_habitat__observe_panorama"
    display_name = "Habitat: Panorama"
    description = "Render views all around, from straight ahead leftwards."
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField(
                "representation",
                "select",
                "Form",
                "views_rgbd",
                options=["views_rgbd", "composite"],
            ),
            ConfigField("n_views", "number", "Views", 12, min=1, max=36),
        ]
    )
    output_ports = [
        PortDef("views", "ANY", "dir_id and heading_deg; as views_rgbd, also two PNGs in base64"),
        PortDef("directions", "TEXT", "JSON list of dir_id and heading_deg"),
        PortDef("n_views", "ANY"),
        PortDef("composite", "IMAGE", "The views in rows of four"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk, count = self.environment.walk, self.setting("n_views")
        directions = [{"dir_id": i, "heading_deg": 360 * i / count} for i in range(count)]
        views: list[dict[str, Any]] = [dict(direction) for direction in directions]
        pictures = []
        for view in views:
            turn_rad = math.radians(view["heading_deg"])
            if self.setting("representation") == "composite":
                pictures.append(walk.render(walk.rgb_camera, turn_rad).rgb)
                continue
            rgb, depth_m = walk.look(turn_rad)
            millimetres = np.rint(np.minimum(depth_m * 1000, 65535)).astype(np.uint16)
            view.update(rgb_base64=png_base64(rgb), depth_base64=png_base64(millimetres))
            pictures.append(rgb)
        return {
            "views": views,
            "directions": json.dumps(directions),
            "n_views": count,
            "composite": in_rows(pictures, min(count, 4)),
        }
