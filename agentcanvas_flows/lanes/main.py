"""The lane process: it holds the executor and the nodesets, and plays one episode at a time.

Each call of a LaneWorker's method is one line of JSON, and so is its reply.
"""

import asyncio
import contextlib
import importlib
import inspect
import json
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any, cast, get_type_hints

from pydantic import BaseModel, JsonValue, TypeAdapter

from ..engine.records import Observer, RunSettings
from ..engine.toolbox import Toolbox
from ..episodes.beginning import BegunEpisode, EpisodeOrder, begin_episode, end_episode
from ..episodes.envs import source_of
from ..episodes.playing import Rollout
from ..errors import InputError, describe
from ..graph.display import to_plain
from ..graph.plan import PlanNode
from ..graph.storage import parse_graph
from ..hosting.host import Address
from ..hosting.placement import Placement
from ..hosting.process import ActivityWriter, begin_as_child, redirect_output
from ..hosting.template import serve_forks
from ..keys import Masker
from ..llm.spending import Caps, Spending, use_spending
from ..nodes import compat
from ..nodes.catalog import Catalog, scan_bundled_ahead
from ..nodes.forks import ending_children
from ..nodes.snapshots import UnknownStateError
from ..reads import (
    JOURNAL_VARIABLE,
    begin_noting,
    continue_noting,
    listening,
    note_episode,
    still_hold,
)
from ..runs.error_bus import ErrorBus
from ..runs.folder import CONTENT_FILE
from ..runs.recording import recording
from ..runs.results import FORMAT, EpisodeOutcome, Request
from ..workspace import OpenGraph, Workspace
from .warm_toolbox import WarmToolbox

_MAX_OUTPUT_CHARACTERS = 4000


class LaneSetup(BaseModel):
    """All that a lane needs to build the same Plan as its parent."""

    graph_name: str
    graph: dict[str, Any]
    bundled: bool
    workspaces: list[str]
    # The workspace's files that the graph does not use, with their node types. A lane imports
    # one only when a fire list asks for it, so that they are no inputs of the run.
    unused_files: dict[str, list[str]] = {}
    env_nodeset: str
    request: Request
    environment: dict[str, str] = {}
    caps: Caps = Caps()
    # Shared by the lanes of one machine.
    spending_file: str | None = None
    # Whether it may be asked to rest, and to play a further run.
    stays_warm: bool = False

    def spending(self) -> Spending:
        return Spending(self.caps, Path(self.spending_file) if self.spending_file else None)


class Loaded(BaseModel):
    # What each nodeset's `prepare` returned.
    models: dict[str, JsonValue]
    warnings: list[str]


class Reply(BaseModel):
    value: Any = None
    error: str | None = None
    errno: int | None = None
    # The ports of the hosts that the lane has found dead.
    lost_hosts: list[int] = []


class LaneWorker(Observer):
    """What the lane's parent calls, beginning with `open`."""

    _begun: BegunEpisode

    async def open(self, setup: LaneSetup, activity_file: str) -> None:
        self._setup = setup
        # Its GPU may have been chosen after the process began.
        os.environ.update(setup.environment)
        begin_noting(setup.workspaces)
        self._activity = ActivityWriter(Path(activity_file))
        use_spending(setup.spending())
        workspace = Workspace(*map(Path, reversed(setup.workspaces)))
        catalog = Catalog.discover(workspace.roots, setup.unused_files)
        catalog = catalog.for_bundled_graph() if setup.bundled else catalog
        self._read_to_compile = self._compile(setup, workspace, catalog)
        stem = Path(activity_file).with_suffix("")
        self._placement = Placement(workspace.roots, stem, setup.request.hosted)
        self._toolbox = (WarmToolbox if setup.stays_warm else Toolbox)(catalog, self._placement)
        self._warnings: list[str] = []

    def _compile(self, setup: LaneSetup, workspace: Workspace, catalog: Catalog) -> object:
        """Make the Plan, and return which files that took, as a node's `check_config` may read."""
        graph = parse_graph(setup.graph, setup.graph_name)
        with listening() as heard:
            self._plan = workspace.compile(OpenGraph(setup.graph_name, graph, catalog))
        return heard

    async def rest(self) -> str | None:
        """Undo what the run has left in this process. Return why that cannot be done, or None."""
        try:
            await cast(WarmToolbox, self._toolbox).rest()
        except UnknownStateError as obstacle:
            return str(obstacle)
        return None

    async def fits(self, setup: LaneSetup) -> bool:
        """Take up the next run's graph. Return False if that would load anything else."""
        toolbox = cast(WarmToolbox, self._toolbox)
        workspace = Workspace(*map(Path, reversed(setup.workspaces)))
        if self._compile(setup, workspace, toolbox.catalog) != self._read_to_compile:
            return False
        return toolbox.carry_over(self._plan) and still_hold(toolbox.notes)

    async def reopen(self, setup: LaneSetup, activity_file: str) -> None:
        """Do what `open` does, for a run that `fits`."""
        self._setup, activity = setup, Path(activity_file)
        redirect_output(activity.with_suffix(".log"))
        notes = cast(WarmToolbox, self._toolbox).notes
        continue_noting(setup.environment[JOURNAL_VARIABLE], notes)
        self._activity, self._placement.stem = ActivityWriter(activity), activity.with_suffix("")
        use_spending(setup.spending())

    @property
    def lost_hosts(self) -> list[int]:
        nodesets = self._toolbox.nodesets.values() if hasattr(self, "_toolbox") else ()
        return [port for loaded in nodesets if (port := loaded.lost_port)]

    def node_start(self, node: PlanNode, step: int) -> None:
        self._activity.set(self._begun.episode.key, step, node.id, node.type)

    async def prepare(self, shared: dict[str, Address]) -> Loaded:
        self._placement.shared = shared
        with ErrorBus().bridging_logs() as bus:
            models = await self._toolbox.prepare(self._plan)
        # What stays loaded gave its warnings in an earlier run.
        self._warnings = list(dict.fromkeys([*self._warnings, *bus.warnings]))
        return Loaded(models=to_plain(models), warnings=self._warnings)

    async def count(self, selectors: dict[str, Any]) -> int | None:
        toolbox = self._toolbox
        env = await toolbox.load(toolbox.catalog.nodesets[self._setup.env_nodeset])
        return await source_of(env, toolbox.nodesets.values()).count(selectors)

    async def begin(self, order: EpisodeOrder) -> BegunEpisode:
        self._activity.set(order.episode.key)
        note_episode()
        self._begun = await begin_episode(self._toolbox, order, self._plan)
        return self._begun

    async def play(self, folder: str, execution_id: str) -> EpisodeOutcome:
        """Play the episode that was begun last."""
        request, toolbox = self._setup.request, self._toolbox
        settings = RunSettings(
            check_values=request.check_values,
            allow_node_errors=request.allow_node_errors,
            scored=True,
            record=request.record,
        )
        with recording(Path(folder), execution_id, "eval", request.log_level) as record:
            rollout = Rollout(self._plan, toolbox, self._begun, record, settings, [self])
            outcome = await rollout.play(request.strict)
        # Not before, since it holds the ground truth and the nodes can read this folder.
        log = Path(folder, "log.jsonl")
        # Logs are not synced, so a reader needs this to tell that one has lost its end.
        log_bytes = log.stat().st_size if log.exists() else 0
        content = {
            "format": FORMAT,
            "content": to_plain(self._begun.content),
            "log_bytes": log_bytes,
        }
        if self._begun.floor_plan:
            content["floor_plan"] = self._begun.floor_plan
        Path(folder, CONTENT_FILE).write_bytes(Masker()(json.dumps(content).encode()))
        end_episode(toolbox, self._begun)
        self._activity.set()
        outputs = to_plain(outcome.outputs).items()
        outcome.outputs = {k: v for k, v in outputs if len(str(v)) <= _MAX_OUTPUT_CHARACTERS}
        return outcome

    async def close(self) -> list[str]:
        """Shut down, and return a sentence for each agent whose `close` failed."""
        return await self._toolbox.close()


def _checkers_of(method: Any) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    *arguments, answer = get_type_hints(method).values()
    return TypeAdapter(tuple[*arguments]), TypeAdapter(answer)  # type: ignore[valid-type]


# By the method's name: the checkers of its arguments, and of its answer.
CALLS = {
    name: _checkers_of(method)
    for name, method in inspect.getmembers(LaneWorker, inspect.iscoroutinefunction)
}


async def serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=2**28)
    worker = LaneWorker()
    while line := await reader.readline():
        (name, given), reply = json.loads(line), Reply()
        arguments, answer = CALLS[name]
        try:
            with ending_children():
                value = await getattr(worker, name)(*arguments.validate_python(given))
            reply.value = answer.dump_python(value)
        except Exception as error:  # noqa: BLE001 - the parent decides what it costs
            if not isinstance(error, InputError) or error.__cause__:
                traceback.print_exc()
            number = getattr(error, "errno", None)
            reply.error = to_plain(describe(error))
            reply.errno = number if isinstance(number, int) else None
        reply.lost_hosts = worker.lost_hosts
        writer.write(Masker()(json.dumps(vars(reply)).encode()) + b"\n")
        await writer.drain()


def _import_ahead(libraries: list[str]) -> None:
    """Import what every lane would, short of the user's code."""
    compat.install()
    scan_bundled_ahead()
    for name in libraries:
        # A lane that needs it will meet the same error, and can tell of it.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def main() -> None:
    """Be a lane. Given libraries before the socket's number, be the template of lanes."""
    libraries, descriptor = sys.argv[1:-1], int(sys.argv[-1])
    # A node's own parser must not see our arguments.
    del sys.argv[1:]
    if libraries:
        variables = dict(os.environ)
        _import_ahead(libraries)
        descriptor = serve_forks(descriptor, variables)
    asyncio.run(serve(begin_as_child(descriptor)))


if __name__ == "__main__":
    main()
