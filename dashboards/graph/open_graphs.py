"""The graphs that are open on the canvas. Tabs share them, and unsaved ones are kept on disk."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from pydantic import BaseModel

from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.raw import Inside
from agentcanvas_flows.editing.saving import (
    FOLDERS,
    ConflictError,
    graph_path,
    refuse_bundled_name,
    saved_graphs,
)
from agentcanvas_flows.editing.starters import empty_graph, ready_loop
from agentcanvas_flows.editing.stored_drafts import StoredDrafts
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.nodes.catalog import Catalog
from agentcanvas_flows.paths import BUNDLED, workspace_folder
from agentcanvas_flows.runs.executions import Execution, find_execution

from ..places import outputs, places, workspace
from ..playing import Playable


class Source(BaseModel):
    """A graph by its name, or the graph that a stored execution played."""

    graph: str = ""
    execution: str = ""


@dataclass
class OpenedGraph:
    name: str
    draft: Draft
    read_only: bool = False

    @property
    def is_bundled(self) -> bool:
        return self.draft.path is not None and self.draft.path.is_relative_to(BUNDLED / "graphs")

    @property
    def catalog(self) -> Catalog:
        catalog = workspace().catalog
        return catalog.for_bundled_graph() if self.is_bundled else catalog

    def playable(self) -> Playable:
        return Playable(self.name, self.draft.data, not self.draft.changed)


def root() -> Path:
    return workspace_folder(places().workspace)


def stored(execution_id: str) -> Execution:
    execution = find_execution(outputs(), execution_id)
    if execution is None:
        raise InputError(f"There is no execution '{execution_id}' in {outputs()}.")
    return execution


class OpenGraphs:
    def __init__(self) -> None:
        self._drafts: dict[str, Draft] = {}
        # By graph: why its draft could not be read, or cannot be written.
        self._warnings: dict[str, str] = {}

    @cached_property
    def _disk(self) -> StoredDrafts:
        return StoredDrafts(root())

    def names(self) -> list[str]:
        return list(dict.fromkeys([*workspace().graph_files(), *self.unsaved()]))

    def unsaved(self) -> list[str]:
        """Return the graphs that have a draft."""
        held = (n for n, d in self._drafts.items() if d.changed and not self._disk.has_news(n))
        return list(dict.fromkeys([*self._disk.names(), *held]))

    def warning(self, opened: OpenedGraph) -> str:
        return "" if opened.read_only else self._warnings.get(opened.name, "")

    def open(self, source: Source) -> OpenedGraph:
        if source.execution:
            draft = _played_graph(stored(source.execution).graph)
            return OpenedGraph(draft.graph.name, draft, read_only=True)
        name = source.graph or self.names()[0]
        if (held := self._held(name)) and held.changed:
            return OpenedGraph(name, held)
        space = workspace()
        try:
            path = space.find_named_graph(name)
        except InputError as error:
            raise InputError(self._warnings.get(name) or str(error)) from None
        name = next((listed for listed, file in space.graph_files().items() if file == path), name)
        held = self._held(name)
        if held is None or (not held.changed and (held.path != path or held.outdated)):
            held = self._drafts[name] = Draft.open(path)
        return OpenedGraph(name, held)

    def create(self, name: str, env: str) -> OpenedGraph:
        """Start a graph. It has no file until it is saved."""
        name = name.strip().removesuffix(".json")
        if graph_path(root(), name, "graph").exists() or name in self.names():
            raise ConflictError(f"There is a graph '{name}'. Choose another name.")
        refuse_bundled_name(name)
        title = name.rpartition("/")[2]
        data = ready_loop(title, env, workspace().catalog, root()) if env else empty_graph(title)
        self._held(name)
        self._drafts[name] = Draft(data)
        self.keep(name)
        return OpenedGraph(name, self._drafts[name])

    def keep(self, name: str) -> None:
        """Bring a graph's draft on disk up to date. If that fails, the work stays in memory."""
        draft = self._drafts.get(name)
        try:
            self._disk.write(name, draft if draft and draft.changed else None)
            self._warnings.pop(name, None)
        except OSError as error:
            self._warnings[name] = (
                f"{self._disk.folder} cannot be written: {error.strerror}. "
                "Your changes are lost when the dashboard ends, unless you save them."
            )

    def save(self, opened: OpenedGraph, name: str, kind: str, inside: Inside) -> Path:
        """Save under a name, or with none to its own file. A bundled graph gets a copy."""
        name, draft = name.strip().removesuffix(".json"), opened.draft.fork()
        if not name:
            is_node = draft.path and draft.path.is_relative_to(root() / FOLDERS["node"])
            name, kind = _saved_as(draft.path) or (opened.name, "node" if is_node else "graph")
        elif name != opened.name or kind != "graph":
            refuse_bundled_name(name)
            if name != opened.name and name in self.unsaved():
                raise ConflictError(f"There is an unsaved graph '{name}'. Choose another name.")
        path = draft.save(root(), name, kind, inside)
        if draft.path == path:
            # Under a former name the draft stays as it is, since another tab may show it.
            opened.name = (_saved_as(path) or (name, kind))[0]
            self._held(opened.name)
            opened.draft = self._drafts[opened.name] = draft
        return path

    def forget(self, name: str) -> None:
        self._held(name)
        self._drafts.pop(name, None)
        self.keep(name)

    def _held(self, name: str) -> Draft | None:
        """Return a graph's draft, with what an earlier or another dashboard has done to it."""
        if self._disk.has_news(name):
            try:
                found = self._disk.read(name)
            except InputError as error:
                self._warnings[name] = str(error)
                return self._drafts.get(name)
            before = self._drafts.pop(name, None)
            if found is not None:
                self._drafts[name] = found
                if not found.changed:
                    self.keep(name)
            elif before is not None and before.has_file:
                # It was saved or discarded elsewhere. Undo still brings it back here.
                with suppress(InputError):
                    before.revert()
                    self._drafts[name] = before
        return self._drafts.get(name)


def _saved_as(path: Path | None) -> tuple[str, str] | None:
    listed = (
        (name, kind, file) for kind in FOLDERS for name, file in saved_graphs(root(), kind).items()
    )
    return next(((name, kind) for name, kind, file in listed if file == path), None)


@lru_cache(maxsize=8)
def _played_graph(path: Path) -> Draft:
    return Draft.open(path)
