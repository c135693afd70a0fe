"""Many small files in one tar file, which can be read while it grows and after a kill.

Its first entry is a pax comment with the format's number. A large archive that was closed ends in
an index, and any other is read from header to header.
"""

from __future__ import annotations

import os
import re
import tarfile
import tempfile
import threading
import time
import uuid
import weakref
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import orjson

from ..errors import InputError

FRAMES_FILE, STEPS_FILE, FORMAT = "frames.tar", "steps.tar", 1
_BLOCK = tarfile.BLOCKSIZE
_HEAD_BYTES, _END = 2 * _BLOCK, bytes(2 * _BLOCK)
_COMMENT = re.compile(rb"comment=agentcanvas-flows format (\d+) ")
_INDEX, _LEAST_INDEXED = ".index", 1000
_INDEX_START = re.compile(rb'"start":(\d+)\}\0{%d}\Z' % len(_END))


class ArchiveWriter:
    """Appends files, from any thread. The archive is made when the first one comes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: int | None = None
        self._size = 0
        self._places: dict[str, tuple[int, int]] = {}
        self._writing, self._is_closed = threading.Lock(), False

    def add(self, name: str, content: bytes) -> None:
        """Add a file whose name has at most 100 bytes. Raises OSError if it cannot be written."""
        with self._writing:
            if self._is_closed or name in self._places:
                return
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            if not self._size:
                # The random part tells a reader that another attempt now has this path.
                comment = f"agentcanvas-flows format {FORMAT} {uuid.uuid4().hex}"
                self._write(tarfile.TarInfo.create_pax_global_header({"comment": comment}))
            start = self._size + _BLOCK
            self._write(_entry(name, content))
            self._places[name] = start, len(content)

    def close(self) -> None:
        with self._writing:
            if self._file is not None and not self._is_closed:
                self._is_closed = True
                try:
                    self._write(self._index() + _END)
                finally:
                    os.close(self._file)
            self._is_closed = True

    def _index(self) -> bytes:
        if len(self._places) < _LEAST_INDEXED:
            return b""
        index = orjson.dumps({"places": self._places, "start": self._size + _BLOCK})
        # It ends with its last block, so a reader finds "start" at a fixed place from the end.
        return _entry(_INDEX, b" " * (-len(index) % _BLOCK) + index)

    def _write(self, data: bytes) -> None:
        file, written = self._file or 0, 0
        try:
            while written < len(data):
                written += os.pwrite(file, memoryview(data)[written:], self._size + written)
        except OSError:
            # Later entries must not land inside one that a full disk cut short.
            os.ftruncate(file, self._size)
            raise
        self._size += written


def _entry(name: str, content: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size, header.mtime = len(content), int(time.time())
    return b"".join((header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % _BLOCK)))


class Archive:
    """The whole files in one archive. Asking again reads only what was added."""

    def __init__(self, path: Path, head: bytes) -> None:
        self.path, self._head = path, head
        # Each file's offset and size, in the order of writing.
        self.places: dict[str, tuple[int, int]] = {}
        self._read_to = _HEAD_BYTES
        self._growing = threading.Lock()

    @staticmethod
    def of(path: Path) -> Archive:
        """Return the archive as it is now, which is empty if there is no such file."""
        try:
            file = path.open("rb", buffering=0)
        except OSError:
            return Archive(path, b"")
        with file:
            head = file.read(_HEAD_BYTES)
            if (stated := _COMMENT.search(head)) and int(stated[1]) > FORMAT:
                raise InputError(f"{path} is of a later release. Upgrade agentcanvas-flows.")
            archive = _kept(path, head)
            with archive._growing:
                archive._grow(file)
        return archive

    def read(self, name: str) -> bytes:
        start, size = self.places[name]
        with self.path.open("rb") as file:
            if file.read(_HEAD_BYTES) != self._head:
                raise FileNotFoundError(f"{self.path} is now that of another attempt.")
            file.seek(start)
            return file.read(size)

    def _grow(self, file: BinaryIO) -> None:
        length = os.fstat(file.fileno()).st_size
        if length < self._read_to:
            self.places, self._read_to = {}, _HEAD_BYTES
        if length > self._read_to and (places := _indexed(file, length)):
            self.places, self._read_to = places, length
        while self._read_to + _BLOCK <= length:
            start = self._read_to + _BLOCK
            found = _header(os.pread(file.fileno(), _BLOCK, self._read_to))
            # A damaged header costs only its own file, since the next one starts at some block.
            name, size = found or (_INDEX, 0)
            if (end := start + size + -size % _BLOCK) > length:
                break
            if name != _INDEX:
                self.places[name] = start, size
            self._read_to = end


@lru_cache(maxsize=8)
def _kept(path: Path, head: bytes) -> Archive:
    return Archive(path, head)


def _indexed(file: BinaryIO, length: int) -> dict[str, tuple[int, int]] | None:
    """Return what the index says, or None if the archive has no whole one."""
    file.seek(max(0, length - len(_END) - 40))
    if found := _INDEX_START.search(file.read()):
        with suppress(ValueError, KeyError, TypeError, OSError):
            file.seek(int(found[1]))
            return dict(orjson.loads(file.read()[: -len(_END)])["places"])
    return None


def _header(block: bytes) -> tuple[str, int] | None:
    """Return a header's name and size, or None for any other block."""
    # Not tarfile, which parses every field and is several times as slow.
    with suppress(ValueError):
        checksum = sum(block.translate(None, b"\0")) - sum(block[148:156]) + 8 * ord(" ")
        if block[257:262] == b"ustar" and int(block[148:154], 8) == checksum:
            return block[:100].rstrip(b"\0").decode(), abs(int(block[124:135], 8))
    return None


class ArchivedFile(os.PathLike[str]):
    """One file of an archive. Used as a path, it is a temporary copy that lasts as long as it."""

    def __init__(self, archive: Archive, name: str) -> None:
        self._archive, self._name = archive, name
        self.suffix = PurePosixPath(name).suffix

    def read_bytes(self) -> bytes:
        return self._archive.read(self._name)

    @cached_property
    def _copy(self) -> Path:
        file, name = tempfile.mkstemp(self.suffix)
        weakref.finalize(self, Path(name).unlink, missing_ok=True)
        with os.fdopen(file, "wb") as copy:
            copy.write(self.read_bytes())
        return Path(name)

    def __fspath__(self) -> str:
        return str(self._copy)

    __str__ = __fspath__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Path, name):
            raise AttributeError(name)
        return getattr(self._copy, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArchivedFile) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"<{self._name} in {self._archive.path}>"
