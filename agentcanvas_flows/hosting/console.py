"""The standard streams of a process that has no terminal: a lane, a host, or that of live play."""

from __future__ import annotations

import io
import sys
import traceback
from typing import Any, TextIO

from ..errors import AgentCanvasError
from ..llm.call_record import current_call_record


class _Output:
    """What is printed also goes into the log entry of the firing that is under way."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        current_call_record().note_printed(text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _NoInput(io.StringIO):
    """A debugger would take the end of its input for `quit`, and leave a bare BdbQuit."""

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if any(frame.f_globals.get("__name__") == "pdb" for frame, _ in traceback.walk_stack(None)):
            raise AgentCanvasError(
                "it reached a breakpoint, but this process has no terminal. To debug, play the "
                "episode with `agentcanvas run ... --index N`."
            )
        return ""


def take_over_streams() -> None:
    sys.stdout, sys.stdin = _Output(sys.stdout), _NoInput()
