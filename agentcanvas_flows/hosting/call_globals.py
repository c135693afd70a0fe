"""Several lanes' calls share a host's globals. Each gets its own back whenever it goes on."""

from __future__ import annotations

import logging
import os
import time
import types
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Coroutine, Generator

from ..llm.call_record import CallRecord, use_call_record
from ..llm.profiles import use_profiles
from ..nodes import seeding
from ..nodes.forks import end_child
from ..nodes.loaded import SERVER_URLS
from ..nodes.logged import ErrorHandler
from .messages import CallOutcome
from .process import ActivityWriter

_MAX_RECORDS = 1000
_current: ContextVar[Call | None] = ContextVar("hosted_call", default=None)


@dataclass(eq=False)
class Call:
    session: Any
    node_id: str = ""
    node_type: str = ""
    step: int = 0
    # The state of the lane's random generators.
    generators: Any = None
    call_record: CallRecord = field(default_factory=CallRecord)
    outcome: CallOutcome = field(default_factory=CallOutcome)


class CallGlobals(ErrorHandler):
    """Swaps the globals between calls, and gives each log record to the call that made it."""

    def __init__(self, activity: ActivityWriter) -> None:
        super().__init__(logging.INFO)
        self._activity, self._pid = activity, os.getpid()
        self._holder: Call | None = None

    def emit(self, record: logging.LogRecord) -> None:
        call = _current.get() or self._holder
        # Chatter must leave room for an error.
        room = _MAX_RECORDS * (2 if record.levelno >= logging.ERROR else 1)
        if call is not None and len(call.outcome.records) < room:
            text = self.format(record)
            call.outcome.records.append((record.name, record.levelno, record.pathname, text))

    async def run(self, call: Call, work: Coroutine[Any, Any, Any]) -> Any:
        _current.set(call)
        try:
            return await self._stepped(call, work)
        finally:
            if self._holder is call:
                self._release()
                self._activity.set()

    @types.coroutine
    def _stepped(self, call: Call, work: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume, sent = work.send, None
        while True:
            self._take(call)
            try:
                awaited = resume(sent)
            except BaseException as ending:
                finished = isinstance(ending, StopIteration)
                if os.getpid() != self._pid:
                    end_child(None if finished else ending)
                if finished:
                    return ending.value  # type: ignore[attr-defined]
                raise
            if os.getpid() != self._pid:
                end_child()
            try:
                resume, sent = work.send, (yield awaited)
            except BaseException as error:  # noqa: BLE001 - passed on to the node
                resume, sent = work.throw, error

    def _take(self, call: Call) -> None:
        if self._holder is call:
            return
        self._release()
        self._holder, session = call, call.session
        wanted = call.outcome.generators or call.generators
        if wanted is not None:
            seeding.restore(wanted)
        use_call_record(call.call_record)
        use_profiles(session.profiles)
        SERVER_URLS.update(session.server_urls)
        self._activity.set(session.episode, call.step, call.node_id, call.node_type, time.time())

    def _release(self) -> None:
        call, self._holder = self._holder, None
        if call is not None and call.generators is not None:
            state = seeding.capture()
            call.outcome.generators = state if state != call.generators else None
