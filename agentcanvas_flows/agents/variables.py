"""The values that a function depends on, which its source does not show."""

from __future__ import annotations

import ast
import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import InputError
from .references import References

_READING_METHODS = ("get", "items", "keys", "values", "index", "count", "copy")
_MOST_DEPTH = 8


def variables_of(function: Any, with_collections: bool = True) -> list[str]:
    """Those that are plain data, as NAME=VALUE. A list, dict or set may be only a cache."""
    return sorted(
        f"{name}={_spelt(value)}"
        for name, value in References(function).variables()
        if with_collections or not isinstance(value, list | dict | set)
    )


def _spelt(value: Any, depth: int = 0) -> str:
    """The same in every process. Of an object that is not plain data, it gives only the type."""
    if value is None or isinstance(value, str | bytes | int | float | np.generic | Path):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return repr(value.tolist())
    if depth < _MOST_DEPTH and isinstance(value, tuple | list | set | frozenset | dict):
        parts = [
            _spelt(p, depth + 1) for p in (value.items() if isinstance(value, dict) else value)
        ]
        return f"[{', '.join(sorted(parts) if isinstance(value, set | frozenset) else parts)}]"
    return type(value).__name__


def refuse_changed_constants(function: Any, name: str) -> None:
    """A worker imports the files anew, so after `config.LIMIT = 2` it would score the old value."""
    references = References(function)
    for file, module in references.modules.items():
        with suppress(OSError, SyntaxError):
            for place, written, value in _changed(module, file.read_bytes(), references.names):
                raise InputError(
                    f"{module.__name__}.{place} is {value!r:.40} here, but {written!r:.40} in "
                    f"{file}. Workers import that file anew, so '{name}' would not get your "
                    "value. Make it a keyword argument and set that. If you have edited the "
                    "file, import it again."
                )


def _changed(module: ModuleType, source: bytes, used: set[str]) -> Iterator[tuple[str, Any, Any]]:
    """A constant is a literal that its file assigns once, and never changes."""
    tree = ast.parse(source)
    writes, edited = _writes_in(tree)
    scopes: list[tuple[str, Any, list[ast.stmt]]] = [("", module, tree.body)]
    for part in tree.body:
        if isinstance(part, ast.ClassDef) and inspect.isclass(vars(module).get(part.name)):
            # A decorator or a metaclass may replace the attributes, as those of an enum.
            made = vars(module)[part.name]
            if type(made).__module__ in ("builtins", "abc") and not part.decorator_list:
                scopes.append((f"{part.name}.", made, part.body))
    for prefix, holder, body in scopes:
        for name, written in _literals_in(body):
            is_edited = name in edited and isinstance(written, list | dict | set)
            value = vars(holder).get(name, written)
            is_constant = name in used and writes[name] == 1 and not is_edited
            if is_constant and _spelt(value) != _spelt(written):
                yield prefix + name, written, value


def _literals_in(body: list[ast.stmt]) -> Iterator[tuple[str, Any]]:
    for statement in body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            with suppress(ValueError, TypeError):
                written = ast.literal_eval(statement.value)
                if isinstance(target, ast.Name):
                    yield target.id, written
                elif isinstance(target, ast.Tuple):
                    named = zip(target.elts, written, strict=True)
                    yield from ((t.id, value) for t, value in named if isinstance(t, ast.Name))


def _writes_in(tree: ast.AST) -> tuple[Counter[str], set[str]]:
    """How often each name is assigned, and the names whose contents may be changed."""
    writes: Counter[str] = Counter()
    edited = set()
    for node in ast.walk(tree):
        is_written = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, ast.alias):
            writes[node.asname or node.name] += 1
        elif isinstance(node, ast.Subscript) and is_written:
            edited.add(_name_of(node))
        elif is_written:
            writes[_name_of(node)] += 1
        elif isinstance(node, ast.Attribute) and node.attr not in _READING_METHODS:
            edited.add(_name_of(node.value))
    return writes, edited


def _name_of(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
