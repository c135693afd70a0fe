"""Where the file's nodes put its meshes, and each one's triangles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..geometry import Pose
from .file import GlbFile, as_floats

MAX_TRIANGLES = 50_000_000
TRIANGLES, STRIP, FAN = 4, 5, 6
_LEAST_WIDTHS = {"POSITION": 3, "TEXCOORD_0": 2, "COLOR_0": 3}
_MAX_COORDINATE_M = 1e9


class Placed(NamedTuple):
    """A primitive, which is the part of a mesh that has one material, under a node."""

    name: str
    node: dict[str, Any]
    mesh: dict[str, Any]
    primitive: dict[str, Any]
    transform: np.ndarray  # (4, 4), into the file's frame

    @property
    def mode(self) -> int:
        return self.primitive.get("mode", TRIANGLES)

    @property
    def has_triangles(self) -> bool:
        return self.mode in (TRIANGLES, STRIP, FAN) and "POSITION" in self.primitive["attributes"]


class Shape(NamedTuple):
    vertices: np.ndarray  # (V, 3) float32, in Habitat's frame
    faces: np.ndarray  # (T, 3) int32
    uv: np.ndarray | None  # (V, 2)
    colors: np.ndarray | None  # (V, 3) in 0..1


def place_primitives(
    glb: GlbFile,
    root: np.ndarray | None = None,
    below: Callable[[np.ndarray, dict[str, Any]], np.ndarray] = lambda m, n: m @ _transform(n),
) -> list[Placed]:
    """Those of the file's default scene, after all checks that read no vertex.

    `below` gives a node's transform from that of its parent, which for the topmost is `root`.
    """
    waiting = [(index, np.eye(4) if root is None else root) for index in reversed(_roots(glb))]
    placed, seen, triangles = [], set(), 0
    while waiting:
        index, above = waiting.pop()
        node = glb.part("nodes", index)
        if index in seen:
            raise ValueError(f"node {index} is placed twice, or below itself")
        seen.add(index)
        transform, name = below(above, node), str(node.get("name") or f"node {index}")
        waiting += [(child, transform) for child in reversed(node.get("children", []))]
        mesh = glb.part("meshes", node["mesh"]) if "mesh" in node else {"primitives": []}
        for primitive in mesh["primitives"]:
            placed.append(Placed(name, node, mesh, primitive, transform))
            triangles += _checked_triangle_count(glb, placed[-1])
            if triangles > MAX_TRIANGLES:
                raise ValueError(f"it has over {MAX_TRIANGLES:,} triangles, which is the limit")
    return placed


def read_shape(glb: GlbFile, placed: Placed, to_habitat: np.ndarray) -> Shape:
    """`to_habitat` is the rotation from the file's frame."""
    attributes = placed.primitive["attributes"]
    count = len(glb.array(attributes["POSITION"]))
    faces = read_faces(glb, placed)
    used: Any = slice(None)
    if faces.size < count:  # Primitives may share one long list of vertices.
        used, renumbered = np.unique(faces, return_inverse=True)
        faces = renumbered.reshape(-1, 3)

    def attribute(name: str) -> np.ndarray:
        normalized = name == "COLOR_0" or glb.part("accessors", attributes[name]).get("normalized")
        stored = glb.array(attributes[name])[used, : _LEAST_WIDTHS[name]]
        values = as_floats(stored, bool(normalized))
        if not np.isfinite(values).all():
            raise ValueError(f"{name} of mesh {placed.name} is not finite")
        return values

    matrix = to_habitat @ placed.transform[:3]
    vertices = attribute("POSITION") @ matrix[:, :3].T + matrix[:, 3]
    if not (np.abs(vertices) < _MAX_COORDINATE_M).all():
        raise ValueError(f"mesh {placed.name} has vertices that are out of range")
    return Shape(
        vertices.astype(np.float32),
        # A mirrored mesh would be inside out.
        (faces[:, ::-1] if np.linalg.det(matrix[:, :3]) < 0 else faces).astype(np.int32),
        attribute("TEXCOORD_0") if "TEXCOORD_0" in attributes else None,
        attribute("COLOR_0") if "COLOR_0" in attributes else None,
    )


def read_faces(glb: GlbFile, placed: Placed) -> np.ndarray:
    """Return the (T, 3) indices into all of the primitive's vertices."""
    count = len(glb.array(placed.primitive["attributes"]["POSITION"]))
    faces = _faces(_indices(glb, placed), placed.mode)
    if faces.size and not 0 <= faces.min() <= faces.max() < count:
        raise ValueError(f"mesh {placed.name} has an index beyond its vertices")
    return faces


def _roots(glb: GlbFile) -> list[int]:
    if glb.description.get("scenes"):
        return glb.part("scenes", glb.description.get("scene", 0)).get("nodes", [])
    nodes = glb.description.get("nodes", [])
    children = {child for node in nodes for child in node.get("children", [])}
    return [index for index in range(len(nodes)) if index not in children]


def _transform(node: dict[str, Any]) -> np.ndarray:
    matrix = np.eye(4)
    if "matrix" in node:
        matrix = np.array(node["matrix"], float).reshape(4, 4).T
    else:
        quaternion = np.array(node.get("rotation", (0, 0, 0, 1)), float)
        x, y, z, w = quaternion / (np.linalg.norm(quaternion) or 1)
        scale = np.array(node.get("scale", (1, 1, 1)), float)
        matrix[:3, :3] = Pose((0, 0, 0), (x, y, z, w)).rotation() * scale
        matrix[:3, 3] = node.get("translation", (0, 0, 0))
    if not np.isfinite(matrix).all():
        raise ValueError("a node's transform is not finite")
    return matrix


def _checked_triangle_count(glb: GlbFile, placed: Placed) -> int:
    if not placed.has_triangles:
        return 0
    attributes = placed.primitive["attributes"]
    count = len(glb.array(attributes["POSITION"]))
    for name in _LEAST_WIDTHS.keys() & attributes.keys():
        rows, width = glb.array(attributes[name]).shape
        if rows != count or width < _LEAST_WIDTHS[name]:
            raise ValueError(f"{name} of mesh {placed.name} has the wrong size")
    if "indices" in placed.primitive:
        count = len(_indices(glb, placed))
    return count // 3 if placed.mode == TRIANGLES else max(count - 2, 0)


def _indices(glb: GlbFile, placed: Placed) -> np.ndarray:
    if "indices" not in placed.primitive:
        return np.arange(len(glb.array(placed.primitive["attributes"]["POSITION"])))
    indices = glb.array(placed.primitive["indices"])
    if indices.dtype.kind not in "iu" or indices.shape[1] != 1:
        raise ValueError(f"the indices of mesh {placed.name} are not whole numbers")
    return indices[:, 0]


def _faces(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    faces = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    if mode == FAN:
        faces[:, 0] = indices[:1]
    else:
        faces[1::2] = faces[1::2, ::-1].copy()
    return faces
