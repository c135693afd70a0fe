"""The processes of a run on this machine: its lanes, and the hosts that they share."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ..errors import InputError
from ..reads import JOURNAL_VARIABLE
from ..runs.results import Episode, EpisodeResult
from .lane import Lane, LaneLostError, PoolSetup
from .main import LaneWorker, Loaded
from .player import play_in
from .shared_hosts import SharedHosts
from .watch import Heard, InputWatch

_START_ATTEMPTS = 3
_MOST_SPAWNED_EARLY = 8


class AnyLanePool(Protocol):
    """What a run needs of its lanes, wherever they are. `LanePool` describes the methods."""

    @property
    def lanes(self) -> Sequence[Lane]:
        """The lanes on this machine."""

    def pids(self, gpu_number: int) -> list[int]: ...

    def incidents(self) -> list[str]: ...

    async def ready(self, number: int) -> None: ...

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]: ...

    async def dismiss(self, number: int) -> None: ...

    def close(self) -> None: ...

    def kill(self) -> None: ...


class LanePool:
    """Local lanes. `on_loaded` hears what one loaded and `on_read` what it read; both may raise."""

    def __init__(
        self,
        setup: PoolSetup,
        folder: Path,
        size: int,
        on_loaded: Callable[[Loaded], None],
        on_read: Callable[[Heard], None],
    ) -> None:
        self.size = size
        self._watch, self._on_read = InputWatch(setup.expected), on_read
        self._journal = folder / "reads.jsonl"
        self._journal.unlink(missing_ok=True)
        self._watch.follow(self._journal)
        self._has_loaded = False
        self.lanes = [Lane(number, setup.lane, folder) for number in range(size)]
        self._setup, self._folder, self._on_loaded = setup, folder, on_loaded
        self.place([])
        self._has_played = False
        self._turn = asyncio.Lock()

    def spawn(self) -> None:
        """Start some processes while the run waits. They load nothing that needs admission."""
        for lane in self.lanes[: min(_MOST_SPAWNED_EARLY, os.cpu_count() or 1)]:
            lane.spawn()

    def place(self, gpu_variables: Sequence[dict[str, str]]) -> None:
        """Deal the lanes out to these GPUs in turn. Those on one GPU share their hosts."""
        count, hosts = len(gpu_variables) or 1, []
        for number, variables in enumerate(gpu_variables or [{}]):
            environment = (
                self._setup.lane.environment | variables | {JOURNAL_VARIABLE: str(self._journal)}
            )
            placed = self._setup.lane.model_copy(update={"environment": environment})
            for lane in (lanes := self.lanes[number::count]):
                lane.setup = placed
            stem = self._folder / ("host" if count == 1 else f"gpu{number}-host")
            hosts.append(SharedHosts(replace(self._setup, lane=placed), stem, len(lanes)))
        self._hosts = hosts

    def pids(self, gpu_number: int) -> list[int]:
        """Return the ids of the processes on one of the run's GPUs, or of all if it has none."""
        if gpu_number >= len(self._hosts):
            return []
        children = (lane.child for lane in self.lanes[gpu_number :: len(self._hosts)])
        return [child.pid for child in children if child] + self._hosts[gpu_number].pids

    def _hosts_of(self, lane: Lane) -> SharedHosts:
        return self._hosts[lane.number % len(self._hosts)]

    def incidents(self) -> list[str]:
        """Return the cause of each shared host's death so far."""
        for hosts in self._hosts:
            hosts.reap()
        deaths = (death for hosts in self._hosts for death in hosts.deaths)
        return [death.cause for death in sorted(deaths, key=lambda death: death.at)]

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
        timeout_s, hosts = self._setup.startup_timeout_s, self._hosts_of(lane)
        try:
            await self._watch.begin()
            await hosts.addresses()
            await lane.start(timeout_s)
            # One at a time: many GL contexts that open at once crash the driver.
            async with self._turn:
                shared = await hosts.addresses()
                loaded = await lane.ask(timeout_s, LaneWorker.prepare, shared)
            self._setup.check_unchanged()
            for host in (host for host in shared.values() if host.journal):
                self._watch.follow(Path(host.journal))
            first_load, self._has_loaded = None if self._has_loaded else self._journal, True
            self._on_read(await self._watch.look(first_load))
            self._on_loaded(loaded)
        except LaneLostError as error:
            raise InputError(f"The nodesets cannot load. {error}\n{error.output}".strip()) from None

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]:
        """Return the result, and whether it failed through no fault of its own."""
        self._has_played = True
        lane = self.lanes[number]
        hosts = self._hosts_of(lane)
        hosts.playing.add(episode.key)
        try:
            played = await play_in(lane, hosts, self._setup, episode, folder, execution_id)
        finally:
            hosts.playing.discard(episode.key)
        if not self._watch.is_quiet():
            self._on_read(await self._watch.look())
        return played

    async def dismiss(self, number: int) -> None:
        await self.lanes[number].close()
        self._on_read(await self._watch.look(at_end=True))

    def close(self) -> None:
        for hosts in self._hosts:
            hosts.close()

    def kill(self) -> None:
        for lane in self.lanes:
            lane.kill()
        for hosts in self._hosts:
            hosts.kill()
