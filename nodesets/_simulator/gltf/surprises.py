"""Warnings for a scene that Habitat draws otherwise than a glTF viewer would."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .materials import Material
from .meshes import Placed, Shape
from .stage_config import Y_UP_EXAMPLE, StageConfig

_LEAST_STOREY_M = 2.0


def ignored_features(placed: Placed, material: Material) -> list[str]:
    weights = placed.node.get("weights", placed.mesh.get("weights", ()))
    found = {
        "GPU instancing (EXT_mesh_gpu_instancing)": (
            "EXT_mesh_gpu_instancing" in placed.node.get("extensions", {})
        ),
        "morph target weights": "targets" in placed.primitive and any(weights),
        "skinning": "skin" in placed.node,
        "a second UV set (texCoord)": material.texture is not None and material.texture.uv_set,
        "an alpha mask or blending (alphaMode)": material.has_alpha,
    }
    return [feature for feature, is_used in found.items() if is_used]


def y_up_warning(scene: Path, stage: StageConfig, shapes: Sequence[Shape]) -> str | None:
    """A building is lower than it is long, and has more floor and ceiling than end walls."""
    if stage.states_up:
        return None
    low = np.min([shape.vertices.min(axis=0) for shape in shapes], axis=0)
    _, tall_m, deep_m = np.max([shape.vertices.max(axis=0) for shape in shapes], axis=0) - low
    if not _LEAST_STOREY_M <= deep_m < tall_m:
        return None
    _, level_m2, upright_m2 = sum(_areas_by_axis(shape) for shape in shapes)  # type: ignore[misc]
    if upright_m2 <= level_m2:
        return None
    return (
        f"Scene {scene} seems to be Y-up. Habitat takes a GLB for Z-up, so it lies on its side. "
        f'To stand it up, write {{"render_asset": "{scene.name}", {Y_UP_EXAMPLE}}} to '
        f"{stage.path.name} beside it."
    )


def _areas_by_axis(shape: Shape) -> np.ndarray:
    a, b, c = np.moveaxis(shape.vertices[shape.faces].astype(float), 1, 0)
    return np.abs(np.cross(b - a, c - a)).sum(axis=0) / 2
