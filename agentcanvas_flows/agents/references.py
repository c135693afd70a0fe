"""What a user's function refers to: its variables, and the user's other code that it uses."""

from __future__ import annotations

import inspect
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_INSTALLED = [Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix) if folder != "/"]
_INSTALLED = [folder / "lib" for folder in _INSTALLED] + [Path(site.getusersitepackages())]
_INSTALLED.append(Path(__file__).resolve().parents[1])
# A longer collection is data, which holds no functions and no keys of observations.
_MOST_ITEMS = 100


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
    def texts(self) -> set[str]:
        return {each for each in self.objects if isinstance(each, str)}

    @property
    def names(self) -> set[str]:
        """Of the globals and attributes that the code uses."""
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
        """Globals, closures, class attributes, defaults and bound arguments, with their names."""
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
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that is not set yet.
            found.append((name, cell.cell_contents))
    modules = [vars(each) for _, each in found if inspect.ismodule(each) and is_users(each)]
    return found + [(name, held[name]) for held in modules for name in names if name in held]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def is_users(value: Any) -> bool:
    """Whether a module, function or class is the user's own, and not of an installed package."""
    module = module_of(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = file_of(module)
    return file is not None and not is_installed(file)


def module_of(value: Any) -> ModuleType | None:
    return value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))


def file_of(module: ModuleType | None) -> Path | None:
    """A script is not imported again, since it would start its evaluation again."""
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__" or not str(file).endswith(".py"):
        return None
    return Path(str(file)).resolve()


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED))
