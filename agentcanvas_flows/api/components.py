"""The catalogue of nodesets, loading them, and validating a graph against them."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter

from ..studio.protocol import Mode
from ..studio.worker import Worker
from .dependencies import TheStudio

router = APIRouter(prefix="/api")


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
async def validate(body: dict[str, Any], studio: TheStudio, ensure: bool = False) -> Any:
    graph = body["graph"] if "graph" in body and "nodes" not in body else body
    # Ports are known without loading, so a run in progress need not refuse the request.
    if ensure and not studio.busy:
        await studio.change(Worker.on_ensure, graph)
    return await studio.ask(Worker.on_validate, graph)
