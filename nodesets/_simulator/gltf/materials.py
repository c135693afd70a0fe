"""A material's base colour, which is all that Habitat draws of a stage's material."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..interface import Mipmaps, Sampling, Wrap
from .file import GlbFile
from .meshes import Placed

BASIS_EXTENSIONS = ("GOOGLE_texture_basis", "KHR_texture_basisu")
_BASIS_MIME_TYPES = ("image/x-basis", "image/ktx2")
_WRAPS = {10497: Wrap.REPEAT, 33071: Wrap.CLAMP, 33648: Wrap.MIRROR}
_NEAREST, _LINEAR = 9728, 9729


class Texture(NamedTuple):
    image: int
    is_basis: bool
    sampling: Sampling
    uv_set: int
    uv_transform: np.ndarray  # (2, 3), applied to (u, v, 1)


class Material(NamedTuple):
    factor: np.ndarray  # (3,): red, green and blue in 0..1
    texture: Texture | None
    has_alpha: bool


def read_material(glb: GlbFile, placed: Placed) -> Material:
    index = placed.primitive.get("material")
    material = {} if index is None else glb.part("materials", index)
    usual = material.get("pbrMetallicRoughness", {})
    older = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    factor = usual.get("baseColorFactor", older.get("diffuseFactor", (1, 1, 1)))
    use = usual.get("baseColorTexture", older.get("diffuseTexture"))
    rgb = np.array(factor[:3], float).reshape(3)
    if not np.isfinite(rgb).all():
        raise ValueError(f"the colour of material {index} is not finite")
    if use is not None and "TEXCOORD_0" not in placed.primitive["attributes"]:
        raise ValueError(f"mesh {placed.name} has a texture and no TEXCOORD_0")
    texture = None if use is None else _texture(glb, use)
    return Material(rgb, texture, material.get("alphaMode", "OPAQUE") != "OPAQUE")


def _texture(glb: GlbFile, use: dict[str, Any]) -> Texture:
    texture = glb.part("textures", use["index"])
    extensions = texture.get("extensions", {})
    basis = [extensions[name]["source"] for name in BASIS_EXTENSIONS if name in extensions]
    plain = texture.get("source", extensions.get("EXT_texture_webp", {}).get("source"))
    image = basis[0] if plain is None and basis else plain
    is_basis = glb.part("images", image).get("mimeType") in _BASIS_MIME_TYPES or image in basis
    sampler = glb.part("samplers", texture["sampler"]) if "sampler" in texture else {}
    across, down = (_WRAPS[sampler.get(name, 10497)] for name in ("wrapS", "wrapT"))
    mipmaps = Mipmaps.NONE if sampler.get("minFilter") in (_NEAREST, _LINEAR) else Mipmaps.BLENDED
    sampling = Sampling(across, down, sampler.get("magFilter") == _NEAREST, mipmaps)
    moved = use.get("extensions", {}).get("KHR_texture_transform", {})
    uv_set = moved.get("texCoord", use.get("texCoord", 0))
    return Texture(image, is_basis, sampling, uv_set, _uv_transform(moved))


def _uv_transform(moved: dict[str, Any]) -> np.ndarray:
    """Scaled, then turned, then moved."""
    sin, cos = math.sin(moved.get("rotation", 0)), math.cos(moved.get("rotation", 0))
    turned = np.array([[cos, sin], [-sin, cos]]) * np.array(moved.get("scale", (1, 1)), float)
    transform = np.column_stack([turned, np.array(moved.get("offset", (0, 0)), float)])
    if not np.isfinite(transform).all():
        raise ValueError("a texture's transform is not finite")
    return transform
