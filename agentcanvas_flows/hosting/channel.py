"""Calls in both directions over one socket, and the state containers that are used through it."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import itertools
import json
import os
import socket
import struct
import threading
import traceback
from concurrent.futures import Future, InvalidStateError
from typing import Any, Hashable, Iterator

import numpy as np

from ..errors import (
    ActionRejectedError,
    AgentCanvasError,
    InputError,
    ModelCallError,
    StopExecution,
)
from ..nodes.importing import place_in_workspace
from .codec import Codec

_LENGTH = struct.Struct("!Q")
# Smaller buffers travel with the outline, to save system calls.
_INLINE_BYTES = 32 * 1024
_KEPT_CLASSES = (
    *(StopExecution, ModelCallError, ActionRejectedError),
    *(InputError, AgentCanvasError, KeyError),
)
_OPERATIONS = ("read", "write", "evict", "_replace")
_IMMUTABLE = (type(None), bool, int, float, str, bytes)


class ChannelClosedError(AgentCanvasError):
    """The other process has gone."""


class Channel:
    """A request `name` is answered by the handler's `on_<name>`.

    A coroutine runs on the event loop. A plain method runs on the reader's thread, so that it is
    answered even while a node blocks the loop.
    """

    def __init__(self, connection: socket.socket, handler: Any, codec: Codec) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.closed = False
        self.bytes_moved = 0
        self._socket, self._handler, self._codec = connection, handler, codec
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._awaited: dict[int, Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._sending, self._pid = threading.Lock(), os.getpid()
        threading.Thread(target=self._read_all, daemon=True).start()

    def request(self, name: str, *arguments: Any) -> Future[Any]:
        number = next(self._numbers)
        reply = self._awaited[number] = Future()
        try:
            if self.closed:
                raise ChannelClosedError("The connection is closed.")
            self._send(number, name, arguments)
        except BaseException:
            self._awaited.pop(number, None)
            raise
        return reply

    def notify(self, name: str, *arguments: Any) -> None:
        """Send a request that needs no answer. If the peer has gone, the next request says so."""
        with contextlib.suppress(ChannelClosedError):
            self._send(0, name, arguments)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, number: int, name: str, value: Any) -> None:
        if os.getpid() != self._pid:
            raise AgentCanvasError("A forked child cannot use its parent's connection to a host.")
        outline, buffers = self._codec.encode(value)
        sizes = [len(buffer) for buffer in buffers]
        text = json.dumps([number, name, sizes, outline]).encode()
        small = [buffer for buffer in buffers if len(buffer) < _INLINE_BYTES]
        try:
            with self._sending:
                self._socket.sendall(b"".join([_LENGTH.pack(len(text)), text, *small]))
                for buffer in buffers:
                    if len(buffer) >= _INLINE_BYTES:
                        self._socket.sendall(buffer)
        except OSError:
            raise ChannelClosedError("The connection is closed.") from None
        self.bytes_moved += len(text) + sum(sizes)

    @contextlib.contextmanager
    def answering_here(self) -> Iterator[None]:
        """Answer on the running event loop in the block, since the usual one may be blocked."""
        usual, self._loop = self._loop, asyncio.get_running_loop()
        try:
            yield
        finally:
            self._loop = usual

    def _read_all(self) -> None:
        try:
            with self._socket, self._socket.makefile("rb", _INLINE_BYTES) as stream:
                while True:
                    self._dispatch(*self._receive(stream))
        except (OSError, EOFError):
            pass
        finally:
            self.closed = True
            for reply in list(self._awaited.values()):
                _settle(reply, ChannelClosedError("The connection is closed."), failed=True)
            with contextlib.suppress(RuntimeError):  # The loop may have ended first.
                self._loop.call_soon_threadsafe(self._hang_up)

    def _hang_up(self) -> None:
        for task in self._answering:
            task.cancel()
        self._handler.disconnected()

    def _receive(self, stream: Any) -> tuple[int, str, Any, list[Any]]:
        (length,) = _LENGTH.unpack(_filled(stream, bytearray(_LENGTH.size)))
        number, name, sizes, outline = json.loads(_filled(stream, bytearray(length)))
        buffers = [np.empty(size, np.uint8) for size in sizes]
        for buffer in sorted(buffers, key=lambda buffer: len(buffer) >= _INLINE_BYTES):
            _filled(stream, buffer)
        self.bytes_moved += length + sum(sizes)
        return number, name, outline, buffers

    def _dispatch(self, number: int, name: str, outline: Any, buffers: list[Any]) -> None:
        is_reply = name in ("=", "!")
        try:
            value = self._codec.decode(outline, buffers)
            if is_reply:
                failed = name == "!"
                _settle(self._awaited.pop(number), rebuilt(value) if failed else value, failed)
                return
            method = getattr(self._handler, f"on_{name}")
            if inspect.iscoroutinefunction(method):
                self._loop.call_soon_threadsafe(self._start_answer, number, method, value)
                return
            answer = method(*value)
            if number:
                self._send(number, "=", answer)
        except Exception as error:  # noqa: BLE001 - it belongs to whoever asked
            if is_reply:
                _settle(self._awaited.pop(number), error, failed=True)
            else:
                self._refuse(number, error)

    def _start_answer(self, number: int, method: Any, arguments: Any) -> None:
        task = self._loop.create_task(self._answer(number, method, arguments))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, number: int, method: Any, arguments: Any) -> None:
        try:
            self._send(number, "=", await method(*arguments))
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001 - as above
            self._refuse(number, error)

    def _refuse(self, number: int, error: BaseException) -> None:
        if number:
            with contextlib.suppress(ChannelClosedError):
                self._send(number, "!", portable(error))


def operate(container: Any, operation: str, arguments: tuple[Any, ...]) -> Any:
    """Carry out a RemoteContainer's request on the container itself."""
    if operation not in _OPERATIONS:
        raise ValueError(f"a container has no operation {operation!r}")
    answer = getattr(container, operation)(*arguments)
    if operation == "write":
        # Whether the state is now that very object, which its writer may go on changing.
        name, data, key = arguments
        return container.read(name, key) is data
    return answer


class RemoteContainer:
    """A state container at the other end of a channel.

    In one process, changing what `read` gave changes the state. `flush` does that here.
    """

    def __init__(self, channel: Channel, container_id: str, label: str = "") -> None:
        self.id, self.label = container_id, label
        self._channel = channel
        self._lent: dict[tuple[str, Hashable], Any] = {}

    def read(self, name: str, key: Hashable = None) -> Any:
        if (name, key) in self._lent:
            return self._lent[name, key]
        value = self._ask("read", name, key)
        if type(value) not in _IMMUTABLE:
            self._lent[name, key] = value
        return value

    def write(self, name: str, data: Any, key: Hashable = None) -> None:
        if (name, key) in self._lent:
            self._replace(name, self._lent.pop((name, key)), key)
        if self._ask("write", name, data, key) and type(data) not in _IMMUTABLE:
            self._lent[name, key] = data

    def evict(self, key: Hashable) -> None:
        self.flush()
        self._ask("evict", key)

    def flush(self) -> None:
        lent, self._lent = self._lent, {}
        for (name, key), value in lent.items():
            self._replace(name, value, key)

    def _replace(self, name: str, value: Any, key: Hashable = None) -> None:
        self._lent.pop((name, key), None)
        self._ask("_replace", name, value, key)

    def _ask(self, operation: str, *arguments: Any) -> Any:
        return self._channel.request("container", self.id, operation, arguments).result()


def _filled(stream: Any, buffer: Any) -> Any:
    if len(buffer) and stream.readinto(buffer) < len(buffer):
        raise EOFError
    return buffer


def _settle(reply: Future[Any], value: Any, failed: bool) -> None:
    with contextlib.suppress(InvalidStateError):  # Its caller was cancelled.
        (reply.set_exception if failed else reply.set_result)(value)


def portable(error: BaseException) -> list[str]:
    """Return an exception as text: the class that catches it, its own, message, trace and place."""
    kept = next((kind.__name__ for kind in _KEPT_CLASSES if isinstance(error, kind)), "")
    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return [kept, type(error).__name__, str(error), trace, place_in_workspace(error)]


def rebuilt(parts: list[str]) -> Exception:
    """Return an exception that is caught and worded like the one in the other process."""
    kept, name, message, trace, *place = parts
    base = next((kind for kind in _KEPT_CLASSES if kind.__name__ == kept), Exception)
    error = type(name, (base,), {"__str__": lambda _: message})(message)
    error.__notes__ = [f"In the other process:\n{trace}"]
    error._remote_place = "".join(place)
    return error
