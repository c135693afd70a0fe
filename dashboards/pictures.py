"""Frames and paths as pictures."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from itertools import groupby
from urllib.parse import urlencode

import streamlit as st
from PIL import Image, ImageDraw

from agentcanvas_flows.runs.executions import Execution

from .text import plain

# A trajectoryViewer's layers, from the bottom up.
TRAJECTORY_COLOURS = {"map": "#b6bcc6", "gt_path": "#16a34a", "path": "#2563eb"}
_SIDE = 240
_WIDEST = 400
_MARGIN = 18
_MAX_POINTS = 2000


def picture_address(execution: Execution, path: str) -> str:
    """Return where a page can fetch a picture that the log names."""
    return f"canvas/picture?{urlencode({'execution': execution.id, 'path': path})}"


def show_picture(content: bytes, caption: str, height: int | None) -> None:
    """From bytes, since Streamlit would fetch a text as an address. None is as large as fits."""
    try:
        picture = Image.open(io.BytesIO(content))
        width, tall = picture.size
        # A browser would blur the cells of a small map.
        if picture.format == "PNG" and (scale := _WIDEST // max(width, tall)) > 1:
            file = io.BytesIO()
            picture.resize((width * scale, tall * scale), Image.Resampling.NEAREST).save(
                file, "PNG"
            )
            content = file.getvalue()
    except OSError:
        st.caption(f"{plain(caption)} is not a picture.")
        return
    widest, height = (3 * height, height) if height else (_WIDEST, _SIDE)
    st.image(content, plain(caption), width=max(1, min(widest, height * width // tall)))


class _Plan:
    """A square sheet that fits some points, drawn large and scaled down for smooth edges."""

    def __init__(self, points: Sequence[Sequence[float]]) -> None:
        xs, ys = zip(*(_finite(points) or [(0, 0)]), strict=True)
        self._span = max(max(xs) - min(xs), max(ys) - min(ys), 1.0)
        self._centre = ((max(xs) + min(xs)) / 2, (max(ys) + min(ys)) / 2)
        self._picture = Image.new("RGB", (2 * _SIDE, 2 * _SIDE), "#f3f4f6")
        self.pen = ImageDraw.Draw(self._picture)

    def pixels(self, points: Sequence[Sequence[float]]) -> list[tuple[float, float]]:
        scale, (across, down) = 2 * (_SIDE - 2 * _MARGIN) / self._span, self._centre
        thinned = _finite([*points[:: 1 + len(points) // _MAX_POINTS], *points[-1:]])
        return [(_SIDE + (x - across) * scale, _SIDE + (y - down) * scale) for x, y in thinned]

    def finished(self) -> Image.Image:
        self.pen.text((10, 2 * _SIDE - 28), f"{self._span:.1f} m across", "#4b5563", font_size=22)
        return self._picture.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)


def _finite(points: Sequence[Sequence[float]]) -> list[Sequence[float]]:
    return [p for p in points if all(isinstance(v, int | float) and math.isfinite(v) for v in p)]


def draw_path(track: Sequence[tuple[int, float, float]], step: int) -> Image.Image:
    """(step, x, z) from above, with x to the right; blue up to `step`, and grey after it."""
    # An agent that stands still adds nothing to the picture.
    track = [next(same) for _, same in groupby(track, lambda point: point[1:])]
    whole = [point[1:] for point in track]
    plan = _Plan(whole)
    walked = plan.pixels([point[1:] for point in track if point[0] <= step] or whole[:1])
    plan.pen.line(plan.pixels(whole), "#b6bcc6", 5)
    if walked:
        plan.pen.line(walked, "#2563eb", 5)
        plan.pen.circle(walked[0], 9, "white", "#2563eb", 3)
        plan.pen.circle(walked[-1], 9, "#dc2626")
    return plan.finished()


def draw_points(layers: Sequence[tuple[Sequence[Sequence[float]], str]]) -> Image.Image:
    """Layers of points in a plane, each with its colour."""
    plan = _Plan([point for points, _ in layers for point in points])
    for points, colour in layers:
        for pixel in plan.pixels(points):
            plan.pen.circle(pixel, 3, colour)
    return plan.finished()
