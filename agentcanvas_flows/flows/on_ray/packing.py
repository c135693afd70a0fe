"""Folders as data, since the nodes of a cluster need share no disk."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...errors import AgentCanvasError, InputError

WORKSPACE_LIMIT_MB = 64
FOLDER_LIMIT_MB = 512


class PackedFile(NamedTuple):
    name: str
    content: bytes
    executable: bool = False


PackedFolder = list[PackedFile]


def pack_workspace(root: Path, leave_out: Collection[Path] = ()) -> PackedFolder:
    """Pack a workspace, less hidden files, caches, virtual environments and `leave_out`."""
    sizes, total = {}, 0
    for file in _workspace_files(root, {path.resolve() for path in leave_out}):
        sizes[file] = file.stat().st_size
        total += sizes[file]
        if total > WORKSPACE_LIMIT_MB * 2**20:
            raise InputError(
                f"The workspace {root} is over the {WORKSPACE_LIMIT_MB} MB that can be sent to "
                f"Ray's nodes. Move large files, such as {max(sizes, key=sizes.__getitem__)}, "
                "to the data folder."
            )
    try:
        return [_pack(file, root) for file in sizes]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be sent to Ray: {error.strerror}.") from None


def _workspace_files(folder: Path, barred: set[Path]) -> Iterator[Path]:
    # Links are followed, but not back into a folder that holds them.
    barred = barred | {folder.resolve()}
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in barred:
            generated = path.name == "__pycache__" or (path / "pyvenv.cfg").exists()
            yield from () if generated else _workspace_files(path, barred)


def pack_folder(folder: Path) -> tuple[PackedFolder, list[str]]:
    """Return its files, smallest first up to the limit, and the names of those left behind."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    packed, left, room = [], [], FOLDER_LIMIT_MB * 2**20
    for size, file in sorted((file.stat().st_size, file) for file in files):
        room -= size
        if room >= 0:
            packed.append(_pack(file, folder))
        else:
            left.append(file.relative_to(folder).as_posix())
    return packed, left


def _pack(file: Path, root: Path) -> PackedFile:
    name = file.relative_to(root).as_posix()
    return PackedFile(name, file.read_bytes(), os.access(file, os.X_OK))


def unpack(packed: PackedFolder, folder: Path) -> None:
    """Write the files, as plain files and only below `folder`."""
    for name in (PurePosixPath(file.name) for file in packed):
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise AgentCanvasError(f"A file from Ray is named '{name}', outside {folder}.")
    folder.mkdir(parents=True, exist_ok=True)
    for file in packed:
        path = folder / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.content)
        if file.executable:
            path.chmod(path.stat().st_mode | 0o100)
