"""One execution of a graph in this process, with no Prefect."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ..engine.records import Outcome, RunSettings
from ..engine.runner import LoopRunner
from ..engine.toolbox import Toolbox
from ..errors import InputError
from ..files import write_json
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..hosting.episode_seeds import episode_seed, seed_for_choosing
from ..hosting.panels import PanelDriver
from ..hosting.placement import Placement
from ..nodes.seeding import derive_seed
from ..resources import reserve_for_play
from ..runs.folder import make_dated_folder, now
from ..runs.log import LogLevel
from ..runs.recording import Recording, recording
from ..runs.results import FORMAT
from ..workspace import OpenGraph, open_workspace
from .job import check_hosted, using_data
from .request import EvalRequest
from .selection import find_env, listed_id, nodesets_of, selectors_of


class RunResult(BaseModel):
    """What one execution gave. `outputs` holds the values themselves, arrays too."""

    format: int = FORMAT
    status: Literal["done", "error", "stopped", "rejected"]
    outputs: dict[str, Any] = {}
    steps: int = 0
    firings: dict[str, int] = {}
    failed: list[str] = []
    metrics: dict[str, float] = {}
    errors: list[str] = []
    warnings: list[str] = []
    usage: dict[str, int | float] = {}
    elapsed_sec: float = 0.0
    run_dir: str | None = None

    @classmethod
    def of(cls, outcome: Outcome, record: Recording, folder: Path, notices: list[str]) -> RunResult:
        return cls(
            status=outcome.status,  # type: ignore[arg-type]
            outputs=outcome.outputs,
            steps=outcome.steps,
            firings=outcome.firings,
            failed=outcome.failed,
            metrics=outcome.metrics,
            errors=outcome.errors,
            warnings=[*notices, *record.bus.warnings],
            usage=dict(record.usage.totals),
            elapsed_sec=round(outcome.elapsed_s, 4),
            run_dir=str(folder),
        )

    def to_dict(self) -> dict[str, Any]:
        return dict(to_plain(dict(self)))


def describe_execution(folder: Path, opened: OpenGraph, log_level: LogLevel) -> None:
    write_json(folder / "graph.json", opened.graph.to_dict())
    about = {"graph_name": opened.name, "created_at": now(), "log_level": log_level}
    write_json(folder / "execution.json", {"format": FORMAT, **about, "notices": opened.notices})


async def run_once(request: EvalRequest, source: Any) -> RunResult:
    """Execute `source`, a graph or its name, on the request's first episode if it has an env."""
    workspace = open_workspace(request.workspace, request.active_workspace_dir)
    opened = workspace.open(source, request.overrides, request.swaps)
    plan = workspace.compile(opened)
    check_hosted(request, opened, plan)
    with (
        using_data(request.data),
        reserve_for_play(nodesets_of(opened, plan), plan.nodes, opened.name),
        tempfile.TemporaryDirectory() as logs,
    ):
        placement = Placement(workspace.roots, Path(logs) / "host", request.hosted)
        toolbox = Toolbox(opened.catalog, placement)
        try:
            await toolbox.prepare(plan)
            seed, budget = await _choose_episode(request, opened, plan, toolbox)
            folder = make_dated_folder(Path(str(request.out)) / "runs")
            describe_execution(folder, opened, request.log_level)
            settings = RunSettings(
                step_budget=request.step_budget or budget,
                episode_seed=seed,
                episode_dir=folder,
                check_values=request.check_values,
            )
            with recording(folder, folder.name, "canvas", request.log_level) as record:
                outcome = await LoopRunner(plan, toolbox, settings, record.observers).run()
        finally:
            await toolbox.close()
    notices = [*opened.notices, *plan.warnings, *map(str, opened.catalog.failures)]
    result = RunResult.of(outcome, record, folder, notices)
    write_json(folder / "result.json", result.to_dict())
    return result


async def _choose_episode(
    request: EvalRequest, opened: OpenGraph, plan: Plan, toolbox: Toolbox
) -> tuple[int, int | None]:
    """Choose as an evaluation does. Gives the episode's seed and its step budget."""
    asked = request.split or request.episode_indices or request.selectors
    try:
        env = await find_env(opened, plan)
    except InputError:
        if asked:
            raise
        return derive_seed(request.seed, ""), None
    env.offer(request, plan)
    split, selectors = selectors_of(request, opened, env)
    index = (request.episode_indices or [0])[0]
    panel = PanelDriver(toolbox.nodesets[env.entry.name], toolbox.nodesets.values())
    await panel.survey(selectors)
    seed_for_choosing(request.seed, selectors, index)
    chosen = await panel.choose(selectors, index)
    episode_id = chosen["episode_id"] or await listed_id(env, split, selectors, index)
    return episode_seed(request.seed, episode_id, index), chosen["step_budget"]
