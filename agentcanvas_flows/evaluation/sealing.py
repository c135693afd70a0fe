"""Keeping a run one experiment: recording its inputs and models, and noticing a change."""

from __future__ import annotations

import itertools
import os
import shlex
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import write_atomically
from ..graph.plan import Plan
from ..graph.storage import read_graph
from ..keys import holds_key
from ..lanes.watch import inputs_now
from ..llm.profiles import current_profiles, storable
from ..runs.earlier import changed_fingerprints
from ..runs.folder import RunFolder
from ..runs.hashes import SMALL_FILE_BYTES, small_file_hash
from ..runs.inputs import (
    Inputs,
    append_inputs,
    are_same_path,
    differences,
    joined,
    read_inputs,
    some,
)
from ..runs.results import EpisodeResult, RunSpec
from ..workspace import OpenGraph
from .provenance import code_files, expected_inputs, fingerprints, is_same_graph, meaning
from .request import EvalRequest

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


def model_changes(
    earlier: Any, now: Any, is_same_path: Callable[[str, str], bool] = eq, place: str = ""
) -> list[str]:
    """Return what differs between two records of what nodesets loaded, a phrase each."""
    if isinstance(earlier, dict) and isinstance(now, dict):
        # A record of release 0.1 lacks these, which is no change.
        keys = (k for k in earlier | now if k in earlier or k not in ("device", "dtype", "devices"))
        parts = [(f"{place} {key}".strip(), earlier.get(key), now.get(key)) for key in keys]
    elif isinstance(earlier, list) and isinstance(now, list) and len(earlier) == len(now):
        parts = [(place, *pair) for pair in zip(earlier, now, strict=True)]
    else:
        is_same = earlier == now or is_same_graph(earlier, now, is_same_path)
        return [] if is_same else [f"{place} went from {earlier} to {now}"]
    return [each for where, a, b in parts for each in model_changes(a, b, is_same_path, where)]


class ServedModels:
    """The models that have answered under each name. A provider can move a name at any time."""

    def __init__(self, results: Iterable[EpisodeResult]) -> None:
        self._known: dict[str, set[str]] = defaultdict(set)
        self.add(results)

    def add(self, results: Iterable[EpisodeResult]) -> list[str]:
        """Take these episodes in, and return a phrase for each name that gained a second model."""
        changes = {}
        for result in (result for result in results if result.is_final):
            for asked, names in result.answered_by.items():
                known = self._known[asked]
                if not known.issuperset(names):
                    known.update(names)
                    if len(known) > 1:
                        changes[asked] = f"{asked} was answered by {' and '.join(sorted(known))}"
        return list(changes.values())

    def mismatches(self, other: ServedModels) -> list[str]:
        """Return a phrase for each name under which the two had no model in common."""
        return [
            f"{asked} was answered by {min(names)} and by {min(other._known[asked])}"
            for asked, names in self._known.items()
            if asked in other._known and names.isdisjoint(other._known[asked])
        ]


async def changes_since(
    folder: RunFolder, opened: OpenGraph, plan: Plan, roots: list[Path], request: EvalRequest
) -> tuple[list[str], list[str]]:
    """Return what has changed since a run was played, and notices of what cannot be checked."""
    earlier, inputs = folder.spec, read_inputs(folder.path)
    now = await inputs_now(expected_inputs(opened, plan, roots, request), inputs)
    store = current_profiles()
    before = [*inputs, Inputs(profiles={n: storable(p) for n, p in earlier.profiles.items()})]
    used = {name for each in before for name in each.profiles}
    now.profiles = {name: storable(store.find(name) or {}) for name in used}
    hashes, changes = fingerprints(opened, plan), []
    if hashes["graph"] != earlier.fingerprints["graph"]:
        then = inputs or [Inputs(places={"out": str(earlier.request.out)})]
        graphs = (read_graph(folder.path / "graph.json"), opened.graph)
        a, b = (meaning(graph.to_dict()) for graph in graphs)
        if not is_same_graph(a, b, partial(are_same_path, of_a=then, of_b=[now])):
            changes.append("graph")
    if names := [each.name for each in differences(before, [now])]:
        changes.append(some(names))
    if earlier.observed:
        return changes + changed_bundle(hashes, earlier), []
    state, code = folder.state(), list(code_files(plan, roots).values())
    changed, unchecked = changed_fingerprints(earlier, state, opened.catalog, plan, roots, code)
    notice = (
        "An earlier release began this run, so its resume could not check that these are the "
        f"same: {some(unchecked)}."
    )
    return changes + changed, [notice] if unchecked else []


def changed_bundle(hashes: dict[str, str], earlier: RunSpec) -> list[str]:
    """Return the bundled nodesets that have changed since a run began."""
    return sorted({name for name, _ in hashes.items() ^ earlier.fingerprints.items()} - {"graph"})


async def refuse_edited_run(
    opened: OpenGraph, plan: Plan, roots: list[Path], request: EvalRequest
) -> None:
    """Raise InputError if the graph is a run's own graph.json, and that run read other files."""
    run_dir = opened.path.parent if opened.path and opened.path.name == "graph.json" else None
    if run_dir is not None and (run_dir / "spec.json").is_file():
        changes, _ = await changes_since(RunFolder(run_dir), opened, plan, roots, request)
        if changes := [name for name in changes if name != "graph"]:
            raise InputError(
                f"{opened.path} would not play what run {run_dir.name} played, because this "
                f"changed: {'; '.join(changes)}. To play the stored files, use: agentcanvas rerun "
                f"{shlex.quote(str(run_dir))}. To play today's, copy graph.json elsewhere."
            )
