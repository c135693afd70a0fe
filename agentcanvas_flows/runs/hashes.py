"""Hashes of data and of nodesets' files, by which a run tells that something has changed."""

from __future__ import annotations

import ast
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from ..graph.display import to_plain
from ..nodes.importing import BUNDLED_PACKAGE, module_files
from ..paths import BUNDLED

SMALL_FILE_BYTES = 2**20
MAX_PACKAGE_FILES = 1000
# What editors, compilers and loggers leave in a package.
_BY_PRODUCTS = (".pyc", ".nbi", ".nbc", ".log", ".lock", ".tmp", ".swp", ".bak", "~")


def content_hash(data: Any) -> str:
    text = json.dumps(data, sort_keys=True, default=_whole)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _whole(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else to_plain(value)


def source_hash(file: Path, workspaces: Sequence[Path]) -> str:
    texts = sources(file, workspaces).values()
    return content_hash(sorted(hashlib.sha256(text).hexdigest() for text in texts))


def file_hash(file: Path) -> str:
    """Of a large file, such as a model's weights, only the size counts."""
    try:
        if (size := file.stat().st_size) > SMALL_FILE_BYTES:
            return f"{size} bytes"
        return hashlib.sha256(_read(file)).hexdigest()[:16]
    except OSError:
        return "unreadable"


def sources(file: Path, workspaces: Sequence[Path]) -> dict[Path, bytes]:
    """A module, its package, and what they import from the workspace or the bundle."""
    pending = module_files(file)
    seen: dict[Path, bytes] = {}
    while pending:
        path = pending.pop()
        if path not in seen:
            seen[path] = _read(path)
            pending += _local_imports(path, seen[path], workspaces)
    return seen


def data_files(file: Path, workspaces: Sequence[Path]) -> set[Path]:
    """The other files of a package, and those of a workspace that the sources name."""
    package = _files_below(file.parent) if file.name == "__init__.py" else ()
    found = set(islice(filter(_is_data, package), MAX_PACKAGE_FILES))
    for path, source in sources(file, workspaces).items():
        if any(path.is_relative_to(root) for root in workspaces):
            found.update(filter(_is_data, _named_files(path, source, workspaces)))
    return found


def _is_data(path: Path) -> bool:
    return not path.name.endswith((".py", *_BY_PRODUCTS))


def _read(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def _files_below(folder: Path) -> Iterator[Path]:
    for place, below, names in os.walk(folder):
        below[:] = sorted(n for n in below if not n.startswith(".") and n != "__pycache__")
        yield from (Path(place, name) for name in sorted(names) if not name.startswith("."))


def _named_files(file: Path, source: bytes, workspaces: Sequence[Path]) -> Iterator[Path]:
    """A one-file nodeset keeps its prompt.txt, or its folder of prompts, beside it."""
    for text in _parsed(source)[1]:
        with suppress(OSError, ValueError):
            for path in (folder / text for folder in (file.parent, *workspaces)):
                if path.is_file():
                    yield path
            beside = file.parent / text
            # A folder with Python in it is another nodeset.
            if beside.is_dir() and not any(beside.glob("*.py")):
                yield from islice(_files_below(beside), MAX_PACKAGE_FILES)


@lru_cache(maxsize=1024)
def _parsed(source: bytes) -> tuple[list[ast.Import | ast.ImportFrom], set[str]]:
    """Its import statements, and those of its strings that could be a relative path."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return [], set()
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    paths = {t for t in texts if 0 < len(t) < 200 and t[0] not in "./" and ".." not in t}
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)], paths


def _local_imports(file: Path, source: bytes, workspaces: Sequence[Path]) -> Iterable[Path]:
    roots = [("workspace.", root) for root in workspaces] + [("", r.parent) for r in workspaces]
    roots += [(f"{BUNDLED_PACKAGE}.", BUNDLED / "nodesets"), ("", file.parent)]
    for statement in _parsed(source)[0]:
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
