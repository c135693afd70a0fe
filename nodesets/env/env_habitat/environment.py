"""The episodes of the continuous datasets, their scenes, and the agent in one."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Collection

import numpy as np

from agentcanvas_flows.nodes import ActionSpec, InputError, suggest

from ..._envs.listing import Listed
from ..._envs.stage import scene_faults
from ..._simulator import Simulator, check_generated_houses
from ..._vln import score_continuous, walked_length
from ..._walking import ACTIONS, STEP_M, Nodes, Oracle, Rules, Walk, WalkingEnv
from ..._walking.walk import in_steps
from .dataset import REAL_DATASETS, real_episodes, real_splits
from .episode import GENERATED, RULES, Episode
from .generated import GENERATED_SPLITS, generated_episodes
from .ground import Ground, checked_ground, describe_grounds
from .playable import check_level, check_on_floor, check_on_navmesh, leaves_level, level_faults
from .scenes import find_scenes

logger = logging.getLogger(__name__)

ORACLE_VERB = "shortest_path_action"


class Environment(WalkingEnv):
    """Between episodes it keeps only the episodes that it read and the scene that it loaded."""

    datasets = (GENERATED, *REAL_DATASETS)
    default_split = "val_unseen"
    # The instructions for one path share it.
    alike_by = "start_position"
    action_spec = ActionSpec(ACTIONS, note="only RxR-CE's body can look up and down")
    rates = ("sr", "spl", "osr", "ndtw", "sdtw")

    def __init__(self) -> None:
        super().__init__(find_scenes)
        self._oracle: Oracle | None = None
        self._read: dict[tuple[str, str], tuple[Episode, ...]] = {}

    def usual_rules(self, dataset: str) -> Rules:
        return RULES[self.dataset_named(dataset)]

    def splits_of(self, dataset: str) -> list[str]:
        return list(GENERATED_SPLITS) if dataset == GENERATED else real_splits(dataset)

    def episodes(self, split: str, dataset: str = GENERATED) -> list[Listed[Episode]]:
        return [
            Listed(e, {**e.describe(), "one_floor": not leaves_level(e)}, dataset, split)
            for e in self._records(dataset, split)
        ]

    def enter(self, episode: Listed[Episode], simulator: Simulator, rules: Rules) -> Walk:
        record, size = episode.record, rules.body.size
        ground = Ground.of(self.stage.file, size)
        if record.house is None:
            # Without its name, a run's summary gives the warning once for all scenes.
            describe_grounds({"the episode's scene": ground}, size).warn()
        if ground.is_grid:
            check_level(record)
        simulator.open_floor(record.start, size)
        if ground.is_grid:
            start = check_on_floor(record, simulator)
        else:
            start = check_on_navmesh(record, simulator, size)
        return Walk(rules, simulator, start, record.yaw_rad, ground.is_grid)

    def score(self, assume_stop: bool = False) -> dict[str, float]:
        walk, record = self.walk, self.episode.record
        goal, stopped = record.goal, walk.stopped or assume_stop
        positions = [position.tolist() for position in walk.positions]
        counts = {"steps_taken": walk.steps_taken, "collisions": walk.collisions}
        facts = {**counts, "stopped": float(walk.stopped)}
        if goal is None:
            logger.warning("This split withholds its goals: export the run to have it scored.")
            return {"tl": walked_length(positions), **facts}
        if record.truth_note:
            logger.warning(record.truth_note)
        distances_m = [walk.simulator.geodesic_distance(p, goal) for p in walk.positions]
        reference, within_m = _reference(record, walk, goal), walk.rules.success_distance_m
        metrics = score_continuous(positions, distances_m, reference, stopped, within_m)
        if metrics["unreachable_goal"]:
            logger.warning("No walk leads to the goal, so every rate is 0.")
        elif not (stopped or walk.truncated) and metrics["ne"] < within_m:
            logger.warning(
                "The agent is at the goal but sent no STOP, so it has not succeeded. If ending "
                "the loop is how it stops, set 'assume_stop' on env_habitat__evaluate."
            )
        return {**metrics, **facts}

    @property
    def oracle(self) -> Oracle:
        walk, goal = self.walk, self.episode.record.goal
        if goal is None:
            raise InputError("This split withholds its goals, so no oracle can play it.")
        if self._oracle is None or self._oracle.walk is not walk:
            within_m = min(STEP_M, walk.rules.success_distance_m)
            self._oracle = Oracle(
                walk, lambda place: walk.simulator.geodesic_distance(place, goal), within_m
            )
        return self._oracle

    def _records(self, dataset: str, split: str) -> tuple[Episode, ...]:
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

    async def check_episodes(
        self,
        split: str,
        indices: list[int],
        dataset: str = GENERATED,
        node_types: Collection[str] = (),
        nodes: Nodes = (),
    ) -> dict[str, str] | None:
        """Refuse these episodes, with every reason that shows before a scene is loaded."""
        dataset = self.dataset_named(dataset)
        episodes = {index: self._records(dataset, split)[index] for index in indices}
        if dataset == GENERATED:
            check_generated_houses()
            return None
        has_oracle = f"{self.name}__{ORACLE_VERB}" in node_types
        if has_oracle and any(e.goal is None for e in episodes.values()):
            raise InputError(f"Split {split} withholds its goals, so no oracle can play it.")
        size = self.rules_under(dataset, nodes).body.size
        found = find_scenes(episode.scene_id for episode in episodes.values())
        scans, grounds = {path: scan for scan, path in found.paths.items()}, {}

        def check(path: Path) -> None:
            grounds[scans[path]] = checked_ground(path, size)

        faults = scene_faults(found, check)
        grids = {scan for scan, ground in grounds.items() if ground.is_grid}
        faults += level_faults({i: e for i, e in episodes.items() if e.scene_id in grids})
        if faults:
            raise InputError("\n".join(faults))
        described = describe_grounds(grounds, size)
        described.warn()
        if any(episode.lacks_truth for episode in episodes.values()):
            return {**described.conventions, "ndtw": "not given, for lack of a _gt file"}
        return described.conventions


def _reference(record: Episode, walk: Walk, goal: np.ndarray) -> list[list[float]]:
    """Return what nDTW compares with: the dataset's walk, or a generated house's shortest."""
    if record.lacks_truth:
        return []
    if record.reference is not None:
        return record.reference.tolist()
    corners = walk.simulator.shortest_path(walk.positions[0], goal)
    return [goal.tolist()] if corners is None else in_steps(corners).tolist()
