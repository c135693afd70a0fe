"""The episodes of the discrete datasets, and the agent's walk through one."""

from __future__ import annotations

import json
import logging
import math
from typing import Any

from agentcanvas_flows.nodes import ActionSpec, Env, InputError, PortDef, data_dir

from ..._envs.listing import Listed
from ..._vln import DATASETS, Dataset, Episode, available_splits, load_graph, read_episodes
from .annotations import Annotations
from .walk import Walk

logger = logging.getLogger(__name__)

DEFAULT_DATASET = "R2R"
_USUAL_SPLITS = ("train", "val_seen", "val_unseen", "test")
_DESCRIBED = ("path_id", "path", "language", "object_id", "visible_from", "end_panos")


def discrete_dataset(name: str) -> Dataset:
    if DATASETS[name].continuous:
        raise InputError(f"{DATASETS[name].title} has no viewpoints; play it in env_habitat.")
    return DATASETS[name]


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


NAVIGABLE_PORTS = [
    PortDef("viewpoint_id", "TEXT"),
    PortDef("scan_id", "TEXT"),
    PortDef("heading", "TEXT", "Degrees; 0 along +y, growing rightwards"),
    PortDef("navigable_json", "TEXT", "By id: absolute heading, elevation (radians), distance"),
    PortDef("position_json", "TEXT", "[x, y, z] of the camera, z up"),
    PortDef("pose", "POSE", "The camera, in Habitat's frame: y up"),
]


class Environment(Env):
    datasets = [dataset.title for dataset in DATASETS.values() if not dataset.continuous]
    splits = ()
    default_split = "val_unseen"
    alike_by = "path_id"
    observation_ports = NAVIGABLE_PORTS
    action_port = PortDef("viewpoint_id", "TEXT", "A neighbour, STOP, or the present viewpoint")
    action_spec = ActionSpec(note="text: the id of a neighbour in navigable_json, or STOP")

    def __init__(self) -> None:
        self.split = ""
        self._walk: Walk | None = None
        self._annotations: Annotations | None = None

    def dataset_named(self, name: str) -> str:
        return discrete_dataset(name).title

    def splits_of(self, dataset: str) -> list[str]:
        """The usual ones even if absent, so that asking for one tells where to get it."""
        return list(dict.fromkeys((*_USUAL_SPLITS, *available_splits(dataset, data_dir()))))

    def episodes(self, split: str, dataset: str = DEFAULT_DATASET) -> list[Listed[Episode]]:
        return [Listed(e, describe(e), dataset, split) for e in episodes(dataset, split)]

    def begin(self, episode: Listed[Episode], seed: int) -> None:
        self._walk, self.split = None, episode.split
        graph = load_graph(episode.record.scan, data_dir())
        self._walk = Walk(DATASETS[episode.dataset], episode.record, graph)

    def floor_plan(self) -> list[list[list[float]]]:
        """Return the graph's edges, each as a polygon of two corners: it has no other floor."""
        neighbours = self.walk.graph.neighbours
        place = dict(zip(neighbours, self.walk.positions_of(neighbours), strict=True))
        return [[place[a], place[b]] for a, near in neighbours.items() for b in near if a < b]

    def observe(self) -> dict[str, Any]:
        walk = self.walk
        return {
            "viewpoint_id": walk.viewpoint,
            "scan_id": walk.episode.scan,
            "heading": str(round(math.degrees(walk.heading_rad), 6)),
            "navigable_json": json.dumps(walk.navigable()),
            "position_json": json.dumps(walk.graph.positions[walk.viewpoint]),
            "pose": walk.pose(),
        }

    def step(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        """The budget is the graph's, so it never truncates. A refused move is told in `info`."""
        walk = self.walk
        refusal = walk.act(walk.read(action))
        if refusal and not walk.stopped:
            logger.warning("A move to a viewpoint that is no neighbour was refused.")
        info = {"viewpoint_id": walk.viewpoint, "moves": len(walk.steps) - 1}
        return 0.0, walk.stopped, False, info | ({"refusal": refusal} if refusal else {})

    def score(self) -> dict[str, float]:
        metrics = self.walk.metrics()
        if not self.walk.episode.scorable:
            logger.warning("This split withholds its goals: export the run to have it scored.")
        if metrics.get("unreachable_goal"):
            logger.warning("The goal cannot be reached, so every rate counts as 0.")
        return metrics

    @property
    def walk(self) -> Walk:
        while self._walk is None:
            self.restart()
        return self._walk

    @property
    def annotations(self) -> Annotations:
        scan, data, held = self.walk.episode.scan, data_dir(), self._annotations
        if held is None or (held.scan, held.data) != (scan, data):
            held = self._annotations = Annotations(scan, data)
        return held
