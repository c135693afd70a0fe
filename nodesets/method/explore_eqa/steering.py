"""Nodes that ask the model where to go: the local (LSV) and global (GSV) semantic values."""

from __future__ import annotations

import math
from typing import Any

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._eqa import (
    BLACK_PIXEL_RATIO,
    LETTERS,
    ORIGINAL_BEHAVIOR,
    POINT_COUNT,
    REFERENCE_WIDTH_PX,
    as_frame,
    is_black,
)
from .answering import QUESTION
from .exchange import YES_NO, question_text, reply, request, request_ports

_EXPLORING = "\nConsider the question: '{}', and you will explore the environment for answering it."
_LOCAL = (
    "\nWhich direction (black letters on the image) would you explore then? "
    "Answer with a single letter."
)
_GLOBAL = " Is there any direction shown in the image worth exploring? Answer with Yes or No."

_SKIP = PortDef("skip", "BOOL", "True when the frame is black or has too few points")


class AskDirection(NodeSettings, BaseCanvasNode):
    node_type = "explore_eqa__frontier_pre"
    display_name = "Ask for a direction"
    description = "Marks the prompt points on the frame, and builds the LSV and GSV prompts."
    category = "skill"
    input_ports = [
        PortDef("rgb", "IMAGE", "The frame"),
        QUESTION,
        PortDef("candidates_pix", "ANY", "The prompt points' pixels (u, v)"),
        POINT_COUNT,
    ]
    output_ports = [
        PortDef("annotated_image", "IMAGE", "The frame with its marks"),
        *request_ports("lsv"),
        *request_ports("gsv"),
        POINT_COUNT,
        _SKIP,
    ]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("min_num_prompt_points", "number", "Fewest points to score", 2, 1),
            ConfigField("use_lsv", "toggle", "Ask which mark to go to", True),
            ConfigField("use_gsv", "toggle", "Ask whether the view is worth exploring", True),
            ConfigField("mark_scale", "number", "Mark size factor", 1.0, 0.25, 8),
            BLACK_PIXEL_RATIO,
            ORIGINAL_BEHAVIOR,
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from .drawing import draw_marks

        frame, count = as_frame(inputs["rgb"]), int(inputs["num_candidates"])
        pixels = inputs["candidates_pix"]
        if len(pixels) != count or count > len(LETTERS):
            raise InputError(
                f"got {len(pixels)} 'candidates_pix' and 'num_candidates' {count}; "
                f"they must agree, and be at most {len(LETTERS)}."
            )
        skip = count < self.setting("min_num_prompt_points") or is_black(
            frame, self.setting("black_pixel_ratio")
        )
        scale = self.setting("mark_scale")
        if not self.setting("original_behavior"):
            scale *= frame.shape[1] / REFERENCE_WIDTH_PX
        marked = frame if skip else draw_marks(frame, pixels, scale)
        letters = list(LETTERS[:count]) if self.setting("use_lsv") and not skip else []
        yes_no = list(YES_NO) if self.setting("use_gsv") and not skip else []
        opening = _EXPLORING.format(question_text(inputs))
        return {
            "annotated_image": marked,
            **request(ctx, "lsv", marked, opening + _LOCAL, letters),
            **request(ctx, "gsv", frame, opening + _GLOBAL, yes_no),
            "num_candidates": 0 if skip else count,
            "skip": skip,
        }


class ScorePoints(BaseCanvasNode):
    node_type = "explore_eqa__frontier_post"
    display_name = "Score the prompt points"
    description = "Multiplies each point's local value by the view's global value."
    category = "skill"
    input_ports = [
        PortDef("lsv_probs", "ANY", "The probability of each mark; empty with 'use_lsv' off"),
        PortDef("gsv_probs", "ANY", "P(Yes) and P(No); empty with 'use_gsv' off"),
        POINT_COUNT,
        _SKIP,
    ]
    output_ports = [PortDef("frontier_scores", "ANY", "A score for each point"), POINT_COUNT, _SKIP]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        count = 0 if inputs["skip"] else int(inputs["num_candidates"])
        if count == 0:
            return {"frontier_scores": [], "num_candidates": 0, "skip": True}
        marks, worth = reply(ctx, "lsv", inputs, count), reply(ctx, "gsv", inputs, len(YES_NO))
        local = [p * count / 3 for p in marks] or [1 / count] * count
        overall = math.exp(worth[0] / 0.5) / 3 if worth else 1.0
        scores = [value * overall for value in local]
        return {"frontier_scores": scores, "num_candidates": count, "skip": False}
