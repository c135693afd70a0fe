"""Child processes: the parent's one handle on any of them, and how a child begins."""

from __future__ import annotations

import asyncio
import contextlib
import faulthandler
import io
import mmap
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TextIO

from ..errors import AgentCanvasError
from ..keys import Masker, masked
from ..llm.call_record import current_call_record
from ..network import ACCESS_VARIABLES, bypass_proxy_for_loopback
from . import descendants

# Stands for the exit status of a fork that has outlived its template.
UNKNOWN_STATUS = 256
_ACTIVITY_BYTES = 1024
_WATCH_S = 0.2
_TAIL_CHARACTERS = 3000
_READ_BYTES = 2**18
# One thread's part of what faulthandler prints: its heading and innermost frames, then the rest.
_STACK = re.compile(r"^((?:Current t|T)hread 0x.*\n(?:  .*\n){0,8})(?:  .*\n)*", re.MULTILINE)


class Activity(NamedTuple):
    """What a child is doing. It keeps this in a small shared file, which outlives a crash."""

    episode: str = ""
    step: int = 0
    node_id: str = ""
    node_type: str = ""
    # Seconds since the epoch; only hosts give it.
    since: float = 0.0

    @property
    def place(self) -> str:
        """Words to put after what happened, led by a space."""
        where = f" in node '{self.node_id}' ({self.node_type}) at step {self.step}"
        return where if self.node_id else ""


class ActivityWriter:
    def __init__(self, path: Path) -> None:
        with path.open("w+b") as file:
            file.write(bytes(_ACTIVITY_BYTES))
            file.flush()
            self._memory = mmap.mmap(file.fileno(), _ACTIVITY_BYTES)

    def set(
        self,
        episode: str = "",
        step: int = 0,
        node: str = "",
        node_type: str = "",
        since: float = 0,
    ) -> None:
        text = f"{episode}\x1f{step}\x1f{node}\x1f{node_type}\x1f{since}".encode(errors="replace")
        text = text[: _ACTIVITY_BYTES - 1] + b"\0"
        self._memory[: len(text)] = text


def read_activity(path: Path) -> Activity:
    try:
        text = path.read_bytes().partition(b"\0")[0].decode(errors="replace")
        episode, step, node_id, node_type, since = text.split("\x1f")
        return Activity(episode, int(step), node_id, node_type, float(since))
    except (OSError, ValueError):
        return Activity()


def module_command(module: str, *arguments: object) -> list[str]:
    """Return the command that runs a module in this interpreter."""
    # -P: a file in the user's folder must not shadow a library.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


class Process(Protocol):
    """What a Child needs of `subprocess.Popen`."""

    pid: int

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, number: int, /) -> None: ...


class Child:
    """A lane, a host or a server. It ends with its parent, and so does all that it has started.

    `title` names it in messages. `marker` is that of an earlier child whose descendants it adopts.
    `fork` may make the process in place of the command, given its variables, folder and files.
    """

    def __init__(
        self,
        title: str,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str],
        pass_fds: Sequence[int] = (),
        marker: str | None = None,
        fork: Callable[[Mapping[str, str], str, Sequence[int]], Process | None] | None = None,
    ) -> None:
        self.title, self.log, self.marker = title, log, marker or descendants.new_marker()
        bypass_proxy_for_loopback()
        # A node or a hook that prints its environment must not put the token in a log.
        inherited = {k: v for k, v in os.environ.items() if k not in ACCESS_VARIABLES}
        variables = {**inherited, "PYTHONUNBUFFERED": "1", **env, self.marker: "1"}
        self._log_start = log.stat().st_size if log.exists() else 0
        with log.open("ab") as output:
            cwd, descriptors = env.get("PWD"), [output.fileno(), *pass_fds]
            forked = fork(variables, cwd or str(Path.cwd()), descriptors) if fork else None
            self._process: Process = forked or subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=variables,
                cwd=cwd,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self.pid, self.started_at = self._process.pid, time.monotonic()
        # The pipe closes however we die. A watcher inside the child would not do: a C call that
        # holds the interpreter's lock would starve it.
        script = f'trap "" TERM; read _; kill -s KILL -- -{self.pid}; exec "$@"'
        sweeper = [sys.executable, "-P", descendants.__file__, self.marker]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", script, "watchdog", *sweeper],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    @property
    def activity(self) -> Activity:
        """What a lane or a host is doing, or was doing when it died."""
        return read_activity(self.log.with_suffix(".activity"))

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Have the child's socket close if it dies while the block awaits its answer.

        Its death alone is not enough: a process that it forked keeps the socket open.
        """
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if self.alive:
                timer = loop.call_later(_WATCH_S, look)
            else:
                self.end()

        timer = loop.call_later(_WATCH_S, look)
        try:
            yield
        finally:
            timer.cancel()

    def descendants(self) -> set[int]:
        import psutil

        with contextlib.suppress(psutil.Error):
            return {child.pid for child in psutil.Process(self.pid).children(recursive=True)}
        return set()

    def dump_stack(self) -> None:
        """Have a lane or a host write to its log where it stands."""
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(0.1)

    def end(self, grace_s: float = 0.0, spare_detached: bool = False) -> None:
        """Kill it and its descendants. With `grace_s`, it first gets SIGTERM and that long."""
        if self._watchdog.returncode is not None:
            return
        try:
            if grace_s and self.alive:
                self._process.send_signal(signal.SIGTERM)
                self._wait(grace_s)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            if not spare_detached:
                descendants.end_marked(self.marker)
            self._watchdog.kill()
            self._watchdog.communicate()
            _mask_keys(self.log, self._log_start)

    def mask_log(self) -> None:
        """Overwrite the keys in its log so far, as `end` does."""
        _mask_keys(self.log, self._log_start)

    def move_log(self, log: Path) -> None:
        """Follow the log that it is about to write to, through `redirect_output`."""
        self.mask_log()
        with log.open("a") as file:
            self._log_start = file.tell()
            file.write(f"{self.title} is taken over from an earlier run: {self.log}\n")
        self.log = log

    def obituary(self) -> str:
        """Say how it ended, in a sentence without its full stop."""
        # A process closes its socket a moment before it can be waited for.
        code = self._wait(2)
        if code is None:
            return f"{self.title} stopped answering"
        if code == UNKNOWN_STATUS:
            return f"{self.title} has ended"
        if code >= 0:
            return f"{self.title} exited with status {code}"
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        notes = {"SIGSEGV": " (segmentation fault)", "SIGKILL": " (by someone, or out of memory)"}
        return f"{self.title} was killed by {name}{notes.get(name, '')}"

    def output_tail(self) -> str:
        return tail_of(self.log, self._log_start)

    def _wait(self, timeout_s: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self.exit_status


def fixed_hash_seed() -> dict[str, str]:
    """Return the variable that gives sets one order in every process that runs nodes."""
    return {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}


def begin_as_child(descriptor: int) -> socket.socket:
    """Set up the streams and stack dumps of a lane, a host or live play. Return its socket."""
    sys.stdout, sys.stderr = _Output(sys.stdout, printed=True), _Output(sys.stderr, printed=False)
    sys.stdin = _NoInput()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


def redirect_output(log: Path) -> None:
    """Have this child print to another log from now on."""
    sys.stdout.flush()
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)


class _Output:
    """Masks keys. What is `printed` also goes into the log entry of the current firing."""

    def __init__(self, stream: TextIO, printed: bool) -> None:
        self._stream, self._printed = stream, printed

    def write(self, text: str) -> int:
        text = masked(text) if isinstance(text, str) and len(text) >= 8 else text
        written = self._stream.write(text)
        if self._printed:
            current_call_record().note_printed(text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _NoInput(io.StringIO):
    """Empty input that refuses a debugger, which would quit with a bare BdbQuit."""

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if any(frame.f_globals.get("__name__") == "pdb" for frame, _ in traceback.walk_stack(None)):
            raise AgentCanvasError(
                "it reached a breakpoint, but this process has no terminal. To debug, play the "
                "episode with `agentcanvas run ... --index N`."
            )
        return ""


def _mask_keys(log: Path, start: int) -> None:
    """Overwrite the keys in a log that native code, or a process's own children, have printed."""
    mask = Masker()
    with contextlib.suppress(OSError), log.open("r+b") as file:
        file.seek(start)
        while text := file.read(_READ_BYTES) + file.readline(_READ_BYTES):
            if (clean := mask(text)) != text:
                file.seek(-len(text), os.SEEK_CUR)
                file.write(clean)


def tail_of(log: Path, start: int = 0) -> str:
    """Return the last output and the stacks that a log holds past `start`, with keys masked."""
    try:
        with log.open("rb") as file:
            file.seek(max(start, log.stat().st_size - _READ_BYTES))
            text = Masker()(file.read()).decode(errors="replace")
    except OSError:
        return ""
    # After a crash, Python lists every extension module, which buries the stack.
    text = re.sub(r"\nExtension modules:.*", "", text)
    # Stacks are cut on their own, or those of idle threads would bury the last words.
    stacks = sorted(_STACK.findall(text), key=lambda stack: stack.startswith("Current"))
    parts = (_STACK.sub("", text), "\n".join(stacks))
    return "\n\n".join(part.strip()[-_TAIL_CHARACTERS:] for part in parts).strip()
