"""Env: a simulator in five methods, from which its nodeset, nodes and panel are made."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from .base import BaseCanvasNode
from .env_contract import EnvContract
from .env_nodes import standard_nodes
from .env_panel import EnvPanel
from .episode import Episode, described
from .scoring import declared_metrics

_REQUIRED = ("episodes", "begin", "observe", "step", "score")


class Env(EnvContract):
    """Give it a `name`, and define `episodes`, `begin`, `observe`, `step` and `score`.

    It is a nodeset with the nodes `<name>__reset`, `__observe`, `__step` and `__evaluate`.
    """

    env_panel = EnvPanel

    def own_nodes(self) -> list[BaseCanvasNode]:
        """Further nodes. One with the type of a standard node takes its place."""
        return []

    def get_tools(self) -> list[BaseCanvasNode]:
        for name in _REQUIRED:
            method = getattr(type(self), name)
            if method is getattr(EnvContract, name):
                raise InputError(f"The env '{self.name}' must define {name}().")
            if inspect.iscoroutinefunction(method):
                raise InputError(f"{name}() of the env '{self.name}' must not be async.")
        nodes = (*standard_nodes(self), *self.own_nodes())
        return list({node.node_type: node for node in nodes}.values())

    async def get_eval_metadata(self) -> dict[str, Any]:
        usual = self._default_choice()
        metadata = {
            "splits": list(self.splits_of(usual.dataset)),
            "default_split": usual.split,
            "datasets": list(self.datasets),
            # From the class, since an env may keep its episode's numbers under this name.
            "metrics": declared_metrics(type(self).metrics),
            "rates": list(self.rates),
            "step_budget": type(self).step_budget,
            "default_episode_count": self.default_episode_count,
        }
        return {"env_name": self.name, **{key: value for key, value in metadata.items() if value}}

    async def list_episodes(self, split: str, dataset: str = "") -> list[dict[str, Any]]:
        if dataset and not self.datasets:
            raise InputError(f"The env '{self.name}' has no datasets; leave --dataset out.")
        episodes = self._episodes_of(self._default_choice(dataset).dataset, split)
        if self.default_episode_count:
            return _Described(episodes)  # type: ignore[return-value]
        return [described(episode) for episode in episodes]


class _Described(Sequence):
    def __init__(self, episodes: Sequence[Episode]) -> None:
        self._episodes = episodes

    def __len__(self) -> int:
        return len(self._episodes)

    def __getitem__(self, index: Any) -> Any:
        return described(self._episodes[index])
