"""A run's lanes and shared hosts on this machine. Whatever happens in one costs one episode."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from ..errors import AgentCanvasError, InputError
from ..reads import JOURNAL_VARIABLE
from ..runs.error_bus import ErrorBus, envelope
from ..runs.hashes import content_hash
from ..runs.log import read_lines, read_usage
from ..runs.results import Episode, EpisodeOutcome, EpisodeResult
from .lane import Lane, LaneLostError, PoolSetup, template_for
from .main import LaneWorker, Loaded
from .shared_hosts import SharedHosts
from .warm import WarmLanes
from .watch import Heard, InputWatch

_MIN_TIME_LIMIT_S = 1.0
# Matched as text, since an error may cross a process, be wrapped, or only be logged by its node.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out.of.memory|(can't|cannot|failed to) allocate|ALLOC_FAILED|bad_alloc", re.I
)
# How the end of a lane, a host or a node's own process by SIGTERM shows.
_CUT_OFF = re.compile(r"SIGTERM|(status|code) (0|143|-15)\b|BrokenPipe|EOFError|ConnectionReset")
_CANCEL_PATIENCE_S = 2.0
_START_ATTEMPTS = 3
_MOST_SPAWNED_EARLY = 8
# Of light lanes, so many load at once, or one for each core.
_FEWEST_LOADING = 16


class AnyLanePool(Protocol):
    """What a run needs of its lanes, wherever they are. `LanePool` describes the methods."""

    # Those on this machine.
    lanes: Sequence[Lane] = ()

    def pids(self, gpu_number: int) -> list[int]:
        return []

    def incidents(self) -> list[str]:
        return []

    async def ready(self, number: int) -> None: ...

    async def play(
        self, number: int, episode: Episode, folder: Path, execution_id: str
    ) -> tuple[EpisodeResult, bool]: ...

    async def dismiss(self, number: int) -> list[str]:
        """End a lane, and return a sentence for each thing that failed to close."""

    async def rest(self) -> None:
        """Leave for the next run what may stay loaded, once all lanes are dismissed."""
        return

    def close(self) -> None:
        self.kill()

    def kill(self) -> None: ...


class LanePool(AnyLanePool):
    """Local lanes. `on_loaded` hears what one loaded and `on_read` what it read; both may raise.

    With `warm`, it takes over what an earlier run left there, and leaves its own for the next.
    """

    def __init__(
        self,
        setup: PoolSetup,
        folder: Path,
        size: int,
        on_loaded: Callable[[Loaded], None],
        on_read: Callable[[Heard], None],
        warm: WarmLanes | None = None,
    ) -> None:
        self._warm, setup.lane.stays_warm = warm, warm is not None
        # The lanes that were taken over, and have yet to load what is made anew for each run.
        self._unprepared: set[int] = set()
        # After a failure, nothing is known of the state of a simulator or a GPU.
        self._has_failed = False
        journals = warm.journals if warm else []
        self._watch, self._on_read = InputWatch(setup.expected, journals), on_read
        self._journal = folder / "reads.jsonl"
        self._journal.unlink(missing_ok=True)
        self._watch.follow(self._journal)
        journals.append(self._journal)
        self._has_loaded = False
        self._template = template_for(setup, size, folder)
        self.lanes: list[Lane] = [
            Lane(number, setup.lane, folder, self._template) for number in range(size)
        ]
        self._setup, self._folder, self._on_loaded = setup, folder, on_loaded
        self.place([])
        self._has_played = False
        # One at a time at first: many GL contexts that open at once crash the driver.
        self._turn = asyncio.Semaphore(1)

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
            for lane in self.lanes[number::count]:
                lane.setup = placed
            stem = self._folder / ("host" if count == 1 else f"gpu{number}-host")
            # A smaller run has the hosts of the one whose memory it uses.
            size = max(len(self.lanes), self._warm.size if self._warm else 0)
            lane_count = len(range(number, size, count))
            hosts.append(SharedHosts(replace(self._setup, lane=placed), stem, lane_count))
        self._hosts, self._gpu_variables = hosts, list(gpu_variables)

    async def take_over(self) -> None:
        """Adopt the warm processes that fit this run, and end the others before anything loads."""
        if (warm := self._warm) is None:
            return
        await self._watch.begin()
        await warm.keep_only_for(self._setup, self._gpu_variables)
        for (number, name), host in list(warm.hosts.items()):
            if await self._hosts[number].take_over(host):
                del warm.hosts[number, name]
        # A lane repeats the warnings that its first hosts gave, so it goes with those.
        if warm.has_all_hosts and not warm.hosts:
            numbers = [number for number in warm.lanes if number < len(self.lanes)]
            await asyncio.gather(*(self._take_over_lane(warm, number) for number in numbers))
        await warm.end_processes()
        warm.has_all_hosts = False

    async def _take_over_lane(self, warm: WarmLanes, number: int) -> None:
        lane = warm.lanes[number]
        if lane.alive and await lane.take_over(self.lanes[number], self._setup.startup_timeout_s):
            self.lanes[number] = warm.lanes.pop(number)
            self._unprepared.add(number)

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
            if lane.alive and number not in self._unprepared:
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
            if not (lane.number in self._unprepared and lane.alive):
                await lane.start(timeout_s)
            self._unprepared.discard(lane.number)
            async with self._turn:
                shared = await hosts.addresses()
                loaded = await lane.ask(timeout_s, LaneWorker.prepare, shared)
            self._setup.check_unchanged()
            for host in (host for host in shared.values() if host.journal):
                self._watch.follow(Path(host.journal))
            first_load, self._has_loaded = None if self._has_loaded else self._journal, True
            self._on_read(await self._watch.look(first_load))
            if first_load and self._warm:
                self._warm.written_at_load |= self._watch.written
            if first_load and not (shared or self._watch.written) and lane.is_light():
                # The others cannot get in each other's way.
                for _ in range(max(_FEWEST_LOADING, os.cpu_count() or 1) - 1):
                    self._turn.release()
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
            played = await _play_in(lane, hosts, self._setup, episode, folder, execution_id)
        finally:
            hosts.playing.discard(episode.key)
        self._has_failed |= played[0].status == "error" and not played[0].rejected
        if not self._watch.is_quiet():
            self._on_read(await self._watch.look())
        return played

    async def dismiss(self, number: int) -> list[str]:
        lane, failures = self.lanes[number], []
        if self._warm and not self._has_failed and await lane.rest(self._setup.startup_timeout_s):
            self._warm.lanes[number] = lane
            self.lanes[number] = Lane(number, lane.setup, self._folder)
        else:
            failures = await lane.close()
        self._on_read(await self._watch.look(at_end=True))
        return failures

    async def rest(self) -> None:
        if self._warm is None or self._has_failed:
            return
        are_all = True
        for number, hosts in enumerate(self._hosts):
            kept, is_whole = await hosts.rest()
            self._warm.hosts |= {(number, host.name): host for host in kept}
            are_all &= is_whole
        self._warm.has_all_hosts = are_all

    def close(self) -> None:
        for hosts in self._hosts:
            hosts.close()

    def kill(self) -> None:
        for lane in self.lanes:
            lane.kill()
        if self._template is not None:
            self._template.release()
        for hosts in self._hosts:
            hosts.kill()


async def _play_in(
    lane: Lane,
    hosts: SharedHosts,
    setup: PoolSetup,
    episode: Episode,
    folder: Path,
    execution_id: str,
) -> tuple[EpisodeResult, bool]:
    """Play an episode in a lane that is ready. Raise only for what would fail every episode.

    Return its result, and whether it failed only because a shared host died outside its own calls.
    """
    began, begun, death, was_bystander = time.monotonic(), None, None, False
    try:
        begun = await lane.ask(setup.startup_timeout_s, LaneWorker.begin, setup.order(episode))
        if episode.content_hash:
            # Not the lane's copy of a listed episode, in which what looks like a key is masked.
            instruction = episode.instruction or begun.episode.instruction
            episode = episode.model_copy(update={"instruction": instruction})
        else:
            episode = begun.episode.model_copy(update={"content_hash": content_hash(begun.content)})
        limit_s = max(_MIN_TIME_LIMIT_S, begun.step_budget * setup.step_time_s)
        outcome = await lane.ask(limit_s, LaneWorker.play, str(folder), execution_id)
    except AgentCanvasError as error:
        outcome = _failure(error, folder, execution_id)
        if isinstance(error, LaneLostError) and error.timed_out:
            death = await hosts.end_blocked(episode.key, error.activity.node_type, began)
    if lane.lost_hosts:
        death = death or hosts.death_at(lane.lost_hosts)
        lane.kill()
    if death is not None and outcome.status == "error":
        was_bystander = death.activity.episode != episode.key
        outcome.error = f"{death.cause}\n{outcome.error}"
        _publish(
            folder, execution_id, death.cause, "PROCESS_LOST", details={"stderr": death.output}
        )
    result = EpisodeResult.of(episode, outcome, lane.number, time.monotonic() - began)
    if death is None and (outcome.status == "error" or outcome.node_errors):
        _replace_if_out_of_memory(lane, hosts, episode.key, folder, began)
    if outcome.status == "error" and _CUT_OFF.search(outcome.error or ""):
        # A scheduler signals a job's processes one by one. If our turn comes, this attempt
        # is cancelled here, and is not stored as a failure.
        await asyncio.sleep(_CANCEL_PATIENCE_S)
    if begun is not None:
        result.seed, result.step_budget = begun.seed, begun.step_budget
    return result, was_bystander


def _replace_if_out_of_memory(
    lane: Lane, hosts: SharedHosts, key: str, folder: Path, began: float
) -> None:
    """End each process that ran out. What it still holds would fail later episodes too."""
    for report in read_lines(folder / "errors.jsonl"):
        said = f"{report.get('message')} {report.get('details', {}).get('traceback')}"
        if _OUT_OF_MEMORY.search(said):
            lane.kill()
            hosts.end_out_of_memory(key, report["scope"].get("node_type", ""), began)


def _failure(error: AgentCanvasError, folder: Path, execution_id: str) -> EpisodeOutcome:
    """Return the outcome of an episode that the lane could not report on itself."""
    outcome = EpisodeOutcome(status="error", error=str(error), usage=read_usage(folder))
    if not isinstance(error, LaneLostError):
        _publish(folder, execution_id, str(error), "EPISODE_REFUSED")
        return outcome
    _, step, node_id, node_type, _ = error.activity
    outcome.step_count, outcome.failed_nodes = step, [node_id] if node_id else []
    code = "TIMEOUT" if error.timed_out else "PROCESS_LOST"
    scope = {"node_id": node_id, "node_type": node_type, "step": step}
    hint = "If it was only slow, raise --step-timeout." if error.timed_out else None
    details = {"stderr": error.output}
    _publish(folder, execution_id, str(error), code, scope=scope, details=details, hint=hint)
    return outcome


def _publish(folder: Path, execution_id: str, message: str, code: str, **about: Any) -> None:
    item = envelope(source="eval", title="The episode failed", message=message, code=code, **about)
    # A line that the lane left half written would swallow this one.
    with contextlib.suppress(OSError), (folder / "errors.jsonl").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":
            file.write(b"\n")
    ErrorBus(folder, execution_id).publish(item)
