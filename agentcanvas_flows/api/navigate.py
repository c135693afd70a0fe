"""The interactive run: starting it, and its controls."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fastapi import APIRouter

from ..studio.protocol import RunRequest, Unit
from ..studio.worker import Worker
from .dependencies import TheSettings, TheStudio

router = APIRouter(prefix="/api/navigate")


def _vetted(body: RunRequest, settings: TheSettings) -> RunRequest:
    return replace(body, trusted=settings.allow_hooks)


@router.post("/prepare")
async def prepare(body: RunRequest, settings: TheSettings, studio: TheStudio) -> dict[str, Any]:
    return {"ok": True, "env": await studio.change(Worker.on_prepare, _vetted(body, settings))}


@router.post("/run")
async def run(body: RunRequest, settings: TheSettings, studio: TheStudio) -> dict[str, Any]:
    return {
        "ok": True,
        "execution_id": await studio.change(Worker.on_start, _vetted(body, settings)),
    }


@router.post("/run/pause")
async def pause(studio: TheStudio) -> dict[str, bool]:
    await studio.control("pause")
    return {"ok": True}


@router.post("/run/resume")
async def resume(studio: TheStudio) -> dict[str, bool]:
    await studio.control("resume")
    return {"ok": True}


@router.post("/run/step")
async def step(studio: TheStudio, unit: Unit = "iteration") -> dict[str, bool]:
    await studio.control("step", unit)
    return {"ok": True}


@router.post("/run/stop")
async def stop(studio: TheStudio) -> dict[str, bool]:
    await studio.control("stop")
    return {"ok": True}


@router.post("/run/reset")
async def reset(studio: TheStudio) -> dict[str, bool]:
    await studio.reset()
    return {"ok": True}


@router.get("/run/status")
async def status(studio: TheStudio) -> dict[str, Any]:
    return dict(await studio.status())


@router.get("/run/checkpoints")
async def checkpoints(studio: TheStudio) -> dict[str, Any]:
    return {"steps": (await studio.status())["checkpoints"]}


@router.post("/run/restore/{step}")
async def restore(step: int, studio: TheStudio) -> dict[str, Any]:
    await studio.restore(step)
    return {"ok": True, "restored_to": step}
