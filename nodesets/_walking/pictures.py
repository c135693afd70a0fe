"""The forms in which a panorama's views are sent."""

from __future__ import annotations

import base64
import struct
import zlib

import numpy as np


def png_base64(pixels: np.ndarray) -> str:
    """Colour or grey, of 8 or 16 bits. By hand, since a backend's Python may lack Pillow."""
    height, width = pixels.shape[:2]
    color_type = 2 if pixels.ndim == 3 else 0
    header = struct.pack(">2I5B", width, height, 8 * pixels.itemsize, color_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(f">u{pixels.itemsize}"))
    file = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND"):
        file += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return base64.b64encode(file).decode()


def depth_pictures(reading: np.ndarray, is_stretched: bool) -> dict[str, str]:
    """Return a depth sensor's reading, from 0 to 1, in the two forms that AgentCanvas reads."""
    shown = (reading - reading.min()) / (np.ptp(reading) or 1) if is_stretched else reading
    return {
        "depth_base64": png_base64(np.rint(shown * 255).astype(np.uint8)),
        "depth_raw_base64": png_base64(np.rint(reading * 1000).astype(np.uint16)),
    }


def in_rows(pictures: list[np.ndarray], columns: int) -> np.ndarray:
    tiles = pictures + [np.zeros_like(pictures[0])] * (-len(pictures) % columns)
    return np.vstack([np.hstack(tiles[i : i + columns]) for i in range(0, len(tiles), columns)])
