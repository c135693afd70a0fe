"""Nodes that find the object in a frame. They have the same ports, so any replaces any other.

The one that uses a detector is in the nodeset `frontier_detector`, whose model the lanes share.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    DynamicFireListNode,
    FireList,
    FireSpec,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
    get_llm_config,
    image_to_base64,
    suggest,
    vlm_complete,
)

from .values import IS_NEW_VIEW, MASK

RECOGNISER_INPUTS = [
    PortDef("rgb", "IMAGE", "The colour frame"),
    PortDef("category", "TEXT", "What to find, such as tv_monitor"),
    IS_NEW_VIEW,
]
# The rim of a box is mostly what lies around the object.
_RIM = 0.15
_BOX_SIDE = 1000


def mask_of_boxes(boxes: Iterable[Sequence[float]], size: Sequence[int]) -> np.ndarray | None:
    """Return the middles of boxes, each [x1, y1, x2, y2] in pixels, as a mask of that size."""
    mask = np.zeros(size, bool)
    for x1, y1, x2, y2 in boxes:
        across, down = _RIM * (x2 - x1), _RIM * (y2 - y1)
        mask[round(y1 + down) : round(y2 - down), round(x1 + across) : round(x2 - across)] = True
    return mask if mask.any() else None


class RecogniseBySemanticFrame(DynamicFireListNode):
    node_type = "frontier_agent__recognise_semantic"
    display_name = "Recognise: semantic frame"
    description = "Reads the object's pixels from the env's semantic frame, which is ground truth."
    category = "perception"
    input_ports = RECOGNISER_INPUTS
    output_ports = [replace(MASK, ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> FireList:
        # It asks the env itself, so that a graph with another recogniser holds no ground truth.
        self.wanted = inputs["category"]
        return FireList([FireSpec("env_objnav__observe_semantic", {"trigger": True})])

    def aggregate(self, child_results: list[dict[str, Any]]) -> dict[str, Any]:
        [seen] = child_results
        names = list(seen["semantic_categories"])
        if self.wanted not in names:
            raise InputError(
                f"the semantic frame has no category {self.wanted!r}.{suggest(self.wanted, names)}"
            )
        mask = seen["semantic"] == names.index(self.wanted)
        return {"mask": mask if mask.any() else None}


_Coordinate = Annotated[float, Field(ge=0, le=_BOX_SIDE)]


class Box(BaseModel):
    left: _Coordinate
    top: _Coordinate
    right: _Coordinate
    bottom: _Coordinate


class Sighting(BaseModel):
    box: Box | None


class RecogniseByVlm(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__recognise_vlm"
    display_name = "Recognise: VLM"
    description = "Asks a vision-language model for the object's box, in each new view."
    category = "perception"
    input_ports = RECOGNISER_INPUTS
    output_ports = [MASK]
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("profile", "text", "LLM profile, or the active one", "")]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if not inputs["is_new_view"]:
            return {"mask": None}
        prompt = (
            f"Is there a {inputs['category'].replace('_', ' ')} in the picture? If so, give the "
            f"box of the nearest one. The picture's top left corner is at 0, 0, and its bottom "
            f"right corner at {_BOX_SIDE}, {_BOX_SIDE}. If you are not sure, the box is null."
        )
        model, frame = get_llm_config(self.setting("profile")), inputs["rgb"]
        seen = await vlm_complete(
            model, prompt, [image_to_base64(frame)], temperature=0, schema=Sighting
        )
        if (box := seen.box) is None:
            return {"mask": None}
        height, width = frame.shape[:2]
        corners = np.array([box.left, box.top, box.right, box.bottom]) / _BOX_SIDE
        return {"mask": mask_of_boxes([corners * (width, height, width, height)], (height, width))}
