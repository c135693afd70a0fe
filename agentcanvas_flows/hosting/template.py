"""Forking children from a template: a process that has done their imports, and nothing else.

The forks share the template's memory, and start in milliseconds. In all else a fork is like a new
process: it has its own session, variables, output and random state, and it can crash alone.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from .descendants import PREFIX
from .process import UNKNOWN_STATUS, Child, module_command

# On macOS, the system's own libraries do not survive a fork.
CAN_FORK = sys.platform == "linux"
_PATIENCE_S = 30.0
_POLL_S = 0.02
_MOST_ORDER_BYTES = 2**18


class Template:
    """The parent's handle on a template. That starts when needed, and ends with its last fork.

    It runs `module` with these arguments and a socket's number, which go to `serve_forks`.
    """

    def __init__(
        self, module: str, arguments: Sequence[str], log: Path, env: Mapping[str, str]
    ) -> None:
        self._command, self._log, self._env = module_command(module, *arguments), log, env
        self._child: Child | None = None
        self._socket: socket.socket | None = None
        self._is_ready = self._has_failed = False
        self._forks: dict[int, Fork] = {}

    def start(self) -> None:
        """Have it begin its imports, unless it runs already."""
        if self._child is None and not self._has_failed:
            self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                command, number = [*self._command, str(theirs.fileno())], theirs.fileno()
                self._child = Child("The template", command, self._log, self._env, [number])

    async def ready(self, timeout_s: float) -> None:
        """Wait until it can fork, or it is clear that it cannot."""
        deadline = time.monotonic() + timeout_s
        self.hear(0)
        while not (self._is_ready or self._has_failed) and time.monotonic() < deadline:
            self.start()
            await asyncio.sleep(_POLL_S)
            self.hear(0)

    def fork(self, env: Mapping[str, str], cwd: str, descriptors: Sequence[int]) -> Fork | None:
        """Return a fork with this output and socket, or None if a new process must do instead."""
        if self._socket is None or not self._is_ready:
            return None
        with contextlib.suppress(OSError):
            self._socket.settimeout(_PATIENCE_S)
            socket.send_fds(self._socket, [json.dumps([dict(env), cwd]).encode()], descriptors)
            deadline = time.monotonic() + _PATIENCE_S
            while self._is_ready and time.monotonic() < deadline:
                if fork := self.hear(_PATIENCE_S):
                    return fork
        self._has_failed = True
        self._end()
        return None

    def hear(self, timeout_s: float) -> Fork | None:
        """Take in its messages, waiting this long for one. Return any new fork that they name."""
        while self._socket is not None:
            self._socket.settimeout(timeout_s)
            try:
                message, timeout_s = self._socket.recv(64).split(), 0
            except (BlockingIOError, TimeoutError):
                break
            except OSError:
                message = []
            match message:
                case [b"ready"]:
                    self._is_ready = True
                case [b"born", pid]:
                    return self._forks.setdefault(int(pid), Fork(int(pid), self))
                case [b"ended", pid, status]:
                    if fork := self._forks.pop(int(pid), None):
                        fork.returncode = int(status)
                case _:
                    self._has_failed = not self._is_ready
                    self._end()
        return None

    def follows(self, fork: Fork) -> bool:
        """Return whether the fork's end is yet to be told."""
        return self._forks.get(fork.pid) is fork

    def release(self) -> None:
        """End it, unless a fork still needs it to tell how that ended."""
        if not self._forks:
            self._end()

    def _end(self) -> None:
        if self._child is not None and self._socket is not None:
            self._socket.close()
            self._child.end()
        self._child, self._socket, self._is_ready, self._forks = None, None, False, {}


class Fork:
    """A template's child, with as much of `subprocess.Popen` as `Child` uses."""

    def __init__(self, pid: int, template: Template) -> None:
        self.pid, self._template = pid, template
        self.returncode: int | None = None

    def poll(self, patience_s: float = 0.0) -> int | None:
        if self._template.follows(self):
            self._template.hear(patience_s)
        elif self.returncode is None:
            time.sleep(patience_s)
            self.returncode = None if _is_running(self.pid) else UNKNOWN_STATUS
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        began = time.monotonic()
        while (status := self.poll(_POLL_S)) is None:
            if timeout is not None and time.monotonic() > began + timeout:
                raise subprocess.TimeoutExpired("a fork", timeout)
        return status

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


def serve_forks(descriptor: int, started_with: Mapping[str, str]) -> int:
    """Be a template until the parent closes the socket. Return only in a fork, with its own socket.

    `started_with` are the variables as they were before the imports, which may have set others.
    """
    parent = socket.socket(fileno=descriptor)
    if _has_threads():
        print("A library has started a thread, so each lane is a new process.", flush=True)
        # A plain exit would wait for that thread.
        os._exit(1)
    # A collection would write to every object, and so copy all pages.
    gc.collect()
    _gather_module_names()
    gc.freeze()
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    # A scheduler sends SIGTERM to all of a job's processes. This one stays, to tell of the others.
    usual = {n: signal.signal(n, lambda *_: None) for n in (signal.SIGCHLD, signal.SIGTERM)}
    waiting = select.poll()
    waiting.register(parent, select.POLLIN)
    waiting.register(woken, select.POLLIN)
    parent.send(b"ready")
    while True:
        if woken.fileno() in dict(waiting.poll()):
            woken.recv(4096)
            _report_ends(parent)
            continue
        order, descriptors, *_ = socket.recv_fds(parent, _MOST_ORDER_BYTES, 2)
        if not order:
            os._exit(0)
        if os.fork() == 0:
            break
        for each in descriptors:
            os.close(each)
    with parent, woken, waker:
        signal.set_wakeup_fd(-1)
        for number, handler in usual.items():
            signal.signal(number, handler)
        os.setsid()
        env, cwd = json.loads(order)
        _take_marker(started_with, env)
        parent.send(b"born %d" % os.getpid())
    output, own_socket = descriptors
    _begin_afresh(output, env, started_with, cwd)
    return own_socket


def _gather_module_names() -> None:
    """Move the keys of `sys.modules` close together, or a fork that lists them copies megabytes."""
    # The first copies fill the gaps in memory.
    copies = [[name.encode().decode() for name in sys.modules] for _ in range(10)]
    for name in copies[-1]:
        sys.modules[name] = sys.modules.pop(name)


def _has_threads() -> bool:
    """Return whether a fork would lose a thread. OpenBLAS ends its own at the first fork."""
    with warnings.catch_warnings(action="ignore"):
        if (pid := os.fork()) == 0:
            os._exit(0)
    os.waitpid(pid, 0)
    return len(list(Path("/proc/self/task").iterdir())) > 1


def _report_ends(parent: socket.socket) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            parent.send(b"ended %d %d" % (ended[0], os.waitstatus_to_exitcode(ended[1])))


def _take_marker(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Write this fork's marker over the template's, in the memory that /proc shows as variables.

    Setting a variable does not change that memory, so our own forks could not be found by it.
    """
    theirs = [name for name in old if name.startswith(PREFIX) and name not in new][-1].encode()
    ours = [name for name in new if name.startswith(PREFIX) and name not in old][-1].encode()
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    if len(ours) == len(theirs) and (value := getenv(theirs)):
        ctypes.memmove(value - len(theirs) - 1, ours, len(ours))


def _begin_afresh(output: int, env: Mapping[str, str], old: Mapping[str, str], cwd: str) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    for name in old.keys() - env.keys():
        os.environ.pop(name, None)
    os.environ.update({name: value for name, value in env.items() if old.get(name) != value})
    os.chdir(cwd)
    # `random` does this by itself.
    if generators := sys.modules.get("numpy.random"):
        generators.seed()
