"""The node types of env_openeqa_active."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import Context, InputError, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from ..._openeqa import save_answer
from ..._visiting.nodes import IMAGE_FIELDS, VISIT_PORTS, VisitObserve, VisitReset, VisitStep
from .environment import Environment
from .tasks import Task


class Reset(VisitReset[Task]):
    node_type = "env_openeqa_active__reset"
    display_name = "Active OpenEQA: Reset"
    conventions = ("img_width", "img_height")
    ui_config = NodeUIConfig(config_fields=IMAGE_FIELDS)
    output_ports = [
        PortDef("question", "TEXT"),
        PortDef("answer", "TEXT", "The true answer", ground_truth=True),
        PortDef("scene", "TEXT"),
        PortDef("episode_id", "TEXT", "The question's id"),
        *VISIT_PORTS,
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if self.environment.visit.steps_taken:
            raise InputError(
                "it fired after a move, which efficiency would then leave out. Fire it only once."
            )
        asked = self.begin_again().episode.question
        return {
            "question": asked.question,
            "answer": asked.answer,
            "scene": asked.history,
            "episode_id": asked.question_id,
            **self.visit_outputs(),
        }


class ObserveEgocentric(VisitObserve):
    node_type = "env_openeqa_active__observe_egocentric"
    display_name = "Active OpenEQA: Observe"


class StepPose(VisitStep):
    node_type = "env_openeqa_active__step_pose"
    display_name = "Active OpenEQA: Step"
    description = "Walk to a place, or as near to it as the floor leads, and turn."


class Evaluate(EnvNode[Environment]):
    node_type = "env_openeqa_active__evaluate"
    display_name = "Active OpenEQA: Answer"
    description = "Keep the answer for the judge, and measure the path."
    input_ports = [PortDef("answer", "TEXT", "The agent's answer, in free text")]
    output_ports = [PortDef("metrics", "METRICS", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        self.environment.walk.answer = save_answer(ctx.episode_dir, inputs.get("answer"))
        return {"metrics": self.environment.score()}
