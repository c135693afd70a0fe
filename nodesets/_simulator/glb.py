"""Reads a GLB file as Habitat reads a bare stage: Z-up, unlit, with base colours only."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.nodes import InputError

from .gltf import DAMAGE, textures
from .gltf.file import GlbFile
from .gltf.materials import BASIS_EXTENSIONS, Material, read_material
from .gltf.meshes import Placed, Shape, place_primitives, read_shape
from .gltf.stage_config import StageConfig, read_stage_config
from .gltf.surprises import ignored_features, y_up_warning
from .interface import Surface

logger = logging.getLogger(__name__)

# Beside these, a file may require any KHR_materials_ extension.
_READABLE = {
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_lights_punctual",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
    *BASIS_EXTENSIONS,
}


class OpenScene(NamedTuple):
    glb: GlbFile
    stage: StageConfig
    parts: list[tuple[Placed, Material]]
    has_points_or_lines: bool


def open_scene(path: Path) -> OpenScene:
    """Raises InputError for all that shows without reading a vertex or decoding an image."""
    if not path.exists():
        raise InputError(f"Scene {path} does not exist. Check the path.")
    with refusing_damage(path):
        glb = GlbFile(path)
        required = set(glb.description.get("extensionsRequired", [])) - _READABLE
        if unreadable := sorted(n for n in required if not n.startswith("KHR_materials_")):
            raise InputError(
                f"Scene {path} needs the glTF extension {', '.join(unreadable)}, which the "
                "simulator does not read. Export it again without."
            )
        placed = place_primitives(glb)
        parts = [(each, read_material(glb, each)) for each in placed if each.has_triangles]
        for _, material in parts:
            if material.texture is not None:
                textures.check_image(glb, material.texture)
    if not parts:
        raise _empty(path)
    return OpenScene(glb, read_stage_config(path), parts, len(parts) < len(placed))


def check_glb(path: Path) -> OpenScene:
    """As `open_scene`, for the embedded simulator, which needs an extra for Basis textures."""
    scene = open_scene(path)
    if any(material.texture and material.texture.is_basis for _, material in scene.parts):
        textures.import_basis_decoder(path)
    check_in_place(scene)
    return scene


def check_in_place(scene: OpenScene) -> None:
    """Raises InputError if the stage's configuration moves, scales or replaces the scene."""
    if fields := ", ".join(name for name in scene.stage.other_fields if name != "shader_type"):
        raise InputError(
            f"{scene.stage.path} sets {fields}, which the embedded simulator cannot apply, so it "
            "would play another scene than you meant. Export the scene in metres and in place, "
            "and keep only up and front."
        )


def read_shapes(scene: OpenScene) -> list[Shape]:
    """One for each part. It checks every vertex, and warns of what no backend will draw."""
    path = scene.glb.path
    with refusing_damage(path):
        shapes = [read_shape(scene.glb, each, scene.stage.to_habitat) for each, _ in scene.parts]
        ignored = sorted({name for part in scene.parts for name in ignored_features(*part)})
    filled = [shape for shape in shapes if len(shape.faces)]
    if not filled:
        raise _empty(path)
    for feature in ignored:
        logger.warning("Scene %s uses %s. As in habitat-sim, it is drawn without.", path, feature)
    if warning := y_up_warning(path, scene.stage, filled):
        logger.warning("%s", warning)
    return shapes


def read_glb(path: Path) -> list[Surface]:
    """Every placed mesh of the file, in Habitat's frame."""
    scene = check_glb(path)
    shapes, surfaces = read_shapes(scene), []
    if scene.has_points_or_lines:
        logger.warning("Scene %s has points or lines, which are not drawn.", path)
    if scene.stage.other_fields:
        logger.warning("The shader_type of %s is not applied.", scene.stage.path)
    images: dict[int, np.ndarray] = {}
    with refusing_damage(path):
        for (placed, material), shape in zip(scene.parts, shapes):
            if material.texture is not None and material.texture.image not in images:
                images[material.texture.image] = textures.decode(scene.glb, material.texture)
            if len(shape.faces):
                surfaces.append(_surface(placed.name, shape, material, images))
    return surfaces


def _surface(name: str, shape: Shape, material: Material, images: dict[int, np.ndarray]) -> Surface:
    painted = np.ones((len(shape.vertices), 3)) if shape.colors is None else shape.colors
    colors = np.rint(np.clip(painted * material.factor, 0, 1) * 255).astype(np.uint8)
    texture = material.texture
    if texture is None or shape.uv is None:
        return Surface(name, shape.vertices, shape.faces, colors)
    uv = (shape.uv @ texture.uv_transform[:, :2].T + texture.uv_transform[:, 2]).astype(np.float32)
    image = images[texture.image]
    return Surface(name, shape.vertices, shape.faces, colors, image, uv, texture.sampling)


def _empty(path: Path) -> InputError:
    return InputError(f"Scene {path} holds no triangles. Export it as a mesh.")


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn what a damaged part raises in the block into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (*DAMAGE, RecursionError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(
            f"Scene {path} cannot be read ({cause}). Download or export it again."
        ) from error
