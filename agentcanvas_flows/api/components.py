"""The catalogue of nodesets, loading them, and validating a graph against them."""

from __future__ import annotations

from typing import Any, Literal

from fastapi import APIRouter

from .dependencies import TheStudio

router = APIRouter(prefix="/api")


@router.get("/components/nodesets")
async def nodesets(studio: TheStudio) -> Any:
    return await studio.ask("nodesets")


@router.post("/components/nodesets/{name}/load")
async def load(name: str, studio: TheStudio, mode: Literal["local", "server"] | None = None) -> Any:
    return await studio.change("load", name, mode)


@router.post("/components/nodesets/{name}/unload")
async def unload(name: str, studio: TheStudio) -> Any:
    return await studio.change("unload", name)


@router.post("/graphs/validate")
async def validate(body: dict[str, Any], studio: TheStudio, ensure: bool = False) -> Any:
    graph = body["graph"] if "graph" in body and "nodes" not in body else body
    # Ports are known without loading, so a run in progress need not refuse the request.
    if ensure and not studio.busy:
        await studio.change("ensure", graph)
    return await studio.ask("validate", graph)
