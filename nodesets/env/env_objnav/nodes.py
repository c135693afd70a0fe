"""The nodes of the three envs. Beside the four of every env, they have AgentCanvas's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agentcanvas_flows.nodes import Context, PortDef

from ..._houses import SEMANTIC_CATEGORIES, semantic_frame
from ..._vln import Episode, save_trajectory
from ..._walking import Outcome
from ..._walking import nodes as walking
from .environment import SEMANTIC_VERB, GoalEnv

_RGB = PortDef("rgb", "IMAGE")
_DEPTH = PortDef("depth", "DEPTH", "0 at the near end of the sensor's range, and 1 at the far one")
_POSE = PortDef("pose", "POSE", "The agent's feet, in Habitat's frame", ground_truth=True)
_INTRINSICS = PortDef("intrinsics", "ANY", "fx, fy, cx, cy, width and height of the colour camera")
_GPS = PortDef("gps", "ANY", "[forward, right] in metres, from the start and along its heading")
_COMPASS = PortDef("compass", "ANY", "Radians turned to the left since the start")
OBJECT_GOAL = PortDef("objectgoal", "ANY", "[the category's number]")
POINT_GOAL = PortDef("pointgoal", "ANY", "[metres to the goal, radians to the left]")
SENSOR_PORTS = [
    _RGB,
    _DEPTH,
    PortDef("depth_range", "ANY", "[near, far] in metres"),
    _GPS,
    replace(_COMPASS, description="[radians turned to the left since the start]"),
    _INTRINSICS,
    PortDef("depth_intrinsics", "ANY", "The same of the depth camera, with near_m and far_m"),
    PortDef("camera_height", "ANY", "Metres above the feet"),
    PortDef("camera_tilt", "ANY", "Radians upwards"),
    PortDef("body", "ANY", "radius_m, height_m, step_m, turn_deg and success_distance_m"),
    _POSE,
]
_ENDINGS = walking.Step.output_ports[:3]


class Reset(walking.Reset):
    output_ports = [PortDef("object_category", "TEXT"), *walking.Reset.output_ports]


class Step(walking.StepDiscrete):
    """Its `info` tells nothing that the benchmark's agent may not know."""

    verb, label = "step", "Step"
    output_ports = [*_ENDINGS, PortDef("info", "ANY", "step_count and action")]

    def by_port(self, outcome: Outcome) -> dict[str, Any]:
        info = outcome[3]
        fair = {"step_count": info["step_index"], "action": info["action"]}
        return {**super().by_port(outcome), "info": fair}


class _TellingStep(walking.Step):
    output_ports = [
        *_ENDINGS,
        PortDef("info", "ANY", "The true pose and, at the end, metrics", ground_truth=True),
    ]

    def by_port(self, outcome: Outcome) -> dict[str, Any]:
        env, info = self.environment, outcome[3]
        info["step_count"] = info["step_index"]
        if env.walk.is_over:
            info["metrics"] = env.score()
        return super().by_port(outcome)


class StepDiscrete(_TellingStep, walking.StepDiscrete):
    label = "Step, with the true pose"


class StepPose(_TellingStep, walking.StepPoseByActions):
    pass


class ObserveEgocentric(walking.ObserveEgocentric):
    output_ports = [_RGB, _DEPTH, _POSE, _INTRINSICS, _GPS, _COMPASS]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        seen = self.environment.observe()
        seen["compass"] = float(seen["compass"][0])
        return {port.name: seen[port.name] for port in self.output_ports if port.name in seen}


class ObserveCameraPose(walking.ObserveCameraPose):
    description = "Where the agent's feet are, in Habitat's frame."
    output_ports = [replace(p, ground_truth=True) for p in walking.ObserveCameraPose.output_ports]
    gives_feet = True


class ObservePanorama(walking.ObservePanorama):
    stretches_depth = True


class ObserveDistance(walking.WalkingNode[GoalEnv]):
    verb, label = "observe_distance", "Distance to the goal"
    description = "Measure the shortest walk to any view point."
    output_ports = [
        PortDef("distance_to_goal", "ANY", "Metres; infinite if there is no way", ground_truth=True)
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"distance_to_goal": self.environment.distance_to_goal()}


class ObserveSemantic(walking.WalkingNode[GoalEnv]):
    verb, label = SEMANTIC_VERB, "Semantic frame"
    description = "Give the true category of each pixel of the colour frame, in a generated house."
    output_ports = [
        PortDef("semantic", "ANY", "H x W indexes into semantic_categories", ground_truth=True),
        PortDef("semantic_categories", "ANY", "The names, the goals' first", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk = self.environment.walk
        frame = semantic_frame(walk.simulator, walk.body.rgb, walk.eye())
        return {"semantic": frame, "semantic_categories": list(SEMANTIC_CATEGORIES)}


class ShortestPathAction(walking.WalkingNode[GoalEnv]):
    verb, label = "shortest_path_action", "Shortest-path action"
    description = "The next action on the way to the goal. It reads the goal: an oracle."
    output_ports = [PortDef("action", "ACTION", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"action": self.environment.oracle.next_action()}


class Evaluate(walking.Evaluate):
    description = "Score the walk so far, and save it for its figure."
    environment: GoalEnv

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env = self.environment
        walk, listed = env.walk, env.episode
        positions = [position.tolist() for position in walk.positions]
        steps = [
            {"position": position, "heading": walk.yaws_rad[index], "stop": False}
            for index, position in enumerate(positions)
        ]
        steps[-1]["stop"] = walk.stopped
        shortest = env.walk_to_goal(walk.positions[0])
        save_trajectory(
            ctx.episode_dir,
            f"{env.task} {listed.dataset}",
            Episode(listed.episode_id, listed.scene_id, ""),
            steps,
            positions=positions,
            reference_path=[] if shortest is None else shortest.tolist(),
        )
        return await super().forward(inputs, ctx)


SHARED_NODES = (
    Step,
    StepDiscrete,
    StepPose,
    ObserveEgocentric,
    ObserveCameraPose,
    ObservePanorama,
    ObserveDistance,
    Evaluate,
    ShortestPathAction,
    walking.RandomAction,
)
