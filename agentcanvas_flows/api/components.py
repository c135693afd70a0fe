"""The nodesets: listing and loading them, their panels and their source, and validating graphs."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, JsonValue

from ..editing.sources import (
    NodeSource,
    Segment,
    SourceSyntaxError,
    read_slice,
    search_source,
    write_slice,
)
from ..errors import suggest
from ..studio.protocol import Mode
from ..studio.worker import Worker
from .dependencies import TheSettings, TheStudio

router = APIRouter(prefix="/api")
# A panel's action with any other side effect would move the env under a run.
_RUN_CONTROLS = ("run_pause", "run_resume", "run_step", "run_stop")


@router.get("/components/nodesets")
async def nodesets(studio: TheStudio) -> Any:
    return await studio.ask(Worker.on_nodesets)


@router.post("/components/nodesets/{name}/load")
async def load(name: str, studio: TheStudio, mode: Mode | None = None) -> Any:
    return await studio.change(Worker.on_load, name, mode)


@router.post("/components/nodesets/{name}/unload")
async def unload(name: str, studio: TheStudio) -> Any:
    return {"ok": True, "name": name, "tools_removed": await studio.change(Worker.on_unload, name)}


@router.post("/graphs/validate")
async def validate(body: dict[str, JsonValue], studio: TheStudio, ensure: bool = False) -> Any:
    graph = body["graph"] if "graph" in body and "nodes" not in body else body
    # Ports are known without loading, so a run in progress need not refuse the request.
    if ensure and not studio.busy:
        await studio.change(Worker.on_ensure, graph)
    return await studio.ask(Worker.on_validate, graph)


class FieldChange(BaseModel):
    value: Any


class Action(BaseModel):
    params: dict[str, JsonValue] = {}


@router.get("/env-panels")
async def panels(studio: TheStudio) -> Any:
    if not studio.busy:
        await studio.ask(Worker.on_revive, "")
    return await studio.ask(Worker.on_panels)


@router.get("/env-panels/{name}/state")
async def state(name: str, studio: TheStudio) -> Any:
    return await studio.ask(Worker.on_panel_state, name)


@router.get("/env-panels/{name}/options/{field}")
async def options(name: str, field: str, studio: TheStudio) -> Any:
    return await studio.ask(Worker.on_panel_options, name, field)


@router.post("/env-panels/{name}/field/{field}")
async def set_field(name: str, field: str, body: FieldChange, studio: TheStudio) -> Any:
    return await studio.change(Worker.on_set_field, name, field, body.value)


@router.post("/env-panels/{name}/action/{action}")
async def act(name: str, action: str, studio: TheStudio, body: Action | None = None) -> Any:
    loaded = await studio.ask(Worker.on_panels)
    declared = (a for p in loaded if p["name"] == name for a in p["actions"])
    harmless = any(a["name"] == action and a["side_effect"] in _RUN_CONTROLS for a in declared)
    send = studio.ask if harmless else studio.change
    return await send(Worker.on_act, name, action, body.params if body else {})


class SourceEdit(BaseModel):
    file: str
    node_type: str
    base_mtime_ns: int
    segments: list[Segment]


@router.get("/components/nodesets/{name}/source/scoped")
async def read_source(
    name: str, node_type: str, studio: TheStudio, settings: TheSettings
) -> dict[str, bool | int | str | list[Segment] | None]:
    nodeset, source = await _find(studio, settings, name, node_type)
    found = read_slice(source.file, source.definition)
    return {
        **{key: nodeset[key] for key in ("name", "mode", "requires_server", "loaded")},
        "node_type": node_type,
        "file": source.name,
        "mtime_ns": found.mtime_ns,
        "segments": found.segments,
    }


@router.put("/components/nodesets/{name}/source/scoped")
async def write_source(
    name: str, edit: SourceEdit, studio: TheStudio, settings: TheSettings
) -> dict[str, bool | int | str | list[Segment] | None]:
    nodeset, source = await _find(studio, settings, name, edit.node_type)
    file = source.editable(edit.file)
    try:
        await asyncio.to_thread(write_slice, file, edit.base_mtime_ns, edit.segments)
    except SourceSyntaxError as error:
        place = {"line": error.line, "offset": error.offset}
        raise HTTPException(400, {"error": "syntax", "msg": error.msg, **place}) from None
    saved, busy = read_slice(file, source.definition), studio.busy
    return {
        "ok": True,
        "mtime_ns": saved.mtime_ns,
        "mode": nodeset["mode"],
        # Hosts too are started again from the new source, unless a run still needs them.
        "stale": busy and nodeset["loaded"],
        "run_active": busy,
        "segments": saved.segments,
    }


async def _find(
    studio: TheStudio, settings: TheSettings, name: str, node_type: str
) -> tuple[dict[str, Any], NodeSource]:
    nodesets = await studio.ask(Worker.on_nodesets)
    nodeset = next((row for row in nodesets if row["name"] == name), None)
    if nodeset is None:
        hint = suggest(name, (row["name"] for row in nodesets))
        raise HTTPException(404, f"There is no nodeset '{name}'.{hint}")
    # One that fails to import lists no types, but must stay open to repair.
    if node_type not in nodeset["tools"] and not nodeset["error"]:
        hint = suggest(node_type, nodeset["tools"])
        raise HTTPException(404, f"'{name}' has no node type '{node_type}'.{hint}")
    place = Path(nodeset["file"]), nodeset["bundled"], Path(settings.workspace)
    return nodeset, await asyncio.to_thread(search_source, *place, node_type)
