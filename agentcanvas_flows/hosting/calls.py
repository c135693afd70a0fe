"""Serving several lanes' calls at once in a host: each with its own globals, or in a batch."""

from __future__ import annotations

import asyncio
import logging
import os
import time
import types
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Awaitable, Callable, Coroutine, Generator, Hashable

from ..llm.call_record import CallRecord, use_call_record
from ..llm.profiles import use_profiles
from ..nodes import seeding
from ..nodes.forks import end_child
from ..nodes.loaded import SERVER_URLS
from ..nodes.logged import ErrorHandler
from .messages import CallOutcome
from .process import ActivityWriter

# How long a batch waits for a lane that is busy with something else.
PATIENCE_S = 0.05
RunBatch = Callable[[list], Awaitable[list]]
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
        self.activity, self._pid = activity, os.getpid()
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
                self.activity.set()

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
        self.activity.set(session.episode, call.step, call.node_id, call.node_type, time.time())

    def _release(self) -> None:
        call, self._holder = self._holder, None
        if call is not None and call.generators is not None:
            state = seeding.capture()
            call.outcome.generators = state if state != call.generators else None


@dataclass
class _Batch:
    run: RunBatch
    calls: list[tuple[Any, asyncio.Future[Any]]] = field(default_factory=list)
    due_at: float = 0.0


class Batcher:
    """One batch runs at a time. Calls that arrive meanwhile join the next."""

    def __init__(self, all_waiting: Callable[[], bool]) -> None:
        self._all_waiting = all_waiting
        self._batches: dict[Hashable, _Batch] = {}
        self._changed = asyncio.Event()
        self._worker: asyncio.Future[None] | None = None

    def submit(self, key: Hashable, call: Any, run: RunBatch) -> asyncio.Future[Any]:
        """Add a call to its key's batch. `run` gets a batch's calls, and returns their answers."""
        loop = asyncio.get_running_loop()
        batch, answer = self._batches.setdefault(key, _Batch(run)), loop.create_future()
        batch.calls.append((call, answer))
        batch.due_at = loop.time() + PATIENCE_S
        self.reconsider()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.ensure_future(self._work())
        return answer

    def reconsider(self) -> None:
        """Check again whether a batch is due, as when a lane need no longer be waited for."""
        self._changed.set()

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._batches:
            key, batch = next(iter(self._batches.items()))
            if self._all_waiting() or loop.time() >= batch.due_at:
                del self._batches[key]
                await _run(batch.run, [call for call in batch.calls if not call[1].done()])
                # Let the callers take their answers, so that they no longer count as waiting.
                await asyncio.sleep(0)
                # Give them time to come back, or two lanes would take turns for ever.
                for later in self._batches.values():
                    later.due_at = loop.time() + PATIENCE_S
                continue
            self._changed.clear()
            timer = loop.call_at(batch.due_at, self._changed.set)
            await self._changed.wait()
            timer.cancel()


async def _run(run: RunBatch, calls: list[tuple[Any, asyncio.Future[Any]]]) -> None:
    try:
        answers = await run([call for call, _ in calls]) if calls else []
    except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001 - the caller's
        if len(calls) == 1 and not calls[0][1].done():
            calls[0][1].set_exception(error)
        # Each alone, so that one bad input fails one episode whoever shared its batch.
        for call in calls if len(calls) > 1 else ():
            await _run(run, [call])
        return
    for (_, future), answer in zip(calls, answers):
        if not future.done():
            future.set_result(answer)
