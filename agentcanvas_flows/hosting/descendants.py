"""Ending all that a process has started, also what has left its group or lost its parent.

Each of them inherits a variable that nobody else has. Run as a script, this ends those with it.
"""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PREFIX = "AGENTCANVAS_STARTED_BY_"
# One that is forking as it is killed leaves a child for the next round.
_ROUNDS = 5


def new_marker() -> str:
    return f"{PREFIX}{uuid.uuid4().hex}"


def end_marked(marker: str) -> None:
    import psutil

    for _ in range(_ROUNDS):
        found = False
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                if _may_have(pid, marker) and marker in (process := psutil.Process(pid)).environ():
                    process.kill()
                    found = True
        if not found:
            return


def _may_have(pid: int, marker: str) -> bool:
    """Return False for most other processes, in a tenth of the time that psutil takes."""
    if sys.platform != "linux":
        return True
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:  # noqa: PTH123
        return marker.encode() in file.readall()


@contextmanager
def ended_afterwards() -> Iterator[None]:
    """No process that is started in the block outlives it."""
    marker = new_marker()
    os.environ[marker] = "1"
    try:
        yield
    finally:
        del os.environ[marker]
        end_marked(marker)


if __name__ == "__main__":
    end_marked(sys.argv[1])
