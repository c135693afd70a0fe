"""Colours the pixels that the rasteriser found faces for, at a cost that depends on the image.

Pixels go in batches, as faces do there: loops that only fetch take turns with loops that only
compute.
"""

from __future__ import annotations

import numpy as np

from .interface import Wrap
from .packing import BLENDED, BLOCKY, PackedScene
from .raster import View, cross, dot, inlined, kernel, read, slopes, to_camera, triple, write

_BATCH = 64
# The rows of a batch's numbers. The corners come first.
_CORNER_S, _CORNER_T, _SLOPE, _TEXELS, _WEIGHTS, _S, _T = 9, 12, 15, 16, 17, 20, 21
# How s and t change to the next pixel across and down, the coarser level's share, the fractions
# between texels, and the colours read from the two levels.
_CHANGES, _COARSER, _FRACTIONS, _TEXEL, _COARSE_TEXEL, _NUMBERS = 22, 26, 27, 29, 32, 35
# The rows of its integers: the corners' colours, the mipmap level, and the four texels to blend.
_COLORS, _LEVEL, _LEVEL_COUNT, _SAMPLING, _START, _WIDTH, _HEIGHT, _TAPS, _RGB, _INTEGERS = (
    0, 3, 4, 5, 6, 7, 8, 9, 13, 14,
)  # fmt: skip
_REPEAT, _CLAMP, _MIRROR = int(Wrap.REPEAT), int(Wrap.CLAMP), int(Wrap.MIRROR)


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
                write(integers, _LEVEL, n, triple(surface_levels, np.uint32(face_surface[face])))
                numbers[_SLOPE, n] = xs[np.uint64(left + n)]
            _interpolate(numbers, view, focal, ys[v])
            blends = _choose_levels(numbers, integers, levels)
            for coarser in range(1 + blends):
                _read_level(numbers, integers, levels, texels, size, coarser)
            _tint(numbers, integers)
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
        ray, bc, ca, ab = (numbers[_SLOPE, n], slope_y, 1.0), cross(b, c), cross(c, a), cross(a, b)
        wa, wb, wc = dot(ray, bc), dot(ray, ca), dot(ray, ab)
        inverse = 1 / (wa + wb + wc)
        weights = (wa * inverse, wb * inverse, wc * inverse)
        s, t = read(numbers, _CORNER_S, n), read(numbers, _CORNER_T, n)
        area = (s[1] - s[0]) * (t[2] - t[0]) - (t[1] - t[0]) * (s[2] - s[0])
        scale = dot(a, bc) * inverse * (1 / focal)
        write(numbers, _WEIGHTS, n, weights)
        numbers[_TEXELS, n] = -abs(area) * scale * scale * inverse
        here_s, here_t, pixel = dot(weights, s), dot(weights, t), inverse * (1 / focal)
        numbers[_S, n], numbers[_T, n] = here_s, here_t
        to_s = (s[0] - here_s, s[1] - here_s, s[2] - here_s)
        to_t = (t[0] - here_t, t[1] - here_t, t[2] - here_t)
        across, down = (bc[0], ca[0], ab[0]), (bc[1], ca[1], ab[1])
        numbers[_CHANGES, n] = dot(across, to_s) * pixel
        numbers[_CHANGES + 1, n] = dot(across, to_t) * pixel
        numbers[_CHANGES + 2, n] = dot(down, to_s) * pixel
        numbers[_CHANGES + 3, n] = dot(down, to_t) * pixel


@inlined
def _choose_levels(numbers: np.ndarray, integers: np.ndarray, levels: np.ndarray) -> bool:
    """Each pixel's level, and the share of the next coarser one. Whether any has such a share."""
    _look_up_levels(numbers, integers, levels, 0)
    blends = 0
    for n in range(_BATCH):
        level, count, sampling = read(integers, _LEVEL, n)
        width, height = np.float64(integers[_WIDTH, n]), np.float64(integers[_HEIGHT, n])
        s_across, t_across = numbers[_CHANGES, n] * width, numbers[_CHANGES + 1, n] * height
        s_down, t_down = numbers[_CHANGES + 2, n] * width, numbers[_CHANGES + 3, n] * height
        across, down = s_across * s_across + t_across * t_across, s_down * s_down + t_down * t_down
        # The texels in a pixel: in a square on its longer side, or else in its area.
        is_blended, in_area = sampling & BLENDED != 0, numbers[_TEXELS, n] * (width * height)
        covered = (across if across > down else down) if is_blended else in_area
        # It lies above 2 ** power, and each level has a quarter of the texels of the one before.
        bits = np.float64(covered if covered > 1 else 1.0).view(np.int64)
        power = ((bits - 1) >> 52) - 1023
        steps = max(min((power + (not is_blended)) >> 1, count - 1), 0)
        left = np.int64(bits - (steps << 53)).view(np.float64)
        is_between = is_blended & (covered > 1) & (steps < count - 1)
        integers[_LEVEL, n], numbers[_COARSER, n] = (
            level + steps,
            _log4(left) if is_between else 0.0,
        )
        integers[_SAMPLING, n] = sampling & ~(BLOCKY * (covered > 1))
        blends |= is_between
    return blends != 0


@inlined
def _look_up_levels(
    numbers: np.ndarray, integers: np.ndarray, levels: np.ndarray, coarser: int
) -> None:
    for n in range(_BATCH):
        level = integers[_LEVEL, n] + (coarser and numbers[_COARSER, n] > 0)
        write(integers, _START, n, triple(levels, level))


@kernel
def _log4(x: float) -> float:
    """For 1 to 4, within 0.02, in a fraction of a logarithm's time."""
    return (x - 1) / (x + 1) * (1.41 + 0.0642 * x)


@inlined
def _read_level(
    numbers: np.ndarray,
    integers: np.ndarray,
    levels: np.ndarray,
    texels: np.ndarray,
    size: int,
    coarser: int,
) -> None:
    """Each pixel's colour in its level or, if `coarser` is 1, in the next."""
    _look_up_levels(numbers, integers, levels, coarser)
    _find_taps(numbers, integers)
    for n in range(size):
        for tap in range(_TAPS, _TAPS + 4):
            integers[tap, n] = texels[np.uint32(integers[tap, n])]
    if coarser:
        _blend_taps(numbers, integers, _COARSE_TEXEL)
    else:
        _blend_taps(numbers, integers, _TEXEL)


@inlined
def _find_taps(numbers: np.ndarray, integers: np.ndarray) -> None:
    """The four texels around each place in a texture, and the place's fractions between them."""
    for n in range(_BATCH):
        (start, width, height), sampling = read(integers, _START, n), integers[_SAMPLING, n]
        blocky = sampling & BLOCKY != 0
        x0, x1, fx = _neighbours(numbers[_S, n], width, sampling & 3, blocky)
        y0, y1, fy = _neighbours(numbers[_T, n], height, sampling >> 2 & 3, blocky)
        numbers[_FRACTIONS, n], numbers[_FRACTIONS + 1, n] = fx, fy
        upper, lower = start + y0 * width, start + y1 * width
        integers[_TAPS, n], integers[_TAPS + 1, n] = np.int32(upper + x0), np.int32(upper + x1)
        integers[_TAPS + 2, n], integers[_TAPS + 3, n] = np.int32(lower + x0), np.int32(lower + x1)


@kernel
def _neighbours(place: float, size: int, wrap: int, blocky: bool) -> tuple[float, float, float]:
    mirrored = abs(place - 2 * np.floor(place / 2 + 0.5))
    share = place if wrap == _CLAMP else mirrored if wrap == _MIRROR else place - np.floor(place)
    # A pixel without a face has no number here, and must still read inside the texture.
    share = share if share >= 0 else 0.0
    exact = (share if share <= 1 else 1.0) * size + 0.5
    after, last = np.floor(exact), size - 1.0
    before_first, after_last = (last, 0.0) if wrap == _REPEAT else (0.0, last)
    fraction = np.floor(exact - after + 0.5) if blocky else exact - after
    return after - 1 if after > 0 else before_first, after if after < size else after_last, fraction


@inlined
def _blend_taps(numbers: np.ndarray, integers: np.ndarray, row: int) -> None:
    for n in range(_BATCH):
        fx, fy = numbers[_FRACTIONS, n], numbers[_FRACTIONS + 1, n]
        shares = ((1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy)
        taps = (*read(integers, _TAPS, n), integers[_TAPS + 3, n])
        bands = _band(0, taps, shares), _band(8, taps, shares), _band(16, taps, shares)
        write(numbers, row, n, bands)


@inlined
def _band(shift: int, taps: tuple[int, ...], shares: tuple[float, ...]) -> float:
    upper = shares[0] * _byte(taps[0], shift) + shares[1] * _byte(taps[1], shift)
    return upper + shares[2] * _byte(taps[2], shift) + shares[3] * _byte(taps[3], shift)


@inlined
def _tint(numbers: np.ndarray, integers: np.ndarray) -> None:
    """The pixel's colour is that of its corners, times the texture's."""
    for n in range(_BATCH):
        red, green = _tinted(numbers, integers, n, 0), _tinted(numbers, integers, n, 1)
        integers[_RGB, n] = red | green << 8 | _tinted(numbers, integers, n, 2) << 16


@inlined
def _tinted(numbers: np.ndarray, integers: np.ndarray, n: int, band: int) -> np.int32:
    fine, coarse = numbers[_TEXEL + band, n], numbers[_COARSE_TEXEL + band, n]
    texel, (a, b, c) = fine + (coarse - fine) * numbers[_COARSER, n], read(integers, _COLORS, n)
    corners = _byte(a, 8 * band), _byte(b, 8 * band), _byte(c, 8 * band)
    tint = dot(read(numbers, _WEIGHTS, n), corners)
    return np.int32(tint * (texel / 255 if integers[_LEVEL_COUNT, n] > 0 else 1.0) + 0.5)


@kernel
def _byte(packed: int, shift: int) -> float:
    return np.float64(np.int32(packed >> shift & 255))
