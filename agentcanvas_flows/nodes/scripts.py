"""Running a user's code as `python FILE` would: its `sys.argv`, its folder, and no event loop."""

from __future__ import annotations

import asyncio
import atexit
import sys
import threading
from typing import Any, Callable, Sequence

# For each thread: the loop that was last stepped out of, and the idle one that stands in for it.
_loops = threading.local()


class Script:
    """Inside `with`, `sys.argv` is the script's own, and its folders lead the import path."""

    def __init__(self, name: str, folders: Sequence[str] = ()) -> None:
        # What the script writes there while it is imported is there when it is called.
        self._argv, self.folders = [name], list(folders)
        self._outer: list[list[str]] = []

    def __enter__(self) -> None:
        self._outer.append(sys.argv)
        sys.argv = self._argv
        sys.path[:0] = self.folders

    def __exit__(self, *_: object) -> None:
        self._argv, sys.argv = sys.argv, self._outer.pop()
        # Afterwards, the folders must not hide a library that the framework imports.
        for folder in self.folders:
            if folder in sys.path:
                sys.path.remove(folder)

    async def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Return the function's result, whether it was written with `async` or without."""
        with self:
            result = outside_loop(function, *arguments, **keywords)
            return await result if hasattr(type(result), "__await__") else result


def outside_loop(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a function as if no event loop were running, so that it can run one of its own.

    It blocks our loop in any case. Another thread would lose OpenGL's context, torch's modes,
    signals and the debugger. The calls with an underscore are asyncio's API for other loops.
    """
    loop: Any = asyncio._get_running_loop()
    if loop is None:
        return function(*arguments, **keywords)
    if getattr(_loops, "left", None) is not loop:
        _replace_current(loop)
    task = asyncio.current_task(loop)
    if task is not None:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        return function(*arguments, **keywords)
    finally:
        asyncio._set_running_loop(loop)
        if task is not None:
            asyncio._enter_task(loop, task)


def _replace_current(loop: asyncio.AbstractEventLoop) -> None:
    """Have `get_event_loop()` give an idle loop, on which `run_until_complete` works."""
    _loops.left = loop
    if not hasattr(_loops, "idle") or _loops.idle.is_closed():
        _loops.idle = asyncio.new_event_loop()
        atexit.register(_loops.idle.close)
    asyncio.set_event_loop(_loops.idle)
