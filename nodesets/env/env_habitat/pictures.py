"""The forms in which a panorama's views are sent."""

from __future__ import annotations

import base64
import struct
import zlib

import numpy as np


def png_base64(pixels: np.ndarray) -> str:
    """8-bit colour or 16-bit grey. By hand, since a backend's interpreter may lack Pillow."""
    height, width = pixels.shape[:2]
    color_type = 2 if pixels.ndim == 3 else 0
    header = struct.pack(">2I5B", width, height, 8 * pixels.itemsize, color_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(f">u{pixels.itemsize}"))
    file = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND"):
        file += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return base64.b64encode(file).decode()


def in_rows(pictures: list[np.ndarray], columns: int) -> np.ndarray:
    tiles = pictures + [np.zeros_like(pictures[0])] * (-len(pictures) % columns)
    return np.vstack([np.hstack(tiles[i : i + columns]) for i in range(0, len(tiles), columns)])
