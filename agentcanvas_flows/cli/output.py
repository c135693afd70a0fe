"""How a command answers: JSON or text on standard output, and refusals without a traceback."""

from __future__ import annotations

import json
import os
import re
import signal
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

import typer

from ..errors import AgentCanvasError, GraphError

if TYPE_CHECKING:
    from pydantic import JsonValue
    from rich.console import Console

FAILED, REFUSED = 1, 2
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# The real standard output, while `working` diverts it.
_saved_stdout: list[tuple[int, TextIO]] = []


def printable(text: object) -> str:
    """Replace control characters, so that no text reaches the terminal as escape sequences."""
    return _CONTROL_CHARACTERS.sub("\ufffd", str(text))


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200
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


def print_answer(as_json: bool, data: object, text: str) -> None:
    """Print a command's result as JSON, or else as text."""
    print(json.dumps(data, allow_nan=False) if as_json else printable(text))


def print_conventions(conventions: Mapping[str, object]) -> None:
    for name, value in conventions.items():
        print(printable(f"Convention for {name}: {value}"))


def warn(messages: Iterable[str], label: str = "Warning") -> None:
    for message in messages:
        print(f"{label}: {printable(message)}", file=sys.stderr)


def stop_on_signals() -> None:
    """Have SIGTERM and a closed terminal act as Ctrl-C, also where a shell ignores that for us."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # nohup asks us to go on.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _hang_up)


def _hang_up(*_: object) -> None:
    # The terminal and the shell each send one, and the second must not cut the cleaning up short.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        for descriptor in (1, 2, *(saved for saved, _ in _saved_stdout)):
            # Writing to a terminal that has gone would raise.
            if stat.S_ISCHR(os.fstat(descriptor).st_mode):
                os.dup2(nowhere.fileno(), descriptor)
    signal.raise_signal(signal.SIGINT)


@contextmanager
def working(
    as_json: bool, refused: Mapping[str, JsonValue] | None = None, divert_stdout: bool = True
) -> Iterator[None]:
    """Send what nodesets print to standard error, and turn a refusal into exit status 2."""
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
    """Divert standard output, at its descriptor too, since simulators print from C."""
    sys.stdout.flush()
    _saved_stdout.append((saved := os.dup(1), sys.stdout))
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_c_streams()
        os.dup2(saved, 1)
        os.close(_saved_stdout.pop()[0])


@contextmanager
def real_stdout() -> Iterator[None]:
    """Undo the diversion of `working`, to show something before the work is over."""
    descriptor, stream = _saved_stdout[-1]
    _flush_c_streams()
    os.dup2(descriptor, 1)
    try:
        with redirect_stdout(stream):
            yield
        stream.flush()
    finally:
        os.dup2(2, 1)


def _flush_c_streams() -> None:
    import ctypes

    if sys.__stdout__ is not None:
        sys.__stdout__.flush()
    ctypes.CDLL(None).fflush(None)
