"""Putting what the recogniser saw on the map."""

from __future__ import annotations

from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
)

from .values import CELL_M, CLOUD, LEADS, MASK, PLACE, TARGET, Cloud, no_places, position_of

_FLOOR_M = 0.1


class Locate(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__locate"
    display_name = "Locate the object"
    description = "Remembers the places of the recognised pixels."
    category = "perception"
    input_ports = [MASK, CLOUD, PLACE]
    output_ports = [TARGET, LEADS]
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("depth_m", "number", "Depth of an object (m)", 0.5, 0, 5)]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if ctx.target is None:
            ctx.target, ctx.leads = no_places(), no_places()
        if inputs["mask"] is not None:
            cloud = inputs["cloud"]
            is_object = _sample(inputs["mask"], cloud) & (cloud["points"][:, 2] > _FLOOR_M)
            near = cloud["points"][is_object & ~cloud["is_far"], :2]
            far = cloud["points"][is_object & cloud["is_far"], :2]
            if len(near):
                # A box also holds much of what is behind the object, and some of what hides it.
                ranges_m = np.hypot(*(near - position_of(inputs["place"])).T)
                front_m = np.percentile(ranges_m, 25, method="lower")
                front = near[np.abs(ranges_m - front_m) <= self.setting("depth_m")]
                ctx.target = _cell_centres(np.vstack([ctx.target, front]))
            elif len(far):
                # It is beyond the depth's range, so only its direction is known.
                ctx.leads = np.vstack([ctx.leads, far[len(far) // 2]])
        return {"target": ctx.target, "leads": ctx.leads}


def _sample(value: Any, cloud: Cloud) -> np.ndarray:
    """Return which points of the cloud lie inside the mask, and not on its outline.

    A pixel of the outline may have the depth of what lies beside the object.
    """
    mask = np.asarray(value)
    if mask.ndim != 2 or not mask.size or mask.dtype != bool:
        raise InputError(
            f"input 'mask' has the shape {mask.shape} and the type {mask.dtype}. A recogniser "
            "gives height x width booleans that cover the colour frame, or None."
        )
    inside = np.zeros_like(mask)
    inside[1:-1, 1:-1] = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
    # A point outside the colour frame reads its border, which is false.
    rows, columns = (
        (shares * size).astype(np.int32).clip(0, size - 1)
        for shares, size in zip(cloud["pixels"].T, mask.shape, strict=True)
    )
    return (inside & mask).take(rows * mask.shape[1] + columns)


def _cell_centres(places: np.ndarray) -> np.ndarray:
    """Return the centre of each cell that holds a place, once."""
    cells = np.unique(np.floor(places / CELL_M) @ (1, 1j))
    return (np.stack([cells.real, cells.imag], 1) + 0.5) * CELL_M
