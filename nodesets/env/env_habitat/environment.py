"""The episodes of the continuous datasets, their scenes, and the agent in one."""

from __future__ import annotations

import logging
from functools import partial
from typing import Collection

import numpy as np

from agentcanvas_flows.nodes import ActionSpec, InputError, suggest

from ..._envs.listing import Listed
from ..._envs.stage import scene_faults
from ..._houses import build_surfaces
from ..._simulator import DEFAULT_BODY, Simulator, check_floor, check_generated_houses
from ..._simulator.navmesh_supply import navmesh_for
from ..._vln import score_continuous, walked_length
from ..._walking import ACTIONS, STEP_M, DepthRange, Nodes, Oracle, Rules, Walk, WalkingEnv
from ..._walking.pictures import png_base64
from ..._walking.settings import WalkSettings, changed_settings
from ..._walking.walk import in_steps
from .dataset import REAL_DATASETS, real_episodes, real_splits
from .episode import GENERATED, RULES, Episode
from .generated import GENERATED_SPLITS, generated_episodes
from .ground import ground_conventions, open_ground
from .scenes import find_scenes

logger = logging.getLogger(__name__)

ORACLE_VERB = "shortest_path_action"
_RESOLUTIONS = ("rgb_resolution", "depth_resolution")
# The settings of reset under revision 1, which ignored all others.
_FIRST_SETTINGS = (*_RESOLUTIONS, "max_episode_steps")


class Environment(WalkingEnv):
    """Between episodes it keeps only the episodes that it read and the scene that it loaded."""

    datasets = (GENERATED, *REAL_DATASETS)
    default_split = "val_unseen"
    # The instructions for one path share it.
    alike_by = "start_position"
    action_spec = ActionSpec(ACTIONS, note="only RxR-CE's body can look up and down")
    rates = ("sr", "spl", "osr", "ndtw", "sdtw")
    # Under 1, depth was not clipped, a view had it in millimetres, and the budget was fixed.
    rules_revision = 2

    def __init__(self) -> None:
        super().__init__(find_scenes)
        self._oracle: Oracle | None = None
        self._goal: np.ndarray | None = None
        self._read: dict[tuple[str, str], tuple[Episode, ...]] = {}

    def usual_rules(self, dataset: str) -> Rules:
        rules = RULES[self.dataset_named(dataset)]
        if self.rules_revision == 1:
            return rules._replace(body=rules.body._replace(depth_range=DepthRange(0, 1000)))
        return rules

    def idle_settings(self, nodes: Nodes, dataset: str = "") -> list[str]:
        # Stored runs have a square's side among their conventions, even if it was the usual one.
        config = self.reset_config(nodes)
        sides = [n for n in _RESOLUTIONS if isinstance(WalkSettings.read_setting(config, n), int)]
        return [name for name in super().idle_settings(nodes, dataset) if name not in sides]

    def view_depth(self, depth_m: np.ndarray, is_stretched: bool) -> dict[str, str]:
        if self.rules_revision == 1:
            millimetres = np.rint(np.minimum(depth_m * 1000, 65535)).astype(np.uint16)
            return {"depth_base64": png_base64(millimetres)}
        return super().view_depth(depth_m, is_stretched)

    def splits_of(self, dataset: str) -> list[str]:
        return list(GENERATED_SPLITS) if dataset == GENERATED else real_splits(dataset)

    def episodes(self, split: str, dataset: str = GENERATED) -> list[Listed[Episode]]:
        return [Listed(e, e.describe(), dataset, split) for e in self._records(dataset, split)]

    def begin(self, episode: Listed[Episode], seed: int) -> None:
        super().begin(episode, seed)
        if self.rules_revision == 1:
            self.step_budget = type(self).step_budget

    def enter(self, episode: Listed[Episode], simulator: Simulator, rules: Rules) -> Walk:
        is_grid, start, self._goal = open_ground(episode.record, simulator, rules.body.size)
        return Walk(rules, simulator, start, episode.record.yaw_rad, is_grid)

    def score(self, assume_stop: bool = False) -> dict[str, float]:
        walk, record = self.walk, self.episode.record
        goal, stopped = self._goal, walk.stopped or assume_stop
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
        walk, goal = self.walk, self._goal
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

    def _refuse_later_settings(self, dataset: str, nodes: Nodes) -> None:
        """Raise InputError if a stored graph has settings that its run ignored."""
        config = self.reset_config(nodes)
        names = [n for n in changed_settings(RULES[dataset], config) if n not in _FIRST_SETTINGS]
        names += ["scale_depth"] if WalkSettings.read_setting(config, "scale_depth") else []
        if names:
            raise InputError(
                f"An earlier release began this run, and ignored {', '.join(names)} on "
                f"{self.name}__reset. Its further episodes would be another task. Start a new run."
            )

    async def check_episodes(
        self,
        split: str,
        indices: list[int],
        dataset: str = GENERATED,
        node_types: Collection[str] = (),
        nodes: Nodes = (),
        revision: int | None = None,
    ) -> dict[str, str] | None:
        """Refuse these episodes, with every reason that shows before a scene is loaded."""
        dataset = self.dataset_named(dataset)
        episodes = {index: self._records(dataset, split)[index] for index in indices}
        if revision == 1:
            self._refuse_later_settings(dataset, nodes)
        size = self.rules_under(dataset, nodes).body.size
        conventions = ground_conventions(dataset == GENERATED, size)
        if dataset == GENERATED:
            check_generated_houses()
            house = next((episode.house for episode in episodes.values()), None)
            if house is not None and not size.is_like(DEFAULT_BODY):
                # One house shows whether meshes can be built here.
                navmesh_for(build_surfaces(house), size)
            return conventions
        has_oracle = f"{self.name}__{ORACLE_VERB}" in node_types
        if has_oracle and any(e.goal is None for e in episodes.values()):
            raise InputError(f"Split {split} withholds its goals, so no oracle can play it.")
        found = find_scenes(episode.scene_id for episode in episodes.values())
        if faults := scene_faults(found, partial(check_floor, body=size)):
            raise InputError("\n".join(faults))
        if any(episode.lacks_truth for episode in episodes.values()):
            conventions["ndtw"] = "not given, for lack of a _gt file"
        if dataset == "rxr_ce" and revision != 1:
            # It hides much of a room, so this is another task than RxR-CE with unclipped depth.
            conventions["depth_range"] = str(RULES[dataset].body.depth_range)
        return conventions


def _reference(record: Episode, walk: Walk, goal: np.ndarray) -> list[list[float]]:
    """Return what nDTW compares with: the dataset's walk, or a generated house's shortest."""
    if record.lacks_truth:
        return []
    if record.reference is not None:
        return record.reference.tolist()
    corners = walk.simulator.shortest_path(walk.positions[0], goal)
    return [goal.tolist()] if corners is None else in_steps(corners).tolist()
