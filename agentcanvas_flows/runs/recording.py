"""Everything that records one execution into its folder, opened and closed together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..engine.records import Observer
from .error_bus import ErrorBus
from .live import LiveWriter
from .log import ExecutionLogger, LogLevel, UsageMeter


class Recording(NamedTuple):
    folder: Path
    bus: ErrorBus
    usage: UsageMeter
    live: LiveWriter
    observers: list[Observer]


@contextmanager
def recording(
    folder: Path, execution_id: str, source: str, level: LogLevel, interactive: bool = False
) -> Iterator[Recording]:
    """Record what the block executes. On exit, raise OSError if the log was not written."""
    bus, usage = ErrorBus(folder, execution_id), UsageMeter(folder)
    log = None if level == "off" else ExecutionLogger(folder, execution_id, source, level)
    live = LiveWriter(folder, always=interactive)
    try:
        with bus.bridging_logs(), live.publishing():
            yield Recording(folder, bus, usage, live, [bus, usage, live, *([log] if log else [])])
    finally:
        if log is not None:
            log.close()
