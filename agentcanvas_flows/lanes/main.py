"""The lane process: it holds the executor and the nodesets, and plays one episode at a time."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

from ..engine.records import Observer, RunSettings
from ..engine.toolbox import Toolbox
from ..episodes.beginning import BegunEpisode, begin_episode, end_episode
from ..episodes.envs import source_of
from ..episodes.playing import Rollout
from ..errors import InputError, describe
from ..graph.display import to_plain
from ..graph.plan import PlanNode
from ..graph.storage import parse_graph
from ..hosting.placement import Placement
from ..hosting.process import ActivityWriter, begin_as_child
from ..keys import Masker
from ..llm.spending import Spending, use_spending
from ..nodes.catalog import Catalog
from ..nodes.forks import ending_children
from ..reads import begin_noting, note_episode
from ..runs.error_bus import ErrorBus
from ..runs.folder import CONTENT_FILE
from ..runs.recording import recording
from ..runs.results import FORMAT, EpisodeOutcome
from ..workspace import OpenGraph, Workspace
from .messages import REQUESTS, Begin, Close, Count, Loaded, Open, Play, Prepare, Reply

_MAX_OUTPUT_CHARACTERS = 4000


class LaneWorker(Observer):
    """Each public coroutine answers the request of that kind."""

    _begun: BegunEpisode

    def __init__(self, request: Open) -> None:
        self._setup = setup = request.setup
        # Its GPU may have been chosen after the process began.
        os.environ.update(setup.environment)
        begin_noting(setup.workspaces)
        self._activity = ActivityWriter(Path(request.activity_file))
        use_spending(
            Spending(setup.caps, Path(setup.spending_file) if setup.spending_file else None)
        )
        workspace = Workspace(*map(Path, reversed(setup.workspaces)))
        catalog = Catalog.discover(workspace.roots, setup.unused_files)
        catalog = catalog.for_bundled_graph() if setup.bundled else catalog
        graph = parse_graph(setup.graph, setup.graph_name)
        self._plan = workspace.compile(OpenGraph(setup.graph_name, graph, catalog))
        stem = Path(request.activity_file).with_suffix("")
        self._placement = Placement(workspace.roots, stem, setup.hosted)
        self._toolbox = Toolbox(catalog, self._placement)

    @property
    def lost_hosts(self) -> list[int]:
        return [port for loaded in self._toolbox.nodesets.values() if (port := loaded.lost_port)]

    def node_start(self, node: PlanNode, step: int) -> None:
        self._activity.set(self._begun.episode.key, step, node.id, node.type)

    async def prepare(self, request: Prepare) -> Loaded:
        self._placement.shared = request.shared
        with ErrorBus().bridging_logs() as bus:
            models = await self._toolbox.prepare(self._plan)
        return Loaded(models=to_plain(models), warnings=list(bus.warnings))

    async def count(self, request: Count) -> int | None:
        toolbox = self._toolbox
        env = await toolbox.load(toolbox.catalog.nodesets[self._setup.env_nodeset])
        return await source_of(env, toolbox.nodesets.values()).count(request.selectors)

    async def begin(self, request: Begin) -> BegunEpisode:
        self._activity.set(request.order.episode.key)
        note_episode()
        self._begun = await begin_episode(self._toolbox, request.order, self._plan)
        return self._begun

    async def play(self, request: Play) -> EpisodeOutcome:
        setup, toolbox = self._setup, self._toolbox
        settings = RunSettings(
            check_values=setup.check_values, allow_node_errors=setup.allow_node_errors, scored=True
        )
        with recording(
            Path(request.folder), request.execution_id, "eval", setup.log_level
        ) as record:
            rollout = Rollout(self._plan, toolbox, self._begun, record, settings, [self])
            outcome = await rollout.play(setup.strict)
        # Not before, since it holds the ground truth and the nodes can read this folder.
        log = Path(request.folder, "log.jsonl")
        # Logs are not synced, so a reader needs this to tell that one has lost its end.
        log_bytes = log.stat().st_size if log.exists() else 0
        content = {
            "format": FORMAT,
            "content": to_plain(self._begun.content),
            "log_bytes": log_bytes,
        }
        Path(request.folder, CONTENT_FILE).write_bytes(Masker()(json.dumps(content).encode()))
        end_episode(toolbox, self._begun)
        self._activity.set()
        outputs = to_plain(outcome.outputs).items()
        outcome.outputs = {k: v for k, v in outputs if len(str(v)) <= _MAX_OUTPUT_CHARACTERS}
        return outcome

    async def close(self, request: Close) -> None:
        await self._toolbox.close()


async def serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=2**28)
    worker: LaneWorker | None = None
    while line := await reader.readline():
        request, reply = REQUESTS.validate_python(json.loads(line)), Reply()
        try:
            if isinstance(request, Open):
                worker = LaneWorker(request)
            else:
                with ending_children():
                    answer: Any = await getattr(worker, request.kind)(request)
                reply.value = request.answer.dump_python(answer)
        except Exception as error:  # noqa: BLE001 - the parent decides what it costs
            if not isinstance(error, InputError) or error.__cause__:
                traceback.print_exc()
            number = getattr(error, "errno", None)
            reply.error = to_plain(describe(error))
            reply.errno = number if isinstance(number, int) else None
        reply.lost_hosts = worker.lost_hosts if worker else []
        writer.write(Masker()(json.dumps(vars(reply)).encode()) + b"\n")
        await writer.drain()


if __name__ == "__main__":
    asyncio.run(serve(begin_as_child(int(sys.argv[1]))))
