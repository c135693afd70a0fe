"""Chooses the episode that env_hmeqa plays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._envs.choosing import EPISODE_INDEX, SPLIT, EpisodePanel
from .environment import SPLITS, Environment, check_split


class HMEQAPanel(EpisodePanel[Environment]):
    name = "env_hmeqa"
    display_name = "HM-EQA"
    fields = [SPLIT, EPISODE_INDEX]

    def names(self, field: str) -> Sequence[str]:
        return SPLITS

    def select(self, field: str, value: Any) -> None:
        check_split(value)
        self.env.choose(value, 0)

    def episodes(self) -> Sequence[Any]:
        return self.env.episodes(self.env.split)

    def label(self, episode: Any) -> str:
        return episode.question

    def current(self) -> dict[str, Any]:
        env = self.env
        return {"current_episode": env.chosen.describe(), "step_budget": env.step_budget()}
