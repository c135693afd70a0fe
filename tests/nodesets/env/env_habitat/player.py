"""Fires env_habitat's nodes directly, on datasets that a test writes."""

import asyncio
import gzip
import json
from types import SimpleNamespace

from agentcanvas_flows.nodesets.env.env_habitat import HabitatNodeSet
from tests.nodesets.envs import choose


class Player:
    def __init__(self, folder, dataset="generated", index=0, split="val_unseen"):
        self.nodeset, self.folder = HabitatNodeSet(), folder
        self.env = choose(self.nodeset, split, index, dataset)

    def __call__(self, verb, config=None, **inputs):
        (node,) = (n for n in self.nodeset.get_tools() if n.node_type == f"env_habitat__{verb}")
        node.config = config or {}
        return asyncio.run(node.forward(inputs, SimpleNamespace(episode_dir=self.folder)))

    def act(self, *actions):
        return [self("step_discrete", action=action) for action in actions][-1]

    def score(self, **config):
        return self("evaluate", config)["metrics"]


def write_split(data, split, episodes, truth=None):
    """As both R2R-CE and RxR-CE."""
    for stem in (f"r2r_ce/{split}", f"rxr_ce/{split}_guide"):
        (data / stem).parent.mkdir(exist_ok=True)
        for suffix, content in (("", {"episodes": episodes}), ("_gt", truth)):
            if content is not None:
                packed = gzip.compress(json.dumps(content).encode())
                (data / f"{stem}{suffix}.json.gz").write_bytes(packed)
