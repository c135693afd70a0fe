"""Pause, single step and stop. They act between firings, on the run's own event loop."""

from __future__ import annotations

import asyncio
from contextlib import suppress


class Controls:
    def __init__(self, delay_s: float = 0.0) -> None:
        # The rest after each iteration of the root loop.
        self.delay_s = delay_s
        self.stop_requested = False
        # True while the executor must ask before each firing.
        self.engaged = False
        # Set while the executor is standing still.
        self.standing = asyncio.Event()
        self._paused = False
        self._pause_after: str | None = None
        # Steps that were asked for while one was under way.
        self._further_steps = 0
        self._changed = asyncio.Event()

    def pause(self) -> None:
        self._set(paused=True)

    def resume(self) -> None:
        self._set(paused=False)

    def step(self, unit: str = "iteration") -> None:
        """Go on for one "iteration" of the root loop, or for one "firing", and pause again."""
        if self._pause_after == unit:
            self._further_steps += 1
        else:
            self._set(paused=False, pause_after=unit)

    def set_delay(self, delay_s: float) -> None:
        """Change the speed, and cut short a rest that is under way."""
        self.delay_s = delay_s
        self._changed.set()

    def stop(self) -> None:
        self.stop_requested = True
        self._set(paused=False)

    def _set(self, paused: bool, pause_after: str | None = None) -> None:
        self._paused, self._pause_after, self.engaged = paused, pause_after, True
        self._further_steps = 0
        if not paused:
            self.standing.clear()
        self._changed.set()

    def _end_step(self) -> None:
        if self._further_steps:
            self._further_steps -= 1
        else:
            self.pause()

    async def before_firing(self, has_loop: bool) -> None:
        while self._paused:
            self.standing.set()
            self._changed.clear()
            await self._changed.wait()
        if self._pause_after == "firing" or (self._pause_after and not has_loop):
            self._end_step()

    async def after_iteration(self) -> None:
        if self._pause_after == "firing":
            return
        if self._pause_after:
            self._end_step()
        elif self.delay_s and not self.stop_requested:
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), self.delay_s)
