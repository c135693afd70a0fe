"""The node instances and loaded nodesets that runs draw on."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from pydantic import JsonValue

from ..errors import AgentCanvasError, InputError, describe
from ..graph.plan import Plan
from ..nodes.base import BaseCanvasNode
from ..nodes.builtin.llm_call import LlmCall
from ..nodes.builtin.python_nodes import CodeNode
from ..nodes.catalog import Catalog, NodesetEntry
from ..nodes.forks import ending_children
from ..nodes.loaded import LoadedNodeset
from ..nodes.logged import LoggedError, listening_to_logs
from ..nodes.verbs import verb_of

logger = logging.getLogger(__name__)


def load_in_process(entry: NodesetEntry) -> LoadedNodeset:
    return LoadedNodeset(type(entry.instance)())


class Toolbox:
    """Loads nodesets on demand and keeps them between runs. `loader` decides where each lives."""

    def __init__(
        self, catalog: Catalog, loader: Callable[[NodesetEntry], LoadedNodeset] = load_in_process
    ) -> None:
        self.catalog = catalog
        self.nodesets: dict[str, LoadedNodeset] = {}
        self.tools: dict[str, BaseCanvasNode] = dict(catalog.loose)
        self.owners: dict[str, LoadedNodeset] = {}
        self._loader = loader
        # What the code of a function agent or node logged as errors while it loaded.
        self._code_errors: list[LoggedError] = []
        # The function agents and nodes that are loaded, by node id.
        self._open_code: dict[str, CodeNode] = {}

    async def load(self, entry: NodesetEntry) -> LoadedNodeset:
        if entry.name not in self.nodesets:
            nodeset = self._loader(entry)
            await nodeset.open()
            self.nodesets[entry.name] = nodeset
            for node_type, tool in nodeset.tools.items():
                if self.catalog.owners.get(node_type, entry) is entry:
                    self.tools[node_type], self.owners[node_type] = tool, nodeset
        return self.nodesets[entry.name]

    async def prepare(self, plan: Plan) -> dict[str, dict[str, JsonValue]]:
        """Load all that a Plan needs, and return what each nodeset wants recorded with the run."""
        for failure in await self.close_agents():
            logger.warning("%s", failure)
        recorded, self._code_errors = {}, []
        env = next((node.config for node in plan.nodes if verb_of(node.type) == "reset"), {})
        # These go first, since an agent's file may register the env that it plays in.
        for node in plan.nodes:
            if isinstance(tool := self.tools.get(node.type), CodeNode):
                with listening_to_logs() as logged, ending_children():
                    recorded[f"node {node.id}"] = await tool.prepare(node.id, node.config, env)
                self._open_code[node.id] = tool
                said = f"Node '{node.id}' reported an error while loading"
                self._code_errors += [error.after(said) for error in logged.errors]
        for entry in self.catalog.used_by({node.type for node in plan.nodes}):
            nodeset = await self.load(entry)
            used = [(node.type, node.config) for node in plan.nodes if node.type in entry.tools]
            recorded[entry.name] = await self._prepare_nodeset(nodeset, used)
        if calls := [node.config for node in plan.nodes if node.type == LlmCall.node_type]:
            recorded[LlmCall.node_type] = LlmCall.prepare(calls)
        return {name: record for name, record in recorded.items() if record}

    async def _prepare_nodeset(
        self, nodeset: LoadedNodeset, nodes: list[tuple[str, dict[str, Any]]]
    ) -> dict[str, JsonValue]:
        return await nodeset.prepare(nodes)

    def load_errors(self, node_types: set[str]) -> list[LoggedError]:
        """Return what the code behind these types logged as errors while it loaded."""
        found = [
            error.after(f"Nodeset '{entry.name}' reported an error while loading")
            for entry in self.catalog.used_by(node_types)
            if entry.name in self.nodesets
            for error in (*entry.import_errors, *self.nodesets[entry.name].load_errors)
        ]
        found += self._code_errors
        return found + [
            error.after(f"The file of {node_type} reported an error while loading")
            for node_type in sorted(node_types & self.catalog.loose_errors.keys())
            for error in self.catalog.loose_errors[node_type]
        ]

    async def find(self, node_type: str) -> BaseCanvasNode:
        """Return the tool for a type that the graph did not name: that of a fire list's child."""
        self.catalog.import_deferred(node_type)
        if node_type in self.catalog.owners:
            await self.load(self.catalog.owners[node_type])
        elif node_type in self.catalog.loose:
            self.tools[node_type] = self.catalog.loose[node_type]
        if node_type not in self.tools:
            fault = f"unknown type '{node_type}'.{self.catalog.explain_unknown(node_type)}"
            raise InputError(" ".join([fault, *self.catalog.import_failures(node_type)]))
        return self.tools[node_type]

    async def unload(self, name: str) -> None:
        nodeset = self.nodesets.pop(name)
        for node_type in [t for t, owner in self.owners.items() if owner is nodeset]:
            del self.tools[node_type], self.owners[node_type]
        try:
            await nodeset.close()
        except Exception as error:  # noqa: BLE001 - the others must still be shut down
            logger.warning("Nodeset '%s' failed to shut down: %s", name, describe(error))

    async def close_agents(self) -> list[str]:
        """Call each function agent's `close`, and return a sentence for each that failed."""
        failures = []
        while self._open_code:
            node_id, tool = self._open_code.popitem()
            try:
                with ending_children():
                    await tool.close(node_id)
            except AgentCanvasError as error:
                failures.append(str(error))
        return failures

    async def close(self) -> list[str]:
        """End the agents, then the nodesets. Return what `close_agents` does."""
        failures = await self.close_agents()
        for name in reversed(list(self.nodesets)):
            await self.unload(name)
        return failures
