"""Lays a scene's surfaces out as the flat arrays that the rasteriser reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from .interface import Mipmaps, Sampling, Surface

CLUSTER_SIZE = 64
# A sampling as an integer has two bits for the wrap across, two for the wrap down, and then these.
BLOCKY, BLENDED = 16, 32


class PackedScene(NamedTuple):
    """Faces are in Z-order, so each run of CLUSTER_SIZE is a compact cluster to cull as one."""

    vertices: np.ndarray  # (V, 3) float32
    colors: np.ndarray  # (V,) int32: red in the lowest byte, then green and blue
    uv: np.ndarray  # (V, 2) float32
    faces: np.ndarray  # (T, 3) int32
    face_surface: np.ndarray  # (T,) int32
    cluster_centers: np.ndarray  # (C, 3) float64
    cluster_extents: np.ndarray  # (C, 3) float64, half the box's size
    # (S, 3) int32: first row in `levels`, their count (0: untextured), and the sampling
    surface_levels: np.ndarray
    levels: np.ndarray  # (L, 3) int32: first texel, width and height of each mipmap level
    texels: np.ndarray  # (N,) int32, as the colours


def pack(surfaces: Sequence[Surface]) -> PackedScene:
    starts = np.cumsum([0] + [len(s.vertices) for s in surfaces])
    vertices = np.concatenate([s.vertices for s in surfaces], dtype=np.float32)
    faces = np.concatenate([s.faces + starts[i] for i, s in enumerate(surfaces)], dtype=np.int32)
    owner = np.repeat(np.arange(len(surfaces), dtype=np.int32), [len(s.faces) for s in surfaces])
    uv = [np.zeros((len(s.vertices), 2), np.float32) if s.uv is None else s.uv for s in surfaces]

    order = _z_order(vertices[faces[:, 0]])
    faces = np.ascontiguousarray(faces[order])
    corners = vertices[faces.ravel()]
    firsts = np.arange(0, len(corners), 3 * CLUSTER_SIZE)
    low = np.minimum.reduceat(corners, firsts).astype(float, order="C")
    high = np.maximum.reduceat(corners, firsts).astype(float, order="C")
    # Vertices follow their faces, so that neighbours in space are neighbours in memory.
    used_by = np.zeros(len(vertices), np.int32)
    used_by[faces] = np.arange(len(faces), dtype=np.int32)[:, None]
    moved = np.argsort(used_by, kind="stable")
    new_index = np.empty(len(vertices), np.int32)
    new_index[moved] = np.arange(len(vertices))
    return PackedScene(
        vertices.take(moved, axis=0),
        _as_integers(np.concatenate([s.colors for s in surfaces], dtype=np.uint8))[moved],
        np.concatenate(uv, dtype=np.float32).take(moved, axis=0),
        new_index[faces],
        owner[order],
        (low + high) / 2,
        (high - low) / 2,
        *_pack_textures(surfaces),
    )


def _as_integers(rgb: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(rgb), 4), np.uint8)
    padded[:, :3] = rgb
    return padded.view("<i4").ravel()


def _z_order(points: np.ndarray) -> np.ndarray:
    low = points.min(axis=0)
    cells = ((points - low) * (1023 / max(float((points - low).max()), 1e-9))).astype(np.int32)
    values = np.arange(1024, dtype=np.int32)
    spread = np.sum([((values >> bit) & 1) << (3 * bit) for bit in range(10)], axis=0)
    codes = spread[cells[:, 0]] | spread[cells[:, 1]] << 1 | spread[cells[:, 2]] << 2
    return np.argsort(codes, kind="stable")


def _pack_textures(surfaces: Sequence[Surface]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    surface_levels = np.zeros((len(surfaces), 3), np.int32)
    # Untextured surfaces read this one texel, and ignore it.
    levels, texels = [(0, 1, 1)], [np.zeros(1, np.int32)]
    packed: dict[tuple[int, Mipmaps], tuple[int, int]] = {}
    texel_count = 1
    for index, surface in enumerate(surfaces):
        if surface.texture is None:
            continue
        key = id(surface.texture), surface.sampling.mipmaps
        if key not in packed:
            mipmaps = _mipmaps(surface.texture, surface.sampling.mipmaps)
            packed[key] = (len(levels), len(mipmaps))
            for level in mipmaps:
                levels.append((texel_count, level.shape[1], level.shape[0]))
                texels.append(_as_integers(level.reshape(-1, 3)))
                texel_count += len(texels[-1])
        surface_levels[index] = (*packed[key], _as_bits(surface.sampling))
    return surface_levels, np.array(levels, np.int32), np.concatenate(texels)


def _as_bits(sampling: Sampling) -> int:
    flags = BLOCKY * sampling.is_blocky | BLENDED * (sampling.mipmaps == Mipmaps.BLENDED)
    return sampling.across | sampling.down << 2 | flags


def _mipmaps(texture: np.ndarray, kind: Mipmaps) -> list[np.ndarray]:
    mipmaps, image = [texture], Image.fromarray(texture)
    while kind == Mipmaps.BY_AREA and min(image.size) > 4:
        image = image.reduce(2)
        mipmaps.append(np.asarray(image))
    while kind == Mipmaps.BLENDED and max(image.size) > 1:
        width, height = image.size
        half = max(width // 2, 1), max(height // 2, 1)
        is_even = width % 2 == height % 2 == 0
        image = image.reduce(2) if is_even else image.resize(half, Image.Resampling.BILINEAR)
        mipmaps.append(np.asarray(image))
    return mipmaps
