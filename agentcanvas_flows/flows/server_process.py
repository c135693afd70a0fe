"""The process of a Prefect server that we start."""

from __future__ import annotations

import asyncio
import base64
import gc
import os
import random
import signal
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import HTMLResponse

from ..errors import InputError
from ..hosting.guard import Guard, is_token
from . import database
from .server import REFUSED

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUSY_PATIENCE_S = 30.0


class RetryingWhenBusy:
    """SQLite refuses a write that meets another, and Prefect then answers 503.

    Its client would sleep for 2, 4, 8, 16 and 32 s and then fail the flow. The conflict lasts for
    milliseconds, so the request is made again here.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received: list[Message] = []
        deadline, pause_s = time.monotonic() + _BUSY_PATIENCE_S, 0.01
        while await self._was_busy(scope, receive, send, received, time.monotonic() < deadline):
            await asyncio.sleep(random.uniform(0, pause_s := min(2 * pause_s, 0.5)))

    async def _was_busy(
        self, scope: Scope, receive: Receive, send: Send, received: list[Message], may_retry: bool
    ) -> bool:
        earlier, busy = list(received), False

        async def replaying() -> Message:
            if earlier:
                return earlier.pop(0)
            received.append(await receive())
            return received[-1]

        async def unless_busy(message: Message) -> None:
            nonlocal busy
            busy = busy or (may_retry and message.get("status") == 503)
            if not busy:
                await send(message)

        try:
            await self._app(dict(scope), replaying, unless_busy)
        except Exception:
            # Starlette raises an error again after it has answered for it.
            if not busy:
                raise
        return busy


class SigningIn:
    """Lets `/?token=TOKEN` open Prefect's UI, by storing the token as its login form would."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        at_root = scope["type"] == "http" and scope["path"] == "/" and self._token
        if not at_root or not is_token(Request(scope).query_params.get("token", ""), self._token):
            await self._app(scope, receive, send)
            return
        stored = base64.b64encode(self._token.encode()).decode()
        script = f'localStorage.setItem("prefect-password", "{stored}"); location.replace("/")'
        page = HTMLResponse(f"<script>{script}</script>", headers={"Cache-Control": "no-store"})
        await page(scope, receive, send)


def _migrate() -> None:
    import prefect
    from prefect.server.database import provide_database_interface
    from prefect.settings import get_current_settings
    from sqlalchemy import make_url

    def migrate() -> None:
        asyncio.run(provide_database_interface().create_db())

    secret_url = get_current_settings().server.database.connection_url
    url = make_url(secret_url.get_secret_value()) if secret_url else None
    if url is not None and url.get_backend_name() == "sqlite" and url.database:
        database.migrate_once(Path(url.database), prefect.__version__, migrate)
    else:
        migrate()


def serve(descriptor: int, kind: str) -> None:
    os.set_inheritable(descriptor, False)
    if kind == "embedded":
        # A scheduler signals all of a job's processes, but the flow still has to report its end.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Importing Prefect makes no garbage, and looking for some takes a third of the time.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    _migrate()
    # Prefect checks the secret. The guard refuses a foreign Host, and other web pages.
    api = RetryingWhenBusy(create_app(ephemeral=kind == "embedded"))
    app = Guard(SigningIn(api, os.environ.get("PREFECT_SERVER_API_AUTH_STRING", "")), token="")
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    server, listeners = uvicorn.Server(config), [socket.socket(fileno=descriptor)]
    if kind == "embedded":
        # Uvicorn would handle the signal whatever was set before.
        server.handle_exit = lambda *_: None  # type: ignore[method-assign]
    server.run(listeners)


if __name__ == "__main__":
    try:
        serve(int(sys.argv[1]), sys.argv[2])
    except InputError as error:
        print(error)
        sys.exit(REFUSED)
