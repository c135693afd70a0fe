"""Reads the nodes' inputs as people and other nodes give them, or says what is wrong."""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

from .._pretrained import read_image

# Of the images, texts, boxes or points in one call.
MOST = 1024


def read_texts(value: Any, where: str, separator: str | None = ",") -> tuple[str, ...]:
    """Read a list of texts, its JSON, or one text that `separator` divides."""
    if isinstance(value, str):
        if re.match(r'\s*\[\s*["\]]', value):
            value = _from_json(value, where)
        else:
            parts = value.split(separator) if separator else [value]
            value = [part for part in parts if part.strip()]
    texts = _items(value, where, "a list of texts, such as ['chair', 'bed']")
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"{where} has {text!r:.40} at {index}; each must be some text.")
    return tuple(text.strip() for text in texts)


def read_picture(value: Any, port: str) -> np.ndarray:
    """Read an RGB array, an image file in base64, or a view that holds one as `rgb_base64`."""
    from PIL import Image

    if isinstance(value, Mapping) and "rgb_base64" in value:
        value = value["rgb_base64"]
    if isinstance(value, Image.Image):
        value = np.asarray(value.convert("RGB"))
    if not isinstance(value, str):
        return read_image(value, port)
    try:
        # It may be a data URL.
        file = io.BytesIO(base64.b64decode(value.rpartition(",")[2]))
        return np.asarray(Image.open(file, formats=["PNG", "JPEG", "WEBP"]).convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError):
        raise InputError(
            f"Input '{port}' is the text {value!r:.40}, which is no PNG or JPEG in base64."
        ) from None


def read_pictures(value: Any, port: str) -> list[np.ndarray]:
    """Read a list of what `read_picture` takes, or one such."""
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 4:
        return [read_picture(v, port) for v in _items(list(value), f"Input '{port}'", "images")]
    return [read_picture(value, port)]


def read_boxes(value: Any) -> tuple[tuple[float, ...], ...]:
    """Read one box or a list of them, also as JSON."""
    where, wanted = "Input 'boxes'", "a list of [x1, y1, x2, y2] in pixels"
    boxes = _rows(_from_json(value, where), (4,), where, wanted)
    for box in (box for box in boxes if box[0] > box[2] or box[1] > box[3]):
        raise InputError(f"{where} has {list(box)}, which ends before it begins. Give {wanted}.")
    return boxes


def read_points(value: Any, size: tuple[int, ...]) -> tuple[tuple[tuple[float, ...], ...], ...]:
    """Read a list of objects, each a point or a list of points, as (x, y, is on the object)."""
    where = "Input 'points'"
    wanted = "for each object [x, y] in pixels, or a list of [x, y] and [x, y, 0] (not the object)"
    given = _items(_from_json(value, where), where, wanted)
    objects = []
    for each in [given] if given and np.isscalar(given[0]) else given:
        each = _items(each, where, wanted)
        points = [each] if not each or np.isscalar(each[0]) else each
        rows = [
            (*row, 1.0)[:3] for point in points for row in _rows([point], (2, 3), where, wanted)
        ]
        for x, y, label in rows:
            if not (0 <= x <= size[1] and 0 <= y <= size[0] and label in (0, 1)):
                raise InputError(
                    f"{where} has {[x, y, label]}, and the image is {size[1]} wide and {size[0]} "
                    f"high. Give {wanted}."
                )
        objects.append(tuple(rows))
    return tuple(objects)


def _from_json(value: Any, where: str) -> Any:
    try:
        return json.loads(value or "[]") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise InputError(f"{where} is the text {value!r:.40}, which is not JSON.") from None


def _items(value: Any, where: str, wanted: str) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        raise InputError(f"{where} is {value!r:.40}. Give {wanted}.")
    if len(value) > MOST:
        raise InputError(f"{where} has {len(value)} items; the most is {MOST}.")
    return list(value)


def _rows(
    value: Any, widths: tuple[int, ...], where: str, wanted: str
) -> tuple[tuple[float, ...], ...]:
    if not (items := _items(value, where, wanted)):
        return ()
    try:
        rows = np.array(items, float, ndmin=2)
    except (TypeError, ValueError, OverflowError):
        rows = np.zeros(0)
    if rows.ndim != 2 or rows.shape[1] not in widths or not np.isfinite(rows).all():
        raise InputError(f"{where} has {items!r:.60}. Give {wanted}.")
    return tuple(map(tuple, rows.tolist()))
