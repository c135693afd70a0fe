"""Finding a graph's env, asking it what needs no simulator, and driving it wherever it runs."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import JsonValue

from ..errors import AgentCanvasError, InputError, describe, suggest
from ..graph.plan import Plan
from ..nodes.catalog import NodesetEntry
from ..nodes.env import Env, EnvDescription, usual_split
from ..nodes.episode import TASK, DescribedEpisode, Episode, seed_names
from ..nodes.forks import ending_children
from ..nodes.importing import place_in_workspace
from ..nodes.judge import Judge
from ..nodes.loaded import LoadedNodeset, settled
from ..workspace import OpenGraph
from .panel_adapter import PanelAdapter, read_listing, read_metadata


@dataclass
class FoundEnv:
    entry: NodesetEntry
    declared: EnvDescription
    # Facts of the request. A method gets those that it names as parameters.
    offered: dict[str, Any] = field(default_factory=dict)

    @classmethod
    async def of(cls, entry: NodesetEntry, **offered: Any) -> FoundEnv | None:
        """Return the nodeset with what it declares, or None if it declares nothing."""
        env = cls(entry, EnvDescription(), offered)
        known = await env._ask("get_env_description") if entry.is_native_env else env.declared
        metadata = dict(await ask(entry, "get_eval_metadata") or {})
        env.declared = read_metadata(metadata, known)
        return env if entry.is_native_env or metadata else None

    @property
    def revision(self) -> int:
        """Return the revision of the env to play: that of a resumed run, or else the latest."""
        return int(self.offered.get("revision") or self.declared.revision)

    @property
    def rates(self) -> list[str]:
        return [metric.name for metric in self.declared.metrics if metric.is_rate]

    def offer(self, plan: Plan, dataset: object) -> None:
        self.offered["nodes"] = _nodes_of(self.entry, plan)
        # The files of a node that may never be read are not required.
        self.offered["node_types"] = {node.type for node in plan.nodes if not node.when_read}
        self.offered["wired_outputs"] = {
            f"{node.type}.{output}"
            for node in plan.nodes
            for output, *_ in (() if node.when_read else node.routes)
        }
        if dataset:
            self.offered["dataset"] = str(dataset)
            self._follow_dataset(str(dataset))

    def _follow_dataset(self, dataset: str) -> None:
        """Take the default split of this dataset, if it lacks that of the default dataset."""
        env = self.entry.instance
        if isinstance(env, Env) and env.datasets:
            # Listing the episodes tells what is wrong with the dataset.
            with suppress(Exception):
                splits = env.splits_of(env.dataset_named(dataset))
                if splits and self.declared.default_split not in splits:
                    self.declared.default_split = env.default_split or usual_split(splits)

    def _takes(self, method: str, keyword: str) -> bool:
        return keyword in inspect.signature(getattr(self.entry.instance, method)).parameters

    async def _ask(self, method: str, *arguments: Any) -> Any:
        taken = {name: value for name, value in self.offered.items() if self._takes(method, name)}
        return await ask(self.entry, method, *arguments, **taken)

    async def check_episodes(self, split: str, indices: list[int]) -> dict[str, JsonValue]:
        """Let the env refuse these episodes. Return the further conventions that hold for them."""
        answer = await self._ask("check_episodes", split, indices)
        stated = dict(answer) if isinstance(answer, Mapping) else {}
        self.declared.conventions |= stated
        return stated

    async def idle_settings(self) -> Sequence[str]:
        if not self.entry.is_native_env:
            return ()
        return list(await self._ask("idle_settings"))

    async def judge(self, split: str) -> Judge | None:
        """Return how the split's answers are marked, if they are open ones."""
        if not self.entry.is_native_env:
            return None
        judge = await replace(self, offered=self.offered | {"split": split})._ask("get_judge")
        if judge is not None and not isinstance(judge, Judge):
            raise InputError(f"get_judge() of {self.entry.name} gave {judge!r:.60}, not a Judge.")
        return judge

    async def listing(self, selectors: Mapping[str, JsonValue]) -> Sequence[Episode] | None:
        """Return the split's episodes, if the env lists them and no selector filters them."""
        listable = {"split", "dataset"} if self._takes("list_episodes", "dataset") else {"split"}
        if selectors.keys() - listable:
            return None
        return read_listing(await self._ask("list_episodes", str(selectors["split"])))

    async def seed_names(
        self, selectors: dict[str, JsonValue], listing: Sequence[Episode] | None
    ) -> dict[int, str]:
        """Return what to seed by, by index, for the listed episodes that share an id."""
        if self.declared.default_episode_count:
            return {}
        # To an Env, a task only groups the results.
        if listing is None and self.entry.is_native_env:
            listing = await self.listing({k: v for k, v in selectors.items() if k != TASK})
        return seed_names(listing or ())


async def ask(entry: NodesetEntry, method: str, *arguments: Any, **keywords: Any) -> Any:
    """Call a method of a nodeset that is not loaded. Any failure is an InputError."""
    try:
        with ending_children():
            return await settled(getattr(entry.instance, method)(*arguments, **keywords))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Nodeset '{entry.name}' failed in {method}: {describe(error)}") from error


def nodesets_of(opened: OpenGraph, plan: Plan) -> list[NodesetEntry]:
    return opened.catalog.used_by({node.type for node in plan.nodes})


def _nodes_of(entry: NodesetEntry, plan: Plan) -> list[tuple[str, dict[str, Any]]]:
    return [(node.type, node.config) for node in plan.nodes if node.type in entry.tools]


async def find_env(opened: OpenGraph, plan: Plan, revision: int | None = None) -> FoundEnv:
    envs = [
        env
        for entry in nodesets_of(opened, plan)
        if (env := await FoundEnv.of(entry, nodes=_nodes_of(entry, plan), revision=revision))
    ]
    driven = [env for env in envs if env.entry.is_env]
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
    splits = env.declared.splits
    of_graph = opened.graph.eval_defaults.split if opened else None
    split = requested or of_graph or env.declared.default_split
    if check and split and splits and split not in splits:
        # A split that is named after its file is listed in lower case.
        if str(split).lower() in splits:
            return str(split).lower()
        known = f" Its splits: {', '.join(splits)}."
        hint = suggest(split, splits).partition(" Known:")[0]
        raise InputError(f"The env '{env.entry.name}' has no split '{split}'.{hint}{known}")
    return str(split or usual_split(splits))


class EnvDriver:
    """Counts and begins the episodes of a loaded Env, as PanelAdapter does for other envs."""

    def __init__(self, env: LoadedNodeset, revision: int | None = None) -> None:
        self._env, self._revision = env, revision

    async def count(self, selectors: dict[str, JsonValue]) -> int | None:
        return await self._ask("_count_episodes", "list its episodes", selectors)

    async def begin(
        self, selectors: dict[str, JsonValue], index: int, run_seed: int, seed_name: str
    ) -> DescribedEpisode:
        doing = f"begin episode {index}"
        arguments = (selectors, index, run_seed, seed_name, self._revision)
        return await self._ask("_begin_episode", doing, *arguments)

    async def _ask(self, method: str, doing: str, *arguments: Any) -> Any:
        try:
            return await self._env.ask_env(method, *arguments)
        except AgentCanvasError:
            raise
        except Exception as error:
            cause = describe(error) + place_in_workspace(error)
            raise InputError(f"The env '{self._env.name}' failed to {doing}: {cause}") from error


def source_of(
    env: LoadedNodeset, nodesets: Iterable[LoadedNodeset], revision: int | None = None
) -> EnvDriver | PanelAdapter:
    """Return what counts and begins the env's episodes. `nodesets` hear a panel's signals."""
    return EnvDriver(env, revision) if env.is_native_env else PanelAdapter(env, nodesets)
