"""The container: its description, and the arrays and images that the description points to."""

from __future__ import annotations

import base64
import json
import struct
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np

MAX_ELEMENTS = 150_000_000

_HEADER = struct.Struct("<4s3I4x")  # mark, version, the file's size, the description's size
_CHUNK_HEADER_BYTES = 8
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}


class GlbFile:
    """The file is mapped, so only the parts that are used are read."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            header = file.read(_HEADER.size)
        if header.startswith(b"version https://git"):
            raise ValueError("it is a Git LFS pointer")
        if len(header) < _HEADER.size or header[:4] != b"glTF":
            raise ValueError("it is not a GLB")
        _, version, total_bytes, text_bytes = _HEADER.unpack(header)
        if version != 2:
            raise ValueError(f"it is glTF {version}, not 2")
        data, text_end = np.asarray(np.memmap(path, np.uint8, "r")), _HEADER.size + text_bytes
        if len(data) < max(total_bytes, text_end):
            raise ValueError(f"it is cut short at {len(data):,} of {total_bytes:,} bytes")
        self.path = path
        self.description: dict[str, Any] = json.loads(data[_HEADER.size : text_end].tobytes())
        self._buffers = {0: data[text_end + _CHUNK_HEADER_BYTES :]}
        for index, buffer in enumerate(self.description.get("buffers", [])):
            if "uri" in buffer:
                self._buffers[index] = self._linked(buffer["uri"])

    def part(self, kind: str, index: Any) -> dict[str, Any]:
        """An entry of a list of the description, such as "meshes"."""
        parts = self.description.get(kind, [])
        if type(index) is not int or not 0 <= index < len(parts):
            raise ValueError(f"its {kind} have no entry {index!r:.20}")
        return parts[index]

    def image_bytes(self, index: int) -> np.ndarray:
        image = self.part("images", index)
        return self._linked(image["uri"]) if "uri" in image else self._view(image["bufferView"])

    def array(self, index: int) -> np.ndarray:
        """An accessor's elements, one a row, in the type in which they are stored."""
        accessor = self.part("accessors", index)
        count, width = accessor["count"], _WIDTHS[accessor["type"]]
        component = np.dtype(_COMPONENTS[accessor["componentType"]])
        if not 0 <= count <= MAX_ELEMENTS:
            raise ValueError(f"accessor {index} has {count:,} elements; {MAX_ELEMENTS:,} at most")
        if "bufferView" in accessor:
            rows = self._rows(accessor, count, width, component)
        else:
            rows = np.zeros((count, width), component)
        sparse = accessor.get("sparse")
        if sparse:
            index_type = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            changed = self._rows(sparse["indices"], sparse["count"], 1, index_type)[:, 0]
            rows = rows.copy()
            rows[changed] = self._rows(sparse["values"], sparse["count"], width, component)
        return rows

    def _rows(self, use: dict[str, Any], count: int, width: int, component: np.dtype) -> np.ndarray:
        data, offset = self._view(use["bufferView"]), use.get("byteOffset", 0)
        size = width * component.itemsize
        stride = self.part("bufferViews", use["bufferView"]).get("byteStride") or size
        if offset < 0 or stride < size or offset + stride * (count - 1) + size > len(data):
            raise ValueError(f"an accessor reaches beyond buffer view {use['bufferView']}")
        return np.ndarray((count, width), component, data, offset, (stride, component.itemsize))

    def _view(self, index: int) -> np.ndarray:
        view = self.part("bufferViews", index)
        self.part("buffers", view["buffer"])
        data, start = self._buffers[view["buffer"]], view.get("byteOffset", 0)
        if not 0 <= start <= start + view["byteLength"] <= len(data):
            raise ValueError(f"buffer view {index} reaches beyond its buffer")
        return data[start : start + view["byteLength"]]

    def _linked(self, uri: str) -> np.ndarray:
        if uri.startswith("data:"):
            return np.frombuffer(base64.b64decode(uri.partition(",")[2]), np.uint8)
        name = PurePosixPath(unquote(uri).replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or ":" in str(name):
            raise ValueError(f"it links to {uri!r:.100}, which is outside its folder")
        return np.asarray(np.memmap(self.path.parent / name, np.uint8, "r"))


def as_floats(values: np.ndarray, normalized: bool) -> np.ndarray:
    """Normalized integers stand for 0..1, or for -1..1 if they are signed."""
    if normalized and values.dtype.kind in "iu":
        return np.maximum(values / np.iinfo(values.dtype).max, -1)
    with np.errstate(invalid="ignore"):
        return values.astype(float)
