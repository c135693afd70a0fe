"""The execution log: one JSON line for each firing, and the frames that the lines name."""

from __future__ import annotations

import os
import queue
import re
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, Field, JsonValue

from ..engine.records import Firing, Observer
from ..graph.display import depth_to_gray, encode_picture, to_plain
from ..graph.plan import PlanNode
from ..graph.wire_types import item_type
from ..keys import Masker
from ..llm.call_record import MODEL_CALL, PICTURE, LogEntry, MadeCall
from .archive import FRAMES_FILE, ArchiveWriter
from .calls import CALLS_FILE, CallIndex, CallWriter, ModelCall, take_calls
from .log_changes import MIN_GROWTH, ChangeReader, ChangeWriter
from .options import LogLevel

_DUMP = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_BACKLOG = 64
# Such frames are not worth starting a thread for.
_FEW_PIXELS = 64 * 64
_REMEMBERED = 32
# With its folder, a number and its suffix, a name must fit in the 100 bytes of a tar header.
_LONGEST_STEM = 78
# Stands for a wire type, for a picture of `ctx.log`. Maps need their exact pixels.
_LOGGED = "LOGGED"


class NodeLogEntry(BaseModel):
    """One firing. A line of log.jsonl leaves out the fields that have their default."""

    timestamp: datetime
    execution_id: str
    source: str
    step: int
    node_id: str
    node_type: str
    node_label: str = ""
    duration_ms: float = 0.0
    queue_wait_ms: float | None = None
    compute_ms: float | None = None
    transport_ms: float | None = None
    transfer_bytes: int | None = None
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    inner_log: list[dict[str, Any]] = []
    port_wire_types: dict[str, str | None] = {}
    error: str | None = None
    parent_node_id: str | None = None
    dynamic_index: int | None = None
    # They are stored in a file of their own, and `read_firings` adds them.
    calls: list[ModelCall] = Field(default=[], exclude=True)

    @property
    def has_values(self) -> bool:
        """Whether it was logged at a level that keeps inputs and outputs."""
        return "outputs" in self.model_fields_set


class _Known(NamedTuple):
    """A node's fields that never change, and the wire types of its ports that carry frames."""

    fixed: dict[str, str | dict[str, str | None]]
    frame_ports: dict[str, str]


class ExecutionLogger(Observer):
    """Writes each line at once, so that a crash loses no finished firing."""

    def __init__(self, folder: Path, execution_id: str, source: str, level: LogLevel) -> None:
        self._constant = {"execution_id": execution_id, "source": source}
        self._with_values = level in ("values", "full")
        self._assets = AssetWriter(folder) if level == "full" else None
        self._file = os.open(folder / "log.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._known: dict[PlanNode, _Known] = {}
        self._count = 0
        self._changes, self._mask = ChangeWriter(), Masker()
        self._calls = CallWriter(folder, self._assets.archive if self._assets else None, self._mask)
        self._last_shown: dict[tuple[str, str], Any] = {}
        self._failure: OSError | None = None

    def model_call(self, node: PlanNode, step: int, call: MadeCall) -> None:
        try:
            if self._with_values:
                self._calls.write(node.id, step, call)
        except OSError as error:
            self._failure = error

    def node_finish(self, firing: Firing) -> None:
        fixed, frame_ports = self._known.get(firing.node) or self._meet(firing)
        self._count += 1
        entry: dict[str, Any] = {
            "timestamp": datetime.now(UTC),
            "step": firing.step,
            **fixed,
            "duration_ms": int(firing.duration_s * 1e6) / 1e3,
        }
        if self._with_values:
            entry["inputs"], entry["outputs"] = firing.inputs, firing.outputs
            if frame_ports:
                entry["inputs"] = self._with_frames(firing.inputs, frame_ports, firing, "in_")
                entry["outputs"] = self._with_frames(firing.outputs, frame_ports, firing, "")
        if firing.inner_log or firing.error is not None or firing.parent_node_id:
            entry["inner_log"], entry["error"] = [], firing.error
            for item in firing.inner_log:
                if "shown" in item:
                    if self._with_values:
                        entry["inner_log"].append(self._shown(item, firing, entry["inner_log"]))
                elif item["key"] == "_transport":
                    entry |= item["value"]
                elif item["key"] == MODEL_CALL and isinstance(item["value"], dict):
                    call = _own_call(item["value"], firing, entry.get("inputs", {}))
                    self.model_call(firing.node, firing.step, call)
                elif self._with_values or item["key"] == "usage":
                    entry["inner_log"].append(item)
        if firing.parent_node_id:
            entry["parent_node_id"] = firing.parent_node_id
            entry["dynamic_index"] = firing.dynamic_index
        try:
            line = orjson.dumps(entry, to_plain, _DUMP)
        except TypeError:  # A cycle, a huge integer, or text that is not Unicode.
            plain = {k: _narrowed(to_plain(v)) for k, v in entry.items()}
            line = orjson.dumps(plain | {"timestamp": entry["timestamp"]}, option=_DUMP)
        line = self._mask(line)
        if len(line) > MIN_GROWTH:
            line = self._changes.shortened(
                firing.node.id, line, os.lseek(self._file, 0, os.SEEK_END)
            )
        try:
            written = os.write(self._file, line)
            while written < len(line):
                written += os.write(self._file, line[written:])
        except OSError as error:
            self._failure = error

    node_error = node_finish

    def close(self) -> None:
        """Finish writing. Raises OSError if any of the record could not be written."""
        os.close(self._file)
        if self._assets is not None:
            self._assets.close()
        failure = self._failure or (self._assets and self._assets.failure)
        if failure:
            raise failure

    def _shown(self, item: LogEntry, firing: Firing, before: list[LogEntry]) -> LogEntry:
        """Return an entry of `ctx.log`, with a file in place of its pixels."""
        if item["shown"] != PICTURE or self._assets is None:
            return item
        key, pixels = (firing.node.id, item["key"]), item["value"]
        last = self._last_shown.pop(key, None)
        # The writer knows an array by its id, so a map that has not changed is saved once.
        if last is not None and last.shape == pixels.shape and (last == pixels).all():
            pixels = last
        if len(self._last_shown) < _REMEMBERED:
            self._last_shown[key] = pixels
        stem = f"s{firing.step}_f{self._count}_log{len(before)}__{item['key']}"
        return {**item, "value": self._assets.save(pixels, _LOGGED, stem)}

    def _meet(self, firing: Firing) -> _Known:
        node = firing.node
        types = node.ports.inputs | node.ports.outputs
        names = {"node_id": node.id, "node_type": node.type, "node_label": node.label}
        known = _Known({**self._constant, **names}, {})
        if self._with_values:
            known.fixed["port_wire_types"] = types
        for port, wire_type in types.items() if self._assets else ():
            if wire_type and ("IMAGE" in wire_type or "DEPTH" in wire_type):
                known.frame_ports[port] = wire_type
        if firing.parent_node_id is None:
            self._known[node] = known
        return known

    def _with_frames(
        self, values: dict[str, Any], frame_ports: dict[str, str], firing: Firing, side: str
    ) -> dict[str, Any]:
        def saved(value: Any, wire_type: str, name: str) -> Any:
            if self._assets is None or not is_frame(value, wire_type):
                return value
            label = (firing.node.label or firing.node.id)[:40]
            stem = f"s{firing.step}_f{self._count}_{label}__{side}{name}"
            return self._assets.save(value, wire_type, stem)

        shown = dict(values)
        for port in frame_ports.keys() & values.keys():
            value, item = values[port], item_type(frame_ports[port])
            if item and isinstance(value, list):
                items = [saved(each, item, f"{port}_{i}") for i, each in enumerate(value)]
                shown[port] = {"__type": "image_list", "wire_type": frame_ports[port]}
                shown[port] |= {"count": len(items), "items": items}
            else:
                shown[port] = saved(value, item or frame_ports[port], port)
        return shown


def _own_call(told: dict[str, Any], firing: Firing, inputs: dict[str, Any]) -> MadeCall:
    """Return a call that a node told of. Its pictures are the node's input images."""
    content: list[dict[str, Any]] = [{"type": "text", "text": str(told.get("prompt", ""))}]
    for value in inputs.values():
        for item in value.get("items", [value]) if _is_stored(value) else ():
            content += [{"type": PICTURE, "path": item["path"]}] if _is_stored(item) else []
    usage = to_plain(next((e["value"] for e in firing.inner_log if e["key"] == "usage"), {}))
    usage = usage if isinstance(usage, dict) else {}
    return MadeCall(
        messages=[{"role": "user", "content": content}],
        model=str(told.get("model", "")),
        replies=[str(told.get("reply", ""))],
        usage=usage,
        cached="cache_hits" in usage,
    )


def _is_stored(value: Any) -> bool:
    return isinstance(value, dict) and value.get("__type") in ("asset", "image_list")


def _narrowed(plain: Any) -> Any:
    """Return JSON data with the integers that exceed 64 bits as text."""
    if isinstance(plain, dict):
        return {key: _narrowed(value) for key, value in plain.items()}
    if isinstance(plain, list):
        return [_narrowed(value) for value in plain]
    return str(plain) if isinstance(plain, int) and plain.bit_length() > 63 else plain


class UsageMeter(Observer):
    """Sums what firings log as "usage". It is kept on disk too, where a killed lane leaves it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "usage.jsonl"
        self.totals: Counter[str] = Counter()
        self.models: set[str] = set()
        self.answered_by: dict[str, set[str]] = {}

    def inner_log(self, entries: list[LogEntry]) -> None:
        for item in entries:
            if item["key"] == "usage" and isinstance(item["value"], dict):
                plain = to_plain(item["value"])
                numbers = {k: v for k, v in plain.items() if type(v) in (int, float)}
                self.totals.update(numbers)
                if isinstance(plain.get("model"), str):
                    self.models.add(plain["model"])
                    if isinstance(asked := plain.get("asked_for"), str):
                        self.answered_by.setdefault(asked, set()).add(plain["model"])
                with self._path.open("ab") as file:
                    file.write(orjson.dumps(numbers, option=orjson.OPT_APPEND_NEWLINE))


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the records of a JSONL file, less any line that a crash cut short."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                yield orjson.loads(line)
            except orjson.JSONDecodeError:
                continue


def read_firings(log: Path) -> Iterator[NodeLogEntry | None]:
    """Yield the firing of each line of a log, or None for a line that is damaged."""
    if not log.exists():
        return
    reader, offset = ChangeReader(log), 0
    calls: dict[str, deque[ModelCall]] = defaultdict(deque)
    for call in CallIndex(log.with_name(CALLS_FILE)).grown().calls:
        calls[call.node_id].append(call)
    with log.open("rb") as file:
        for line in file:
            try:
                firing = NodeLogEntry.model_validate(reader.whole(line, offset))
            except ValueError:
                firing = None
            if firing is not None and firing.node_id in calls:
                firing.calls = list(take_calls(calls[firing.node_id], offset))
            offset += len(line)
            yield firing


def read_usage(folder: Path) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for record in read_lines(folder / "usage.jsonl"):
        totals.update(record)
    return dict(totals)


class AssetWriter:
    """Encodes and writes frames, the large ones on a thread, so that firings do not wait."""

    def __init__(self, folder: Path) -> None:
        self.archive = ArchiveWriter(folder / FRAMES_FILE)
        self._count = 0
        # Bounded, so that a run which outpaces the encoder slows down instead of filling memory.
        self._backlog: queue.Queue[tuple[str, str, Any] | None] = queue.Queue(_BACKLOG)
        self._thread: threading.Thread | None = None
        # By the id of the array: one frame passes through many ports, and is saved once.
        self._recent: dict[int, tuple[Any, dict[str, JsonValue]]] = {}
        self.failure: OSError | None = None

    def save(self, array: Any, wire_type: str, stem: str) -> dict[str, JsonValue]:
        """Queue a frame, and return what stands for it in the log."""
        import numpy as np

        copy, reference = self._recent.get(id(array), (None, {}))
        # Simulators reuse buffers, and Python reuses ids, so the content is compared too.
        if copy is not None and np.array_equal(copy, array):
            return reference
        self._count += 1
        name = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)[:_LONGEST_STEM]
        # What was replaced or cut off may be all that told two ports apart.
        name += f"-{self._count}" if name != stem else ""
        name += ".png" if wire_type in ("DEPTH", _LOGGED) else ".jpg"
        reference = {"__type": "asset", "path": f"assets/{name}", "wire_type": wire_type}
        reference |= {"shape": list(array.shape), "dtype": str(array.dtype)}
        copy = array.copy()
        self._recent.pop(id(array), None)
        self._recent[id(array)] = (copy, reference)
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        if self._thread is None and copy.shape[0] * copy.shape[1] <= _FEW_PIXELS:
            # The user's code may have told NumPy to raise in this thread.
            with np.errstate(all="ignore"):
                self._encode(name, wire_type, copy)
            return reference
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
        try:
            self.archive.close()
        except OSError as error:
            self.failure = self.failure or error

    def _encode_backlog(self) -> None:
        for frame in iter(self._backlog.get, None):
            self._encode(*frame)

    def _encode(self, name: str, wire_type: str, array: Any) -> None:
        try:
            with suppress(ValueError, TypeError):
                pixels = depth_to_gray(array) if wire_type == "DEPTH" else array
                content = encode_picture(pixels, "PNG" if name.endswith(".png") else "JPEG")
                self.archive.add(f"assets/{name}", content)
        except OSError as error:
            # Pillow reports an image that it cannot encode as an OSError with no number.
            self.failure = self.failure or (error if error.errno else None)


def is_frame(value: Any, wire_type: str | None) -> bool:
    """Return whether a value can be saved as a picture of this type."""
    if wire_type not in ("IMAGE", "DEPTH") or type(value).__name__ != "ndarray":
        return False
    shape, channels = value.shape, (1,) if wire_type == "DEPTH" else (3, 4)
    fits = len(shape) == 2 or (len(shape) == 3 and shape[2] in channels)
    return fits and value.size > 0 and value.dtype.kind in "uifb"
