"""Reading JSON as people save it, writing files in one step, and locking them."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import json
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from .errors import InputError

MAX_JSON_BYTES = 16 * 2**20
MAX_JSON_DEPTH = 100


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection, which slows work that only allocates more than linearly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_json(path: Path, screen: Callable[[Any], None] | None = None) -> Any:
    """Parse a user's JSON file, in UTF-8, -16 or -32, with or without a byte-order mark."""
    return parse_json(read_bounded(path), str(path), screen)


def read_bounded(path: Path) -> bytes:
    """Return the file's bytes, or just enough of too large a file for `parse_json` to refuse."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_JSON_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


@collector_paused()
def parse_json(raw: bytes, origin: str, screen: Callable[[Any], None] | None = None) -> Any:
    """Parse JSON within the size and nesting limits; `origin` names it in errors.

    `screen` may refuse the data before the nesting check, which has to visit all of it.
    """
    if len(raw) > MAX_JSON_BYTES:
        raise InputError(f"{origin} is over the limit of {MAX_JSON_BYTES // 2**20} MB.")
    if not raw.strip():
        raise InputError(f"{origin} is empty; expected JSON.")
    try:
        data = json.loads(raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{origin}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"{origin}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON ({_syntax_cause(error)}).") from None
    except RecursionError:
        raise _too_deep(origin) from None
    except ValueError as error:
        raise InputError(f"{origin}: not valid JSON ({error}).") from None
    if screen:
        screen(data)
    check_depth(data, origin)
    return data


def check_depth(data: Any, origin: str) -> None:
    """Refuse data nested so deeply that recursive code would overflow on it."""
    level = [data] if isinstance(data, (dict, list)) else []
    for _ in range(MAX_JSON_DEPTH):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if item and isinstance(item, (dict, list))
        ]
        if not level:
            return
    raise _too_deep(origin)


def _too_deep(origin: str) -> InputError:
    return InputError(f"{origin} is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")


def _syntax_cause(error: json.JSONDecodeError) -> str:
    before, found = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos : error.pos + 1]
    if before == "," and found in ("}", "]"):
        return f"remove the comma before {found}"
    # From Python 3.13 on, the error points at the comma itself.
    if found == "," and (after := error.doc[error.pos + 1 :].lstrip()[:1]) in ("}", "]"):
        return f"remove the comma before {after}"
    if found == "`":
        return "remove the lines of backticks around the JSON"
    if found in ("/", "#"):
        return "remove the comment: JSON has none"
    if found and found in "'\u201c\u201d\u2018\u2019":
        return 'use straight double quotes: "'
    if found.isspace():
        return f"replace the character {found!r} with a plain space or an escape"
    return error.msg if found else "the text ends too early"


def write_atomically(path: Path, *content: bytes, durable: bool = False) -> None:
    """Replace `path` in one step, so that a reader never sees half of it.

    A `durable` file is on the disk before it replaces the old one, so a power cut spares one.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)  # noqa: PTH105
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def json_bytes(data: Any) -> bytes:
    text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    # A lone surrogate becomes the JSON escape that it was read from.
    return text.encode("utf-8", "backslashreplace")


def write_json(path: Path, data: Any, durable: bool = False) -> None:
    write_atomically(path, json_bytes(data), durable=durable)


@contextlib.contextmanager
def locked(path: Path, wait_s: float = math.inf, shared: bool = False) -> Iterator[TextIO | None]:
    """Lock a file for the block, and yield it. Yield None if others held it for all of `wait_s`.

    The system lets go of the lock when its process dies.
    """
    pid = os.getpid()
    with path.open("a+") as file:
        try:
            yield file if _lock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, wait_s) else None
        finally:
            # A forked child shares the lock. It must neither keep it on, nor end it early.
            if os.getpid() == pid:
                fcntl.flock(file, fcntl.LOCK_UN)


def is_locked(path: Path) -> bool:
    """Return whether a process holds this file's lock, unshared. It needs no right to write."""
    with contextlib.suppress(FileNotFoundError), path.open() as file:
        return not _lock(file, fcntl.LOCK_SH, wait_s=0)
    return False


def _lock(file: TextIO, mode: int, wait_s: float) -> bool:
    deadline = time.monotonic() + wait_s
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, mode if wait_s == math.inf else mode | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
