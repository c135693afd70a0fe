"""Child processes that end with their parent, and can say why they ended."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..keys import Masker
from ..network import ACCESS_VARIABLES, bypass_proxy_for_loopback
from . import descendants
from .console import take_over_streams

_TAIL_CHARACTERS = 3000
_READ_BYTES = 2**18
# One thread's part of what faulthandler prints: its heading and innermost frames, then the rest.
_STACK = re.compile(r"^((?:Current t|T)hread 0x.*\n(?:  .*\n){0,8})(?:  .*\n)*", re.MULTILINE)


class Child:
    """A process that is ended with all that it has started. `marker` is of one that it replaces."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        marker: str | None = None,
    ) -> None:
        self.log, self.marker = log, marker or descendants.new_marker()
        bypass_proxy_for_loopback()
        # A node or a hook that prints its environment must not put the token in a log.
        inherited = {k: v for k, v in os.environ.items() if k not in ACCESS_VARIABLES}
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**inherited, "PYTHONUNBUFFERED": "1", **(env or {}), self.marker: "1"},
                cwd=(env or {}).get("PWD"),
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self.pid = self._process.pid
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

    def wait(self, timeout_s: float) -> bool:
        """Whether the process ended within the time."""
        try:
            self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return False
        return True

    def descendants(self) -> set[int]:
        import psutil

        with contextlib.suppress(psutil.Error):
            return {child.pid for child in psutil.Process(self.pid).children(recursive=True)}
        return set()

    def send(self, signal_number: int) -> None:
        self._process.send_signal(signal_number)

    def dump_stack(self) -> None:
        """Have a lane or a host write to its log where it stands."""
        self.send(signal.SIGUSR1)
        time.sleep(0.1)

    def end(self, grace_s: float = 0.0, spare_detached: bool = False) -> None:
        """End it all: with SIGTERM and this much patience first, if any is given."""
        if self._watchdog.returncode is not None:
            return
        try:
            if grace_s and self.alive:
                self._process.terminate()
                self.wait(grace_s)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            if not spare_detached:
                descendants.end_marked(self.marker)
            self._watchdog.kill()
            self._watchdog.communicate()
            _mask_keys(self.log, self._log_start)

    def cause_of_death(self) -> str:
        code = self._process.poll()
        if code is None:
            return "stopped answering"
        if code >= 0:
            return f"exited with status {code}"
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        notes = {"SIGSEGV": " (segmentation fault)", "SIGKILL": " (by someone, or out of memory)"}
        return f"was killed by {name}{notes.get(name, '')}"

    def output_tail(self) -> str:
        return tail_of(self.log, self._log_start)


def fixed_hash_seed() -> dict[str, str]:
    """The variable that gives sets one order in every process that runs nodes."""
    return {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}


def begin_as_child(descriptor: int) -> socket.socket:
    """In a Child: write stacks on a crash and for `dump_stack`, and take the parent's socket."""
    take_over_streams()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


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
