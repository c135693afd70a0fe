"""The interactive run: starting it, its controls, its errors, and the WebSocket of its events."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Request, WebSocket, WebSocketDisconnect

from ..runs.error_bus import ErrorEnvelope
from ..studio.protocol import DelayMs, PlayState, RunRequest, Unit, frame
from ..studio.worker import Worker
from .dependencies import TheSettings, TheStudio

router = APIRouter()

_BACKLOG_FRAMES = 1000
_BACKLOG_CHARACTERS = 32 * 2**20


async def _vetted(body: RunRequest, settings: TheSettings) -> RunRequest:
    return replace(body, trusted=settings.allow_hooks)


Vetted = Annotated[RunRequest, Depends(_vetted)]


@router.post("/api/navigate/prepare")
async def prepare(request: Vetted, studio: TheStudio) -> dict[str, bool | str | None]:
    return {"ok": True, "env": await studio.change(Worker.on_prepare, request)}


@router.post("/api/navigate/run")
async def run(request: Vetted, studio: TheStudio) -> dict[str, bool | str]:
    return {"ok": True, "execution_id": await studio.change(Worker.on_start, request)}


@router.post("/api/navigate/run/pause", name="pause")
@router.post("/api/navigate/run/resume", name="resume")
@router.post("/api/navigate/run/stop", name="stop")
async def control(request: Request, studio: TheStudio) -> dict[str, bool]:
    await studio.control(request.scope["route"].name)
    return {"ok": True}


@router.post("/api/navigate/run/step")
async def step(studio: TheStudio, unit: Unit = "iteration") -> dict[str, bool]:
    await studio.control("step", unit)
    return {"ok": True}


@router.post("/api/navigate/run/speed")
async def speed(studio: TheStudio, step_delay_ms: DelayMs) -> dict[str, bool]:
    studio.set_delay(step_delay_ms)
    return {"ok": True}


@router.post("/api/navigate/run/reset")
async def reset(studio: TheStudio) -> dict[str, bool]:
    await studio.reset()
    return {"ok": True}


@router.get("/api/navigate/run/status", response_model=None)
async def status(studio: TheStudio) -> PlayState:
    return await studio.status()


@router.get("/api/navigate/run/checkpoints")
async def checkpoints(studio: TheStudio) -> dict[str, list[int]]:
    return {"steps": (await studio.status())["checkpoints"]}


@router.post("/api/navigate/run/restore/{step}")
async def restore(step: int, studio: TheStudio) -> dict[str, bool | int]:
    await studio.restore(step)
    return {"ok": True, "restored_to": step}


class Outbox:
    """One client's unsent frames. When it falls behind, the oldest are dropped."""

    def __init__(self) -> None:
        self._texts: deque[str] = deque()
        self._size = 0
        self._filled = asyncio.Event()

    def put(self, text: str) -> None:
        while self._texts and (
            len(self._texts) >= _BACKLOG_FRAMES or self._size + len(text) > _BACKLOG_CHARACTERS
        ):
            self._size -= len(self._texts.popleft())
        self._texts.append(text)
        self._size += len(text)
        self._filled.set()

    async def get(self) -> str:
        while not self._texts:
            self._filled.clear()
            await self._filled.wait()
        self._size -= len(self._texts[0])
        return self._texts.popleft()


@router.get("/api/errors")
async def errors(studio: TheStudio) -> dict[str, list[ErrorEnvelope]]:
    return {"events": list(studio.errors)}


@router.delete("/api/errors")
async def clear_errors(studio: TheStudio) -> dict[str, int]:
    cleared = len(studio.errors)
    studio.errors.clear()
    return {"cleared": cleared}


@router.websocket("/ws")
async def events(socket: WebSocket, studio: TheStudio) -> None:
    outbox = Outbox()
    with studio.listening(outbox.put):
        await socket.accept()
        sender = asyncio.create_task(_send_all(socket, outbox))
        try:
            while (message := await socket.receive())["type"] != "websocket.disconnect":
                if _is_ping(message.get("text") or ""):
                    outbox.put(frame("pong", None, None))
        finally:
            sender.cancel()


async def _send_all(socket: WebSocket, outbox: Outbox) -> None:
    with suppress(WebSocketDisconnect, RuntimeError, OSError):  # The client has gone.
        while True:
            await socket.send_text(await outbox.get())


def _is_ping(text: str) -> bool:
    try:
        return len(text) < 1000 and bool(json.loads(text)["type"] == "ping")
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
