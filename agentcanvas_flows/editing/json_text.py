"""Writing changed JSON in the style of its file, so that a diff shows only the change."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .raw import exact

_SPACE = re.compile(r"[ \t\r\n]*")
_BETWEEN = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
_DECODER = json.JSONDecoder()


@dataclass
class _Member:
    """A member of an object or an item of a list, by offsets into the text."""

    key: str | None
    value: Any
    start: int
    value_start: int
    end: int


def rewritten(original: bytes, data: Any) -> bytes:
    """`data` as JSON. What `original` holds too keeps its text, and the file its encoding."""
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
        """On several lines only where its neighbours have a line each."""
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
    """Each new member's key and value, and the old member whose text it may use."""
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
