"""The nodeset of a host: loading it, describing it, and firing its nodes for any caller."""

from __future__ import annotations

import asyncio
import copy
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import AgentCanvasError, InputError, describe, suggest
from ..nodes.base import OUTPUTS_KEY, SAMPLES_KEY, BaseNodeSet
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.declarations import PortDef
from ..nodes.importing import import_source, mount_workspace, subclasses_in
from ..nodes.loaded import LoadedNodeset
from ..nodes.logged import listening_to_logs
from ..nodes.panel import EnvPanelAction, EnvPanelField
from ..nodes.serialization import deserialize_value, serialize_value
from .activity import ActivityWriter
from .batching import Batcher
from .call_globals import Call, CallGlobals
from .messages import PROTOCOL, HostSetup, Manifest, NodeManifest, PanelManifest, as_declared
from .session import Session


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
        self._preparing = asyncio.Lock()
        self.call_globals = CallGlobals(ActivityWriter(Path(setup.activity_file)))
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

    def accept(self, connection: Any) -> None:
        session = Session(self)
        self._sessions.add(session)
        session.connect(connection)

    def forget(self, session: Session) -> None:
        self._sessions.discard(session)
        self.batcher.reconsider()

    async def prepare(self, nodes: list[Any]) -> dict[str, Any]:
        async with self._preparing:
            return await self.nodeset.prepare(nodes)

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
            sample.call.records += [] if alone else call.records
            sample.call.call_record.failure = call.call_record.failure
            sample.call.call_record.absent_model = call.call_record.absent_model
            sample.call.call_record.note_panel_reads(tuple(call.call_record.panel_reads))
            sample.call.queued_s = began - sample.arrived_at
        return outputs

    async def call_with_json(self, node_type: str, body: dict[str, Any]) -> dict[str, Any]:
        """`POST /call/<node_type>`: one firing outside any episode, with no memory of others."""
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
        return {k: serialize_value(v, gives.get(k, "ANY")) for k, v in dict(outputs or {}).items()}


def _outputs_of(result: Any, count: int) -> list[dict[str, Any]]:
    outputs = result.get(OUTPUTS_KEY) if isinstance(result, dict) else None
    if not isinstance(outputs, list) or len(outputs) != count:
        raise AgentCanvasError(
            f'a batched node must answer {{"{OUTPUTS_KEY}": [...]}}, with a dict for each '
            f"sample. It was given {count}."
        )
    return [dict(answer) for answer in outputs]
