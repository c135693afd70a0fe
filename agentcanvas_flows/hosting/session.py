"""What a host keeps for one lane, so that its nodes behave as if they ran there."""

from __future__ import annotations

import asyncio
import time
import uuid
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import AgentCanvasError
from ..llm.call_record import CallRecord
from ..llm.chat import ChatReply, ChatRequest
from ..llm.profiles import LLMConfig, ProfileStore, current_profiles
from ..nodes.containers import KEPT_SNAPSHOTS, copy_values
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.declarations import FireList
from ..nodes.loaded import LoadedNodeset, get_env_panel, settled
from ..reads import note_episode
from .batching import Batcher
from .call_globals import Call, CallGlobals
from .channel import Channel, portable
from .codec import Codec, HostedObject, UnsendableError
from .messages import CallOutcome, FireRequest, Manifest, NodeSetup
from .remote_state import RemoteContainer, operate

_PANEL_HOOKS = ("on_load", "on_field_change", "on_action", "get_options")


class Served(Protocol):
    """What a session needs of its host."""

    nodeset: LoadedNodeset
    call_globals: CallGlobals
    batcher: Batcher

    async def loaded(self) -> LoadedNodeset: ...

    async def manifest(self) -> Manifest: ...

    async def prepare(self, nodes: list[Any]) -> dict[str, Any]: ...

    async def fire(
        self, node: Any, inputs: dict[str, Any], ctx: NodeContext, call: Call
    ) -> Any: ...

    def forget(self, session: Session) -> None: ...


@dataclass
class Binding:
    """One node of the lane's current run."""

    config: dict[str, Any]
    ctx: NodeContext
    granted: list[RemoteContainer]
    # The firing that returned a fire list, until its children's results come back.
    spawner: Any = None


class Session:
    """Nodes see it as `ctx._executor`. Each `on_` method answers the request of that name."""

    get_env_panel = staticmethod(get_env_panel)

    def __init__(self, nodeset_server: Served) -> None:
        self.playing = False
        self.waiting = False
        self.episode = ""
        self.profiles = current_profiles()
        self.server_urls: dict[str, str] = {}
        self.containers: dict[str, Any] = {}
        self._nodeset_server = nodeset_server
        self._name = uuid.uuid4().hex
        self._bindings: dict[str, Binding] = {}
        self._objects: dict[int, Any] = {}
        self._snapshots: dict[int, Any] = {}
        self._loop = asyncio.get_running_loop()

    def connect(self, connection: Any) -> None:
        self._channel = Channel(connection, self, Codec(self._export, self._resolve))

    def disconnected(self) -> None:
        self._nodeset_server.forget(self)

    def get_server_url(self, nodeset: str) -> str | None:
        return self.server_urls.get(nodeset)

    async def on_open(self, active: str, profiles: dict[str, Any]) -> Manifest:
        self.profiles = ProfileStore(active, profiles)
        self.containers = (await self._nodeset_server.loaded()).new_containers()
        return await self._nodeset_server.manifest()

    async def on_prepare(self, nodes: list[Any]) -> CallOutcome:
        outcome = await self._outcome(Call(self), self._nodeset_server.prepare(nodes))
        # All of them: a nodeset that lanes share may log an error only for the first.
        outcome.load_errors = self._nodeset_server.nodeset.load_errors
        return outcome

    async def on_env(self, method: str, arguments: Any, generators: Any) -> CallOutcome:
        asking = self._nodeset_server.nodeset.ask_env(method, *arguments)
        return await self._outcome(Call(self, generators=generators), asking)

    async def on_panel(self, hook: str, arguments: Any, generators: Any) -> CallOutcome:
        async def ask() -> Any:
            if hook not in _PANEL_HOOKS:
                raise AgentCanvasError(f"a panel has no hook {hook!r}")
            return await settled(getattr(self._nodeset_server.nodeset.panel, hook)(*arguments))

        return await self._outcome(Call(self, generators=generators), ask())

    async def on_fire(self, request: FireRequest) -> CallOutcome:
        node_id, node_type = request.node_id, request.node_type
        if request.setup is not None:
            self._bindings[node_id] = self._bind(request.setup)
        binding = self._bindings[node_id]
        binding.ctx.step, self.server_urls = request.step, request.server_urls
        call_record = CallRecord(episode_seed=binding.ctx.episode_seed)
        call_record.forward = self._complete
        call = Call(self, node_id, node_type, request.step, request.generators, call_record)
        node = fresh_copy(self._nodeset_server.nodeset.tools[node_type], node_id, binding.config)

        async def work() -> Any:
            try:
                if request.children is not None:
                    binding.spawner._log_buffer = node._log_buffer
                    return await settled(binding.spawner.aggregate(request.children))
                result = await self._nodeset_server.fire(node, request.inputs, binding.ctx, call)
                binding.spawner = node if isinstance(result, FireList) else None
                return result
            finally:
                for container in binding.granted:
                    container.flush()

        outcome = await self._outcome(call, work())
        outcome.absent_model, outcome.model_failure = call_record.absent_model, call_record.failure
        outcome.inner_log, outcome.panel_reads = (
            node._log_buffer + call_record.take_printed(),
            call_record.panel_reads,
        )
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
            self._loop.call_soon_threadsafe(self._nodeset_server.batcher.reconsider)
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
        began, outcome = time.perf_counter(), CallOutcome()
        try:
            outcome.value = await self._nodeset_server.call_globals.run(call, work)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - raised again in the lane
            outcome.raised = portable(error)
        outcome.generators, outcome.records = call.changed_generators, call.records
        outcome.queued_s = call.queued_s
        outcome.compute_s = time.perf_counter() - began - call.queued_s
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
