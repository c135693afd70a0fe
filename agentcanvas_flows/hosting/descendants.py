"""Ending all that a process has started, also what has left its group or lost its parent.

Each of them inherits a variable that nobody else has. Run as a script, this ends those with it.
"""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# One that is forking as it is killed leaves a child for the next round.
_ROUNDS = 5


def new_marker() -> str:
    return f"AGENTCANVAS_STARTED_BY_{uuid.uuid4().hex}"


def end_marked(marker: str) -> None:
    import psutil

    for _ in range(_ROUNDS):
        found = False
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                if marker in (process := psutil.Process(pid)).environ():
                    process.kill()
                    found = True
        if not found:
            return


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
