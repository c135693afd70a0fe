"""The eval request: one validated object that every front end builds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..agents import EnvChoice, with_absolute_file
from ..errors import InputError, suggest
from ..graph.storage import field_faults
from ..keys import refuse_keys
from ..llm.spending import Caps
from ..paths import out_folder, workspace_folder
from ..runs.labels import Labels
from ..runs.log import LogLevel
from .sharding import parse_shard

MAX_WORKERS = 256


class EvalRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    graph_name: str = Field("", description="A graph's name or file, or an agent as FILE.py:NAME.")
    split: str | None = Field(
        None,
        description="The split (a named list of episodes). Default: the one that the graph names, "
        "or else the env's default.",
    )
    dataset: str | None = Field(None, description="The dataset, if the env has several.")
    episode_count: int | None = Field(
        None, ge=-1, description="The number of episodes. Empty or -1 means the whole split."
    )
    start_episode_index: int = Field(0, ge=0, description="The first episode's index.")
    episode_indices: list[int] | None = Field(
        None, description="Play only the episodes with these indices."
    )
    selectors: dict[str, Any] = Field(
        {}, description="Values for the env's own fields that choose episodes, such as a task."
    )
    episode_selectors: list[dict[str, Any]] | None = Field(
        None, description="Selectors that differ by episode: one object for each selected episode."
    )
    worker_count: int = Field(1, ge=1, le=MAX_WORKERS, description="Episodes played at once.")
    seed: int = Field(0, description="The seed from which each episode's seed is derived.")
    step_budget: int | None = Field(
        None,
        ge=1,
        description="The most steps that an episode may take. Default: the env's limit, or else "
        "the graph's.",
    )
    per_step_budget_sec: float | None = Field(
        None,
        gt=0,
        description="Seconds allowed per step. An episode's time limit is this times its step "
        "budget.",
    )
    retries: int = Field(0, ge=0, le=100, description="How many times to retry a failed episode.")
    overrides: dict[str, Any] = Field(
        {}, description='Node settings to change, as {"NODE.KEY": value}.'
    )
    swaps: dict[str, str] = Field({}, description="Nodesets to replace, as {old: new}.")
    log_level: LogLevel = Field("full", description="How much to log each time a node runs.")
    check_values: bool = Field(
        False, description="Check that every value has the type that its port declares."
    )
    model_cache: Literal["local", "all", "replay", "off"] | None = Field(
        None,
        description="Which model calls to cache: local (models on this machine; the default), all, "
        "replay (use only the cache, and fail on a miss) or off.",
    )
    hosted: list[str] = Field([], description="Nodesets to run in processes of their own.")
    attach: list[str] = Field(
        [], description="Nodesets to use from `agentcanvas host` instead of loading them."
    )
    priority: Literal["high", "normal", "low"] = Field(
        "normal", description="Which run starts first when several wait for memory."
    )
    marginal_vram_mb: int = Field(
        0,
        ge=0,
        description="GPU memory to reserve, if no earlier run has measured what the graph needs.",
    )
    exclusive_gpu: bool = Field(False, description="Let no other run use this run's GPU.")
    ray_address: str | None = Field(None, description="Play the episodes on this Ray cluster.")
    ray_gpus: float | None = Field(
        None,
        ge=0,
        description="GPUs for each worker on Ray. Default: 1 if the graph asks for GPU memory.",
    )
    resume: str | None = Field(
        None, description="A run to continue: only its missing and failed episodes are played."
    )
    force: bool = Field(
        False, description="Resume even if the graph, code, models or data changed."
    )
    workspace: str | None = Field(None, description="The folder of your graphs and nodesets.")
    active_workspace_dir: str | None = Field(
        None,
        description="A second workspace, whose graphs and nodesets override those of the first.",
    )
    out: str | None = Field(None, description="The folder for results.")
    data: str | None = Field(None, description="The folder of datasets and scenes.")
    strict: bool = Field(
        False, description="Fail an episode if a warning puts its result in doubt."
    )
    allow_node_errors: bool = Field(
        False,
        description="Score an episode in which a node logs an error or a hook fails, and warn.",
    )
    max_cost: float | None = Field(
        None, gt=0, description="Stop once model calls, of all seeds, cost this many US dollars."
    )
    max_tokens: int | None = Field(
        None, ge=1, description="Stop once model calls, of all seeds, have used this many tokens."
    )
    env: str | None = Field(
        None, description="The env that a function agent plays in: a nodeset's name, or gym:ID."
    )
    env_args: dict[str, Any] = Field(
        {}, description="For a gym: env, the arguments to pass to gymnasium.make."
    )
    seeds: list[int] | None = Field(
        None, description="Make one run for each of these seeds, and report them together."
    )
    shard: str | None = Field(
        None, description="I/N divides the episodes into N parts and plays part I, counted from 0."
    )
    gpu_count: int | None = Field(None, ge=1, description="Spread the workers over this many GPUs.")
    name: str | None = Field(None, description="A name for the run. Several runs may share one.")
    tags: list[str] = Field([], description="Tags for finding the run later.")

    @property
    def env_choice(self) -> EnvChoice | None:
        return EnvChoice.of(self.env, self.env_args)

    @property
    def caps(self) -> Caps:
        return Caps(self.max_cost, self.max_tokens)

    @property
    def chosen_dataset(self) -> object:
        return self.selectors.get("dataset", self.dataset)

    @classmethod
    def build(cls, **fields: Any) -> EvalRequest:
        """A request with absolute folders, or an InputError. A field that is None is left unset."""
        given = {name: value for name, value in fields.items() if value is not None}
        for name in given.keys() - cls.model_fields.keys():
            raise InputError(f"There is no option '{name}'.{suggest(name, cls.model_fields)}")
        refuse_keys(given, "The option")
        if isinstance(given.get("graph_name"), str):
            given["graph_name"] = with_absolute_file(given["graph_name"])
        given["out"] = out_folder(given.get("out"))
        if not given.get("resume"):
            given["workspace"] = workspace_folder(given.get("workspace"))
            given["data"] = given.get("data") or os.environ.get("AGENTCANVAS_DATA") or None
        for name in ("workspace", "active_workspace_dir", "out", "data"):
            if given.get(name):
                given[name] = str(Path(given[name]).expanduser().resolve())
        try:
            request = cls.model_validate(given)
        except ValidationError as error:
            raise InputError("\n".join(field_faults(error, given))) from None
        if request.shard is not None:
            request.shard = "{}/{}".format(*parse_shard(request.shard))
        Labels().changed(request.name, request.tags)
        _check_seeds(request)
        return request


def _check_seeds(request: EvalRequest) -> None:
    if (seeds := request.seeds) is None:
        return
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError("--seeds: give one or more different seeds, such as 0,1,2.")
    if request.seed:
        raise InputError("Give --seed or --seeds, not both.")
    if request.resume:
        raise InputError("Each seed has a run of its own. Leave --seeds out, and --resume each.")


# A stored request lacks the fields that came after its release.
DEFAULTS = EvalRequest.model_construct().model_dump(mode="json")
