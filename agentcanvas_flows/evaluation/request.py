"""The eval request: one validated object that every front end builds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..agents import EnvChoice, with_absolute_file
from ..errors import InputError, suggest
from ..graph.storage import field_faults
from ..llm.spending import Caps
from ..paths import out_folder, workspace_folder
from ..runs.labels import Labels
from ..runs.log import LogLevel
from .sharding import parse_shard

MAX_WORKERS = 256


class EvalRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    graph_name: str = Field("", description="A graph's name or file, or an agent as FILE.py:NAME.")
    split: str | None = Field(None, description="Default: the graph's, else the env's.")
    dataset: str | None = Field(None, description="For an env that has several.")
    episode_count: int | None = Field(None, ge=-1, description="Empty or -1: the whole split.")
    start_episode_index: int = Field(0, ge=0, description="The first episode's index.")
    episode_indices: list[int] | None = Field(None, description="Exactly these episodes.")
    selectors: dict[str, Any] = Field({}, description="Values for fields of the env's panel.")
    episode_selectors: list[dict[str, Any]] | None = Field(
        None, description="Further selectors, one object for each selected episode."
    )
    worker_count: int = Field(1, ge=1, le=MAX_WORKERS, description="Episodes played at once.")
    seed: int = Field(0, description="Each episode's seed derives from it.")
    step_budget: int | None = Field(None, ge=1, description="Default: the env's, else the graph's.")
    per_step_budget_sec: float | None = Field(
        None, gt=0, description="An episode may take this long for each step of its budget."
    )
    retries: int = Field(0, ge=0, le=100, description="Further attempts at a failed episode.")
    overrides: dict[str, Any] = Field({}, description='Config values, keyed "NODE.KEY".')
    swaps: dict[str, str] = Field({}, description="Nodesets to replace, as {old: new}.")
    log_level: LogLevel = Field("full", description="How much of each firing is kept.")
    check_values: bool = Field(False, description="Check every value against its wire type.")
    model_cache: Literal["local", "all", "replay", "off"] | None = Field(
        None, description="Whose calls are cached (local models'); replay fails on a miss."
    )
    hosted: list[str] = Field([], description="Nodesets to run in processes of their own.")
    attach: list[str] = Field([], description="Nodesets that `agentcanvas host` already serves.")
    priority: Literal["high", "normal", "low"] = Field("normal", description="Its turn for memory.")
    marginal_vram_mb: int = Field(
        0, ge=0, description="GPU memory to reserve until the graph's own peak has been measured."
    )
    exclusive_gpu: bool = Field(False, description="Have a GPU to itself.")
    ray_address: str | None = Field(None, description="Play the episodes on this Ray cluster.")
    ray_gpus: float | None = Field(
        None, ge=0, description="GPUs for each lane on Ray. Default: 1 if the graph asks for VRAM."
    )
    resume: str | None = Field(None, description="Run only what this earlier run lacks.")
    force: bool = Field(False, description="Resume although the graph, sources or data changed.")
    workspace: str | None = Field(None, description="The folder of your graphs and nodesets.")
    active_workspace_dir: str | None = Field(None, description="A workspace laid over that one.")
    out: str | None = Field(None, description="The folder for results.")
    data: str | None = Field(None, description="The folder of datasets and scenes.")
    strict: bool = Field(False, description="Fail an episode if a warning puts it in doubt.")
    max_cost: float | None = Field(None, gt=0, description="End the run at this many US dollars.")
    max_tokens: int | None = Field(None, ge=1, description="End the run at this many tokens.")
    env: str | None = Field(None, description="For a function agent: a nodeset, or gym:ID.")
    env_args: dict[str, Any] = Field({}, description="Arguments for gymnasium.make.")
    seeds: list[int] | None = Field(None, description="A run for each, reported together.")
    shard: str | None = Field(None, description="I/N: play part I of N, counted from 0.")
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
