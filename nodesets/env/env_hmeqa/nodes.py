"""The node types of env_hmeqa."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    Context,
    NodeUIConfig,
    PortDef,
)

from ..._envs.node import EnvNode
from ..._visiting.nodes import IMAGE_FIELDS, VISIT_PORTS, VisitObserve, VisitReset, VisitStep
from .environment import Environment
from .episode import Episode


class Reset(VisitReset[Episode]):
    node_type = "env_hmeqa__reset"
    display_name = "HM-EQA: Reset"
    conventions = ("img_width", "img_height", "original_behavior")
    ui_config = NodeUIConfig(
        config_fields=[
            *IMAGE_FIELDS,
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
        *VISIT_PORTS,
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        visit = self.begin_again(self.setting("original_behavior"))
        episode = visit.episode
        return {
            "question": episode.question,
            "raw_question": episode.question,
            "choices": list(episode.choices),
            "answer": episode.answer,
            "scene": episode.scene,
            "floor": episode.floor,
            "episode_id": visit.name,
            **self.visit_outputs(),
        }


class ObserveEgocentric(VisitObserve):
    node_type = "env_hmeqa__observe_egocentric"
    display_name = "HM-EQA: Observe"


class StepPose(VisitStep):
    node_type = "env_hmeqa__step_pose"
    display_name = "HM-EQA: Step"
    description = "Teleport the agent on its floor."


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
