"""Runs Recast's WebAssembly build, which the package's build hook puts into `built/`."""

from __future__ import annotations

import atexit
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

BUILT = Path(__file__).with_name("built")
_ARRAYS = {"f": "FloatArray", "i": "IntArray", "u": "UnsignedCharArray"}


class RecastError(Exception):
    """A step failed, for want of memory or of room in its 16-bit indices."""


class NoBuilderError(InputError):
    """This installation cannot build meshes."""


class Machine:
    """One instance of the module. Nothing in it is freed, so it serves for one mesh."""

    def __init__(self, store: Any, module: Any, names: dict[str, Any]) -> None:
        import wasmtime

        self._store, self._names = store, names["exports"]
        imports = [
            wasmtime.Func(store, i.type, self._grow if i.name == names["grow_heap"] else _abort)
            for i in module.imports
        ]
        instance: Any = wasmtime.Instance(store, module, imports)
        self._exports = instance.exports(store)
        self._memory: Any = self._exports[self._names["memory"]]
        self._exports[self._names["initialize"]](store)

    def call(self, method: str, owner: int, *arguments: float) -> Any:
        """Call a method such as `Recast.buildRegions`. Objects are given by their addresses."""
        name = f"{method.replace('.', '_')}_{len(arguments)}"
        return self._exports[self._names[name]](self._store, owner, *arguments)

    def new(self, kind: str) -> int:
        return self._exports[self._names[f"{kind}_{kind}_0"]](self._store)

    def put(self, values: np.ndarray) -> int:
        """Copy values into the module's memory, and return their address."""
        # Unlike `new`, which ends the module, malloc says that there is no room.
        address = values.nbytes < 2**31 and self._exports[self._names["malloc"]](
            self._store, values.nbytes
        )
        if not address:
            raise RecastError("out of memory")
        self._bytes()[address : address + values.nbytes] = values.ravel().view(np.uint8)
        return address

    def array(self, values: np.ndarray) -> int:
        """Return one of the binding's array objects, holding 32-bit numbers or bytes."""
        kind = _ARRAYS[values.dtype.kind]
        array = self.new(kind)
        self.call(f"{kind}.copy", array, self.put(values), values.size)
        return array

    def read(self, array: int) -> bytearray:
        """Return the content of an array of bytes."""
        address = self.call("UnsignedCharArray.getDataPointer", array)
        size = self.call("UnsignedCharArray.get_size", array)
        return bytearray(self._bytes()[address : address + size])

    def _bytes(self) -> np.ndarray:
        return np.frombuffer(self._memory.get_buffer_ptr(self._store), np.uint8)

    def _grow(self, wanted_bytes: int) -> int:
        size, most = self._memory.size(self._store), self._memory.type(self._store).limits.max
        pages = -(-(wanted_bytes % 2**32) // 2**16)
        if pages > most:
            return 0
        self._memory.grow(self._store, min(max(pages, size * 5 // 4), most) - size)
        return 1


@contextmanager
def open_machine() -> Iterator[Machine]:
    """Give a fresh instance, and release its memory after the block."""
    engine, module, names = _loaded(BUILT)
    import wasmtime

    with wasmtime.Store(engine) as store:
        try:
            yield Machine(store, module, names)
        except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
            raise RecastError(str(error).strip().splitlines()[-1].strip()) from error


@lru_cache(maxsize=None)
def _loaded(folder: Path) -> tuple[Any, Any, dict[str, Any]]:
    try:
        import wasmtime
    except ImportError as error:
        raise NoBuilderError(
            "the package wasmtime is not installed. Run: pip install wasmtime"
        ) from error
    config = wasmtime.Config()
    # Lanes are forked, and neither a pool of threads nor a Mach port survives that.
    config.parallel_compilation = config.macos_use_mach_ports = False
    engine = wasmtime.Engine(config)
    try:
        names = json.loads((folder / "names.json").read_bytes())
        module = wasmtime.Module(engine, (folder / "recast.wasm").read_bytes())
    except (OSError, ValueError, wasmtime.WasmtimeError) as error:
        raise NoBuilderError(
            f"Recast is missing or damaged in {folder}. Install agentcanvas-flows again where "
            "npm can fetch packages, or run `make recast` in a checkout"
        ) from error
    # Later in Python's shutdown, wasmtime fails to free them, and prints a traceback.
    atexit.register(engine.close)
    atexit.register(module.close)
    return engine, module, names


def _abort(*_: object) -> None:
    raise RecastError("out of memory")
