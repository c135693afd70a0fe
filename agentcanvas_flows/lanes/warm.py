"""The lanes and hosts that rest between the runs of an experiment, and their memory."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..hosting.host import Host
from ..reads import JOURNAL_VARIABLE, Version, version_of
from .lane import Lane, PoolSetup
from .watch import files_below

SWITCH = "AGENTCANVAS_WARM_LANES"
_shelf: ContextVar[Shelf | None] = ContextVar("shelf", default=None)


class WarmLanes:
    """What one run leaves for the next. Only one run uses it at a time."""

    def __init__(self, make_room: Callable[[], Awaitable[None]] | None = None) -> None:
        self.lanes: dict[int, Lane] = {}
        # By the number of their GPU, and their nodeset.
        self.hosts: dict[tuple[int, str], Host] = {}
        # Whether every host of the last run is among those.
        self.has_all_hosts = True
        # The number of lanes that memory was reserved for.
        self.size = 0
        # What holds that memory. It has `aclose`.
        self.admission: Any = None
        # Frees the memory of the experiment's other idle lanes, for a run that waits.
        self.make_room = make_room
        # Those of all the experiment's runs so far.
        self.journals: list[Path] = []
        # Files that the code writes as it loads, such as a log.
        self.written_at_load: set[str] = set()
        self._identity: object = None
        self._stamps: dict[str, dict[str, Version]] = {}

    def pids(self, gpu_number: int, gpu_count: int) -> list[int]:
        """Return the ids of the resting processes on one of so many GPUs."""
        lanes = [lane.child for n, lane in self.lanes.items() if n % gpu_count == gpu_number]
        hosts = [host for (number, _), host in self.hosts.items() if number == gpu_number]
        return [child.pid for child in (*lanes, *hosts) if child]

    async def keep_only_for(self, setup: PoolSetup, gpu_variables: object) -> None:
        """End the processes, unless they were started as this run would start them."""
        lane = setup.lane
        identity = (
            lane.model_dump(include={"bundled", "workspaces", "unused_files", "env_nodeset"}),
            {name: value for name, value in lane.environment.items() if name != JOURNAL_VARIABLE},
            (sorted(lane.request.hosted), sorted(lane.request.attach), gpu_variables),
        )
        if identity != self._identity or not (self.lanes or self.hosts) or self._has_changed():
            await self.end_processes()
            self._identity, self._stamps, self.written_at_load = identity, {}, set()
        self._stamps |= self._stamps_of(set(setup.expected.named.values()) - self._stamps.keys())

    def _has_changed(self) -> bool:
        """Return whether a file that a setting names has. A native library loads those unseen."""
        try:
            now = self._stamps_of(self._stamps)
        except InputError:
            return True
        return any(
            now[path].get(file) != then.get(file)
            for path, then in self._stamps.items()
            for file in {*then, *now[path]} - self.written_at_load
        )

    @staticmethod
    def _stamps_of(paths: Iterable[str]) -> dict[str, dict[str, Version]]:
        files = {p: files_below(p) if os.path.isdir(p) else [p] for p in paths}  # noqa: PTH112
        return {path: {file: version_of(file) for file in files[path]} for path in files}

    async def end_lanes(self) -> None:
        lanes, self.lanes = list(self.lanes.values()), {}
        try:
            await asyncio.gather(*(lane.close() for lane in lanes))
        finally:
            for lane in lanes:
                lane.kill()

    async def end_processes(self) -> None:
        try:
            await self.end_lanes()
        finally:
            while self.hosts:
                self.hosts.popitem()[1].close()
            self.has_all_hosts = True

    async def aclose(self) -> None:
        """End the processes, and only then give their memory back. It can be used again."""
        admission, self.admission, self.size = self.admission, None, 0
        try:
            await self.end_processes()
        finally:
            if admission is not None:
                await admission.aclose()


class Shelf:
    """The warm lanes of one experiment: a set for each of the runs that play side by side."""

    def __init__(self) -> None:
        self._idle: list[WarmLanes] = []
        self._journals: list[Path] = []
        self._lent_workers = 0

    @asynccontextmanager
    async def lend(self, workers: int, most: int) -> AsyncIterator[WarmLanes | None]:
        """Give a run of so many workers the set that was used last. At `most` lanes exist."""
        if os.environ.get(SWITCH, "").strip().lower() in ("off", "0", "false", "no"):
            yield None
            return
        warm = self._idle.pop() if self._idle else WarmLanes(self.clear)
        warm.journals = self._journals
        self._lent_workers += workers
        try:
            # The sets that other runs are about to take count as lent by then.
            await asyncio.sleep(0)
            while self._idle and self._lent_workers + sum(each.size for each in self._idle) > most:
                await self._idle.pop(0).aclose()
            yield warm
        finally:
            self._lent_workers -= workers
            self._idle.append(warm)

    async def clear(self) -> None:
        """End the idle lanes, and free their memory."""
        idle, self._idle = self._idle, []
        async with AsyncExitStack() as closing:
            for warm in idle:
                closing.push_async_callback(warm.aclose)


@asynccontextmanager
async def keeping_warm() -> AsyncIterator[Shelf]:
    """Keep lanes warm until the outermost such block ends, as between the rounds of a search."""
    if (shelf := _shelf.get()) is not None:
        yield shelf
        return
    token = _shelf.set(shelf := Shelf())
    try:
        yield shelf
    finally:
        _shelf.reset(token)
        await shelf.clear()
