"""The keyword arguments of `run`, `evaluate` and `sweep`, for editors and for `help`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

from .evaluation.request import EvalRequest
from .runs.log import LogLevel

Function = TypeVar("Function", bound=Callable[..., Any])


class RunOptions(TypedDict, total=False):
    env: str | None
    env_args: Mapping[str, Any] | None
    split: str | None
    dataset: str | None
    selectors: Mapping[str, Any] | None
    seed: int | None
    step_budget: int | None
    overrides: Mapping[str, Any] | None
    swaps: Mapping[str, str] | None
    log_level: LogLevel | None
    check_values: bool
    allow_node_errors: bool
    hosted: Sequence[str] | None
    workspace: str | Path | None
    active_workspace_dir: str | Path | None
    out: str | Path | None
    data: str | Path | None


class EvalOptions(RunOptions, total=False):
    episode_count: int | None
    start_episode_index: int
    episode_indices: Sequence[int] | None
    episode_selectors: Sequence[Mapping[str, Any]] | None
    worker_count: int
    per_step_budget_sec: float | None
    retries: int
    strict: bool
    max_cost: float | None
    max_tokens: int | None
    model_cache: Literal["local", "all", "replay", "off"] | None
    attach: Sequence[str]
    priority: Literal["high", "normal", "low"]
    marginal_vram_mb: int
    exclusive_gpu: bool
    ray_address: str | None
    ray_gpus: float | None
    resume: str | None
    force: bool
    shard: str | None
    gpu_count: int | None
    name: str | None
    tags: Sequence[str]


def spelt_out(options: Any) -> Callable[[Function], Function]:
    """Show each of a function's `**options` in its signature and its docstring."""

    def decorate(function: Any) -> Any:
        signature, fields = inspect.signature(function), EvalRequest.model_fields
        *own, rest = signature.parameters.values()
        named = [
            inspect.Parameter(
                name, rest.KEYWORD_ONLY, default=fields[name].default, annotation=kind
            )
            for name, kind in options.__annotations__.items()
        ]
        # A misspelt name still arrives, so that it can be answered with the closest one.
        function.__signature__ = signature.replace(parameters=[*own, *named, rest])
        lines = "".join(f"\n    {each.name}: {fields[each.name].description}" for each in named)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:{lines}"
        return function

    return decorate
