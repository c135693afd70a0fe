"""The API's handle on the process that holds the nodesets and the run."""

from __future__ import annotations

import asyncio
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..hosting.channel import Channel, ChannelClosedError
from ..hosting.codec import Codec
from ..hosting.process import Child, fixed_hash_seed, module_command
from .protocol import NotFoundError, ProcessLostError

_SHUTDOWN_S = 5.0


class StudioProcess(Child):
    """`hear(name, value)` gets what the process tells, and "death"; always on the event loop."""

    def __init__(self, log: Path, hear: Callable[[str, Any], None]) -> None:
        self._hear, self._loop = hear, asyncio.get_running_loop()
        self._dismissed = False
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            log.touch()
        except OSError as error:
            raise InputError(f"{log} cannot be written: {error.strerror}. Use --out.") from None
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        ours, theirs = _connected_pair()
        with theirs:
            command = module_command(f"{__package__}.worker", theirs.fileno(), self._scratch.name)
            title = "The process that holds the nodesets"
            super().__init__(title, command, log, fixed_hash_seed(), [theirs.fileno()])
        self._channel = Channel(ours, self, Codec())

    async def ask(self, name: str, *arguments: Any) -> Any:
        try:
            # Sending can block, if a node keeps the other interpreter to itself.
            reply = await asyncio.to_thread(self._channel.request, name, *arguments)
            with self.watched():
                return await asyncio.wrap_future(reply)
        except ChannelClosedError:
            raise ProcessLostError(self._cause_of_loss()) from None
        except InputError as error:
            if type(error).__name__ == NotFoundError.__name__:
                raise NotFoundError(str(error)) from None
            raise

    def tell(self, name: str, *arguments: Any) -> None:
        self._channel.notify(name, *arguments)

    async def close(self, patience_s: float = _SHUTDOWN_S) -> None:
        """Let the nodesets shut down for so long, and end the process."""
        self._dismissed = True
        try:
            with suppress(TimeoutError, ProcessLostError):
                await asyncio.wait_for(self.ask("close"), patience_s)
        finally:
            await asyncio.to_thread(self.end)
            self._channel.close()
            self._scratch.cleanup()

    def on_told(self, name: str, value: Any) -> None:
        with suppress(RuntimeError):  # The loop may have ended first.
            self._loop.call_soon_threadsafe(self._pass_on, name, value)

    def _pass_on(self, name: str, value: Any) -> None:
        if not self._dismissed:
            self._hear(name, value)

    def disconnected(self) -> None:
        if not self._dismissed:
            death = (self._cause_of_loss(), self.output_tail())
            self.end()
            self._scratch.cleanup()
            self._hear("death", death)

    def _cause_of_loss(self) -> str:
        if self._dismissed:
            return f"{self.title} was ended by a reset."
        return f"{self.obituary()}. Its output is in {self.log}."


def _connected_pair() -> tuple[socket.socket, socket.socket]:
    """As socketpair, but over TCP, which a Channel needs."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        while True:
            theirs, peer = listener.accept()
            if peer == ours.getsockname():
                return ours, theirs
            theirs.close()
