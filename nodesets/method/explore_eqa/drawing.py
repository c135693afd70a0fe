"""The marks that the model sees, and the frames of an episode's animation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..._eqa import LETTERS

_VIEW_PX, _MAP_PX, _CAPTION_PX = (480, 360), 360, 112
_BACKGROUND, _TRACK, _TEXT, _DIM = (30, 33, 40), (58, 63, 75), (240, 240, 236), (165, 171, 184)
_NOW, _VOTE = (90, 150, 245), (255, 160, 50)
_FRAME_MS, _LAST_FRAME_MS = 1200, 3500


@dataclass(frozen=True)
class Caption:
    """What is written under a frame. `pred` is None when the frame was black."""

    step: int
    question: str
    choices: Sequence[str]
    pred: Sequence[float] | None
    relevance: float
    vote: Sequence[float]


def draw_marks(frame: np.ndarray, pixels: Sequence[Sequence[float]], scale: float) -> np.ndarray:
    """A copy of the frame with a lettered disc on each pixel; at scale 1 its radius is 18 px."""
    image = Image.fromarray(frame).copy()
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(30 * scale, 4))
    for letter, (u, v) in zip(LETTERS, pixels, strict=False):
        centre = (float(u), float(v))
        draw.circle(centre, 18 * scale, (200, 200, 200), "black", max(1, round(3 * scale)))
        draw.text(centre, letter, "black", font, "mm")
    return np.array(image)


def compose(view: np.ndarray, top_down: np.ndarray, caption: Caption) -> np.ndarray:
    """The view beside the map, over the question and two bars for each option."""
    width, top = _VIEW_PX[0] + _MAP_PX, _VIEW_PX[1]
    image = Image.new("RGB", (width, top + _CAPTION_PX), _BACKGROUND)
    _paste_within(image, view, 0, _VIEW_PX)
    _paste_within(image, top_down, _VIEW_PX[0], (_MAP_PX, top))
    draw = ImageDraw.Draw(image)
    _write(draw, (14, top + 10), caption.question, _TEXT, 19, width - 110)
    _write(draw, (width - 80, top + 13), f"step {caption.step}", _DIM, 15, 76)
    this_view = f"this view ({caption.relevance:.0%} confident)" if caption.pred else "black frame"
    _write(draw, (14, top + 64), this_view, _NOW, 14, 190)
    _write(draw, (14, top + 85), "weighted vote so far", _VOTE, 14, 190)
    for n, choice in enumerate(caption.choices):
        left = 210 + 156 * n
        leads = 0 < caption.vote[n] == max(caption.vote)
        _write(
            draw, (left, top + 42), f"{LETTERS[n]}. {choice}", _VOTE if leads else _TEXT, 15, 146
        )
        bars = ((66, caption.pred[n] if caption.pred else 0, _NOW), (87, caption.vote[n], _VOTE))
        for y, share, colour in bars:
            draw.rectangle((left, top + y, left + 140, top + y + 12), _TRACK)
            draw.rectangle((left, top + y, left + round(140 * share), top + y + 12), colour)
    return np.array(image)


def to_palette(frame: np.ndarray) -> Image.Image:
    """A GIF frame. The octree keeps small patches of colour, such as the agent's arrow."""
    return Image.fromarray(frame).quantize(256, Image.Quantize.FASTOCTREE)


def save_gif(frames: list[Image.Image], path: Path) -> None:
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _paste_within(page: Image.Image, picture: np.ndarray, left: int, box: tuple[int, int]) -> None:
    scale = min(box[0] / picture.shape[1], box[1] / picture.shape[0])
    size = (max(1, round(picture.shape[1] * scale)), max(1, round(picture.shape[0] * scale)))
    fitted = Image.fromarray(picture).resize(size, Image.Resampling.LANCZOS)
    page.paste(fitted, (left + (box[0] - size[0]) // 2, (box[1] - size[1]) // 2))


def _write(
    draw: ImageDraw.ImageDraw,
    corner: tuple[int, int],
    text: str,
    colour: tuple[int, int, int],
    size_px: int,
    width_px: int,
) -> None:
    font = ImageFont.load_default(size_px)
    text = " ".join(text.split())[:200]
    while draw.textlength(text, font) > width_px:
        text = text[:-4] + "..."
    draw.text(corner, text, colour, font)
