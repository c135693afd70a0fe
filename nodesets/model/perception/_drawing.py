"""Draws what a model found, for the Episode page and the canvas."""

from __future__ import annotations

import zlib

import numpy as np

from ._model import Answer, Question

_COLOURS = [(255, 190, 0), (0, 200, 255), (255, 90, 160), (90, 230, 90), (190, 140, 255)]
_COLOURS += [(255, 120, 50), (60, 230, 200), (240, 240, 110)]
# From far to near.
_DEPTH_COLOURS = np.array([(10, 10, 50), (110, 30, 120), (230, 90, 60), (255, 245, 170)])
_MOST_BOXES = 30


def draw_boxes(image: np.ndarray, found: Answer) -> np.ndarray:
    """Return the image with the best boxes on it, each with its label and score."""
    from PIL import Image, ImageDraw, ImageFont

    picture = Image.fromarray(image)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(10, max(picture.size) // 40))
    best = list(zip(found.values.tolist(), found.labels, found.scores, strict=True))[:_MOST_BOXES]
    for box, label, score in reversed(best):
        colour = _COLOURS[zlib.crc32(label.encode()) % len(_COLOURS)]
        pen.rectangle(box, outline=colour, width=max(1, max(picture.size) // 250))
        text = f"{' '.join(label.split())[:40]} {score:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        x, y = max(0, min(box[0], picture.width - width - 4)), max(0, box[1] - height - 2)
        pen.rectangle((x, y, x + width + 4, y + height + 2), fill=colour)
        pen.text((x + 2, y), text, "black", font)
    return np.array(picture)


def draw_masks(image: np.ndarray, asked: Question, masks: np.ndarray) -> np.ndarray:
    """Return the image with each mask tinted, and the boxes and points that asked for them."""
    from PIL import Image, ImageDraw

    tinted = image.copy()
    for index, mask in enumerate(masks):
        tinted[mask] = (tinted[mask] + np.array(_COLOURS[index % len(_COLOURS)])) // 2
    picture = Image.fromarray(tinted)
    pen, radius = ImageDraw.Draw(picture), max(2, max(picture.size) // 120)
    for index, box in enumerate(asked.boxes):
        pen.rectangle(box, outline=_COLOURS[index % len(_COLOURS)])
    for x, y, is_on in (point for points in asked.points for point in points):
        pen.circle((x, y), radius, "lime" if is_on else "red", "black")
    return np.array(picture)


def draw_depth(depth: np.ndarray, is_metric: bool) -> np.ndarray:
    """Return a map in which near is bright, with its range written on it."""
    from PIL import Image, ImageDraw, ImageFont

    low, high = float(depth.min()), float(depth.max())
    levels = (depth - low) / ((high - low) or 1)
    stops = np.linspace(0, 1, len(_DEPTH_COLOURS))
    planes = [np.interp(1 - levels if is_metric else levels, stops, c) for c in _DEPTH_COLOURS.T]
    picture = Image.fromarray(np.stack(planes, -1).astype(np.uint8))
    text = f"{low:.2f} m (bright) to {high:.2f} m" if is_metric else "relative: bright is near"
    font = ImageFont.load_default(max(10, max(picture.size) // 40))
    ImageDraw.Draw(picture).text((3, 2), text, "white", font, stroke_width=1, stroke_fill="black")
    return np.array(picture)
