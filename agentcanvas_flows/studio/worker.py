"""The studio's process. A plain `on_` method is answered even while a node blocks the loop."""

from __future__ import annotations

import asyncio
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import JsonValue

from ..agents.references import is_installed
from ..errors import InputError
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..graph.storage import parse_graph
from ..hosting.channel import Channel
from ..hosting.process import ActivityWriter, begin_as_child
from ..nodes.loaded import SERVER_URLS
from ..paths import using_data
from ..runs.error_bus import ErrorBus, ErrorEnvelope
from ..workspace import OpenGraph, Workspace
from . import descriptions
from .loaded_nodesets import LoadedNodesets
from .play import Play, Relay, check_execution_id
from .protocol import (
    CODEC,
    Command,
    Memory,
    Mode,
    News,
    NotFoundError,
    PlayState,
    RunRequest,
    Unit,
    stamps_of,
)

_TICK_S, _SLOWEST_TICK_S = 0.05, 0.5
# Encoding shares the interpreter with the run, so it rests this many times as long as it worked.
_REST = 20
# In the scratch folder. It names the node that is firing.
ACTIVITY_FILE = "firing.activity"
P = ParamSpec("P")
R = TypeVar("R")


def _answered_at_once(method: Callable[P, R]) -> Callable[P, Awaitable[R]]:
    """Type a plain method as the studio sees it, which awaits every answer."""
    return cast(Callable[P, Awaitable[R]], method)


class Worker:
    _workspace: Workspace
    _nodesets: LoadedNodesets
    _out: Path

    def __init__(self, connection: socket.socket, scratch: Path) -> None:
        self.ended = asyncio.Event()
        self._scratch = scratch
        self._activity = ActivityWriter(scratch / ACTIVITY_FILE)
        self._modules_seen: set[str] = set()
        self._play: Play | None = None
        self._relay = Relay(lambda frames: self._tell(News(frames=frames)))
        self._told: PlayState | None = None
        self._telling = threading.Lock()
        self._contexts = ExitStack()
        self._channel = Channel(connection, self, CODEC)

    async def on_open(self, workspace: str, out: str, data: str | None, memory: Memory) -> None:
        self._contexts.enter_context(using_data(data))
        bus = self._contexts.enter_context(ErrorBus().bridging_logs())
        # A run has a bus of its own, which knows the node that logged.
        bus.subscribers.append(lambda item: None if self._play else self._report(item))
        self._workspace, self._out = Workspace(Path(workspace)), Path(out)
        self._nodesets = LoadedNodesets(
            self._workspace, self._scratch, memory, lambda: self._tell(News(memory=memory))
        )
        threading.Thread(target=self._keep_telling, daemon=True).start()

    def on_listeners(self, any_: bool) -> None:
        self._relay.listened = any_

    @_answered_at_once
    def on_nodesets(self) -> list[dict[str, Any]]:
        return to_plain(descriptions.nodesets(self._nodesets.catalog, self._nodesets.mode))

    async def on_load(self, name: str, mode: Mode | None) -> JsonValue:
        if mode and self._nodesets.mode(name) not in (None, mode):
            await self.on_forget()
        loaded = await self._nodesets.load(name, mode)
        reply: dict[str, JsonValue] = {"ok": True, "name": name, "tools": list(loaded.tools)}
        if name not in SERVER_URLS:
            return reply | {"mode": "local"}
        port = urlsplit(SERVER_URLS[name]).port
        return reply | {"mode": "server", "worker_count": 1, "ports": [port]}

    async def on_unload(self, name: str) -> list[str]:
        if self._nodesets.mode(name):
            await self.on_forget()
        return await self._nodesets.unload(name)

    @_answered_at_once
    def on_validate(self, graph: JsonValue) -> JsonValue:
        return descriptions.validation(self._workspace, graph)

    async def on_ensure(self, graph: JsonValue) -> None:
        types = {node.type for _, node in parse_graph(graph, "in the request").walk()}
        for entry in self._nodesets.catalog.used_by(types):
            await self._nodesets.load(entry.name, None)

    async def on_revive(self, unless_loaded: str) -> None:
        if (self._play is None or self._play.over) and not self._nodesets.mode(unless_loaded):
            await self._nodesets.revive_panels()

    @_answered_at_once
    def on_panels(self) -> list[descriptions.Panel]:
        return to_plain(descriptions.panels(list(self._nodesets.toolbox.nodesets.values())))

    async def on_panel_state(self, name: str) -> JsonValue:
        await self.on_revive(name)
        return await self._nodesets.use_panel(name, lambda panel: panel.state())

    async def on_panel_options(self, name: str, field: str) -> JsonValue:
        await self.on_revive(name)
        return await self._nodesets.options(name, field)

    async def on_set_field(self, name: str, field: str, value: JsonValue) -> JsonValue:
        await self.on_revive(name)
        return await self._nodesets.set_field(name, field, value, chosen=True)

    async def on_act(self, name: str, action: str, params: dict[str, JsonValue]) -> JsonValue:
        await self.on_revive(name)
        return await self._nodesets.use_panel(name, lambda panel: panel.act(action, params))

    async def on_prepare(self, request: RunRequest) -> str | None:
        env = await self._nodesets.prepare(*self._compile(request))
        return env.entry.name if env else None

    async def on_start(self, request: RunRequest) -> str:
        opened, plan = self._compile(request)
        check_execution_id(self._out, request.execution_id)
        await self.on_forget()
        self._play = Play(
            request,
            opened,
            plan,
            self._nodesets,
            self._out,
            self._relay,
            self._report,
            self._activity,
        )
        self.on_status()
        return self._play.folder.name

    @_answered_at_once
    def on_status(self) -> None:
        with self._telling:
            play = self._play
            if play is not None and (state := to_plain(play.state())) != self._told:
                if state["status"] == "paused":
                    self._relay.flush()
                self._told = state
                self._tell(News(state=state, imported=stamps_of(self._newly_imported())))

    def _newly_imported(self) -> list[str]:
        """Return the files of the user's new modules. An agent's may lie outside the workspace."""
        modules = sys.modules.copy()
        new = modules.keys() - self._modules_seen
        self._modules_seen |= new
        # Asking a lazy module for an attribute could import it.
        plain = (name for name in new if type(modules[name]) is ModuleType)
        files = (
            Path(file)
            for name in plain
            if name.partition(".")[0] != "agentcanvas_flows"
            and isinstance(file := vars(modules[name]).get("__file__"), str)
        )
        return [str(f) for f in files if not is_installed(f) and not f.is_relative_to(self._out)]

    def on_speed(self, delay_ms: float) -> None:
        if (play := self._play) is not None:
            play.set_delay(delay_ms)

    def on_control(self, command: Command, unit: Unit) -> None:
        if (play := self._play) is not None:
            play.control(command, unit)

    async def on_restore(self, step: int) -> None:
        if self._play is None:
            raise NotFoundError(f"There is no checkpoint at step {step}.")
        self._play.restore(step)
        self.on_status()

    async def on_forget(self) -> None:
        if (play := self._play) is not None:
            await play.close()
            with self._telling:
                self._play = None
                self._tell(News(state=to_plain(play.state()) | {"checkpoints": []}))

    async def on_close(self) -> None:
        await self.on_forget()
        if hasattr(self, "_nodesets"):
            await self._nodesets.close()

    def disconnected(self) -> None:
        self.ended.set()

    def _compile(self, request: RunRequest) -> tuple[OpenGraph, Plan]:
        if (request.loop_definition is None) == (request.graph_name is None):
            raise InputError("Give either loop_definition, a graph, or graph_name.")
        if request.graph_name is None:
            opened = self._workspace.open(parse_graph(request.loop_definition, "loop_definition"))
            opened.trusted = request.trusted or self._workspace.has_code_of(opened.graph)
        else:
            try:
                path = self._workspace.find_named_graph(request.graph_name)
            except InputError as error:
                raise NotFoundError(str(error)) from None
            opened = self._workspace.open(path)
        return opened, self._workspace.compile(opened)

    def _tell(self, news: News) -> None:
        self._channel.notify("news", news)

    def _report(self, item: ErrorEnvelope) -> None:
        self._tell(News(error=item.model_dump_json()))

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
