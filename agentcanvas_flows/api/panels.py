"""The panels of the loaded envs."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from .dependencies import TheStudio

router = APIRouter(prefix="/api/env-panels")

# An action with any other side effect would move the env under a run.
_RUN_CONTROLS = ("run_pause", "run_resume", "run_step", "run_stop")


class FieldChange(BaseModel):
    value: Any


class Action(BaseModel):
    params: dict[str, Any] = {}


@router.get("")
async def panels(studio: TheStudio) -> Any:
    if not studio.busy:
        await studio.ask("revive")
    return await studio.ask("panels")


@router.get("/{name}/state")
async def state(name: str, studio: TheStudio) -> Any:
    return await studio.ask("panel", name, "state")


@router.get("/{name}/options/{field}")
async def options(name: str, field: str, studio: TheStudio) -> Any:
    return await studio.ask("panel", name, "options", field)


@router.post("/{name}/field/{field}")
async def set_field(name: str, field: str, body: FieldChange, studio: TheStudio) -> Any:
    return await studio.change("panel", name, "set_field", field, body.value)


@router.post("/{name}/action/{action}")
async def act(name: str, action: str, studio: TheStudio, body: Action | None = None) -> Any:
    declared = (a for p in await studio.ask("panels") if p["name"] == name for a in p["actions"])
    harmless = any(a["name"] == action and a["side_effect"] in _RUN_CONTROLS for a in declared)
    send = studio.ask if harmless else studio.change
    return await send("panel", name, "act", action, body.params if body else {})
