"""What ObjectNav, OVON and PointNav share: their episodes, sensors and scoring."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from agentcanvas_flows.nodes import InputError, suggest

from ..._envs.listing import Listed
from ..._envs.stage import scene_faults
from ..._simulator import (
    HABITAT,
    BodySize,
    Simulator,
    check_floor,
    check_generated_houses,
    uses_habitat,
)
from ..._simulator.interface import path_length
from ..._simulator.navmesh_polygons import read_polygons
from ..._simulator.navmesh_supply import navmesh_for
from ..._vln import walked_length
from ..._walking import STEP_M, Nodes, Oracle, Rules, Walk, WalkingEnv
from .datasets import POINTNAV, Dataset, conventions_of, datasets_of
from .episode import Episode
from .finding import find_scenes, find_split_files, find_splits, has_unknown_version
from .generated import GENERATED_SPLITS, generated_episodes, generated_point_episodes, on_mesh
from .measures import (
    MAX_STRAY_SHARE,
    METRICS,
    STRAY_GAP_M,
    STRAY_START_GAP_M,
    Snap,
    arrival_gap_m,
    distance_and_bearing,
    forward_and_right,
    nearest_walk,
    score_search,
    stray_goal_share,
    stray_share,
)
from .oracle import oracle_for
from .reading import read_episodes

logger = logging.getLogger(__name__)

SEMANTIC_VERB = "observe_semantic"
# It fires that node as its child, which the graph does not show.
_SEMANTIC_RECOGNISER = "frontier_agent__recognise_semantic"
_KEPT_WALKS = 1000


class GoalEnv(WalkingEnv):
    """Between episodes it keeps only the episodes that it read and the scene that it loaded."""

    task: ClassVar[str]
    # For a dataset that has none of its own.
    rules: ClassVar[Rules]
    # Of the scenes whose ids do not state one.
    hm3d_version: ClassVar[str] = "0.1"
    default_split = "val"
    metrics = METRICS

    def __init__(self) -> None:
        self._find_scenes = partial(find_scenes, hm3d_version=self.hm3d_version)
        super().__init__(self._find_scenes)
        self._read: dict[tuple[str, str], Sequence[Episode]] = {}
        # The dataset, split, scene and rules whose places were last found to be on the mesh.
        self._checked: tuple[str, str, str, Rules] | None = None
        self._record: Episode
        # The shortest walks from the places that were last asked about. Scoring asks again.
        self._walks: dict[bytes, np.ndarray | None] = {}
        self._oracle: Oracle | None = None

    def usual_rules(self, dataset: str) -> Rules:
        real = self._real(dataset)
        return (real and real.own_rules) or self.rules

    def splits_of(self, dataset: str) -> list[str]:
        real = self._real(dataset)
        return list(GENERATED_SPLITS if real is None else find_splits(real))

    def episodes(self, split: str, dataset: str = "") -> list[Listed[Episode]]:
        dataset = dataset or self.datasets[0]
        return [
            Listed(e, e.describe(), dataset, split).labelled(e.goal.category or None)
            for e in self._records(dataset, split)
        ]

    def get_conventions(self) -> dict[str, str]:
        simulator = HABITAT if uses_habitat() else "embedded: on each scene's navigation mesh"
        return {"metrics": "habitat-lab", "simulator": simulator}

    async def check_episodes(
        self,
        split: str,
        indices: list[int],
        dataset: str = "",
        nodes: Nodes = (),
        node_types: Collection[str] = (),
    ) -> dict[str, Any]:
        """Refuse these episodes, with every reason that shows before a scene is loaded."""
        dataset = self.dataset_named(dataset or self.datasets[0])
        records, rules = self._records(dataset, split), self.rules_under(dataset, nodes)
        if (real := self._real(dataset)) is None:
            check_generated_houses()
            return conventions_of(rules)
        used = {*node_types, *(node_type for node_type, _ in nodes)}
        if used & {f"{self.name}__{SEMANTIC_VERB}", _SEMANTIC_RECOGNISER}:
            raise InputError(
                f"The agent reads the semantic frame, and dataset {dataset} has none: only the "
                "generated houses are annotated. Play --dataset generated, or recognise objects "
                "in the colour frame."
            )
        found, size = self._find_scenes(records[i].scene_id for i in indices), rules.body.size

        def check(path: Path) -> None:
            check_floor(path, size)
            # habitat-sim's mesh exists only once a lane has loaded the scene, so `enter` checks it.
            if not uses_habitat():
                for scene in (scene for scene, file in found.paths.items() if file == path):
                    self._check_places((dataset, split, scene, rules), _snap_on(path, size))

        if faults := scene_faults(found, check):
            raise InputError("\n".join(faults))
        conventions = conventions_of(rules)
        if unknown := [p for scene, p in found.paths.items() if has_unknown_version(scene, p)]:
            # So it stays with the scores, and they are not taken for those on a known version.
            conventions["scenes"] = "HM3D of unknown version"
            logger.warning(
                "These episodes need HM3D %s, and no folder's name says which version %s is. "
                "If it is that one, keep the scenes in a folder named hm3d_v%s.",
                *(self.hm3d_version, unknown[0], self.hm3d_version),
            )
        if len(records) != real.sizes.get(split, len(records)):
            conventions["split_files"] = f"{len(records)} episodes, not {real.sizes[split]}"
            logger.warning(
                "The files of split %s hold %d episodes, and the published split has %d, so a "
                "score on them is not the benchmark's.",
                *(split, len(records), real.sizes[split]),
            )
        return conventions

    def enter(self, episode: Listed[Episode], simulator: Simulator, rules: Rules) -> Walk:
        record, size = episode.record, rules.body.size
        simulator.open_floor(record.start, size)
        if record.house is not None:
            record = on_mesh(record, simulator)
        else:
            place = (episode.dataset, episode.split, record.scene_id, rules)
            self._check_places(place, simulator.snap)
        self._record, self._walks = record, {}
        return Walk(rules, simulator, record.start, record.yaw_rad)

    @property
    def record(self) -> Episode:
        """The episode under way. A generated one has its view points, unlike the listed one."""
        self._under_way()
        return self._record

    @property
    def success_distance_m(self) -> float:
        return self.walk.rules.success_distance_m

    @property
    def oracle(self) -> Oracle:
        if self._oracle is None or self._oracle.walk is not self.walk:
            self._oracle = oracle_for(self.walk, self.record.goal.view_points)
        return self._oracle

    def walk_to_goal(self, position: np.ndarray | None = None) -> np.ndarray | None:
        """Return the corners of the shortest walk from a place, or else from the agent."""
        walk = self.walk
        start = np.asarray(walk.position if position is None else position, float)
        if (key := start.tobytes()) not in self._walks:
            if len(self._walks) >= _KEPT_WALKS:
                self._walks.clear()
            self._walks[key] = nearest_walk(walk.simulator, start, self.record.goal.view_points)
        return self._walks[key]

    def distance_to_goal(self, position: np.ndarray | None = None) -> float:
        return path_length(self.walk_to_goal(position))

    def observe(self) -> dict[str, Any]:
        walk, record, body = self.walk, self.record, self.walk.body
        seen = {name: value for name, value in super().observe().items() if value is not None}
        turned_rad = math.remainder(walk.yaw_rad - record.yaw_rad, math.tau)
        seen.update(
            gps=forward_and_right(record.start, record.yaw_rad, walk.position),
            compass=np.array([turned_rad], np.float32),
            camera_height=body.eye_height_m,
            camera_tilt=walk.pitch_rad,
            body={
                "radius_m": body.size.radius_m,
                "height_m": body.size.height_m,
                "step_m": STEP_M,
                "turn_deg": body.turn_deg,
                "success_distance_m": self.success_distance_m,
            },
        )
        if body.depth is not None:
            seen["depth_range"] = [float(end) for end in body.depth_range]
        if record.category_id is not None:
            seen["objectgoal"] = np.array([record.category_id], np.int64)
        if self.task == POINTNAV:
            goal = record.goal.objects[0]
            seen["pointgoal"] = distance_and_bearing(walk.position, walk.yaw_rad, goal)
        return seen

    def live_picture(self) -> np.ndarray:
        return self.walk.render(self.walk.body.rgb).rgb

    def score(self) -> dict[str, float]:
        walk, radius_m = self.walk, self.success_distance_m
        first_m, last_m = self.distance_to_goal(walk.positions[0]), self.distance_to_goal()
        walked_m = walked_length([position.tolist() for position in walk.positions])
        metrics = score_search(first_m, last_m, walked_m, walk.stopped, radius_m)
        if metrics["unreachable_goal"]:
            logger.warning("No walk leads to the goal, so every rate is 0.")
        else:
            before_m = self.distance_to_goal(walk.positions[-2:][0])
            metrics["distance_to_goal_reward"] = before_m - last_m
        is_off_mesh = radius_m <= last_m < math.inf and not self._can_succeed()
        metrics["goal_off_mesh"] = float(is_off_mesh)
        if is_off_mesh:
            logger.warning(
                "Each view point that a walk leads to lies %g m or more off the body's navigation "
                "mesh, so no agent can succeed in this episode.",
                radius_m,
            )
        if last_m < radius_m and not walk.is_over:
            logger.warning("The agent is at the goal but sent no STOP, so it has not succeeded.")
        counts = {"steps_taken": walk.steps_taken, "collisions": walk.collisions}
        return {**metrics, **counts, "stopped": float(walk.stopped)}

    def _can_succeed(self) -> bool:
        walk, points = self.walk, self.record.goal.view_points
        corners = self.walk_to_goal()
        # The view points beside one that can be reached give the answer soonest.
        near = walk.position if corners is None else corners[-1]
        points = points[np.argsort(np.linalg.norm(points - near, axis=1))]
        gaps_m = (arrival_gap_m(walk.simulator, walk.position, point) for point in points)
        return any(gap_m < self.success_distance_m for gap_m in gaps_m)

    def _real(self, dataset: str) -> Dataset | None:
        return datasets_of(self.task).get(self.dataset_named(dataset))

    def _records(self, dataset: str, split: str) -> Sequence[Episode]:
        if (real := self._real(dataset)) is not None:
            if (real.name, split) not in self._read:
                self._read[real.name, split] = read_episodes(real, find_split_files(real, split))
            return self._read[real.name, split]
        if split not in GENERATED_SPLITS:
            raise InputError(
                f"The generated houses have no split {split!r}."
                f"{suggest(split, GENERATED_SPLITS)} For real data, add --dataset."
            )
        return (generated_point_episodes if self.task == POINTNAV else generated_episodes)(split)

    def _check_places(self, place: tuple[str, str, str, Rules], snap: Snap) -> None:
        """Refuse a scene by all of its episodes, so that no choice of them changes the verdict."""
        if place == self._checked:
            return
        dataset, split, scene, rules = place
        episodes = [e for e in self._records(dataset, split) if e.scene_id == scene]
        if fault := _misfit(episodes, snap, rules.success_distance_m):
            size, usual = rules.body.size, self.usual_rules(dataset).body.size
            fix = (
                "Check that the scene is of the dataset's version, and that --dataset is right. If "
                "the episodes were made for another body, name it in reset.body."
                if size.is_like(usual)
                else f"The dataset was made for the body {usual.name}: leave reset.body out."
            )
            raise InputError(
                f"In scene {scene}, {fault} or more off the navigation mesh of the body "
                f"{size.name}, so it would fail episodes for no fault of the agent's. {fix}"
            )
        self._checked = place


def _misfit(episodes: Sequence[Episode], snap: Snap, radius_m: float) -> str | None:
    """Return which of a scene's places lie off the mesh too often, and by how much."""
    goals, starts = [e.goal for e in episodes], np.array([e.start for e in episodes])
    views = [goal.view_points for goal in dict.fromkeys(goals) if goal.category]
    radius_m = max(radius_m, STRAY_GAP_M)
    for places, share, by_m in (
        ("view points", stray_share(np.concatenate(views), snap) if views else 0, STRAY_GAP_M),
        # One category's thousands of view points must not hide that the others' are all stray.
        ("episodes' goals", stray_goal_share(goals, snap, radius_m), radius_m),
        ("starts", stray_share(starts, snap, STRAY_START_GAP_M), STRAY_START_GAP_M),
    ):
        if share > MAX_STRAY_SHARE:
            return f"{share:.0%} of the {places} lie {round(by_m, 2):g} m"
    return None


def _snap_on(scene: Path, body: BodySize) -> Snap:
    # Late, since it loads numba, which habitat-sim's interpreter may lack.
    from ..._simulator.path_finder import PathFinder

    return PathFinder(read_polygons(navmesh_for(scene, body))).snap
