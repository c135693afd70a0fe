"""Naming or describing a function or a class, so that a lane can load it in its own process."""

from __future__ import annotations

import base64
import functools
import inspect
import io
import pickletools
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard, cast

from ..errors import InputError, describe
from ..keys import holds_key, keys_in
from ..nodes.builtin.python_code import PYTHON_VERSION, Code
from ..nodes.function_node import FunctionNode
from .references import closure_of, file_of, is_installed, module_of, refuse_changed_constants

MAX_PICKLE_BYTES = 4 * 2**20
_CACHED = type(functools.cache(len))
_SERVER = re.compile(r"(?i)(openpi|vla[-_]eval):|([\w-]+:)?wss?://")
_CLASS_ID = re.compile("[0-9a-f]{32}")


def is_agent_object(source: object) -> TypeGuard[Callable[..., Any]]:
    """Return whether it is an agent itself: a function, a class, or an object that acts."""
    return callable(source) or hasattr(source, "act")


def is_agent_name(text: str) -> bool:
    return text.lower().endswith(".py") or text.rpartition(":")[0].lower().endswith(".py")


def is_server_name(text: str) -> bool:
    """Return whether it is meant for policy servers, which are named as PROTOCOL:ws://HOST:PORT."""
    return _SERVER.match(text) is not None


def with_absolute_file(text: str) -> str:
    """Return an agent's name with its file's whole path, which a worker finds from anywhere."""
    file, _, name = text.rpartition(":")
    path = Path(file).expanduser()
    return f"{path.resolve()}:{name}" if is_agent_name(text) and path.is_file() else text


def split_agent_name(text: str, workspaces: Sequence[Path]) -> tuple[Path, str]:
    if text.lower().endswith(".py"):
        raise InputError(f"Name the agent in that file too, as in {text}:act.")
    file, _, name = text.rpartition(":")
    for folder in (Path(), *workspaces):
        if (path := folder / Path(file).expanduser()).is_file():
            return path.resolve(), name
    raise InputError(f"There is no file {file}, here or in {workspaces[-1]}.")


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    named = type(function) if isinstance(function, FunctionNode) else function
    return str(getattr(named, "__name__", type(function).__name__)).strip("<>")


def code_in_file(file: Path, name: str, workspaces: Sequence[Path]) -> Code:
    return Code(name=name, file=_stored_path(file, workspaces))


def capture(function: Any, workspaces: Sequence[Path], in_process: bool = False) -> Code:
    """Describe a function by its file, or else, as in a notebook, with all that it refers to."""
    name, module = name_of(function), sys.modules.get(getattr(function, "__module__", ""))
    if not in_process:
        refuse_changed_constants(_inner(function), name)
    file = file_of(module)
    if file is not None and getattr(module, name, None) is function:
        return code_in_file(file, name, workspaces).model_copy(
            update={"search_path": _search_path()}
        )
    source = source_of(function)
    try:
        pickled, met = _pickled(function)
    except InputError:
        if not in_process:
            raise
        return Code(name=name, source="" if holds_key(source.encode()) else source)
    own = [each for each in met if _is_defined_in(each, module) and each is not function]
    source = "\n\n".join(dict.fromkeys(filter(None, [*map(source_of, own), source])))
    if holds_key(source.encode()):
        raise _key_error(name)
    files = {file_of(module_of(each)) for each in met if not _is_defined_in(each, module)}
    users = sorted(file for file in files if file is not None and not is_installed(file))
    return Code(
        name=name,
        pickled=base64.b64encode(pickled).decode(),
        python_version=PYTHON_VERSION,
        source=source,
        imports=[_stored_path(file, workspaces) for file in users],
        search_path=_search_path(),
    )


def _inner(function: Any) -> Any:
    return type(function).function if isinstance(function, FunctionNode) else function


def source_of(function: Any) -> str:
    """Return a function's source. It is empty where Python has kept none, as at its prompt."""
    if isinstance(function, functools.partial):
        return source_of(function.func)
    function = _inner(function)
    with suppress(OSError, TypeError):
        return textwrap.dedent(inspect.getsource(function))
    if not inspect.isclass(function):
        return ""
    # A notebook keeps the source of methods, but not that of their class.
    members = (getattr(member, "__func__", member) for member in vars(function).values())
    methods = [source_of(member) for member in members if inspect.isfunction(member)]
    body = textwrap.indent("\n".join(filter(None, methods)), "    ")
    return f"class {function.__name__}:\n{body}" if body else ""


def _pickled(function: Any) -> tuple[bytes, list[Any]]:
    """Return the pickle, and the modules, functions and classes that it holds or names."""
    import cloudpickle

    met = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
                met.append(value)
            # It would go by its name, under which a lane has nothing.
            if type(value) is _CACHED and value.__module__ == "__main__":
                return _cached_again, (value.__wrapped__, value.cache_parameters())
            reduced = super().reducer_override(value)
            return _without_class_id(reduced) if inspect.isclass(value) else reduced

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
    if _pickle_holds_key(file.getvalue(), met):
        raise _key_error(name)
    return file.getvalue(), met


def _without_class_id(reduced: Any) -> Any:
    """Drop cloudpickle's random id of a class, by which each process would make another graph."""
    if not isinstance(reduced, tuple):
        return reduced
    make, arguments, *rest = reduced
    kept = (None if isinstance(a, str) and _CLASS_ID.fullmatch(a) else a for a in arguments)
    return make, tuple(kept), *rest


class _TooLargeError(Exception):
    pass


class _LimitedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_PICKLE_BYTES:
            raise _TooLargeError
        return super().write(data)


def _cached_again(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _pickle_holds_key(pickled: bytes, met: list[Any]) -> bool:
    """Return whether any text in a pickle is a key. Its name, if it has one, comes just before."""
    texts, memo, value = [""], list[Any](), None
    for code, argument, _ in pickletools.genops(pickled):
        if code.name == "MEMOIZE":
            memo.append(value)
        elif code.name != "FRAME":
            # A text that comes again is written as its number.
            value = memo[cast(int, argument)] if code.name.endswith("GET") else argument
            if isinstance(value, str | bytes):
                texts.append(value.decode("latin-1") if isinstance(value, bytes) else value)
    named = [{name[:80]: text} for name, text in pairwise(texts)]
    # A closure's variables are pickled apart from their names.
    for function in filter(inspect.isfunction, met):
        named += [{n: v} for n, v in closure_of(function) if isinstance(v, str) and v in texts]
    return any(keys_in(named))


def _key_error(name: str) -> InputError:
    return InputError(
        f"'{name}' refers to an API key, which would be stored with its graph. Use an LLM "
        "profile, or read the key from os.environ inside the function."
    )


def _is_defined_in(value: Any, module: ModuleType | None) -> bool:
    """Return whether it is a top-level function or class of the notebook or script."""
    is_main = getattr(value, "__module__", None) == "__main__" and not inspect.ismodule(value)
    return is_main and module_of(value) is module and "." not in value.__qualname__


def _search_path() -> list[str]:
    folders = dict.fromkeys(Path(folder).resolve() for folder in sys.path)
    ours = Path(__file__).resolve().parents[2]
    return [str(f) for f in folders if f.is_dir() and not is_installed(f) and f != ours]


def _stored_path(file: Path, workspaces: Sequence[Path]) -> str:
    root = next((root for root in workspaces if file.is_relative_to(root)), None)
    return str(file) if root is None else file.relative_to(root).as_posix()
