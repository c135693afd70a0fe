"""A hosted nodeset as a lane sees it: proxy nodes, a remote panel and remote containers."""

from __future__ import annotations

import asyncio
import logging
import socket
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from ..errors import AgentCanvasError, InputError
from ..llm.call_record import current_call_record
from ..llm.calls import complete
from ..llm.chat import ChatReply, ChatRequest
from ..llm.profiles import LLMConfig, current_profiles
from ..nodes import seeding
from ..nodes.base import BaseCanvasNode
from ..nodes.catalog import NodesetEntry
from ..nodes.containers import StateContainer
from ..nodes.context import Context
from ..nodes.loaded import LIVE, SERVER_URLS, LoadedNodeset
from ..nodes.logged import note_users_module
from ..nodes.panel import BaseEnvPanel
from .channel import Channel, ChannelClosedError, RemoteContainer, operate, rebuilt
from .codec import Codec
from .host import Address, Host
from .messages import (
    PROTOCOL,
    CallOutcome,
    FireRequest,
    Grant,
    Manifest,
    NodeManifest,
    NodeSetup,
    PanelManifest,
)
from .process import tail_of


class HostLostError(AgentCanvasError):
    """A host died during a call."""


class RemoteNodeset(LoadedNodeset):
    """A nodeset in a host. `place` is a host that this process owns, or another's address."""

    def __init__(self, entry: NodesetEntry, place: Host | Address) -> None:
        self.name, self.nodeset = entry.name, None  # type: ignore[assignment]
        self.tools, self.containers, self.panel = {}, {}, None
        self.is_native_env, self.load_errors = entry.is_native_env, []
        self._entry = entry
        note_users_module(type(entry.instance).__module__)
        self._host = place if isinstance(place, Host) else None
        self._address = place.address if isinstance(place, Host) else place
        self._channel: Channel | None = None
        # The containers that the host's nodes were granted, by id.
        self._granted: dict[str, StateContainer] = {}

    @property
    def lost_port(self) -> int | None:
        return self._address.port if self._channel is not None and self._channel.closed else None

    async def open(self) -> None:
        try:
            await self._open()
        except BaseException as error:
            if self._host is not None:
                self._host.end()
            if isinstance(error, HostLostError):
                raise InputError(f"Nodeset '{self.name}' cannot load. {error}") from None
            raise
        LIVE[self.name], SERVER_URLS[self.name] = self, self._address.url

    async def _open(self) -> None:
        try:
            connection = await asyncio.to_thread(_connect, self._address)
        except OSError:
            raise self._loss() from None
        self._channel = channel = Channel(connection, self, Codec())
        profiles = current_profiles()
        manifest: Manifest = await self._ask("open", profiles.active, profiles.profiles)
        if (manifest.protocol, manifest.source_hash) != (PROTOCOL, self._address.source_hash):
            raise InputError(
                f"The host of '{self.name}' has loaded another version of the code than this run "
                f"uses. Stop it, and run `agentcanvas host {self.name}` again."
            )
        self.tools = {t: self._proxy(t, ports) for t, ports in manifest.nodes.items()}
        labels = manifest.containers.items()
        self.containers = {name: RemoteContainer(channel, name, label) for name, label in labels}
        self.panel = manifest.panel and _RemotePanel(self, manifest.panel)
        self.load_errors = manifest.load_errors

    def _proxy(self, node_type: str, declared: NodeManifest) -> BaseCanvasNode:
        ports = {"input_ports": declared.input_ports, "output_ports": declared.output_ports}
        members = {"node_type": node_type, "_remote": self, **ports}
        if node_type in self._entry.tools:
            members["_resolve_ports"] = staticmethod(self._entry.tools[node_type]._resolve_ports)
        return type(node_type, (_ProxyNode,), members)()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        try:
            outcome: CallOutcome = await self._ask("prepare", nodes)
        except HostLostError as error:
            raise InputError(f"Nodeset '{self.name}' cannot load. {error}") from None
        self.load_errors = outcome.load_errors
        return dict(_unpacked(outcome))

    async def ask_env(self, method: str, *arguments: Any) -> Any:
        return _unpacked(await self._ask("env", method, arguments, seeding.capture()))

    def announce_episode(self, key: str) -> None:
        self._notify("episode", key)

    def signal(self, name: str) -> None:
        if self.containers or name in ("run_start", "run_end"):
            self._notify("signal", name)

    def evict(self, key: str) -> None:
        self._notify("evict", key)

    def snapshot(self, step: int) -> int:
        self._notify("snapshot", step)
        return step

    def restore(self, snapshot: int) -> None:
        self._request("restore", snapshot).result()

    async def close(self) -> None:
        if LIVE.get(self.name) is self:
            del LIVE[self.name], SERVER_URLS[self.name]
        if self._channel is not None:
            self._channel.close()
        if self._host is not None:
            self._host.close()

    async def fire(self, node: _ProxyNode, ctx: Context, **content: Any) -> Any:
        assert self._channel is not None  # noqa: S101 - proxies exist only once it is open
        began, moved = perf_counter(), self._channel.bytes_moved
        # The mark is node memory, so it is new for each run and for each child of a fire list.
        setup = None if ctx.bound_in_host else self._setup_of(node, ctx)
        request = FireRequest(
            node.node_id, node.node_type, ctx.step, seeding.capture(), SERVER_URLS, setup, **content
        )
        with self._channel.answering_here():
            outcome: CallOutcome = await self._ask("fire", request)
        ctx.bound_in_host, call_record = True, current_call_record()
        if outcome.absent_model:
            call_record.note_absent_model(outcome.absent_model)
        if outcome.model_failure:
            call_record.fail(outcome.model_failure)
        call_record.note_panel_reads(outcome.panel_reads)
        inside_s = outcome.compute_s + outcome.queued_s
        timing = {
            "compute_ms": round(outcome.compute_s * 1e3, 3),
            "queue_wait_ms": round(outcome.queued_s * 1e3, 3),
            "transport_ms": round((perf_counter() - began - inside_s) * 1e3, 3),
            "transfer_bytes": self._channel.bytes_moved - moved,
        }
        node._log_buffer += [*outcome.inner_log, {"key": "_transport", "value": timing}]
        return _unpacked(outcome)

    def _setup_of(self, node: _ProxyNode, ctx: Any) -> NodeSetup:
        grants = {}
        for seen_as, container in ctx.containers.items():
            self._granted[container.id] = container
            is_own = self.containers.get(container.id) is container
            grants[seen_as] = Grant(container.id, container.label, is_own)
        return NodeSetup(node.config, grants, ctx.episode_seed, ctx.episode_dir)

    async def ask_panel(self, hook: str, *arguments: Any) -> Any:
        return _unpacked(await self._ask("panel", hook, arguments, seeding.capture()))

    def on_container(self, container_id: str, operation: str, arguments: Any) -> Any:
        return operate(self._granted[container_id], operation, arguments)

    async def on_complete(self, config: LLMConfig, request: ChatRequest) -> ChatReply:
        return await complete(config, request)

    def disconnected(self) -> None:
        """Do nothing, since the next call reports the loss."""

    def _notify(self, name: str, *arguments: Any) -> None:
        if self._channel is not None and not self._channel.closed:
            self._flush()
            self._channel.notify(name, *arguments)

    def _request(self, name: str, *arguments: Any) -> Future[Any]:
        if self._channel is None:
            raise ChannelClosedError("The connection is closed.")
        self._flush()
        return self._channel.request(name, *arguments)

    def _flush(self) -> None:
        for container in self.containers.values():
            container.flush()

    async def _ask(self, name: str, *arguments: Any) -> Any:
        try:
            with self._host.watched() if self._host else nullcontext():
                return await asyncio.wrap_future(self._request(name, *arguments))
        except ChannelClosedError:
            raise self._loss() from None

    def _loss(self) -> HostLostError:
        if self._host is None:
            cause, output = f"The host of '{self.name}' has gone", tail_of(Path(self._address.log))
        else:
            cause, output = self._host.obituary(), self._host.output_tail()
        return HostLostError(f"{cause}." + (f" Its last output:\n{output}" if output else ""))


class _ProxyNode(BaseCanvasNode):
    _remote: RemoteNodeset

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> Any:
        self._ctx = ctx
        return await self._remote.fire(self, ctx, inputs=inputs)

    async def aggregate(self, child_results: list[dict[str, Any]]) -> Any:
        return await self._remote.fire(self, self._ctx, children=child_results)


class _RemotePanel(BaseEnvPanel):
    def __init__(self, remote: RemoteNodeset, declared: PanelManifest) -> None:
        vars(self).update(vars(declared), name=remote.name)
        for hook in ("on_load", "on_field_change", "on_action", "get_options"):
            setattr(self, hook, partial(remote.ask_panel, hook))


def _connect(address: Address) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", address.port))
    connection.sendall(f"GET /t/{address.token}/session HTTP/1.0\r\n\r\n".encode())
    answer = b""
    while not answer.endswith(b"}") and (more := connection.recv(4096)):
        answer += more
    if not answer.startswith(b"HTTP/1.0 200"):
        connection.close()
        raise ConnectionRefusedError
    return connection


def _unpacked(outcome: CallOutcome) -> Any:
    """Carry a call's effects over to this process, then return its value or raise its error."""
    if outcome.generators is not None:
        seeding.restore(outcome.generators)
    for name, level, file, message in outcome.records:
        if (logger := logging.getLogger(name)).isEnabledFor(level):
            logger.handle(logger.makeRecord(name, level, file, 0, "%s", (message,), None))
    if outcome.raised is not None:
        raise rebuilt(outcome.raised)
    return outcome.value
