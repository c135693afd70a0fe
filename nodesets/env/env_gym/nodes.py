"""The nodes of env_gym that the standard ones do not cover."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import (
    ConfigField,
    Context,
    InputError,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from ..._envs.node import EnvNode
from .actions import Arm
from .environment import Environment
from .task import BENCHMARK, SEEDS, Task

_ARM_FIELDS = [
    ConfigField("metres_per_unit", "number", "Metres for an action of 1", min=0, on_card=False),
    ConfigField("radians_per_unit", "number", "Radians for an action of 1", min=0, on_card=False),
    ConfigField(
        "gripper_opens_at", "select", "The gripper opens at", options=[1, -1], on_card=False
    ),
]


class Reset(NodeSettings, EnvNode[Environment]):
    node_type = "env_gym__reset"
    display_name = "Gymnasium: Reset"
    description = "Name the env, and give the episode's mission and action space."
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("id", "text", "Env", "", placeholder="CartPole-v1"),
            ConfigField("arguments", "json", "Arguments for make", on_card=False),
            ConfigField(
                "success", "text", "Success", "", placeholder="any, last or 21", on_card=False
            ),
            ConfigField(
                "protocol",
                "select",
                "Meta-World's episodes",
                BENCHMARK,
                options=[BENCHMARK, SEEDS],
                on_card=False,
            ),
            ConfigField(
                "benchmark_seed",
                "number",
                "Meta-World's seed",
                min=0,
                max=2**32 - 1,
                step=1,
                on_card=False,
            ),
        ]
    )
    output_ports = [
        PortDef("instruction", "TEXT", "The observation's mission, if it has one"),
        PortDef("episode_id", "TEXT", "The seed, or the number of a benchmark's goal"),
        PortDef("action_space", "ANY"),
    ]

    @classmethod
    def task_of(cls, config: dict[str, Any]) -> Task:
        return Task.of(
            config, *(cls.read_setting(config, n) for n in ("protocol", "benchmark_seed"))
        )

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        try:
            cls.task_of(config)
        except InputError as error:
            return [str(error)]
        return []

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        # Making an env can take seconds, so one that has not moved is kept.
        if self.environment.play.steps:
            self.environment.restart()
        play = self.environment.play
        return {
            "instruction": play.episode.instruction,
            "episode_id": play.episode.episode_id,
            "action_space": play.env.action_space,
        }


class Step(NodeSettings, EnvNode[Environment]):
    node_type = "env_gym__step"
    display_name = "Gymnasium: Step"
    description = "Take one action."
    ui_config = NodeUIConfig(config_fields=_ARM_FIELDS)
    input_ports = [Environment.action_port]
    output_ports = [
        PortDef("reward", "ANY"),
        PortDef("terminated", "BOOL", "The task has ended"),
        PortDef("truncated", "BOOL", "The env's time has run out"),
        PortDef("info", "ANY"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        if ctx.arm is None:
            ctx.arm = Arm(*(self.setting(field.name) for field in _ARM_FIELDS))
        action = inputs[self.input_ports[0].name]
        reward, terminated, truncated, info = self.environment.play.step(action, ctx.arm)
        return {"reward": reward, "terminated": terminated, "truncated": truncated, "info": info}


class StepControl(Step):
    node_type = "env_gym__step_control"
    display_name = "Gymnasium: Move the arm"
    description = "Move a robot arm's hand, and open or close its gripper."
    input_ports = [PortDef("control", "CONTROL", "Metres and radians, in the world's frame")]


class Render(EnvNode[Environment]):
    node_type = "env_gym__render"
    display_name = "Gymnasium: Render"
    description = "The env's own picture of its state."
    output_ports = [PortDef("rgb", "IMAGE")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"rgb": self.environment.play.render()}


class Simulator(EnvNode[Environment]):
    node_type = "env_gym__simulator"
    display_name = "Gymnasium: The env itself"
    description = "The env object, for an oracle that reads its whole state."
    output_ports = [PortDef("env", "ANY", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"env": self.environment.play.env}
