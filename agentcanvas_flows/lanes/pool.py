"""The processes of a run on this machine: its lanes, and the hosts that they share."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from ..errors import InputError
from ..runs.results import Episode, EpisodeResult
from .lane import Lane, LaneLostError
from .messages import Loaded, Prepare
from .player import Player
from .setup import PoolSetup
from .shared_hosts import SharedHosts

_START_ATTEMPTS = 3


class AnyCrew(Protocol):
    """What a run needs of its lanes, wherever they are. `Crew` says what each method does."""

    @property
    def lanes(self) -> Sequence[Lane]:
        """Those on this machine."""

    @property
    def pids(self) -> list[int]: ...

    def incidents(self) -> list[str]: ...

    async def ready(self, number: int) -> None: ...

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]: ...

    async def dismiss(self, number: int) -> None: ...

    def close(self) -> None: ...

    def kill(self) -> None: ...


class Crew:
    """`on_loaded` hears what a lane has loaded, and may refuse it."""

    def __init__(
        self, setup: PoolSetup, folder: Path, size: int, on_loaded: Callable[[Loaded], None]
    ) -> None:
        self.size = size
        self.lanes = [Lane(number, setup.lane, folder) for number in range(size)]
        self._hosts = SharedHosts(setup, folder, size)
        self._setup, self._on_loaded = setup, on_loaded
        self._has_played = False
        self._turn = asyncio.Lock()

    @property
    def pids(self) -> list[int]:
        return [lane.child.pid for lane in self.lanes if lane.child] + self._hosts.pids

    def incidents(self) -> list[str]:
        """What has happened to the shared hosts."""
        self._hosts.reap()
        return [death.cause for death in self._hosts.deaths]

    async def ready(self, number: int) -> None:
        """Have this lane running, with its nodesets loaded."""
        lane = self.lanes[number]
        for attempts_left in reversed(range(_START_ATTEMPTS)):
            if lane.alive:
                return
            known = len(self.incidents())
            try:
                await self._start(lane)
            except InputError as error:
                lane.kill()
                await asyncio.sleep(0.1)
                causes = self.incidents()[known:]
                # They have loaded before, so the cause may pass: a GL context that did not open,
                # or a shared host that another lane's episode brought down.
                if not (attempts_left and self._has_played):
                    raise InputError("\n".join([*causes, str(error)])) from None

    async def _start(self, lane: Lane) -> None:
        timeout_s = self._setup.startup_timeout_s
        try:
            await self._hosts.addresses()
            await lane.start(timeout_s)
            # One at a time: many GL contexts that open at once crash the driver.
            async with self._turn:
                shared = await self._hosts.addresses()
                loaded = await lane.ask(Prepare(shared=shared), timeout_s)
            self._setup.check_unchanged()
            self._on_loaded(loaded)
        except LaneLostError as error:
            raise InputError(f"The nodesets cannot load. {error}\n{error.output}".strip()) from None

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]:
        """The result, and whether it failed through no fault of its own."""
        self._has_played = True
        player = Player(self.lanes[number], self._setup, self._hosts)
        self._hosts.playing.add(episode.key)
        try:
            return await player.play(episode, folder, execution_id), player.was_bystander
        finally:
            self._hosts.playing.discard(episode.key)

    async def dismiss(self, number: int) -> None:
        await self.lanes[number].close()

    def close(self) -> None:
        self._hosts.close()

    def kill(self) -> None:
        for lane in self.lanes:
            lane.kill()
        self._hosts.kill()
