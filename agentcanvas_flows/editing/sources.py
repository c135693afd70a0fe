"""Which file holds a node type's source, and whether it may be edited."""

from __future__ import annotations

import ast
import sys
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..nodes.catalog import Catalog
from .saving import OutOfBoundsError


@dataclass(frozen=True)
class NodeSource:
    file: Path
    # The top-level definition that holds the node's class.
    definition: str
    # The nodeset's one file or its folder; None for what ships with the product.
    home: Path | None
    workspace: Path

    @property
    def name(self) -> str:
        """The file, relative to the nodeset's folder."""
        inside = self.home is not None and self.home in self.file.parents
        return (
            self.file.relative_to(self.home).as_posix() if inside and self.home else self.file.name
        )

    def editable(self, name: str | None = None) -> Path:
        """The node's file, or the nodeset's file of this name, if it may be written."""
        if self.home is None:
            raise OutOfBoundsError(
                "It is bundled, so read-only. Copy it into the workspace to edit it."
            )
        folder = self.home if self.home.is_dir() else self.home.parent
        path = self.file if name in (None, self.name) else folder / str(name)
        try:
            path = path.resolve()
            within = all(path.is_relative_to(p.resolve()) for p in (self.home, self.workspace))
            found = within and path.suffix == ".py" and path.is_file()
        except (OSError, ValueError, RuntimeError):
            found = False
        if not found:
            fault = "is not one of the nodeset's Python files in the workspace, so it is read-only"
            raise OutOfBoundsError(f"{name or self.file} {fault}.")
        return path


def find_source(catalog: Catalog, workspace: Path, node_type: str) -> NodeSource:
    """A nodeset that fails to import has a source too, so that it can be repaired."""
    entry, node_class = catalog.owners.get(node_type), catalog.node_class(node_type)
    if node_class is None:
        for failure in catalog.failures:
            if failure.name == node_type.partition("__")[0]:
                return search_source(failure.file, False, workspace, node_type)
        raise InputError(f"There is no source for '{node_type}', since its type is unknown.")
    main = catalog.main_file(node_type)
    file = getattr(sys.modules.get(node_class.__module__), "__file__", None) or main
    if file is None:
        raise InputError(f"'{node_type}' has no source file.")
    home = None if main is None or (entry and entry.bundled) else _home(main)
    return NodeSource(Path(file), node_class.__qualname__.partition(".")[0], home, workspace)


def search_source(main: Path, bundled: bool, workspace: Path, node_type: str) -> NodeSource:
    """Without importing the nodeset. A type that is not spelt out gives the whole main file."""
    home = _home(main)
    owner = None if bundled else home
    unparsed = []
    for file in sorted(home.rglob("*.py")) if home.is_dir() else [main]:
        try:
            body = ast.parse(file.read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            unparsed.append(file)
            continue
        for part in body:
            if isinstance(part, ast.ClassDef) and any(_sets(s, node_type) for s in part.body):
                return NodeSource(file, part.name, owner, workspace)
    return NodeSource(unparsed[0] if unparsed else main, "", owner, workspace)


def _sets(statement: ast.stmt, node_type: str) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return False
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    named = isinstance(target, ast.Name) and target.id == "node_type"
    return (
        named and isinstance(statement.value, ast.Constant) and statement.value.value == node_type
    )


def _home(main: Path) -> Path:
    return main.parent if main.name == "__init__.py" else main
