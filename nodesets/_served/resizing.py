"""Pillow's bilinear resizing, to the bit. Pillow's own takes longer than all else in a query."""

from __future__ import annotations

from functools import cache

import numpy as np

from agentcanvas_flows.nodes import InputError

from .._compiling import compiled

# Pillow's weights are whole numbers with so many bits after the point.
_BITS = 22


def resized(picture: np.ndarray, size: int) -> np.ndarray:
    """Return a square RGB picture of bytes at another size."""
    picture = np.require(picture, np.uint8, ["C", "W"])
    if picture.ndim != 3 or picture.shape[1:] != (len(picture), 3):
        raise InputError(f"A picture of LIBERO is square and RGB, but this is {picture.shape}.")
    height, width, _ = picture.shape
    # Pillow rounds between its two passes, and goes along the rows first.
    narrow = np.empty((height, size * 3), np.uint8)
    _along_rows(picture.reshape(height, width * 3), *_taps(width, size), narrow)
    result = np.empty((size, size * 3), np.uint8)
    _along_columns(narrow, *_taps(height, size), result)
    return result.reshape(size, size, 3)


@cache
def _taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each new pixel, the old ones that make it and their weights."""
    reach = max(old / new, 1.0)
    centres = (np.arange(new)[:, None] + 0.5) * (old / new)
    first = np.maximum((centres - reach + 0.5).astype(int), 0)
    places = first + np.arange(int(np.ceil(2 * reach)))
    weights = np.maximum(1 - abs((places - centres + 0.5) * (1 / reach)), 0) * (places < old)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.minimum(places, old - 1).astype(np.uint32), (weights * 2**_BITS + 0.5).astype(
        np.int32
    )


@compiled()
def _along_rows(old: np.ndarray, places: np.ndarray, weights: np.ndarray, new: np.ndarray) -> None:
    for y in range(len(old)):
        row, out = old[y], new[y]
        for x in range(len(places)):
            red = green = blue = 1 << (_BITS - 1)
            for tap in range(places.shape[1]):
                at, weight = 3 * np.int64(places[x, tap]), weights[x, tap]
                red += row[at] * weight
                green += row[at + 1] * weight
                blue += row[at + 2] * weight
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = red >> _BITS, green >> _BITS, blue >> _BITS


@compiled()
def _along_columns(
    old: np.ndarray, places: np.ndarray, weights: np.ndarray, new: np.ndarray
) -> None:
    sums = np.empty(old.shape[1], np.int32)
    for y in range(len(places)):
        sums[:] = 1 << (_BITS - 1)
        for tap in range(places.shape[1]):
            row, weight = old[places[y, tap]], weights[y, tap]
            for x in range(len(sums)):
                sums[x] += row[x] * weight
        for x in range(len(sums)):
            new[y, x] = sums[x] >> _BITS
