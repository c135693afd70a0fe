"""The routes under /canvas, which only the dashboard's own pages call. Internal."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.staticfiles import StaticFiles

from agentcanvas_flows.editing import palette, selections
from agentcanvas_flows.editing.edits import apply_edit
from agentcanvas_flows.editing.level import find_node, read_level
from agentcanvas_flows.editing.raw import Inside, level_in
from agentcanvas_flows.editing.starters import envs_with_loops
from agentcanvas_flows.editing.view import view_of
from agentcanvas_flows.errors import AgentCanvasError, InputError
from agentcanvas_flows.runs.executions import MEDIA_TYPES

from .. import env_panel, playing
from ..once import AtMostOnce
from ..places import workspace
from . import messages as m
from .node_sources import NodeSources
from .open_graphs import OpenedGraph, OpenGraphs, Source, root, stored
from .port_values import Moment, moment_of

BUILT = Path(__file__).with_name("built")
_STALE = "The graph was changed elsewhere, perhaps in another tab. This is how it stands now."
_EDITED = "The graph has been edited since this run, so these are not its metrics. Play it again."
# The graph's name, the nodes that were made, and what to tell the user.
_Outcome = tuple[str, list[str], str]


class _Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        """With escapes, since a graph may hold text that UTF-8 cannot."""
        return json.dumps(content, separators=(",", ":")).encode()


app = FastAPI(openapi_url=None, default_response_class=_Reply)
app.mount("/built", StaticFiles(directory=BUILT, check_dir=False))
_graphs, _player = OpenGraphs(), playing.Player()
_changes: AtMostOnce[_Outcome] = AtMostOnce()
_sources = NodeSources()
_turn = threading.Lock()


@app.exception_handler(AgentCanvasError)
def _refused(request: Request, error: Exception) -> _Reply:
    return _Reply({"detail": str(error)}, 400)


@app.exception_handler(RequestValidationError)
def _malformed(request: Request, error: RequestValidationError) -> _Reply:
    faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()[:5])
    return _Reply({"detail": " ".join(faults)}, 400)


@app.post("/library")
def library() -> m.Library:
    with _turn:
        envs = envs_with_loops(workspace().catalog)
        return m.Library(graphs=_graphs.names(), unsaved=_graphs.unsaved(), envs=envs)


@app.post("/open")
def open_graph(asked: m.Opening) -> m.Shown:
    with _turn:
        opened = _graphs.open(asked)
        path = find_node(opened.draft.graph, asked.node)
        return _shown(opened, path[:-1] if path else asked.inside, made=list(path[-1:]))


@app.post("/new")
def new(asked: m.Creating) -> m.Shown:
    with _turn:
        return _shown(_graphs.create(asked.name, asked.env), ())


@app.post("/discard")
def discard(asked: Source) -> None:
    with _turn:
        _graphs.forget(asked.graph)


@app.post("/edit")
def edit(asked: m.Editing) -> m.Shown:
    def apply(opened: OpenedGraph) -> _Outcome:
        made = apply_edit(opened.draft, asked.edit, opened.catalog, root(), asked.inside)
        return opened.name, made, ""

    return _change(asked, apply)


@app.post("/save")
def save(asked: m.Saving) -> m.Shown:
    def write(opened: OpenedGraph) -> _Outcome:
        inside = asked.inside if asked.name and asked.kind == "node" else ()
        former, was_changed = opened.name, opened.draft.changed
        path = _graphs.save(opened, asked.name, asked.kind, inside)
        news = f"Saved {path.relative_to(root()).as_posix()}."
        if was_changed and opened.name != former:
            news += f" '{former}' keeps its draft, until you discard it."
        return opened.name, [], news

    return _change(asked, write)


def _change(asked: m.Change, action: Callable[[OpenedGraph], _Outcome]) -> m.Shown:
    """Applied at most once, and only to the revision that it was made on."""

    def checked() -> _Outcome:
        opened = _graphs.open(asked)
        if opened.read_only:
            raise InputError("This is the graph as it was played, so it cannot be changed.")
        if asked.revision != opened.draft.revision:
            raise InputError(_STALE)
        outcome = action(opened)
        _graphs.keep(opened.name)
        return outcome

    with _turn:
        try:
            name, made, news = _changes.do(asked.id, checked)
        except InputError as error:
            return _shown(_graphs.open(asked), asked.inside, refusal=str(error))
        return _shown(_graphs.open(Source(graph=name)), asked.inside, made=made, news=news)


def _shown(opened: OpenedGraph, inside: Inside, **outcome: Any) -> m.Shown:
    draft = opened.draft
    return m.Shown(
        graph=opened.name,
        revision=draft.revision,
        read_only=opened.read_only,
        has_file=draft.has_file,
        changed=draft.changed,
        outdated=draft.outdated,
        warning=_graphs.warning(opened),
        can_undo=draft.can_undo,
        can_redo=draft.can_redo,
        level=view_of(draft, opened.catalog, _still_there(opened, inside)),
        **outcome,
    )


def _still_there(opened: OpenedGraph, inside: Inside) -> Inside:
    """Undo may take away the composite that is open."""
    for depth in range(len(inside), 0, -1):
        with suppress(InputError):
            level_in(opened.draft.data, inside[:depth])
            return inside[:depth]
    return ()


@app.post("/copy")
def copy(asked: m.Copying) -> str:
    with _turn:
        opened = _graphs.open(asked)
        data = level_in(opened.draft.data, asked.inside)
        shown = view_of(opened.draft, opened.catalog, asked.inside).positions
        return selections.copied(data, asked.nodes, shown)


@app.post("/palette")
def items(asked: Source) -> list[palette.Item]:
    with _turn:
        return palette.items(_graphs.open(asked).catalog, root())


@app.post("/offers")
def offers(asked: m.LooseWire) -> list[palette.Item]:
    with _turn:
        opened = _graphs.open(asked)
        level = read_level(opened.draft.graph, opened.catalog, _still_there(opened, asked.inside))
        return palette.offers(level, asked.end, asked.from_output, opened.catalog, root())


@app.post("/source")
def read_source(asked: m.SourceText) -> m.SourceText:
    with _turn:
        return _sources.read(_graphs.open(asked), asked)


@app.post("/source/save")
def write_source(asked: m.SourceText) -> m.SourceText:
    with _turn:
        _sources.write(_graphs.open(asked), asked)
    return read_source(asked)


@app.post("/play")
def play(command: playing.Command) -> dict[str, Any]:
    graph = None
    if command.command in ("play", "step"):
        with _turn:
            graph = _graphs.open(Source(graph=command.graph)).playable()
    _player.obey(command, graph)
    return run_status(Source())


@app.post("/status")
def run_status(shown: Source) -> dict[str, Any]:
    state = playing.status()
    if shown.graph and state["metrics"]:
        with _turn:
            graph = _graphs.open(shown).playable()
        if _player.is_outdated(state, graph):
            state["warnings"].insert(0, _EDITED)
    return {**state, "described": playing.described(state)}


@app.post("/episodes")
def episode_form(shown: Source) -> env_panel.EpisodeForm:
    with _turn:
        graph = _graphs.open(shown).playable()
    return env_panel.open_form(graph)


@app.post("/episodes/choose")
def choose_episode(change: env_panel.FormChange) -> env_panel.EpisodeForm:
    return env_panel.change_form(change)


@app.post("/moment")
def moment(asked: m.Watching) -> Moment:
    with _turn:
        opened = _graphs.open(asked)
        inside = _still_there(opened, asked.inside)
        level = read_level(opened.draft.graph, opened.catalog, inside)
    return moment_of(stored(asked.run), level, inside, asked.firing, asked.step, asked.failed)


@app.get("/picture")
def picture(execution: str, path: str) -> Response:
    file = stored(execution).asset(path)
    if file is None:
        raise HTTPException(404, "There is no such picture.")
    headers = {"x-content-type-options": "nosniff"}
    return Response(file.read_bytes(), headers=headers, media_type=MEDIA_TYPES[file.suffix])
