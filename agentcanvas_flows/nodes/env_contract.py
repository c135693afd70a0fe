"""What a simulator implements, and which of its episodes is being played."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Mapping, NamedTuple, Sequence

from ..errors import InputError, suggest
from ..graph.display import to_plain
from . import seeding
from .base import BaseNodeSet
from .declarations import PortDef
from .episode import ChosenEpisode, Episode, described, episode_seed, world_seed
from .scoring import Metric


class Choice(NamedTuple):
    # As it was spelt. Empty for an env without datasets.
    dataset: str
    split: str
    episode_index: int


class EnvContract(BaseNodeSet):
    """`Env` without the nodes and the panel that are made from it."""

    parallelism = "replicated"
    splits: ClassVar[Sequence[str]] = ("val",)
    default_split: ClassVar[str] = ""
    # The first is the default. An env that has any gets `dataset` as a keyword of `episodes`.
    datasets: ClassVar[Sequence[str]] = ()
    observation_ports: ClassVar[Sequence[PortDef]] = ()
    action_port: ClassVar[PortDef] = PortDef("action", "DISCRETE_ACTION")
    # What the numbers of `score` mean. Well-known names need no declaration.
    metrics: ClassVar[Sequence[Metric]] = ()
    # The short way to declare metrics from 0 to 1 of which higher is better.
    rates: ClassVar[Sequence[str]] = ()
    # For an env whose episodes have no end: how many are played unless a number is asked for.
    # Its `episodes` gives a Sequence that makes each one on demand.
    default_episode_count: ClassVar[int | None] = None
    # `begin` may set it for each episode.
    step_budget: int | None = None

    # These have values on the class, since a subclass's __init__ need not call ours.
    _choice: Choice | None = None
    _listed: tuple[tuple[str, str], Sequence[Episode]] | None = None
    # The episode that was begun, and the seed of its world.
    _begun: tuple[Episode, int] | None = None
    # The episode as `begin` got it: a copy, which the env may change.
    _played: Episode
    # What the instance had for `step_budget` before `begin` could set an episode's own.
    _usual_budget: dict[str, Any] | None = None
    # Whether the world is still as `begin` left it for the graph.
    _untouched = False

    def episodes(self, split: str) -> Sequence[Episode]:
        """Every episode of a split, in a fixed order, without loading a scene."""
        raise NotImplementedError

    def begin(self, episode: Any, seed: int) -> None:
        """Set the world up for one of the objects that `episodes` gave, from these two alone."""
        raise NotImplementedError

    def observe(self) -> Mapping[str, Any]:
        """A value for each of the `observation_ports`."""
        raise NotImplementedError

    def step(self, action: Any) -> tuple[Any, bool, bool, Any]:
        """Act, and give reward, terminated, truncated and info."""
        raise NotImplementedError

    def score(self) -> Mapping[str, Any]:
        """The episode's metrics, each a number."""
        raise NotImplementedError

    def splits_of(self, dataset: str) -> Sequence[str]:
        """Define this, with `splits` empty, where the splits depend on the dataset or on files."""
        return self.splits

    def dataset_named(self, name: str) -> str:
        """The entry of `datasets` that a user means. 'R2R-CE' and 'r2r_ce' are one name."""
        for dataset in self.datasets:
            if _plain(dataset) == _plain(name):
                return dataset
        raise InputError(f"{self.name} has no dataset {name!r}.{suggest(name, self.datasets)}")

    def restart(self) -> Episode:
        """Begin the present episode again, and give it. For an env's own reset node."""
        # The agent's draws go on where they were.
        generators = seeding.capture()
        try:
            if self._begun is None:
                return self._begin_chosen(0)
            return self._begin(*self._begun)
        finally:
            self._untouched = False
            seeding.restore(generators)

    def _episodes_of(self, dataset: str, split: str) -> Sequence[Episode]:
        if self.splits and split not in self.splits:
            raise InputError(f"{self.name} has no split {split!r}.{suggest(split, self.splits)}")
        named = {"dataset": self.dataset_named(dataset)} if self.datasets else {}
        episodes = self.episodes(split, **named)
        episodes = episodes if isinstance(episodes, Sequence) else list(episodes)
        if episodes and not isinstance(episodes[0], Episode):
            raise InputError(
                f"episodes() of {self.name} gave a {type(episodes[0]).__name__}. Give an "
                "Episode(episode_id, scene_id, instruction, content) for each."
            )
        return episodes

    def _default_choice(self, dataset: str = "") -> Choice:
        dataset = dataset or next(iter(self.datasets), "")
        return Choice(dataset, self.default_split or self._usual_split(dataset), 0)

    def _usual_split(self, dataset: str) -> str:
        splits = self.splits_of(self.dataset_named(dataset) if dataset else "")
        return "val_unseen" if "val_unseen" in splits or not splits else splits[0]

    def _chosen(self) -> Choice:
        return self._choice or self._default_choice()

    def _choose(self, choice: Choice) -> None:
        self._choice, self._begun, self._untouched = choice, None, False

    def _chosen_split(self) -> Sequence[Episode]:
        dataset, split, _ = self._chosen()
        if self._listed is None or self._listed[0] != (dataset, split):
            self._listed = (dataset, split), self._episodes_of(dataset, split)
        return self._listed[1]

    def _chosen_episode(self) -> Episode:
        episodes, (_, split, index) = self._chosen_split(), self._chosen()
        if not 0 <= index < len(episodes):
            last = len(episodes) - 1
            raise InputError(f"Split {split!r} has no episode {index}; use 0 to {last}.")
        return episodes[index]

    def _begin_chosen(self, run_seed: int, seed_name: str = "") -> Episode:
        episode = self._chosen_episode()
        name, index = seed_name or str(episode.episode_id), self._chosen().episode_index
        return self._begin(episode, world_seed(episode_seed(run_seed, name, index)))

    def _begin(self, episode: Episode, seed: int) -> Episode:
        self._begun = None
        self._forget_episodes_budget()
        self._usual_budget = {k: v for k, v in vars(self).items() if k == "step_budget"}
        # Episodes may share parts of their content, and a retry begins the same one again.
        self._played = copy.copy(episode)
        self._played.content = copy.deepcopy(episode.content)
        seeding.seed_everything(seed)
        self.begin(self._played, seed)
        self._begun, self._untouched = (episode, seed), True
        return self._played

    def _forget_episodes_budget(self) -> None:
        if self._usual_budget is not None:
            vars(self).pop("step_budget", None)
            vars(self).update(self._usual_budget, _usual_budget=None)

    def _select(self, selectors: Mapping[str, Any], index: int) -> None:
        # A task_id may be there only to group the results.
        known = ["dataset", "split"] if self.datasets else ["split"]
        for name in selectors.keys() - {*known, "task_id"}:
            hint = suggest(name, known)
            raise InputError(f"The env '{self.name}' has no selector '{name}'.{hint}")
        usual = self._default_choice(str(selectors.get("dataset") or ""))
        self._choose(Choice(usual.dataset, str(selectors.get("split", usual.split)), index))

    # The framework's calls, in this process or from a lane to a host.

    def _count_episodes(self, selectors: Mapping[str, Any]) -> int:
        self._select(selectors, 0)
        return len(self._chosen_split())

    def _begin_episode(
        self, selectors: Mapping[str, Any], index: int, run_seed: int, seed_name: str = ""
    ) -> ChosenEpisode:
        self._select(selectors, index)
        content = to_plain(described(self._begin_chosen(run_seed, seed_name)), whole_arrays=True)
        identity = (content[key] for key in ("episode_id", "scene_id", "instruction"))
        return ChosenEpisode(*identity, content, to_plain(self.step_budget))  # type: ignore[call-arg]

    def _score_episode(self) -> Any:
        return to_plain(dict(self.score())) if self._begun else {}


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")
