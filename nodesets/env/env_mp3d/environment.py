"""Which episode is chosen, and the agent's walk through it."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import InputError, data_dir

from ..._envs.choosing import episode_at
from ..._vln import DATASETS, Dataset, Episode, available_splits, load_graph, read_episodes
from .annotations import Annotations
from .walk import Walk

DEFAULT_DATASET = "R2R"
DEFAULT_SPLIT = "val_unseen"
_USUAL_SPLITS = ("train", "val_seen", "val_unseen", "test")
_DESCRIBED = ("path_id", "path", "language", "object_id", "visible_from", "end_panos")


def discrete_dataset(name: str) -> Dataset:
    if DATASETS[name].continuous:
        raise InputError(f"{DATASETS[name].title} has no viewpoints; play it in env_habitat.")
    return DATASETS[name]


def splits(dataset: str) -> list[str]:
    """The usual ones even if absent, so that asking for one tells where to get it."""
    return list(dict.fromkeys((*_USUAL_SPLITS, *available_splits(dataset, data_dir()))))


def episodes(dataset: str, split: str) -> list[Episode]:
    return read_episodes(discrete_dataset(dataset), split, data_dir())


def describe(episode: Episode) -> dict[str, Any]:
    values = ((name, getattr(episode, name)) for name in _DESCRIBED)
    return {
        "episode_id": episode.episode_id,
        "scene_id": episode.scan,
        "instruction": episode.instruction,
        "heading_rad": episode.heading,
        **{name: list(v) if isinstance(v, tuple) else v for name, v in values if v},
    }


class Environment:
    def __init__(self) -> None:
        # The dataset keeps the user's spelling, which the panel's state must repeat.
        self.dataset, self.split, self.episode_index = DEFAULT_DATASET, DEFAULT_SPLIT, 0
        self._walk: Walk | None = None
        self._annotations: Annotations | None = None

    def choose(self, dataset: str, split: str, episode_index: int) -> None:
        discrete_dataset(dataset)
        self.dataset, self.split, self.episode_index = dataset, split, episode_index
        self._walk = None

    @property
    def chosen(self) -> Episode:
        return episode_at(episodes(self.dataset, self.split), self.split, self.episode_index)

    @property
    def walk(self) -> Walk:
        """Graphs observe the start without waiting for `reset`, so a walk begins on demand."""
        return self._walk or self.reset()

    def reset(self) -> Walk:
        episode = self.chosen
        self._walk = Walk(DATASETS[self.dataset], episode, load_graph(episode.scan, data_dir()))
        return self._walk

    @property
    def annotations(self) -> Annotations:
        scan, data, held = self.walk.episode.scan, data_dir(), self._annotations
        if held is None or (held.scan, held.data) != (scan, data):
            held = self._annotations = Annotations(scan, data)
        return held
