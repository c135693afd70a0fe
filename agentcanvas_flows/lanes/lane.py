"""The parent's handle on a lane process."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

from ..errors import AgentCanvasError, InputError
from ..hosting.activity import Activity, read_activity
from ..hosting.process import Child, fixed_hash_seed, tail_of
from .messages import Answer, Close, LaneSetup, Open, Reply, Request

_POLL_S = 0.2
_SHUTDOWN_S = 10.0


class LaneLostError(AgentCanvasError):
    """The lane died, or was ended for taking too long."""

    def __init__(self, cause: str, activity: Activity, output: str, timed_out: bool) -> None:
        super().__init__(f"The lane {cause}{activity.place}.")
        self.activity, self.output, self.timed_out = activity, output, timed_out


class Lane:
    def __init__(self, number: int, setup: LaneSetup, folder: Path) -> None:
        self.number = number
        self.setup = setup
        self._log = folder / f"lane-{number}.log"
        self._activity_file = folder / f"lane-{number}.activity"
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
        return read_activity(self._activity_file)

    def spawn(self) -> None:
        """Start the process ahead of `start`. It imports only the framework."""
        self.kill()
        ours, theirs = socket.socketpair()
        with theirs:
            # -P: a file in the user's folder must not shadow a library.
            command = [sys.executable, "-P", "-m", f"{__package__}.main", str(theirs.fileno())]
            env = {**fixed_hash_seed(), **self.setup.environment}
            self.child = Child(command, self._log, env, [theirs.fileno()])
        self._unopened = ours

    async def start(self, timeout_s: float) -> None:
        if self._unopened is None or self.child is None or not self.child.alive:
            self.spawn()
        self.lost_hosts = []
        self._host_log_starts = {log: log.stat().st_size for log in self._host_logs()}
        ours, self._unopened = self._unopened, None
        self._streams = await asyncio.open_connection(sock=ours, limit=2**28)
        await self.ask(Open(setup=self.setup, activity_file=str(self._activity_file)), timeout_s)

    async def ask(self, request: Request[Answer], timeout_s: float) -> Answer:
        """The lane's answer. It raises InputError for a refusal, and OSError for a full disk."""
        if self.child is None or self._streams is None:
            raise LaneLostError("is not running", Activity(), "", timed_out=False)
        reader, writer = self._streams
        writer.write(json.dumps(request.model_dump()).encode() + b"\n")
        deadline, line, hopeful = time.monotonic() + timeout_s, b"", True
        # The socket alone cannot tell of a death: a process that the lane forked keeps it open.
        while hopeful:
            # One more look once hope is gone: the answer may have come while we were busy.
            hopeful = self.child.alive and time.monotonic() < deadline
            try:
                async with asyncio.timeout(_POLL_S):
                    line = await reader.readline()
                break
            except TimeoutError:
                continue
            except ConnectionError:
                break
        if not line.endswith(b"\n"):
            raise self._lost(self.child, timeout_s, time.monotonic() >= deadline)
        reply = Reply(**json.loads(line))
        self.lost_hosts = reply.lost_hosts
        if reply.errno and reply.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(reply.errno, os.strerror(reply.errno))
        if reply.error is not None:
            raise InputError(reply.error)
        return request.answer.validate_python(reply.value)

    async def close(self) -> None:
        """Let the nodesets shut down, and end the process."""
        try:
            if self.alive:
                with contextlib.suppress(AgentCanvasError):
                    await self.ask(Close(), _SHUTDOWN_S)
        finally:
            self.kill()

    def kill(self) -> None:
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
        else:
            child.wait(2)
        cause = f"timed out after {timeout_s:g} s" if timed_out else child.cause_of_death()
        self.kill()
        output = "\n\n".join([child.output_tail(), *outputs])
        return LaneLostError(cause, self.activity, output, timed_out)

    def _host_logs(self) -> list[Path]:
        return sorted(self._log.parent.glob(f"{self._log.stem}-*.log"))


def _dump_stacks_of_hosts(lane: Child) -> None:
    """A lane that waits for its own host has nothing to tell; the host has."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(lane.pid).children():
            with contextlib.suppress(psutil.Error):
                if any(word.endswith("host_bootstrap.py") for word in process.cmdline()):
                    process.send_signal(signal.SIGUSR1)
