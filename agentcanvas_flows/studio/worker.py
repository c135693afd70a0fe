"""The studio's process. A plain `on_` method is answered even while a node blocks the loop."""

from __future__ import annotations

import asyncio
import socket
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import InputError
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..graph.storage import parse_graph
from ..hosting.channel import Channel
from ..hosting.codec import Codec
from ..hosting.process import begin_as_child
from ..nodes.loaded import SERVER_URLS
from ..paths import using_data
from ..runs.error_bus import ErrorBus, ErrorEnvelope
from ..workspace import OpenGraph, Workspace
from . import descriptions
from .loaded_nodesets import LoadedNodesets
from .play import Play, check_execution_id
from .protocol import Memory, NotFoundError, RunRequest
from .relay import Relay

_TICK_S, _SLOWEST_TICK_S = 0.05, 0.5
# Encoding shares the interpreter with the run, so it rests this many times as long as it worked.
_REST = 20


class Worker:
    _workspace: Workspace
    _loaded_nodesets: LoadedNodesets
    _out: Path

    def __init__(self, connection: socket.socket, scratch: Path) -> None:
        self.ended = asyncio.Event()
        self._scratch = scratch
        self._play: Play | None = None
        self._relay = Relay(partial(self._tell, "frames"))
        self._told: dict[str, Any] | None = None
        self._telling = threading.Lock()
        self._contexts = ExitStack()
        self._channel = Channel(connection, self, Codec())

    async def on_open(self, workspace: str, out: str, data: str | None, memory: Memory) -> None:
        self._contexts.enter_context(using_data(data))
        bus = self._contexts.enter_context(ErrorBus().bridging_logs())
        # A run has a bus of its own, which knows the node that logged.
        bus.subscribers.append(lambda item: None if self._play else self._report(item))
        self._workspace, self._out = Workspace(Path(workspace)), Path(out)
        self._loaded_nodesets = LoadedNodesets(
            self._workspace, self._scratch, memory, partial(self._tell, "memory")
        )
        threading.Thread(target=self._keep_telling, daemon=True).start()

    def on_listeners(self, any_: bool) -> None:
        self._relay.listened = any_

    def on_nodesets(self) -> Any:
        return to_plain(
            descriptions.nodesets(self._loaded_nodesets.catalog, self._loaded_nodesets.mode)
        )

    async def on_load(self, name: str, mode: str | None) -> dict[str, Any]:
        if mode and self._loaded_nodesets.mode(name) not in (None, mode):
            await self._close_play()
        loaded = await self._loaded_nodesets.load(name, mode)
        reply = {"ok": True, "name": name, "tools": list(loaded.tools)}
        if name not in SERVER_URLS:
            return reply | {"mode": "local"}
        ports = [urlsplit(SERVER_URLS[name]).port]
        return reply | {"mode": "server", "worker_count": 1, "ports": ports}

    async def on_unload(self, name: str) -> dict[str, Any]:
        if self._loaded_nodesets.mode(name):
            await self._close_play()
        return {"ok": True, "name": name, "tools_removed": await self._loaded_nodesets.unload(name)}

    def on_validate(self, graph: Any) -> Any:
        return to_plain(descriptions.validation(self._workspace, graph))

    async def on_ensure(self, graph: Any) -> None:
        types = {node.type for _, node in parse_graph(graph, "in the request").walk()}
        for entry in self._loaded_nodesets.catalog.used_by(types):
            await self._loaded_nodesets.load(entry.name, None)

    async def on_revive(self) -> None:
        if self._play is None or self._play.over:
            await self._loaded_nodesets.revive_panels()

    def on_panels(self) -> Any:
        return to_plain(descriptions.panels(list(self._loaded_nodesets.toolbox.nodesets.values())))

    async def on_panel(self, name: str, verb: str, *arguments: Any) -> Any:
        if self._loaded_nodesets.mode(name) is None:
            await self.on_revive()
        reply = await self._loaded_nodesets.use_panel(name, verb, *arguments)
        if verb == "set_field":
            self._loaded_nodesets.note_chosen(name, arguments[0])
        return reply

    async def on_prepare(self, request: dict[str, Any]) -> str | None:
        env = await self._loaded_nodesets.prepare(*self._compile(RunRequest(**request)))
        return env.entry.name if env else None

    async def on_start(self, fields: dict[str, Any]) -> str:
        request = RunRequest(**fields)
        opened, plan = self._compile(request)
        check_execution_id(self._out, request.execution_id)
        await self._close_play()
        self._play = Play(
            request, opened, plan, self._loaded_nodesets, self._out, self._relay, self._report
        )
        self.on_status()
        return self._play.folder.name

    def on_status(self) -> None:
        with self._telling:
            play = self._play
            if play is not None and (state := to_plain(play.state())) != self._told:
                if state["status"] == "paused":
                    self._relay.flush()
                self._told = state
                self._tell("state", state)

    def on_control(self, command: str, *arguments: Any) -> None:
        if (play := self._play) is not None:
            play.control(command, *arguments)

    async def on_restore(self, step: int) -> None:
        if self._play is None:
            raise NotFoundError(f"There is no checkpoint at step {step}.")
        self._play.restore(step)
        self.on_status()

    async def on_forget(self) -> None:
        await self._close_play()

    async def on_close(self) -> None:
        await self._close_play()
        if hasattr(self, "_loaded_nodesets"):
            await self._loaded_nodesets.close()

    def disconnected(self) -> None:
        self.ended.set()

    async def _close_play(self) -> None:
        if (play := self._play) is not None:
            await play.close()
            with self._telling:
                self._play = None
                self._tell("state", to_plain(play.state()) | {"checkpoints": []})

    def _compile(self, request: RunRequest) -> tuple[OpenGraph, Plan]:
        if (request.loop_definition is None) == (request.graph_name is None):
            raise InputError("Give either loop_definition, a graph, or graph_name.")
        if request.graph_name is None:
            opened = self._workspace.open(parse_graph(request.loop_definition, "loop_definition"))
            opened.trusted = request.trusted
        else:
            try:
                path = self._workspace.find_named_graph(request.graph_name)
            except InputError as error:
                raise NotFoundError(str(error)) from None
            opened = self._workspace.open(path)
        return opened, self._workspace.compile(opened)

    def _tell(self, name: str, value: Any) -> None:
        self._channel.notify("told", name, value)

    def _report(self, item: ErrorEnvelope) -> None:
        self._tell("error", item.model_dump_json())

    def _keep_telling(self) -> None:
        while True:
            began = time.thread_time()
            self._relay.flush()
            self.on_status()
            time.sleep(min(max(_TICK_S, (time.thread_time() - began) * _REST), _SLOWEST_TICK_S))


async def serve(connection: socket.socket, scratch: Path) -> None:
    await Worker(connection, scratch).ended.wait()


if __name__ == "__main__":
    asyncio.run(serve(begin_as_child(int(sys.argv[1])), Path(sys.argv[2])))
