"""Builds a GLB file part by part."""

import io
import json
import struct

import numpy as np
from PIL import Image

_COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125}
# Z-up, 2 m along +y: in Habitat's frame it faces a camera at the origin.
SQUARE = np.array([(-1, 2, -1), (1, 2, -1), (1, 2, 1), (-1, 2, 1)], "f4")
SQUARE_UV = np.array([(0, 1), (1, 1), (1, 0), (0, 0)], "f4")


class Gltf(dict):
    def __init__(self):
        super().__init__(asset={"version": "2.0"}, scenes=[{"nodes": []}])
        self.binary = b""

    def add(self, kind, **fields):
        self.setdefault(kind, []).append(fields)
        return len(self[kind]) - 1

    def view(self, data, **more):
        index = self.add(
            "bufferViews", buffer=0, byteOffset=len(self.binary), byteLength=len(data), **more
        )
        self.binary += data + b"\0" * (-len(data) % 4)
        return index

    def accessor(self, values, **more):
        kind = "SCALAR" if values.ndim == 1 else f"VEC{values.shape[1]}"
        component = _COMPONENTS.get(values.dtype.name, 5126)
        fields = {"bufferView": self.view(values.tobytes()), "componentType": component}
        return self.add("accessors", **{"count": len(values), "type": kind, **fields, **more})

    def texture(self, pixels, **sampler):
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG")
        image = self.add("images", bufferView=self.view(png.getvalue()), mimeType="image/png")
        return self.add("textures", source=image, sampler=self.add("samplers", **sampler))

    def square(self, corners=SQUARE, indices=(0, 1, 2, 0, 2, 3), uv=SQUARE_UV, **base_colour):
        """Adds a node with a mesh of one primitive, and gives that primitive."""
        attributes = {"POSITION": self.accessor(corners), "TEXCOORD_0": self.accessor(uv)}
        material = self.add("materials", pbrMetallicRoughness=base_colour)
        primitive = {"attributes": attributes, "material": material}
        if indices:
            primitive["indices"] = self.accessor(np.array(indices, "u2"))
        node = self.add("nodes", mesh=self.add("meshes", primitives=[primitive]))
        self["scenes"][0]["nodes"].append(node)
        return primitive

    def write(self, path):
        text = json.dumps({"buffers": [{"byteLength": len(self.binary)}], **self}).encode()
        text += b" " * (-len(text) % 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text
        body += struct.pack("<I4s", len(self.binary), b"BIN\0") + self.binary
        path.write_bytes(struct.pack("<4s2I", b"glTF", 2, 12 + len(body)) + body)
        return path
