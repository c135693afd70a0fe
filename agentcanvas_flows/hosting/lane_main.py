"""The lane process: it holds the executor and the nodesets, and plays one episode at a time."""

from __future__ import annotations

import asyncio
import json
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

from ..engine.records import Observer, RunSettings
from ..engine.runner import LoopRunner
from ..engine.toolbox import Toolbox
from ..errors import InputError, describe
from ..graph.display import to_plain
from ..graph.plan import PlanNode
from ..graph.storage import parse_graph
from ..runs.error_bus import ErrorBus
from ..runs.recording import recording
from ..workspace import OpenGraph, Workspace
from .activity import ActivityWriter
from .episode_seeds import seed_for_choosing
from .lane import LaneSetup
from .panels import PanelDriver
from .placement import Placement
from .process import begin_as_child

_MAX_OUTPUT_CHARACTERS = 4000


class LaneWorker(Observer):
    """Each public coroutine answers the request of that name."""

    def __init__(self, setup: dict[str, Any], activity_file: str) -> None:
        self._setup = LaneSetup(**setup)
        self._activity = ActivityWriter(Path(activity_file))
        self._episode = ""
        workspace = Workspace(*map(Path, reversed(self._setup.workspaces)))
        catalog = (
            workspace.catalog.for_bundled_graph() if self._setup.bundled else workspace.catalog
        )
        graph = parse_graph(self._setup.graph, self._setup.graph_name)
        self._plan = workspace.compile(OpenGraph(self._setup.graph_name, graph, catalog))
        stem = Path(activity_file).with_suffix("")
        self._placement = Placement(workspace.roots, stem, self._setup.hosted)
        self._toolbox = Toolbox(catalog, self._placement)

    @property
    def lost_hosts(self) -> list[int]:
        return [port for loaded in self._toolbox.nodesets.values() if (port := loaded.lost_port)]

    def node_start(self, node: PlanNode, step: int) -> None:
        self._activity.set(self._episode, step, node.id, node.type)

    async def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        self._placement.shared = shared
        with ErrorBus().bridging_logs() as bus:
            loaded = await self._toolbox.prepare(self._plan)
        return {"loaded": to_plain(loaded), "warnings": list(bus.warnings)}

    async def survey(self, selectors: dict[str, Any]) -> int | None:
        return await (await self._panel()).survey(selectors)

    async def choose(self, key: str, selectors: dict[str, Any], index: int) -> dict[str, Any]:
        self._episode = key
        self._activity.set(key)
        seed_for_choosing(self._setup.seed, selectors, index)
        for nodeset in self._toolbox.nodesets.values():
            nodeset.begin_episode(key)
            nodeset.signal("episode_reset")
        return await (await self._panel()).choose(selectors, index)

    async def play(
        self, folder: str, execution_id: str, episode_id: str, seed: int, step_budget: int
    ) -> dict[str, Any]:
        settings = RunSettings(
            step_budget=step_budget,
            episode_seed=seed,
            episode_dir=Path(folder),
            check_values=self._setup.check_values,
            scored=True,
        )
        with recording(Path(folder), execution_id, "eval", self._setup.log_level) as record:
            observers = [self, *record.observers]
            outcome = await LoopRunner(self._plan, self._toolbox, settings, observers).run()
        for nodeset in self._toolbox.nodesets.values():
            nodeset.evict(episode_id)
        self._activity.set()
        outputs = to_plain(outcome.outputs)
        return {
            "status": "completed" if outcome.status == "done" else "error",
            "step_count": outcome.steps,
            "metrics": outcome.metrics,
            "error": to_plain("\n".join(outcome.errors)) or None,
            "failed_nodes": outcome.failed,
            "outputs": {k: v for k, v in outputs.items() if len(str(v)) <= _MAX_OUTPUT_CHARACTERS},
            "warnings": list(record.bus.warnings),
            "usage": dict(record.usage.totals),
            "served_models": sorted(record.usage.models),
        }

    async def close(self) -> None:
        await self._toolbox.close()

    async def _panel(self) -> PanelDriver:
        env = await self._toolbox.load(self._toolbox.catalog.nodesets[self._setup.env_nodeset])
        return PanelDriver(env, self._toolbox.nodesets.values())


async def serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=2**28)
    worker: LaneWorker | None = None
    reply: dict[str, Any]
    while line := await reader.readline():
        request, arguments = json.loads(line)
        try:
            if request == "open":
                worker, reply = LaneWorker(**arguments), {"value": None}
            else:
                reply = {"value": await getattr(worker, request)(**arguments)}
        except Exception as error:  # noqa: BLE001 - the parent decides what it costs
            if not isinstance(error, InputError) or error.__cause__:
                traceback.print_exc()
            reply = {"error": to_plain(describe(error)), "errno": getattr(error, "errno", None)}
        reply["lost_hosts"] = worker.lost_hosts if worker else []
        writer.write(json.dumps(reply).encode() + b"\n")
        await writer.drain()


if __name__ == "__main__":
    asyncio.run(serve(begin_as_child(int(sys.argv[1]))))
