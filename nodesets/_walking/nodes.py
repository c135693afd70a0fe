"""The nodes that walking envs share. An env lists those that it has in `node_classes`."""

from __future__ import annotations

import json
import math
from random import Random
from typing import Any, ClassVar, TypeVar

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from .._envs.node import EnvNode
from .environment import EGOCENTRIC_PORTS, Outcome, WalkingEnv
from .inputs import read_pose
from .oracle import follow_to
from .pictures import in_rows, png_base64
from .settings import WalkSettings

Task = TypeVar("Task", bound=WalkingEnv)

# The shares of STOP, FORWARD, TURN_LEFT and TURN_RIGHT in VLN-CE's random agent.
_ACTION_SHARES = (0.02, 0.68, 0.15, 0.15)


class WalkingNode(EnvNode[Task]):
    verb: ClassVar[str]
    label: ClassVar[str]

    @classmethod
    def of(cls, env: Task) -> BaseCanvasNode:
        """Return the node of one env. Names are read from a node's class, so it gets its own."""
        names = {
            "node_type": f"{env.name}__{cls.verb}",
            "display_name": f"{env.title}: {cls.label}",
            "__module__": cls.__module__,
        }
        node: BaseCanvasNode = type(cls.__name__, (cls,), names)(env)
        return node


class Reset(WalkSettings, WalkingNode[WalkingEnv]):
    verb, label = "reset", "Reset"
    description = "Give the chosen episode's task, and rewind the episode if it is over."
    # A port of any other name, such as object_category, gives the instruction too.
    output_ports = [
        PortDef("instruction", "TEXT"),
        PortDef("episode_id", "TEXT"),
        PortDef("scene_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        self.environment.reset(self.config)
        episode = self.environment.episode
        ids = {"episode_id": str(episode.episode_id), "scene_id": episode.scene_id}
        return {port.name: ids.get(port.name, episode.instruction) for port in self.output_ports}


class Step(WalkingNode[WalkingEnv]):
    """The base of the nodes that move the agent."""

    output_ports = [
        PortDef("reward", "ANY", "Always 0"),
        PortDef("terminated", "BOOL", "The episode is over"),
        PortDef("truncated", "BOOL", "The steps ran out before a STOP"),
        PortDef("info", "ANY", "step_index, collided, position and orientation"),
    ]

    def by_port(self, outcome: Outcome) -> dict[str, Any]:
        return {port.name: outcome[place] for place, port in enumerate(self.output_ports)}

    def outcome(self, **details: Any) -> dict[str, Any]:
        return self.by_port(self.environment.outcome(**details))


class StepDiscrete(Step):
    verb, label = "step_discrete", "Step"
    description = "Stop (0), go 0.25 m forward (1), turn left (2) or right (3), or tilt (4, 5)."
    input_ports = [WalkingEnv.action_port]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self.by_port(self.environment.step(inputs.get("action")))


class StepPose(Step):
    verb, label = "step_pose", "Walk to a pose"
    description = "Take the shortest walk to a pose, as one step; stay if there is none."
    input_ports = [PortDef("target", "POSE", "In Habitat's frame, on the floor")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self.outcome(reached=self.environment.walk.go_to(*read_pose(inputs.get("target"))))


class StepPoseByActions(StepPose):
    description = "Walk to within 0.36 m of a place, by at most 50 actions, each of which counts."

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        target, _ = read_pose(inputs.get("target"))
        return self.outcome(reached=follow_to(self.environment.walk, target, 0.36, 50))


class ObserveEgocentric(WalkingNode[WalkingEnv]):
    """It gives those values of the env's `observe` for which it has ports."""

    verb, label = "observe_egocentric", "Observe"
    description = "Render what the agent sees."
    output_ports = EGOCENTRIC_PORTS

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        seen = self.environment.observe()
        return {port.name: seen[port.name] for port in self.output_ports}


class ObserveCameraPose(WalkingNode[WalkingEnv]):
    verb, label = "observe_camera_pose", "Camera pose"
    description = "Where the camera is, in Habitat's frame."
    output_ports = [
        PortDef("position", "ANY", "[x, y, z]"),
        PortDef("rotation", "ANY", "[x, y, z, w]"),
    ]
    gives_feet: ClassVar[bool] = False

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk = self.environment.walk
        pose = walk.feet() if self.gives_feet else walk.eye()
        return {"position": list(pose.position), "rotation": list(pose.orientation)}


class ObservePanorama(NodeSettings, WalkingNode[WalkingEnv]):
    verb, label = "observe_panorama", "Panorama"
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
        PortDef("views", "ANY", "dir_id and heading_deg; as views_rgbd, also PNGs in base64"),
        PortDef("directions", "TEXT", "JSON list of dir_id and heading_deg"),
        PortDef("n_views", "ANY"),
        PortDef("composite", "IMAGE", "The views in rows of four"),
    ]
    # Whether `depth_base64` spans each view's own range, in place of the sensor's.
    stretches_depth: ClassVar[bool] = False

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk, count = self.environment.walk, self.setting("n_views")
        directions = [{"dir_id": i, "heading_deg": 360 * i / count} for i in range(count)]
        views: list[dict[str, Any]] = [dict(direction) for direction in directions]
        pictures = []
        for view in views:
            turn_rad = math.radians(view["heading_deg"])
            if self.setting("representation") == "composite":
                pictures.append(walk.render(walk.body.rgb, turn_rad).rgb)
                continue
            rgb, depth_m = walk.look(turn_rad)
            view["rgb_base64"] = png_base64(rgb)
            if depth_m is not None:
                view.update(self.environment.view_depth(depth_m, self.stretches_depth))
            pictures.append(rgb)
        return {
            "views": views,
            "directions": json.dumps(directions),
            "n_views": count,
            "composite": in_rows(pictures, min(count, 4)),
        }


class Evaluate(WalkingNode[WalkingEnv]):
    verb, label = "evaluate", "Evaluate"
    description = "Score the walk so far."
    # Each further port gives the metric of its name, if the episode has it.
    output_ports = [
        PortDef("metrics", "METRICS", ground_truth=True),
        PortDef("success", "ANY", ground_truth=True),
        PortDef("spl", "ANY", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        metrics = dict(self.environment.score())
        names = (port.name for port in self.output_ports if port.name in metrics)
        return {"metrics": metrics, **{name: metrics[name] for name in names}}


class RandomAction(WalkingNode[WalkingEnv]):
    verb, label = "random_action", "Random action"
    description = "An action drawn from the episode's seed."
    output_ports = [PortDef("action", "ACTION")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        ctx.draws = (ctx.draws or 0) + 1
        rng = Random(f"{ctx.episode_seed}/{ctx.draws}")
        return {"action": rng.choices(range(len(_ACTION_SHARES)), _ACTION_SHARES)[0]}
