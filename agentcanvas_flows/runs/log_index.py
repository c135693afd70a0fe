"""Where each firing stands in a log, so that a long one opens without being held in memory."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..files import collector_paused
from .log import NodeLogEntry
from .log_changes import ChangeReader


class Mark(NamedTuple):
    offset: int
    step: int
    node_id: str
    node_type: str
    duration_ms: float
    failed: bool


class Restore(NamedTuple):
    """A checkpoint that was restored. The log keeps the firings that this undid."""

    log_size: int
    # The first step that was undone.
    step: int
    at: float = 0.0


def is_undone(restores: Sequence[Restore], offset: int, step: int) -> bool:
    """Return whether a restore undid what happened in this step, at this offset of the log."""
    return any(offset < each.log_size and step >= each.step for each in restores)


class LogIndex:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_to = 0
        self._reader = ChangeReader(path)
        self._growing = threading.Lock()
        # The id and type of nodes that give no pose, by the part of their lines that never changes.
        self._plain_nodes: dict[bytes, tuple[str, str]] = {}
        self.marks: list[Mark] = []
        # (step, x, z) of each pose, by the node and port that gave it.
        self.tracks: dict[tuple[str, str], list[tuple[int, float, float]]] = {}
        self._track_offsets: dict[tuple[str, str], list[int]] = {}

    @staticmethod
    def of(path: Path) -> LogIndex:
        """Return the index of this log as it stands now, reading only the lines that are new."""
        if not path.exists():
            return LogIndex(path)
        with path.open("rb") as file:
            # A new attempt has the same path, but its first line has another time.
            index = _kept(path, file.readline(200))
        with index._growing:
            index._grow()
        return index

    def after(self, restores: Sequence[Restore]) -> LogIndex:
        """Return the index without the firings that these restores undid."""
        if not restores:
            return self
        kept = LogIndex(self._path)
        with self._growing:
            kept.marks = [m for m in self.marks if not is_undone(restores, m.offset, m.step)]
            for source, track in self.tracks.items():
                for offset, pose in zip(self._track_offsets[source], track, strict=True):
                    if not is_undone(restores, offset, pose[0]):
                        kept.tracks.setdefault(source, []).append(pose)
        return kept

    @property
    def last_step(self) -> int:
        return max((mark.step for mark in self.marks), default=0)

    def select(
        self, node_id: str | None = None, node_type: str | None = None, step: int | None = None
    ) -> list[Mark]:
        return [
            mark
            for mark in self.marks
            if step in (None, mark.step)
            and node_id in (None, mark.node_id)
            and node_type in (None, mark.node_type)
        ]

    def read(self, marks: Sequence[Mark]) -> list[NodeLogEntry]:
        entries, reader = [], ChangeReader(self._path)
        for mark in marks:
            with self._path.open("rb") as file, suppress(ValueError):
                file.seek(mark.offset)
                record = reader.whole(file.readline(), mark.offset)
                entries.append(NodeLogEntry.model_validate(record))
        return entries

    @collector_paused()
    def _grow(self) -> None:
        add, make, known = self.marks.append, tuple.__new__, self._plain_nodes
        with self._path.open("rb") as file:
            offset = file.seek(self._read_to)
            for line in file:
                if line[-1] != 10:  # It is being written, or a crash cut it short.
                    break
                # Parsing each whole line would take three times as long.
                step, _, rest = line.partition(b',"step":')[2].partition(b",")
                about, _, rest = rest.partition(b',"duration_ms":')
                names = known.get(about)
                with_error = b'"error":"' in rest
                try:
                    if names and not with_error and line[-2] == 125:
                        duration_ms = float(rest.partition(b",")[0].rstrip(b"}\n"))
                        add(make(Mark, (offset, int(step), *names, duration_ms, False)))
                    else:
                        self._parse(line, offset, about)
                except (ValueError, KeyError, TypeError):
                    pass
                offset += len(line)
        self._read_to = offset

    def _parse(self, line: bytes, offset: int, about: bytes) -> None:
        entry = self._reader.whole(line, offset)
        step, names = entry["step"], (entry["node_id"], entry["node_type"])
        self.marks.append(
            Mark(offset, step, *names, entry["duration_ms"], bool(entry.get("error")))
        )
        types = entry.get("port_wire_types", {})
        poses = [port for port in types if types[port] == "POSE"]
        outputs, inputs = entry.get("outputs", {}), entry.get("inputs", {})
        if "duration_ms" not in types and all(p in inputs and p not in outputs for p in poses):
            self._plain_nodes[about] = names
        for port in poses:
            with suppress(TypeError, ValueError, KeyError):
                x, _, z = map(float, outputs[port]["position"])
                self.tracks.setdefault((names[0], port), []).append((step, x, z))
                self._track_offsets.setdefault((names[0], port), []).append(offset)


@lru_cache(maxsize=8)
def _kept(path: Path, beginning: bytes) -> LogIndex:
    return LogIndex(path)
