"""The map as a picture."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from agentcanvas_flows.nodes import BaseCanvasNode, Context

from .values import (
    FRONTIERS,
    MAP,
    PLACE,
    ROUTE,
    TARGET,
    WALL,
    in_cells,
    position_of,
    read_places,
)

_BUMP, _TARGET, _FRONTIER, _PATH, _ROUTE, _AGENT = range(WALL + 1, WALL + 7)
# By a cell's value, and then the above. They are the colours of ExploreEQA's map.
_PALETTE = bytes(
    [
        *(30, 33, 40),
        *(244, 244, 240),
        *(176, 182, 192),
        *(88, 94, 108),
        *(0, 0, 0),
        *(255, 140, 20),
        *(0, 170, 90),
        *(30, 100, 230),
        *(150, 60, 220),
        *(225, 35, 50),
    ]
)


class DrawMap(BaseCanvasNode):
    node_type = "frontier_agent__draw"
    display_name = "Show the map"
    description = "Logs the map as a picture, for the Live and Episode pages. Nothing needs it."
    category = "output"
    input_ports = [MAP, PLACE, FRONTIERS, TARGET, ROUTE]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        floor, place = inputs["map"], inputs["place"]
        here = position_of(place)
        ctx.path = np.vstack([here if ctx.path is None else ctx.path, here])

        def pixels(places: np.ndarray) -> list[float]:
            """A pixel is a cell, and the start's heading points up."""
            return (floor["cells"].shape - in_cells(floor, places))[:, ::-1].ravel().tolist()

        colours = floor["cells"].copy()
        colours[floor["bumps"] > 0] = _BUMP
        image = Image.fromarray(colours).transpose(Image.Transpose.ROTATE_180)
        image.putpalette(_PALETTE)
        draw = ImageDraw.Draw(image)
        draw.point(pixels(read_places(inputs, "target")), _TARGET)
        for centre in np.reshape(pixels(read_places(inputs, "frontiers")), (-1, 2)).tolist():
            draw.circle(centre, 2, _FRONTIER)
        draw.line(pixels(ctx.path), _PATH)
        draw.line(pixels(np.vstack([here, read_places(inputs, "route")])), _ROUTE)
        corners = place["heading_rad"] + np.array([0, 2.4, math.pi, -2.4])
        arrow = np.stack([np.cos(corners), np.sin(corners)], 1) * [[0.35], [0.25], [0.07], [0.25]]
        draw.polygon(pixels(here + arrow), _AGENT)
        ctx.log("map", image)
        return {}
