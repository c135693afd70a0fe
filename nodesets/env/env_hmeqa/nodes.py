"""The node types of env_hmeqa."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._envs.node import EnvNode
from .environment import EGOCENTRIC_PORTS, HEIGHT_PX, WIDTH_PX, Environment


class Reset(NodeSettings, EnvNode[Environment]):
    node_type = "env_hmeqa__reset"
    display_name = "HM-EQA: Reset"
    description = "Begin the chosen episode and give its question."
    conventions = ("img_width", "img_height", "original_behavior")
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("img_width", "number", "Image width (px)", WIDTH_PX, min=16, max=4096),
            ConfigField("img_height", "number", "Image height (px)", HEIGHT_PX, min=16, max=4096),
            ConfigField("original_behavior", "toggle", "Tilt the whole camera mast", False),
        ]
    )
    output_ports = [
        PortDef("question", "TEXT", "The question, without its options"),
        PortDef("raw_question", "TEXT", "The same text"),
        PortDef("choices", "ANY", "The texts of options A to D"),
        PortDef("answer", "TEXT", "The true letter", ground_truth=True),
        PortDef("scene", "TEXT"),
        PortDef("floor", "TEXT"),
        PortDef("episode_id", "TEXT", "The episode's index in its split"),
        PortDef("num_step", "ANY", "The step budget"),
        PortDef("floor_height", "ANY", "Metres"),
        PortDef("tsdf_bnds", "ANY", "3x2 bounds of the volume to map, Z-up"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # A frame from before now was taken with the default camera, not with this node's.
        if self.environment.visit.was_observed and not self.environment.visit.was_reset:
            raise InputError("it fired after an observation. Wire it to the observer's trigger.")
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
    output_ports = EGOCENTRIC_PORTS

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self.environment.observe()


class StepPose(EnvNode[Environment]):
    node_type = "env_hmeqa__step_pose"
    display_name = "HM-EQA: Step"
    description = "Teleport the agent on its floor."
    input_ports = [Environment.action_port]
    output_ports = [
        PortDef("reward", "ANY", "Always 0"),
        PortDef("terminated", "BOOL", "Always false: only the budget ends an episode"),
        PortDef("truncated", "BOOL", "The budget is used up"),
        PortDef("info", "ANY"),
        PortDef("step_index", "ANY", "Moves made so far"),
        PortDef("episode_id", "TEXT"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        reward, terminated, truncated, info = self.environment.step(inputs.get("action"))
        visit = self.environment.visit
        return {
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "info": info,
            "step_index": visit.steps_taken,
            "episode_id": str(visit.episode.index),
        }


class Evaluate(EnvNode[Environment]):
    node_type = "env_hmeqa__evaluate"
    display_name = "HM-EQA: Evaluate"
    description = "Score an answer against the truth."
    input_ports = [PortDef("pred_letter", "TEXT", "A, B, C or D")]
    output_ports = [
        PortDef("success", "BOOL", ground_truth=True),
        PortDef("gt", "TEXT", "The true letter", ground_truth=True),
        PortDef("metrics", "METRICS", ground_truth=True),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        metrics = self.environment.score(inputs.get("pred_letter"))
        self._self_log("pred_letter", inputs["pred_letter"].strip().upper())
        truth = self.environment.visit.episode.answer
        return {"success": bool(metrics["success"]), "gt": truth, "metrics": metrics}
