"""Hashes of data, files and sources, by which a run tells that something has changed."""

from __future__ import annotations

import ast
import asyncio
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..files import write_atomically
from ..graph.display import to_plain
from ..keys import without_shaped_keys
from ..nodes.importing import BUNDLED_PACKAGE, module_files
from ..paths import BUNDLED, cache_dir
from ..reads import Version, version_of

SMALL_FILE_BYTES = 2**20
_CHUNK_BYTES = 2**25


def content_hash(data: Any) -> str:
    text = json.dumps(data, sort_keys=True, default=_whole)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _whole(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else to_plain(value)


async def file_hash(path: str, version: Version) -> str | None:
    """Return the hash of this version of a file, or None if the file is another by now.

    A large file's hash is kept in the cache, so each version is read once.
    """
    memo = cache_dir() / "file-hashes-1" / content_hash([os.path.realpath(path), version])
    try:
        if version is None or version[1] <= SMALL_FILE_BYTES:
            digest = small_file_hash(Path(path).read_bytes())
        elif memo.exists():
            return memo.read_text()
        else:
            digest = await _large_file_hash(path)
            with suppress(OSError):
                if version_of(path) == version:
                    memo.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(memo, digest.encode(), durable=True)
    except PermissionError:
        return "unreadable"
    except FileNotFoundError:
        return None
    return digest if version_of(path) == version else None


def small_file_hash(content: bytes) -> str:
    """Return a hash that a text's line endings, or a new API key in it, do not change."""
    with suppress(UnicodeDecodeError):
        if "\0" not in content.decode():
            content = without_shaped_keys(content.replace(b"\r\n", b"\n"))
    return hashlib.sha256(content).hexdigest()[:16]


async def _large_file_hash(path: str) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        # In pieces, so that a run can be cancelled meanwhile.
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            await asyncio.to_thread(digest.update, chunk)
    return digest.hexdigest()[:16]


def source_hash(file: Path, workspaces: Sequence[Path]) -> str:
    """Return one hash for all the `sources` of a module."""
    texts = sources(file, workspaces).values()
    return content_hash(sorted(hashlib.sha256(text).hexdigest() for text in texts))


def sources(file: Path, workspaces: Sequence[Path]) -> dict[Path, bytes]:
    """Return a module, its package, and what their import statements name nearby.

    This is for code that no lane imports, such as a hook's script. A lane's imports are observed.
    """
    pending = module_files(file)
    seen: dict[Path, bytes] = {}
    while pending:
        path = pending.pop()
        if path not in seen:
            seen[path] = path.read_bytes().replace(b"\r\n", b"\n")
            pending += _local_imports(path, seen[path], workspaces)
    return seen


@lru_cache(maxsize=1024)
def _import_statements(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    try:
        return [
            n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)
        ]
    except (SyntaxError, ValueError):
        return []


def _local_imports(file: Path, source: bytes, workspaces: Sequence[Path]) -> Iterable[Path]:
    roots = [("workspace.", root) for root in workspaces] + [("", r.parent) for r in workspaces]
    roots += [(f"{BUNDLED_PACKAGE}.", BUNDLED / "nodesets"), ("", file.parent)]
    for statement in _import_statements(source):
        places = roots
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        else:
            module = statement.module or ""
            names = [module, *(f"{module}.{alias.name}".lstrip(".") for alias in statement.names)]
            if statement.level:
                places = [("", file.parents[min(statement.level, len(file.parents)) - 1])]
        for name in (n for n in names if not n.startswith("agentcanvas_flows.nodes.")):
            for prefix, root in (place for place in places if name.startswith(place[0])):
                stem = root.joinpath(*name.removeprefix(prefix).split("."))
                if not stem.is_relative_to(Path(__file__).parents[1]) or "_bundled" in stem.parts:
                    found = (stem.parent / f"{stem.name}.py", stem / "__init__.py")
                    yield from (path for path in found if path.is_file())
