"""Recent error envelopes, and the WebSocket that carries the interactive run's events."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from ..studio.protocol import frame
from .dependencies import TheStudio

router = APIRouter()

_BACKLOG_FRAMES = 1000
_BACKLOG_CHARACTERS = 32 * 2**20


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
async def errors(studio: TheStudio) -> dict[str, Any]:
    return {"events": [item.model_dump(mode="json") for item in studio.errors]}


@router.delete("/api/errors")
async def clear_errors(studio: TheStudio) -> dict[str, Any]:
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
