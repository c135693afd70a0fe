"""A lane for questions to an env before a run. It starts when asked, and loads no model."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..errors import InputError
from .lane import Lane, LaneLostError
from .messages import Answer, LaneSetup, Request


class QueryLane:
    def __init__(self, setup: LaneSetup, timeout_s: float) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._lane, self._timeout_s = Lane(0, setup, Path(self._folder.name)), timeout_s

    async def __aenter__(self) -> QueryLane:
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._folder:
            await self._lane.close()

    async def ask(self, request: Request[Answer]) -> Answer:
        try:
            if not self._lane.alive:
                await self._lane.start(self._timeout_s)
            return await self._lane.ask(request, self._timeout_s)
        except LaneLostError as error:
            raise InputError(f"The env cannot load. {error}\n{error.output}") from None
