"""A node type's source: which file holds it, and reading and editing its slice of that file."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TypeGuard

from ..agents.references import is_installed
from ..errors import InputError
from ..nodes.builtin.python_code import Code
from ..nodes.catalog import Catalog
from ..nodes.env import Env
from .saving import ConflictError, OutOfBoundsError, replace_file, writing

# Python's own line ends; `str.splitlines` also breaks at form feeds and others.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# The method of an Env that each of its standard nodes calls.
_ENV_METHODS = {"reset": "begin", "observe": "observe", "step": "step", "evaluate": "score"}


@dataclass(frozen=True)
class NodeSource:
    file: Path
    # The top-level definition that holds the node's code, or CLASS.METHOD.
    definition: str
    # The nodeset's one file or its folder; None for what ships with the product.
    home: Path | None
    workspace: Path

    @property
    def name(self) -> str:
        """The file, relative to the nodeset's folder."""
        folder = self.home if self.home and self.home in self.file.parents else self.file.parent
        return self.file.relative_to(folder).as_posix()

    def editable(self, name: str | None = None) -> Path:
        """Return the node's file, or the nodeset's file of this name, if it may be written."""
        if self.home is None:
            raise OutOfBoundsError(
                "It is bundled, so read-only. Copy it into the workspace to edit it."
            )
        folder = self.home if self.home.is_dir() else self.home.parent
        path = self.file if name in (None, self.name) else folder / str(name)
        try:
            path = path.resolve()
            within = all(path.is_relative_to(p.resolve()) for p in (self.home, self.workspace))
            found = within and path.suffix == ".py" and path.is_file()
        except (OSError, ValueError, RuntimeError):
            found = False
        if not found:
            fault = "is not one of the nodeset's Python files in the workspace, so it is read-only"
            raise OutOfBoundsError(f"{name or self.file} {fault}.")
        return path


def find_source(catalog: Catalog, workspace: Path, node_type: str) -> NodeSource:
    """Return a node type's source, even if its nodeset fails to import and needs repair."""
    entry, node_class = catalog.owners.get(node_type), catalog.node_class(node_type)
    if node_class is None:
        for failure in catalog.failures:
            if failure.name == node_type.partition("__")[0]:
                return search_source(failure.file, False, workspace, node_type)
        raise InputError(f"There is no source for '{node_type}', since its type is unknown.")
    main = catalog.main_file(node_type)
    module, definition = node_class.__module__, node_class.__qualname__.partition(".")[0]
    if entry and entry.is_native_env and node_class.forward.__module__ == Env.__module__:
        name = _ENV_METHODS[node_type.rpartition("__")[2]]
        owner = next(base for base in inspect.getmro(type(entry.instance)) if name in vars(base))
        module, definition = owner.__module__, f"{owner.__qualname__.partition('.')[0]}.{name}"
    file = getattr(sys.modules.get(module), "__file__", None) or main
    if file is None:
        raise InputError(f"'{node_type}' has no source file.")
    home = None if main is None or (entry and entry.bundled) else _home(main)
    return NodeSource(Path(file), definition, home, workspace)


def function_source(code: Code, workspace: Path, is_saved: bool) -> NodeSource:
    """Return a function's file. Only a saved graph may name one outside the workspace."""
    file = code.files([workspace])[0].resolve()
    if file.suffix != ".py":
        raise InputError(f"{code.file} is not a Python file.")
    if not is_saved and not file.is_relative_to(workspace.resolve()):
        raise OutOfBoundsError(f"{code.file} is outside the workspace, and no saved graph uses it.")
    return NodeSource(file, code.name, None if is_installed(file) else file, file.parent)


def search_source(main: Path, bundled: bool, workspace: Path, node_type: str) -> NodeSource:
    """Find a source without importing it. A type that is not spelt out gives the main file."""
    home = _home(main)
    owner = None if bundled else home
    unparsed = []
    for file in sorted(home.rglob("*.py")) if home.is_dir() else [main]:
        try:
            body = ast.parse(file.read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            unparsed.append(file)
            continue
        for part in body:
            if isinstance(part, ast.ClassDef) and any(_sets(s, node_type) for s in part.body):
                return NodeSource(file, part.name, owner, workspace)
    return NodeSource(unparsed[0] if unparsed else main, "", owner, workspace)


def _sets(statement: ast.stmt, node_type: str) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return False
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    is_type = isinstance(statement.value, ast.Constant) and statement.value.value == node_type
    return is_type and isinstance(target, ast.Name) and target.id == "node_type"


def _home(main: Path) -> Path:
    return main.parent if main.name == "__init__.py" else main


@dataclass(frozen=True, kw_only=True)
class Segment:
    """Lines count from 1, and include both ends. `text` has line feeds, whatever the file has."""

    kind: str = "globals"
    name: str = ""
    start_line: int
    end_line: int
    text: str


@dataclass(frozen=True)
class Slice:
    mtime_ns: int
    segments: list[Segment]


class SourceSyntaxError(InputError):
    def __init__(self, file: Path, msg: str, line: int | None, offset: int | None) -> None:
        super().__init__(f"{file.name}, line {line or 1}: {msg}. Nothing was saved.")
        self.msg, self.line, self.offset = msg, line, offset


def read_slice(file: Path, definition: str) -> Slice:
    """Return a definition, its helpers and the globals; or the whole file, if it is not found."""
    try:
        mtime_ns = file.stat().st_mtime_ns
        lines, _ = _lines(file)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    spans = _spans("".join(lines), definition) or [("globals", file.name, 1, max(len(lines), 1))]
    segments = [
        Segment(kind=kind, name=name, start_line=a, end_line=b, text=_joined(lines[a - 1 : b]))
        for kind, name, a, b in spans
    ]
    return Slice(mtime_ns, segments)


def write_slice(file: Path, base_mtime_ns: int, segments: Sequence[Segment]) -> None:
    """Put each segment in the place of its lines. All other bytes stay as they are."""
    with writing(file):
        if file.stat().st_mtime_ns != base_mtime_ns:
            raise ConflictError(f"{file} has changed since it was read. Reload it, and edit again.")
        lines, encoding = _lines(file)
        content = _checked(file, _spliced(lines, segments), encoding)
        if content != file.read_bytes():
            replace_file(file, content)


def _lines(file: Path) -> tuple[list[str], str]:
    raw = file.read_bytes()
    try:
        encoding = _encoding(raw)
        return _LINE.findall(raw.decode(encoding)), encoding
    except (SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"{file} cannot be read: {error}. Save it as UTF-8.") from None


def _encoding(raw: bytes) -> str:
    return tokenize.detect_encoding(iter(raw.splitlines(keepends=True)).__next__)[0]


def _joined(lines: list[str]) -> str:
    return _LINE_END.sub("\n", "".join(lines))


def _spans(source: str, definition: str) -> list[tuple[str, str, int, int]]:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []
    defined = {part.name: part for part in body if isinstance(part, _DEFINITIONS)}
    outer, _, method = definition.partition(".")
    if outer not in defined:
        return []
    members = {f"{outer}.{p.name}": p for p in defined[outer].body if isinstance(p, _DEFINITIONS)}
    if method and definition in members and isinstance(defined[outer], ast.ClassDef):
        # The class's methods take its place.
        del defined[outer]
        defined |= members
    used = [definition if definition in defined else outer]
    for name in used:
        parts = list(ast.walk(defined[name]))
        names = {part.id for part in parts if isinstance(part, ast.Name)}
        names |= {f"{outer}.{part.attr}" for part in parts if _is_own_member(part)}
        used += names.intersection(defined).difference(used)
    spans: list[tuple[str, str, int, int]] = []
    for is_definition, group in groupby(body, lambda part: isinstance(part, _DEFINITIONS)):
        if not is_definition:
            run = list(group)
            spans.append(("globals", "globals", run[0].lineno, run[-1].end_lineno or 0))
    for name in used:
        part = defined[name]
        start = min([part.lineno, *(decorator.lineno for decorator in part.decorator_list)])
        kind = "class" if isinstance(part, ast.ClassDef) else "function"
        spans.append(("method" if "." in name else kind, name, start, part.end_lineno or start))
    return sorted(spans, key=lambda span: span[2])


def _is_own_member(part: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(part, ast.Attribute) and getattr(part.value, "id", "") in ("self", "cls")


def _spliced(lines: list[str], segments: Sequence[Segment]) -> str:
    parts, done, count = [], 0, max(len(lines), 1)
    for segment in sorted(segments, key=lambda segment: segment.start_line):
        start, end = segment.start_line, segment.end_line
        if not done < start <= end <= count:
            fault = f"they must lie within 1 to {count}, and overlap no other segment"
            raise InputError(f"Lines {start} to {end} cannot be replaced: {fault}.")
        old, new = lines[start - 1 : end], _joined([segment.text])
        if new and not new.endswith("\n") and _joined(old).endswith("\n"):
            new += "\n"
        ending = _LINE_END.search("".join(old + lines[:1]))
        edited = new.replace("\n", ending.group() if ending else "\n")
        parts += [*lines[done : start - 1], *(old if new == _joined(old) else [edited])]
        done = end
    return "".join(parts + lines[done:])


def _checked(file: Path, source: str, encoding: str) -> bytes:
    try:
        content = source.encode(encoding)
    except UnicodeEncodeError as error:
        found = ascii(source[error.start])
        raise InputError(f"{file.name} is in {encoding}, which lacks {found}. Escape it.") from None
    try:
        compile(content, file.name, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise SourceSyntaxError(file, error.msg, error.lineno, error.offset) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise SourceSyntaxError(file, str(error), None, None) from None
    if _encoding(content) != encoding and not content.isascii():
        raise InputError(f"{file.name} is in {encoding}. Leave its coding line as it is.")
    return content
