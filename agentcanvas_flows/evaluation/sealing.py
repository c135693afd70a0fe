"""Recording the inputs of a run as it plays, with copies of those that may be passed on."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..files import write_atomically
from ..keys import holds_key
from ..runs.hashes import SMALL_FILE_BYTES, small_file_hash
from ..runs.inputs import (
    Inputs,
    append_inputs,
    are_same_path,
    differences,
    joined,
    read_inputs,
)

SOURCES = "sources"
MAX_COPIES, MAX_COPIED_BYTES = 2000, 64 * 2**20


class Seal:
    """The record of one run's inputs, as it grows. `places` are those on this machine."""

    def __init__(self, run_dir: Path, places: dict[str, str]) -> None:
        self._run_dir, self._places = run_dir, places
        self._known = read_inputs(run_dir)
        files = [file for each in self._known for file in each.files.values() if file.copied_as]
        self._copies = {file.copied_as: file.size for file in files}

    def changes(self, inputs: Inputs) -> list[str]:
        """Return the names of the files and profiles that contradict the record."""
        return [each.name for each in differences(self._known, [inputs])]

    def record(self, inputs: Inputs) -> None:
        """Add to the record, and copy the files that may be copied."""
        if inputs == Inputs(places=inputs.places):
            return
        for path, file in inputs.files.items():
            if file.size <= SMALL_FILE_BYTES and path not in inputs.written:
                file.copied_as = self._copy(inputs.paths_in(path, self._places), file.hash)
        append_inputs(self._run_dir, inputs)
        own = next((each for each in self._known if each.places == inputs.places), None)
        if own is None:
            self._known += joined([inputs])
        else:
            own.add(inputs)

    def is_same_path(self, earlier: str, now: str) -> bool:
        """Return whether two paths, of any starts of the run, name the same input."""
        return are_same_path(earlier, now, self._known, self._known)

    def _copy(self, paths: list[str], digest: str) -> str | None:
        is_full = len(self._copies) >= MAX_COPIES or sum(self._copies.values()) >= MAX_COPIED_BYTES
        for path in map(Path, paths):
            if (is_full and path.suffix != ".py") or self._is_dataset(path):
                break
            content = shareable_content(path, self._places.values())
            if content is not None and small_file_hash(content) == digest:
                name = store_copy(self._run_dir, self._name(path), content)
                self._copies[name] = len(content)
                return name
        return None

    def _is_dataset(self, path: Path) -> bool:
        """Return whether it lies in the data folder, whose licence may forbid passing it on."""
        data = self._places.get("data")
        if data is None or path.suffix == ".py" or not path.is_relative_to(data):
            return False
        return not any(Path(self._places[r]).is_relative_to(data) for r in ("cwd", "workspace"))

    def _name(self, path: Path) -> Path:
        holders = [place for place in self._places.values() if path.is_relative_to(place)]
        return path.relative_to(max(holders, key=len, default=path.parents[:2][-1]))


def shareable_content(path: Path, places: Iterable[str]) -> bytes | None:
    """Return a small file's content, or None if it is hidden, its owner's alone, or holds a key."""
    places = list(places)
    with suppress(OSError):
        parts = [*_own_parts(path, places), *_own_parts(path.resolve(), places)]
        if path.stat().st_size <= SMALL_FILE_BYTES and not any(map(_is_private, parts)):
            content = path.read_bytes()
            return None if holds_key(content, path.name) else content
    return None


def _own_parts(path: Path, places: list[str]) -> Iterator[Path]:
    """Yield the file and its folders, up to the first that the project lies in too."""
    shared = max((os.path.commonpath([path, place]) for place in places), key=len)
    yield from (part for part in (path, *path.parents) if len(str(part)) > len(shared))


def _is_private(path: Path) -> bool:
    return path.name.startswith(".") or not path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)


def store_copy(run_dir: Path, name: Path, content: bytes) -> str:
    """Write a file below sources/, under a numbered folder if its name has other content."""
    for number in itertools.count(1):
        free = name if number == 1 else str(number) / name
        target = run_dir / SOURCES / free
        with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                write_atomically(target, content)
            if target.read_bytes() == content:
                break
    return free.as_posix()


def copy_record(source: Path, target: Path) -> None:
    """Add one run's record of inputs, and its copies of them, to another run's."""
    names = {}
    # A folder may come from somebody else, so a link in it is not followed.
    for file in sorted((source / SOURCES).rglob("*")):
        if file.is_file() and file.resolve().is_relative_to(source.resolve()):
            name = file.relative_to(source / SOURCES)
            names[name.as_posix()] = store_copy(target, name, file.read_bytes())
    for inputs in read_inputs(source):
        for each in inputs.files.values():
            each.copied_as = names.get(each.copied_as or "")
        append_inputs(target, inputs)
