"""The episodes of the continuous datasets, their scenes, and the agent in one."""

from __future__ import annotations

import logging
from typing import Any, Dict, Tuple

from agentcanvas_flows.nodes import Env, InputError, PortDef, suggest

from ..._envs.listing import Listed
from ..._envs.stage import Stage, scene_faults
from ..._simulator import check_generated_houses, uses_habitat
from ..._vln import SUCCESS_DISTANCE_M, score_continuous
from .dataset import REAL_DATASETS, real_episodes, real_splits
from .episode import ACTIONS, MAX_STEPS, Episode
from .generated import GENERATED_SPLITS, generated_episodes
from .inputs import read_action
from .playable import check_level, check_on_floor, check_on_navmesh, leaves_level
from .scenes import find_scenes
from .walk import Walk, in_steps

logger = logging.getLogger(__name__)

GENERATED = "generated"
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
    observation_ports = EGOCENTRIC_PORTS
    action_port = PortDef("action", "ACTION", "A number or a name")
    rates = ("sr", "spl", "osr", "ndtw", "sdtw")
    step_budget = MAX_STEPS

    def __init__(self) -> None:
        self.dataset = GENERATED
        self._walk: Walk | None = None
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
        if not uses_habitat():
            check_level(record)
        simulator = self._stage.load(record.scene_id, record.house)
        simulator.open_floor(record.start)
        find_start = check_on_navmesh if uses_habitat() else check_on_floor
        self._walk = Walk(record, simulator, find_start(record, simulator))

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
        distances_m = [walk.simulator.geodesic_distance(p, goal) for p in walk.positions]
        positions = [position.tolist() for position in walk.positions]
        metrics = score_continuous(positions, distances_m, _reference(walk), stopped)
        if metrics["unreachable_goal"]:
            logger.warning("No walk leads to the goal, so every rate is 0.")
        elif not (stopped or walk.truncated) and metrics["ne"] < SUCCESS_DISTANCE_M:
            logger.warning(
                "The agent is at the goal but sent no STOP, so it has not succeeded. If ending "
                "the loop is how it stops, set 'assume_stop' on env_habitat__evaluate."
            )
        counts = {"steps_taken": walk.steps_taken, "collisions": walk.collisions}
        return {**metrics, **counts, "stopped": float(walk.stopped)}

    @property
    def walk(self) -> Walk:
        while self._walk is None:
            self.restart()
        return self._walk

    async def shutdown(self) -> None:
        self._stage.close()
        self._walk = None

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
        self, split: str, indices: list[int], dataset: str = GENERATED
    ) -> None:
        """Refuse these episodes, with every reason that shows before a scene is loaded."""
        dataset = self.dataset_named(dataset)
        episodes = {index: self._records(dataset, split)[index] for index in indices}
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


def _reference(walk: Walk) -> list[list[float]]:
    """What nDTW compares with: the dataset's walk, or else the shortest one."""
    if walk.episode.reference is not None:
        return walk.episode.reference.tolist()
    corners = walk.simulator.shortest_path(walk.positions[0], walk.episode.goal)
    return [walk.episode.goal.tolist()] if corners is None else in_steps(corners).tolist()
