"""Choosing an episode of a split by its index."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from agentcanvas_flows.nodes import BaseEnvPanel, EnvPanelAction, EnvPanelField, InputError, suggest

Env = TypeVar("Env")
Episode = TypeVar("Episode")

DATASET = EnvPanelField("dataset", "select", "Dataset")
SPLIT = EnvPanelField("split", "select", "Split")
EPISODE_INDEX = EnvPanelField("episode_index", "select", "Episode")


def episode_at(episodes: Sequence[Episode], split: str, index: int) -> Episode:
    if not 0 <= index < len(episodes):
        raise InputError(f"Split {split!r} has no episode {index}; use 0 to {len(episodes) - 1}.")
    return episodes[index]


class EpisodePanel(BaseEnvPanel, ABC, Generic[Env]):
    """The nodeset's `environment` has each field as an attribute and as an argument of `choose`."""

    actions = [EnvPanelAction("play", "Play", side_effect="run_start")]

    @abstractmethod
    def names(self, field: str) -> Sequence[str]:
        """The choices of a field other than the index."""

    @abstractmethod
    def select(self, field: str, value: Any) -> None:
        """Take the value of a field other than the index."""

    @abstractmethod
    def episodes(self) -> Sequence[Any]:
        """Those of the chosen split."""

    def label(self, episode: Any) -> str:
        return episode.instruction[:80]

    @abstractmethod
    def current(self) -> dict[str, Any]:
        """The state's `current_episode` and, if the env sets one, `step_budget`."""

    def begin(self) -> None:
        """Raises InputError if the chosen episode cannot be played."""
        self.current()

    @property
    def env(self) -> Env:
        return self.nodeset.environment

    def selection(self) -> dict[str, Any]:
        """The fields' values, as the state shows them."""
        return self._values()

    def choose(self, **changes: Any) -> None:
        self.nodeset.environment.choose(**{**self._values(), **changes})

    async def on_load(self) -> dict[str, Any]:
        try:
            state = {"available": True, "episode_count": len(self.episodes()), **self.current()}
        except InputError as error:
            # The panel must open without data, so that other data can be chosen.
            state = {"available": False, "message": str(error)}
        return {**self.selection(), **state}

    async def on_field_change(self, name: str, value: Any) -> dict[str, Any]:
        if name not in (known := list(self._values())):
            raise InputError(f"{self.name} has no selector {name!r}.{suggest(name, known)}")
        if name != EPISODE_INDEX.name:
            self.select(name, value)
        elif str(value).strip().isdecimal():
            self.choose(episode_index=int(value))
        else:
            raise InputError(f"episode_index is {value!r}; use a whole number from 0 on.")
        # Not the whole state, which may load the scene of an episode that is only passed through.
        return self.selection()

    async def on_action(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        if name != "play":
            return await super().on_action(name, params)
        self.choose()  # Drops an earlier play of the same episode.
        try:
            self.begin()
        except InputError as error:
            return {"ok": False, "side_effect": "none", "error": str(error)}
        return {"ok": True, "side_effect": "run_start"}

    async def get_options(self, field: str) -> list[dict[str, Any]]:
        if field == EPISODE_INDEX.name:
            listed = enumerate(self.episodes())
            return [{"value": i, "label": f"{i}: {self.label(episode)}"} for i, episode in listed]
        names = self.names(field) if field in self._values() else ()
        return [{"value": name, "label": name} for name in names]

    def _values(self) -> dict[str, Any]:
        return {field.name: getattr(self.env, field.name) for field in self.fields}
