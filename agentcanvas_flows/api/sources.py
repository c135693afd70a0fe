"""Reading and editing a node's slice of its nodeset's source."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from ..editing.slices import Segment, SourceSyntaxError, read_slice, write_slice
from ..editing.sources import NodeSource, search_source
from ..errors import suggest
from ..studio.worker import Worker
from .dependencies import TheSettings, TheStudio

router = APIRouter(prefix="/api/components/nodesets/{name}/source")


class SourceEdit(BaseModel):
    file: str
    node_type: str
    base_mtime_ns: int
    segments: list[Segment]


@router.get("/scoped")
async def read(
    name: str, node_type: str, studio: TheStudio, settings: TheSettings
) -> dict[str, Any]:
    nodeset, source = await _find(studio, settings, name, node_type)
    found = read_slice(source.file, source.definition)
    return {
        **{key: nodeset[key] for key in ("name", "mode", "requires_server", "loaded")},
        "node_type": node_type,
        "file": source.name,
        "mtime_ns": found.mtime_ns,
        "segments": found.segments,
    }


@router.put("/scoped")
async def write(
    name: str, edit: SourceEdit, studio: TheStudio, settings: TheSettings
) -> dict[str, Any]:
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
