"""Whose error a log record is, and what is logged while a nodeset loads or an episode begins."""

from __future__ import annotations

import logging
import re
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Iterator

_MAX_KEPT = 10
# The top-level modules of the user's own code, wherever it is installed.
_users_modules = {"workspace"}
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/")


@dataclass(frozen=True)
class LoggedError:
    text: str
    # A library's error may be routine, so only the others fail an episode.
    of_library: bool = False

    @classmethod
    def of(cls, record: logging.LogRecord) -> LoggedError:
        try:
            text = record.getMessage()
        except Exception:  # noqa: BLE001 - logging must not raise into its caller
            text = str(record.msg)
        return cls(text[:500], is_library(record.pathname))

    def after(self, words: str) -> LoggedError:
        return LoggedError(f"{words}: {self.text}", self.of_library)


def note_users_module(name: str) -> None:
    if not name.startswith(("agentcanvas_flows", "functools")):
        _users_modules.add(name.partition(".")[0])


def is_users_module(name: str) -> bool:
    return name.partition(".")[0] in _users_modules


def is_library(file: str) -> bool:
    """Tell by the file that logged, since a node may use any logger, even a library's."""
    if installed := _INSTALLED.match(file):
        return installed[1] != "agentcanvas_flows" and not is_users_module(installed[1])
    return bool(_STANDARD_LIBRARY.search(file))


@dataclass
class Logged:
    """The first distinct messages of each kind."""

    errors: list[LoggedError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def keep(self, record: logging.LogRecord) -> None:
        said = LoggedError.of(record)
        if record.levelno >= logging.ERROR:
            # A talkative library must not crowd a nodeset's own error out.
            alike = [error for error in self.errors if error.of_library == said.of_library]
            if len(alike) < _MAX_KEPT and said not in alike:
                self.errors.append(said)
        elif len(self.warnings) < _MAX_KEPT and said.text not in self.warnings:
            self.warnings.append(said.text)


class ErrorHandler(logging.Handler):
    """A handler for the root logger that also gets a node's errors which do not propagate there."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        _watch_new_records()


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


def log_again(errors: list[LoggedError]) -> None:
    """Tell the listeners what a module logged when it was imported, which it is only once."""
    for listener in _listeners.get():
        listener.errors += [error for error in errors if error not in listener.errors]


@lru_cache(maxsize=None)
def _watch_new_records() -> None:
    """Hear each new record. A root handler would make a nodeset's basicConfig() do nothing."""
    make = logging.getLogRecordFactory()

    def make_and_tell(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make(*arguments, **keywords)
        for listener in _listeners.get() if (record.levelno or 0) >= logging.WARNING else ():
            listener.keep(record)
        is_error = (record.levelno or 0) >= logging.ERROR
        if is_error and not _reaches_root(record.name) and not is_library(record.pathname):
            for handler in logging.root.handlers:
                if isinstance(handler, ErrorHandler):
                    handler.handle(record)
        return record

    logging.setLogRecordFactory(make_and_tell)


def _reaches_root(name: str) -> bool:
    logger = logging.getLogger(name)
    while logger.parent is not None and logger.propagate:
        logger = logger.parent
    return logger.parent is None
