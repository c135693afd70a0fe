"""The panels of the loaded envs."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, JsonValue

from ..studio.worker import Worker
from .dependencies import TheStudio

router = APIRouter(prefix="/api/env-panels")

# An action with any other side effect would move the env under a run.
_RUN_CONTROLS = ("run_pause", "run_resume", "run_step", "run_stop")


class FieldChange(BaseModel):
    value: Any


class Action(BaseModel):
    params: dict[str, JsonValue] = {}


@router.get("")
async def panels(studio: TheStudio) -> Any:
    if not studio.busy:
        await studio.ask(Worker.on_revive)
    return await studio.ask(Worker.on_panels)


@router.get("/{name}/state")
async def state(name: str, studio: TheStudio) -> Any:
    return await studio.ask(Worker.on_panel_state, name)


@router.get("/{name}/options/{field}")
async def options(name: str, field: str, studio: TheStudio) -> Any:
    return await studio.ask(Worker.on_panel_options, name, field)


@router.post("/{name}/field/{field}")
async def set_field(name: str, field: str, body: FieldChange, studio: TheStudio) -> Any:
    return await studio.change(Worker.on_set_field, name, field, body.value)


@router.post("/{name}/action/{action}")
async def act(name: str, action: str, studio: TheStudio, body: Action | None = None) -> Any:
    loaded = await studio.ask(Worker.on_panels)
    declared = (a for p in loaded if p["name"] == name for a in p["actions"])
    harmless = any(a["name"] == action and a["side_effect"] in _RUN_CONTROLS for a in declared)
    send = studio.ask if harmless else studio.change
    return await send(Worker.on_act, name, action, body.params if body else {})
