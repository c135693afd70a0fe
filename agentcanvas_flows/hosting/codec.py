"""Values between processes: a JSON outline beside raw buffers. Nothing is ever unpickled."""

from __future__ import annotations

import datetime
import os
import sys
from collections import OrderedDict, deque
from dataclasses import fields
from pathlib import Path
from typing import Any, Callable, Iterable

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ..errors import AgentCanvasError
from ..nodes.actions import Chunk
from .messages import RECORDS

_AS_IS = (type(None), bool, int, float, str)
_BASES: dict[type, Any] = {int: int.__index__, float: float.__float__, str: str.__str__}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class UnsendableError(AgentCanvasError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} cannot cross between processes. Send arrays, numbers, text, lists and dicts, "
            'or keep the nodeset in the lane with parallelism = "replicated".'
        )


class HostedObject:
    """Stands for an object that stays in its host. Only that host's nodes can use it."""

    def __init__(self, owner: str, number: int, kind: str) -> None:
        self._reference = [owner, number, kind]

    def __repr__(self) -> str:
        return f"<{self._reference[2]} in a host>"

    def _refuse(self, *_: Any) -> Any:
        # Passing for a true value, or for its own description, would give a wrong result unseen.
        raise UnsendableError(f"A value of type {self._reference[2]}")

    __bool__ = __str__ = __format__ = __len__ = __iter__ = __getitem__ = __eq__ = _refuse
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("shape", "ndim", "dtype"):
            raise AttributeError(name)
        return self._refuse()


def _refuse(value: Any) -> HostedObject:
    raise UnsendableError(f"A value of type {type(value).__name__}")


class Codec:
    """Takes values apart and rebuilds them. Of dataclasses, only those in `records` can cross.

    `export` gives the stand-in for an object that cannot be sent, and `resolve` undoes that.
    """

    def __init__(
        self,
        export: Callable[[Any], HostedObject] = _refuse,
        resolve: Callable[[str, int, str], Any] = HostedObject,
        records: Iterable[Any] = RECORDS,
    ) -> None:
        self._export, self._resolve = export, resolve
        self._records = {kind.__name__: kind for kind in records}
        self._builders = {**_BUILDERS, **self._records}

    def encode(self, value: Any) -> tuple[Any, list[Any]]:
        """Return an outline, whose JSON arrays each start with a tag, and the buffers it names."""
        buffers: list[Any] = []
        try:
            return self._outline(value, buffers), buffers
        except RecursionError:
            raise UnsendableError("A value that contains itself") from None

    def _outline(self, value: Any, buffers: list[Any]) -> Any:
        kind = type(value)
        if kind in _AS_IS:
            return value
        if kind is dict and all(type(key) is str for key in value):
            return {key: self._outline(item, buffers) for key, item in value.items()}
        if kind is np.ndarray and not value.dtype.hasobject:
            layout = self._outline(dtype_to_descr(value.dtype), buffers)
            buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return ["array", len(buffers) - 1, layout, ["tuple", *value.shape]]
        if kind is bytes or kind is bytearray:
            buffers.append(value)
            return [kind.__name__, len(buffers) - 1]
        tag, parts = self._taken_apart(value)
        return [tag, *(self._outline(part, buffers) for part in parts)]

    def _taken_apart(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            return kind.__name__, value
        if kind is Chunk:
            return "chunk", [value.actions]
        if kind is HostedObject:
            return "hosted", value._reference
        if isinstance(value, dict):
            # Simulators subclass dict for their observations, and the reader lacks that class.
            return "ordered" if kind is OrderedDict else "dict", value.items()
        if kind is np.ndarray and value.dtype == object:
            return "objects", (value.shape, *value.flat)
        if isinstance(value, np.generic):
            return "scalar", [np.asarray(value)]
        for base, plain in _BASES.items():
            if isinstance(value, base):  # Such as a simulator's enumeration of actions.
                return "plain", [plain(value)]
        if self._records.get(kind.__name__) is kind:
            return kind.__name__, [getattr(value, field.name) for field in fields(value)]
        if kind is complex:
            return "complex", (value.real, value.imag)
        if kind is deque:
            return "deque", (list(value), value.maxlen)
        if kind in (datetime.datetime, datetime.date):
            return kind.__name__, [value.isoformat()]
        if isinstance(value, os.PathLike):
            return "path", [os.fsdecode(value)]
        return _library_parts(value) or ("hosted", self._export(value)._reference)

    def decode(self, outline: Any, buffers: list[Any]) -> Any:
        if type(outline) is dict:
            return {key: self.decode(item, buffers) for key, item in outline.items()}
        if type(outline) is not list:
            return outline
        tag, parts = outline[0], [self.decode(part, buffers) for part in outline[1:]]
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](parts)
        if tag == "array":
            return np.ndarray(parts[2], _plain_dtype(parts[1]), buffers[parts[0]])
        if tag in ("bytes", "bytearray"):
            return (bytes if tag == "bytes" else bytearray)(buffers[parts[0]])
        return self._resolve(*parts) if tag == "hosted" else self._builders[tag](*parts)


def _plain_dtype(layout: Any) -> np.dtype[Any]:
    dtype = descr_to_dtype(layout)
    if dtype.hasobject:
        raise UnsendableError("A buffer of pointers")
    return dtype


def _library_parts(value: Any) -> tuple[str, Any] | None:
    torch, pillow = sys.modules.get("torch"), sys.modules.get("PIL.Image")
    if torch is not None and isinstance(value, torch.Tensor):
        name, tensor = str(value.dtype).rpartition(".")[2], value.detach().cpu()
        return "tensor", ((tensor.float() if name == "bfloat16" else tensor).numpy(), name)
    if pillow is not None and isinstance(value, pillow.Image):
        return "picture", (value.mode, value.size, value.tobytes(), value.getpalette())
    return None


def _tensor(array: Any, dtype: str) -> Any:
    try:
        import torch
    except ImportError:
        return array
    return torch.from_numpy(array).to(getattr(torch, dtype))


def _picture(mode: str, size: tuple[int, int], content: bytes, palette: Any) -> Any:
    from PIL import Image

    picture = Image.frombytes(mode, size, content)
    if palette:
        picture.putpalette(palette)
    return picture


def _objects(shape: tuple[int, ...], *items: Any) -> Any:
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array.reshape(shape)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *pairs: dict(pairs),
    "ordered": lambda *pairs: OrderedDict(pairs),
    "objects": _objects,
    "scalar": lambda array: array[()],
    "plain": lambda value: value,
    "chunk": Chunk,
    "complex": complex,
    "deque": deque,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "path": Path,
    "tensor": _tensor,
    "picture": _picture,
}
