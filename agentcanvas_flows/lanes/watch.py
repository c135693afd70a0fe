"""Following the journals of a machine's lanes and hosts, and hashing what they have read."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..errors import InputError
from ..reads import Note, Version, is_cache, version_of
from ..runs.hashes import content_hash, file_hash
from ..runs.inputs import ABSENT, UNKNOWN, InputFile, Inputs

MAX_FOLDER_FILES = 10_000
# So many of the files that were read first are looked at after every episode, since a file that
# stays open can change without a new note. Those that a setting names always are.
_MOST_RECHECKED = 1000


@dataclass
class Expected:
    """What is known of a run's inputs before any lane starts."""

    places: dict[str, str]
    # The files of the graph's code.
    code: list[str] = field(default_factory=list)
    # The file or folder that each setting names, by the setting's text.
    named: dict[str, str] = field(default_factory=dict)
    # Files that lanes read, but that are recorded in another way.
    unwatched: list[str] = field(default_factory=list)


@dataclass
class Heard:
    """What has been read since the last look."""

    inputs: Inputs
    # Files that were taken for the run's own, although it was not seen to write them.
    presumed_written: list[str] = field(default_factory=list)


class InputWatch:
    """Reports each version of a file once. Whether a new one matters is for the run to say."""

    def __init__(self, expected: Expected, beside: Sequence[Path] = ()) -> None:
        """`beside` has the journals of the experiment's runs, some of which may be playing."""
        self._expected, self._beside = expected, beside
        # The files that a lane or a host was seen to read.
        self._opened: set[str] = set()
        # How far each journal has been read.
        self._journals: dict[Path, int] = {}
        self._versions: dict[str, Version] = {}
        self._rechecked: set[str] = set()
        self._written: set[str] = set()
        self._updatable: set[str] = set()
        self._made_folders: set[str] = set()
        self._folders: dict[str, list[str]] | None = None
        self._unreported = Inputs(places=expected.places)
        self._turn = asyncio.Lock()

    @property
    def written(self) -> set[str]:
        """The files that the run has written so far."""
        return set(self._written)

    def follow(self, journal: Path) -> None:
        self._journals.setdefault(journal, 0)

    async def begin(self) -> None:
        """Hash the expected files, before a native reader can load another version of one."""
        async with self._turn:
            if self._folders is None:
                await self._hash_expected(self._unreported)

    def is_quiet(self) -> bool:
        """Return whether a look would find nothing new, as it does after most episodes."""
        sizes = (((version_of(str(j)) or (0, 0))[1], done) for j, done in self._journals.items())
        return (
            not self._turn.locked()
            and all(size <= done for size, done in sizes)
            and all(version_of(path) == self._versions[path] for path in self._rechecked)
        )

    async def look(self, loaded_from: Path | None = None, at_end: bool = False) -> Heard:
        """Return what is new. `loaded_from` is the journal of a first lane that has just loaded."""
        await self.begin()
        async with self._turn:
            heard, self._unreported = Heard(self._unreported), Inputs(places=self._expected.places)
            heard.inputs.loaded = loaded_from is not None
            # Before the journals are read, so that the note of a write is there for its change.
            now = ((path, version_of(path)) for path in self._rechecked)
            moved = [Note("read", path, v) for path, v in now if v != self._versions[path]]
            notes = [(journal, note) for journal in self._journals for note in self._new(journal)]
            for _, note in notes:
                self._hear(note, heard)
            for note in moved:
                # Such as a log that a setting names, to which every variant adds.
                if note.name not in self._opened and self._is_written_beside(note.name):
                    self._own(note.name, heard)
            for journal, note in (*notes, *((None, note) for note in moved)):
                if note.kind in ("read", "update"):
                    await self._hear_read(note, heard, bool(journal) and journal == loaded_from)
            if at_end:
                self._note_new_files(heard)
            return heard

    async def _hash_expected(self, inputs: Inputs) -> None:
        expected, folders = self._expected, dict[str, list[str]]()
        for text, path in expected.named.items():
            is_folder = Path(path).is_dir()
            files = files_below(path) if is_folder else [path]
            folders |= {path: files} if is_folder else {}
            for file in files:
                await self._hash(file, version_of(file), inputs, at_load=True)
            hashes = {os.path.relpath(f, path): inputs.files[f].hash for f in files}
            inputs.named[text] = content_hash(hashes)
        self._rechecked = inputs.files.keys() - set(expected.code)
        for file in expected.code:
            await self._hash(file, version_of(file), inputs, at_load=True)
        self._folders = folders

    def _is_written_beside(self, path: str) -> bool:
        start = json.dumps(["write", path]).removesuffix("]").encode()
        return any(j.is_file() and start in j.read_bytes() for j in self._beside)

    def _new(self, journal: Path) -> Iterator[Note]:
        version, start = version_of(str(journal)), self._journals[journal]
        if version is not None and version[1] > start:
            with journal.open("rb") as file:
                file.seek(start)
                lines, newline, _ = file.read().rpartition(b"\n")
            self._journals[journal] += len(lines + newline)
            yield from (Note(*json.loads(line)) for line in lines.splitlines())

    def _hear(self, note: Note, heard: Heard) -> None:
        if note.kind == "profile":
            heard.inputs.profiles[note.name] = note.value
        elif note.kind == "mkdir":
            self._made_folders.add(note.name)
        elif note.kind == "list":
            paths = {name: f"{note.name}/{name}".rstrip("/") for name in note.value}
            found = [name for name, path in paths.items() if path not in self._made_folders]
            heard.inputs.listed.setdefault(note.name, found)
        elif note.kind == "read":
            self._opened.add(note.name)
        elif note.kind == "update":
            self._opened.add(note.name)
            self._updatable.add(note.name)
        elif note.kind == "write" and note.name not in self._expected.code:
            self._own(note.name, heard)

    async def _hear_read(self, note: Note, heard: Heard, at_load: bool) -> None:
        path, version = note.name, note.value and tuple(note.value)
        is_new = path not in self._versions
        if path in self._written or path in self._expected.unwatched:
            return
        if not is_new and version == self._versions[path]:
            return
        has_moved = not is_new or version != version_of(path)
        if path in self._updatable and (has_moved or note.is_fresh):
            self._own(path, heard)
        elif note.is_fresh and self._versions.get(path) is None:
            # A native library or another process wrote it, and they pass no hook.
            self._own(path, heard)
            if self._made_folders.isdisjoint(map(str, Path(path).parents)):
                heard.presumed_written.append(heard.inputs.name_of(path))
        else:
            await self._hash(path, version, heard.inputs, at_load)
            if note.variable:
                heard.inputs.variables[note.variable] = path
            # A module is read once, so a later edit reaches only a lane that reads it again.
            is_kept_open = version is not None and not path.endswith(".py")
            if is_new and is_kept_open and len(self._rechecked) < _MOST_RECHECKED:
                self._rechecked.add(path)

    def _own(self, path: str, heard: Heard) -> None:
        if path not in self._written:
            self._written.add(path)
            heard.inputs.written.add(path)
            self._rechecked.discard(path)

    async def _hash(self, path: str, version: Version, inputs: Inputs, at_load: bool) -> None:
        digest = await _hash_of(path, version)
        self._versions[path] = version
        if inputs.files.get(path, InputFile(hash=digest)).hash != digest:
            digest = UNKNOWN
        inputs.files[path] = InputFile(hash=digest, size=(version or (0, 0))[1], at_load=at_load)

    def _note_new_files(self, heard: Heard) -> None:
        """Take what has appeared in a setting's folder, and was not read, for the run's output."""
        for folder, before in (self._folders or {}).items():
            for path in set(islice(_walk(folder), 10 * MAX_FOLDER_FILES)) - set(before):
                if path not in self._versions:
                    self._own(path, heard)


def files_below(folder: str) -> list[str]:
    files = list(islice(_walk(folder), MAX_FOLDER_FILES + 1))
    if len(files) > MAX_FOLDER_FILES:
        raise InputError(
            f"A setting names the folder {folder}, which has over {MAX_FOLDER_FILES:,} files to "
            "hash. Give a dataset with --data, or name a smaller folder. If it is a cache or "
            "holds the run's output, put an empty file CACHEDIR.TAG in it."
        )
    return files


def _walk(folder: str) -> Iterator[str]:
    seen = set()
    for place, below, names in os.walk(folder, followlinks=True):
        below[:] = sorted(n for n in below if n[0] != "." and n != "__pycache__")
        if is_cache(place) or os.path.realpath(place) in seen:
            below.clear()
        else:
            seen.add(os.path.realpath(place))
            paths = (f"{place}/{name}" for name in sorted(names) if name[0] != ".")
            yield from (path for path in paths if version_of(path))


async def inputs_now(expected: Expected, earlier: Sequence[Inputs]) -> Inputs:
    """Return what the files of an earlier start hold now, wherever they have moved."""
    now = (await InputWatch(expected).look()).inputs
    for inputs in earlier:
        for path, file in inputs.files.items():
            if path not in inputs.written:
                for place, found in (await _found(inputs.paths_in(path, now.places), file)).items():
                    now.files.setdefault(place, found)
    return now


async def _found(paths: list[str], file: InputFile) -> dict[str, InputFile]:
    """Return the first of the paths that has this content, or else the first that exists."""
    found: dict[str, InputFile] = {}
    for path in paths:
        digest = await _hash_of(path, version_of(path))
        if digest == file.hash:
            return {path: InputFile(hash=digest)}
        if not found and digest != ABSENT:
            found[path] = InputFile(hash=digest)
    # One that was read while loading may be found elsewhere. Loading will tell.
    return found or ({} if file.at_load else {paths[0]: InputFile(hash=ABSENT)})


async def _hash_of(path: str, version: Version) -> str:
    return ABSENT if version is None else await file_hash(path, version) or UNKNOWN
