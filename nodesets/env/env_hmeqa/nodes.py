"""The node types of env_hmeqa."""

from __future__ import annotations

import json
import math
from typing import Any

from agentcanvas_flows.nodes import ConfigField, InputError, NodeSettings, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from .environment import Environment
from .episode import LETTERS


class Reset(NodeSettings, EnvNode[Environment]):
    node_type = "env_hmeqa__reset"
    display_name = "HM-EQA: Reset"
    description = "Begin the chosen episode and give its question."
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("img_width", "number", "Image width (px)", 640, min=16, max=4096),
            ConfigField("img_height", "number", "Image height (px)", 480, min=16, max=4096),
            ConfigField("original_behavior", "toggle", "Tilt the whole camera mast", False),
        ]
    )
    output_ports = [
        PortDef("question", "TEXT", "The question, without its options"),
        PortDef("raw_question", "TEXT", "The same text"),
        PortDef("choices", "ANY", "The texts of options A to D"),
        PortDef("answer", "TEXT", "The true letter"),
        PortDef("scene", "TEXT"),
        PortDef("floor", "TEXT"),
        PortDef("episode_id", "TEXT", "The episode's index in its split"),
        PortDef("num_step", "ANY", "The step budget"),
        PortDef("floor_height", "ANY", "Metres"),
        PortDef("tsdf_bnds", "ANY", "3x2 bounds of the volume to map, Z-up"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        visit = self.environment.reset(
            self.setting("img_width"), self.setting("img_height"), self.setting("original_behavior")
        )
        episode = visit.episode
        return {
            "question": episode.question,
            "raw_question": episode.question,
            "choices": list(episode.choices),
            "answer": episode.answer,
            "scene": episode.scene,
            "floor": episode.floor,
            "episode_id": str(episode.index),
            "num_step": visit.num_step,
            "floor_height": float(visit.position[2]),
            "tsdf_bnds": visit.tsdf_bounds.copy(),
        }


class ObserveEgocentric(EnvNode[Environment]):
    node_type = "env_hmeqa__observe_egocentric"
    display_name = "HM-EQA: Observe"
    description = "Render what the agent sees."
    output_ports = [
        PortDef("rgb", "IMAGE"),
        PortDef("depth", "ANY", "Metres along the view axis; 0 where nothing is hit"),
        PortDef("pose", "POSE", "The agent, in Habitat's frame"),
        PortDef("intrinsics", "ANY", "3x3 camera matrix"),
        PortDef("cam_pose_matrix", "ANY", "4x4, camera (right, down, ahead) to the Z-up world"),
        PortDef("pose_normal", "ANY", "The agent's position, Z-up"),
        PortDef("angle", "ANY", "Yaw in radians; 0 faces +y"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return self.environment.visit.observe()


class StepPose(EnvNode[Environment]):
    node_type = "env_hmeqa__step_pose"
    display_name = "HM-EQA: Step"
    description = "Teleport the agent on its floor."
    input_ports = [PortDef("action", "TEXT", '{"position_normal": [x, y], "angle": radians}')]
    output_ports = [
        PortDef("reward", "ANY", "Always 0"),
        PortDef("terminated", "BOOL", "Always false: only the budget ends an episode"),
        PortDef("truncated", "BOOL", "The budget is used up"),
        PortDef("info", "ANY"),
        PortDef("step_index", "ANY", "Moves made so far"),
        PortDef("episode_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        visit = self.environment.visit
        visit.move(*_parse_action(inputs.get("action")))
        return {
            "reward": 0.0,
            "terminated": False,
            "truncated": visit.steps_taken >= visit.num_step,
            "info": {
                "step_index": visit.steps_taken,
                "pose_normal": visit.position.tolist(),
                "angle": visit.yaw_rad,
            },
            "step_index": visit.steps_taken,
            "episode_id": str(visit.episode.index),
        }


class Evaluate(EnvNode[Environment]):
    node_type = "env_hmeqa__evaluate"
    display_name = "HM-EQA: Evaluate"
    description = "Score an answer against the truth."
    input_ports = [PortDef("pred_letter", "TEXT", "A, B, C or D")]
    output_ports = [
        PortDef("success", "BOOL"),
        PortDef("gt", "TEXT", "The true letter"),
        PortDef("metrics", "METRICS"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        visit, given = self.environment.visit, inputs.get("pred_letter")
        letter = given.strip().upper() if isinstance(given, str) else None
        if letter not in LETTERS:
            raise InputError(
                f"pred_letter is {given!r:.100}, so there is no answer to score; send A, B, C or D."
            )
        success = letter == visit.episode.answer
        self._self_log("pred_letter", letter)
        return {
            "success": success,
            "gt": visit.episode.answer,
            "metrics": {
                "success": float(success),
                "num_steps": visit.num_step,
                "steps_taken": visit.steps_taken,
                "norm_step": visit.steps_taken / visit.num_step,
            },
        }


def _parse_action(action: Any) -> tuple[float, float, float]:
    try:
        fields = json.loads(action) if isinstance(action, str) else action
        x, y = fields["position_normal"]
        values = (x, y, fields["angle"])
        if all(math.isfinite(value) and not isinstance(value, bool) for value in values):
            return float(x), float(y), float(fields["angle"])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        pass  # Every way to be malformed gets the same message.
    raise InputError(
        f"action is {action!r:.200}; send JSON with finite numbers, like "
        '{"position_normal": [1.5, -2.0], "angle": 0.5}.'
    )
