"""Joins a scene's triangles as habitat-sim does before it builds a mesh.

A last bit can move a floor into another cell, so every product and sum is a 32-bit float, and
they come in habitat-sim's order.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..glb import open_scene, refusing_damage
from ..gltf.file import as_floats
from ..gltf.meshes import TRIANGLES, place_primitives, read_faces
from ..interface import Surface
from . import Triangles

logger = logging.getLogger(__name__)

_Z_UP = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]
# habitat-sim makes that rotation from a quaternion, which is a little too long.
_E = 2.0**-23
_INEXACT_Z_UP = np.array([[1, 0, 0], [0, -_E, 1 + _E], [0, -1 - _E, -_E]])
# A node's quaternion is taken as it is while its squared length is this near to 1.
_UNIT_TOLERANCE = 2e-5


def triangles_of_surfaces(surfaces: Sequence[Surface]) -> Triangles:
    vertices, faces = _joined([(each.vertices, each.faces) for each in surfaces])
    return Triangles(vertices, faces, _box(vertices))


def triangles_of_file(path: Path) -> Triangles:
    """Strips and fans are left out, and a mirrored node keeps its winding."""
    scene, root = open_scene(path), np.eye(4, dtype=np.float32)
    rotation = scene.stage.to_habitat
    root[:3, :3] = _INEXACT_Z_UP if np.array_equal(rotation, _Z_UP) else rotation
    parts, boxes = [], []
    with refusing_damage(path), np.errstate(all="ignore"):
        placed = [each for each in place_primitives(scene.glb, root, _below) if each.has_triangles]
        for each in (each for each in placed if each.mode == TRIANGLES):
            index = each.primitive["attributes"]["POSITION"]
            normalized = bool(scene.glb.part("accessors", index).get("normalized"))
            points = as_floats(scene.glb.array(index)[:, :3], normalized).astype(np.float32)
            points = _product(points, each.transform[:3, :3].T) + each.transform[:3, 3]
            if not np.isfinite(points).all():
                raise ValueError(f"POSITION of mesh {each.name} is not finite")
            faces = read_faces(scene.glb, each)
            boxes += [_box(points)] if len(points) else []
            if faces.size < len(points):  # Primitives may share one long list of vertices.
                used, renumbered = np.unique(faces, return_inverse=True)
                points, faces = points[used], renumbered.reshape(-1, 3)
            parts.append((points, faces))
    if not any(len(faces) for _, faces in parts):
        raise InputError(
            f"Scene {path} holds no list of triangles, and strips and fans do not count for a "
            "navigation mesh. Export it as plain triangles."
        )
    if len(parts) < len(placed):
        logger.warning(
            "Scene %s has strips or fans. As in habitat-sim, its navigation mesh ignores them.",
            path,
        )
    return Triangles(*_joined(parts), _box(np.concatenate(boxes)))


def _joined(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    starts = np.cumsum([0] + [len(vertices) for vertices, _ in parts])
    faces = [faces.astype(np.int64) + start for (_, faces), start in zip(parts, starts)]
    vertices = np.concatenate([vertices for vertices, _ in parts])
    return np.ascontiguousarray(vertices, "<f4"), np.ascontiguousarray(np.concatenate(faces), "<i4")


def _box(points: np.ndarray) -> np.ndarray:
    return np.array([points.min(axis=0), points.max(axis=0)])


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply matrices term by term, since `@` may fuse or reorder its steps."""
    total = np.zeros((len(left), right.shape[1]), np.float32)
    for k in range(len(right)):
        total += left[:, k, None] * right[k]
    return total


def _below(above: np.ndarray, node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return _product(above, np.array(node["matrix"], np.float32).reshape(4, 4).T)
    quaternion = np.array(node.get("rotation", (0, 0, 0, 1)), np.float32)
    x, y, z, w = quaternion
    squared = x * x + y * y + z * z + w * w
    if squared and abs(squared - 1) >= _UNIT_TOLERANCE:
        x, y, z, w = quaternion / np.sqrt(squared)
    one, two = np.float32(1), np.float32(2)
    own = np.eye(4, dtype=np.float32)
    own[:3, :3] = [
        [one - two * y * y - two * z * z, two * (x * y - z * w), two * (x * z + y * w)],
        [two * (x * y + z * w), one - two * x * x - two * z * z, two * (y * z - x * w)],
        [two * (x * z - y * w), two * (y * z + x * w), one - two * x * x - two * y * y],
    ]
    own[:3, :3] *= np.array(node.get("scale", (1, 1, 1)), np.float32)
    own[:3, 3] = node.get("translation", (0, 0, 0))
    return _product(above, own)
