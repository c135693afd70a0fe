"""Nodes that answer in free text, from the views of which the model was most confident."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import (
    AgentCanvasError,
    BaseCanvasNode,
    ConfigField,
    Context,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._eqa import BLACK_PIXEL_RATIO, as_frame, is_black
from .answering import QUESTION, REL_PROBS, RELEVANCE
from .exchange import CONTAINER, YES_NO, question_text, reply, request, request_ports

_FRAME = PortDef("rgb", "IMAGE", "The frame")
_CONFIDENCE = PortDef("confidence", "ANY", "P(Yes) that this view settles the question; 0 if black")


class AskRelevance(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__ask_relevance"
    display_name = "Ask for relevance"
    description = "Builds the prompt that asks whether a frame settles the question."
    category = "skill"
    input_ports = [_FRAME, QUESTION]
    output_ports = request_ports("rel")
    ui_config = NodeUIConfig(config_fields=[BLACK_PIXEL_RATIO])

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        frame, prompt = as_frame(inputs["rgb"]), RELEVANCE.format(question_text(inputs))
        black = is_black(frame, self.setting("black_pixel_ratio"))
        return request(ctx, "rel", frame, prompt, [] if black else [*YES_NO])


class KeepView(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__keep_view"
    display_name = "Keep the best views"
    description = "Keeps the frame if it is among the most confident so far."
    category = "skill"
    input_ports = [_FRAME, REL_PROBS]
    output_ports = [_CONFIDENCE]
    ui_config = NodeUIConfig(config_fields=[ConfigField("views", "number", "Views", 3, 1, 64)])

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if not (rel := reply(ctx, "rel", inputs, len(YES_NO))):
            return {"confidence": 0.0}
        view = {"confidence": rel[0], "step": ctx.step, "rgb": as_frame(inputs["rgb"])}
        views = sorted([*_views(ctx), view], key=lambda each: -each["confidence"])
        ctx.containers[CONTAINER].write("views", views[: self.setting("views")])
        return {"confidence": rel[0]}


class MoveUnlessSure(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__move_unless_sure"
    display_name = "Move, unless sure"
    description = "Passes the move on, or ends the loop before it if the view is confident enough."
    category = "skill"
    input_ports = [_CONFIDENCE, PortDef("action", "TEXT", "The planned move")]
    output_ports = [
        PortDef("action", "TEXT", "Not sent when the loop ends"),
        PortDef("stop", "BOOL", "Sent only to end the loop. Wire it to iterOut's stop"),
    ]
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("threshold", "number", "Confidence to exceed", 1.0, 0, 1)]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        is_sure = inputs["confidence"] > self.setting("threshold")
        return {"stop": True} if is_sure else {"action": inputs["action"]}


class AskFromViews(BaseCanvasNode):
    node_type = "explore_eqa__ask_from_views"
    display_name = "Ask for the answer"
    description = "Builds the answer prompt for the kept views, the most confident first."
    category = "skill"
    input_ports = [QUESTION]
    output_ports = [
        PortDef("images", "LIST[IMAGE]", "For a model that writes text"),
        PortDef("prompt", "TEXT", "For a model that writes text"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if not (views := _views(ctx)):
            raise AgentCanvasError("there is no answer to give: every frame was black.")
        self._self_log("views", [{k: view[k] for k in ("step", "confidence")} for view in views])
        prompt = f"{question_text(inputs)} Answer briefly."
        return {"images": [view["rgb"] for view in views], "prompt": prompt}


def _views(ctx: Context) -> list[dict[str, Any]]:
    return ctx.containers[CONTAINER].read("views") or []
