"""The ErrorBus: failures and Python log records as envelopes, kept with the run."""

from __future__ import annotations

import logging
import os
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, JsonValue

from ..engine.records import NODE_ERROR, REJECTED, EngineWarning, Failure, Observer
from ..graph.display import to_plain
from ..graph.plan import PlanNode
from ..keys import masked
from ..nodes.logged import ErrorHandler, LoggedError
from .numerals import without_numbers

Severity = Literal["error", "warning", "info", "debug"]
# For each severity in one execution; a node that warns at every firing must not fill the disk.
MAX_STORED = 1000
_MAX_LOGGED, _MAX_OF_ENGINE = 10, 100
_NOISY_LOGGERS = ("httpx", "httpcore", "numba", "PIL", "asyncio", "urllib3", "prefect", "alembic")
_HOST_TOKEN = re.compile(r"(/t/)[0-9a-f]{32}")
_TITLES = {
    "MISSPELT_OUTPUT": "An output may be misspelt",
    "HOOK_FAILED": "A hook failed",
    "STEPPED_TWICE": "The agent acted twice",
    "STEPPED_AFTER_END": "The graph went on after the episode's end",
    "REPLACED_METRIC": "The score is not the env's",
    "BAD_METRIC": "A metric was left out",
    "FALLBACK": "A fallback stood in for an answer",
    NODE_ERROR: "An error was reported",
}
_HINTS = {
    "NODE_EXEC_FAIL": "The episode's log shows the inputs that this node was given.",
    "NODE_RESULT_ERROR": "To pass `error` on as data, declare an output port of that name.",
    REJECTED: "This is the agent's result, so no retry or resume plays the episode again.",
    "STALL": "Every branch of the body must bring a value to one of the iterOut's `ports`.",
    "BAD_METRIC": "Give this case a defined value in the node that computes the metric.",
}


class ErrorEnvelope(BaseModel):
    id: str = Field(default_factory=lambda: os.urandom(6).hex())
    ts: datetime = Field(default_factory=lambda: datetime.now(UTC))
    severity: Severity = "error"
    source: str
    code: str
    title: str
    message: str
    scope: dict[str, str | int | None] = {}
    details: dict[str, JsonValue] = {}
    hint: str | None = None


def envelope(**fields: Any) -> ErrorEnvelope:
    """Return an envelope whose text can be stored, and holds no key and no host's token."""
    return ErrorEnvelope(**_clean(to_plain(fields)))


def _clean(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _clean(item) for key, item in value.items()}
    return _HOST_TOKEN.sub(r"\1***", masked(value[:20_000])) if isinstance(value, str) else value


def _scope_of(node: PlanNode | None, step: int) -> dict[str, str | int]:
    return {"node_id": node.id, "node_type": node.type, "step": step} if node else {}


class Distinct:
    """Texts, oldest first. Of those that differ only in a number, the first stands for all."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def add(self, text: str, limit: int) -> None:
        if len(self._texts) < limit:
            self._texts.setdefault(without_numbers(text[:500]), text[:500])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts.values())


class ErrorBus(Observer):
    """Appends envelopes to errors.jsonl, and tells its subscribers."""

    def __init__(self, folder: Path | None = None, execution_id: str = "") -> None:
        self.subscribers: list[Callable[[ErrorEnvelope], None]] = []
        self.warnings = Distinct()
        # Those that put the result in doubt, and those of these that are a node's errors.
        self.doubts, self.node_errors = Distinct(), Distinct()
        # Hears each error that is logged while a node fires, and decides what it costs.
        self.on_logged_error: Callable[[PlanNode, LoggedError], None] | None = None
        self._folder = folder
        self._scope = {"execution_id": execution_id} if execution_id else {}
        self._firing: tuple[PlanNode | None, int] = (None, 0)
        self._stored = Counter[Severity]()

    def publish(self, item: ErrorEnvelope) -> None:
        item.scope = {**self._scope, **item.scope}
        # The engine's are few and may explain a score, so a talkative node cannot crowd them out.
        if item.severity == "warning":
            self.warnings.add(
                item.message, _MAX_OF_ENGINE if item.source == "node" else _MAX_LOGGED
            )
        self._stored[item.severity] += 1
        if self._folder is not None and self._stored[item.severity] <= MAX_STORED:
            # The result carries the failure too, and a full disk is reported by the log.
            with suppress(OSError), (self._folder / "errors.jsonl").open("ab") as file:
                file.write(item.model_dump_json().encode() + b"\n")
        for subscriber in self.subscribers:
            subscriber(item)

    def node_start(self, node: PlanNode, step: int) -> None:
        self._firing = (node, step)

    def failure(self, failure: Failure) -> None:
        scope = {"node_id": failure.node_id, "node_type": failure.node_type, "step": failure.step}
        verb = "stalled" if failure.code == "STALL" else "failed"
        self.publish(
            envelope(
                source="node" if failure.node_id else "graph",
                code=failure.code,
                title=f"{failure.node_id or 'The graph'} {verb}",
                message=failure.error,
                scope={**scope, "origin": " > ".join(failure.path)},
                details={"traceback": failure.traceback} if failure.traceback else {},
                hint=_HINTS.get(failure.code),
            )
        )

    def warning(self, warning: EngineWarning) -> None:
        node, step = self._firing
        node = warning.node or (None if warning.code in (NODE_ERROR, "LOG") else node)
        self.publish(
            envelope(
                severity="warning",
                source="node",
                code=warning.code,
                title=_TITLES.get(warning.code, "A warning"),
                message=str(warning),
                scope=_scope_of(node, step),
            )
        )
        text = _clean(to_plain(str(warning)))
        self.warnings.add(text, _MAX_OF_ENGINE)
        if warning.puts_in_doubt:
            self.doubts.add(text, _MAX_LOGGED)
        if warning.code == NODE_ERROR:
            self.node_errors.add(text, _MAX_LOGGED)

    def log_record(self, record: logging.LogRecord) -> None:
        level = record.levelno
        severity = "error" if level >= 40 else "warning" if level >= 30 else "info"
        node, step = self._firing
        # What is logged before the first firing comes with the nodeset that logged it.
        if node is not None and severity == "error" and self.on_logged_error is not None:
            self.on_logged_error(node, LoggedError.of(record))
        raised = record.exc_info and record.exc_info[1]
        details = {"traceback": "".join(traceback.format_exception(raised))} if raised else {}
        self.publish(
            envelope(
                severity=severity,
                source="log",
                code="LOG",
                title=record.name,
                message=record.getMessage(),
                scope={"origin": record.name, **_scope_of(node, step)},
                details=details,
            )
        )

    @contextmanager
    def bridging_logs(self) -> Iterator[ErrorBus]:
        """Turn Python log records of level INFO and above into envelopes."""
        root, handler = logging.getLogger(), LogBridgeHandler(self)
        level = root.level
        root.addHandler(handler)
        if level > logging.INFO:
            root.setLevel(logging.INFO)
        try:
            yield self
        finally:
            root.removeHandler(handler)
            root.setLevel(level)


class LogBridgeHandler(ErrorHandler):
    def __init__(self, bus: ErrorBus) -> None:
        super().__init__(logging.INFO)
        self._bus, self._pid = bus, os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() != self._pid:
            # A forked worker inherits this handler, but the record is its parent's to write.
            if record.levelno >= logging.WARNING and logging.lastResort:
                logging.lastResort.handle(record)
        elif record.levelno >= logging.WARNING or not record.name.startswith(_NOISY_LOGGERS):
            try:
                self._bus.log_record(record)
            except Exception:  # noqa: BLE001 - logging must not raise into its caller
                self.handleError(record)
