"""A calibration's picture: success against steps used, beside stopping at a fixed step."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from ..errors import InputError
from ..files import write_atomically

_SIZE = (1400, 900)
_LEFT, _TOP, _RIGHT, _BOTTOM = 130, 150, 1340, 780
_INK, _GRID, _RULE, _BASELINES = "#222222", "#e4e4e4", "#0072b2", ("#e69f00", "#8c8c8c")
Point = tuple[float, float]


def write_plot(result: dict[str, Any], path: Path) -> None:
    file = io.BytesIO()
    _draw(result).save(file, "PNG")
    try:
        write_atomically(path, file.getvalue())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Use --plot.") from None


def _draw(result: dict[str, Any]) -> Image.Image:
    image = Image.new("RGB", _SIZE, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(24)
    most_steps = math.ceil(result["full_budget"]["steps"]["mean"])

    def at(steps: float, success: float) -> Point:
        return _LEFT + (_RIGHT - _LEFT) * steps / most_steps, _BOTTOM - (_BOTTOM - _TOP) * success

    for success in (0, 0.2, 0.4, 0.6, 0.8, 1):
        draw.line((at(0, success), at(most_steps, success)), _GRID, 2)
        draw.text((_LEFT - 14, at(0, success)[1]), f"{success:.0%}", _INK, font, "rm")
    for steps in range(0, most_steps + 1, math.ceil(most_steps / 12)):
        draw.line((at(steps, 0), at(steps, 1)), _GRID, 2)
        draw.text((at(steps, 0)[0], _BOTTOM + 14), str(steps), _INK, font, "mt")
    draw.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 60), "Mean steps used", _INK, font, "mt")
    test = result["test"]
    title = f"Success on {test['episodes']} episodes in {len(test['scenes'])} held-out scenes"
    draw.text((_LEFT, 30), title, _INK, ImageFont.load_default(32))

    fixed, curve = result["fixed_steps"], result["curve"]
    for n, (vote, colour) in enumerate(zip(fixed[0]["success"], _BASELINES, strict=False)):
        points = [at(row["steps"]["mean"], row["success"][vote]["mean"]) for row in fixed]
        # The votes often agree, so the line underneath is the wider one.
        _series(draw, points, colour, 2 if n else 6)
        draw.text((_LEFT + 600 + 350 * n, 90), f"Fixed step, {vote} vote", colour, font)
    points = [at(row["steps"]["mean"], row["success"]["mean"]) for row in curve]
    _series(draw, points, _RULE, 4)
    span = f"{curve[0]['error_rate']:g} to {curve[-1]['error_rate']:g}"
    draw.text((_LEFT, 90), f"Stop when confident, error rates {span}", _RULE, font)

    steps, success = result["steps"]["mean"], result["success"]
    low, high = (at(steps, bound) for bound in success["ci95"])
    draw.line((low, high), _RULE, 2)
    draw.circle(at(steps, success["mean"]), 13, None, _INK, 3)
    label = f"error rate {result['error_rate']:g}, 95% interval"
    corner = (min(max(low[0], _LEFT + 170), _RIGHT - 170), min(low[1] + 10, _BOTTOM - 34))
    draw.text(corner, label, _INK, font, "mt", stroke_width=3, stroke_fill="white")
    return image


def _series(draw: ImageDraw.ImageDraw, points: list[Point], colour: str, width: int) -> None:
    draw.line(points, colour, width, "curve")
    for point in points:
        draw.circle(point, width + 2, colour)
