"""Discovery: every node type that a graph may use, and where each comes from."""

from __future__ import annotations

import copy
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..errors import InputError, describe, suggest
from ..paths import BUNDLED
from .base import BaseCanvasNode, BaseNodeSet
from .builtin import BUILTIN_NODES
from .env import Env
from .function_node import FunctionNode
from .importing import BUNDLED_PACKAGE, import_source, module_files, mount_workspace, subclasses_in
from .logged import LoggedError, listening_to_logs
from .states import BaseState

_BUILTIN_TYPES = {node.node_type for node in BUILTIN_NODES}
_STATED_TYPE = re.compile(
    r"""(?:\bnode_type\b[^=\n]*= *["']|^(?:async )?def )(\w+)""", re.MULTILINE
)
_STATED_NAME = re.compile(r"""^[ \t]+name\b[^=\n]*= *["'](\w+)["']""", re.MULTILINE)
_scanned_ahead: list[Catalog] = []


@dataclass(eq=False)
class NodesetEntry:
    """A discovered nodeset. `instance` is never initialised."""

    instance: BaseNodeSet
    tools: dict[str, BaseCanvasNode]
    module: str
    file: Path
    # The `nodesets` folder that holds it.
    root: Path
    bundled: bool
    # The errors that its module logged while it was imported.
    import_errors: Sequence[LoggedError] = ()

    @property
    def name(self) -> str:
        return self.instance.name

    @property
    def is_env(self) -> bool:
        """Whether episodes can be played in it: it is an Env, or has a panel of its own."""
        return self.instance.env_panel is not None

    @property
    def is_native_env(self) -> bool:
        """Whether it is an Env, which needs no adapter."""
        return isinstance(self.instance, Env)


@dataclass(frozen=True)
class ImportFailure:
    name: str
    file: Path
    cause: str
    # The nodesets that the file seems to define, which need not be named after it.
    stated: tuple[str, ...] = ()
    # For a file of the nodes/ folder, the node types that it seems to define.
    node_types: tuple[str, ...] | None = None

    def __str__(self) -> str:
        return f"{self.file} failed to import: {self.cause}"


@dataclass
class Catalog:
    nodesets: dict[str, NodesetEntry] = field(default_factory=dict)
    bundled: dict[str, NodesetEntry] = field(default_factory=dict)
    # Built-in nodes, and those of the workspace's nodes/ folder with the file of each.
    loose: dict[str, BaseCanvasNode] = field(default_factory=dict)
    loose_files: dict[str, Path] = field(default_factory=dict)
    # The errors that the file of such a node logged while it was imported.
    loose_errors: dict[str, list[LoggedError]] = field(default_factory=dict)
    failures: list[ImportFailure] = field(default_factory=list)
    owners: dict[str, NodesetEntry] = field(default_factory=dict)
    # Files that are not imported until one of these node types of theirs is asked for.
    deferred: dict[str, list[str]] = field(default_factory=dict)
    _importers: dict[str, Callable[[Catalog], object]] = field(default_factory=dict)

    @classmethod
    def discover(
        cls, workspaces: Sequence[Path] = (), deferred: Mapping[str, list[str]] = {}
    ) -> Catalog:
        """Import the bundled nodesets and those of the workspaces, of which the first wins."""
        mount_workspace(workspaces)
        catalog = _scanned_ahead.pop() if _scanned_ahead else _of_bundled()
        catalog.deferred = dict(deferred)
        for workspace in reversed(workspaces):
            catalog._scan(workspace / "nodesets", "workspace.nodesets", workspace / "nodesets")
            catalog._scan_loose(workspace / "nodes")
        catalog._index()
        return catalog

    def types_by_file(self) -> dict[Path, list[str]]:
        """Return the node types of each of the workspace's files. A broken file has none."""
        # One that was to override a bundled nodeset has to fail in a lane too.
        broken = (f for f in self.failures if not {f.name, *f.stated} & self.bundled.keys())
        found: dict[Path, list[str]] = {failure.file: [] for failure in broken}
        for entry in (entry for entry in self.nodesets.values() if not entry.bundled):
            found.setdefault(entry.file, []).extend(entry.tools)
        for node_type, file in self.loose_files.items():
            found.setdefault(file, []).append(node_type)
        return found

    def is_deferred(self, node_type: str) -> bool:
        return any(node_type in types for types in self.deferred.values())

    def import_deferred(self, node_type: str) -> None:
        """Import the file that offers this type; for an unknown type, all that may explain it."""
        files = [file for file, types in self.deferred.items() if node_type in types]
        is_known = node_type in self.owners or node_type in self.loose
        for file in files or ([] if is_known else list(self.deferred)):
            del self.deferred[file]
            if file in self._importers:
                self._importers.pop(file)(self)
            self._index()

    def for_bundled_graph(self) -> Catalog:
        """Return this catalogue, with no bundled nodeset or built-in node overridden."""
        view = copy.copy(self)
        view.nodesets = {k: v for k, v in self.nodesets.items() if k not in self.bundled}
        view.nodesets |= self.bundled
        view.loose = self.loose | {node.node_type: node() for node in BUILTIN_NODES}
        view.loose_files = {k: v for k, v in self.loose_files.items() if k not in _BUILTIN_TYPES}
        view._index()
        return view

    def bundled_first(self) -> list[NodesetEntry]:
        """Return the nodesets, the bundled first, so that no workspace changes their scoring."""
        return [*self.bundled.values(), *(e for e in self.nodesets.values() if not e.bundled)]

    def nodeset_named(self, name: str) -> NodesetEntry:
        if name in self.nodesets:
            return self.nodesets[name]
        broken = [str(failure) for failure in self.failures if failure.name == name]
        unknown = f"There is no nodeset '{name}'.{suggest(name, self.nodesets)}"
        raise InputError(broken[-1] if broken else unknown)

    def node_class(self, node_type: str) -> type[BaseCanvasNode] | None:
        owner = self.owners.get(node_type)
        tool = owner.tools[node_type] if owner else self.loose.get(node_type)
        return None if tool is None else type(tool)

    def main_file(self, node_type: str) -> Path | None:
        """Return the file that brought this type in; None for a built-in or unknown one."""
        owner = self.owners.get(node_type)
        return owner.file if owner else self.loose_files.get(node_type)

    def overrides_of(self, node_types: set[str]) -> list[str]:
        """Return a sentence for each bundled nodeset or built-in node that is replaced."""
        notices = [
            f"{entry.file} overrides the bundled nodeset '{entry.name}'."
            for entry in self.used_by(node_types)
            if not entry.bundled and entry.name in self.bundled
        ]
        replaced = sorted(node_types & self.loose_files.keys() & _BUILTIN_TYPES)
        return notices + [f"{self.loose_files[t]} overrides the built-in '{t}'." for t in replaced]

    def explain_unknown(self, node_type: str) -> str:
        name, separator, verb = node_type.partition("__")
        if self.failure_of_type(node_type):
            return ""
        if not separator or name in self.nodesets:
            known = self.nodesets[name].tools if separator else [*self.loose, *self.owners]
            return suggest(node_type, known)
        text = f" There is no nodeset '{name}' in the workspace."
        alike = [owner.name for t, owner in self.owners.items() if t.partition("__")[2] == verb]
        if len(alike) == 1:
            text += f" If '{alike[0]}' can stand in for it, add --swap {name}={alike[0]}."
        return text + (suggest(name, alike) if alike else suggest(node_type, self.owners))

    def import_failures(self, node_type: str) -> list[str]:
        """Return the failures that may be why this type is unknown."""
        name, separator, _ = node_type.partition("__")
        if failure := self.failure_of_type(node_type):
            return [str(failure)]
        if not separator:
            return [str(failure) for failure in self.failures if failure.node_types is not None][:3]
        return [str(failure) for failure in self.failures[:3]] if name not in self.nodesets else []

    def failure_of_type(self, node_type: str) -> str | None:
        """Return why the file that was to define this type did not import, if that is known."""
        name = node_type.partition("__")[0]
        absent = name not in self.nodesets
        broken = [
            str(f)
            for f in self.failures
            if f.name == name or (absent and name in f.stated) or node_type in (f.node_types or ())
        ]
        return broken[-1] if broken else None

    def used_by(self, node_types: set[str]) -> list[NodesetEntry]:
        used = {self.owners[t] for t in node_types if t in self.owners}
        return sorted(used, key=lambda entry: entry.name)

    def container_ids(self, node_types: set[str]) -> set[str]:
        entries = self.used_by(node_types)
        return {spec.id for entry in entries for spec in entry.instance.get_containers()}

    def state_types(self) -> dict[str, type[BaseState]]:
        """Return the nodesets' own kinds of state, by the name that a container gives."""
        kinds = (kind for e in self.nodesets.values() for kind in e.instance.get_state_types())
        return {kind.state_type: kind for kind in kinds}

    def _index(self) -> None:
        entries = list(self.nodesets.values())
        self.owners = {node_type: entry for entry in entries for node_type in entry.tools}
        # Where two nodesets offer one type, it belongs to the one that it is named after.
        for entry in entries:
            self.owners |= {t: entry for t in entry.tools if t.startswith(f"{entry.name}__")}

    def _scan(self, folder: Path, package: str, root: Path) -> None:
        for name, path in _candidates(folder):
            file = path / "__init__.py" if path.is_dir() else path
            found = file.is_file() and self._load(f"{package}.{name}", file, root)
            if not found and path.is_dir() and folder == root:
                self._scan(path, f"{package}.{name}", root)

    def _load(self, module: str, file: Path, root: Path) -> bool:
        """Register the nodesets of one module. Return False if it imports but defines none."""
        if str(file) in self.deferred:
            self._importers[str(file)] = lambda catalog: catalog._load(module, file, root)
            return True
        try:
            with listening_to_logs() as logged:
                classes = list(subclasses_in(import_source(module, file), BaseNodeSet, "name"))
                instances = [nodeset_class() for nodeset_class in classes]
            for instance in instances:
                tools = {tool.node_type: tool for tool in instance.get_tools()}
                instance.get_containers()
                _check_state_types(instance)
                bundled = module.startswith(BUNDLED_PACKAGE)
                entry = NodesetEntry(instance, tools, module, file, root, bundled, logged.errors)
                self.nodesets[instance.name] = entry
        except (Exception, SystemExit) as error:  # noqa: BLE001 - reported; the scan goes on
            name = module.rpartition(".")[2]
            stated = tuple(_stated_names(file))
            self.failures.append(ImportFailure(name, file, _cause(error, root), stated))
            # The nodeset that it was to override must not stand in for it unnoticed.
            for meant in {name, *stated} & self.nodesets.keys():
                if self.nodesets[meant].root != root:
                    del self.nodesets[meant]
            return True
        return bool(classes)

    def _scan_loose(self, folder: Path) -> None:
        for name, file in _candidates(folder):
            if str(file) in self.deferred:
                self._importers[str(file)] = partial(Catalog._load_loose, name=name, file=file)
            elif not file.is_dir():
                self._load_loose(name, file)

    def _load_loose(self, name: str, file: Path) -> None:
        try:
            with listening_to_logs() as logged:
                module = import_source(f"workspace.nodes.{name}", file)
            functions = (type(v) for v in vars(module).values() if isinstance(v, FunctionNode))
            own = [kind for kind in functions if kind.__module__ == module.__name__]
            for node_class in (*subclasses_in(module, BaseCanvasNode, "node_type"), *own):
                self.loose[node_class.node_type] = node_class()
                self.loose_files[node_class.node_type] = file
                self.loose_errors[node_class.node_type] = logged.errors
        except (Exception, SystemExit) as error:  # noqa: BLE001 - reported; the scan goes on
            types = tuple(_stated_names(file, _STATED_TYPE))
            self.failures.append(ImportFailure(name, file, _cause(error, file.parent), (), types))


@cache
def bundled_nodesets() -> dict[str, NodesetEntry]:
    """Return the bundled nodesets by name. Unlike `discover`, it leaves the workspace mounted."""
    return _of_bundled().nodesets


def scan_bundled_ahead() -> None:
    """Do the part of the next `discover` that needs no workspace, as before a fork."""
    _scanned_ahead[:] = [_of_bundled()]


def _of_bundled() -> Catalog:
    catalog = Catalog(loose={node.node_type: node() for node in BUILTIN_NODES})
    catalog._scan(BUNDLED / "nodesets", BUNDLED_PACKAGE, BUNDLED / "nodesets")
    catalog.bundled = dict(catalog.nodesets)
    return catalog


def _check_state_types(nodeset: BaseNodeSet) -> None:
    """Refuse a state type that is not named after its nodeset, whose file a run must hash."""
    for kind in nodeset.get_state_types():
        is_state = isinstance(kind, type) and issubclass(kind, BaseState)
        if not is_state or not kind.state_type.startswith(f"{nodeset.name}__"):
            raise InputError(
                f"get_state_types() gave {kind!r:.80}. Give subclasses of BaseState, each with a "
                f"state_type such as '{nodeset.name}__largest'."
            )


def _candidates(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not path.name.startswith(("_", ".")) and (path.is_dir() or path.suffix == ".py"):
            yield (path.name if path.is_dir() else path.stem).replace(".", "_"), path


def _stated_names(file: Path, pattern: re.Pattern[str] = _STATED_NAME) -> list[str]:
    """Return the names of nodesets, or of what else matches, in a module that does not import."""
    try:
        texts = (part.read_text(errors="replace") for part in module_files(file))
        return [name for text in texts for name in pattern.findall(text)]
    except OSError:
        return []


def _cause(error: Any, root: Path) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if str(root) in f.filename]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return describe(error) + where
