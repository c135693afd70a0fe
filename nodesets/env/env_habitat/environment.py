"""The chosen episode, its scene, and the agent in it."""

from __future__ import annotations

from agentcanvas_flows.nodes import InputError, suggest

from ..._envs.choosing import episode_at
from ..._envs.stage import Stage, scene_faults
from ..._simulator import check_generated_houses, uses_habitat
from .dataset import REAL_DATASETS, real_episodes, real_splits
from .episode import Episode
from .generated import GENERATED_SPLITS, generated_episodes
from .playable import check_level, check_on_floor, check_on_navmesh, leaves_level
from .scenes import find_scenes
from .walk import Walk

GENERATED = "generated"
DATASETS = (GENERATED, *REAL_DATASETS)
DEFAULT_SPLIT = "val_unseen"


def dataset_named(name: object) -> str:
    """'R2R-CE' and 'r2r_ce' are one dataset."""
    dataset = str(name or GENERATED).strip().lower().replace("-", "_")
    if dataset not in DATASETS:
        raise InputError(f"env_habitat has no dataset {name!r}.{suggest(dataset, DATASETS)}")
    return dataset


def splits_of(dataset: str) -> list[str]:
    return list(GENERATED_SPLITS) if dataset == GENERATED else real_splits(dataset)


class Environment:
    """Between episodes it keeps only the episodes that it read and the scene that it loaded."""

    def __init__(self) -> None:
        self.dataset, self.split, self.episode_index = GENERATED, DEFAULT_SPLIT, 0
        self._walk: Walk | None = None
        self._read: dict[tuple[str, str], tuple[Episode, ...]] = {}
        self._stage = Stage(find_scenes)

    def episodes(self, dataset: str, split: str) -> tuple[Episode, ...]:
        if dataset == GENERATED:
            if split not in GENERATED_SPLITS:
                raise InputError(
                    f"The generated houses have no split {split!r}."
                    f"{suggest(split, GENERATED_SPLITS)} For real data, add --dataset."
                )
            return generated_episodes(split)
        if (dataset, split) not in self._read:
            self._read[dataset, split] = real_episodes(dataset, split)
        return self._read[dataset, split]

    def episode(self, dataset: str, split: str, index: int) -> Episode:
        return episode_at(self.episodes(dataset, split), split, index)

    def check(self, dataset: str, split: str, indices: list[int]) -> None:
        """Refuse these episodes, with every reason that shows before a scene is loaded."""
        episodes = {index: self.episode(dataset, split, index) for index in indices}
        if dataset == GENERATED:
            check_generated_houses()
            return
        faults = scene_faults(find_scenes(episode.scene_id for episode in episodes.values()))
        stairs = [index for index, episode in episodes.items() if leaves_level(episode)]
        if stairs and not uses_habitat():
            faults.append(
                f"{len(stairs)} of {len(episodes)} episodes change level, and the embedded "
                f"simulator walks on one floor: indices {', '.join(map(str, stairs))}. Choose "
                "others with --indices; `agentcanvas episodes --json` marks them 'one_floor'."
            )
        if faults:
            raise InputError("\n".join(faults))

    def choose(self, dataset: str, split: str, episode_index: int) -> None:
        self.dataset, self.split, self.episode_index = dataset, split, episode_index
        self._walk = None

    @property
    def chosen(self) -> Episode:
        return self.episode(self.dataset, self.split, self.episode_index)

    @property
    def walk(self) -> Walk:
        """It begins when first needed, since graphs for this env may have no reset node."""
        if self._walk is None:
            episode = self.chosen
            if not uses_habitat():
                check_level(episode)
            simulator = self._stage.load(episode.scene_id, episode.house)
            simulator.open_floor(episode.start)
            find_start = check_on_navmesh if uses_habitat() else check_on_floor
            self._walk = Walk(episode, simulator, find_start(episode, simulator))
        return self._walk

    def reset(self) -> Walk:
        """Rewind the episode if it is over. One under way goes on."""
        if self.walk.is_over:
            self._walk = None
        return self.walk

    def close(self) -> None:
        self._stage.close()
        self._walk = None
