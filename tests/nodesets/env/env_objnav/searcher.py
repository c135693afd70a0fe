"""Fires the nodes of env_objnav, env_ovon and env_pointnav directly."""

import asyncio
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
