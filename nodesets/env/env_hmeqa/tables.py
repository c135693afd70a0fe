"""Reads a CSV file, also as spreadsheets save it."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Dict, Tuple

from agentcanvas_flows.nodes import InputError

MAX_BYTES = 20_000_000
_MAX_TITLE_ROWS = 20
_AS_WINDOWS = "agentcanvas-windows-1252"

Row = Tuple[str, Dict[str, str]]


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """(place, cells by column) for each row that is not blank; the place is for messages."""
    return _body(path, *_header(path, columns), columns)


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    try:
        _header(path, columns)
    except InputError:
        return False
    return True


def _header(
    path: Path, columns: Sequence[str]
) -> tuple[Iterator[tuple[int, list[str]]], list[str]]:
    """The rows below the header, and the header."""
    text = _read_text(path)
    closest: set[str] = set()
    for delimiter in ",;\t|":
        rows = _rows(path, text, delimiter)
        for _, (_, cells) in zip(range(_MAX_TITLE_ROWS), rows):
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            if set(columns) <= set(header):
                return rows, header
            closest = max(closest, set(columns) & set(header), key=len)
    missing = ", ".join(column for column in columns if column not in closest)
    raise InputError(f"{path} has no column {missing}. Its header needs {', '.join(columns)}.")


def _body(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], columns: Sequence[str]
) -> list[Row]:
    for column in columns:
        if header.count(column) > 1:
            raise InputError(f"{path} has two columns named {column}. Remove one.")
    table = []
    for line, cells in rows:
        place = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f"{place} has more cells than the header. Quote cells with commas.")
        by_name = dict(zip(header, cells))
        for column in columns:
            if not by_name.get(column):
                raise InputError(f"{place} has no {column}. Fill it in, or remove the row.")
        table.append((place, {column: by_name[column] for column in columns}))
    if not table:
        raise InputError(f"{path} has a header and no rows. Download it again.")
    return table


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, the most that is read.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save it as CSV.")
    # No detection library can be used, since this also runs beside NumPy alone in a host.
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(json.detect_encoding(data), _AS_WINDOWS)):
            return text.rstrip("\x1a")
    raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8 CSV.")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Excel's plain CSV is in this code page, whose letters are invalid as UTF-8."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(_AS_WINDOWS, _as_windows_1252)
