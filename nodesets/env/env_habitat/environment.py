"""The episodes of the continuous datasets, their scenes, and the agent in one."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, Collection, Dict, Tuple

import numpy as np

from agentcanvas_flows.nodes import ActionSpec, Env, InputError, PortDef, suggest

from ..._envs.listing import Listed
from ..._envs.stage import Stage, scene_faults
from ..._simulator import check_generated_houses
from ..._vln import SUCCESS_DISTANCE_M, score_continuous, walked_length
from .dataset import REAL_DATASETS, real_episodes, real_splits
from .episode import ACTIONS, MAX_STEPS, Episode
from .generated import GENERATED_SPLITS, generated_episodes
from .ground import Ground, checked_ground, describe_grounds
from .inputs import read_action
from .oracle import Oracle
from .playable import check_level, check_on_floor, check_on_navmesh, leaves_level, level_faults
from .scenes import find_scenes
from .walk import Walk, in_steps

logger = logging.getLogger(__name__)

GENERATED = "generated"
ORACLE_NODE = "env_habitat__shortest_path_action"
EGOCENTRIC_PORTS = [
    PortDef("rgb", "IMAGE"),
    PortDef("depth", "DEPTH", "Metres along the view axis; 0 where nothing is hit"),
    PortDef("pose", "POSE", "The agent's feet, in Habitat's frame"),
    PortDef("intrinsics", "ANY", "fx, fy, cx, cy, width and height of the colour camera"),
]
Outcome = Tuple[float, bool, bool, Dict[str, Any]]


class Environment(Env):
    """Between episodes it keeps only the episodes that it read and the scene that it loaded."""

    datasets = (GENERATED, *REAL_DATASETS)
    splits = ()
    default_split = "val_unseen"
    # The instructions for one path share it.
    alike_by = "start_position"
    observation_ports = EGOCENTRIC_PORTS
    action_port = PortDef("action", "ACTION", "A number or a name")
    action_spec = ActionSpec(ACTIONS, note="only RxR-CE's body can look up and down")
    rates = ("sr", "spl", "osr", "ndtw", "sdtw")
    step_budget = MAX_STEPS

    def __init__(self) -> None:
        self.dataset = GENERATED
        self._walk: Walk | None = None
        self._oracle: Oracle | None = None
        self._read: dict[tuple[str, str], tuple[Episode, ...]] = {}
        self._stage = Stage(find_scenes)

    def splits_of(self, dataset: str) -> list[str]:
        return list(GENERATED_SPLITS) if dataset == GENERATED else real_splits(dataset)

    def episodes(self, split: str, dataset: str = GENERATED) -> list[Listed[Episode]]:
        return [
            Listed(e, {**e.describe(), "one_floor": not leaves_level(e)}, dataset, split)
            for e in self._records(dataset, split)
        ]

    def begin(self, episode: Listed[Episode], seed: int) -> None:
        self._walk, self.dataset, record = None, episode.dataset, episode.record
        simulator, size = self._stage.load(record.scene_id, record.house), record.body.size
        ground = Ground.of(self._stage.file, size)
        if record.house is None:
            # Without its name, a run's summary gives the warning once for all scenes.
            describe_grounds({"the episode's scene": ground}, size).warn()
        if ground.is_grid:
            check_level(record)
        simulator.open_floor(record.start, size)
        find_start = check_on_floor if ground.is_grid else check_on_navmesh
        self._walk = Walk(record, simulator, find_start(record, simulator), ground.is_grid)

    def floor_plan(self) -> list[list[list[float]]]:
        return self._stage.floor_plan()

    def observe(self) -> dict[str, Any]:
        walk = self.walk
        (rgb, depth_m), camera = walk.look(), walk.rgb_camera
        intrinsics = {
            "fx": camera.focal_px,
            "fy": camera.focal_px,
            "cx": camera.width / 2,
            "cy": camera.height / 2,
            "width": camera.width,
            "height": camera.height,
        }
        return {"rgb": rgb, "depth": depth_m, "pose": walk.pose(), "intrinsics": intrinsics}

    def step(self, action: Any) -> Outcome:
        number = read_action(action, self.walk.episode.body.action_count)
        self.walk.act(number)
        return self.outcome(action=number, action_name=ACTIONS[number])

    def outcome(self, **details: Any) -> Outcome:
        """Of the latest step, of whatever kind."""
        walk = self.walk
        info = {"step_index": walk.steps_taken, "collided": walk.collided, **walk.pose(), **details}
        # As habitat-lab's `done`, so that a loop wired to `terminated` alone ends in time.
        return 0.0, walk.is_over, walk.truncated, info

    def score(self, assume_stop: bool = False) -> dict[str, float]:
        walk = self.walk
        goal, stopped = walk.episode.goal, walk.stopped or assume_stop
        positions = [position.tolist() for position in walk.positions]
        counts = {"steps_taken": walk.steps_taken, "collisions": walk.collisions}
        facts = {**counts, "stopped": float(walk.stopped)}
        if goal is None:
            logger.warning("This split withholds its goals: export the run to have it scored.")
            return {"tl": walked_length(positions), **facts}
        if walk.episode.truth_note:
            logger.warning(walk.episode.truth_note)
        distances_m = [walk.simulator.geodesic_distance(p, goal) for p in walk.positions]
        metrics = score_continuous(positions, distances_m, _reference(walk, goal), stopped)
        if metrics["unreachable_goal"]:
            logger.warning("No walk leads to the goal, so every rate is 0.")
        elif not (stopped or walk.truncated) and metrics["ne"] < SUCCESS_DISTANCE_M:
            logger.warning(
                "The agent is at the goal but sent no STOP, so it has not succeeded. If ending "
                "the loop is how it stops, set 'assume_stop' on env_habitat__evaluate."
            )
        return {**metrics, **facts}

    @property
    def walk(self) -> Walk:
        while self._walk is None:
            self.restart()
        return self._walk

    @property
    def oracle(self) -> Oracle:
        if self._oracle is None or self._oracle.walk is not self.walk:
            self._oracle = Oracle(self.walk)
        return self._oracle

    async def shutdown(self) -> None:
        self._stage.close()
        self._walk = self._oracle = None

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
    ) -> dict[str, str] | None:
        """Refuse these episodes, with every reason that shows before a scene is loaded."""
        dataset = self.dataset_named(dataset)
        episodes = {index: self._records(dataset, split)[index] for index in indices}
        if dataset == GENERATED:
            check_generated_houses()
            return None
        if ORACLE_NODE in node_types and any(e.goal is None for e in episodes.values()):
            raise InputError(f"Split {split} withholds its goals, so no oracle can play it.")
        size = REAL_DATASETS[dataset].size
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


def _reference(walk: Walk, goal: np.ndarray) -> list[list[float]]:
    """Return what nDTW compares with: the dataset's walk, or a generated house's shortest."""
    if walk.episode.lacks_truth:
        return []
    if walk.episode.reference is not None:
        return walk.episode.reference.tolist()
    corners = walk.simulator.shortest_path(walk.positions[0], goal)
    return [goal.tolist()] if corners is None else in_steps(corners).tolist()
