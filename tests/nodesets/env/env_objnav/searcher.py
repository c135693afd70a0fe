"""Writes episode files, and fires the nodes of ObjectNav, OVON and PointNav directly."""

import asyncio
import gzip
import json
from types import SimpleNamespace

from agentcanvas_flows.nodesets.env.env_objnav import ObjectNavNodeSet
from tests.nodesets.envs import begin


class Searcher:
    def __init__(self, dataset="hm3d_v1", split="val", kind=ObjectNavNodeSet):
        self.env, self.dataset, self.split = kind(), dataset, split
        self.nodes = {n.node_type.partition("__")[2]: n for n in self.env.get_tools()}

    def __call__(self, verb, config=None, **inputs):
        self.nodes[verb].config = config or {}
        return asyncio.run(self.nodes[verb].forward(inputs, SimpleNamespace(episode_dir=None)))

    def listed(self):
        return asyncio.run(self.env.list_episodes(self.split, self.dataset))

    def check(self, indices=(0,), **settings):
        nodes = [(f"{self.env.name}__reset", settings)]
        return asyncio.run(self.env.check_episodes(self.split, list(indices), self.dataset, nodes))

    def begin(self, index=0, **settings):
        asyncio.run(self.env.prepare([(f"{self.env.name}__reset", settings)]))
        begin(self.env, self.split, index, self.dataset)
        return self("reset", settings)

    def act(self, *actions):
        return [self("step", action=action) for action in actions][-1]

    def score(self):
        return self("evaluate")["metrics"]


def goal(*view_points):
    views = [{"agent_state": {"position": list(point)}, "iou": 1.0} for point in view_points]
    return {"position": [1, 0.5, -1], "object_id": 7, "view_points": views}


def episode(category="chair", start=(1, 0, -1), scene="mp3d/hall/hall.glb", **more):
    return {
        "episode_id": "41",
        "scene_id": scene,
        "start_position": list(start),
        "start_rotation": [0, 0, 0, 1],
        "goals": [],
        **({"object_category": category} if category else {}),
        **more,
    }


def write(path, episodes=(), **tables):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps({"episodes": list(episodes), **tables}).encode()))
    return path
