"""Gathering the concurrent calls of a batched node into one."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Any, Awaitable, Callable, Hashable

# How long a batch waits for a lane that is busy with something else.
PATIENCE_S = 0.05
RunBatch = Callable[[list], Awaitable[list]]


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
