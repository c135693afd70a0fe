"""A Job: a request after everything has been checked that needs no model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ..audit import Audit
from ..episodes.beginning import EpisodeOrder
from ..episodes.envs import FoundEnv, find_env, nodesets_of
from ..episodes.selection import Selection, select, shard_of
from ..errors import GraphError, InputError, suggest
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..graph.report import Privilege
from ..graph.storage import read_graph
from ..hosting import standing_hosts
from ..hosting.host import Address
from ..lanes.lane import PoolSetup, QueryLane
from ..lanes.main import LaneSetup, LaneWorker
from ..lanes.watch import InputWatch
from ..llm.cache import MODE_VARIABLE, PART_VARIABLE, cache_mode
from ..llm.profiles import PROFILE_VARIABLE, config_of, current_profiles
from ..nodes.base import BaseNodeSet
from ..nodes.builtin.llm_call import LlmCall
from ..nodes.catalog import NodesetEntry
from ..nodes.episode import Episode as ListedEpisode
from ..nodes.episode import described
from ..nodes.judge import Judge
from ..nodes.scoring import Metric
from ..paths import host_name, using_data
from ..reads import RESTORED_VARIABLE
from ..runs import conventions
from ..runs.error_bus import ErrorBus
from ..runs.folder import RunFolder
from ..runs.inputs import Inputs, model_of
from ..runs.options import BULKY, OPTIONS
from ..runs.results import RULES, Episode, Request, RunSpec
from ..workspace import OpenGraph, Source, Workspace, open_workspace
from . import provenance
from .changes_since import refuse_edited_run
from .judging import NO_JUDGE, JudgeChoice, ModelJudge, chosen_judge
from .request import EvalRequest


@dataclass
class Subject:
    """The graph of a request, compiled, with its env."""

    request: EvalRequest
    workspace: Workspace
    opened: OpenGraph
    plan: Plan
    env: FoundEnv
    # Variables for its lanes and hosts.
    environment: dict[str, str]
    # The rules of the run that it is played for.
    rules: int = RULES

    def __post_init__(self) -> None:
        self.env.offer(self.plan, self.request.chosen_dataset)
        self.env_budget = self.env.declared.step_budget
        self.fingerprints = provenance.fingerprints(self.opened, self.plan)
        self.expected = provenance.expected_inputs(
            self.opened, self.plan, self.workspace.roots, self.request
        )

    def check_unchanged(self) -> None:
        """Raise InputError if this package has been upgraded since the run was planned."""
        now = provenance.fingerprints(self.opened, self.plan)
        if changed := sorted({name for name, _ in now.items() ^ self.fingerprints.items()}):
            raise InputError(
                f"This changed during the run: {', '.join(changed)}. Undo that and --resume, or "
                "add --force to mix the results."
            )

    @classmethod
    async def open(
        cls, request: EvalRequest, graph: Source | None = None, env_revision: int | None = None
    ) -> Subject:
        if graph is None and not request.graph_name:
            raise InputError("Name a graph to evaluate, or a run to --resume.")
        workspace, opened, plan = await compile_graph(request, graph or request.graph_name)
        env = await find_env(opened, plan, env_revision)
        variables = {"AGENTCANVAS_DATA": request.data or ""}
        # A resume is planned in its run's own folders, and its lanes start later.
        variables["PWD"] = str(Path.cwd())
        variables["PYTHONPATH"] = os.pathsep.join(provenance.import_path())
        variables |= {n: os.environ.get(n, "") for n in (PROFILE_VARIABLE, RESTORED_VARIABLE)}
        variables[MODE_VARIABLE] = request.model_cache or cache_mode()
        if request.shard:
            variables[PART_VARIABLE] = f"-{host_name()}"
        if request.attach and variables[MODE_VARIABLE] == "replay":
            raise InputError(
                "The cache mode `replay` cannot be combined with --attach, because the process "
                "that `agentcanvas host` started has its own cache mode. Leave one of them out."
            )
        return cls(request, workspace, opened, plan, env, variables)

    @property
    def nodesets(self) -> list[NodesetEntry]:
        return nodesets_of(self.opened, self.plan)

    @property
    def shareable(self) -> list[NodesetEntry]:
        """Return the nodesets that lanes may share. No env is one, since it holds one episode."""
        shared = (e for e in self.nodesets if e.instance.parallelism != "replicated")
        return [e for e in shared if e is not self.env.entry and not e.is_env]

    @property
    def startup_timeout_s(self) -> float:
        return max(float(entry.instance.startup_timeout) for entry in self.nodesets)

    @property
    def step_time_s(self) -> float:
        """Return a step's time limit: the request's, else the longest that a nodeset states."""
        default = BaseNodeSet.default_per_step_budget_sec
        stated = {float(e.instance.default_per_step_budget_sec) for e in self.nodesets} - {default}
        return self.request.per_step_budget_sec or max(stated, default=default)

    def model_faults(self) -> list[str]:
        """Name each llmCall that has no usable profile. Its placeholder would be scored."""
        nodes = [node for node in self.plan.nodes if node.type == LlmCall.node_type]
        reasons = {node.id: LlmCall.why_no_model(node.config) for node in nodes}
        return [f"node '{node_id}': {reason}" for node_id, reason in reasons.items() if reason]

    def check_prices(self) -> None:
        """Raise InputError for a model with no price. One named in code is checked when called."""
        from ..llm import providers, served

        used = [
            LlmCall.profile_of(n.config) for n in self.plan.nodes if n.type == LlmCall.node_type
        ]
        named = provenance.profiles(self.plan)
        used += [current_profiles().find(name) for name in named if name or not used]
        for config in filter(None, map(config_of, used)):
            if not providers.has_price(config):
                model = f"{config.provider}/{config.model}"
                raise InputError(f"--max-cost needs a price for {model}. {served.PRICE_FIX}")

    def lane_setup(self) -> LaneSetup:
        return LaneSetup(
            graph_name=self.opened.name,
            graph=self.opened.graph.to_dict(),
            bundled=self.opened.bundled,
            workspaces=[str(root) for root in self.workspace.roots],
            unused_files=self._unused_files(),
            env_nodeset=self.env.entry.name,
            request=self.request.unedited().without(*BULKY),
            environment=self.environment,
            caps=self.request.caps,
        )

    def _unused_files(self) -> dict[str, list[str]]:
        used = provenance.node_files(self.opened.catalog, self.plan)
        offered = self.opened.catalog.types_by_file().items()
        return {str(file): types for file, types in offered if file not in used}

    def pool_setup(self) -> PoolSetup:
        return PoolSetup(
            lane=self.lane_setup(),
            catalog=self.opened.catalog,
            shareable=[entry for entry in self.shareable if entry.name not in self.request.attach],
            attached=self.attached,
            order=self.order,
            expected=self.expected,
            check_unchanged=self.check_unchanged,
            startup_timeout_s=self.startup_timeout_s,
            step_time_s=self.step_time_s,
            nodes={
                entry.name: [(n.type, n.config) for n in self.plan.nodes if n.type in entry.tools]
                for entry in self.shareable
            },
        )

    async def attached(self) -> dict[str, Address]:
        return await standing_hosts.attached(
            self.request.attach, self.shareable, self.workspace.roots
        )

    def order(self, episode: Episode) -> EpisodeOrder:
        revision = self.env.revision
        return EpisodeOrder(
            env=self.env.entry.name,
            episode=episode,
            run_seed=self.request.seed,
            earlier_rules=self.rules < RULES,
            env_revision=revision if revision < self.env.declared.revision else None,
            requested_budget=self.request.step_budget,
            env_budget=self.env_budget,
            rates=self.env.rates,
        )

    def query_lane(self) -> QueryLane:
        return QueryLane(self.lane_setup(), self.startup_timeout_s)

    async def select(self) -> Selection:
        async with self.query_lane() as query_lane:
            return await select(
                self.request, self.opened, self.env, lambda s: query_lane.ask(LaneWorker.count, s)
            )


@dataclass
class Job:
    subject: Subject
    spec: RunSpec
    # Set for a resume; otherwise made when the job starts.
    folder: RunFolder | None = None
    notices: Sequence[str] = ()
    # Ways to ground truth that a resume has found, beyond those in the spec.
    privileged: Sequence[Privilege] = ()
    # The episodes of all the shards, if this is a new shard.
    whole_selection: list[Episode] | None = None
    # The code and the profiles that a new run was planned with.
    planned: Inputs | None = None
    # The folder in which a rerun's files were restored. It is deleted with the job.
    restored: object = None
    judge: ModelJudge | None = None

    def __post_init__(self) -> None:
        self.subject.rules = self.spec.rules

    @property
    def request(self) -> EvalRequest:
        return self.subject.request


async def compile_graph(
    request: EvalRequest, graph: Source, in_process: bool = False
) -> tuple[Workspace, OpenGraph, Plan]:
    """Open a graph with the request's edits, and compile it."""
    workspace = open_workspace(request.workspace, request.active_workspace_dir)
    edits = (request.overrides, request.swaps, request.env_choice)
    opened = workspace.open(graph, *edits, in_process=in_process)
    plan = workspace.compile(opened)
    used = {entry.name for entry in nodesets_of(opened, plan)}
    for name in set(request.hosted) - used:
        raise InputError(f"--host: the graph uses no nodeset '{name}'.{suggest(name, used)}")
    if not request.resume:
        await refuse_edited_run(opened, plan, workspace.roots, request)
    return workspace, opened, plan


async def conventions_of(env: FoundEnv, plan: Plan, step_budget: int | None) -> dict[str, Any]:
    """Return all that defines the task. The env has checked the episodes before."""
    declared, idle = env.declared, await env.idle_settings()
    settings = conventions.of_settings(env.entry.tools, env.offered["nodes"])
    # The outermost loop's own budget wins over the env's, as the request's does.
    step_budget = step_budget or (plan.root.budget if plan.root else None)
    return (
        declared.conventions
        | {name: value for name, value in settings.items() if name not in idle}
        | conventions.of_chunks(declared.conventions, (node.config for node in plan.nodes))
        | conventions.of_budget(step_budget, declared.step_budget)
        | conventions.of_graphs_judges(plan)
    )


async def plan_job(
    request: EvalRequest, graph: Source | None = None, env_revision: int | None = None
) -> Job:
    """Check all of a request that needs no model, and return the new run that it asks for."""
    with using_data(request.data), ErrorBus().bridging_logs() as bus:
        subject = await Subject.open(request, graph, env_revision)
        if faults := subject.model_faults():
            raise GraphError(subject.opened.name, faults, subject.plan.warnings)
        if request.max_cost is not None:
            subject.check_prices()
        await subject.attached()
        selection = await subject.select()
        if selection.listing is not None:
            indices = [episode.episode_index for episode in selection.episodes]
            await subject.env.check_episodes(selection.split, indices)
        in_force = await conventions_of(subject.env, subject.plan, request.step_budget)
        marking = await subject.env.judge(selection.split)
        judge, judged = _judging(request, marking)
    opened, plan = subject.opened, subject.plan
    declared, episodes = subject.env.declared, selection.episodes
    audit = Audit(plan, opened.catalog)
    notices = [*opened.notices, *plan.warnings]
    # It is no error, since another task of a suite may have open answers.
    if marking is None and request.judge not in (None, NO_JUDGE):
        notices.append(f"--judge is not used, since {selection.split} has no open answers.")
    # A setting's file is hashed when the run starts, since the runs before it may write to it.
    code = (await InputWatch(replace(subject.expected, named={})).look()).inputs
    code.profiles = provenance.profiles(plan)
    spec = RunSpec(
        graph_name=opened.name,
        graph_path=str(opened.path) if opened.path else None,
        description=opened.graph.description or "",
        request=Request.model_validate(request.model_dump(mode="json")),
        env_nodeset=subject.env.entry.name,
        split=selection.split,
        split_size=selection.split_size,
        rates=[each.name for each in declared.metrics if each == Metric.rate(each.name)],
        metrics=declared.metrics,
        judged=judged,
        judged_in_graph=list(marking.of_graph) if marking else [],
        conventions=in_force,
        episodes=shard_of(episodes, request.shard) if request.shard else episodes,
        fingerprints=subject.fingerprints,
        observed=True,
        audited=True,
        privileged=audit.of_graph(),
        env_outputs=audit.env_outputs(),
        obs_keys=audit.obs_keys(),
        rules=RULES,
        env_revision=subject.env.revision,
        env_budget=subject.env_budget,
        profiles={name: model_of(each) for name, each in code.profiles.items()},
        notices=[*notices, *current_profiles().warnings, *_lost_overrides(subject), *bus.warnings],
        environment=provenance.environment(subject.workspace.roots[-1]),
    )
    whole = episodes if request.shard else None
    return Job(subject, spec, whole_selection=whole, planned=code, judge=judge)


def _judging(request: EvalRequest, judge: Judge | None) -> tuple[ModelJudge | None, list[Metric]]:
    """Return the run's judge, if one is chosen, and the metrics that the run needs of a judge."""
    if judge is None or request.judge == NO_JUDGE:
        return None, []
    caps = request.caps_of(request.judge_max_cost, request.judge_max_tokens)
    choice = JudgeChoice(request.judge, caps, request.model_cache)
    chosen = chosen_judge(judge, current_profiles(), choice)
    return chosen, list(judge.metrics) if chosen or not judge.optional else []


def _lost_overrides(subject: Subject) -> list[str]:
    """Name the files of nodes/ that fail to import, since one may be meant to replace a node.

    A broken nodeset needs no notice: the catalogue drops the one that it was to override.
    """
    folders = [] if subject.opened.bundled else [root / "nodes" for root in subject.workspace.roots]
    return [str(f) for f in subject.opened.catalog.failures if f.file.parent in folders]


async def listing_of(folder: RunFolder) -> Sequence[ListedEpisode]:
    """Return the episodes that a stored run's env lists today, which may be none."""
    known = folder.spec.request.without("attach").model_dump(include=set(OPTIONS))
    # The listing does not depend on the run's size, which may be over today's limit.
    if not known["episode_selectors"]:
        known |= {"episode_indices": [folder.spec.episodes[0].episode_index], "sample": None}
    request = EvalRequest.checked(known).unedited()
    with using_data(request.data):
        graph = read_graph(folder.path / "graph.json")
        subject = await Subject.open(request, graph, folder.spec.env_revision)
        return (await subject.select()).listing or []


async def list_episodes(request: EvalRequest) -> list[dict[str, JsonValue]]:
    """Describe the selected episodes, from the env's listing or by choosing each in its panel."""
    with using_data(request.data):
        subject = await Subject.open(request)
        selection = await subject.select()
        rows = []
        async with subject.query_lane() as query_lane:
            for episode in selection.episodes:
                index = episode.episode_index
                if selection.listing is not None:
                    row = described(selection.listing[index])
                else:
                    begun = await query_lane.ask(LaneWorker.begin, subject.order(episode))
                    shown = {"episode_id", "scene_id", "instruction"}
                    row = begun.content | begun.episode.model_dump(include=shown)
                    row["step_budget"] = begun.step_budget
                rows.append({"episode_index": index, **row})
    return to_plain(rows)
