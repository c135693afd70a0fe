"""The nodesets that the studio's process has loaded, their memory, and their panels."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..engine.toolbox import Toolbox
from ..episodes.envs import FoundEnv, choose_split, find_env, nodesets_of
from ..episodes.panel_adapter import PanelAdapter
from ..errors import InputError, describe, suggest
from ..graph.display import to_plain
from ..graph.plan import Plan, PlanNode
from ..hosting.placement import Placement
from ..nodes.catalog import NodesetEntry
from ..nodes.loaded import SERVER_URLS, LoadedNodeset, settled
from ..resources.reservations import reserve_for_play
from ..workspace import OpenGraph, Workspace
from .protocol import Memory, Mode, NotFoundError

logger = logging.getLogger(__name__)


class LoadedNodesets:
    """The loaded nodesets. They change `memory` in place, and then call `remember`."""

    def __init__(
        self,
        workspace: Workspace,
        scratch: Path,
        memory: Memory,
        remember: Callable[[], None],
    ) -> None:
        self.catalog = workspace.catalog
        self.toolbox = Toolbox(self.catalog, self._place)
        self._roots, self._scratch = workspace.roots, scratch
        self._modes, self._selections = memory["modes"], memory["selections"]
        self._chosen_fields = memory["chosen_fields"]
        self._remember = remember
        self._entries: dict[str, NodesetEntry] = {}
        # Nodesets that were reserved for together share one reservation.
        self._reservations: dict[str, ExitStack] = {}
        # Reserved for without a graph, and so without knowing a model's device.
        self._provisional: set[str] = set()
        self._loading = asyncio.Lock()

    def mode(self, name: str) -> Mode | None:
        if name not in self.toolbox.nodesets:
            return None
        return "server" if name in SERVER_URLS else "local"

    def entry(self, name: str) -> NodesetEntry:
        if name not in self.catalog.nodesets:
            for failure in (f for f in self.catalog.failures if f.name == name):
                raise InputError(str(failure))
            hint = suggest(name, self.catalog.nodesets)
            raise NotFoundError(f"There is no nodeset '{name}'.{hint}")
        return self.catalog.nodesets[name]

    async def load(self, name: str, mode: Mode | None) -> LoadedNodeset:
        entry = self.entry(name)
        if mode and self.mode(name) not in (None, mode):
            await self._drop(name)
        if mode:
            self._modes[name] = mode
        self.toolbox.catalog = self.catalog
        async with self._loading:
            await self._load_all([entry], (), name)
        return self.toolbox.nodesets[name]

    async def unload(self, name: str) -> list[str]:
        if name not in self.toolbox.nodesets:
            self.entry(name)
        tools = list(self.toolbox.nodesets[name].tools) if self.mode(name) else []
        await self._drop(name)
        self._modes.pop(name, None)
        self._selections.pop(name, None)
        self._chosen_fields.pop(name, None)
        self._remember()
        return tools

    async def prepare(self, opened: OpenGraph, plan: Plan) -> FoundEnv | None:
        """Load all that a graph needs. Return its env, if it has one."""
        self.toolbox.catalog = opened.catalog
        self.toolbox.tools |= opened.catalog.loose
        entries = nodesets_of(opened, plan)
        async with self._loading:
            await self._load_all(entries, plan.nodes, opened.name)
        await self.toolbox.prepare(plan)
        try:
            env = await find_env(opened, plan)
        except InputError:
            return None
        name = env.entry.name
        if not self._selections.get(name):
            await self.set_field(name, "split", choose_split(None, opened, env))
        return env

    async def revive_panels(self) -> None:
        """Load the envs that an earlier process had loaded. Models can wait until they are used."""
        for name in self._modes.keys() - self.toolbox.nodesets.keys():
            entry = self.catalog.nodesets.get(name)
            if entry is not None and entry.is_env:
                try:
                    await self.load(name, None)
                except InputError as error:
                    logger.warning("%s", error)

    async def use_panel(
        self,
        name: str,
        use: Callable[[PanelAdapter], Any],
        given: dict[str, JsonValue] | None = None,
    ) -> JsonValue:
        """Return the panel's reply, and remember the selection that it leaves."""
        loaded = self._with_panel(name)
        adapter = PanelAdapter(loaded, self.toolbox.nodesets.values())
        reply = await _reply_of(name, lambda: use(adapter))
        known = self._selections.get(name, {}) | (given or {}) | reply
        names = (field.name for field in loaded.panel.fields)
        self._selections[name] = {field: known[field] for field in names if field in known}
        self._remember()
        return reply

    async def set_field(
        self, name: str, field: str, value: JsonValue, chosen: bool = False
    ) -> JsonValue:
        """Set a field of a panel. `chosen` says that somebody asked for this value."""
        reply = await self.use_panel(name, lambda p: p.set_field(field, value), {field: value})
        if chosen:
            self._chosen_fields[name] = list({*self._chosen_fields.get(name, ()), field})
            self._remember()
        return reply

    async def options(self, name: str, field: str) -> JsonValue:
        panel = self._with_panel(name).panel
        return await _reply_of(name, lambda: panel.get_options(field))

    async def chosen_episode(
        self, env: FoundEnv, opened: OpenGraph
    ) -> tuple[dict[str, JsonValue], int]:
        """Return the selectors and index that would choose the panel's episode in an evaluation."""
        name = env.entry.name
        await self.use_panel(name, PanelAdapter.state)
        values = dict(self._selections.get(name, {}))
        index = values.pop("episode_index", None) or 0
        if not str(index).strip().isdecimal():
            raise InputError(f"The panel of '{name}' has the episode_index {index!r:.40}.")
        split = values.pop("split", None) or choose_split(None, opened, env)
        # As on the command line, only the fields that somebody set: they go into a panel's seed.
        chosen = {k: v for k, v in values.items() if k in self._chosen_fields.get(name, ())}
        dataset = {k: v for k, v in chosen.items() if k == "dataset"}
        return dataset | {"split": split} | chosen, int(str(index))

    async def close(self) -> None:
        for name in reversed(list(self.toolbox.nodesets)):
            await self._drop(name)

    def _with_panel(self, name: str) -> LoadedNodeset:
        loaded = self.toolbox.nodesets.get(name)
        if loaded is None or loaded.panel is None:
            raise NotFoundError(f"No env panel '{name}' is loaded. Load its nodeset first.")
        return loaded

    def _place(self, entry: NodesetEntry) -> LoadedNodeset:
        self._entries[entry.name] = entry
        hosted = [name for name, mode in self._modes.items() if mode == "server"]
        return Placement(self._roots, self._scratch / "host", hosted)(entry)

    async def _load_all(
        self, entries: Sequence[NodesetEntry], nodes: Sequence[PlanNode], label: str
    ) -> None:
        loaded = self.toolbox.nodesets
        for entry in (entry for entry in entries if entry.name in loaded):
            # A bundled graph keeps a bundled nodeset that the workspace overrides.
            if self._entries[entry.name] is not entry or loaded[entry.name].lost_port:
                await self._drop(entry.name)
            elif nodes and entry.name in self._provisional:
                self._release(entry.name)
        unreserved = [entry for entry in entries if entry.name not in self._reservations]
        reservation = ExitStack()
        if unreserved:
            reservation.enter_context(reserve_for_play(unreserved, nodes, label))
        self._reservations |= {entry.name: reservation for entry in unreserved}
        self._provisional |= {entry.name for entry in unreserved if not nodes}
        try:
            for entry in (entry for entry in entries if entry.name not in loaded):
                await self.toolbox.load(entry)
                self._modes.setdefault(entry.name, "local")
                await self._select_again(entry.name)
        finally:
            for entry in (entry for entry in entries if entry.name not in loaded):
                self._release(entry.name)
                self._modes.pop(entry.name, None)
            self._remember()

    async def _select_again(self, name: str) -> None:
        for field, value in self._selections.get(name, {}).items():
            try:
                if value is not None:
                    await self.set_field(name, field, value)
            except InputError as error:
                logger.warning("'%s' could not keep %s = %r: %s", name, field, value, error)

    async def _drop(self, name: str) -> None:
        if name in self.toolbox.nodesets:
            await self.toolbox.unload(name)
        self._release(name)

    def _release(self, name: str) -> None:
        self._provisional.discard(name)
        reservation = self._reservations.pop(name, None)
        if reservation is not None and reservation not in self._reservations.values():
            reservation.close()


async def _reply_of(name: str, hook: Callable[[], object]) -> Any:
    try:
        return to_plain(await settled(hook()))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The panel of '{name}' failed: {describe(error)}") from error
