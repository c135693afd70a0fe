"""Who may talk to the API, the dashboard and Prefect, each of which can run code."""

from __future__ import annotations

import hmac

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..files import MAX_JSON_BYTES
from ..network import host_of, is_loopback

_COOKIE = "agentcanvas_token"
_TOO_LARGE = f"The body is over the limit of {MAX_JSON_BYTES // 2**20} MB."


class Guard:
    """With a token, that is needed. Without one, only this machine's own names are served."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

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
        if self._matches(bearer) or self._matches(request.cookies.get(_COOKIE, "")):
            return None
        if not self._matches(request.query_params.get("token", "")):
            return _refusal(401, "Send `Authorization: Bearer TOKEN`, or open /?token=TOKEN once.")
        if request.scope.get("method") != "GET":
            return None
        # Into a cookie, so that an address which is shared does not hold it.
        onward = RedirectResponse(request.url.remove_query_params("token"))
        onward.set_cookie(_COOKIE, self._token, httponly=True, samesite="lax")
        return onward

    def _matches(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


def _limited(receive: Receive) -> Receive:
    """A body that is sent in chunks states no length."""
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
    """Another site must not lay its own page over ours and borrow the user's clicks."""

    async def marking(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), (b"x-frame-options", b"SAMEORIGIN")]
        await send(message)

    return marking
