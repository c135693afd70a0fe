"""Nodes that show an episode: a composed frame each step, and a GIF at the end."""

from __future__ import annotations

from typing import Any

import numpy as np

from agentcanvas_flows.nodes import BaseCanvasNode, Context, PortDef

from ..._eqa import LETTERS, as_frame
from .answering import CHOICES, PRED_PROBS, QUESTION, REL_PROBS
from .exchange import CONTAINER, choice_texts, question_text
from .votes import was_scored, weighted_scores


class ComposeView(BaseCanvasNode):
    node_type = "explore_eqa__compose_view"
    display_name = "Compose the view"
    description = "Puts the marked frame beside the map, over the scores, and keeps it for the GIF."
    category = "skill"
    input_ports = [
        PortDef("rgb", "IMAGE", "The frame with its marks"),
        PortDef("map_image", "IMAGE", "From next_pose, with 'draw_map' on"),
        QUESTION,
        CHOICES,
        PRED_PROBS,
        REL_PROBS,
    ]
    output_ports = [
        PortDef("view", "IMAGE", "This step's frame of the animation"),
        PortDef("answer_probs", "METRICS", "This step's probabilities by option, for a viewer"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from .drawing import Caption, compose, to_palette

        pred, rel, choices = list(inputs["pred_probs"]), inputs["rel_probs"], choice_texts(inputs)
        scored = was_scored(pred, rel)
        if ctx.vote is None:
            ctx.vote = [0.0] * len(LETTERS)
        if scored:
            ctx.vote = np.maximum(ctx.vote, weighted_scores([pred], [rel])).tolist()
        question = question_text(inputs)
        caption = Caption(ctx.step, question, choices, pred if scored else None, rel[0], ctx.vote)
        view = compose(as_frame(inputs["rgb"]), as_frame(inputs["map_image"]), caption)
        if ctx.episode_dir is not None:
            ctx.containers[CONTAINER].write("frames", to_palette(view))
        labels = [f"{letter}. {text}" for letter, text in zip(LETTERS, choices, strict=True)]
        shown = dict(zip(labels, pred, strict=True))
        return {"view": view, "answer_probs": {**shown, "confident": rel[0]}}


class SaveAnimation(BaseCanvasNode):
    node_type = "explore_eqa__save_animation"
    display_name = "Save the animation"
    description = "Writes the composed views to animation.gif in the episode's folder."
    category = "skill"
    input_ports = [PortDef("trigger", "ANY", "Wire final_stop: a failed episode is saved too")]
    output_ports = [PortDef("path", "TEXT", "Sent only when a file was written")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from .drawing import save_gif

        frames = ctx.containers[CONTAINER].read("frames")
        if not frames or ctx.episode_dir is None:
            return {}
        path = ctx.episode_dir / "animation.gif"
        path.parent.mkdir(parents=True, exist_ok=True)
        save_gif(frames, path)
        return {"path": str(path)}
