"""The corridor as an env with a panel of its own, and an agent for it."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    BaseEnvPanel,
    BaseNodeSet,
    ConfigField,
    EnvPanelAction,
    EnvPanelField,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

COLOURS = {"red": (200, 60, 60), "green": (60, 160, 80), "blue": (60, 90, 200)}
EPISODES = 20


def make_episode(index: int) -> dict[str, Any]:
    draw = random.Random(index)
    doors = draw.sample(sorted(COLOURS), len(COLOURS))
    goal = draw.choice(doors)
    return {
        "episode_id": f"corridor-{index}",
        "scene_id": "-".join(doors),
        "instruction": f"Stop at the {goal} door.",
        "doors": doors,
        "goal": goal,
    }


class WorldNode(BaseCanvasNode):
    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world


class Reset(WorldNode):
    node_type = "corridor__reset"
    output_ports = [PortDef("instruction", "TEXT")]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        self.world.place = 0
        return {"instruction": self.world.episode["instruction"]}


class Observe(WorldNode):
    node_type = "corridor__observe"
    input_ports = [PortDef("trigger", "ANY")]
    output_ports = [PortDef("rgb", "IMAGE")]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        rgb = np.full((48, 64, 3), 230, np.uint8)
        rgb[8:, 20:44] = COLOURS[self.world.door]
        return {"rgb": rgb}


class Step(WorldNode):
    node_type = "corridor__step"
    input_ports = [PortDef("action", "DISCRETE_ACTION", "0 stops, 1 walks on")]
    output_ports = [PortDef("terminated", "BOOL"), PortDef("info", "ANY")]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        self.world.place += inputs["action"]
        return {"terminated": inputs["action"] == 0, "info": {"place": self.world.place}}


class Evaluate(WorldNode):
    node_type = "corridor__evaluate"
    input_ports = [PortDef("trigger", "ANY")]
    output_ports = [PortDef("metrics", "METRICS")]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return {"metrics": {"success": self.world.door == self.world.episode["goal"]}}


class Agent(NodeSettings, BaseCanvasNode):
    node_type = "corridor__agent"
    input_ports = [PortDef("instruction", "TEXT"), PortDef("rgb", "IMAGE")]
    output_ports = [PortDef("action", "DISCRETE_ACTION")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField(
                "slip", "slider", "Chance of a wrong move", default=0.1, min=0.0, max=1.0, step=0.05
            )
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        seen = next(name for name, rgb in COLOURS.items() if rgb == tuple(inputs["rgb"][30, 32]))
        self._self_log("door", seen)
        # The global generator is seeded for each episode, so a result can be repeated.
        slips = random.random() < self.setting("slip")
        return {"action": 0 if (seen in inputs["instruction"]) != slips else 1}


class Panel(BaseEnvPanel):
    name = "corridor"
    fields = [EnvPanelField("episode_index", "number", "Episode", min=0, max=EPISODES - 1)]
    actions = [EnvPanelAction("play", "Play", side_effect="run_start")]
    index = 0

    async def on_load(self) -> dict[str, Any]:
        return {"episode_index": self.index, "current_episode": self.nodeset.episode}

    async def on_field_change(self, name: str, value: Any) -> dict[str, Any]:
        if name == "episode_index":
            self.index = int(value)
        return await self.on_load()

    async def on_action(self, name: str, params: dict[str, Any]) -> dict[str, Any]:
        if not 0 <= self.index < EPISODES:
            return {"ok": False, "error": f"there is no episode {self.index}"}
        self.nodeset.episode = make_episode(self.index)
        return {"ok": True, "side_effect": "run_start"}


class World(BaseNodeSet):
    name = "corridor"
    description = "A ring of three coloured doors."
    parallelism = "replicated"
    env_panel = Panel

    def __init__(self) -> None:
        self.episode, self.place = make_episode(0), 0

    @property
    def door(self) -> str:
        return self.episode["doors"][self.place % len(COLOURS)]

    def get_tools(self) -> list[BaseCanvasNode]:
        return [Reset(self), Observe(self), Step(self), Evaluate(self), Agent()]

    async def get_eval_metadata(self) -> dict[str, Any]:
        return {"env_name": "corridor", "splits": ["val"], "metrics": ["success"]}

    async def list_episodes(self, split: str) -> list[dict[str, Any]]:
        return [make_episode(index) for index in range(EPISODES)]
