"""What `ctx.log` makes of a value: a picture, or JSON data. Either is a copy."""

from __future__ import annotations

import io
from typing import Any

from ..errors import InputError
from ..graph.display import to_plain
from ..llm.call_record import PICTURE, LogEntry

_CHANNELS = (1, 3, 4)
_MOST_NUMBERS = 1000
_NOT_FINITE = (220, 40, 40)


def shown_entry(name: str, value: Any) -> LogEntry:
    """Return the log entry for a value as it is now."""
    if not isinstance(name, str) or not name or name.startswith("_"):
        raise InputError(
            f"ctx.log takes a name and a value, as in ctx.log('map', grid). The name must be a "
            f"text that does not start with '_', not {name!r:.40}."
        )
    array = _as_array(value)
    if array is None:
        return {"key": name, "value": to_plain(value), "shown": "data"}
    planes = _as_planes(array)
    if planes is None:
        plain = to_plain(array, whole_arrays=array.size <= _MOST_NUMBERS)
        return {"key": name, "value": plain, "shown": "data"}
    pixels, span = _as_pixels(planes)
    entry: LogEntry = {"key": name, "value": pixels, "shown": PICTURE}
    if span:
        entry["range"] = span
    return entry


def _as_array(value: Any) -> Any:
    """Return an array of a figure, a PIL image, a tensor or an array, and None for all else."""
    if value is None or type(value) in (str, int, float, bool, dict, list, tuple):
        return None
    import numpy as np

    # Axes, and what `imshow` returns, know their figure.
    figure = value if hasattr(value, "savefig") else getattr(value, "figure", None)
    if hasattr(figure, "savefig"):
        from PIL import Image

        file = io.BytesIO()
        figure.savefig(file, format="png")  # type: ignore[union-attr]
        return np.asarray(Image.open(file).convert("RGB"))
    if hasattr(value, "getbands"):
        is_map = value.mode[0] in "FI"
        return np.asarray(value if is_map or value.mode == "RGBA" else value.convert("RGB"))
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "uifb":
        return np.ma.filled(value.astype(float), np.nan)
    return np.asarray(value) if hasattr(value, "__array__") else None


def _as_planes(array: Any) -> Any:
    """Return an array as height x width, or with 3 or 4 channels last. None if it is no picture."""
    if array.dtype.kind not in "uifb" or not array.size:
        return None
    while array.ndim > 3 and array.shape[0] == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        return array[..., 0]
    return array if array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4)) else None


def _as_pixels(planes: Any) -> tuple[Any, list[float]]:
    """Return uint8 pixels, and the values of black and white if the array was scaled to them."""
    import numpy as np

    if planes.ndim == 3 and planes.dtype == np.uint8:
        return np.array(planes, order="C"), []
    values = planes.astype(float)
    finite = np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0.0, 0.0)
    if planes.ndim == 3 and low >= 0 and high <= 255:
        low, high, span = 0, 1 if high <= 1 else 255, []
    else:
        span = [float(low), float(high)]
    levels = (np.where(finite, values, low) - low) / ((high - low) or 1)
    pixels = np.ascontiguousarray((levels * 255).round().astype(np.uint8))
    if planes.ndim == 2:
        pixels = np.repeat(pixels[..., None], 3, axis=2)
        pixels[~finite] = _NOT_FINITE
    return pixels, span
