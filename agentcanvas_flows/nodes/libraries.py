"""Finding out whether a run has changed what the libraries of the user's code hold.

A library's state may have a native half, so it is never put back. Runs on Python 3.8.
"""

from __future__ import annotations

import contextlib
import contextvars
import dis
import gc
import logging
import sys
import types
from collections import defaultdict
from typing import Any, Iterable, Iterator

from .snapshots import (
    ABSENT,
    CACHED,
    DESCRIBING,
    OF_PYTHON,
    ON_DEMAND,
    PLAIN,
    Snapshot,
    UnknownStateError,
    digest,
    flat,
    is_array,
    is_users,
    members_of,
    modules,
    same,
)

_MOST_OBJECTS = 1_000_000
# Like the standard library, these fill caches as they work, which change no result. So only the
# names in their modules and classes are compared, and `ProcessSnapshot` knows their settings.
_WELL_KNOWN = {"agentcanvas_flows", "numpy", "torch", "PIL", "pydantic", *DESCRIBING}
# What `sys` and `tempfile` change by themselves.
_SET_BY_PYTHON = ("argv", "tempdir")
_BY_PYTHON = {*OF_PYTHON, *ON_DEMAND}
_IMPORTING_BY_NAME = {"import_module", "__import__"}
# These lead to the rest of the process.
_OUTSIDE = (logging.Logger, logging.Handler, logging.Manager, types.FrameType, types.CodeType)
# The native objects of these modules, such as generators and counters, show their state if pickled.
_PICKLING = ("random", "numpy", "itertools", "array")


class Libraries:
    """The libraries that the objects of these snapshots lead to, and all that those hold."""

    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        known = {key: item for each in snapshots for key, item in each.objects.items()}
        self._loaded = _packages()
        self._homes = {id(members_of(m)): m for m in modules()}
        self._used: set[str] = set()
        self._namespaces: list[tuple[str, Any, dict[str, Any]]] = []
        self._held: list[tuple[str, Any, list, object]] = []
        # What the code may import when it is called. The libraries add theirs.
        functions = [each for each in known.values() if type(each) is types.FunctionType]
        own = [each for each in functions if not self._package_of(each)]
        self._named = {name for each in own for name in _names_in(each.__code__)}
        self._waiting = [*self._named, *map(self._package_of, known.values())]
        if self._named & _IMPORTING_BY_NAME:
            self._waiting += self._loaded
        self._seen: set[int] = set()
        self._unknown = {name for name, its in self._loaded.items() if _is_installed(name, its)}
        # Such as `sys.stdout`, and the generators that each episode seeds.
        for name in self._loaded.keys() - self._unknown:
            values = (each for m in self._loaded[name] for each in list(members_of(m).values()))
            self._seen |= {id(each) for each in values if not self._package_of(each)}
        self._waiting += ["posixpath"] * ("os" in self._waiting)
        try:
            self._note_waiting()
        except Exception as error:  # noqa: BLE001 - a library's objects may raise anything
            raise UnknownStateError(f"a library cannot be read ({error})") from None

    def _note_waiting(self) -> None:
        while self._waiting:
            package = self._waiting.pop()
            if package and package in self._loaded and package not in self._used:
                self._used.add(package)
                (self._note_all if package in self._unknown else self._note_names)(package)

    def check(self) -> None:
        """Raise UnknownStateError if a library may not be as it was."""
        for package, now in _packages().items():
            is_named = package in self._named or self._named & _IMPORTING_BY_NAME
            if is_named and package not in self._loaded and _is_installed(package, now):
                raise UnknownStateError(f"the run imported {package} only during an episode")
        for title, members, saved in self._namespaces:
            if same(list(members.values()), list(saved.values())):
                continue
            for name in {*members, *saved}:
                if _was_set(name, saved.get(name, ABSENT), members.get(name, ABSENT)):
                    raise UnknownStateError(f"the run set {title}.{name}")
        for package, item, parts, content in self._held:
            if not same(_parts_of(item), parts) or _content_of(item) != content:
                raise UnknownStateError(f"the run changed a {type(item).__name__} in {package}")

    def _package_of(self, item: Any) -> str | None:
        """Return the library that defines a module, a class or a function, or None."""
        kind, home = type(item), self._homes.get(id(item))
        if issubclass(kind, types.ModuleType):
            home = item
        elif issubclass(kind, type):
            home = sys.modules.get(str(item.__module__))
        elif kind is types.FunctionType:
            home = self._homes.get(id(item.__globals__))
        if not issubclass(type(home), types.ModuleType) or is_users(home):
            return None
        package = str(members_of(home).get("__name__")).partition(".")[0]
        return None if package == "__main__" else package

    def _note_names(self, package: str) -> None:
        for module in self._loaded[package]:
            members = members_of(module)
            self._namespaces.append((str(members.get("__name__")), members, dict(members)))
            for value in list(members.values()):
                is_class = issubclass(type(value), type) and id(value) not in self._seen
                if is_class and self._package_of(value) not in (None, *self._unknown):
                    self._seen.add(id(value))
                    title = f"{value.__module__}.{value.__name__}"
                    self._namespaces.append((title, vars(value), dict(vars(value))))

    def _note_all(self, package: str) -> None:
        waiting: list[Any] = list(self._loaded[package])
        while waiting:
            item = waiting.pop()
            if id(item) in self._seen or issubclass(type(item), _OUTSIDE):
                continue
            if (home := self._package_of(item)) in self._loaded and home != package:
                self._waiting.append(home)
                # What a decorator has made may hold this package's state.
                if type(item) is not types.FunctionType:
                    continue
            if str(type(item).__module__).partition(".")[0] in DESCRIBING:
                continue
            self._seen.add(id(item))
            if len(self._held) > _MOST_OBJECTS:
                raise UnknownStateError(f"it holds over {_MOST_OBJECTS:,} objects")
            if type(item) is types.FunctionType and home == package:
                imported = set(_imports_in(item.__code__))
                self._named |= imported
                self._waiting += imported & self._unknown
            parts = _parts_of(item)
            self._held.append((package, item, parts, _content_of(item)))
            waiting += [each for each in parts if type(each) not in PLAIN]


def _packages() -> dict[str, list[types.ModuleType]]:
    """Return the loaded modules of each library."""
    found = defaultdict(list)
    for module in (m for m in modules() if not is_users(m)):
        found[str(members_of(module).get("__name__")).partition(".")[0]].append(module)
    found.pop("__main__", None)
    return dict(found)


def _is_installed(package: str, loaded: list[types.ModuleType]) -> bool:
    """Return whether it is neither well known nor a part of Python."""
    files = (str(members_of(module).get("__file__")) for module in loaded)
    return package not in _WELL_KNOWN and any("-packages/" in file for file in files)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from (name.partition(".")[0] for name in code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _imports_in(code: types.CodeType) -> Iterator[str]:
    """Yield the packages that a function's own `import` statements name."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        imports = (each for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME")
        yield from (each.argval.partition(".")[0] for each in imports)


def _parts_of(item: Any) -> list:
    """Return the objects that one refers to."""
    kind = type(item)
    if issubclass(kind, (type, types.ModuleType)):
        members = vars(item) if issubclass(kind, type) else members_of(item)
        return flat(pair for pair in list(members.items()) if pair[0] not in _BY_PYTHON)
    if kind is types.FunctionType:
        return [item.__dict__, item.__defaults__, item.__kwdefaults__, item.__closure__]
    if kind is contextvars.ContextVar:
        return [item.get(None)]
    if kind.__dictoffset__:
        # Python makes the dict when it is first asked for, and refers to that from then on.
        with contextlib.suppress(AttributeError):
            object.__getattribute__(item, "__dict__")
    parts = gc.get_referents(item)
    if kind is CACHED:
        # A hit reorders them.
        return sorted(parts, key=id)
    return [*parts, *dict.keys(item)] if issubclass(kind, dict) else parts


def _content_of(item: Any) -> object:
    """Return a checksum of a native object, or None if it cannot be read."""
    kind = type(item)
    is_readable = kind in (CACHED, bytearray) or str(kind.__module__).partition(".")[0] in _PICKLING
    try:
        return digest(item) if is_readable or is_array(item) else None
    except UnknownStateError:
        return None


def _was_set(name: str, before: Any, now: Any) -> bool:
    """Return whether a name in a library's module or class may have been set from outside."""
    if now is before or name in _SET_BY_PYTHON or issubclass(type(now), types.ModuleType):
        return False
    if callable(before):
        return True
    if issubclass(type(now), (type, types.FunctionType)):
        home = sys.modules.get(now.__module__)
        if home is None or now.__module__ == "__main__" or is_users(home):
            return True
        # A library may import its own names when they are first asked for.
        if before is ABSENT:
            return False
    return not name.startswith("__") and (before is ABSENT or not name.startswith("_"))
