"""Writes scenes and navigation meshes in the layouts of HM3D's files."""

import binascii
import json
import struct

import numpy as np


def navmesh_bytes(*boxes, version=2):
    """One tile for each (lower corner, upper corner), with filler in every field not read."""
    data = struct.pack("<3i5f2i", 0x4D534554, version, len(boxes), *[99] * 7)
    data += b"\x07" * (56 if version == 2 else 0)
    for number, (low, high) in enumerate(boxes):
        tile = struct.pack("<15i10f", 0x444E4156, 7, *[3] * 13, 1.5, 0.1, 0.2, *low, *high, 20)
        tile += b"\x07" * 36 * (number + 1)
        data += struct.pack("<Ii", number + 1, len(tile)) + tile
    return data


def basis_glb_bytes(*images, extension="GOOGLE_texture_basis"):
    """A Z-up square 2 m along +y for each image, 2 m apart along +x. All materials share a name."""
    corners = np.array([(-1, 2, -1), (1, 2, -1), (1, 2, 1), (-1, 2, 1)], "<f4")
    uv = np.array([(0, 1), (1, 1), (1, 0), (0, 0)], "<f4")
    faces = np.array([0, 1, 2, 0, 2, 3], "<u4")
    binary, views, each = b"", [], range(len(images))
    for part in (corners.tobytes(), uv.tobytes(), faces.tobytes(), *images):
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(part)})
        binary += part + b"\0" * (-len(part) % 4)
    square = {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2}
    gltf = {
        "asset": {"version": "2.0"},
        "extensionsUsed": [extension],
        "extensionsRequired": [extension],
        "buffers": [{"byteLength": len(binary)}],
        "bufferViews": views,
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"},
            {"bufferView": 1, "componentType": 5126, "count": 4, "type": "VEC2"},
            {"bufferView": 2, "componentType": 5125, "count": 6, "type": "SCALAR"},
        ],
        "images": [{"bufferView": 3 + i, "mimeType": "image/x-basis"} for i in each],
        "textures": [{"extensions": {extension: {"source": i}}} for i in each],
        "materials": [
            {"name": "wall", "pbrMetallicRoughness": {"baseColorTexture": {"index": i}}}
            for i in each
        ],
        "meshes": [{"primitives": [{**square, "material": i}]} for i in each],
        "nodes": [{"mesh": i, "name": f"square{i}", "translation": [2 * i, 0, 0]} for i in each],
        "scenes": [{"nodes": list(each)}],
    }
    text = json.dumps(gltf).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text
    body += struct.pack("<I4s", len(binary), b"BIN\0") + binary
    return struct.pack("<4s2I", b"glTF", 2, 12 + len(body)) + body


def basis_bytes(blocks, y_flipped, srgb=False):
    """A UASTC `.basis` file of one image, from rows of (r, g, b) that each fill 4 x 4 pixels."""
    rows, columns = len(blocks), len(blocks[0])
    solid_color_mode = 0x17
    pixels = b"".join(
        (solid_color_mode | (r | g << 8 | b << 16 | 255 << 24) << 5).to_bytes(16, "little")
        for row in blocks
        for r, g, b in row
    )
    header_bytes, slice_bytes = 77, 23
    size = (4 * columns, 4 * rows, columns, rows)
    body = struct.pack("<5x4H2IH", *size, header_bytes + slice_bytes, len(pixels), _crc16(pixels))
    body += pixels
    one, uastc = (1).to_bytes(3, "little"), 1
    flags = 2 * y_flipped | 16 * srgb
    fields = struct.pack("<IH3s3sBH", len(body), _crc16(body), one, one, uastc, flags)
    fields += struct.pack("<42xI8x", header_bytes)
    return struct.pack("<2s3H", b"sB", 0x13, header_bytes, _crc16(fields)) + fields + body


def _crc16(data):
    return binascii.crc_hqx(data, 0xFFFF) ^ 0xFFFF
