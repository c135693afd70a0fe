"""Frames of a log, encoded and written on a thread so that firings do not wait for it."""

from __future__ import annotations

import queue
import re
import threading
from pathlib import Path
from typing import Any

from ..files import write_atomically
from ..graph.display import depth_to_gray, encode_picture

_BACKLOG = 64
_REMEMBERED = 32


class AssetWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Bounded, so that a run which outpaces the encoder slows down instead of filling memory.
        self._backlog: queue.Queue[tuple[str, str, Any] | None] = queue.Queue(_BACKLOG)
        self._thread: threading.Thread | None = None
        # By the id of the array: one frame passes through many ports, and is saved once.
        self._recent: dict[int, tuple[Any, dict[str, Any]]] = {}
        self.failure: OSError | None = None

    def save(self, array: Any, wire_type: str, stem: str) -> dict[str, Any]:
        """Queue a frame, and return what stands for it in the log."""
        import numpy as np

        copy, reference = self._recent.get(id(array), (None, {}))
        # Simulators reuse buffers, and Python reuses ids, so the content is compared too.
        if copy is not None and np.array_equal(copy, array):
            return reference
        name = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)[:120]
        name += ".png" if wire_type == "DEPTH" else ".jpg"
        reference = {"__type": "asset", "path": f"assets/{name}", "wire_type": wire_type}
        reference |= {"shape": list(array.shape), "dtype": str(array.dtype)}
        copy = array.copy()
        self._recent.pop(id(array), None)
        self._recent[id(array)] = (copy, reference)
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        if self._thread is None:
            self._thread = threading.Thread(target=self._encode_backlog, daemon=True)
            self._thread.start()
        self._backlog.put((name, wire_type, copy))
        return reference

    def close(self) -> None:
        if self._thread is not None:
            self._backlog.put(None)
            self._thread.join()
            self._thread = None

    def _encode_backlog(self) -> None:
        for name, wire_type, array in iter(self._backlog.get, None):
            try:
                is_depth = wire_type == "DEPTH"
                content = encode_picture(
                    depth_to_gray(array) if is_depth else array, "PNG" if is_depth else "JPEG"
                )
                (self._folder / "assets").mkdir(exist_ok=True)
                # A live viewer must not see half a file.
                write_atomically(self._folder / "assets" / name, content)
            except OSError as error:
                # Pillow reports an image that it cannot encode as an OSError with no number.
                self.failure = self.failure or (error if error.errno else None)
            except (ValueError, TypeError):
                continue


def is_frame(value: Any, wire_type: str | None) -> bool:
    """Whether a value can be saved as a picture of this type."""
    if wire_type not in ("IMAGE", "DEPTH") or type(value).__name__ != "ndarray":
        return False
    shape, channels = value.shape, (1,) if wire_type == "DEPTH" else (3, 4)
    fits = len(shape) == 2 or (len(shape) == 3 and shape[2] in channels)
    return fits and value.size > 0 and value.dtype.kind in "uifb"
