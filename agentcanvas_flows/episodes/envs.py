"""Finding a graph's env, and asking it what needs no simulator."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError, describe, suggest
from ..graph.plan import Plan
from ..nodes.catalog import NodesetEntry
from ..nodes.env_contract import EnvContract
from ..nodes.episode import seed_names
from ..nodes.forks import ending_children
from ..nodes.loaded import settled
from ..nodes.scoring import Metric, declared_metrics
from ..workspace import OpenGraph


@dataclass
class FoundEnv:
    entry: NodesetEntry
    metadata: dict[str, Any]
    # Facts of the request. A method gets those that it names as parameters.
    offered: dict[str, Any] = field(default_factory=dict)

    @property
    def metrics(self) -> list[Metric]:
        return declared_metrics(self.metadata.get("metrics"), self.metadata.get("rates") or ())

    @property
    def rates(self) -> list[str]:
        return [metric.name for metric in self.metrics if metric.is_rate]

    @property
    def step_budget(self) -> int | None:
        """For an episode that has none of its own."""
        return as_budget(self.metadata.get("step_budget"))

    @property
    def conventions(self) -> dict[str, Any]:
        return dict(self.metadata.get("conventions") or {})

    @property
    def default_episode_count(self) -> int | None:
        """Stated by an env whose episodes have no end."""
        return as_budget(self.metadata.get("default_episode_count"))

    def offer(self, plan: Plan, dataset: object) -> None:
        own = (node for node in plan.nodes if node.type in self.entry.tools)
        self.offered["nodes"] = [(node.type, node.config) for node in own]
        self.offered["node_types"] = {node.type for node in plan.nodes}
        if dataset:
            self.offered["dataset"] = str(dataset)

    def takes(self, method: str, keyword: str) -> bool:
        return keyword in inspect.signature(getattr(self.entry.instance, method)).parameters

    async def ask(self, method: str, *arguments: Any) -> Any:
        taken = {name: value for name, value in self.offered.items() if self.takes(method, name)}
        return await _ask(self.entry, method, *arguments, **taken)

    async def check_episodes(self, split: str, indices: list[int]) -> None:
        """The env may refuse them, or state further conventions that hold for them."""
        stated = await self.ask("check_episodes", split, indices)
        if isinstance(stated, Mapping):
            self.metadata["conventions"] = {**self.conventions, **stated}

    async def listing(self, selectors: dict[str, Any]) -> list[dict[str, Any]] | None:
        """The episodes of the selectors' split, if the env lists them and nothing filters them."""
        listable = {"split", "dataset"} if self.takes("list_episodes", "dataset") else {"split"}
        if selectors.keys() - listable:
            return None
        return await self.ask("list_episodes", str(selectors["split"]))

    async def seed_names(
        self, selectors: dict[str, Any], listing: Sequence[dict[str, Any]] | None
    ) -> dict[int, str]:
        """Return what to seed by, by index, for the listed episodes that share an id."""
        if self.default_episode_count:
            return {}
        # To an Env, a task_id only groups the results.
        if listing is None and isinstance(self.entry.instance, EnvContract):
            listing = await self.listing({k: v for k, v in selectors.items() if k != "task_id"})
        pairs = ((row.get("episode_id", ""), row.get("scene_id", "")) for row in listing or ())
        return seed_names([(str(episode_id), str(scene_id)) for episode_id, scene_id in pairs])


def as_budget(value: Any) -> int | None:
    number = value.item() if hasattr(value, "item") else value
    is_whole = type(number) is int or (type(number) is float and number.is_integer())
    return int(number) if is_whole and number > 0 else None


async def _ask(entry: NodesetEntry, method: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        with ending_children():
            return await settled(getattr(entry.instance, method)(*arguments, **keywords))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Nodeset '{entry.name}' failed in {method}: {describe(error)}") from error


def nodesets_of(opened: OpenGraph, plan: Plan) -> list[NodesetEntry]:
    return opened.catalog.used_by({node.type for node in plan.nodes})


async def find_env(opened: OpenGraph, plan: Plan) -> FoundEnv:
    entries = nodesets_of(opened, plan)
    envs = [FoundEnv(e, dict(await _ask(e, "get_eval_metadata") or {})) for e in entries]
    envs = [env for env in envs if env.metadata]
    driven = [env for env in envs if env.entry.instance.env_panel is not None]
    if len(driven) == 1:
        return driven[0]
    names = ", ".join(env.entry.name for env in driven or envs)
    if driven:
        raise InputError(f"Graph {opened.name} has several envs ({names}); an episode needs one.")
    if envs:
        raise InputError(f"The env {names} has no `env_panel`, so no episode can be chosen.")
    raise InputError(
        f"Graph {opened.name} has no env: it uses no nodeset that provides episodes. "
        "To execute it once, use `agentcanvas run`."
    )


def choose_split(
    requested: str | None, opened: OpenGraph | None, env: FoundEnv, check: bool = True
) -> str:
    splits = [str(split) for split in env.metadata.get("splits") or ()]
    usual = "val_unseen" if "val_unseen" in splits or not splits else splits[0]
    of_graph = opened.graph.eval_defaults.split if opened else None
    split = requested or of_graph or env.metadata.get("default_split")
    if check and split and splits and split not in splits:
        known = f" Its splits: {', '.join(splits)}."
        hint = suggest(split, splits).partition(" Known:")[0]
        raise InputError(f"The env '{env.entry.name}' has no split '{split}'.{hint}{known}")
    return str(split or usual)
