"""Writing into a workspace: in the style of each file, and losing nothing that others wrote."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import MAX_JSON_BYTES, write_atomically
from ..graph.storage import graphs_in
from ..paths import BUNDLED
from .raw import exact

FOLDERS = {"graph": "graphs", "node": "graph_nodes"}
_NAME_PART = re.compile(r"\w([\w .+-]{0,98}[\w+-])?")
_one_writer = threading.Lock()
_SPACE = re.compile(r"[ \t\r\n]*")
_BETWEEN = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class ConflictError(InputError):
    """The file is not as it was when it was read."""


class OutOfBoundsError(InputError):
    """The file is not one that may be written."""


def saved_graphs(root: Path, kind: str) -> dict[str, Path]:
    """Return the workspace's graphs or graph nodes, by name."""
    return graphs_in(root / FOLDERS[kind])


def graph_path(root: Path, name: str, kind: str) -> Path:
    """Return where a graph of this name is, or would be, saved."""
    name = name.strip().removesuffix(".json")
    path = saved_graphs(root, kind).get(name)
    if path is None:
        if not all(_NAME_PART.fullmatch(part) for part in name.split("/")):
            raise InputError(
                f"'{name}' cannot name a graph. Use letters, digits, _ and -, with / for a folder."
            )
        path = root / FOLDERS[kind] / f"{name}.json"
        _refuse_namesake(root, path)
    if not path.resolve().is_relative_to(root.resolve()):
        raise OutOfBoundsError(f"{path} leads out of the workspace. Choose another name.")
    return path


def _refuse_namesake(root: Path, path: Path) -> None:
    """Refuse another graph's bare name, by which commands would find only one of the two."""
    for kind in FOLDERS:
        for other in saved_graphs(root, kind).values():
            if other.stem.casefold() == path.stem.casefold():
                raise ConflictError(f"{other} has this name. Choose another.")


def refuse_bundled_name(name: str) -> None:
    """Refuse a name under which a workspace's graph would hide a bundled one."""
    stem = name.rpartition("/")[2]
    if any(path.stem == stem for path in graphs_in(BUNDLED / "graphs").values()):
        raise ConflictError(f"This would hide the bundled graph '{stem}'. Choose another name.")


def write_graph_file(path: Path, content: bytes, as_read: bytes | None) -> None:
    """Replace the file if it still holds `as_read`; with None, only create it."""
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"The graph is over the limit of {MAX_JSON_BYTES // 2**20} MB.")
    with writing(path):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, durable=True)
        elif as_read is None:
            raise ConflictError(f"{path} already exists. Choose another name.")
        elif path.read_bytes() != as_read:
            fix = "Save under another name, or reload it and lose your changes."
            raise ConflictError(f"{path} has changed since you opened it. {fix}")
        else:
            replace_file(path, content)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Hold off this process's other writers between a conflict check and its write."""
    try:
        with _one_writer:
            yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file's content. Keep its permissions and links, and always advance its time."""
    path = path.resolve()
    before = path.stat()
    if not os.access(path, os.W_OK):
        raise OutOfBoundsError(f"{path} is read-only.")
    write_atomically(path, content, durable=True)
    path.chmod(before.st_mode)
    if path.stat().st_mtime_ns <= before.st_mtime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))


@dataclass
class _Member:
    """A member of an object or an item of a list, by offsets into the text."""

    key: str | None
    value: Any
    start: int
    value_start: int
    end: int


def rewritten(original: bytes, data: Any) -> bytes:
    """Return `data` as JSON in the style of `original`, so that a diff shows only the change."""
    encoding = json.detect_encoding(original)
    text = original.decode(encoding, "surrogatepass")
    start = _past(_SPACE, text, 0)
    old, end = _DECODER.raw_decode(text, start)
    body = _Writer(text).value(_Member(None, old, start, start, end), data, "\n")
    return (text[:start] + body + text[end:]).encode(encoding, "backslashreplace")


def _past(pattern: re.Pattern[str], text: str, offset: int) -> int:
    found = pattern.match(text, offset)
    return found.end() if found else offset


class _Writer:
    def __init__(self, text: str) -> None:
        self._text = text
        indent = re.search(r"\n([ \t]+)", text)
        self._indent = indent[1] if indent else "  "
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._escapes = text.isascii() and "\\u" in text

    def value(self, old: _Member, new: Any, space_before: str) -> str:
        if exact(old.value) == exact(new):
            return self._text[old.value_start : old.end]
        if type(old.value) is type(new) and isinstance(new, dict | list) and old.value and new:
            return self._container(old, new)
        return self._fresh(new, space_before)

    def _fresh(self, value: Any, space_before: str) -> str:
        """Return a new value's text: on several lines only if its neighbours have a line each."""
        indent = self._indent if "\n" in space_before else None
        text = json.dumps(value, indent=indent, ensure_ascii=self._escapes)
        return text.replace("\n", self._newline + space_before.rpartition("\n")[2])

    def _members(self, container: _Member) -> list[_Member]:
        text, members = self._text, []
        offset = _past(_SPACE, text, container.value_start + 1)
        while offset < container.end - 1:
            start, key = offset, None
            if isinstance(container.value, dict):
                key, offset = _DECODER.raw_decode(text, offset)
                offset = _past(_BETWEEN, text, offset)
            value, end = _DECODER.raw_decode(text, offset)
            members.append(_Member(key, value, start, offset, end))
            offset = _past(_BETWEEN, text, end)
        return members

    def _container(self, old: _Member, new: dict[str, Any] | list[Any]) -> str:
        text, members = self._text, self._members(old)
        opening = text[old.value_start + 1 : members[0].start]
        gaps = {b.start: text[a.end : b.start] for a, b in pairwise(members)}
        usual_gap = next(reversed(gaps.values()), "," + (opening if "\n" in opening else " "))
        parts: list[str] = []
        for key, value, known in _paired(members, new):
            gap = gaps.get(known.start if known else -1, usual_gap) if parts else opening
            if known:
                parts += [gap, text[known.start : known.value_start], self.value(known, value, gap)]
            else:
                name = "" if key is None else f"{self._fresh(key, '')}: "
                parts += [gap, name, self._fresh(value, gap)]
        return text[old.value_start] + "".join(parts) + text[members[-1].end : old.end]


def _paired(
    members: list[_Member], new: dict[str, Any] | list[Any]
) -> list[tuple[str | None, Any, _Member | None]]:
    """Return each new member's key and value, and the old member whose text it may use."""
    if isinstance(new, dict):
        by_key = {member.key: member for member in members}
        return [(key, value, by_key.get(key)) for key, value in new.items()]
    by_name = {_name(member.value, n): member for n, member in enumerate(members)}
    same = {exact(member.value): member for member in members if isinstance(member.value, dict)}
    return [
        (None, value, same.get(exact(value)) or by_name.get(_name(value, n)))
        for n, value in enumerate(new)
    ]


def _name(item: Any, position: int) -> str | int:
    return str(item["id"]) if isinstance(item, dict) and "id" in item else position
