"""An episode as an env describes it, and the seeds that it is played with."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence, TypeVar

from .declarations import ActionSpec
from .seeding import derive_seed

IDENTITY = ("episode_id", "scene_id", "instruction")
# The selector that names an episode's task, by which results are grouped.
TASK = "task_id"
# The key of `content` that has further ways to group results, as in {"source": "hm3d"}.
GROUPS = "result_groups"
AnyEpisode = TypeVar("AnyEpisode", bound="Episode")


class Labels(NamedTuple):
    """What reports show of an episode, beside its identity."""

    task_id: str | None = None
    # The right answer, and the chance of guessing it.
    truth: str | None = None
    chance: float | None = None


@dataclass
class Episode:
    """One task of an env. `content` is JSON data: all else that defines it, such as its goal."""

    episode_id: str
    scene_id: str = ""
    instruction: str = ""
    content: dict[str, Any] = field(default_factory=dict)

    def labelled(
        self: AnyEpisode,
        task_id: str | None = None,
        truth: str | None = None,
        chance: float | None = None,
        groups: Mapping[str, str] | None = None,
    ) -> AnyEpisode:
        """Add the task, the right answer and the chance of guessing it, and return the episode.

        Results are given by task, and by each of `groups`, as in {"source": "hm3d"}.
        """
        # They are stored and hashed with the content, under the names that AgentCanvas gave them.
        labels = {TASK: task_id, "answer_text": truth, "chance": chance, GROUPS: groups}
        self.content = {**self.content, **{k: v for k, v in labels.items() if v is not None}}
        return self


def labels_of(episode: Episode) -> Labels:
    """Return the labels that an episode has in its content."""
    content = episode.content
    truth, chance = content.get("answer_text", content.get("answer")), content.get("chance")
    return Labels(
        str(content[TASK]) if content.get(TASK) else None,
        None if truth is None else str(truth),
        None if chance is None else float(chance),
    )


def groups_of(episode: Episode) -> dict[str, str]:
    """Return the further groups that an episode has in its content."""
    groups = episode.content.get(GROUPS)
    return {str(k): str(v) for k, v in groups.items()} if isinstance(groups, Mapping) else {}


@dataclass
class DescribedEpisode(Episode):
    """An episode whose `content` is the env's whole description of it, identity included."""

    step_budget: int | None = None
    # By number. None for an env that was written for AgentCanvas, which declares none.
    action_names: list[str] | None = None
    floor_plan: list[list[list[float]]] = field(default_factory=list)
    actions_per_query: int | None = None
    # Set if an action is an array.
    continuous_actions: ActionSpec | None = None

    @classmethod
    def of(cls, content: Mapping[str, Any], step_budget: int | None = None) -> DescribedEpisode:
        episode_id, scene_id, instruction = (str(content.get(key, "")) for key in IDENTITY)
        return cls(episode_id, scene_id, instruction, dict(content), step_budget)


def described(episode: Episode) -> dict[str, Any]:
    """Return the flat form of an episode, which is shown, stored and hashed."""
    if isinstance(episode, DescribedEpisode):
        return episode.content
    identity = {key: str(getattr(episode, key)) for key in IDENTITY}
    return {**identity, **{k: v for k, v in episode.content.items() if k not in identity}}


def as_budget(value: Any) -> int | None:
    """Return a positive whole number of any numeric type as an int, and None for all else."""
    number = value.item() if hasattr(value, "item") else value
    is_whole = type(number) is int or (type(number) is float and number.is_integer())
    return int(number) if is_whole and number > 0 else None


def episode_seed(run_seed: int, episode_id: str, index: int) -> int:
    """Return the seed that the agent plays with. An episode without an id goes by its index."""
    return derive_seed(run_seed, episode_id or f"#{index}")


def seed_names(episodes: Sequence[Episode]) -> dict[int, str]:
    """Return a name to seed by, by index, for each episode whose id another also has."""
    identities = [(str(episode.episode_id), str(episode.scene_id)) for episode in episodes]
    ids = Counter(episode_id for episode_id, _ in identities)
    seen: Counter[tuple[str, str]] = Counter()
    names = {}
    for index, (episode_id, scene_id) in enumerate(identities):
        if episode_id and ids[episode_id] > 1:
            seen[episode_id, scene_id] += 1
            names[index] = f"{episode_id}#{scene_id}#{seen[episode_id, scene_id]}"
    return names


def world_seed(seed_of_episode: int) -> int:
    """Return the env's seed. Were it the agent's, a guess would draw what the env drew as goal."""
    return derive_seed(seed_of_episode, "world")
