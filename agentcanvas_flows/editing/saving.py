"""Writing into a workspace without losing what someone else wrote."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError
from ..files import MAX_JSON_BYTES, write_atomically
from ..graph.storage import graphs_in

FOLDERS = {"graph": "graphs", "node": "graph_nodes"}
_NAME_PART = re.compile(r"\w([\w .+-]{0,98}[\w+-])?")
_one_writer = threading.Lock()


class ConflictError(InputError):
    """The file is not as it was when it was read."""


class OutOfBoundsError(InputError):
    """The file is not one that may be written."""


def saved_graphs(root: Path, kind: str) -> dict[str, Path]:
    """The workspace's graphs or graph nodes, by name."""
    return graphs_in(root / FOLDERS[kind])


def graph_path(root: Path, name: str, kind: str) -> Path:
    """Where a graph of this name is, or would be, saved."""
    name = name.strip().removesuffix(".json")
    path = saved_graphs(root, kind).get(name)
    if path is None:
        if not all(_NAME_PART.fullmatch(part) for part in name.split("/")):
            raise InputError(
                f"'{name}' cannot name a graph. Use letters, digits, _ and -, with / for a folder."
            )
        path = root / FOLDERS[kind] / f"{name}.json"
        _refuse_namesake(root, path)
    if not path.resolve().is_relative_to(root.resolve()):
        raise OutOfBoundsError(f"{path} leads out of the workspace. Choose another name.")
    return path


def _refuse_namesake(root: Path, path: Path) -> None:
    """Commands find a graph by its bare name, so a namesake would hide it or be hidden."""
    for kind in FOLDERS:
        for other in saved_graphs(root, kind).values():
            if other.stem.casefold() == path.stem.casefold():
                raise ConflictError(f"{other} has this name. Choose another.")


def write_graph_file(path: Path, content: bytes, as_read: bytes | None) -> None:
    """Replace the file if it still holds `as_read`; with None, only create it."""
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"The graph is over the limit of {MAX_JSON_BYTES // 2**20} MB.")
    with writing(path):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, durable=True)
        elif as_read is None:
            raise ConflictError(f"{path} already exists. Choose another name.")
        elif path.read_bytes() != as_read:
            fix = "Save under another name, or reload it and lose your changes."
            raise ConflictError(f"{path} has changed since you opened it. {fix}")
        else:
            replace_file(path, content)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Holds off this process's other writers between a conflict check and its write."""
    try:
        with _one_writer:
            yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def replace_file(path: Path, content: bytes) -> None:
    """Keeps the file's permissions and links to it, and always advances its time."""
    path = path.resolve()
    before = path.stat()
    if not os.access(path, os.W_OK):
        raise OutOfBoundsError(f"{path} is read-only.")
    write_atomically(path, content, durable=True)
    path.chmod(before.st_mode)
    if path.stat().st_mtime_ns <= before.st_mtime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))
