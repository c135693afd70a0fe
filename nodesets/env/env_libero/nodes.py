"""The nodes of env_libero that the standard ones do not cover, with AgentCanvas's ports."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    ConfigField,
    Context,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._envs.node import EnvNode
from .benchmark import PROTOCOLS, Protocol
from .environment import Environment
from .world import AGENTVIEW, WRIST


class Reset(NodeSettings, EnvNode[Environment]):
    node_type = "env_libero__reset"
    display_name = "LIBERO: Reset"
    description = "Name the protocol, and give the episode's instruction."
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("protocol", "select", "Protocol", "openpi", options=list(PROTOCOLS)),
            ConfigField(
                "seed", "number", "Furniture's seed", min=0, max=2**31, step=1, on_card=False
            ),
            ConfigField("max_steps", "number", "Step limit", min=1, step=1, on_card=False),
            ConfigField("absolute_actions", "toggle", "Actions are poses", False, on_card=False),
            ConfigField("any_mujoco", "toggle", "Allow a MuJoCo after 3.3.2", False, on_card=False),
        ]
    )
    output_ports = [
        PortDef("instruction", "TEXT"),
        PortDef("episode_id", "TEXT"),
        PortDef("suite", "TEXT"),
        PortDef("task_id", "ANY", "As task_index"),
        PortDef("max_steps", "ANY"),
        PortDef("task_index", "ANY", "The task's number in its suite"),
        PortDef("initial_state", "ANY", "From 0 to 49"),
    ]

    @classmethod
    def protocol_of(cls, config: dict[str, Any]) -> Protocol:
        own = {n: cls.read_setting(config, n) for n in ("seed", "max_steps", "absolute_actions")}
        named = PROTOCOLS[cls.read_setting(config, "protocol")]
        return replace(named, **{name: value for name, value in own.items() if value is not None})

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env = self.environment
        # Beginning takes seconds, so a world that has not moved is kept.
        episode = env.restart() if env.steps else env.episode
        self._self_log("start_hash", env.world.start_hash)
        return {
            "instruction": episode.instruction,
            "episode_id": episode.episode_id,
            "task_id": episode.content["task_index"],
            "max_steps": env.max_steps,
            **{key: episode.content[key] for key in ("suite", "task_index", "initial_state")},
        }


class _Cameras(EnvNode[Environment]):
    def picture(self, camera: str) -> np.ndarray:
        world = self.environment.world
        is_first = not world.renderer_name
        picture = world.picture(camera)
        if is_first:
            self._self_log("renderer", world.renderer_name)
        return picture


class ObserveAgentview(_Cameras):
    node_type = "env_libero__observe_agentview"
    display_name = "LIBERO: Front camera"
    description = "Render the camera that faces the robot."
    output_ports = [PortDef("agentview_image", "IMAGE", "Upright and mirrored")]
    camera = AGENTVIEW

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {self.output_ports[0].name: self.picture(self.camera)}


class ObserveWrist(ObserveAgentview):
    node_type = "env_libero__observe_wrist"
    display_name = "LIBERO: Wrist camera"
    description = "Render the camera on the wrist."
    output_ports = [PortDef("wrist_image", "IMAGE", "Upright and mirrored")]
    camera = WRIST


class ObserveEgocentric(_Cameras):
    node_type = "env_libero__observe_egocentric"
    display_name = "LIBERO: Both cameras"
    description = "Render both cameras, and give the arm's state."
    output_ports = [
        PortDef("rgb", "IMAGE", "As agentview_image"),
        *ObserveAgentview.output_ports,
        *ObserveWrist.output_ports,
        PortDef("state", "ANY"),
        PortDef("joint_pos", "ANY"),
        PortDef("ee_quat_xyzw", "ANY"),
        PortDef("observation", "LIST[IMAGE]", "Both pictures"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        world = self.environment.world
        front, wrist = self.picture(AGENTVIEW), self.picture(WRIST)
        return {
            "rgb": front,
            "agentview_image": front,
            "wrist_image": wrist,
            "state": world.state(),
            "joint_pos": world.joint_positions(),
            "ee_quat_xyzw": world.robot("eef_quat"),
            "observation": [front, wrist],
        }


class ObserveObjects(EnvNode[Environment]):
    node_type = "env_libero__observe_objects"
    display_name = "LIBERO: Object poses"
    description = "The poses of the objects and the furniture, and the simulator's state."
    output_ports = [
        PortDef("snapshot", "ANY", "objects, fixtures and sim_state", ground_truth=True),
        PortDef("error", "TEXT", "Always empty", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"snapshot": self.environment.world.snapshot(), "error": ""}


class StepContinuous(NodeSettings, EnvNode[Environment]):
    node_type = "env_libero__step_continuous"
    display_name = "LIBERO: Step, from JSON"
    description = "Take an action, or a list of them, written as JSON."
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("max_chunk_steps", "number", "Most actions", min=0, step=1)]
    )
    conventions = ("max_chunk_steps",)
    input_ports = [PortDef("action", "TEXT", "Seven numbers, or a list of such lists")]
    output_ports = [
        PortDef("reward", "ANY"),
        PortDef("terminated", "BOOL", "The task is done"),
        PortDef("truncated", "BOOL", "The step limit is reached"),
        PortDef("info", "ANY"),
        PortDef("success", "BOOL"),
        PortDef("step_index", "ANY", "The actions taken so far"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        env, given = self.environment, inputs["action"]
        try:
            given = json.loads(given) if isinstance(given, str) else given
        except (ValueError, RecursionError):
            raise ActionRejectedError(f"The action is {given!r:.120}; send JSON.") from None
        given = given.tolist() if isinstance(given, np.ndarray) else given
        is_chunk = isinstance(given, list) and given and isinstance(given[0], (list, dict))
        actions = [env.numbers_of(action) for action in (given if is_chunk else [given])]
        most = self.setting("max_chunk_steps") or env.protocol.actions_per_query
        for action in actions[:most]:
            answer = env.step(action)
        names = [port.name for port in self.output_ports]
        return dict(zip(names, (*answer, env.success, env.steps), strict=True))


class Evaluate(EnvNode[Environment]):
    node_type = "env_libero__evaluate"
    display_name = "LIBERO: Evaluate"
    description = "Score the episode."
    output_ports = [
        PortDef("success", "BOOL", ground_truth=True),
        PortDef("metrics", "METRICS", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"success": self.environment.success, "metrics": self.environment.score()}


# The single cameras come first, so that an agent's `obs` renders only the one that it reads.
NODES = (
    Reset,
    ObserveAgentview,
    ObserveWrist,
    ObserveEgocentric,
    ObserveObjects,
    StepContinuous,
    Evaluate,
)
