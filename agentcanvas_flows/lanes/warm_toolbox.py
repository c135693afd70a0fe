"""What a lane keeps loaded from one run of an experiment to the next, and when it may not."""

from __future__ import annotations

import gc
import sys
from collections import ChainMap
from typing import Any

from pydantic import JsonValue

from ..engine.toolbox import Toolbox
from ..graph.plan import Plan
from ..hosting.placement import Placement
from ..nodes import seeding
from ..nodes.base import BaseNodeSet
from ..nodes.builtin.llm_call import LlmCall
from ..nodes.builtin.python_nodes import CodeNode
from ..nodes.catalog import Catalog, NodesetEntry
from ..nodes.libraries import Libraries
from ..nodes.loaded import LoadedNodeset
from ..nodes.snapshots import (
    ProcessSnapshot,
    ReadSettings,
    Snapshot,
    UnknownStateError,
    has_own,
)
from ..reads import Note, notes_so_far

Nodes = list[tuple[str, dict[str, Any]]]


class WarmToolbox(Toolbox):
    """A Toolbox that can be put back as it was once it had loaded.

    The user's agents and nodesets stay loaded. The bundled nodesets and the links to hosts are
    made anew for each run, as is an env that cannot be put back.
    """

    def __init__(self, catalog: Catalog, placement: Placement) -> None:
        super().__init__(catalog, placement)
        self._placement = placement
        # What was read while it first loaded.
        self.notes: list[Note] = []
        self._plan: Plan | None = None
        self._recorded: dict[str, dict[str, JsonValue]] = {}
        self._settings: dict[str, ReadSettings] = {}
        self._process: ProcessSnapshot | None = None
        self._code: Snapshot | None = None
        self._libraries: Libraries | None = None
        self._kept: dict[str, Snapshot] = {}
        self._generators: dict[str, dict[str, Any]] = {}
        self._deferred: set[str] = set()
        self._obstacle: UnknownStateError | None = None

    async def prepare(self, plan: Plan) -> dict[str, dict[str, JsonValue]]:
        if self._plan is None:
            self._recorded = await super().prepare(plan)
            self._plan, self.notes = plan, notes_so_far()
            self._take_snapshots()
            return self._recorded
        entries = self.catalog.used_by({node.type for node in plan.nodes})
        missing = [entry for entry in entries if entry.name not in self.nodesets]
        for entry in missing:
            nodeset = await self.load(entry)
            record = await self._prepare_nodeset(nodeset, _nodes_of(plan, entry.tools))
            self._recorded[entry.name] = record
        self.nodesets = {entry.name: self.nodesets[entry.name] for entry in entries}
        if any(self._is_users(entry.name) for entry in missing):
            self._take_snapshots()
        return {name: record for name, record in self._recorded.items() if record}

    async def load(self, entry: NodesetEntry) -> LoadedNodeset:
        if entry.is_env and not entry.bundled and entry.name not in self.nodesets:
            # Its file may have seeded the generators that it draws from as it loads.
            seeding.restore(self._generators.setdefault(entry.name, seeding.capture()))
        return await super().load(entry)

    async def _prepare_nodeset(self, nodeset: LoadedNodeset, nodes: Nodes) -> dict[str, JsonValue]:
        settings = self._settings[nodeset.name] = ReadSettings(nodes)
        if nodeset.nodeset is None:
            return await nodeset.prepare(nodes)
        return dict(await settings.watch(nodeset.prepare, nodes))

    def _is_users(self, name: str) -> bool:
        """Return whether it is a nodeset of the user's that lives in this process."""
        return not self.catalog.nodesets[name].bundled and self.nodesets[name].nodeset is not None

    def _take_snapshots(self) -> None:
        self._kept, self._deferred = {}, set(self.catalog.deferred)
        try:
            self._process = ProcessSnapshot()
            loose = [self.catalog.loose[node_type] for node_type in self.catalog.loose_files]
            self._code = Snapshot([*loose, *self._open_code.values()], self._process.objects)
        except UnknownStateError as error:
            self._obstacle = error
            return
        known = ChainMap(self._process.objects, self._code.objects)
        for name in filter(self._is_users, self.nodesets):
            try:
                self._kept[name] = Snapshot(self.nodesets[name].parts(), known)
            except UnknownStateError as error:
                if not self.catalog.nodesets[name].is_env:
                    self._obstacle = error
        try:
            self._libraries = Libraries([self._process, self._code, *self._kept.values()])
        except UnknownStateError as error:
            self._obstacle = error

    async def rest(self) -> None:
        """Undo what the run has left. Raise UnknownStateError if the lane must be closed."""
        if self._obstacle or self._process is None or self._code is None or self._libraries is None:
            raise self._obstacle or UnknownStateError("it has not loaded")
        for node_id, tool in self._open_code.items():
            if not tool.rest(node_id):
                raise UnknownStateError("the agent has a close(), which ends each run")
        if self._deferred != set(self.catalog.deferred) or self.nodesets.keys() - self._settings:
            raise UnknownStateError("a fire list loaded further nodes")
        for name in reversed(list(self.nodesets)):
            if not self._may_stay(name, self._process):
                self._kept.pop(name, None)
                await self.unload(name)
        snapshots = (self._process, self._code)
        for snapshot in snapshots:
            snapshot.check()
        self._libraries.check()
        for snapshot in (*snapshots, *self._kept.values()):
            snapshot.restore()
        for nodeset in self.nodesets.values():
            nodeset.containers = nodeset.new_containers()
        # Not imported here, since most lanes never need it.
        if served := sys.modules.get("agentcanvas_flows.llm.served"):
            served.forget_models()
        # A model that an episode made must not meet its successor.
        gc.collect()

    def _may_stay(self, name: str, process: ProcessSnapshot) -> bool:
        if name not in self._kept:
            return False
        snapshot = self._kept[name]
        try:
            snapshot.check()
            # It may be there to save what the run has gathered.
            if has_own(self.nodesets[name].nodeset, "shutdown", BaseNodeSet) and (
                snapshot.has_changed() or process.has_changed()
            ):
                raise UnknownStateError(f"'{name}' may have something left to do in shutdown()")
        except UnknownStateError:
            if self.catalog.nodesets[name].is_env:
                return False
            raise
        return True

    def carry_over(self, plan: Plan) -> bool:
        """Take the next run's settings. Return False if that run would load anything else."""
        if self._plan is None or self._signature(plan) != self._signature(self._plan):
            return False
        for name, settings in self._settings.items():
            nodes = _nodes_of(plan, self.catalog.nodesets[name].tools)
            # A shared host answers for itself.
            if name not in self._placement.shared and not settings.fit(nodes):
                return False
        earlier = {node.id: node.config for node in self._plan.nodes}
        return all(
            self._open_code[node.id].carry_over(node.id, earlier[node.id], node.config)
            for node in plan.nodes
            if node.id in self._open_code
        )

    def _signature(self, plan: Plan) -> object:
        """Return which code, nodesets and models a plan loads."""
        code = {node_type for node_type, tool in self.tools.items() if isinstance(tool, CodeNode)}
        calls = [node.config for node in plan.nodes if node.type == LlmCall.node_type]
        return (
            [(node.id, node.type) for node in plan.nodes if node.type in code],
            [entry.name for entry in self.catalog.used_by({node.type for node in plan.nodes})],
            {repr(LlmCall.profile_of(config)) for config in calls},
            {str(config.get("profile") or "") for config in calls},
        )


def _nodes_of(plan: Plan, types: Any) -> Nodes:
    return [(node.type, node.config) for node in plan.nodes if node.type in types]
