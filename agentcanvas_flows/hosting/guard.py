"""Who may talk to the API, the dashboard and Prefect, each of which can run code."""

from __future__ import annotations

import hashlib
import hmac
import os
import secrets
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import InputError
from ..files import MAX_JSON_BYTES
from ..network import TOKEN_VARIABLE, host_of, is_loopback
from ..paths import prefect_home

_TOO_LARGE = f"The body is over the limit of {MAX_JSON_BYTES // 2**20} MB."
_NEEDS_TOKEN = (
    "This needs the token. Open the address that agentcanvas printed, which ends in /?token=TOKEN, "
    "or send `Authorization: Bearer TOKEN`. TOKEN is AGENTCANVAS_TOKEN if that was set, and "
    "otherwise in the file agentcanvas-token in PREFECT_HOME (~/.prefect)."
)


def token_file() -> Path:
    """Return the token's path. It is beside `up`'s note, so who finds the server finds both."""
    return prefect_home() / "agentcanvas-token"


def access_token(make: bool = True) -> str:
    """Return AGENTCANVAS_TOKEN, or else the stored token. With `make`, store one if none is."""
    if chosen := os.environ.get(TOKEN_VARIABLE):
        return chosen
    path = token_file()
    try:
        if not path.exists():
            if not make:
                return ""
            _store_new_token(path)
        with path.open(errors="replace") as file:
            found, token = os.fstat(file.fileno()), file.read().strip()
    except OSError as error:
        fix = f"Set PREFECT_HOME to another folder, or {TOKEN_VARIABLE} to a secret."
        raise InputError(f"The token cannot be kept in {path}: {error.strerror}. {fix}") from None
    fix = f"Delete it to have a new one made, or set {TOKEN_VARIABLE} to a secret."
    if found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise InputError(f"The token in {path} is open to other users. {fix}")
    if not token or not token.isascii() or not token.isprintable():
        raise InputError(f"{path} holds no token. {fix}")
    return token


def _store_new_token(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # It is owner-only from the start, and appears whole. Of two that are made at once, one stays.
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as file:
        file.write(secrets.token_hex(24))
        file.flush()
        with suppress(FileExistsError):
            os.link(file.name, path)


def with_token(address: str) -> str:
    """Return the address that lets a browser in. A secret that the user chose is not shown."""
    if os.environ.get(TOKEN_VARIABLE):
        return address
    return f"{address}/?token={quote(access_token(), safe='')}"


def token_in_shell() -> str:
    """Return a shell's word for the token, which keeps it out of the shell's history."""
    if os.environ.get(TOKEN_VARIABLE):
        return f'"${TOKEN_VARIABLE}"'
    return f'"$(cat {shlex.quote(str(token_file()))})"'


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


class Guard:
    """Refuses callers without the token or, if there is none, who name another host than ours."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        # A browser keeps cookies by host, not by port, and tunnels put many servers on one host.
        self._cookie = f"agentcanvas_{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else self._turned_away(HTTPConnection(scope))
        if answer is None:
            await self._app(scope, _limited(receive), _unframed(send))
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await answer(scope, receive, send)

    def _turned_away(self, request: HTTPConnection) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A web page can point its own name at 127.0.0.1, but cannot change the Host that is sent.
        if not self._token and not is_loopback(host_of(f"//{host}")):
            return _refusal(403, "Only localhost is served here. Use an SSH tunnel.")
        if origin is not None and origin.partition("://")[2] != host:
            return _refusal(403, "Requests from other web pages are refused.")
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_JSON_BYTES:
            return _refusal(413, _TOO_LARGE)
        return self._without_token(request) if self._token else None

    def _without_token(self, request: HTTPConnection) -> Response | None:
        bearer = request.headers.get("authorization", "").partition("Bearer ")[2]
        in_address = is_token(request.query_params.get("token", ""), self._token)
        if in_address and request.scope.get("method") == "GET" and not bearer:
            # Into a cookie, so that an address which is shared does not hold it.
            onward = RedirectResponse(request.url.remove_query_params("token"))
            onward.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
            return onward
        cookie = request.cookies.get(self._cookie, "")
        if in_address or is_token(bearer, self._token) or is_token(cookie, self._token):
            return None
        return _refusal(401, _NEEDS_TOKEN)


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


def _limited(receive: Receive) -> Receive:
    """Limit the size of a body that is sent in chunks, and so states no length."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_JSON_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return counting


def _unframed(send: Send) -> Send:
    """Forbid framing, by which another site could borrow the user's clicks."""

    async def marking(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), (b"x-frame-options", b"SAMEORIGIN")]
        await send(message)

    return marking
