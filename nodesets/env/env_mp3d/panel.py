"""Chooses the episode that env_mp3d plays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._envs.choosing import DATASET, EPISODE_INDEX, SPLIT, EpisodePanel
from ..._vln import DATASETS
from .environment import Environment, describe, episodes, splits


class MP3DPanel(EpisodePanel[Environment]):
    name = "env_mp3d"
    display_name = "Matterport3D"
    fields = [DATASET, SPLIT, EPISODE_INDEX]

    def names(self, field: str) -> list[str]:
        if field == "split":
            return splits(self.env.dataset)
        return [dataset.title for dataset in DATASETS.values() if not dataset.continuous]

    def select(self, field: str, value: Any) -> None:
        self.choose(**{field: str(value)}, episode_index=0)

    def episodes(self) -> Sequence[Any]:
        return episodes(self.env.dataset, self.env.split)

    def current(self) -> dict[str, Any]:
        return {"current_episode": describe(self.env.chosen)}

    def begin(self) -> None:
        self.env.reset()
