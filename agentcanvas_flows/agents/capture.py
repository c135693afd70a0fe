"""Describing a function or a class so that a lane, which is another process, can load it."""

from __future__ import annotations

import base64
import functools
import inspect
import io
import os
import re
import site
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError, describe
from ..nodes.builtin.python_code import PYTHON_VERSION, Code
from ..nodes.function_node import FunctionNode

MAX_PICKLE_BYTES = 4 * 2**20
_INSTALLED = [Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix) if folder != "/"]
_INSTALLED = [folder / "lib" for folder in _INSTALLED] + [Path(site.getusersitepackages())]
_INSTALLED.append(Path(__file__).resolve().parents[1])
_CACHED = type(functools.cache(len))
_KEY_NAME = re.compile(r"(API_?KEY|TOKEN|SECRET|PASSWORD)$")
_KEY_TEXT = re.compile(rb"(?<![A-Za-z])(sk-|hf_|gsk_|AIza)(?=[\w-]*[0-9])[\w-]{28,}")
_LEAST_KEY_LENGTH = 12


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    named = type(function) if isinstance(function, FunctionNode) else function
    return str(getattr(named, "__name__", type(function).__name__)).strip("<>")


def code_in_file(file: Path, name: str, workspaces: Sequence[Path]) -> Code:
    return Code(name=name, file=_stored_path(file, workspaces))


def capture(function: Any, workspaces: Sequence[Path], stays_here: bool = False) -> Code:
    """By its file if it can be imported; else, as in a notebook, with all that it refers to."""
    name, module = name_of(function), sys.modules.get(getattr(function, "__module__", ""))
    file = _file_of(module)
    if file is not None and getattr(module, name, None) is function:
        return code_in_file(file, name, workspaces).model_copy(
            update={"search_path": _search_path()}
        )
    source = source_of(function)
    try:
        pickled, met = _pickled(function)
    except InputError:
        if not stays_here:
            raise
        return Code(name=name, source="" if _holds_key(source.encode()) else source)
    own = [each for each in met if _is_defined_in(each, module) and each is not function]
    source = "\n\n".join(dict.fromkeys(filter(None, [*map(source_of, own), source])))
    if _holds_key(source.encode()):
        raise _key_error(name)
    files = {_file_of(_module_of(each)) for each in met if not _is_defined_in(each, module)}
    users = sorted(file for file in files if file is not None and not _is_installed(file))
    return Code(
        name=name,
        pickled=base64.b64encode(pickled).decode(),
        python_version=PYTHON_VERSION,
        source=source,
        imports=[_stored_path(file, workspaces) for file in users],
        search_path=_search_path(),
    )


def source_of(function: Any) -> str:
    """Empty where Python has kept none, as at its prompt."""
    if isinstance(function, functools.partial):
        return source_of(function.func)
    if isinstance(function, FunctionNode):
        return source_of(type(function).function)
    with suppress(OSError, TypeError):
        return textwrap.dedent(inspect.getsource(function))
    if not inspect.isclass(function):
        return ""
    # A notebook keeps the source of methods, but not that of their class.
    members = (getattr(member, "__func__", member) for member in vars(function).values())
    methods = [source_of(member) for member in members if inspect.isfunction(member)]
    body = textwrap.indent("\n".join(filter(None, methods)), "    ")
    return f"class {function.__name__}:\n{body}" if body else ""


def is_users(value: Any) -> bool:
    """Whether a module, function or class is the user's own, and not of an installed package."""
    module = _module_of(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = _file_of(module)
    return file is not None and not _is_installed(file)


def _pickled(function: Any) -> tuple[bytes, list[Any]]:
    """The bytes, and the modules, functions and classes that they hold or name."""
    import cloudpickle

    met = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
                met.append(value)
            # It would go by its name, under which a lane has nothing.
            if type(value) is _CACHED and value.__module__ == "__main__":
                return _cached_again, (value.__wrapped__, value.cache_parameters())
            return super().reducer_override(value)

    name, file = name_of(function), _LimitedFile()
    load_it = "Make it in the class's load() instead, or put the agent in a file."
    try:
        Pickler(file).dump(function)
    except _TooLargeError:
        limit = f"over the limit of {MAX_PICKLE_BYTES // 2**20} MB"
        raise InputError(f"'{name}' refers to a large object, {limit}. {load_it}") from None
    except Exception as error:
        cause = f"cannot be sent to another process ({describe(error)})"
        raise InputError(f"'{name}' refers to something that {cause}. {load_it}") from error
    if _holds_key(file.getvalue()):
        raise _key_error(name)
    return file.getvalue(), met


class _TooLargeError(Exception):
    pass


class _LimitedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_PICKLE_BYTES:
            raise _TooLargeError
        return super().write(data)


def _cached_again(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _holds_key(data: bytes) -> bool:
    keys = (value for name, value in os.environ.items() if _KEY_NAME.search(name))
    known = any(len(key) >= _LEAST_KEY_LENGTH and os.fsencode(key) in data for key in keys)
    return known or _KEY_TEXT.search(data) is not None


def _key_error(name: str) -> InputError:
    return InputError(
        f"'{name}' refers to an API key, which would be stored with its graph. Use an LLM "
        "profile, or read the key from os.environ inside the function."
    )


def _module_of(value: Any) -> ModuleType | None:
    return value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))


def _is_defined_in(value: Any, module: ModuleType | None) -> bool:
    """Whether it is a top-level function or class of the notebook or script."""
    is_main = getattr(value, "__module__", None) == "__main__" and not inspect.ismodule(value)
    return is_main and _module_of(value) is module and "." not in value.__qualname__


def _file_of(module: ModuleType | None) -> Path | None:
    """A script is not imported again, since it would start its evaluation again."""
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__" or not str(file).endswith(".py"):
        return None
    return Path(str(file)).resolve()


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED))


def _search_path() -> list[str]:
    folders = dict.fromkeys(Path(folder).resolve() for folder in sys.path)
    ours = Path(__file__).resolve().parents[2]
    return [str(f) for f in folders if f.is_dir() and not _is_installed(f) and f != ours]


def _stored_path(file: Path, workspaces: Sequence[Path]) -> str:
    root = next((root for root in workspaces if file.is_relative_to(root)), None)
    return str(file) if root is None else file.relative_to(root).as_posix()
