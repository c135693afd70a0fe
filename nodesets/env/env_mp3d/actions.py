"""The node types that begin, advance and score an episode."""

from __future__ import annotations

import json
import math
from typing import Any

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._envs.node import EnvNode
from ..._vln import save_trajectory
from ..._vln.metrics import without_repeats
from ..._vln.names import chosen_id
from .environment import Environment
from .walk import STOP


class Reset(EnvNode[Environment]):
    node_type = "env_mp3d__reset"
    display_name = "MP3D: Reset"
    description = "Begin the chosen episode and give its instruction."
    output_ports = [
        PortDef("instruction", "TEXT"),
        PortDef("episode_id", "TEXT"),
        PortDef("scan_id", "TEXT"),
        PortDef("dataset", "TEXT"),
        PortDef("extras_json", "TEXT", "path_id, language, target and dialog, where they apply"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        self.environment.restart()
        walk = self.environment.walk
        episode = walk.episode
        extras = {
            "path_id": episode.path_id,
            "language": episode.language,
            "target": episode.target,
            "dialog": [{"role": role, "message": message} for role, message in episode.dialog],
        }
        return {
            "instruction": episode.instruction,
            "episode_id": episode.episode_id,
            "scan_id": episode.scan,
            "dataset": walk.dataset.title,
            "extras_json": json.dumps({k: v for k, v in extras.items() if v}, ensure_ascii=False),
        }


class StepWaypoint(EnvNode[Environment]):
    node_type = "env_mp3d__step_waypoint"
    display_name = "MP3D: Step"
    description = "Move to a neighbouring viewpoint, or stop."
    input_ports = [Environment.action_port]
    output_ports = [
        PortDef("reward", "ANY", "Always 0"),
        PortDef("terminated", "BOOL", "The agent has stopped"),
        PortDef("truncated", "BOOL", "Always false: the budget is the graph's"),
        PortDef("info", "ANY"),
        PortDef("new_viewpoint", "TEXT"),
        PortDef("turned_angle", "TEXT", "Degrees; positive is to the right"),
        PortDef("success", "TEXT", '"true" unless the move was refused'),
        PortDef("error", "TEXT", "Why the move was refused; else empty"),
        PortDef("pose", "POSE", "The camera after the move, in Habitat's frame: y up"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk = self.environment.walk
        before_rad = walk.heading_rad
        reward, terminated, truncated, info = self.environment.step(inputs.get("viewpoint_id"))
        refusal = info.pop("refusal", "")
        if refusal and not terminated:
            self._self_log("usage", {"illegal_moves": 1})
        turned_deg = math.degrees(math.remainder(walk.heading_rad - before_rad, math.tau))
        return {
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "info": info,
            "new_viewpoint": walk.viewpoint,
            "turned_angle": f"{turned_deg:.2f}",
            "success": "false" if refusal else "true",
            "error": refusal,
            "pose": walk.pose(),
        }


class NameObject(EnvNode[Environment]):
    node_type = "env_mp3d__name_object"
    display_name = "MP3D: Name the object"
    description = "Give REVERIE's answer. The last one given counts."
    input_ports = [PortDef("object_id", "TEXT", "A key of objects_json; empty withdraws it")]
    output_ports = [PortDef("object_id", "TEXT")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        try:
            named = chosen_id(inputs.get("object_id"))
        except ValueError as error:
            raise ActionRejectedError(f"object_id: {error}.") from None
        self.environment.walk.object_id = named
        return {"object_id": named or ""}


class Oracle(NodeSettings, EnvNode[Environment]):
    node_type = "env_mp3d__oracle"
    display_name = "MP3D: Oracle"
    description = "The next move of an agent that knows the goal. For baselines."
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField(
                "route",
                "select",
                "Route",
                "shortest",
                options=[
                    {"value": "shortest", "label": "The shortest path"},
                    {"value": "annotated", "label": "The annotated path"},
                ],
            )
        ]
    )
    output_ports = [
        PortDef(
            "viewpoint_id",
            "TEXT",
            "A neighbour; STOP at the goal, or with no way there",
            ground_truth=True,
        ),
        PortDef("object_id", "TEXT", "REVERIE's target, sent with STOP", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk = self.environment.walk
        episode = walk.episode
        if not episode.scorable:
            raise InputError(f"Episode {episode.episode_id} withholds its goal from the oracle.")
        stops = episode.path if self.setting("route") == "annotated" else episode.path[-1:]
        remaining = without_repeats(stops)
        for step in walk.steps:
            if len(remaining) > 1 and step.viewpoint == remaining[0]:
                del remaining[0]
        way = walk.graph.shortest_path(walk.viewpoint, remaining[0])
        if len(way) > 1:
            return {"viewpoint_id": way[1]}
        answer = {} if episode.object_id is None else {"object_id": episode.object_id}
        return {"viewpoint_id": STOP, **answer}


class Evaluate(EnvNode[Environment]):
    node_type = "env_mp3d__evaluate"
    display_name = "MP3D: Evaluate"
    description = "Score the walk, and keep it for export."
    output_ports = [
        PortDef("metrics", "TEXT", "JSON; without scores on a test split", ground_truth=True),
        PortDef("success", "TEXT", "1.0 or 0.0; not sent on a test split", ground_truth=True),
        PortDef("spl", "TEXT", "Not sent on a test split", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk = self.environment.walk
        metrics = self.environment.score()
        save_trajectory(
            ctx.episode_dir,
            walk.dataset,
            walk.episode,
            walk.steps,
            walk.object_id,
            positions=walk.positions_of(step.viewpoint for step in walk.steps),
            reference_path=walk.positions_of(walk.episode.path if walk.episode.scorable else ()),
        )
        scores = {name: str(value) for name, value in metrics.items() if name in ("success", "spl")}
        return {"metrics": json.dumps(metrics), **scores}
