"""Chooses the episode that env_habitat plays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._envs.choosing import DATASET, EPISODE_INDEX, SPLIT, EpisodePanel
from .environment import DATASETS, DEFAULT_SPLIT, Environment, dataset_named, splits_of
from .episode import MAX_STEPS


class HabitatPanel(EpisodePanel[Environment]):
    name = "env_habitat"
    display_name = "Habitat (VLN-CE)"
    fields = [DATASET, SPLIT, EPISODE_INDEX]
    # The dataset as it was spelt, since a state that shows another value refuses the selection.
    _spelling: str | None = None

    def names(self, field: str) -> Sequence[str]:
        return DATASETS if field == "dataset" else splits_of(self.env.dataset)

    def select(self, field: str, value: Any) -> None:
        if field == "dataset":
            self.env.choose(dataset_named(value), DEFAULT_SPLIT, 0)
            self._spelling = value
        else:
            self.env.episodes(self.env.dataset, str(value))  # Refuses an unknown split.
            self.env.choose(self.env.dataset, str(value), 0)

    def episodes(self) -> Sequence[Any]:
        return self.env.episodes(self.env.dataset, self.env.split)

    def current(self) -> dict[str, Any]:
        return {"current_episode": self.env.chosen.describe(), "step_budget": MAX_STEPS}

    def selection(self) -> dict[str, Any]:
        return {**super().selection(), "dataset": self._spelling or self.env.dataset}
