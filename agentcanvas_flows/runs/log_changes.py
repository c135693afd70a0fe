"""Log lines that hold only what changed since the node's line before.

A history on a wire is in every firing's values, so whole lines would make the log quadratic.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

FORMAT = 2
# A node's lines are written whole until one is this much longer than its shortest.
MIN_GROWTH = 1024
# A line is written whole again once the changes have cost this many times its length, which
# keeps both the size of the log and the work of reading one line in proportion.
_WHOLE_EVERY = 4
_LEAST_MATCH = 128
_LONG_FIELDS = ("inputs", "outputs", "inner_log", "port_wire_types")
# Text to insert, or the start and the length of a part of the earlier line.
Piece = str | tuple[int, int]


@dataclass
class _Earlier:
    shortest: int
    offset: int = 0
    line: bytes = b""
    spent: int = 0


class ChangeWriter:
    def __init__(self) -> None:
        self._by_node: dict[str, _Earlier] = {}

    def shortened(self, node_id: str, line: bytes, offset: int) -> bytes:
        """Return what to write at `offset` for a firing whose whole line is `line`."""
        earlier = self._by_node.setdefault(node_id, _Earlier(len(line)))
        earlier.shortest = min(earlier.shortest, len(line))
        if len(line) < earlier.shortest + MIN_GROWTH:
            return line
        short = line
        if earlier.line and earlier.spent < _WHOLE_EVERY * len(line):
            record = {k: v for k, v in orjson.loads(line).items() if k not in _LONG_FIELDS}
            record |= {"format": FORMAT, "changes_to": earlier.offset, "crc32": zlib.crc32(line)}
            record["pieces"] = pieces_of(earlier.line.decode(), line.decode())
            short = min(line, orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE), key=len)
        earlier.spent = 0 if short is line else earlier.spent + len(short)
        earlier.offset, earlier.line = offset, line
        return short


class ChangeReader:
    """Rebuilds lines. It keeps each node's latest, so reading in order never goes back."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._by_node: dict[str, tuple[int, str]] = {}

    def whole(self, line: bytes, offset: int) -> Any:
        """Return the record of the line at `offset`. Raises ValueError if it is damaged."""
        record = orjson.loads(line)
        if not isinstance(record, dict) or "changes_to" not in record:
            return record
        try:
            text = self._rebuilt(record, offset)
        except (KeyError, TypeError) as error:
            raise ValueError("it builds on a damaged line") from error
        if zlib.crc32(text.encode()) != record.get("crc32"):
            raise ValueError("it builds on a damaged line")
        self._by_node[record["node_id"]] = offset, text
        return orjson.loads(text)

    def _rebuilt(self, record: dict[str, Any], offset: int) -> str:
        known_offset, text = self._by_node.get(record["node_id"], (None, ""))
        chain = []
        with self._log.open("rb") as file:
            while "changes_to" in record:
                if record["format"] > FORMAT or not 0 <= record["changes_to"] < offset:
                    raise ValueError("it is of a later release, or damaged")
                chain.append(record["pieces"])
                if (offset := record["changes_to"]) == known_offset:
                    break
                file.seek(offset)
                record = orjson.loads(text := file.readline().decode())
        for pieces in reversed(chain):
            text = joined(pieces, text)
        return text


def joined(pieces: list[Piece], old: str) -> str:
    """Return the text that `pieces_of` took apart."""
    return "".join([p if isinstance(p, str) else old[p[0] : p[0] + p[1]] for p in pieces])


def pieces_of(old: str, new: str) -> list[Piece]:
    """Return `new`, made of parts of `old` where it can be. difflib would take quadratic time."""
    pieces: list[Piece] = []
    done = at = old_done = 0
    while at + _LEAST_MATCH <= len(new):
        anchor = new[at : at + _LEAST_MATCH]
        if (first := old.find(anchor)) < 0:
            # Ever longer strides, or new text would be searched for at each of its characters.
            at += max(_LEAST_MATCH // 4, (at - done) // 4)
            continue
        # In a repetitive text, the first place is seldom the right one.
        starts = {first, max(first, old.find(anchor, old_done))}
        length, start = max((_common_length(old, each, new, at), each) for each in starts)
        pieces += [new[done:at], (start, length)]
        done = at = at + length
        old_done = start + length
    return list(filter(None, [*pieces, new[done:]]))


def _common_length(old: str, at_old: int, new: str, at_new: int) -> int:
    length, step = 0, 4096
    while step:
        part = old[at_old + length : at_old + length + step]
        if len(part) == step and new.startswith(part, at_new + length):
            length += step
        else:
            step //= 2
    return length
