"""One execution of a graph in this process, with no Prefect."""

from __future__ import annotations

import os
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue

from ..agents import is_agent_object
from ..audit import Audit
from ..engine.records import RunSettings
from ..engine.toolbox import Toolbox
from ..episodes.beginning import EpisodeOrder, begin_episode, order_for
from ..episodes.envs import FoundEnv, find_env, nodesets_of, source_of
from ..episodes.playing import Rollout
from ..episodes.selection import selectors_of
from ..errors import InputError
from ..files import json_bytes, write_atomically, write_json
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..hosting.placement import Placement
from ..keys import Masker
from ..llm.profiles import current_profiles
from ..nodes.builtin.python_code import Code, using_original
from ..nodes.builtin.python_nodes import PythonAgent
from ..paths import BUNDLED, using_data
from ..resources.reservations import reserve_for_play
from ..runs.folder import make_dated_folder, now
from ..runs.hashes import sources
from ..runs.log import LogLevel
from ..runs.recording import recording
from ..runs.results import FORMAT, Findings
from ..workspace import OpenGraph, Source
from .job import compile_graph, conventions_of
from .provenance import code_files, pickled_sources
from .request import EvalRequest
from .sealing import shareable_content, store_copy


class RunResult(Findings):
    """What one execution gave. `outputs` holds the values themselves, arrays too."""

    format: int = FORMAT
    status: Literal["done", "error", "stopped", "rejected"]
    steps: int = 0
    firings: dict[str, int] = {}
    failed: list[str] = []
    errors: list[str] = []
    elapsed_sec: float = 0.0
    run_dir: str | None = None
    episode_id: str = ""
    seed: int | None = None
    # The one that was in force.
    step_budget: int | None = None
    # What each nodeset's `prepare` returned: models, with their revisions, devices and precisions.
    loaded: dict[str, JsonValue] = {}
    # As an evaluation of this episode would record them.
    conventions: dict[str, JsonValue] = {}

    @classmethod
    async def of(cls, rollout: Rollout, opened: OpenGraph, plan: Plan, folder: Path) -> RunResult:
        """Play `rollout`, and return what it gave."""
        outcome, ended, begun = await rollout.play(), rollout.ended, rollout.begun
        result = cls(
            **{name: getattr(outcome, name) for name in Findings.model_fields},
            status=ended.status,  # type: ignore[arg-type]
            steps=ended.steps,
            firings=ended.firings,
            failed=ended.failed,
            errors=ended.errors,
            elapsed_sec=round(ended.elapsed_s, 4),
            run_dir=str(folder),
            episode_id=begun.episode.episode_id,
            seed=begun.seed,
            step_budget=begun.step_budget,
        )
        notices = [*opened.notices, *plan.warnings, *current_profiles().warnings]
        result.warnings = [*notices, *map(str, opened.catalog.failures), *result.warnings]
        result.privileged = [*Audit(plan, opened.catalog).of_graph(), *result.privileged]
        return result

    def to_dict(self) -> dict[str, Any]:
        privileged = [way.model_dump() for way in self.privileged]
        return dict(to_plain(dict(self) | {"privileged": privileged}))


def describe_execution(folder: Path, opened: OpenGraph, log_level: LogLevel) -> None:
    write_json(folder / "graph.json", opened.graph.to_dict())
    about = {"graph_name": opened.name, "created_at": now(), "log_level": log_level}
    write_json(folder / "execution.json", {"format": FORMAT, **about, "notices": opened.notices})


def save_result(folder: Path, result: RunResult) -> None:
    write_atomically(folder / "result.json", Masker()(json_bytes(result.to_dict())))


async def run_once(request: EvalRequest, source: Source) -> RunResult:
    """Execute `source`, a graph or its name, on the request's first episode if it has an env."""
    workspace, opened, plan = await compile_graph(request, source, in_process=True)
    with (
        using_data(request.data),
        _agent_itself(source, plan),
        reserve_for_play(nodesets_of(opened, plan), plan.nodes, opened.name),
        tempfile.TemporaryDirectory() as logs,
    ):
        placement = Placement(workspace.roots, Path(logs) / "host", request.hosted)
        toolbox = Toolbox(opened.catalog, placement)
        try:
            loaded = await toolbox.prepare(plan)
            order, env = await _order(request, opened, plan, toolbox)
            order.requested_budget = request.step_budget
            begun = await begin_episode(toolbox, order, plan)
            in_force = await _conventions(env, order, plan) if env else {}
            folder = make_dated_folder(Path(str(request.out)) / "runs")
            describe_execution(folder, opened, request.log_level)
            _save_sources(folder, plan, workspace.roots)
            settings = RunSettings(
                check_values=request.check_values,
                allow_node_errors=request.allow_node_errors,
                record=request.record,
            )
            with recording(folder, folder.name, "canvas", request.log_level) as record:
                rollout = Rollout(plan, toolbox, begun, record, settings)
                result = await RunResult.of(rollout, opened, plan, folder)
        finally:
            failures = await toolbox.close()
    result.warnings += failures
    result.loaded, result.conventions = to_plain(loaded), to_plain(in_force)
    save_result(folder, result)
    return result


def _save_sources(folder: Path, plan: Plan, workspaces: list[Path]) -> None:
    """Keep the text of function agents and nodes, and of what they import from beside them."""
    files = {p for file in code_files(plan, workspaces).values() for p in sources(file, workspaces)}
    files = {path for path in files if not path.is_relative_to(BUNDLED / "nodesets")}
    common = os.path.commonpath([path.parent for path in files]) if files else ""
    texts = {path.relative_to(common): shareable_content(path, [common]) for path in files}
    texts |= {Path(name): text for name, text in pickled_sources(plan).items()}
    for name, text in texts.items():
        if text is not None:
            store_copy(folder, name, text)


def _agent_itself(source: Source, plan: Plan) -> AbstractContextManager[None]:
    configs = [node.config for node in plan.nodes if node.type == PythonAgent.node_type]
    return using_original(Code.of(configs[0]), source) if is_agent_object(source) else nullcontext()


async def _order(
    request: EvalRequest, opened: OpenGraph, plan: Plan, toolbox: Toolbox
) -> tuple[EpisodeOrder, FoundEnv | None]:
    try:
        env = await find_env(opened, plan)
    except InputError:
        if request.split or request.episode_indices or request.selectors or request.dataset:
            raise
        if request.record:
            raise InputError("--record keeps an env's steps, and this graph has no env.") from None
        return EpisodeOrder(env=None, run_seed=request.seed), None
    env.offer(plan, request.chosen_dataset)
    _, selectors = selectors_of(request, opened, env)
    await source_of(toolbox.nodesets[env.entry.name], toolbox.nodesets.values()).count(selectors)
    return await order_for(env, selectors, (request.episode_indices or [0])[0], request.seed), env


async def _conventions(env: FoundEnv, order: EpisodeOrder, plan: Plan) -> dict[str, Any]:
    episode = order.episode
    # Only a listed episode has its id before it begins.
    if episode.episode_id:
        await env.check_episodes(str(episode.selectors["split"]), [episode.episode_index])
    return await conventions_of(env, plan, order.requested_budget)
