"""Importing a workspace's Python files under the package name `workspace`."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import traceback
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, Sequence, TypeVar

from . import compat
from .forks import ending_children
from .logged import is_library, is_users_module, note_users_module
from .scripts import Script, outside_loop

Base = TypeVar("Base")
BUNDLED_PACKAGE = "agentcanvas_flows.nodesets"
_IMPORTERS = ("importlib", "_frozen_importlib")
_OURS = ("agentcanvas_flows", "workspace", "__main__")
# The modules that the workspace's files have imported from beside themselves, by plain name.
_neighbours: set[str] = set()


def mount_workspace(roots: Sequence[Path]) -> None:
    """Make `workspace.*` mean these folders, the first winning, whatever they are called."""
    compat.install()
    _take_modules({"workspace", *filter(_is_neighbour, _neighbours)})
    _neighbours.clear()
    package = sys.modules["workspace"] = ModuleType("workspace")
    package.__path__ = [str(root) for root in roots]
    # Nodesets also import what lies beside the workspace.
    sys.path += [str(root.parent) for root in roots if str(root.parent) not in sys.path]
    importlib.invalidate_caches()
    if _WorkspaceFinder not in sys.meta_path:
        sys.meta_path.insert(0, _WorkspaceFinder)
        sys.meta_path.append(_NeighbourFinder)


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


class _NeighbourFinder:
    """Lets a workspace's file import what lies beside it.

    It is asked last, and its folder is not on the path, because a nodeset such as clip.py is
    often named after the library that it imports.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_IMPORTERS):
            frame = frame.f_back
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_globals.get("__file__")
        if path is not None or not file or not (package == "workspace" or package in _neighbours):
            return None
        spec = PathFinder.find_spec(name, [str(Path(file).parent)])
        if spec is None or spec.origin == file:
            return None
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.loader.path)
        _neighbours.add(name)
        note_users_module(name)
        return spec


def _is_neighbour(name: str) -> bool:
    """Return whether the module of this name is still the one that a workspace's file brought."""
    return isinstance(getattr(sys.modules.get(name), "__loader__", None), _UncachedLoader)


def import_source(name: str, file: Path) -> ModuleType:
    """Import `file` as `name`, even where an overlay or an odd file name hides it from `import`."""
    if name.startswith(BUNDLED_PACKAGE):
        return importlib.import_module(name)
    if getattr(sys.modules.get(name), "__file__", None) == str(file):
        return sys.modules[name]
    parent = importlib.import_module(name.rpartition(".")[0])
    # Two nodesets' folders may each have a utils.py.
    _take_modules(_namesakes(file, [str(file.parent)], of_libraries=False) & _neighbours)
    with Script(str(file)):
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
            outside_loop(spec.loader.exec_module, module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def mounted_roots() -> list[Path]:
    return [Path(root) for root in getattr(sys.modules.get("workspace"), "__path__", ())]


def script_of(file: Path, with_own_folder: bool = True) -> Script:
    """Return how `python FILE` runs it. A file of a package can also import that package."""
    root, parts = _root_of(file)
    folders = [file.parent, root] if with_own_folder and root != file.parent else [root]
    # In policies/policies.py, `import policies` must still give the package.
    is_hidden = root != file.parent and _module_in(file.parent, parts[0])
    return Script(str(file), [str(folder) for folder in (folders[::-1] if is_hidden else folders)])


def _root_of(file: Path) -> tuple[Path, list[str]]:
    """Return the folder that holds a file's top package, and the parts of its module's name."""
    root, parts = file.parent, [] if file.name == "__init__.py" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    return root, parts


def import_file(file: Path, script: Script) -> ModuleType:
    """Import a user's file from anywhere. It finds the modules beside it, as a script does."""
    root, parts = _root_of(file)
    in_package = root != file.parent
    # A name of our own, so that a file called random.py replaces nothing.
    name = ".".join(parts) if in_package else f"agentcanvas_file_{file.stem.replace('.', '_')}"
    note_users_module(name)
    # For an env or a pickle, which is imported outside the script.
    sys.path += [folder for folder in script.folders if folder not in sys.path]
    libraries = _take_modules(_namesakes(file, script.folders, of_libraries=True))
    try:
        with script:
            if in_package:
                outside_loop(importlib.import_module, name.rpartition(".")[0] or name)
            return _execute(name, file)
    finally:
        _take_modules({name.partition(".")[0] for name in libraries})
        sys.modules.update(libraries)


def forget_namesakes(file: Path, folders: Sequence[str]) -> None:
    """Forget the user's other modules that have the name of one in these folders."""
    _take_modules(_namesakes(file, folders, of_libraries=False))


def _namesakes(file: Path, folders: Sequence[str], of_libraries: bool) -> set[str]:
    """Return the imported modules that would be taken in place of a neighbour of the file."""
    own: dict[str, Path] = {}
    for folder in map(Path, reversed(folders)):
        names = {name.partition(".")[0] for name in os.listdir(folder)} & sys.modules.keys()  # noqa: PTH208
        own.update({name: path for name in names if (path := _module_in(folder, name))})
    found = set()
    for name, path in own.items():
        other = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if other and path != file and name not in _OURS and Path(other).resolve() != path.resolve():
            is_installed = "-packages/" in other
            # The standard library's stay, since all that is loaded depends on them.
            if is_installed == of_libraries and (is_installed or not is_library(other)):
                found.add(name)
    return found


def _module_in(folder: Path, name: str) -> Path | None:
    files = (folder / name / "__init__.py", folder / f"{name}.py")
    return next((file for file in files if os.path.isfile(file)), None)  # noqa: PTH113


def _take_modules(packages: set[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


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
