"""The hosts that all lanes of a run call, and whose fault it is when one dies."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ..hosting.host import Address, Host, needs_own_interpreter
from ..hosting.process import Activity
from ..nodes.catalog import NodesetEntry
from ..nodes.snapshots import is_stateless
from ..reads import JOURNAL_VARIABLE
from .lane import PoolSetup, note_rest


@dataclass(frozen=True)
class Death:
    cause: str
    # What the host was doing. The episode named there, if any, is the one that fails.
    activity: Activity
    output: str
    nodeset: str
    # By the monotonic clock.
    at: float


class SharedHosts:
    def __init__(self, setup: PoolSetup, stem: Path, lane_count: int) -> None:
        # `stem` begins the names of their files.
        self._setup, self._stem = setup, stem
        self._entries = [e for e in setup.shareable if lane_count > 1 or _outlasts_lane(e, setup)]
        self._hosts: dict[str, Host] = {}
        # The keys of the episodes that lanes are playing.
        self.playing: set[str] = set()
        self.deaths: list[Death] = []
        self._death_by_port: dict[int, Death] = {}

    @property
    def pids(self) -> list[int]:
        return [host.pid for host in self._hosts.values()]

    async def addresses(self) -> dict[str, Address]:
        """Return the address of each host, after starting those that are not running."""
        self.reap()
        lane = self._setup.lane
        for entry in (entry for entry in self._entries if entry.name not in self._hosts):
            stem = self._stem.with_name(f"{self._stem.name}-{entry.name}")
            self._hosts[entry.name] = Host(
                entry, lane.workspaces, stem, lane.environment, stays_warm=lane.stays_warm
            )
        own = {name: host.address for name, host in self._hosts.items()}
        return own | await self._setup.attached()

    async def take_over(self, host: Host) -> bool:
        """Go on with an earlier run's host. Return False if this run loads anything else."""
        timeout_s, name = self._setup.startup_timeout_s, host.name
        if not host.alive or name not in {entry.name for entry in self._entries}:
            return False
        if await host.ask("fits", self._setup.nodes[name], timeout_s):
            return False
        stem = f"{self._stem}-{name}"
        host.move_log(Path(f"{stem}.log"))
        host.address = replace(host.address, log=str(host.log))
        journal = self._setup.lane.environment[JOURNAL_VARIABLE]
        if await host.ask("reopen", [stem, journal], timeout_s):
            return False
        self._hosts[name] = host
        return True

    async def rest(self) -> tuple[list[Host], bool]:
        """Give up the hosts that may serve another run. Return them, and whether that is all."""
        kept = []
        for host in list(self._hosts.values()):
            obstacle = await host.ask("rest", None, self._setup.startup_timeout_s)
            if not (obstacle or is_stateless(self._setup.catalog.nodesets[host.name].instance)):
                obstacle = "a process that it started runs on" if host.descendants() else None
            note_rest(host, obstacle)
            kept += [] if obstacle else [host]
        for host in kept:
            del self._hosts[host.name]
        return kept, len(kept) == len(self._entries)

    def reap(self) -> None:
        for host in [host for host in self._hosts.values() if not host.alive]:
            self._bury(host, host.obituary())

    def death_at(self, ports: list[int]) -> Death | None:
        """Return the death of a host that a lane has lost at one of these ports, if any."""
        for host in [host for host in self._hosts.values() if host.address.port in ports]:
            self._bury(host, host.obituary())
        return next((self._death_by_port[p] for p in ports if p in self._death_by_port), None)

    async def end_blocked(self, key: str, node_type: str, began: float) -> Death | None:
        """End the host of the node in which an episode timed out, if a call is stuck in there."""
        owner = self._setup.catalog.owners.get(node_type)
        if owner is None:
            return None
        host, patience_s = self._hosts.get(owner.name), (time.monotonic() - began) / 2
        # A call that only awaits something ends with its lane, in this moment.
        await asyncio.sleep(0.2)
        doing = host.activity if host else Activity()
        while True:
            for death in self.deaths:
                if death.nodeset == owner.name and death.at > began:
                    return death
            if host is None or not doing.node_id or host.activity != doing:
                return None
            # Another episode's call has until that episode's own time is up.
            overdue = doing.episode not in self.playing and time.time() - doing.since > patience_s
            if doing.episode == key or overdue:
                break
            await asyncio.sleep(0.05)
        host.dump_stack()
        return self._bury(host, f"{host.title} was blocked for too long, and ended")

    def end_out_of_memory(self, key: str, node_type: str, began: float) -> None:
        """End the node's host, if it has one that has not been replaced since `began`."""
        owner = self._setup.catalog.owners.get(node_type)
        host = self._hosts.get(owner.name) if owner else None
        if host and not any(d.nodeset == host.name and d.at > began for d in self.deaths):
            cause = f"{host.title} ran out of memory, and was replaced"
            self._bury(host, cause, Activity(key))

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()

    def kill(self) -> None:
        while self._hosts:
            self._hosts.popitem()[1].end()

    def _bury(self, host: Host, cause: str, blamed: Activity | None = None) -> Death:
        host.end()
        del self._hosts[host.name]
        doing, output = blamed or host.activity, host.output_tail()
        death = Death(f"{cause}{doing.place}.", doing, output, host.name, time.monotonic())
        self.deaths.append(death)
        self._death_by_port[host.address.port] = death
        return death


def _outlasts_lane(entry: NodesetEntry, setup: PoolSetup) -> bool:
    """Return whether even a single lane is to share its host, with the lanes of later runs."""
    is_hosted = needs_own_interpreter(entry) or entry.name in setup.lane.request.hosted
    return setup.lane.stays_warm and (is_hosted or is_stateless(entry.instance))
