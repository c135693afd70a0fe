"""Ending a forked child that comes back from a user's code, before it goes on as its parent."""

from __future__ import annotations

import os
import sys
import traceback
from contextlib import contextmanager, suppress
from typing import Iterator, NoReturn


def end_child(raised: BaseException | None = None) -> NoReturn:
    """Exit as a script would, but run no clean-up: the files and sockets are the parent's."""
    status = 0
    with suppress(Exception):
        if isinstance(raised, SystemExit):
            status = raised.code if isinstance(raised.code, int) else int(raised.code is not None)
        elif raised is not None:
            status = 1
            traceback.print_exception(type(raised), raised, raised.__traceback__)
            sys.stderr.flush()
    os._exit(status & 0xFF)


@contextmanager
def ending_children() -> Iterator[None]:
    """Let only this process leave the block. The workers of `multiprocessing` never try to."""
    parent = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != parent:
            end_child(error)
        raise
    if os.getpid() != parent:
        end_child()
