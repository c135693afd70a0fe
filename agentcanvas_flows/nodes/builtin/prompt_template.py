"""Filling an llmCall's template, in one pass so that braces in the values stay text."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any

from ...errors import InputError, suggest
from ..context import Context

_WORD = re.compile(r"\{(\w+)\}")
_NOT_TEXT = ("prompt", "system_prompt", "rgb", "image_labels", "pose")
_POSE_WORDS = ("pos", "position", "heading")


def fill_template(
    template: str, inputs: dict[str, Any], ports: Collection[str], ctx: Context, node_id: str
) -> str:
    def replace(match: re.Match[str]) -> str:
        word = match.group(1)
        if word not in _NOT_TEXT and inputs.get(word) is not None:
            return str(inputs[word])
        if word == "step":
            return str(ctx.step)
        if word in _POSE_WORDS and inputs.get("pose"):
            return _pose_text(word, inputs["pose"])
        known = word in ports or word in inputs or word in _POSE_WORDS
        try:
            value = None if ctx.graph_state is None else ctx.graph_state.read(word)
            known = known or ctx.graph_state is not None
        except KeyError:
            value = None
        if value is not None:
            return "\n".join(map(str, value)) if isinstance(value, list) else str(value)
        # A wire may end at a port that the node does not declare.
        if known or word in ctx._executor.wired_inputs(node_id):
            return f"(no {word})"
        hint = suggest(word, [*ports, "step", *_POSE_WORDS])
        raise InputError(
            f"the template's {{{word}}} is not an input of this node, a state in graph_state, or "
            f"a word for the step or the pose.{hint}"
        )

    return _WORD.sub(replace, template)


def _pose_text(word: str, pose: dict[str, Any]) -> str:
    if word != "heading":
        return ", ".join(f"{axis:.2f}" for axis in pose["position"])
    x, y, z, w = pose["orientation"]
    yaw_rad = math.atan2(2 * (w * y + x * z), 1 - 2 * (y * y + z * z))
    return f"{math.degrees(yaw_rad) % 360:.1f}"
