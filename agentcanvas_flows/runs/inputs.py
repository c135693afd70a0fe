"""The record of what a run read, and whether two runs read the same.

A file is known by its content. Its path only says which file of another run to compare it with,
so paths are matched relative to the run's `places`, and a project may move.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, JsonValue

from ..errors import InputError

FORMAT = 1
FILE = "inputs.jsonl"
# In place of a hash: a file that was looked for in vain, and one that changed before it was hashed.
ABSENT, UNKNOWN = "absent", "unknown"
# Those of a profile's keys that decide what it answers.
_MODEL_KEYS: tuple[str, ...] = ("provider", "model", "base_url", "api_type", "revision")
_MODEL_KEYS += ("params", "omit", "reasoning_effort")


class InputFile(BaseModel):
    hash: str
    size: int = 0
    # Whether it was read before any episode. Every part of a run reads the same such files.
    at_load: bool = False
    # Its copy, relative to the run's sources/.
    copied_as: str | None = None


class Inputs(BaseModel):
    """What was read in one set of folders. Each line of inputs.jsonl adds to one of these."""

    format: int = FORMAT
    # The working folder ("cwd"), the workspace, the data folder and others, by their roles.
    places: dict[str, str] = {}
    # By absolute path.
    files: dict[str, InputFile] = {}
    # What the run wrote itself. These are no inputs, even if they are among the `files`.
    written: set[str] = set()
    # The hash of the file or folder that a setting names, by the setting's text.
    named: dict[str, str] = {}
    # The paths of files that episodes read, by how a variable names them: "$MODELS/head.pt".
    variables: dict[str, str] = {}
    # The names that the user's code first found in a folder. Those of folders end in a slash.
    listed: dict[str, list[str]] = {}
    # The LLM profiles that were used, without their keys. "" is the active one.
    profiles: dict[str, dict[str, JsonValue]] = {}
    # Whether a lane has loaded, so that all the files `at_load` are known.
    loaded: bool = False

    def add(self, other: Inputs) -> None:
        """Take in what was read in the same places. The first version of a file stands."""
        for path, file in other.files.items():
            known = self.files.setdefault(path, file)
            if known.hash == file.hash:
                known.at_load |= file.at_load
                known.copied_as = known.copied_as or file.copied_as
        self.written |= other.written
        self.named, self.profiles = other.named | self.named, other.profiles | self.profiles
        self.loaded |= other.loaded
        for name, path in other.variables.items():
            self.variables.setdefault(name, path)
        self.listed = other.listed | self.listed

    def lacked(self, path: str) -> bool:
        """Return whether a listing shows that this file, or a folder of it, was not there."""
        parts = (part for part in (Path(path), *Path(path).parents) if part.name[:1] != ".")
        listings = ((part.name, self.listed.get(str(part.parent))) for part in parts if part.name)
        return any(n is not None and name not in n and f"{name}/" not in n for name, n in listings)

    def name_of(self, path: str) -> str:
        """Return the path as its user would write it."""
        bases = (self.places.get("cwd"), Path(self.places.get("workspace", "/")).parent)
        return next((path[len(f"{b}/") :] for b in bases if path.startswith(f"{b}/")), path)

    def paths_in(self, path: str, places: dict[str, str]) -> list[str]:
        """Return where one of these files would be in other places, the likeliest first."""
        moves = [(old, places[role]) for role, old in self.places.items() if role in places]
        moves = [(old, new) for old, new in moves if old != new]
        moves.sort(key=lambda move: -len(os.path.commonpath([move[0], path])))
        found = (os.path.normpath(f"{new}/{os.path.relpath(path, old)}") for old, new in moves)
        return list(dict.fromkeys([*found, path]))


def read_inputs(run_dir: Path) -> list[Inputs]:
    """Return a run's inputs, once for each set of places that it was played in."""
    path, parts = run_dir / FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        # A line that a crash cut short has no result that depends on it.
        with suppress(ValueError):
            parts.append(Inputs.model_validate(json.loads(line)))
    if any(part.format > FORMAT for part in parts):
        raise InputError(f"{path} has a later format; upgrade agentcanvas-flows.")
    return joined(parts)


def joined(parts: Iterable[Inputs]) -> list[Inputs]:
    """Return one Inputs for each set of places among these."""
    found: dict[object, Inputs] = {}
    for part in parts:
        found.setdefault(frozenset(part.places.items()), Inputs(places=part.places)).add(part)
    return list(found.values())


def append_inputs(run_dir: Path, inputs: Inputs) -> None:
    """Add a line to the record, on the disk before any result that depends on it."""
    line = {"format": FORMAT} | inputs.model_dump(exclude_defaults=True)
    with (run_dir / FILE).open("ab") as file:
        # It begins a new line, in case a crash cut the last one short.
        file.write(b"\n" + json.dumps(line, default=sorted).encode())
        file.flush()
        os.fsync(file.fileno())


class Difference(NamedTuple):
    """A file or a profile, with what each side had. None is for a side that did not read it."""

    name: str
    a: Any
    b: Any


def differences(
    a: Sequence[Inputs], b: Sequence[Inputs], same_episodes: bool = False
) -> list[Difference]:
    """Return what makes two runs, or two starts of one, different experiments.

    With `same_episodes`, a file that only one side read counts even if an episode read it.
    """
    found: dict[str, Difference] = {}
    for first in a:
        for second in b:
            for each in _differences(first, second, [*a, *b], same_episodes):
                found.setdefault(each.name, each)
    return list(found.values())


def _differences(
    a: Inputs, b: Inputs, everyone: list[Inputs], same_episodes: bool
) -> Iterator[Difference]:
    def is_written(owner: Inputs, path: str) -> bool:
        return any(
            p in each.written for each in everyone for p in owner.paths_in(path, each.places)
        )

    explained = set()
    for path, file in b.files.items():
        others = [a.files[p].hash for p in b.paths_in(path, a.places) if p in a.files]
        is_other = file.hash == UNKNOWN or (others and file.hash not in others)
        if is_other and not is_written(b, path):
            explained |= {file.hash, *others}
            yield Difference(b.name_of(path), others[0] if others else None, file.hash)
    for name in sorted(b.variables.keys() & a.variables.keys()):
        then, now = a.files.get(a.variables[name]), b.files.get(b.variables[name])
        is_own = is_written(a, a.variables[name]) or is_written(b, b.variables[name])
        if then and now and not is_own and now.hash not in (then.hash, *explained):
            explained |= {then.hash, now.hash}
            yield Difference(name, then.hash, now.hash)
    # One side chose, as the newest checkpoint, a file that the other had looked for in vain.
    for own, other in ((a, b), (b, a)):
        for path, file in own.files.items() if other.listed else ():
            if (
                any(map(other.lacked, {own.paths_in(path, other.places)[0], path}))
                and not is_written(own, path)
                and file.hash not in {ABSENT, *explained, *(f.hash for f in other.files.values())}
            ):
                explained.add(file.hash)
                sides = (file.hash, ABSENT) if own is a else (ABSENT, file.hash)
                yield Difference(own.name_of(path), *sides)
    for name in sorted(a.profiles.keys() & b.profiles.keys()):
        if (first := model_of(a.profiles[name])) != (second := model_of(b.profiles[name])):
            yield Difference(profile_name(name), first, second)
    if not (a.loaded and b.loaded):
        return
    # A path may come from a variable or from the newest file of a folder, so these go by content.
    unmatched, has_cache = [], False
    for own, other in ((a, b), (b, a)):
        known = {ABSENT, *explained, *(file.hash for file in other.files.values())}
        at_load = {p: file.hash for p, file in own.files.items() if file.at_load or same_episodes}
        written = {path for path in at_load if is_written(own, path)}
        unmatched.append({p: h for p, h in at_load.items() if h not in known and p not in written})
        has_cache |= bool(written)
    # A run that finds the cache which another has written need not read what it was made from.
    if all(unmatched) or not has_cache:
        yield from (Difference(a.name_of(path), h, None) for path, h in unmatched[0].items())
        yield from (Difference(b.name_of(path), None, h) for path, h in unmatched[1].items())


def model_of(profile: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return {key: profile[key] for key in _MODEL_KEYS if key in profile}


def profile_name(name: str) -> str:
    return f"the LLM profile '{name}'" if name else "the active LLM profile"


def are_same_path(a: str, b: str, of_a: Sequence[Inputs], of_b: Sequence[Inputs]) -> bool:
    """Return whether two settings name the same content, or the same place in moved projects."""
    return any(
        (a in first.named and first.named[a] == second.named.get(b))
        or (a.startswith("/") and b in first.paths_in(a, second.places))
        for first in of_a
        for second in of_b
    )


def some(names: Sequence[str]) -> str:
    """Return the first few names, as a phrase."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
