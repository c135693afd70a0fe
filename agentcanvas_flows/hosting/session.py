"""What a host keeps for one lane, so that its nodes behave as if they ran there."""

from __future__ import annotations

import asyncio
import time
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import AgentCanvasError
from ..llm.calls import ChatReply, ChatRequest
from ..llm.ledger import CallLedger
from ..llm.profiles import LLMConfig, ProfileStore, current_profiles
from ..nodes.containers import KEPT_SNAPSHOTS, copy_values
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.declarations import FireList
from ..nodes.loaded import get_env_panel, settled
from .channel import Channel, portable
from .codec import Codec, HostedObject, UnsendableError
from .remote_state import RemoteContainer, operate
from .turns import Call

if TYPE_CHECKING:
    from .service import Service

_PANEL_HOOKS = ("on_load", "on_field_change", "on_action", "get_options")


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

    def __init__(self, service: Service) -> None:
        self.playing = False
        self.waiting = False
        self.episode = ""
        self.profiles = current_profiles()
        self.server_urls: dict[str, str] = {}
        self.containers: dict[str, Any] = {}
        self._service = service
        self._name = uuid.uuid4().hex
        self._bindings: dict[str, Binding] = {}
        self._objects: dict[int, Any] = {}
        self._snapshots: dict[int, Any] = {}
        self._loop = asyncio.get_running_loop()

    def connect(self, connection: Any) -> None:
        self._channel = Channel(connection, self, Codec(self._export, self._resolve))

    def disconnected(self) -> None:
        self._service.forget(self)

    def get_server_url(self, nodeset: str) -> str | None:
        return self.server_urls.get(nodeset)

    async def on_open(self, active: str, profiles: dict[str, Any]) -> dict[str, Any]:
        self.profiles = ProfileStore(active, profiles)
        self.containers = (await self._service.loaded()).new_containers()
        return await self._service.manifest()

    async def on_prepare(self, nodes: list[Any]) -> dict[str, Any]:
        return await self._outcome(Call(self), self._service.prepare(nodes))

    async def on_panel(self, hook: str, arguments: Any, generators: Any) -> dict[str, Any]:
        async def ask() -> Any:
            if hook not in _PANEL_HOOKS:
                raise AgentCanvasError(f"a panel has no hook {hook!r}")
            return await settled(getattr(self._service.nodeset.panel, hook)(*arguments))

        return await self._outcome(Call(self, generators=generators), ask())

    async def on_fire(self, request: dict[str, Any]) -> dict[str, Any]:
        """A firing; with `children` in place of `inputs`, the folding of its fire list."""
        node_id, node_type = request["node_id"], request["node_type"]
        if request["binding"] is not None:
            self._bindings[node_id] = self._bind(**request["binding"])
        binding = self._bindings[node_id]
        binding.ctx.step, self.server_urls = request["step"], request["server_urls"]
        ledger = CallLedger(episode_seed=binding.ctx.episode_seed)
        ledger.forward = self._complete
        call = Call(self, node_id, node_type, request["step"], request["generators"], ledger)
        node = fresh_copy(self._service.nodeset.tools[node_type], node_id, binding.config)

        async def work() -> Any:
            try:
                if "children" in request:
                    binding.spawner._log_buffer = node._log_buffer
                    return await settled(binding.spawner.aggregate(request["children"]))
                result = await self._service.fire(node, request["inputs"], binding.ctx, call)
                binding.spawner = node if isinstance(result, FireList) else None
                return result
            finally:
                for container in binding.granted:
                    container.flush()

        outcome = await self._outcome(call, work())
        noted = {"absent_model": ledger.absent_model, "model_failure": ledger.failure}
        return {**outcome, **noted, "inner_log": node._log_buffer}

    def on_container(self, container_id: str, operation: str, arguments: Any) -> Any:
        return operate(self.containers[container_id], operation, arguments)

    def on_episode(self, key: str) -> None:
        self.episode = key

    def on_signal(self, name: str) -> None:
        if name == "run_start":
            self._bindings, self._snapshots = {}, {}
            self._drop_objects()
        if name in ("run_start", "run_end"):
            self.playing = name == "run_start"
            self._loop.call_soon_threadsafe(self._service.batcher.reconsider)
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

    def _bind(
        self, config: dict[str, Any], seed: int, folder: Path | None, grants: dict[str, Any]
    ) -> Binding:
        """`grants` gives each container's id and label, and whether it is this nodeset's own."""
        containers = {
            seen_as: self.containers[name] if own else RemoteContainer(self._channel, name, label)
            for seen_as, (name, label, own) in grants.items()
        }
        granted = [c for c in containers.values() if isinstance(c, RemoteContainer)]
        return Binding(config, NodeContext(self, containers, seed, folder), granted)

    async def _outcome(self, call: Call, work: Any) -> dict[str, Any]:
        began = time.perf_counter()
        try:
            outcome = {"value": await self._service.turns.run(call, work)}
        except (Exception, SystemExit) as error:  # noqa: BLE001 - raised again in the lane
            outcome = {"raised": portable(error)}
        return {
            **outcome,
            "generators": call.changed_generators,
            "records": call.records,
            "compute_s": time.perf_counter() - began - call.queued_s,
            "queued_s": call.queued_s,
        }

    async def _complete(self, config: LLMConfig, request: ChatRequest) -> ChatReply:
        asked = self._channel.request("complete", asdict(config), asdict(request))
        return ChatReply(**await asyncio.wrap_future(asked))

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
