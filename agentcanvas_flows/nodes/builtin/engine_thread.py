"""Firing a node in the middle of an agent's own code, always on the thread that runs the engine.

A renderer belongs to the thread that made it: from any other, MuJoCo gives black frames.
"""

from __future__ import annotations

import asyncio
import signal
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from time import monotonic
from typing import Any

from ...errors import AgentCanvasError
from ..scripts import outside_loop

Job = Callable[[], Coroutine[Any, Any, None]]
# A process ignores it by default, so a late one does no harm.
_WAKE = signal.SIGURG
_REPEAT_S = 0.02
# How long the main thread, and another, may take to begin a job.
_MAIN_PATIENCE_S, _PATIENCE_S = 120.0, 5.0


class EngineThread:
    """The thread on which it is made, with its event loop. It runs one job at a time."""

    def __init__(self) -> None:
        self._loop, self._id = asyncio.get_running_loop(), threading.get_ident()
        self._is_main = threading.current_thread() is threading.main_thread()
        self._waiting: deque[tuple[Job, Future[None]]] = deque()
        self._busy = False

    def listen(self) -> None:
        """Let other threads interrupt this one, which the agent may block while it awaits them."""
        if self._is_main:
            signal.signal(_WAKE, self._serve)

    def run(self, job: Job, wanted: str, fix: str) -> None:
        """Run the job to its end. `wanted` and `fix` word the error if the thread is stuck."""
        if threading.get_ident() == self._id:
            return self._run_here(job)
        done: Future[None] = Future()
        self._waiting.append((job, done))
        deadline = monotonic() + (_MAIN_PATIENCE_S if self._is_main else _PATIENCE_S)
        while not (done.running() or done.done()):
            if self._is_main:
                signal.pthread_kill(self._id, _WAKE)
            with suppress(RuntimeError):  # The episode has ended, and its loop is closed.
                self._loop.call_soon_threadsafe(self._serve)
            wait([done], _REPEAT_S)
            if monotonic() > deadline and done.cancel():
                raise AgentCanvasError(
                    f"{wanted} was read from a thread while the env's own thread was blocked. {fix}"
                )
        return done.result()

    def _serve(self, *_: object) -> None:
        while self._waiting and not self._busy:
            try:
                job, done = self._waiting.popleft()
            except IndexError:  # A signal came in between, and its handler took the job.
                return
            if done.set_running_or_notify_cancel():
                try:
                    self._run_here(job)
                    done.set_result(None)
                except BaseException as error:
                    done.set_exception(error)
                    raise

    def _run_here(self, job: Job) -> None:
        """Run the job on a loop of its own, since the agent's code may be blocking the engine's."""
        was_busy, self._busy = self._busy, True
        try:
            with closing(asyncio.new_event_loop()) as loop:
                outside_loop(loop.run_until_complete, job())
        finally:
            self._busy = was_busy
