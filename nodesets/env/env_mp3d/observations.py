"""The node types that report what surrounds the agent."""

from __future__ import annotations

import json
import math
from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
    data_dir,
)

from ..._envs.node import EnvNode
from .cubemap import Camera, View
from .environment import NAVIGABLE_PORTS, Environment
from .skyboxes import SOURCE, Skyboxes

_ELEVATIONS_DEG = (-30, 0, 30)
_DIRECTIONS = (
    "front",
    "front right",
    "right",
    "rear right",
    "rear",
    "rear left",
    "left",
    "front left",
)


class ObserveNavigable(EnvNode[Environment]):
    node_type = "env_mp3d__observe_navigable"
    display_name = "MP3D: Observe the neighbours"
    description = "Where the agent is, and where it can go."
    output_ports = NAVIGABLE_PORTS

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self.environment.observe()


class ObservePanorama(NodeSettings, EnvNode[Environment]):
    node_type = "env_mp3d__observe_panorama"
    display_name = "MP3D: Observe the panorama"
    description = "Views all around, at three elevations, cut from the viewpoint's skybox."
    conventions = ("width", "height", "vfov_deg")
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("n_headings", "number", "Headings", 12, min=1, max=36),
            ConfigField("width", "number", "Width (px)", 640, min=16, max=2048),
            ConfigField("height", "number", "Height (px)", 480, min=16, max=2048),
            ConfigField("vfov_deg", "number", "Vertical field of view", 60.0, min=10, max=120),
        ]
    )
    output_ports = [
        PortDef("views", "LIST[IMAGE]", "The lowest row first, each from heading 0 rightwards"),
        PortDef("view_meta", "TEXT", "[{view_index, heading_deg, elevation_deg, direction}]"),
        PortDef("depth_views", "LIST[DEPTH]", "Sent only if the viewpoint has a depth skybox"),
        PortDef("scan_id", "TEXT"),
        PortDef("viewpoint_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk, data = self.environment.walk, data_dir()
        if data is None:
            raise InputError(f"Panoramas need skybox images in a data folder (--data). {SOURCE}")
        skyboxes = Skyboxes(walk.episode.scan, data)
        faces, ranges_m = skyboxes.colour(walk.viewpoint), skyboxes.ranges_m(walk.viewpoint)
        rotation = self.environment.annotations.rotation(walk.viewpoint)
        vfov_rad = math.radians(self.setting("vfov_deg"))
        camera = Camera(self.setting("width"), self.setting("height"), vfov_rad)
        aims = _aims(self.setting("n_headings"), math.degrees(walk.heading_rad))
        views, depths = [], []
        for aim in aims:
            heading_rad, elevation_rad = map(
                math.radians, (aim["heading_deg"], aim["elevation_deg"])
            )
            view = View(camera, rotation, heading_rad, elevation_rad)
            views.append(view.colour(faces))
            if ranges_m is not None:
                depths.append(view.depth(ranges_m))
        return {
            "views": views,
            "view_meta": json.dumps(aims),
            **({"depth_views": depths} if depths else {}),
            "scan_id": walk.episode.scan,
            "viewpoint_id": walk.viewpoint,
        }


class ObserveText(EnvNode[Environment]):
    node_type = "env_mp3d__observe_text"
    display_name = "MP3D: Observe in words"
    description = "NavGPT's captions and objects for the viewpoint."
    output_ports = [
        PortDef("summary", "TEXT", "The whole place, in a sentence"),
        PortDef("captions_json", "TEXT", "Eight; number i faces the absolute heading 45i degrees"),
        PortDef("objects_json", "TEXT", "Eight lists of {name, heading_deg, distance_m}"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        texts = self.environment.annotations.texts(self.environment.walk.viewpoint)
        return {
            "summary": texts.summary,
            "captions_json": json.dumps(texts.captions, ensure_ascii=False),
            "objects_json": json.dumps(texts.objects, ensure_ascii=False),
        }


class ObserveObjects(EnvNode[Environment]):
    node_type = "env_mp3d__observe_objects"
    display_name = "MP3D: Observe the objects"
    description = "The objects in sight that a REVERIE agent may name. Other datasets have none."
    output_ports = [PortDef("objects_json", "TEXT", "By id: name, visible_pos (views), bbox2d")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env, walk = self.environment, self.environment.walk
        is_reverie = walk.dataset.name == "reverie"
        boxes = env.annotations.boxes(env.split, walk.viewpoint) if is_reverie else {}
        return {"objects_json": json.dumps(boxes, ensure_ascii=False)}


def _aims(headings: int, facing_deg: float) -> list[dict[str, Any]]:
    """Headings are absolute; `direction` is as the agent would say it."""
    angles = [(360 * n / headings, up) for up in _ELEVATIONS_DEG for n in range(headings)]
    return [
        {
            "view_index": index,
            "heading_deg": heading_deg,
            "elevation_deg": elevation_deg,
            "direction": _DIRECTIONS[round((heading_deg - facing_deg) / 45) % len(_DIRECTIONS)],
        }
        for index, (heading_deg, elevation_deg) in enumerate(angles)
    ]
