"""The one contract by which the framework drives an env, wherever that env runs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from ..errors import AgentCanvasError, InputError, describe
from ..nodes.episode import ChosenEpisode
from ..nodes.importing import place_in_workspace
from ..nodes.loaded import LoadedNodeset
from .envs import as_budget
from .panel_adapter import PanelAdapter


class EpisodeSource(Protocol):
    async def count(self, selectors: dict[str, Any]) -> int | None:
        """Check the selectors, and give the number of their episodes if the env knows it."""

    async def begin(
        self, selectors: dict[str, Any], index: int, run_seed: int, seed_name: str
    ) -> ChosenEpisode:
        """Set the world up for this episode, or raise InputError."""


class _EnvSource:
    def __init__(self, env: LoadedNodeset) -> None:
        self._env = env

    async def count(self, selectors: dict[str, Any]) -> int | None:
        return int(await self._ask("_count_episodes", "list its episodes", selectors))

    async def begin(
        self, selectors: dict[str, Any], index: int, run_seed: int, seed_name: str
    ) -> ChosenEpisode:
        doing, chose = f"begin episode {index}", (selectors, index, run_seed, seed_name)
        chosen: ChosenEpisode = await self._ask("_begin_episode", doing, *chose)
        chosen.step_budget = as_budget(chosen.step_budget)
        return chosen

    async def _ask(self, method: str, doing: str, *arguments: Any) -> Any:
        try:
            return await self._env.ask_env(method, *arguments)
        except AgentCanvasError:
            raise
        except Exception as error:
            cause = describe(error) + place_in_workspace(error)
            raise InputError(f"The env '{self._env.name}' failed to {doing}: {cause}") from error


def source_of(env: LoadedNodeset, nodesets: Iterable[LoadedNodeset]) -> EpisodeSource:
    """`nodesets` hear the signals that a panel sends."""
    return _EnvSource(env) if env.is_env else PanelAdapter(env, nodesets)
