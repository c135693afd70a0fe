"""Noting what a process holds once it has loaded, and bringing that back for another run.

Python's own objects are put back as they were. An array, a tensor or another native object cannot
be, so it must be found unchanged. Of one that cannot even be read, such as an open file or a
simulator, nothing is known, and then the process must not be used again. Runs on Python 3.8.
"""

from __future__ import annotations

import builtins
import collections
import csv
import decimal
import enum
import functools
import gc
import json
import locale
import logging
import os
import pickle
import re
import socket
import struct
import subprocess
import sys
import threading
import types
import warnings
import weakref
import zlib
from operator import is_
from pathlib import PurePath
from typing import Any, Callable, Container, Iterable, Sequence, Tuple

from ..reads import JOURNAL_VARIABLE
from .importing import BUNDLED_PACKAGE
from .logged import is_library

Nodes = Sequence[Tuple[str, dict]]
_MOST_OBJECTS = 500_000
_POINTER_BYTES = struct.calcsize("P")
ABSENT = object()
# The flag of a class whose attributes can be set.
_HEAP_TYPE = 512
PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, object})
_STATELESS = (
    *(enum.Enum, re.Pattern, PurePath, logging.Logger, weakref.ref, types.CodeType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, type(threading.Lock()), type(threading.RLock())),
)
# The objects of these modules describe types.
DESCRIBING = ("typing", "typing_extensions", "_abc", "pydantic_core", "__future__")
# These stand for something that goes on outside Python's objects.
_RUNNING = (threading.Thread, subprocess.Popen)
# These cannot change, but what they refer to can.
_HOLDERS = (
    *(types.MethodType, types.BuiltinFunctionType, types.MappingProxyType),
    *(property, classmethod, staticmethod, functools.partial),
)
_MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
_BASES = (*_MAPPINGS, list, set, collections.deque, tuple, frozenset, object)
CACHED = type(functools.lru_cache(None)(len))
# What Python itself keeps in a module.
OF_PYTHON = ("__builtins__", "__spec__", "__loader__", "__warningregistry__")
# What it adds to a class when it is first asked for that.
ON_DEMAND = {"__slotnames__", "__annotations__"}
# Older versions lack some of these.
_ASKING_TORCH = ("get_float32_matmul_precision", "is_inference_mode_enabled")


class UnknownStateError(Exception):
    """The process cannot be shown to be as it was. The text completes "because ..."."""


class Snapshot:
    """All that can be reached from `roots`, short of libraries' modules and of `known` objects."""

    def __init__(
        self, roots: Iterable[Any], known: Container[int] = (), reads_arrays: bool = True
    ) -> None:
        self._roots, self._known, self._reads_arrays = list(roots), known, reads_arrays
        # By id. Holding an object keeps its id from being given to another.
        self.objects: dict[int, Any] = {}
        # For each changeable part: how to read it, what that gave, and how to write it.
        self._parts: list[tuple[Callable[[], list], list, Callable[[list], None]]] = []
        self._digests: list[tuple[Any, Any]] = []
        self._caches: list[Any] = []
        # The ids of the globals of libraries' modules and of ours, at which a walk ends.
        self._foreign = {id(vars(m)) for m in modules() if not is_users(m)}
        self._foreign |= {id(sys.modules), id(sys.path), id(os.environ)}
        waiting = list(self._roots)
        while waiting:
            item = waiting.pop()
            if id(item) in self.objects or id(item) in known or id(item) in self._foreign:
                continue
            self.objects[id(item)] = item
            if len(self.objects) > _MOST_OBJECTS:
                raise UnknownStateError(f"it holds over {_MOST_OBJECTS:,} objects")
            waiting += [each for each in self._enter(item) if type(each) not in PLAIN]

    def has_changed(self) -> bool:
        return any(not same(read(), saved) for read, saved, _ in self._parts)

    def check(self) -> None:
        """Raise UnknownStateError unless `restore` can undo all that has happened."""
        # What is new would be dropped, so it must not be anything that needs closing.
        Snapshot(self._roots, self._known, reads_arrays=False)
        for item, saved in self._digests:
            if digest(item) != saved:
                raise UnknownStateError(f"the run changed a loaded {type(item).__name__}")

    def restore(self) -> None:
        for cache in self._caches:
            cache.cache_clear()
        for read, saved, write in self._parts:
            if not same(read(), saved):
                write(saved)
                # A set may come out in another order.
                if not same(read(), saved):
                    raise UnknownStateError("the run changed something that cannot be put back")

    def _enter(self, item: Any) -> Iterable[Any]:
        """Note an object's own state, and return the objects that it refers to."""
        kind = type(item)
        if issubclass(kind, types.ModuleType):
            return self._enter_module(item)
        if issubclass(kind, type):
            return self._enter_class(item)
        if issubclass(kind, _STATELESS) or str(kind.__module__).partition(".")[0] in DESCRIBING:
            return ()
        if kind is types.FunctionType:
            defaults = self._attributes(item, ["__defaults__", "__kwdefaults__", "__code__"])
            # The modules that it may import when it is called.
            named = filter(None, map(sys.modules.get, item.__code__.co_names))
            imports = () if id(item.__globals__) in self._foreign else named
            return [*defaults, item.__dict__, item.__globals__, *(item.__closure__ or ()), *imports]
        if kind is types.CellType:
            return self._attributes(item, ["cell_contents"])
        if kind is CACHED:
            return self._enter_cache(item)
        if issubclass(kind, _HOLDERS) or kind.__name__ in ("_tuplegetter", "GenericAlias"):
            return gc.get_referents(item)
        return self._enter_instance(item)

    def _enter_module(self, module: types.ModuleType) -> Iterable[Any]:
        if not is_users(module):
            return ()
        if not str(vars(module)["__file__"]).endswith(".py"):
            raise UnknownStateError(f"{module.__name__} is a native module")
        return [vars(module)]

    def _enter_class(self, kind: type) -> Iterable[Any]:
        home = sys.modules.get(kind.__module__)
        # A class that was copied from a notebook has no module here.
        is_copied = home is None or kind.__module__ == "__main__"
        if not kind.__flags__ & _HEAP_TYPE or not (is_copied or is_users(home)):
            return ()

        def write(saved: list) -> None:
            wanted = dict(zip(saved[::2], saved[1::2]))
            for name in vars(kind).keys() - wanted.keys() - ON_DEMAND:
                type.__delattr__(kind, name)
            for name, value in wanted.items():
                if vars(kind).get(name, ABSENT) is not value:
                    type.__setattr__(kind, name, value)

        def read() -> list:
            names = sorted(vars(kind).keys() - ON_DEMAND)
            return flat((name, vars(kind)[name]) for name in names)

        return [*self._part(read, write), *kind.__bases__]

    def _enter_cache(self, cache: Any) -> Iterable[Any]:
        if not cache.cache_info().currsize:
            self._caches.append(cache)
            return [vars(cache)]
        self._digests.append((cache, digest(cache)))
        # Its table is linked to its own list, so only the results in it may be put back.
        found = [each for each in gc.get_referents(cache) if each is not vars(cache)]
        if cache.cache_info().maxsize is None:
            return [vars(cache), *found]
        return [vars(cache), *(each for each in found if not _is_table_of_cache(each))]

    def _enter_instance(self, item: Any) -> Iterable[Any]:
        kind: Any = type(item)
        base, slots, is_native = _layout(kind)
        if issubclass(kind, _RUNNING) or kind.__module__.startswith("multiprocessing"):
            raise UnknownStateError(f"it holds a {kind.__name__}")
        found = [kind]
        if kind is not base:
            found += self._attributes(item, slots)
        if is_native:
            if is_array(item) and getattr(item.dtype, "hasobject", False):
                return [*found, *self._enter_objects(item)]
            if self._reads_arrays or not is_array(item):
                self._digests.append((item, digest(item)))
        elif base in _MAPPINGS:
            found += self._enter_mapping(item, base)
        elif base in (tuple, frozenset):
            found += base.__iter__(item)
        elif base is not object:
            fill = base.update if base is set else base.extend

            def write(saved: list) -> None:
                base.clear(item)
                fill(item, saved)

            found += self._part(lambda: list(base.__iter__(item)), write)
        return found

    def _enter_mapping(self, item: Any, base: Any) -> list:
        def read() -> list:
            if "__name__" in base.keys(item):
                return flat(pair for pair in base.items(item) if pair[0] not in OF_PYTHON)
            return flat(base.items(item))

        def write(saved: list) -> None:
            own = [(name, item[name]) for name in OF_PYTHON if name in base.keys(item)]
            base.clear(item)
            for key, value in (*own, *zip(saved[::2], saved[1::2])):
                base.__setitem__(item, key, value)

        return self._part(read, write)

    def _enter_objects(self, array: Any) -> list:
        def write(saved: list) -> None:
            raise UnknownStateError("the run changed a loaded array")

        return self._part(lambda: list(array.flat), write)

    def _attributes(self, item: Any, names: Sequence[str]) -> list:
        def value_of(name: str) -> Any:
            try:
                return object.__getattribute__(item, name)
            except (AttributeError, ValueError):
                return ABSENT

        def write(saved: list) -> None:
            for name, value in zip(names, saved):
                if value_of(name) is value:
                    continue
                if value is ABSENT:
                    object.__delattr__(item, name)
                else:
                    object.__setattr__(item, name, value)

        return self._part(lambda: [value_of(name) for name in names], write) if names else []

    def _part(self, read: Callable[[], list], write: Callable[[list], None]) -> list:
        saved = read()
        self._parts.append((read, saved, write))
        return saved


class ProcessSnapshot(Snapshot):
    """The user's modules, and the settings of the process that their code could change."""

    def __init__(self) -> None:
        self._facts = _facts()
        super().__init__([builtins, *filter(is_users, modules())])

    def check(self) -> None:
        for what, now in _facts().items():
            if now != self._facts[what]:
                raise UnknownStateError(f"the run changed {what}")
        for thread in threading.enumerate():
            # Those of a pool are idle, and the framework has its own.
            target = getattr(thread, "_target", None) or type(thread)
            home = sys.modules.get(str(getattr(target, "__module__", "")))
            if isinstance(thread, threading.Timer) or home is None or is_users(home):
                raise UnknownStateError(f"the thread {thread.name} is still running")
        super().check()

    def restore(self) -> None:
        super().restore()
        # What the bundled nodesets read once must be read again, so that each run records it.
        for module in (m for m in modules() if m.__name__.startswith(BUNDLED_PACKAGE)):
            for name, value in vars(module).items():
                if type(value) is CACHED:
                    value.cache_clear()
                elif name == "_loaded" and type(value) is dict:
                    value.clear()
        # Leaving the block makes Python forget which warnings it has shown.
        with warnings.catch_warnings():
            pass


def _facts() -> dict[str, object]:
    import numpy as np

    torch = sys.modules.get("torch")
    arithmetic = decimal.getcontext()
    local_models = sys.modules.get("agentcanvas_flows.llm.local")
    return {
        "the environment": {k: v for k, v in os.environ.items() if k != JOURNAL_VARIABLE},
        "the working folder": os.getcwd(),  # noqa: PTH109
        "which of your modules are imported": {m.__name__ for m in modules() if is_users(m)},
        "which local models are loaded": local_models._load.cache_info().currsize
        if local_models
        else 0,
        "what is logged": logging.root.manager.disable,
        "the recursion limit": sys.getrecursionlimit(),
        "which warnings are errors": any(each[0] == "error" for each in warnings.filters)
        and list(warnings.filters),
        "the locale": locale.setlocale(locale.LC_ALL),
        "the sockets' timeout": socket.getdefaulttimeout(),
        "decimal's settings": (arithmetic.prec, arithmetic.rounding, dict(arithmetic.traps)),
        "csv's settings": (csv.field_size_limit(), csv.list_dialects()),
        "NumPy's settings": (np.geterr(), np.geterrcall(), np.get_printoptions()),
        "torch's settings": torch
        and (
            (torch.get_default_dtype(), torch.empty(0).device, torch.get_num_threads()),
            (torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
            (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32),
            (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
            (torch.is_autocast_enabled(), torch.is_anomaly_enabled()),
            (torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled),
            [getattr(torch, name, bool)() for name in _ASKING_TORCH],
            dict(vars(torch._tensor_str.PRINT_OPTS)),
            [list(v) for k, v in vars(torch.nn.modules.module).items() if _is_hooks(k, v)],
        ),
    }


def _is_hooks(name: str, value: Any) -> bool:
    return name.startswith("_global_") and isinstance(value, dict)


def modules() -> list[types.ModuleType]:
    return [m for m in list(sys.modules.values()) if issubclass(type(m), types.ModuleType)]


def members_of(module: Any) -> dict[str, Any]:
    # Not `getattr`, which would make a lazy module load.
    members: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return members


def is_users(module: Any) -> bool:
    members = members_of(module)
    file, name = members.get("__file__"), str(members.get("__name__"))
    is_ours = name == "__main__" or name.partition(".")[0] == "agentcanvas_flows"
    return isinstance(file, str) and file[:1] == "/" and not is_ours and not is_library(file)


@functools.lru_cache(maxsize=None)
def _layout(kind: type) -> tuple[Any, list[str], bool]:
    """Return a class's built-in base, its slots, and whether it holds more than those."""
    base: Any = next(base for base in _BASES if issubclass(kind, base))
    own = [each for each in kind.__mro__ if "__slots__" in vars(each)]
    slots = [n for c in own for n, v in vars(c).items() if type(v) is types.MemberDescriptorType]
    offsets = ("__dictoffset__", "__weakrefoffset__")
    added = sum(getattr(kind, name) > 0 and not getattr(base, name) for name in offsets)
    # Before Python 3.12, a tuple's subclass keeps its dict at its end.
    added += base is tuple and kind.__dictoffset__ < 0
    is_native = kind.__basicsize__ > base.__basicsize__ + (len(slots) + added) * _POINTER_BYTES
    return base, slots + ["__dict__"] * bool(kind.__dictoffset__), is_native


def _is_table_of_cache(item: Any) -> bool:
    return type(item) is dict and "lru_list" in type(next(iter(item.values()), None)).__name__


def is_array(item: Any) -> bool:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    kinds = ([numpy.ndarray] if numpy else []) + ([torch.Tensor] if torch else [])
    return issubclass(type(item), tuple(kinds))


def digest(item: Any) -> object:
    """Return what changes whenever a native object does."""
    try:
        if type(item) is CACHED:
            return item.cache_info().misses
        if not is_array(item):
            return zlib.crc32(pickle.dumps(item))
        if hasattr(item, "detach"):
            content = item.detach().reshape(-1).contiguous().cpu().view(sys.modules["torch"].uint8)
            grad = digest(item.grad) if item.is_leaf and item.grad is not None else None
            about = item.shape, item.dtype, item.device, item.requires_grad, grad
            return about, zlib.crc32(content.numpy())
        return item.shape, item.dtype, zlib.crc32(item.ravel().view("uint8"))
    except Exception:  # noqa: BLE001 - a native object may raise anything
        raise UnknownStateError(f"it holds a {type(item).__name__}, which cannot be read") from None


def flat(pairs: Iterable[tuple[Any, Any]]) -> list:
    return [each for pair in pairs for each in pair]


def same(a: list, b: list) -> bool:
    return len(a) == len(b) and all(map(is_, a, b))


class _WatchedConfig(dict):
    """A config that adds to `read` each key that is looked up, and None for any other use."""

    read: set[str | None]

    def __reduce_ex__(self, _: Any) -> Any:
        return dict, (dict(self),)


def _watch(method: str, is_by_key: bool) -> None:
    def watched(self: _WatchedConfig, *arguments: Any, **keywords: Any) -> Any:
        self.read.add(arguments[0] if is_by_key else None)
        return getattr(dict, method)(self, *arguments, **keywords)

    setattr(_WatchedConfig, method, watched)


for _method in ("__getitem__", "__contains__", "get", "pop", "setdefault"):
    _watch(_method, is_by_key=True)
for _method in "keys values items copy __iter__ __len__ __eq__ __ne__ __repr__ __or__".split():  # noqa: SIM905
    _watch(_method, is_by_key=False)


class ReadSettings:
    """Which settings a nodeset's `prepare` has read. A run that agrees in those loads the same."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = json.loads(json.dumps(nodes, default=repr))
        # Unless it is watched, it may have read anything.
        self._read: list[set[str | None]] = [{None} for _ in nodes]
        self._handed_out: list[Callable[[], object]] = [object for _ in nodes]
        self._was_edited = False

    async def watch(self, prepare: Callable[..., Any], nodes: Nodes) -> Any:
        """Return what `prepare` gives for these nodes."""
        configs = [_WatchedConfig(config) for _, config in nodes]
        self._read = [set() for _ in nodes]
        for config, read in zip(configs, self._read):
            config.read = read
        self._handed_out = [weakref.ref(config) for config in configs]
        result = await prepare([(kind, config) for (kind, _), config in zip(nodes, configs)])
        # What it writes to a config, its node gets.
        for (_, given), watched, (_, before) in zip(nodes, configs, self._nodes):
            if _text(now := dict(dict.items(watched))) != _text(before):
                self._was_edited = True
                given.clear()
                given.update(now)
        return result

    def fit(self, nodes: Nodes) -> bool:
        if self._was_edited or [kind for kind, _ in nodes] != [kind for kind, _ in self._nodes]:
            return False
        for (_, now), (_, then), read, kept in zip(
            nodes, self._nodes, self._read, self._handed_out
        ):
            # Of a config that it has kept, it may read any key later.
            keys = {*now, *then} if None in read or kept() is not None else read
            if any(_text(now.get(k, ABSENT)) != _text(then.get(k, ABSENT)) for k in keys):
                return False
        return True


def _text(value: Any) -> str:
    """Return a text that tells 1 from 1.0 and from True."""
    return json.dumps(value, default=repr)


def has_own(item: Any, method: str, base: type) -> bool:
    """Return whether an object's class replaces this method of its base."""
    return getattr(type(item), method) is not getattr(base, method)


def is_stateless(nodeset: Any) -> bool:
    """Return whether its own class says so. A subclass may add state to one that has none."""
    return bool(vars(type(nodeset)).get("stateless"))
