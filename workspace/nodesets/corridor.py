"""An env, and an agent for it. The task: stop in front of the right door."""

import random
from typing import Any

import numpy as np

from agentcanvas_flows import nodes

COLOURS = {"red": (200, 60, 60), "green": (60, 160, 80), "blue": (60, 90, 200)}


def make_episode(index: int) -> nodes.Episode:
    draw = random.Random(index)
    doors = draw.sample(sorted(COLOURS), len(COLOURS))
    goal = draw.choice(doors)
    task, content = f"Stop at the {goal} door.", {"doors": doors, "goal": goal}
    return nodes.Episode(f"corridor-{index}", "-".join(doors), task, content)


class World(nodes.Env):
    name = "corridor"
    description = "A ring of three coloured doors."
    observation_ports = [nodes.PortDef("rgb", "IMAGE")]
    action_port = nodes.PortDef("action", "DISCRETE_ACTION", "0 stops, 1 walks on")

    def episodes(self, split: str) -> list[nodes.Episode]:
        return [make_episode(index) for index in range(20)]

    def begin(self, episode: nodes.Episode, seed: int) -> None:
        self.doors, self.goal, self.place = episode.content["doors"], episode.content["goal"], 0
        self.stopped = False

    def observe(self) -> dict[str, Any]:
        rgb = np.full((48, 64, 3), 230, np.uint8)
        rgb[8:, 20:44] = COLOURS[self.doors[self.place % len(self.doors)]]
        return {"rgb": rgb}

    def step(self, action: int) -> tuple[float, bool, bool, dict[str, int]]:
        self.place += action
        self.stopped = action == 0
        return 0.0, self.stopped, False, {"place": self.place}

    def score(self) -> dict[str, bool]:
        # An agent that runs out of steps at the right door has not found it.
        return {"success": self.stopped and self.doors[self.place % len(self.doors)] == self.goal}

    def own_nodes(self) -> list[nodes.BaseCanvasNode]:
        return [Agent()]


class Agent(nodes.NodeSettings, nodes.BaseCanvasNode):
    node_type = "corridor__agent"
    input_ports = [nodes.PortDef("instruction", "TEXT"), nodes.PortDef("rgb", "IMAGE")]
    output_ports = [nodes.PortDef("action", "DISCRETE_ACTION")]
    ui_config = nodes.NodeUIConfig(
        config_fields=[
            nodes.ConfigField(
                "slip", "slider", "Chance of a wrong move", default=0.1, min=0.0, max=1.0, step=0.05
            )
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: nodes.Context) -> dict[str, Any]:
        seen = next(name for name, rgb in COLOURS.items() if rgb == tuple(inputs["rgb"][30, 32]))
        self._self_log("door", seen)
        # The global generator is seeded for each episode, so a result can be repeated.
        slips = random.random() < self.setting("slip")
        return {"action": 0 if (seen in inputs["instruction"]) != slips else 1}
