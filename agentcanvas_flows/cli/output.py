"""How a command answers: JSON or text on standard output, and refusals without a traceback."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

import typer

from ..errors import AgentCanvasError, GraphError

if TYPE_CHECKING:
    from rich.console import Console

FAILED, REFUSED = 1, 2
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: object) -> str:
    """Users' and models' text must not reach the terminal as escape sequences."""
    return _CONTROL_CHARACTERS.sub("\ufffd", str(text))


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 140
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*(printable("" if cell is None else cell) for cell in row))
    console().print(table)


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def warn(messages: Iterable[str], label: str = "Warning") -> None:
    for message in messages:
        print(f"{label}: {printable(message)}", file=sys.stderr)


def stop_on_sigterm() -> None:
    """Have SIGTERM act as Ctrl-C, also where a shell started us with that ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


@contextmanager
def working(
    as_json: bool, refused: dict[str, Any] | None = None, divert_stdout: bool = True
) -> Iterator[None]:
    """Around a command's work: what nodesets print goes to standard error, and refusals exit 2."""
    try:
        with _stdout_to_stderr() if divert_stdout else nullcontext():
            yield
    except (AgentCanvasError, OSError) as error:
        warn([str(error)], "Error")
        if as_json:
            faults = error.faults if isinstance(error, GraphError) else [str(error)]
            print_json({**(refused or {}), "status": "rejected", "errors": faults})
        raise typer.Exit(REFUSED) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the descriptor too, since simulators print from C."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_c_streams()
        os.dup2(saved, 1)
        os.close(saved)


def _flush_c_streams() -> None:
    import ctypes

    if sys.__stdout__ is not None:
        sys.__stdout__.flush()
    ctypes.CDLL(None).fflush(None)
