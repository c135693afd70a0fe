"""A lane as its parent sees it: a child process that is asked one thing at a time."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import json
import os
import re
import signal
import socket
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from ..episodes.beginning import EpisodeOrder
from ..errors import AgentCanvasError, InputError
from ..hosting.host import Address
from ..hosting.process import Activity, Child, fixed_hash_seed, module_command, tail_of
from ..hosting.template import CAN_FORK, Template
from ..llm.clients import libraries_for
from ..llm.profiles import current_profiles
from ..nodes.catalog import Catalog, NodesetEntry
from ..runs.results import Episode
from .main import CALLS, LaneSetup, LaneWorker, Reply
from .watch import Expected

Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")
Call = Callable[[LaneWorker, *Arguments], Awaitable[Answer]]

_LAST_LOOK_S = 0.2
_SHUTDOWN_S = 10.0
# With fewer lanes, a template would cost as much as it saves.
_FEWEST_FORKED = 3
# By this, lanes share out the servers of a run.
NUMBER_VARIABLE = "AGENTCANVAS_LANE"
_LIGHT_BYTES = 300 * 2**20
# Among the files that a process has mapped, these show that it may use a GPU or draw.
_GRAPHICS = re.compile(rb"/dev/(nvidia|dri|kfd)|/lib(E?GL|OpenGL|OSMesa|vulkan|cuda|amdhip|X11)")


@dataclass(frozen=True)
class PoolSetup:
    """What a pool of lanes needs to know of the run that it plays."""

    lane: LaneSetup
    catalog: Catalog
    # The nodesets of which several lanes share one host.
    shareable: list[NodesetEntry]
    # Gives the hosts that are up already, and that the run attaches to.
    attached: Callable[[], Awaitable[dict[str, Address]]]
    order: Callable[[Episode], EpisodeOrder]
    expected: Expected
    # Raises InputError if the bundled nodesets are no longer those that the run recorded.
    check_unchanged: Callable[[], None]
    startup_timeout_s: float
    step_time_s: float
    # The graph's (type, config) pairs, by nodeset.
    nodes: dict[str, list[tuple[str, dict[str, Any]]]] = field(default_factory=dict)


class LaneLostError(AgentCanvasError):
    """The lane died, or was ended for taking too long."""

    def __init__(self, cause: str, activity: Activity, output: str, timed_out: bool) -> None:
        super().__init__(f"{cause}{activity.place}.")
        self.activity, self.output, self.timed_out = activity, output, timed_out


def template_for(setup: PoolSetup, size: int, folder: Path) -> Template | None:
    """Return the template to fork a pool's lanes from, or None if each is to be a new process."""
    if size < _FEWEST_FORKED or not CAN_FORK:
        return None
    env = {**fixed_hash_seed(), **setup.lane.environment}
    libraries = ["numpy.random", *libraries_for(current_profiles().profiles.values())]
    return Template(LaneWorker.__module__, libraries, folder / "template.log", env)


class Lane:
    """One of a run's workers. It can be started again after its process has ended."""

    def __init__(
        self, number: int, setup: LaneSetup, folder: Path, template: Template | None = None
    ) -> None:
        self._template = template
        self.number = number
        self.setup = setup
        self._log = folder / f"lane-{number}.log"
        self.child: Child | None = None
        # The ports of the hosts that the lane has found dead, as of its latest answer.
        self.lost_hosts: list[int] = []
        # How long the logs of the lane's own hosts were when it started.
        self._host_log_starts: dict[Path, int] = {}
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._unopened: socket.socket | None = None

    @property
    def alive(self) -> bool:
        """Whether it has been started, and has not ended."""
        return self.child is not None and self._unopened is None and self.child.alive

    @property
    def activity(self) -> Activity:
        return self.child.activity if self.child else Activity()

    def is_light(self) -> bool:
        """Return whether it is known to hold little memory, no GPU, no graphics and no process."""
        import psutil

        with contextlib.suppress(OSError, psutil.Error):
            if self.child is not None and not self.child.descendants():
                is_small = psutil.Process(self.child.pid).memory_info().rss < _LIGHT_BYTES
                mapped = Path(f"/proc/{self.child.pid}/maps").read_bytes()
                return is_small and not _GRAPHICS.search(mapped)
        return False

    def spawn(self) -> None:
        """Start the process ahead of `start`. It imports only the framework."""
        if self._template is not None:
            self._template.start()
        else:
            self._spawn()

    def _spawn(self) -> None:
        self._end()
        ours, theirs = socket.socketpair()
        with theirs:
            command = module_command(LaneWorker.__module__, theirs.fileno())
            env = {**fixed_hash_seed(), **self.setup.environment}
            fork = self._template.fork if self._template else None
            self.child = Child("The lane", command, self._log, env, [theirs.fileno()], fork=fork)
        self._unopened = ours

    async def start(self, timeout_s: float) -> None:
        if self._unopened is None or self.child is None or not self.child.alive:
            if self._template is not None:
                await self._template.ready(timeout_s)
            self._spawn()
        self.lost_hosts = []
        self._host_log_starts = {log: log.stat().st_size for log in self._host_logs()}
        ours, self._unopened = self._unopened, None
        self._streams = await asyncio.open_connection(sock=ours, limit=2**28)
        activity_file = str(self._log.with_suffix(".activity"))
        variables = {NUMBER_VARIABLE: str(self.number)} | self.setup.environment
        setup = self.setup.model_copy(update={"environment": variables})
        await self.ask(timeout_s, LaneWorker.open, setup, activity_file)

    async def rest(self, timeout_s: float) -> bool:
        """Have it undo what the run has left. Return whether it may play another."""
        try:
            obstacle = await self.ask(timeout_s, LaneWorker.rest)
        except AgentCanvasError as error:
            obstacle = str(error)
        if self.child is None:
            return False
        if obstacle is None and self.child.descendants():
            obstacle = "a process that it started is still running"
        note_rest(self.child, obstacle)
        return obstacle is None

    async def take_over(self, place: Lane, timeout_s: float) -> bool:
        """Go on in place of a lane of the next run. Return False if it loads anything else."""
        try:
            if self.child is None or not await self.ask(timeout_s, LaneWorker.fits, place.setup):
                return False
            self.setup, self._log, self._host_log_starts = place.setup, place._log, {}
            self.child.move_log(self._log)
            activity_file = str(self._log.with_suffix(".activity"))
            await self.ask(timeout_s, LaneWorker.reopen, self.setup, activity_file)
        except AgentCanvasError:
            return False
        return True

    async def ask(
        self, timeout_s: float, call: Call[*Arguments, Answer], *given: *Arguments
    ) -> Answer:
        """Return the lane's answer. Raise InputError for a refusal, and OSError for a full disk."""
        if self.child is None or self._streams is None:
            raise LaneLostError("The lane is not running", Activity(), "", timed_out=False)
        child, (reader, writer) = self.child, self._streams
        arguments, answer = CALLS[call.__name__]
        writer.write(json.dumps([call.__name__, arguments.dump_python(given)]).encode() + b"\n")
        with child.watched():
            line = await _read_line(reader, timeout_s)
        if line is None or not line.endswith(b"\n"):
            raise self._lost(child, timeout_s, overdue=line is None)
        reply = Reply(**json.loads(line))
        self.lost_hosts = reply.lost_hosts
        if reply.errno and reply.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(reply.errno, os.strerror(reply.errno))
        if reply.error is not None:
            raise InputError(reply.error)
        return answer.validate_python(reply.value)

    async def close(self) -> list[str]:
        """Let the agent and the nodesets shut down, and end the process. Return what failed."""
        try:
            return await self.ask(_SHUTDOWN_S, LaneWorker.close) if self.alive else []
        except LaneLostError as error:
            return [f"The agent or a nodeset did not finish closing. {error}"]
        except AgentCanvasError:
            return []
        finally:
            self.kill()

    def kill(self) -> None:
        self._end()
        if self._template is not None:
            self._template.release()

    def _end(self) -> None:
        if self.child is not None:
            self.child.end()
        if self._streams is not None:
            with contextlib.suppress(RuntimeError):
                self._streams[1].close()
        if self._unopened is not None:
            self._unopened.close()
        self.child = self._streams = self._unopened = None

    def _lost(self, child: Child, timeout_s: float, overdue: bool) -> LaneLostError:
        timed_out = overdue and child.alive
        outputs = []
        if timed_out:
            _dump_stacks_of_hosts(child)
            child.dump_stack()
            for log in self._host_logs():
                if tail := tail_of(log, self._host_log_starts.get(log, 0)):
                    outputs.append(f"{log.name}:\n{tail}")
        cause = f"The lane timed out after {timeout_s:g} s" if timed_out else child.obituary()
        self.kill()
        output = "\n\n".join([child.output_tail(), *outputs])
        return LaneLostError(cause, child.activity, output, timed_out)

    def _host_logs(self) -> list[Path]:
        return sorted(self._log.parent.glob(f"{self._log.stem}-*.log"))


def note_rest(child: Child, obstacle: str | None) -> None:
    """End a run's part of a lane's or a host's log, saying why it is not kept, if it is not."""
    if obstacle is not None:
        with contextlib.suppress(OSError), child.log.open("a") as log:
            log.write(f"{child.title} is not kept for the next run, because {obstacle}.\n")
    child.mask_log()


class QueryLane(contextlib.AbstractAsyncContextManager["QueryLane"]):
    """A lane for questions to an env before a run. It starts when asked, and loads no model."""

    def __init__(self, setup: LaneSetup, timeout_s: float) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._lane, self._timeout_s = Lane(0, setup, Path(self._folder.name)), timeout_s

    async def __aexit__(self, *_: object) -> None:
        with self._folder:
            await self._lane.close()

    async def ask(self, call: Call[*Arguments, Answer], *given: *Arguments) -> Answer:
        try:
            if not self._lane.alive:
                await self._lane.start(self._timeout_s)
            return await self._lane.ask(self._timeout_s, call, *given)
        except LaneLostError as error:
            raise InputError(f"The env cannot load. {error}\n{error.output}") from None


async def _read_line(reader: asyncio.StreamReader, timeout_s: float) -> bytes | None:
    """Return the next line, which is cut short if the peer has gone, or None if it is overdue."""
    # A second look, since the answer may have come while this process was busy.
    for patience_s in (timeout_s, _LAST_LOOK_S):
        try:
            async with asyncio.timeout(patience_s):
                return await reader.readline()
        except TimeoutError:
            continue
        except ConnectionError:
            return b""
    return None


def _dump_stacks_of_hosts(lane: Child) -> None:
    """Have the lane's own hosts log their stacks, since it may only be waiting for one."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(lane.pid).children():
            with contextlib.suppress(psutil.Error):
                if any(word.endswith("host_bootstrap.py") for word in process.cmdline()):
                    process.send_signal(signal.SIGUSR1)
