"""Model calls kept on disk, for all lanes and runs of a user. Runs on Python 3.8."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any, Callable

from ..errors import InputError, ModelCallError, suggest
from ..paths import cache_dir

logger = logging.getLogger(__name__)

MODE_VARIABLE, SIZE_VARIABLE = "AGENTCANVAS_MODEL_CACHE", "AGENTCANVAS_MODEL_CACHE_MB"
MODES = ("local", "all", "replay", "off")
# The file's name holds the version of its format.
_FILE = "model-calls-1{}.db"
# Set for a shard. Jobs on many machines may share a home, so each writes a file of its own.
PART_VARIABLE = "AGENTCANVAS_MODEL_CACHE_PART"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, value TEXT NOT NULL, used_at REAL NOT NULL);
CREATE INDEX IF NOT EXISTS calls_by_use ON calls (used_at);
"""
_DROPPED_AT_ONCE = 50


def cache_mode() -> str:
    mode = os.environ.get(MODE_VARIABLE, "").lower() or MODES[0]
    if mode not in MODES:
        raise InputError(f"{MODE_VARIABLE} is '{mode}'.{suggest(mode, MODES)}")
    return mode


class ModelCache:
    """The calls of one model. `identity` is all that its answers depend on, beside a call's own.

    `pinned` says that the identity holds a revision. Otherwise other weights may hide behind the
    same name, so the calls are kept only on request.
    """

    def __init__(self, identity: Any, pinned: bool = True, mode: str | None = None) -> None:
        self._identity, self._mode = identity, mode or cache_mode()
        self._on = self._mode != "off" and (pinned or self._mode != "local")

    def get(self, call: Any) -> Any:
        """Return what was put for this call, or None. A call is JSON data, and may hold arrays."""
        if not self._on:
            return None
        key = self._key(call)

        def look_up(database: sqlite3.Connection) -> Any:
            row = database.execute("SELECT value FROM calls WHERE key = ?", [key]).fetchone()
            if row is None:
                return None
            database.execute("UPDATE calls SET used_at = ? WHERE key = ?", [time.time(), key])
            return json.loads(row[0])

        found = _with_database(look_up)
        if found is None and self._mode == "replay":
            # The call may have been recorded by a shard.
            for path in sorted(cache_dir().glob(_FILE.format("*"))):
                found = _with_database(look_up, path) if found is None else found
        if found is None and self._mode == "replay":
            raise ModelCallError("this call is not in the cache, and the cache mode is 'replay'")
        return found

    def put(self, call: Any, value: Any) -> None:
        def store(database: sqlite3.Connection) -> None:
            row = [self._key(call), json.dumps(value), time.time()]
            database.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", row)
            _trim(database)

        if self._on:
            _with_database(store)

    def _key(self, call: Any) -> str:
        text = json.dumps([self._identity, call], sort_keys=True, default=_array_content)
        return hashlib.sha256(text.encode()).hexdigest()


def _array_content(array: Any) -> list[Any]:
    if not hasattr(array, "dtype") or array.dtype.hasobject:
        raise TypeError(f"a call that holds a {type(array).__name__} cannot be cached")
    return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


def _with_database(work: Callable[[sqlite3.Connection], Any], path: Path | None = None) -> Any:
    """Do `work` in one transaction. Return None if the cache is unusable: that only costs time."""
    path = path or cache_dir() / _FILE.format(os.environ.get(PART_VARIABLE, ""))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
            database.execute("BEGIN IMMEDIATE")
            result = work(database)
            database.execute("COMMIT")
            return result
    except (sqlite3.Error, OSError, ValueError) as error:
        logger.warning("The model cache %s cannot be used: %s. It is safe to delete.", path, error)
        return None


def _trim(database: sqlite3.Connection) -> None:
    """Drop the calls that were used longest ago. Later ones take over their pages."""

    def used_bytes() -> int:
        names = ("page_count", "freelist_count", "page_size")
        pages, free, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
        return int((pages - free) * size)

    limit = float(os.environ.get(SIZE_VARIABLE) or 1024) * 2**20
    drop = "DELETE FROM calls WHERE key IN (SELECT key FROM calls ORDER BY used_at LIMIT ?)"
    while used_bytes() > limit and database.execute(drop, [_DROPPED_AT_ONCE]).rowcount:
        pass
