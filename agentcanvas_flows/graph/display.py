"""Display codecs: wire values as pictures and JSON for people. Depth loses precision here."""

from __future__ import annotations

import base64
import io
import math
import re
from typing import Any

from .wire_types import item_type

_MAX_DEPTH = 40
_DEFAULT_REPR = re.compile(r"<(?:[\w.]|\.<locals>)*?(\w+) object at 0x[0-9a-fA-F]+>")


def encode_picture(pixels: Any, image_format: str = "PNG") -> bytes:
    """Return an H x W or H x W x 3 array as the bytes of an image file."""
    import numpy as np
    from PIL import Image

    array = np.asarray(pixels)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype != np.uint8:
        unit_range = array.dtype.kind in "fb" and array.size and np.nanmax(array) <= 1
        array = np.clip(np.nan_to_num(array * 255 if unit_range else array), 0, 255)
    picture = Image.fromarray(array.astype(np.uint8))
    if image_format == "JPEG":
        picture = picture.convert("RGB")
    file = io.BytesIO()
    picture.save(file, image_format, quality=85, compress_level=1)
    return file.getvalue()


def depth_to_gray(depth: Any) -> Any:
    """Return depth scaled so that the farthest valid pixel is white."""
    import numpy as np

    metres = np.nan_to_num(np.asarray(depth, dtype=np.float32), posinf=0, neginf=0).clip(min=0)
    if metres.ndim == 3:
        metres = metres[..., 0]
    return (metres / (metres.max() or 1) * 255).round().astype(np.uint8)


def image_to_base64(pixels: Any, image_format: str = "PNG") -> str:
    return base64.b64encode(encode_picture(pixels, image_format)).decode("ascii")


def base64_to_image(text: str) -> Any:
    import numpy as np
    from PIL import Image

    return np.array(Image.open(io.BytesIO(base64.b64decode(text))).convert("RGB"))


def depth_to_base64(depth: Any) -> str:
    return image_to_base64(depth_to_gray(depth))


def base64_to_depth(text: str) -> Any:
    """Return the picture's levels in 0..1; the metres cannot be recovered."""
    return base64_to_image(text)[..., 0].astype("float32") / 255


def serialize_for_display(wire_type: str, value: Any, image_format: str = "PNG") -> Any:
    """Return `value` as JSON data, with images and depth as base64."""
    item = item_type(wire_type)
    if item is not None and isinstance(value, list):
        return [serialize_for_display(item, each, image_format) for each in value]
    if wire_type == "IMAGE" and _is_picture(value):
        return image_to_base64(value, image_format)
    if wire_type == "DEPTH" and _is_picture(value):
        return image_to_base64(depth_to_gray(value), image_format)
    return with_class_names(to_plain(value))


def with_class_names(plain: Any) -> Any:
    """Return JSON data in which `<package.Class object at 0x...>` reads `<Class>`.

    `to_plain` keeps the address, since a hash of its result must not take two objects for one.
    """
    if isinstance(plain, dict):
        return {key: with_class_names(each) for key, each in plain.items()}
    if isinstance(plain, list):
        return [with_class_names(each) for each in plain]
    is_described = isinstance(plain, str) and len(plain) <= 200
    return _DEFAULT_REPR.sub(r"<\1>", plain) if is_described else plain


def _is_picture(value: Any) -> bool:
    """Return whether it can be drawn. A viewer describes anything else, and does not fail."""
    shape = tuple(getattr(value, "shape", ()))
    return len(shape) in (2, 3) and all(shape) and shape[2:] in ((), (1,), (3,), (4,))


def to_plain(
    value: Any, depth: int = 0, _within: tuple[int, ...] = (), whole_arrays: bool = False
) -> Any:
    """Return any value as strict JSON data. Large arrays and foreign objects are described."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, int):
        return value if value.bit_length() < 14_000 else f"an integer of {value.bit_length()} bits"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, (bytes, bytearray)):
        return {"__type": "bytes", "length": len(value)}
    if hasattr(value, "__array_interface__") and hasattr(value, "dtype"):
        if value.size <= 64 or whole_arrays:
            return to_plain(value.tolist(), depth + 1, _within)
        return {"__type": "ndarray", "shape": list(value.shape), "dtype": str(value.dtype)}
    if type(value).__module__.startswith("PIL.") and hasattr(value, "width"):
        return f"a picture of {value.width}x{value.height}"
    if not isinstance(value, (dict, list, tuple, set, frozenset)):
        return to_plain(f"{value!r:.200}")
    if depth >= _MAX_DEPTH or id(value) in _within:
        return "..."
    within = (*_within, id(value))
    if isinstance(value, dict):
        return {
            to_plain(str(k)): to_plain(v, depth + 1, within, whole_arrays) for k, v in value.items()
        }
    return [to_plain(each, depth + 1, within, whole_arrays) for each in value]
