"""The observations and actions that `--record` keeps, and reading them back as arrays.

steps.tar has a compressed file for each action: a line of JSON, then the raw bytes of its arrays.
Nothing is pickled.
"""

from __future__ import annotations

import dataclasses
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ..errors import InputError, suggest
from ..keys import Masker
from .archive import STEPS_FILE, Archive, ArchiveWriter

_END = "end"
_BASES: dict[type, Any] = {int: int.__index__, float: float.__float__, str: str.__str__}


class Step(NamedTuple):
    """An action, with what was observed before it and what it gave. The end has no action."""

    # Empty if nobody looked since the last action.
    observation: dict[str, Any]
    # What a reset gave, which holds from here on. None if there was no reset.
    lasting: dict[str, Any] | None = None
    action: Any = None
    reward: Any = None
    terminated: bool = False
    truncated: bool = False


def snapshot(value: Any, on_foreign: Callable[[Any], None]) -> Any:
    """Return a copy of plain data and arrays. `on_foreign` hears of what becomes None instead."""

    def copied(item: Any) -> Any:
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, np.ndarray | np.generic):
            if item.dtype == object:
                return copied(item.tolist())
            if item.dtype.kind in "biufcmMSUV" and not item.dtype.hasobject:
                return np.array(item) if isinstance(item, np.ndarray) else item.copy()
        for base, plain in _BASES.items():
            if isinstance(item, base):
                return plain(item)
        if isinstance(item, bytes | bytearray):
            return bytes(item)
        if isinstance(item, Mapping):
            return {copied(key): copied(each) for key, each in item.items()}
        if isinstance(item, Sequence):
            return (tuple if isinstance(item, tuple) else list)(map(copied, item))
        if isinstance(item, Enum):
            return copied(item.value)
        if dataclasses.is_dataclass(item):
            return {f.name: copied(getattr(item, f.name)) for f in dataclasses.fields(item)}
        if (array := _array_of(item)) is None:
            on_foreign(item)
        return array

    try:
        return copied(value)
    except (RecursionError, TypeError, AttributeError):
        on_foreign(value)
        return None


def _array_of(value: Any) -> np.ndarray | None:
    """Return a copy of a tensor, a Pillow image or another library's array."""
    with suppress(Exception):
        if type(value).__module__.startswith("torch"):
            value = value.detach().cpu()
            # NumPy has no bfloat16, and float32 holds each of its values.
            value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            array = np.asarray(value).copy()
            return array if array.dtype.kind in "biufc" else None
    return None


class StepWriter:
    """Writes each step at once, so that a kill loses at most the last."""

    def __init__(self, folder: Path) -> None:
        self._archive, self._mask, self._count = ArchiveWriter(folder / STEPS_FILE), Masker(), 0

    def write(self, step: Step) -> None:
        """Add a step whose values are snapshots. Raises OSError if it cannot be written."""
        self._count += 1
        self._archive.add(f"{self._count - 1:06d}", self._encoded(step))

    def close(self, end: Step | None) -> None:
        """Finish the file. Without an `end`, it reads as that of an episode that was killed."""
        try:
            if end is not None:
                self._archive.add(_END, self._encoded(end._replace(action=self._count)))
        finally:
            self._archive.close()

    def _encoded(self, step: Step) -> bytes:
        # By content, since an env may send one frame under several names.
        buffers: dict[bytes, int] = {}

        def outline(value: Any) -> Any:
            """Return JSON data in which each list starts with a tag."""
            if isinstance(value, np.ndarray | np.generic):
                array, tag = np.asarray(value), "array" if type(value) is np.ndarray else "scalar"
                layout = outline(dtype_to_descr(array.dtype))
                if array.dtype.kind in "SU":  # As text, so that a key in it is masked.
                    return [tag, outline(array.tolist()), layout]
                number = buffers.setdefault(array.tobytes(), len(buffers))
                return [tag, number, layout, outline(array.shape)]
            if isinstance(value, bytes):
                return ["bytes", buffers.setdefault(self._mask(value), len(buffers))]
            if isinstance(value, dict):
                if all(type(key) is str for key in value):
                    return {key: outline(item) for key, item in value.items()}
                return ["dict", *map(outline, value.items())]
            if isinstance(value, list | tuple):
                return [type(value).__name__, *map(outline, value)]
            return value

        line = json.dumps([outline(step._asdict()), list(map(len, buffers))]).encode()
        return zlib.compress(b"".join((self._mask(line), b"\n", *buffers)), 1)


def _decoded(content: bytes) -> Step:
    line, _, data = zlib.decompress(content).partition(b"\n")
    outline, sizes = json.loads(line)
    buffers = [data[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]

    def built(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: built(each) for key, each in item.items()}
        if not isinstance(item, list):
            return item
        tag, parts = item[0], list(map(built, item[1:]))
        if tag == "bytes":
            return buffers[parts[0]]
        if tag not in ("array", "scalar"):
            return {"list": list, "tuple": tuple, "dict": dict}[tag](parts)
        dtype = descr_to_dtype(parts[1])
        if dtype.kind in "SU":
            array = np.array(parts[0], dtype)
        else:  # It refuses a dtype that holds pointers.
            array = np.frombuffer(bytearray(buffers[parts[0]]), dtype).reshape(parts[2])
        return array if tag == "array" else array[()]

    return Step(**built(outline))


class _Observations(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        raise KeyError(
            f"{key!r} was not recorded.{suggest(key, self)} A costly observation is recorded only "
            f"when it is read. For every step, put @acf.observes({key!r}) above the agent."
        )


@dataclasses.dataclass(repr=False, eq=False)
class RecordedSteps:
    """An episode's recorded steps. Row t of `observations` is what action t was chosen on."""

    # Each is an array with a row for each action, or a dict or tuple of them, as the values were.
    observations: dict[str, Any]
    actions: Any
    rewards: Any
    terminated: np.ndarray
    truncated: np.ndarray
    # What was observed after the last action, if anything was.
    last_observation: dict[str, Any]
    # False if the episode is still being played, or was killed.
    is_whole: bool

    def __len__(self) -> int:
        return len(self.terminated)

    def __repr__(self) -> str:
        return f"<{len(self)} recorded steps: {', '.join(self.observations)}>"


def read_recording(folder: str | Path) -> RecordedSteps:
    """Return what `--record` kept in the folder of an episode, or of a single run."""
    archive = Archive.of(path := Path(folder).expanduser() / STEPS_FILE)
    if not (names := list(archive.places)):
        raise InputError(f"{folder} has no recorded steps. Play the episode with --record.")
    try:
        steps = [_decoded(archive.read(name)) for name in names]
        end = steps.pop() if names[-1] == _END else None
        is_in_order = names[: len(steps)] == [f"{number:06d}" for number in range(len(steps))]
        if not is_in_order or (end is not None and end.action != len(steps)):
            raise ValueError("a step is missing")
    except (zlib.error, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    seen: list[dict[str, Any]] = []
    lasting: dict[str, Any] = {}
    for step in [*steps, end or Step({})]:
        lasting = lasting if step.lasting is None else step.lasting
        seen.append(lasting | step.observation)
    last = seen.pop()
    return RecordedSteps(
        observations=_Observations(_stacked(seen) if any(seen) else {}),
        actions=_stacked([step.action for step in steps]),
        rewards=_stacked([step.reward for step in steps]),
        terminated=np.array([step.terminated for step in steps], bool),
        truncated=np.array([step.truncated for step in steps], bool),
        last_observation=last if end and (end.observation or not steps) else {},
        is_whole=end is not None,
    )


def _stacked(values: list[Any]) -> Any:
    """Return a row for each value. It is an array of objects unless all are numbers, alike."""
    present = [value for value in values if value is not None]
    if any(map(_is_filled_dict, present)) and all(type(value) is dict for value in present):
        keys = dict.fromkeys(key for value in present for key in value)
        return {key: _stacked([(value or {}).get(key) for value in values]) for key in keys}
    if present and all(type(v) is tuple and len(v) == len(present[0]) for v in present):
        parts = range(len(present[0]))
        if any(isinstance(part, np.ndarray | dict | tuple | str) for part in present[0]):
            return tuple(_stacked([value and value[i] for value in values]) for i in parts)
    with suppress(ValueError, TypeError, OverflowError):
        rows = [np.asarray(value) for value in values]
        dtypes = {row.dtype for row in rows}
        if all(d.kind in "biufc" or (d.kind in "mMV" and len(dtypes) == 1) for d in dtypes):
            array = np.stack(rows) if rows else np.empty(0)
            # A common dtype could round a large integer.
            kept = (row.dtype.kind not in "iu" or row.dtype == array.dtype for row in rows)
            if all(k or array[t].tolist() == rows[t].tolist() for t, k in enumerate(kept)):
                return array
    objects = np.empty(len(values), object)
    for row, value in enumerate(values):
        objects[row] = value
    return objects


def _is_filled_dict(value: Any) -> bool:
    return type(value) is dict and bool(value)
