"""An episode as an env describes it, and the seeds that it is played with."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Sequence

from .seeding import derive_seed


@dataclass
class Episode:
    """One task of an env. `content` is JSON data: all else that defines it, such as its goal."""

    episode_id: str
    scene_id: str = ""
    instruction: str = ""
    content: dict[str, Any] = field(default_factory=dict)


@dataclass
class ChosenEpisode:
    """What an env says of the episode that it has begun."""

    episode_id: str
    scene_id: str
    instruction: str
    # The env's whole description of it.
    content: dict[str, Any]
    step_budget: int | None


def described(episode: Episode) -> dict[str, Any]:
    """The flat form that listings and panels give, and that is hashed."""
    identity = {
        "episode_id": str(episode.episode_id),
        "scene_id": str(episode.scene_id),
        "instruction": str(episode.instruction),
    }
    return {**identity, **{k: v for k, v in episode.content.items() if k not in identity}}


def episode_seed(run_seed: int, episode_id: str, index: int) -> int:
    """An episode without an id goes by its index."""
    return derive_seed(run_seed, episode_id or f"#{index}")


def seed_names(identities: Sequence[tuple[str, str]]) -> dict[int, str]:
    """Return a name to seed by, by index, for each (id, scene) whose id another also has."""
    ids = Counter(episode_id for episode_id, _ in identities)
    seen: Counter[tuple[str, str]] = Counter()
    names = {}
    for index, (episode_id, scene_id) in enumerate(identities):
        if episode_id and ids[episode_id] > 1:
            seen[episode_id, scene_id] += 1
            names[index] = f"{episode_id}#{scene_id}#{seen[episode_id, scene_id]}"
    return names


def world_seed(seed_of_episode: int) -> int:
    """Not the agent's seed, or an agent that guesses would draw what the env drew as its goal."""
    return derive_seed(seed_of_episode, "world")
