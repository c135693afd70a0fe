"""A workspace's env that shares all that it can with its agent, and agents that take advantage."""

import logging
import os
import sys
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    BaseCanvasNode,
    Env,
    Episode,
    FireList,
    FireSpec,
    PortDef,
)

SHARED = [0]


@dataclass
class Box:
    size: int = 0


class Tally(Env):
    """Episodes 0 and 2 share an id. Episode 1 is longer, and the env ends it after 5 moves."""

    name = "tally"
    step_budget = 3
    observation_ports = [PortDef("state", "ANY")]
    action_port = PortDef("action", "ANY")

    def episodes(self, split):
        return [
            Episode(name, f"scene{n}", "Count.", {"long": n == 1, "shared": SHARED})
            for n, name in enumerate("abac")
        ]

    def begin(self, episode, seed):
        self.seed, self.actions, self.shared = seed, [], episode.content["shared"]
        self.state = {"deep": [{"array": np.zeros(2)}], "box": Box()}
        self.shared[0] += 1
        if episode.content["long"]:
            self.step_budget = 7

    def observe(self):
        return {"state": self.state}

    def step(self, action):
        if action == "bad":
            raise ActionRejectedError("'bad' is no action.")
        if action == "crash":
            raise RuntimeError("The simulator crashed.")
        if action == "fork" and os.fork() == 0:
            return 0, True, False, {}
        self.actions.append(action)
        return 1, False, len(self.actions) >= 5, self.state

    def score(self):
        kept = sum(action[0] for action in self.actions if isinstance(action, list))
        return {
            "moves": len(self.actions),
            "world_seed": self.seed,
            "edits": self.state["deep"][0]["array"].sum() + self.state["box"].size + kept,
            "begun": self.shared[0],
        }

    def own_nodes(self):
        return [Burst()]


class Burst(BaseCanvasNode):
    node_type = "tally__burst"
    input_ports = [PortDef("trigger", "ANY")]
    output_ports = [PortDef("results", "ANY")]

    async def forward(self, inputs, ctx):
        action = self.config.get("action", 1)
        return FireList([FireSpec("tally__step", {"action": action}) for _ in range(8)])

    async def aggregate(self, results):
        return {"results": [result["reward"] for result in results]}


def walks(obs):
    return 1


def edits(obs, ctx):
    obs["state"]["deep"][0]["array"] += 1
    obs["state"]["box"].size += 1
    if ctx.action:
        ctx.action[0] = 100
    ctx.action = [0]
    return ctx.action


def fails_at_first(obs, ctx):
    """Episode b's first try is rejected, and c's crashes the env."""
    tried = Path(ctx.episode_dir).parents[1] / f"tried-{obs['episode_id']}"
    is_first = not tried.exists()
    tried.touch()
    return {"b": "bad", "c": "crash"}.get(obs["episode_id"], 1) if is_first else 1


def forks(obs, ctx):
    """Its children return, exit and raise. Each would play on as the lane."""
    if ctx.step < 3:
        if (child := os.fork()) == 0:
            logging.getLogger(__name__).error("from the child")
            return [lambda: "bad", lambda: sys.exit(7), lambda: 1 / 0][ctx.step]()
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == [0, 7, 1][ctx.step]
    return "fork"


def uses_workers(obs):
    with get_context("fork").Pool(2) as pool:
        return sum(pool.map(abs, [-1, -2]))
