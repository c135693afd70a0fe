"""Importing a workspace's Python files under the package name `workspace`."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, Sequence, TypeVar

from . import compat
from .forks import ending_children
from .logged import is_users_module, note_users_module

Base = TypeVar("Base")
BUNDLED_PACKAGE = "agentcanvas_flows.nodesets"


def mount_workspace(roots: Sequence[Path]) -> None:
    """Make `workspace.*` mean these folders, the first winning, whatever they are called."""
    compat.install()
    for name in [name for name in sys.modules if name.partition(".")[0] == "workspace"]:
        del sys.modules[name]
    package = sys.modules["workspace"] = ModuleType("workspace")
    package.__path__ = [str(root) for root in roots]
    # Nodesets also import what lies beside the workspace.
    sys.path += [str(root.parent) for root in roots if str(root.parent) not in sys.path]
    importlib.invalidate_caches()
    if _WorkspaceFinder not in sys.meta_path:
        sys.meta_path.insert(0, _WorkspaceFinder)


class _UncachedLoader(SourceFileLoader):
    """Bytecode is matched by size and whole seconds, so a quick edit could run the old code."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


class _WorkspaceFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path) if name.startswith("workspace.") else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.loader.path)
        return spec


def import_source(name: str, file: Path) -> ModuleType:
    """Import `file` as `name`, even where an overlay or an odd file name hides it from `import`."""
    if name.startswith(BUNDLED_PACKAGE):
        return importlib.import_module(name)
    if getattr(sys.modules.get(name), "__file__", None) == str(file):
        return sys.modules[name]
    parent = importlib.import_module(name.rpartition(".")[0])
    module = _execute(name, file)
    setattr(parent, name.rpartition(".")[2], module)
    return module


def _execute(name: str, file: Path) -> ModuleType:
    spec = spec_from_file_location(name, file, loader=_UncachedLoader(name, str(file)))
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python module")
    module = sys.modules[name] = module_from_spec(spec)
    try:
        with ending_children():
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def mounted_roots() -> list[Path]:
    return [Path(root) for root in getattr(sys.modules.get("workspace"), "__path__", ())]


def import_file(file: Path) -> ModuleType:
    """Import a user's file from anywhere. It finds the modules beside it, as a script does."""
    root, parts = file.parent, [] if file.name == "__init__.py" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    in_package = root != file.parent
    # A name of our own, so that a file called random.py replaces nothing.
    name = ".".join(parts) if in_package else f"agentcanvas_file_{file.stem.replace('.', '_')}"
    note_users_module(name)
    sys.path.insert(0, str(root))
    try:
        if in_package:
            importlib.import_module(name.rpartition(".")[0] or name)
        return _execute(name, file)
    finally:
        # From now on, the folder must not hide a library that is imported later.
        sys.path.remove(str(root))
        sys.path += [] if str(root) in sys.path else [str(root)]


def place_in_workspace(error: BaseException) -> str:
    """Return the innermost line of a user's code that an exception left, led by a space."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users_module(str(frame.f_globals.get("__name__")))
    ]
    # One that was rebuilt from another process brings the place that it had there.
    return str(vars(error).get("_remote_place") or "".join(places[-1:]))


def subclasses_in(module: ModuleType, base: type[Base], key: str) -> Iterator[type[Base]]:
    """Yield the concrete subclasses of `base` that have the attribute `key` set.

    Those that the module only imports from another nodeset belong to that one.
    """
    for member in list(vars(module).values()):
        if inspect.isclass(member) and issubclass(member, base) and getattr(member, key, False):
            parts = member.__module__.split(".")
            own = f"{member.__module__}.".startswith(f"{module.__name__}.")
            discoverable = parts[0] in ("workspace", "agentcanvas_flows") and not any(
                part.startswith("_") for part in parts
            )
            if (own or not discoverable) and not inspect.isabstract(member):
                yield member


def module_files(main_file: Path) -> list[Path]:
    """Return a module's one file, or all of a package's."""
    is_package = main_file.name == "__init__.py"
    return list(main_file.parent.rglob("*.py")) if is_package else [main_file]
