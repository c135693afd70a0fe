"""What is logged outside any firing: while a nodeset loads, or an env begins an episode."""

from __future__ import annotations

import logging
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Iterator

_MAX_KEPT = 10


@dataclass
class Logged:
    """The first distinct messages of each kind."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def keep(self, record: logging.LogRecord) -> None:
        kept = self.errors if record.levelno >= logging.ERROR else self.warnings
        try:
            message = record.getMessage()[:500]
        except Exception:  # noqa: BLE001 - logging must not raise into its caller
            message = str(record.msg)[:500]
        if len(kept) < _MAX_KEPT and message not in kept:
            kept.append(message)


_listeners: ContextVar[tuple[Logged, ...]] = ContextVar("log_listeners", default=())


@contextmanager
def listening_to_logs() -> Iterator[Logged]:
    _watch_new_records()
    logged = Logged()
    token = _listeners.set((*_listeners.get(), logged))
    try:
        yield logged
    finally:
        _listeners.reset(token)


@lru_cache(maxsize=None)
def _watch_new_records() -> None:
    """Not a handler: one on the root logger would make a nodeset's basicConfig() do nothing."""
    make = logging.getLogRecordFactory()

    def make_and_tell(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make(*arguments, **keywords)
        for listener in _listeners.get() if (record.levelno or 0) >= logging.WARNING else ():
            listener.keep(record)
        return record

    logging.setLogRecordFactory(make_and_tell)
