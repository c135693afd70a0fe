"""Wire values as JSON, without loss, for `POST /call/<node_type>`."""

from __future__ import annotations

import base64
from typing import Any

from ..graph.display import base64_to_image, image_to_base64
from ..graph.wire_types import is_valid_image, item_type


def serialize_value(value: Any, wire_type: str = "ANY") -> Any:
    """Return JSON data: an IMAGE as base64 PNG, any other array as an `__ndarray__` object."""
    if wire_type == "IMAGE" and is_valid_image(value):
        try:
            return image_to_base64(value)
        except ImportError:  # An interpreter with NumPy alone: the marker is as good.
            pass
    if isinstance(value, dict):
        return {key: serialize_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [serialize_value(item, item_type(wire_type) or "ANY") for item in value]
    if hasattr(value, "__array_interface__") and hasattr(value, "dtype"):
        if value.dtype.hasobject or (type(value).__name__ != "ndarray" and not value.shape):
            return serialize_value(value.tolist())
        content = base64.b64encode(value.tobytes()).decode("ascii")
        return {"__ndarray__": content, "dtype": str(value.dtype), "shape": list(value.shape)}
    return value


def deserialize_value(value: Any, wire_type: str = "ANY") -> Any:
    """Return the value that `serialize_value` was given."""
    if wire_type == "IMAGE" and isinstance(value, str):
        return base64_to_image(value)
    if isinstance(value, list):
        return [deserialize_value(item, item_type(wire_type) or "ANY") for item in value]
    if not isinstance(value, dict):
        return value
    if "__ndarray__" in value:
        import numpy as np

        content = bytearray(base64.b64decode(value["__ndarray__"]))
        return np.frombuffer(content, dtype=value["dtype"]).reshape(value["shape"])
    return {key: deserialize_value(item) for key, item in value.items()}
