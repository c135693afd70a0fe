"""A user's function or class as a graph holds it, under the config key `python`."""

from __future__ import annotations

import base64
import importlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel, ValidationError

from ...errors import InputError, describe, suggest
from ..declarations import PortDef
from ..importing import import_file, mounted_roots, note_users_module, place_in_workspace
from ..signatures import Setting

KEY = "python"
FORMAT = 1
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
# Objects that were handed to `run` in this process, which need no copy.
_at_hand: dict[str, Any] = {}
_imported: dict[Path, tuple[bytes, ModuleType]] = {}


class Code(BaseModel):
    """It has a `file` to import from, or else it is `pickled`."""

    format: int = FORMAT
    name: str
    # Relative if it lies in the workspace.
    file: str = ""
    # In base64. Only the Python that wrote it can read it.
    pickled: str = ""
    python_version: str = ""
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
        if isinstance(stated, dict) and stated.get("format", FORMAT) != FORMAT:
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
        """The one that it is imported from, or those that its pickle imports."""
        found = []
        for name in [self.file] if self.file else self.imports:
            places = [root / name for root in workspaces] or [Path(name)]
            found.append(next((place for place in places if place.is_file()), places[-1]))
        return found

    def load(self) -> Any:
        if self.identity in _at_hand:
            return _at_hand[self.identity]
        sys.path += [folder for folder in self.search_path if folder not in sys.path]
        if self.file:
            return member_of(self.files(mounted_roots())[0], self.name)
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
def at_hand(code: Code, original: Any) -> Iterator[None]:
    """In the block, this process uses the object itself, with the globals that it really has."""
    note_users_module(str(getattr(original, "__module__", "__main__")))
    _at_hand[code.identity] = original
    try:
        yield
    finally:
        _at_hand.pop(code.identity, None)


def member_of(file: Path, name: str) -> Any:
    """A file is imported once in a process, and again when it has changed."""
    try:
        text = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    if _imported.get(file, (None,))[0] != text:
        importlib.invalidate_caches()
        try:
            _imported[file] = text, import_file(file)
        except (Exception, SystemExit) as error:
            cause = describe(error) + place_in_workspace(error)
            raise InputError(f"{file} failed to import: {cause}") from error
    module = _imported[file][1]
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(f"{file} defines no '{name}'.{suggest(name, own)}")
    return getattr(module, name)
