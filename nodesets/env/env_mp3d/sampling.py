"""The compiled loops that read a cube of six images along a view's rays.

Each row of the view is first placed on the cube, in a loop that compiles to vector instructions,
and then read.
"""

from __future__ import annotations

import numpy as np

from ..._simulator.raster import inlined, kernel

_HALF, _ONE = np.float32(0.5), np.float32(1)


@inlined
def _place_row(
    by_row: np.ndarray, by_column: np.ndarray, row: int, faces: np.ndarray, places: np.ndarray
) -> None:
    """Each ray's face, and its column and row there from 0 to 1.

    Rays are in the frame of a viewpoint's pose: x right, y down, z ahead. Skybox faces 0 to 5 lie
    towards -y, -z, -x, +z, +x and +y. On an edge, the higher number wins.
    """
    for n in range(len(faces)):
        x, y = by_row[0, row] + by_column[0, n], by_row[1, row] + by_column[1, n]
        z = by_row[2, row] + by_column[2, n]
        reach = max(abs(x), abs(y), abs(z))
        face, across, down = 0, -x, -z
        if -z >= reach:
            face, across, down = 1, -x, y
        if -x >= reach:
            face, across, down = 2, z, y
        if z >= reach:
            face, across, down = 3, x, y
        if x >= reach:
            face, across, down = 4, -z, y
        if y >= reach:
            face, across, down = 5, -x, z
        faces[n] = face
        places[0, n], places[1, n] = (across / reach + _ONE) * _HALF, (down / reach + _ONE) * _HALF


def sample_colours(cube: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    """Bilinear samples of 6 x N x N x 3 bytes. A pixel's ray is its row's plus its column's."""
    # One load of eight bytes takes two texels. Its two spare bytes come after the upper pair and
    # before the lower one, so that it stays inside the cube.
    size = cube.shape[1]
    count = cube.size // 3 - size - 1
    uppers, lowers = (np.ndarray(count, "<u8", cube, at, (3,)) for at in (0, 3 * size - 2))
    image = np.empty((by_row.shape[1], by_column.shape[1], 3), np.uint8)
    _fill(uppers, lowers, size, by_row, by_column, image.reshape(len(image), -1))
    return image


@kernel
def _fill(
    uppers: np.ndarray,
    lowers: np.ndarray,
    size: int,
    by_row: np.ndarray,
    by_column: np.ndarray,
    image: np.ndarray,
) -> None:
    width = by_column.shape[1]
    faces, places = np.empty(width, np.int32), np.empty((2, width), np.float32)
    firsts, taps = np.empty(width, np.uint32), np.empty((4, width), np.uint32)
    for row in range(len(image)):
        _place_row(by_row, by_column, row, faces, places)
        for n in range(width):
            left, places[0, n] = _before(places[0, n], size)
            top, places[1, n] = _before(places[1, n], size)
            firsts[n] = _index(faces[n], top, left, size)
        for n in range(width):
            upper, lower = uppers[firsts[n]], lowers[firsts[n]]
            taps[0, n], taps[1, n] = upper, upper >> np.uint64(24)
            taps[2, n], taps[3, n] = lower >> np.uint64(16), lower >> np.uint64(40)
        pixels = image[row]
        for n in range(width):
            four = taps[0, n], taps[1, n], taps[2, n], taps[3, n]
            across, down = places[0, n], places[1, n]
            pixels[3 * n] = _blend(four, 0, across, down)
            pixels[3 * n + 1] = _blend(four, 8, across, down)
            pixels[3 * n + 2] = _blend(four, 16, across, down)


@kernel
def _index(face: int, row: int, column: int, size: int) -> np.uint32:
    return np.uint32(np.int32(np.int32(face * size) + row) * np.int32(size) + column)


@kernel
def _before(place: np.float32, size: int) -> tuple[np.int32, np.float32]:
    """The texel before a place, and the share of the one after it."""
    exact = place * np.float32(size) - _HALF
    exact = min(exact if exact > 0 else np.float32(0), np.float32(size - 1))
    texel = min(np.floor(exact), np.float32(size - 2))
    return np.int32(texel), exact - texel


@inlined
def _blend(taps: tuple[int, ...], shift: int, across: np.float32, down: np.float32) -> np.int32:
    a, b = _byte(taps[0], shift), _byte(taps[1], shift)
    c, d = _byte(taps[2], shift), _byte(taps[3], shift)
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return np.int32(upper + (lower - upper) * down + _HALF)


@inlined
def _byte(word: int, shift: int) -> np.float32:
    return np.float32(np.int32(word >> shift & 255))


@kernel
def sample_depths(ranges_m: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    """The nearest sample of each ray: a blend across an edge or a hole would invent a surface."""
    size, height, width = ranges_m.shape[1], by_row.shape[1], by_column.shape[1]
    samples, depths_m = ranges_m.reshape(-1), np.empty((height, width), np.float32)
    faces, places = np.empty(width, np.int32), np.empty((2, width), np.float32)
    nearest = np.empty(width, np.uint32)
    for row in range(height):
        _place_row(by_row, by_column, row, faces, places)
        for n in range(width):
            left, top = _nearest(places[0, n], size), _nearest(places[1, n], size)
            nearest[n] = _index(faces[n], top, left, size)
        for n in range(width):
            depths_m[row, n] = samples[nearest[n]]
        for n in range(width):
            x, y = by_row[0, row] + by_column[0, n], by_row[1, row] + by_column[1, n]
            z = by_row[2, row] + by_column[2, n]
            depths_m[row, n] /= np.sqrt(x * x + y * y + z * z)
    return depths_m


@kernel
def _nearest(place: np.float32, size: int) -> np.int32:
    exact = place * np.float32(size)
    return np.int32(min(exact if exact > 0 else np.float32(0), np.float32(size - 1)))
