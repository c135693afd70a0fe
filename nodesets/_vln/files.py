"""Finds and parses data files, plain or gzipped."""

from __future__ import annotations

import gzip
import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError

MAX_FILE_BYTES = 2 * 2**30
MAX_FOLDER_DEPTH = 6
_GZIP_BEST_RATIO = 1032
_JSON_NAME = re.compile(r"([^.].*)\.jsonl?(\.gz)?", re.IGNORECASE)
# These hold thousands of files, and no annotations or scenes.
BULK_FOLDER = re.compile(r"\..*|(matterport|undistorted)_\w+_images|pose_traces|eval_runs")
_SPACE = re.compile(r"\s*")
_SYNTAX_CAUSES = {
    "": "the text ends too early",
    "`": "remove the lines of backticks",
    "/": "remove the comment",
    "#": "remove the comment",
    "'": "use double quotes",
}


def stem(path: Path) -> str:
    """The name without .json, .jsonl and .gz."""
    match = _JSON_NAME.fullmatch(path.name)
    return match[1] if match else ""


def json_files(data: Path | None, depth: int = MAX_FOLDER_DEPTH) -> list[Path]:
    """All in and below `data`. Datasets are often linked in, so links are followed, once each."""
    if data is None:
        return []
    root, visited = Path(data).expanduser().absolute(), set()
    found: list[Path] = []
    for name, below, files in os.walk(root, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if real not in visited:
            found += [folder / file for file in sorted(files) if _JSON_NAME.fullmatch(file)]
        is_leaf = real in visited or len(folder.relative_to(root).parts) >= depth
        below[:] = [] if is_leaf else sorted(n for n in below if not BULK_FOLDER.fullmatch(n))
        visited.add(real)
    return found


def only(copies: Sequence[Path]) -> Path:
    """One of several copies of a file, provided that the choice cannot change a score."""
    for other in copies[1:]:
        if _text(other).split() != _text(copies[0]).split():
            raise InputError(
                f"{copies[0]} and {other} differ, and either could be meant. "
                "Remove one, or name a folder with --data that holds only one."
            )
    return copies[0]


def missing(name: str, data: Path | None, source: str) -> str:
    if data is None:
        where = "is needed, and no data folder is set (--data)"
    elif not Path(data).expanduser().is_dir():
        where = f"is needed, and {data} is not a folder"
    else:
        where = f"is not in or below {data}"
    return f"{name} {where}. Get it from {source}."


def misplaced(name: str, data: Path | None) -> str | None:
    """What to say of a file that is below `data`, but not where its dataset is looked for."""
    wanted = stem(Path(name)).lower()
    found = [
        path for path in json_files(data, 2 * MAX_FOLDER_DEPTH) if stem(path).lower() == wanted
    ]
    if not found:
        return None
    return (
        f"{name} is needed. {found[0]} has that name, but its place or its ending is not this "
        f"dataset's. If it is the right file, put it at {Path(str(data), name)}."
    )


def missing_error(lines: Sequence[str]) -> InputError:
    return InputError("Data files are missing:" + "".join(f"\n  - {line}" for line in lines))


def refuse_missing(lines: Sequence[str]) -> None:
    if lines:
        raise missing_error(lines)


def stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int] | None]:
    """What tells a cache that its files have changed."""
    found: dict[Path, tuple[int, int] | None] = {}
    for path in paths:
        try:
            status = path.stat()
            found[path] = (status.st_mtime_ns, status.st_size)
        except OSError:
            found[path] = None
    return found


def read_values(path: Path) -> list[Any]:
    """The one value of a JSON file, or those of a JSON Lines file. A bare NaN is accepted."""
    text, decoder, values = _text(path), json.JSONDecoder(object_pairs_hook=_unique_keys), []
    end = 0
    try:
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, start)
            values.append(value)
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON ({_syntax_cause(error)}).") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from None
    if not values:
        raise InputError(f"{path} is empty; expected JSON.")
    return values


def read_records(path: Path) -> list[Any]:
    """The items of a JSON list, or the lines of a JSON Lines file."""
    values = read_values(path)
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


@contextmanager
def fields_of(place: str) -> Iterator[None]:
    """Around code that takes a record apart: a record of another shape is refused by name."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place} has no {error}. Check that it is the right file.") from None
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{place} has the wrong form ({error}). Check that it is the right file."
        ) from None


def number(value: Any) -> float:
    if not math.isfinite(float(value)):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)


def _syntax_cause(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        return f"remove the comma before {found}"
    return _SYNTAX_CAUSES.get(found, error.msg)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r:.60} is repeated")
            seen.add(key)
    return record


def _refuse_by_size(path: Path, is_packed: bool) -> None:
    size, limit = path.stat().st_size, f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GB"
    if size > MAX_FILE_BYTES:
        raise InputError(f"{limit} unpacked.")
    if is_packed and size * _GZIP_BEST_RATIO > MAX_FILE_BYTES and size > 4:
        with path.open("rb") as file:
            # The last four bytes hold the unpacked size, less any multiple of 4 GB.
            file.seek(-4, os.SEEK_END)
            if int.from_bytes(file.read(), "little") > MAX_FILE_BYTES:
                raise InputError(f"{limit} unpacked, or its gzip data is cut short.")


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            # By content, since browsers unpack downloads without renaming them.
            is_packed = file.peek(2)[:2] == b"\x1f\x8b"
            _refuse_by_size(path, is_packed)
            source = gzip.GzipFile(fileobj=file) if is_packed else file
            raw = bytearray()
            while len(raw) <= MAX_FILE_BYTES and (chunk := source.read(2**22)):
                raw += chunk
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "its gzip data is damaged or cut short"
        raise InputError(f"{path} cannot be read: {cause}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GB unpacked.")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
