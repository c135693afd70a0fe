"""The graphs that are open on the canvas. They are held here, so they outlast a page's reload."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.raw import Inside
from agentcanvas_flows.editing.saving import FOLDERS, ConflictError, graph_path, saved_graphs
from agentcanvas_flows.editing.starters import empty_graph, ready_loop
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

    def playable(self, unsaved: bool) -> Playable:
        draft = self.draft
        if not unsaved and draft.path is not None:
            draft = Draft.open(draft.path)
        return Playable(self.name, draft.data, not draft.changed)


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

    def names(self) -> list[str]:
        new = [name for name, draft in self._drafts.items() if draft.changed]
        return list(dict.fromkeys([*workspace().graph_files(), *new]))

    def open(self, source: Source) -> OpenedGraph:
        if source.execution:
            draft = _played_graph(stored(source.execution).graph)
            return OpenedGraph(draft.graph.name, draft, read_only=True)
        name = source.graph or self.names()[0]
        if name in self._drafts and self._drafts[name].changed:
            return OpenedGraph(name, self._drafts[name])
        space = workspace()
        path = space.find_named_graph(name)
        name = next((listed for listed, file in space.graph_files().items() if file == path), name)
        held = self._drafts.get(name)
        if held is None or (not held.changed and (held.path != path or held.outdated)):
            held = self._drafts[name] = Draft.open(path)
        return OpenedGraph(name, held)

    def create(self, name: str, env: str) -> OpenedGraph:
        """It has no file until it is saved."""
        name = name.strip().removesuffix(".json")
        if graph_path(root(), name, "graph").exists() or name in self.names():
            raise ConflictError(f"There is a graph '{name}'. Choose another name.")
        title = name.rpartition("/")[2]
        data = ready_loop(title, env, workspace().catalog, root()) if env else empty_graph(title)
        self._drafts[name] = Draft(data)
        return OpenedGraph(name, self._drafts[name])

    def save(self, opened: OpenedGraph, name: str, kind: str, inside: Inside) -> Path:
        """With no name, to its own file. A bundled graph gets a copy that overrides it."""
        if name in self._drafts and name != opened.name and self._drafts[name].changed:
            raise ConflictError(f"There is an unsaved graph '{name}'. Choose another name.")
        draft = opened.draft
        if not name:
            name, kind = _saved_as(draft.path) or (opened.name, "graph")
        before, path = draft.path, draft.save(root(), name, kind, inside)
        if draft.path != before and (now := _saved_as(draft.path)):
            self._drafts[now[0]] = self._drafts.pop(opened.name)
            opened.name = now[0]
        return path

    def forget(self, name: str) -> None:
        self._drafts.pop(name, None)


def _saved_as(path: Path | None) -> tuple[str, str] | None:
    listed = (
        (name, kind, file) for kind in FOLDERS for name, file in saved_graphs(root(), kind).items()
    )
    return next(((name, kind) for name, kind, file in listed if file == path), None)


@lru_cache(maxsize=8)
def _played_graph(path: Path) -> Draft:
    return Draft.open(path)
