"""A user's function or class as a graph holds it, under the config key `python`."""

from __future__ import annotations

import base64
import importlib
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel, ValidationError

from ...errors import InputError, describe, suggest
from ..declarations import PortDef
from ..importing import (
    BUNDLED_PACKAGE,
    forget_namesakes,
    import_file,
    mounted_roots,
    place_in_workspace,
    script_of,
)
from ..logged import LoggedError, listening_to_logs, log_again, note_users_module
from ..scripts import Script
from ..signatures import Setting

KEY = "python"
# An agent of format 2 has a port for every costly entry of `obs`. A `@node` still has format 1.
FORMAT, AGENT_FORMAT = 1, 2
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
# Objects that were handed to `run` in this process, which need no copy.
_originals: dict[str, object] = {}
# For each file: its module, the texts then of it and the modules beside it, and its logged errors.
_imported: dict[Path, tuple[ModuleType, dict[Path, bytes], list[LoggedError]]] = {}
# How each of those files is run.
_scripts: dict[Path, Script] = {}


class Code(BaseModel):
    """A stored function or class. It has a `file` to import from, or is `pickled` or `served`."""

    format: int = FORMAT
    name: str
    # Relative if it lies in the workspace.
    file: str = ""
    # In base64. Only the Python that wrote it can read it.
    pickled: str = ""
    python_version: str = ""
    # Whether it is the bundled client of policy servers. `name` is then their protocol.
    served: bool = False
    # Of what is pickled, for people to read.
    source: str = ""
    # The files of the user's modules that the pickle imports.
    imports: list[str] = []
    # Further folders from which it imports.
    search_path: list[str] = []
    inputs: list[PortDef] = []
    outputs: list[PortDef] = []
    settings: list[Setting] = []
    # Of an agent: what its `obs` would hold if it asked, and which of these are ground truth.
    on_request: list[str] = []
    ground_truth: list[str] = []

    @classmethod
    def of(cls, config: dict[str, Any]) -> Code:
        stated = config.get(KEY)
        if isinstance(stated, dict) and stated.get("format", FORMAT) not in (FORMAT, AGENT_FORMAT):
            raise InputError("its code was stored by a later release. Upgrade agentcanvas-flows.")
        try:
            return cls.model_validate(stated)
        except ValidationError:
            raise InputError(
                f"config '{KEY}' does not describe a function. Make this node in Python, with "
                "Graph.add or agent_graph."
            ) from None

    def to_config(self) -> dict[str, Any]:
        stored = {"format": FORMAT, **self.model_dump(mode="json", exclude_defaults=True)}
        return {KEY: stored, **{setting.name: setting.default for setting in self.settings}}

    @property
    def identity(self) -> str:
        return f"{self.file}:{self.name}:{self.pickled}"

    def files(self, workspaces: Sequence[Path]) -> list[Path]:
        """Return the file that it is imported from, or those that its pickle imports."""
        found = []
        for name in [self.file] if self.file else self.imports:
            places = [root / name for root in workspaces] or [Path(name)]
            found.append(next((place for place in places if place.is_file()), places[-1]))
        return found

    @cached_property
    def script(self) -> Script:
        """How its calls are run, once it is loaded."""
        if not self.file:
            return Script(self.name)
        file = self.files(mounted_roots())[0]
        return _scripts.get(file) or script_of(file, not self.search_path)

    def load(self, env_settings: Mapping[str, Any] = {}) -> Any:
        """Return the function or class. A served one checks its servers against `env_settings`."""
        if self.served:
            client = importlib.import_module(f"{BUNDLED_PACKAGE}._served")
            return client.served_agent(self.name, [p.name for p in self.inputs], env_settings)
        if self.identity in _originals:
            return _originals[self.identity]
        sys.path += [folder for folder in self.search_path if folder not in sys.path]
        if self.file:
            # What a program imported from a package, and handed over, never ran as a script.
            return member_of(self.files(mounted_roots())[0], self.name, not self.search_path)
        if self.python_version != PYTHON_VERSION:
            raise InputError(
                f"'{self.name}' was stored by Python {self.python_version}, and this is "
                f"{PYTHON_VERSION}. Use that Python, or make the graph again from its source."
            )
        try:
            loaded = pickle.loads(base64.b64decode(self.pickled))
        except Exception as error:
            raise InputError(f"'{self.name}' cannot be loaded: {describe(error)}") from error
        note_users_module(str(getattr(loaded, "__module__", "__main__")))
        return loaded


@contextmanager
def using_original(code: Code, original: Any) -> Iterator[None]:
    """Have this process use the object itself in the block, with its real globals."""
    note_users_module(str(getattr(original, "__module__", "__main__")))
    _originals[code.identity] = original
    try:
        yield
    finally:
        _originals.pop(code.identity, None)


def member_of(file: Path, name: str, with_own_folder: bool = True) -> Any:
    """Return a file's member, importing it again if it or a module beside it has changed."""
    try:
        text = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    texts = _imported[file][1] if file in _imported else {}
    changed = [path for path, old in texts.items() if _text_of(path) != old]
    script = script_of(file, with_own_folder)
    forget_namesakes(file, script.folders)
    if changed or not texts:
        for stale in _modules_beside(file) if set(changed) - {file} else ():
            del sys.modules[stale]
        importlib.invalidate_caches()
        try:
            with listening_to_logs() as logged:
                module = import_file(file, script)
        except (Exception, SystemExit) as error:
            cause = describe(error) + place_in_workspace(error)
            raise InputError(f"{file} failed to import: {cause}") from error
        beside = {path: _text_of(path) for path in _modules_beside(file).values()}
        _imported[file] = module, beside | {file: text}, logged.errors
        _scripts[file] = script
    module, _, errors = _imported[file]
    log_again(errors)
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(f"{file} defines no '{name}'.{suggest(name, own)}")
    return getattr(module, name)


def _modules_beside(file: Path) -> dict[str, Path]:
    """Return the imported modules that this file finds in its own folder."""
    found, here = {}, {entry.name.partition(".")[0] for entry in file.parent.iterdir()}
    # Not all modules: a forked lane would get its own copy of each page that holds one.
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in here]:
        path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        stem = name.replace(".", "/")
        is_beside = path in (f"{file.parent}/{stem}.py", f"{file.parent}/{stem}/__init__.py")
        if is_beside and not name.startswith("agentcanvas_flows"):
            found[name] = Path(str(path))
    return found


def _text_of(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
