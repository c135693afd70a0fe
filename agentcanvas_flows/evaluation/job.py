"""A Job: a request after everything has been checked that needs no model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import GraphError, InputError, suggest
from ..graph.model import Graph
from ..graph.plan import Plan
from ..hosting.lane import Lane, LaneLostError, LaneSetup
from ..llm.cache import MODE_VARIABLE, cache_mode
from ..nodes.base import BaseNodeSet
from ..nodes.builtin.llm_call import LlmCall
from ..nodes.catalog import NodesetEntry
from ..runs.error_bus import ErrorBus
from ..runs.folder import RunFolder
from ..runs.results import RunSpec
from ..workspace import OpenGraph, Workspace, open_workspace
from . import provenance, standing_hosts
from .request import EvalRequest
from .selection import Env, Selection, find_env, nodesets_of, select


@dataclass
class Subject:
    """The graph of a request, compiled, with its env."""

    request: EvalRequest
    workspace: Workspace
    opened: OpenGraph
    plan: Plan
    env: Env
    # Variables for its lanes and hosts.
    environment: dict[str, str]

    def __post_init__(self) -> None:
        self.env.offer(self.request, self.plan)
        self.fingerprints = self._hash_files()

    def check_unchanged(self) -> None:
        """A lane reads the files when it starts, which may be hours after the run did."""
        now = self._hash_files()
        if changed := sorted({name for name, _ in now.items() ^ self.fingerprints.items()}):
            raise InputError(
                f"This changed during the run: {', '.join(changed)}. Undo that and --resume, or "
                "add --force to mix the results."
            )

    def _hash_files(self) -> dict[str, str]:
        opened, plan, roots = self.opened, self.plan, self.workspace.roots
        hooks = [hook.model_dump() for hook in self.workspace.hooks()]
        return provenance.fingerprints(opened, plan, roots) | {
            "workspace hooks": provenance.content_hash(hooks),
            "LLM profiles": provenance.content_hash(provenance.profiles(opened, plan, roots)),
        }

    @classmethod
    async def open(cls, request: EvalRequest, graph: Graph | None = None) -> Subject:
        if graph is None and not request.graph_name:
            raise InputError("Name a graph to evaluate, or a run to --resume.")
        workspace = open_workspace(request.workspace, request.active_workspace_dir)
        opened = workspace.open(graph or request.graph_name, request.overrides, request.swaps)
        plan = workspace.compile(opened)
        check_hosted(request, opened, plan)
        env, variables = await find_env(opened, plan), {"AGENTCANVAS_DATA": request.data or ""}
        variables[MODE_VARIABLE] = request.model_cache or cache_mode()
        if request.attach and variables[MODE_VARIABLE] == "replay":
            raise InputError("An attached host keeps its own cache mode, so it cannot replay.")
        return cls(request, workspace, opened, plan, env, variables)

    @property
    def nodesets(self) -> list[NodesetEntry]:
        return nodesets_of(self.opened, self.plan)

    @property
    def shareable(self) -> list[NodesetEntry]:
        """Those that lanes may share. An env never is, whatever it says: it holds one episode."""
        shared = (e for e in self.nodesets if e.instance.parallelism != "replicated")
        return [e for e in shared if e is not self.env.entry and e.instance.env_panel is None]

    @property
    def startup_timeout_s(self) -> float:
        return max(float(entry.instance.startup_timeout) for entry in self.nodesets)

    @property
    def step_time_s(self) -> float:
        """The request's, else the longest that a nodeset of the graph states."""
        default = BaseNodeSet.default_per_step_budget_sec
        stated = {float(e.instance.default_per_step_budget_sec) for e in self.nodesets} - {default}
        return self.request.per_step_budget_sec or max(stated, default=default)

    def model_faults(self) -> list[str]:
        """An llmCall without a usable profile would answer a placeholder, and be scored."""
        nodes = [node for node in self.plan.nodes if node.type == LlmCall.node_type]
        reasons = {node.id: LlmCall.why_no_model(node.config) for node in nodes}
        return [f"node '{node_id}': {reason}" for node_id, reason in reasons.items() if reason]

    def lane_setup(self) -> LaneSetup:
        return LaneSetup(
            graph_name=self.opened.name,
            graph=self.opened.graph.to_dict(),
            bundled=self.opened.bundled,
            workspaces=[str(root) for root in self.workspace.roots],
            env_nodeset=self.env.entry.name,
            seed=self.request.seed,
            log_level=self.request.log_level,
            check_values=self.request.check_values,
            hosted=self.request.hosted,
            environment=self.environment,
        )

    @asynccontextmanager
    async def scout(self) -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        """Ask the env's panel, in a lane that starts at the first question and loads no model."""
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            lane = Lane(0, self.lane_setup(), folder)
            stack.push_async_callback(lane.close)

            async def ask(request: str, **arguments: Any) -> Any:
                try:
                    if not lane.alive:
                        await lane.start(self.startup_timeout_s)
                    return await lane.ask(request, self.startup_timeout_s, **arguments)
                except LaneLostError as error:
                    raise InputError(f"The env cannot load. {error}\n{error.output}") from None

            yield ask

    async def select(self) -> Selection:
        async with self.scout() as ask:
            return await select(
                self.request, self.opened, self.env, lambda s: ask("survey", selectors=s)
            )


@dataclass
class Job:
    subject: Subject
    spec: RunSpec
    # Set for a resume; otherwise made when the job starts.
    folder: RunFolder | None = None
    notices: Sequence[str] = ()

    @property
    def request(self) -> EvalRequest:
        return self.subject.request


def check_hosted(request: EvalRequest, opened: OpenGraph, plan: Plan) -> None:
    used = {entry.name for entry in nodesets_of(opened, plan)}
    for name in set(request.hosted) - used:
        raise InputError(f"--host: the graph uses no nodeset '{name}'.{suggest(name, used)}")


@contextmanager
def using_data(folder: str | None) -> Iterator[None]:
    """Nodesets find their data through the environment, which also reaches lanes and hosts."""
    if folder and not Path(folder).is_dir():
        raise InputError(f"The data folder {folder} does not exist.")
    before = os.environ.get("AGENTCANVAS_DATA", "")
    os.environ["AGENTCANVAS_DATA"] = folder or ""
    try:
        yield
    finally:
        os.environ["AGENTCANVAS_DATA"] = before


async def plan_job(request: EvalRequest, graph: Graph | None = None) -> Job:
    with using_data(request.data), ErrorBus().bridging_logs() as bus:
        subject = await Subject.open(request, graph)
        if faults := subject.model_faults():
            raise GraphError(subject.opened.name, faults, subject.plan.warnings)
        await standing_hosts.addresses(subject)
        selection = await subject.select()
        if selection.listing is not None:
            indices = [episode.episode_index for episode in selection.episodes]
            await subject.env.ask("check_episodes", selection.split, indices)
    opened, metadata = subject.opened, subject.env.metadata
    spec = RunSpec(
        graph_name=opened.name,
        graph_path=str(opened.path) if opened.path else None,
        description=opened.graph.description or "",
        request=request.model_dump(mode="json"),
        env_nodeset=subject.env.entry.name,
        split=selection.split,
        split_size=selection.split_size,
        rates=[str(name) for name in metadata.get("rates") or ()],
        conventions=dict(metadata.get("conventions") or {}),
        episodes=selection.episodes,
        fingerprints=subject.fingerprints,
        profiles=provenance.profiles(opened, subject.plan, subject.workspace.roots),
        notices=[*opened.notices, *subject.plan.warnings, *_lost_overrides(subject), *bus.warnings],
        environment=provenance.environment(subject.workspace.roots[-1]),
    )
    return Job(subject, spec)


def _lost_overrides(subject: Subject) -> list[str]:
    """A file of nodes/ that fails to import may have been meant to replace a node of the graph.

    A broken nodeset needs no notice: the catalogue drops the one that it was to override.
    """
    folders = [] if subject.opened.bundled else [root / "nodes" for root in subject.workspace.roots]
    return [str(f) for f in subject.opened.catalog.failures if f.file.parent in folders]


async def list_episodes(request: EvalRequest) -> list[dict[str, Any]]:
    """The selected episodes: from the env's listing, or else by choosing each in its panel."""
    with using_data(request.data):
        subject = await Subject.open(request)
        selection = await subject.select()
        rows = []
        async with subject.scout() as ask:
            for episode in selection.episodes:
                index = episode.episode_index
                if selection.listing is not None:
                    row = selection.listing[index]
                else:
                    chosen = await ask("choose", key="", selectors=episode.selectors, index=index)
                    row = chosen.pop("content") | chosen
                rows.append({"episode_index": index, **row})
    return rows
