"""The nodeset of a host: loading it, describing it, and firing its nodes for any caller."""

from __future__ import annotations

import asyncio
import copy
import json
import socket
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import AgentCanvasError, InputError, describe, suggest
from ..llm.call_record import CallRecord
from ..llm.chat import ChatReply, ChatRequest
from ..llm.profiles import LLMConfig, Profile, ProfileStore, current_profiles
from ..nodes.base import OUTPUTS_KEY, SAMPLES_KEY, BaseNodeSet
from ..nodes.containers import KEPT_SNAPSHOTS, StateContainer, copy_values
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.declarations import FireList, PortDef
from ..nodes.importing import import_source, mount_workspace, subclasses_in
from ..nodes.libraries import Libraries
from ..nodes.loaded import LoadedNodeset, get_env_panel, settled
from ..nodes.logged import listening_to_logs
from ..nodes.panel import EnvPanelAction, EnvPanelField
from ..nodes.serialization import deserialize_value, serialize_value
from ..nodes.snapshots import (
    Nodes,
    ProcessSnapshot,
    ReadSettings,
    Snapshot,
    UnknownStateError,
    has_own,
    is_stateless,
)
from ..reads import Note, continue_noting, note_episode, notes_so_far, still_hold
from .calls import Batcher, Call, CallGlobals
from .channel import Channel, RemoteContainer, operate, portable
from .codec import Codec, HostedObject, UnsendableError
from .messages import (
    PROTOCOL,
    CallOutcome,
    FireRequest,
    HostSetup,
    Manifest,
    NodeManifest,
    NodeSetup,
    PanelManifest,
    as_declared,
)
from .process import ActivityWriter, redirect_output

_PANEL_HOOKS = ("on_load", "on_field_change", "on_action", "get_options")


@dataclass
class _Sample:
    node: Any
    inputs: dict[str, Any]
    ctx: NodeContext
    call: Call
    arrived_at: float


class NodesetServer:
    nodeset: LoadedNodeset

    def __init__(self, setup: HostSetup) -> None:
        self._setup = setup
        self._sessions: set[Session] = set()
        self._loading = asyncio.ensure_future(self._load())
        self.preparing = asyncio.Lock()
        self.call_globals = CallGlobals(ActivityWriter(Path(setup.activity_file)))
        self.warmth = Warmth(self) if setup.stays_warm else None
        self.batcher = Batcher(lambda: all(s.waiting for s in self._sessions if s.playing))

    async def _load(self) -> None:
        setup = self._setup
        try:
            mount_workspace([Path(root) for root in setup.workspaces])
            with listening_to_logs() as logged:
                module = import_source(setup.module, Path(setup.file))
                classes = subclasses_in(module, BaseNodeSet, "name")
                nodeset = [found for found in classes if found.name == setup.nodeset][-1]()
        except Exception as error:
            cause = f"Nodeset '{setup.nodeset}' cannot load in its host: {describe(error)}"
            raise InputError(cause) from error
        self.nodeset = LoadedNodeset(nodeset)
        self.nodeset.load_errors += logged.errors
        await self.nodeset.open()

    async def loaded(self) -> LoadedNodeset:
        await asyncio.shield(self._loading)
        return self.nodeset

    async def manifest(self) -> Manifest:
        nodeset = await self.loaded()
        panel = nodeset.panel and PanelManifest(
            nodeset.panel.display_name,
            [as_declared(EnvPanelField, field) for field in nodeset.panel.fields],
            [as_declared(EnvPanelAction, action) for action in nodeset.panel.actions],
        )
        nodes = {
            node_type: NodeManifest(
                [as_declared(PortDef, port) for port in tool.input_ports],
                [as_declared(PortDef, port) for port in tool.output_ports],
                bool(tool.batched),
            )
            for node_type, tool in nodeset.tools.items()
        }
        labels = {name: container.label for name, container in nodeset.containers.items()}
        code = self._setup.source_hash
        return Manifest(PROTOCOL, nodeset.name, code, nodes, labels, panel, nodeset.load_errors)

    def accept(self, connection: socket.socket) -> None:
        session = Session(self)
        self._sessions.add(session)
        session.connect(connection)

    def forget(self, session: Session) -> None:
        self._sessions.discard(session)
        self.batcher.reconsider()

    async def fire(self, node: Any, inputs: dict[str, Any], ctx: NodeContext, call: Call) -> Any:
        if not node.batched:
            return await node.forward(inputs, ctx)
        key = (node.node_type, json.dumps(node.config, sort_keys=True, default=repr))
        call.session.waiting = True
        try:
            sample = _Sample(node, inputs, ctx, call, time.perf_counter())
            return await self.batcher.submit(key, sample, self._batch)
        finally:
            call.session.waiting = False

    async def _batch(self, samples: list[_Sample]) -> list[Any]:
        first, began = samples[0], time.perf_counter()
        node = copy.copy(first.node)
        node._log_buffer = []
        # Nobody can be blamed for the crash of a shared batch, and no one's seed is right for it.
        alone = len(samples) == 1
        shared = Call(
            Session(self), node.node_id, node.node_type, call_record=first.call.call_record
        )
        call = first.call if alone else shared
        work = node.forward({SAMPLES_KEY: [sample.inputs for sample in samples]}, first.ctx)
        outputs = _outputs_of(await self.call_globals.run(call, work), len(samples))
        for sample, answer in zip(samples, outputs):
            # What the batch spent is booked once.
            common = [e for e in node._log_buffer if sample is first or e["key"] != "usage"]
            sample.node._log_buffer += [*common, *answer.pop("_log", ())]
            sample.node._self_log("batch_size", len(samples))
            sample.call.outcome.records += [] if alone else call.outcome.records
            sample.call.call_record.failure = call.call_record.failure
            sample.call.call_record.absent_model = call.call_record.absent_model
            sample.call.call_record.note_panel_reads(tuple(call.call_record.panel_reads))
            sample.call.outcome.queued_s = began - sample.arrived_at
        return outputs

    async def call_with_json(self, node_type: str, content: bytes) -> object:
        """Answer `POST /call/<node_type>` with a firing outside any episode."""
        try:
            body = dict(json.loads(content))
        except (ValueError, TypeError, RecursionError):
            raise InputError('The body must be JSON: {"inputs": {}, "config": {}}.') from None
        nodeset = await self.loaded()
        if node_type not in nodeset.tools:
            raise InputError(f"There is no node '{node_type}'.{suggest(node_type, nodeset.tools)}")
        node = fresh_copy(nodeset.tools[node_type], node_type, dict(body.get("config") or {}))
        takes, gives = (
            {p.name: p.wire_type for p in side} for side in node._resolve_ports(node.config)
        )
        given = dict(body.get("inputs") or {})
        inputs = {k: deserialize_value(v, takes.get(k, "ANY")) for k, v in given.items()}
        call = Call(Session(self), node_type, node_type)
        ctx = NodeContext(call.session, nodeset.containers, 0, None)
        outputs = await self.call_globals.run(call, self.fire(node, inputs, ctx, call))
        if call.call_record.failure:
            raise AgentCanvasError(call.call_record.failure)
        named = dict(outputs or {}).items()
        return {"outputs": {k: serialize_value(v, gives.get(k, "ANY")) for k, v in named}}


class Warmth:
    """Lets a host serve the runs of an experiment in turn, each as if it had just loaded."""

    def __init__(self, server: NodesetServer) -> None:
        self._server = server
        # What the first lane was told. The others, also of later runs, get the same.
        self.prepared: CallOutcome | None = None
        self._snapshots: list[Snapshot] = []
        self._libraries: Libraries | None = None
        self._notes: list[Note] = []
        self._obstacle: str | None = "it has not loaded"

    async def prepare(self, nodes: Nodes) -> Any:
        loaded = self._server.nodeset
        self._settings = ReadSettings(nodes)
        record = await self._settings.watch(loaded.prepare, nodes)
        self._notes, self._obstacle = notes_so_far(), None
        if not is_stateless(loaded.nodeset):
            try:
                process = ProcessSnapshot()
                self._snapshots = [process, Snapshot(loaded.parts(), process.objects)]
                self._libraries = Libraries(self._snapshots)
            except UnknownStateError as obstacle:
                self._obstacle = str(obstacle)
        return record

    async def answer(self, question: str, body: Any) -> dict[str, str | None]:
        """Answer `rest`, `fits` or `reopen` with what stands in the way, if anything does."""
        try:
            return {"detail": self._obstacle or getattr(self, f"_{question}")(body)}
        except UnknownStateError as obstacle:
            return {"detail": str(obstacle)}

    def _rest(self, _: None) -> str | None:
        nodeset = self._server.nodeset.nodeset
        if is_stateless(nodeset):
            # It may keep a file that it first read in an episode.
            self._notes = notes_so_far()
        for snapshot in self._snapshots:
            snapshot.check()
            # It may be there to save what the run has gathered.
            if has_own(nodeset, "shutdown", BaseNodeSet) and snapshot.has_changed():
                return "it may have something left to do in shutdown()"
        if self._libraries is not None:
            self._libraries.check()
        for snapshot in self._snapshots:
            snapshot.restore()
        return None

    def _fits(self, nodes: Nodes) -> str | None:
        is_same = self._settings.fit(nodes) and still_hold(self._notes)
        return None if is_same else "the run loads something else"

    def _reopen(self, places: list[str]) -> None:
        stem, journal = places
        redirect_output(Path(f"{stem}.log"))
        continue_noting(journal, self._notes)
        self._server.call_globals.activity = ActivityWriter(Path(f"{stem}.activity"))


@dataclass
class Binding:
    """One node of the lane's current run."""

    config: dict[str, Any]
    ctx: NodeContext
    granted: list[RemoteContainer]
    # The firing that returned a fire list, until its children's results come back.
    spawner: Any = None


class Session:
    """What a host keeps for one lane, so that its nodes behave as if they ran there.

    Nodes see it as `ctx._executor`. Each `on_` method answers the request of that name.
    """

    get_env_panel = staticmethod(get_env_panel)

    def __init__(self, server: NodesetServer) -> None:
        self.playing = False
        self.waiting = False
        self.episode = ""
        self.call_record: CallRecord | None = None
        self.profiles = current_profiles()
        self.server_urls: dict[str, str] = {}
        self.containers: dict[str, StateContainer] = {}
        self._server = server
        self._name = uuid.uuid4().hex
        self._bindings: dict[str, Binding] = {}
        self._objects: dict[int, Any] = {}
        self._snapshots: dict[int, Any] = {}
        self._loop = asyncio.get_running_loop()

    def connect(self, connection: socket.socket) -> None:
        self._channel = Channel(connection, self, Codec(self._export, self._resolve))

    def disconnected(self) -> None:
        self._server.forget(self)

    def get_server_url(self, nodeset: str) -> str | None:
        return self.server_urls.get(nodeset)

    async def on_open(self, active: str, profiles: dict[str, Profile]) -> Manifest:
        self.profiles = ProfileStore(active, profiles)
        self.containers = (await self._server.loaded()).new_containers()
        return await self._server.manifest()

    async def on_prepare(self, nodes: list[Any]) -> CallOutcome:
        async with self._server.preparing:
            warmth = self._server.warmth
            if warmth is None:
                outcome = await self._outcome(Call(self), self._server.nodeset.prepare(nodes))
            elif warmth.prepared is None:
                outcome = await self._outcome(Call(self), warmth.prepare(nodes))
                warmth.prepared = outcome if outcome.raised is None else None
            else:
                outcome = warmth.prepared
        # All of them: a nodeset that lanes share may log an error only for the first.
        outcome.load_errors = self._server.nodeset.load_errors
        return outcome

    async def on_env(self, method: str, arguments: Any, generators: Any) -> CallOutcome:
        asking = self._server.nodeset.ask_env(method, *arguments)
        return await self._outcome(Call(self, generators=generators), asking)

    async def on_panel(self, hook: str, arguments: Any, generators: Any) -> CallOutcome:
        async def ask() -> Any:
            if hook not in _PANEL_HOOKS:
                raise AgentCanvasError(f"a panel has no hook {hook!r}")
            return await settled(getattr(self._server.nodeset.panel, hook)(*arguments))

        return await self._outcome(Call(self, generators=generators), ask())

    async def on_fire(self, request: FireRequest) -> CallOutcome:
        node_id, node_type = request.node_id, request.node_type
        if request.setup is not None:
            self._bindings[node_id] = self._bind(request.setup)
        binding = self._bindings[node_id]
        binding.ctx.step, self.server_urls = request.step, request.server_urls
        self.call_record = call_record = CallRecord(episode_seed=binding.ctx.episode_seed)
        call_record.forward = self._complete
        call = Call(self, node_id, node_type, request.step, request.generators, call_record)
        node = fresh_copy(self._server.nodeset.tools[node_type], node_id, binding.config)

        async def work() -> Any:
            try:
                if request.children is not None:
                    binding.spawner._log_buffer = node._log_buffer
                    return await settled(binding.spawner.aggregate(request.children))
                result = await self._server.fire(node, request.inputs, binding.ctx, call)
                binding.spawner = node if isinstance(result, FireList) else None
                return result
            finally:
                for container in binding.granted:
                    container.flush()

        outcome = await self._outcome(call, work())
        outcome.absent_model, outcome.model_failure = call_record.absent_model, call_record.failure
        # The lane books each call. What came of it, such as a tool's use, is known only here.
        booked = [entry.copy() for entry in call_record.entries]
        outcome.inner_log = node._log_buffer + booked + call_record.take_notes()
        outcome.panel_reads = call_record.panel_reads
        return outcome

    def on_container(self, container_id: str, operation: str, arguments: Any) -> Any:
        return operate(self.containers[container_id], operation, arguments)

    def on_episode(self, key: str) -> None:
        self.episode = key
        note_episode()

    def on_signal(self, name: str) -> None:
        if name == "run_start":
            self._bindings, self._snapshots = {}, {}
            self._drop_objects()
        if name in ("run_start", "run_end"):
            self.playing = name == "run_start"
            self._loop.call_soon_threadsafe(self._server.batcher.reconsider)
        for container in self.containers.values():
            container._signal(name)

    def on_evict(self, key: str) -> None:
        for container in self.containers.values():
            container.evict(key)

    def on_snapshot(self, step: int) -> None:
        self._snapshots[step] = (
            {name: container._snapshot() for name, container in self.containers.items()},
            {name: copy_values(binding.ctx._memory()) for name, binding in self._bindings.items()},
        )
        self._snapshots.pop(step - KEPT_SNAPSHOTS, None)

    def on_restore(self, step: int) -> None:
        states, memories = self._snapshots[step]
        for name, container in self.containers.items():
            container._restore(states[name])
        for name, binding in self._bindings.items():
            binding.ctx._set_memory(copy_values(memories.get(name, {})))

    def _bind(self, setup: NodeSetup) -> Binding:
        containers = {
            seen_as: self.containers[grant.container_id]
            if grant.is_own
            else RemoteContainer(self._channel, grant.container_id, grant.label)
            for seen_as, grant in setup.grants.items()
        }
        granted = [c for c in containers.values() if isinstance(c, RemoteContainer)]
        ctx = NodeContext(self, containers, setup.episode_seed, setup.episode_dir)
        return Binding(setup.config, ctx, granted)

    async def _outcome(self, call: Call, work: Any) -> CallOutcome:
        began, outcome = time.perf_counter(), call.outcome
        try:
            outcome.value = await self._server.call_globals.run(call, work)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - raised again in the lane
            outcome.raised = portable(error)
        outcome.compute_s = time.perf_counter() - began - outcome.queued_s
        return outcome

    async def _complete(self, config: LLMConfig, request: ChatRequest) -> ChatReply:
        return await asyncio.wrap_future(self._channel.request("complete", config, request))

    def _export(self, value: Any) -> HostedObject:
        self._objects[id(value)] = value
        return HostedObject(self._name, id(value), type(value).__name__)

    def _resolve(self, owner: str, number: int, kind: str) -> Any:
        if owner != self._name or number not in self._objects:
            raise UnsendableError(f"A value of type {kind} from another host or episode")
        return self._objects[number]

    def _drop_objects(self) -> None:
        # A new name, since an object of the next run may get the id of one that is dropped.
        self._name, self._objects = uuid.uuid4().hex, {}


def _outputs_of(result: Any, count: int) -> list[dict[str, Any]]:
    outputs = result.get(OUTPUTS_KEY) if isinstance(result, dict) else None
    if not isinstance(outputs, list) or len(outputs) != count:
        raise AgentCanvasError(
            f'a batched node must answer {{"{OUTPUTS_KEY}": [...]}}, with a dict for each '
            f"sample. It was given {count}."
        )
    return [dict(answer) for answer in outputs]
