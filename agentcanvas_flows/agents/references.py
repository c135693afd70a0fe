"""What a user's function depends on: its variables, and the user's other code that it uses."""

from __future__ import annotations

import ast
import inspect
import site
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..errors import InputError

_INSTALLED = [Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix) if folder != "/"]
_INSTALLED = [folder / "lib" for folder in _INSTALLED] + [Path(site.getusersitepackages())]
_INSTALLED.append(Path(__file__).resolve().parents[1])
# A longer collection is data, which holds no functions.
_MOST_ITEMS = 100
_READING_METHODS = ("get", "items", "keys", "values", "index", "count", "copy")
_MOST_DEPTH = 8


class References:
    """All that is reached from a function or a class without entering an installed package."""

    def __init__(self, root: Any) -> None:
        self._root = root
        met: dict[int, Any] = {}
        waiting = [root]
        while waiting:
            if id(each := waiting.pop()) not in met:
                met[id(each)] = each
                waiting += self._parts_of(each)
        self.objects = list(met.values())

    @property
    def names(self) -> set[str]:
        """The names of the globals and attributes that the code uses."""
        return {n for each in self.objects if isinstance(each, CodeType) for n in each.co_names}

    @property
    def definitions(self) -> list[Any]:
        """The user's functions and classes."""
        return [each for each in self.objects if self._is_definition(each)]

    @property
    def modules(self) -> dict[Path, ModuleType]:
        """The user's modules that another process would import, by their files."""
        found = map(module_of, [*filter(inspect.ismodule, self.objects), *self.definitions])
        return {f: m for m in found if m and (f := file_of(m)) and not is_installed(f)}

    def variables(self) -> Iterator[tuple[str, Any]]:
        """Yield globals, closures, class attributes, defaults and bound arguments, by name."""
        for each in self.objects:
            if isinstance(each, partial):
                yield from [("arguments", each.args), ("keywords", tuple(each.keywords.items()))]
            elif self._is_definition(each) and inspect.isclass(each):
                yield from (item for item in vars(each).items() if not item[0].startswith("__"))
            elif self._is_definition(each):
                yield from [("defaults", each.__defaults__), *(each.__kwdefaults__ or {}).items()]
                yield from _referred_to_by(each)

    def _is_definition(self, value: Any) -> bool:
        is_code = inspect.isfunction(value) or inspect.isclass(value)
        return is_code and (value is self._root or is_users(value))

    def _parts_of(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | list | set | frozenset | dict):
            if len(value) > _MOST_ITEMS:
                return []
            return [*value, *(value.values() if isinstance(value, dict) else ())]
        if isinstance(value, CodeType):
            return list(value.co_consts)
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, classmethod | staticmethod | MethodType):
            return [value.__func__]
        if inspect.isclass(value):
            return [*vars(value).values(), *value.__bases__] if self._is_definition(value) else []
        if not inspect.isfunction(value):
            return [type(value)]
        parts = [getattr(value, "__wrapped__", None)]
        if self._is_definition(value):
            parts += [value.__code__, *(value.__defaults__ or ())]
            parts += [each for _, each in _referred_to_by(value)]
        return parts


def _referred_to_by(function: FunctionType) -> list[tuple[str, Any]]:
    names = sorted(_names_in(function.__code__))
    found = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    found += closure_of(function)
    modules = [vars(each) for _, each in found if inspect.ismodule(each) and is_users(each)]
    return found + [(name, held[name]) for held in modules for name in names if name in held]


def closure_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that is not set yet.
            yield name, cell.cell_contents


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def is_users(value: Any) -> bool:
    """Return whether a module, function or class is the user's own, and not installed."""
    module = module_of(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = file_of(module)
    return file is not None and not is_installed(file)


def module_of(value: Any) -> ModuleType | None:
    return value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))


def file_of(module: ModuleType | None) -> Path | None:
    """Return the file to import. A script has none, since it would start its evaluation again."""
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__" or not str(file).endswith(".py"):
        return None
    return Path(str(file)).resolve()


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED))


def variables_of(function: Any, with_collections: bool = True) -> list[str]:
    """Return a function's variables as NAME=VALUE. A list, dict or set may be only a cache."""
    return sorted(
        f"{name}={_spelt(value)}"
        for name, value in References(function).variables()
        if with_collections or not isinstance(value, list | dict | set)
    )


def _spelt(value: Any, depth: int = 0) -> str:
    """Return a text that is the same in every process: plain data, or else only its type."""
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
    """Refuse a change such as `config.LIMIT = 2`, which a worker's own import would lack."""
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
    """Yield the changed constants: literals that their file assigns once and never edits."""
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
    """Return how often each name is assigned, and the names whose contents may be changed."""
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
