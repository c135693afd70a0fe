"""The standard streams of a process that has no terminal: a lane, a host, or that of live play."""

from __future__ import annotations

import io
import sys
import traceback
from typing import Any, TextIO

from ..errors import AgentCanvasError
from ..keys import masked
from ..llm.call_record import current_call_record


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
    """A debugger would take the end of its input for `quit`, and leave a bare BdbQuit."""

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if any(frame.f_globals.get("__name__") == "pdb" for frame, _ in traceback.walk_stack(None)):
            raise AgentCanvasError(
                "it reached a breakpoint, but this process has no terminal. To debug, play the "
                "episode with `agentcanvas run ... --index N`."
            )
        return ""


def take_over_streams() -> None:
    sys.stdout, sys.stderr = _Output(sys.stdout, printed=True), _Output(sys.stderr, printed=False)
    sys.stdin = _NoInput()
