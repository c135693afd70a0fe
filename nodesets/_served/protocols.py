"""Talking to openpi's and vla-eval's servers: msgpack over a websocket, one reply a request."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgpack
import numpy as np
from PIL import Image
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode

from agentcanvas_flows.nodes import AgentCanvasError, InputError

MAX_REPLY_BYTES = 16 * 2**20
_MAX_ERROR_CHARACTERS = 2000
_NUMBERS = "biuf"
# At the level DEBUG, websockets would log each header, and so the key.
_SOCKET_LOGGER = logging.getLogger(f"{__name__}.socket")
_SOCKET_LOGGER.setLevel(logging.WARNING)


class ServerError(AgentCanvasError):
    """A server gave no usable reply. The episode fails, and a resume plays it again."""


def addresses_in(text: str) -> list[str]:
    """Return the addresses of a list with commas. Raise InputError for a wrong one."""
    addresses = [part.strip() for part in text.split(",")]
    for address in addresses:
        if "@" in address or "?" in address:
            raise InputError(
                "A policy server's address is stored with the run, so it may hold no password "
                f"and no query. Put a key in the variable {OpenPi.key_variable}."
            )
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0:
                continue
        raise InputError(
            f"'{address}' is no policy server's address. Write ws://HOST:PORT or wss://HOST:PORT, "
            "with commas between several."
        )
    return addresses


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Follow no redirect, which would take the key and the run to another server."""
        return exc


class Session:
    """One connection, for one episode. After any failure it is closed, so no reply comes late."""

    name: ClassVar[str]
    key_variable: ClassVar[str] = ""
    _socket: ClientConnection

    def __init__(self, address: str, timeout_s: float) -> None:
        self.address, self._timeout_s = address, timeout_s
        self.metadata: dict[str, Any] = {}
        self.has_failed = False

    async def open(self) -> None:
        """Connect, and learn the server's metadata."""
        key = self._key()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self.key_variable} holds a character that no key has.")
        async with self._guarded():
            self._socket = await _Connect(
                self.address,
                additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                proxy=None if _is_this_machine(urlsplit(self.address).hostname or "") else True,
                compression=None,
                max_size=MAX_REPLY_BYTES,
                # Inference blocks the whole server, which then answers no ping.
                ping_interval=None,
                open_timeout=None,
                close_timeout=1,
                logger=_SOCKET_LOGGER,
            )
            self.metadata = self._as_json(await self._greet())

    async def begin(self, task: Mapping[str, Any]) -> None:
        """Tell the server that an episode begins."""

    async def ask(self, request: Mapping[str, Any]) -> np.ndarray:
        """Return the server's actions for one observation."""
        async with self._guarded():
            reply = await self._exchange(request)
            actions = reply.get("actions", reply.get("action"))
            if actions is None:
                raise ValueError(f"it has no 'actions', only {list(reply)}")
            actions = np.array(actions)
            if actions.dtype.kind not in _NUMBERS or not actions.size:
                raise ValueError("its 'actions' hold no numbers")
            return actions

    async def close(self) -> None:
        if hasattr(self, "_socket"):
            await self._socket.close()

    async def _greet(self) -> dict[str, Any]:
        raise NotImplementedError

    async def _exchange(self, request: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _encode_numpy(self, value: np.ndarray | np.generic) -> Any:
        raise NotImplementedError

    def _encode(self, value: Any) -> Any:
        if isinstance(value, Image.Image):
            value = np.asarray(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_numpy(value) if value.dtype.kind in _NUMBERS else value.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        raise InputError(
            f"An observation holds a {type(value).__name__}, which cannot be sent to a policy "
            "server. Leave its entry out of the setting agent.send."
        )

    async def _send(self, message: Mapping[str, Any]) -> None:
        await self._socket.send(msgpack.packb(message, default=self._encode))

    async def _receive(self) -> dict[str, Any]:
        frame = await self._socket.recv()
        if isinstance(frame, str):
            raise self._reported(frame)
        reply = msgpack.unpackb(frame, object_hook=_decode)
        if not isinstance(reply, dict):
            raise ValueError(f"it is a {type(reply).__name__}, and no map")
        return reply

    @asynccontextmanager
    async def _guarded(self) -> AsyncIterator[None]:
        """Give the block its deadline, and word whatever goes wrong in it."""
        try:
            async with asyncio.timeout(self._timeout_s):
                yield
        except BaseException as error:
            self.has_failed = True
            if hasattr(self, "_socket"):
                self._socket.transport.abort()
            if (cause := self._cause(error)) is None:
                raise
            raise self._error(cause) from None

    def _cause(self, error: BaseException) -> str | None:
        if isinstance(error, TimeoutError):
            fix = "If it is only slow, raise the setting agent.timeout_s."
            return f"did not answer within {self._timeout_s:g} s. {fix}"
        if isinstance(error, ConnectionClosed):
            if (
                error.sent
                and error.sent.code == CloseCode.MESSAGE_TOO_BIG
                and not error.rcvd_then_sent
            ):
                return f"sent a reply over the limit of {MAX_REPLY_BYTES // 2**20} MB."
            return f"closed the connection ({error})."
        # A SOCKS proxy without its library gives an ImportError.
        if isinstance(error, OSError | WebSocketException | ImportError):
            is_refused = self.key_variable and (
                "HTTP 401" in str(error) or "HTTP 403" in str(error)
            )
            fix = f"Put its key in {self.key_variable}." if is_refused else "Is it running there?"
            return f"cannot be reached: {error}. {fix}"
        if isinstance(error, ValueError | TypeError | KeyError | RecursionError):
            return f"sent a reply that cannot be used: {str(error)[:300] or type(error).__name__}."
        return None

    def _reported(self, text: str) -> ServerError:
        return self._error(f"failed: {self._masked(text).strip()[-_MAX_ERROR_CHARACTERS:]}")

    def _error(self, cause: str) -> ServerError:
        return ServerError(self._masked(f"The {self.name} server at {self.address} {cause}"))

    def _key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    def _masked(self, text: str) -> str:
        """Return a server's text without the key, even one too short to be recognised as such."""
        return text.replace(key, "***") if (key := self._key()) else text

    def _as_json(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, dict):
            return {self._masked(str(key)): self._as_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._as_json(item) for item in value]
        # As text, a NaN equals itself.
        is_plain = value is None or (isinstance(value, int | float) and abs(value) < np.inf)
        return value if is_plain else self._masked(str(value))


def _decode(found: dict[Any, Any]) -> Any:
    """Return the array that a map stands for. Only numbers and text are built, never objects."""
    fields = {
        key.decode("latin-1") if isinstance(key, bytes) else key: v for key, v in found.items()
    }
    if "__ndarray__" not in fields and "__npgeneric__" not in fields:
        return found
    dtype = np.dtype(str(fields["dtype"]))
    if dtype.kind not in _NUMBERS + "SU":
        raise ValueError(f"it has an array of the type {dtype}")
    if "__npgeneric__" in fields:
        return fields["data"]
    return np.frombuffer(fields["data"], dtype).reshape(fields["shape"])


class OpenPi(Session):
    name, key_variable = "openpi", "OPENPI_API_KEY"

    async def _greet(self) -> dict[str, Any]:
        try:
            return await self._receive()
        except asyncio.CancelledError:
            self._is_silent = True
            raise

    def _cause(self, error: BaseException) -> str | None:
        cause = super()._cause(error)
        is_silent = cause and hasattr(self, "_is_silent")
        return f"{cause} It sent no metadata: is it vla-eval's server?" if is_silent else cause

    async def _exchange(self, request: Mapping[str, Any]) -> dict[str, Any]:
        # Replies have no number, so one that nobody asked for would be taken for the next.
        # The env has held up the event loop, which takes two turns to read what came meanwhile.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await self._receive()
                raise ValueError("it answers no request")
        await self._send(request)
        return await self._receive()

    def _encode_numpy(self, value: np.ndarray | np.generic) -> Any:
        # With text for keys, the policy would get a dict.
        if isinstance(value, np.generic):
            return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
        return {key.encode(): field for key, field in _array_fields(value).items()}


class VlaEval(Session):
    name = "vla-eval"
    _seq = 0

    async def begin(self, task: Mapping[str, Any]) -> None:
        async with self._guarded():
            await self._tell("episode_start", {"task": task})

    async def close(self) -> None:
        # Beyond its hello, it has begun an episode.
        if self._seq > 1 and not self.has_failed:
            with suppress(ServerError):
                async with self._guarded():
                    await self._tell("episode_end", {})
        await super().close()

    async def _greet(self) -> dict[str, Any]:
        await self._tell("hello", {"protocol_version": 1})
        hello = await self._answer("hello")
        if (version := hello.get("protocol_version", 1)) != 1:
            raise ValueError(f"it speaks version {version} of the protocol, and we speak 1")
        return hello

    async def _exchange(self, request: Mapping[str, Any]) -> dict[str, Any]:
        await self._tell("observation", request)
        return await self._answer("action")

    async def _tell(self, kind: str, payload: Mapping[str, Any]) -> None:
        self._seq += 1
        await self._send(
            {"type": kind, "payload": payload, "seq": self._seq, "timestamp": time.time()}
        )

    async def _answer(self, kind: str) -> dict[str, Any]:
        reply = await self._receive()
        payload = reply.get("payload")
        if not isinstance(payload, dict):
            raise ValueError("it has no payload. Is this openpi's server?")
        # That of episode_start comes here too, ahead of the first action.
        if reply.get("type") == "error":
            raise self._reported(str(payload.get("error", payload)))
        if (got := (reply.get("type"), reply.get("seq"))) != (kind, self._seq):
            raise ValueError(f"it is {got[0]} number {got[1]}, not {kind} number {self._seq}")
        return payload

    def _encode_numpy(self, value: np.ndarray | np.generic) -> Any:
        return value.item() if isinstance(value, np.generic) else _array_fields(value)


def _array_fields(array: np.ndarray) -> dict[str, Any]:
    return {
        "__ndarray__": True,
        "data": array.tobytes(),
        "dtype": array.dtype.str,
        "shape": array.shape,
    }


PROTOCOLS: dict[str, type[Session]] = {kind.name: kind for kind in (OpenPi, VlaEval)}
