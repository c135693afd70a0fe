"""The execution log: one JSON line for each firing."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel

from ..engine.records import Firing, Observer
from ..graph.display import to_plain
from ..graph.plan import PlanNode
from ..graph.wire_types import item_type
from ..keys import Masker
from .assets import AssetWriter, is_frame
from .log_changes import MIN_GROWTH, ChangeReader, ChangeWriter

# off: nothing. timing: who fired and how long. values: ports too. full: frames as well.
LogLevel = Literal["off", "timing", "values", "full"]
_DUMP = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS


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


class ExecutionLogger(Observer):
    """Writes each line at once, so that a crash loses no finished firing."""

    def __init__(self, folder: Path, execution_id: str, source: str, level: LogLevel) -> None:
        self._constant = {"execution_id": execution_id, "source": source}
        self._with_values = level in ("values", "full")
        self._assets = AssetWriter(folder) if level == "full" else None
        self._file = os.open(folder / "log.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # For each node: the fields that never change, and its ports that carry frames.
        self._known: dict[PlanNode, tuple[dict[str, Any], dict[str, str]]] = {}
        self._count = 0
        self._changes, self._mask = ChangeWriter(), Masker()
        self._failure: OSError | None = None

    def node_finish(self, firing: Firing) -> None:
        fixed, frame_ports = self._known.get(firing.node) or self._meet(firing)
        self._count += 1
        entry = {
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
            self._add_uncommon(entry, firing)
        try:
            line = orjson.dumps(entry, to_plain, _DUMP)
        except TypeError:  # A cycle, a huge integer, or text that is not Unicode.
            line = orjson.dumps({k: _narrowed(to_plain(v)) for k, v in entry.items()} | _at(entry))
            line += b"\n"
        line = self._mask(line)
        if len(line) > MIN_GROWTH:
            line = self._changes.shortened(entry, line, os.lseek(self._file, 0, os.SEEK_END))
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

    def _meet(self, firing: Firing) -> tuple[dict[str, Any], dict[str, str]]:
        node = firing.node
        fixed: dict[str, Any] = self._constant.copy()
        fixed["node_id"], fixed["node_type"], fixed["node_label"] = node.id, node.type, node.label
        types = node.ports.inputs | node.ports.outputs
        if self._with_values:
            fixed["port_wire_types"] = types
        frame_ports = {}
        for port, wire_type in types.items() if self._assets else ():
            if wire_type and ("IMAGE" in wire_type or "DEPTH" in wire_type):
                frame_ports[port] = wire_type
        if firing.parent_node_id is None:
            self._known[node] = (fixed, frame_ports)
        return fixed, frame_ports

    def _add_uncommon(self, entry: dict[str, Any], firing: Firing) -> None:
        inner_log = []
        for item in firing.inner_log:
            if item["key"] == "_transport":
                entry |= item["value"]
            elif self._with_values or item["key"] == "usage":
                inner_log.append(item)
        entry |= {"inner_log": inner_log, "error": firing.error}
        if firing.parent_node_id:
            entry |= {
                "parent_node_id": firing.parent_node_id,
                "dynamic_index": firing.dynamic_index,
            }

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


def _at(entry: dict[str, Any]) -> dict[str, Any]:
    return {"timestamp": entry["timestamp"]}


def _narrowed(plain: Any) -> Any:
    """JSON data with the integers that exceed 64 bits as text."""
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

    def inner_log(self, entries: list[dict[str, Any]]) -> None:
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
    """The records of a JSONL file, less any line that a crash cut short."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                yield orjson.loads(line)
            except orjson.JSONDecodeError:
                continue


def read_firings(log: Path) -> Iterator[dict[str, Any] | None]:
    """Each line of a log as a whole record, or None for one that is damaged."""
    if not log.exists():
        return
    reader, offset = ChangeReader(log), 0
    with log.open("rb") as file:
        for line in file:
            try:
                record = reader.whole(line, offset)
            except ValueError:
                record = None
            offset += len(line)
            yield record


def read_usage(folder: Path) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for record in read_lines(folder / "usage.jsonl"):
        totals.update(record)
    return dict(totals)
