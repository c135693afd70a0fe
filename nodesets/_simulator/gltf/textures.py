"""Decodes a texture to RGB bytes, with the top row first."""

from __future__ import annotations

import binascii
import io
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import MissingExtraError

from .file import GlbFile
from .materials import Texture

# PNG, JPEG, WebP, Basis, KTX 2, BMP, GIF
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"RIFF", b"sB", b"\xabKTX", b"BM", b"GIF8")
_BASIS_HEADER_BYTES = 77


def check_image(glb: GlbFile, texture: Texture) -> None:
    if not glb.image_bytes(texture.image)[:4].tobytes().startswith(_SIGNATURES):
        raise ValueError(f"image {texture.image} is not a picture")


def import_basis_decoder(scene: Path) -> Any:
    try:
        import opengl_basisu
    except ImportError as error:
        feature = f"Scene {scene} has Basis-compressed textures. Decoding them"
        raise MissingExtraError(feature, "basis") from error
    return opengl_basisu


def decode(glb: GlbFile, texture: Texture) -> np.ndarray:
    stored = glb.image_bytes(texture.image).tobytes()
    try:
        return _decode_basis(glb.path, stored) if texture.is_basis else _decode_plain(stored)
    except MissingExtraError:
        raise
    except Exception as error:  # Decoders raise all kinds of errors on damaged data.
        raise ValueError(f"image {texture.image}: {error}") from error


def _decode_plain(stored: bytes) -> np.ndarray:
    from PIL import Image

    with Image.open(io.BytesIO(stored)) as image:
        if not image.mode.startswith("I"):
            return np.asarray(image.convert("RGB"))
        # Pillow would clip 16-bit grey at 255.
        return np.dstack([np.rint(np.asarray(image) / 257).astype(np.uint8)] * 3)


def _decode_basis(scene: Path, stored: bytes) -> np.ndarray:
    texture = import_basis_decoder(scene).open(_with_header_checksum(stored))
    rgb = texture.transcode("rgba8").data[..., :3]
    if texture.srgb:
        # Habitat converts such a texture to linear light, and never back.
        srgb = np.arange(256) / 255
        linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
        rgb = np.rint(linear * 255).astype(np.uint8)[rgb]
    return np.ascontiguousarray(rgb[::-1] if texture.y_flipped else rgb)


def _with_header_checksum(stored: bytes) -> bytes:
    """habitat-sim reads a `.basis` file whose flags were edited. The decoder would refuse it."""
    if not stored.startswith(b"sB"):
        return stored
    checksum = binascii.crc_hqx(stored[8:_BASIS_HEADER_BYTES], 0xFFFF) ^ 0xFFFF
    return stored[:6] + checksum.to_bytes(2, "little") + stored[8:]
