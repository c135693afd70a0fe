"""What the canvas and the dashboard's process say to each other. canvas/src/types.ts mirrors it."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from agentcanvas_flows.editing.edits import Edit
from agentcanvas_flows.editing.raw import End, Inside
from agentcanvas_flows.editing.sources import Segment
from agentcanvas_flows.editing.view import LevelView

from ..once import RequestId
from .open_graphs import Source


class Place(Source):
    inside: Inside = ()


class Opening(Place):
    # A flattened id. The level that holds it is opened.
    node: str = ""


class Change(Place):
    id: RequestId
    # That of the draft which the user saw.
    revision: str


class Editing(Change):
    edit: Edit


class Saving(Change):
    # Empty for the graph's own file.
    name: str = ""
    kind: Literal["graph", "node"] = "graph"


class Creating(BaseModel):
    name: str
    env: str = ""


class Copying(Place):
    nodes: list[str]


class LooseWire(Place):
    end: End
    from_output: bool


class Watching(Place):
    # The execution to read, and up to where.
    run: str
    firing: int | None = None
    step: int | None = None
    # The node that the run failed at, as a flattened id, if it has ended.
    failed: str | None = None


class SourceText(Place):
    node_type: str
    # Needed if its config holds its code, as that of a function agent does.
    node: str = ""
    title: str = ""
    file: str = ""
    # As text, since a browser would round it.
    mtime_ns: str = ""
    segments: list[Segment] = []
    why_read_only: str = ""


class Shown(BaseModel):
    """The answer to opening, editing and saving."""

    graph: str
    revision: str
    read_only: bool
    has_file: bool
    changed: bool
    outdated: bool
    # About its draft on disk.
    warning: str
    can_undo: bool
    can_redo: bool
    level: LevelView
    # The nodes to select.
    made: list[str] = []
    news: str = ""
    # Why nothing was done.
    refusal: str = ""


class Library(BaseModel):
    graphs: list[str]
    # Those that have a draft.
    unsaved: list[str]
    envs: list[str]
