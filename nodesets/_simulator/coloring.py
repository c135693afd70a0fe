"""Colours the pixels that the rasteriser found faces for, at a cost that depends on the image.

Pixels go in batches, as faces do there: loops that only fetch take turns with loops that only
compute.
"""

from __future__ import annotations

import numpy as np

from .packing import PackedScene
from .raster import View, cross, dot, inlined, kernel, read, slopes, to_camera, triple, write

_BATCH = 64
# The rows of a batch's numbers. The corners come first.
_CORNER_S, _CORNER_T, _SLOPE, _TEXELS, _WEIGHTS, _S, _T, _NUMBERS = 9, 12, 15, 16, 17, 20, 21, 22
# The rows of its integers: the corners' colours, the mipmap level, and the four texels to blend.
_COLORS, _LEVEL, _LEVEL_COUNT, _START, _WIDTH, _HEIGHT, _TAPS, _RGB, _INTEGERS = (
    0, 3, 4, 5, 6, 7, 8, 12, 13,
)  # fmt: skip


@kernel
def color_pixels(
    scene: PackedScene, view: View, focal: float, seen: np.ndarray, rgb: np.ndarray
) -> None:
    """Fill `rgb` from the faces in `seen`."""
    vertices, faces, colors, uv = scene.vertices, scene.faces, scene.colors, scene.uv
    levels, texels, surface_levels = scene.levels, scene.texels, scene.surface_levels
    face_surface = scene.face_surface
    xs, ys = slopes(seen.shape[1], focal), slopes(seen.shape[0], focal)
    numbers, integers = np.ones((_NUMBERS, _BATCH)), np.zeros((_INTEGERS, _BATCH), np.int32)
    for v in range(seen.shape[0]):
        for left in range(0, seen.shape[1], _BATCH):
            size = min(_BATCH, seen.shape[1] - left)
            for n in range(size):
                face = np.uint32(max(seen[v, np.uint64(left + n)], 0))
                for corner in range(3):
                    vertex = np.uint32(faces[face, corner])
                    write(numbers, 3 * corner, n, triple(vertices, vertex))
                    numbers[_CORNER_S + corner, n] = uv[vertex, 0]
                    numbers[_CORNER_T + corner, n] = uv[vertex, 1]
                    integers[_COLORS + corner, n] = colors[vertex]
                surface = np.uint32(face_surface[face])
                integers[_LEVEL, n] = surface_levels[surface, 0]
                integers[_LEVEL_COUNT, n] = surface_levels[surface, 1]
                numbers[_SLOPE, n] = xs[np.uint64(left + n)]
            _interpolate(numbers, view, focal, ys[v])
            _choose_levels(numbers, integers, levels)
            _find_taps(numbers, integers)
            for n in range(size):
                for tap in range(_TAPS, _TAPS + 4):
                    integers[tap, n] = texels[np.uint32(integers[tap, n])]
            _blend(numbers, integers)
            for n in range(size):
                u = np.uint64(left + n)
                color = integers[_RGB, n] if seen[v, u] >= 0 else 0
                rgb[v, u, 0], rgb[v, u, 1], rgb[v, u, 2] = color, color >> 8, color >> 16


@inlined
def _interpolate(numbers: np.ndarray, view: View, focal: float, slope_y: float) -> None:
    """The corners' weights, the place in the texture, and the share of it that a pixel covers."""
    for n in range(_BATCH):
        a, b = to_camera(read(numbers, 0, n), view), to_camera(read(numbers, 3, n), view)
        c = to_camera(read(numbers, 6, n), view)
        ray, bc = (numbers[_SLOPE, n], slope_y, 1.0), cross(b, c)
        wa, wb, wc = dot(ray, bc), dot(ray, cross(c, a)), dot(ray, cross(a, b))
        inverse = 1 / (wa + wb + wc)
        weights = (wa * inverse, wb * inverse, wc * inverse)
        s, t = read(numbers, _CORNER_S, n), read(numbers, _CORNER_T, n)
        area = (s[1] - s[0]) * (t[2] - t[0]) - (t[1] - t[0]) * (s[2] - s[0])
        scale = dot(a, bc) * inverse * (1 / focal)
        write(numbers, _WEIGHTS, n, weights)
        numbers[_TEXELS, n] = -abs(area) * scale * scale * inverse
        numbers[_S, n], numbers[_T, n] = dot(weights, s), dot(weights, t)


@inlined
def _choose_levels(numbers: np.ndarray, integers: np.ndarray, levels: np.ndarray) -> None:
    for n in range(_BATCH):
        level = integers[_LEVEL, n]
        last, at = level + integers[_LEVEL_COUNT, n] - 1, np.uint32(level)
        texels_per_pixel = numbers[_TEXELS, n] * (levels[at, 1] * levels[at, 2])
        while texels_per_pixel > 2 and level < last:
            level, texels_per_pixel = level + 1, texels_per_pixel / 4
        write(integers, _START, n, triple(levels, level))


@inlined
def _find_taps(numbers: np.ndarray, integers: np.ndarray) -> None:
    """The four texels around each place in a repeating texture. The place becomes its fractions."""
    for n in range(_BATCH):
        start, width, height = read(integers, _START, n)
        x0, x1, numbers[_S, n] = _neighbours(numbers[_S, n], width)
        y0, y1, numbers[_T, n] = _neighbours(numbers[_T, n], height)
        upper, lower = start + y0 * width, start + y1 * width
        integers[_TAPS, n], integers[_TAPS + 1, n] = np.int32(upper + x0), np.int32(upper + x1)
        integers[_TAPS + 2, n], integers[_TAPS + 3, n] = np.int32(lower + x0), np.int32(lower + x1)


@kernel
def _neighbours(place: float, size: int) -> tuple[float, float, float]:
    share = place - np.floor(place)
    # A pixel without a face has no number here, and must still read inside the texture.
    exact = (share if share >= 0 else 0.0) * size + 0.5
    after = np.floor(exact)
    return after - 1 if after > 0 else size - 1.0, after if after < size else 0.0, exact - after


@inlined
def _blend(numbers: np.ndarray, integers: np.ndarray) -> None:
    for n in range(_BATCH):
        fx, fy, textured = numbers[_S, n], numbers[_T, n], integers[_LEVEL_COUNT, n] > 0
        shares = ((1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy)
        taps = (*read(integers, _TAPS, n), integers[_TAPS + 3, n])
        tints, weights = read(integers, _COLORS, n), read(numbers, _WEIGHTS, n)
        red = _band(0, taps, shares, tints, weights, textured)
        green = _band(8, taps, shares, tints, weights, textured)
        blue = _band(16, taps, shares, tints, weights, textured)
        integers[_RGB, n] = red | green << 8 | blue << 16


@inlined
def _band(
    shift: int,
    taps: tuple[int, ...],
    shares: tuple[float, ...],
    tints: tuple[int, ...],
    weights: tuple[float, float, float],
    textured: bool,
) -> np.int32:
    texel = shares[0] * _byte(taps[0], shift) + shares[1] * _byte(taps[1], shift)
    texel = texel + shares[2] * _byte(taps[2], shift) + shares[3] * _byte(taps[3], shift)
    tint = dot(weights, (_byte(tints[0], shift), _byte(tints[1], shift), _byte(tints[2], shift)))
    return np.int32(tint * (texel / 255 if textured else 1.0) + 0.5)


@kernel
def _byte(packed: int, shift: int) -> float:
    return np.float64(np.int32(packed >> shift & 255))
