"""The nodes that move the agent."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import ConfigField, Context, NodeSettings, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from .environment import Environment, Outcome
from .episode import STOP
from .inputs import read_leg, read_legs, read_pose

_TRYOUT = NodeUIConfig(
    config_fields=[ConfigField("tryout", "toggle", "Sidestep obstacles where sliding is off", True)]
)


class _Step(EnvNode[Environment]):
    output_ports = [
        PortDef("reward", "ANY", "Always 0"),
        PortDef("terminated", "BOOL", "The episode is over: by STOP, or at its last step"),
        PortDef("truncated", "BOOL", "The steps ran out before a STOP"),
        PortDef("info", "ANY", "step_index, collided, position and orientation"),
    ]

    def _by_port(self, outcome: Outcome) -> dict[str, Any]:
        return {port.name: outcome[place] for place, port in enumerate(self.output_ports)}

    def _outcome(self, **details: Any) -> dict[str, Any]:
        return self._by_port(self.environment.outcome(**details))


class StepDiscrete(_Step):
    node_type = "env_habitat__step_discrete"
    display_name = "Habitat: Step"
    description = "Stop (0), go 0.25 m forward (1), or turn left (2) or right (3)."
    input_ports = [Environment.action_port]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self._by_port(self.environment.step(inputs.get("action")))


class StepPose(_Step):
    node_type = "env_habitat__step_pose"
    display_name = "Habitat: Walk to a pose"
    description = "Take the shortest walk to a pose; stay if there is none."
    input_ports = [PortDef("target", "POSE", "In Habitat's frame, on the floor")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return self._outcome(reached=self.environment.walk.go_to(*read_pose(inputs.get("target"))))


class StepHighToLow(NodeSettings, _Step):
    node_type = "env_habitat__step_hightolow"
    display_name = "Habitat: Turn and walk"
    description = "Turn, then walk straight in steps of 0.25 m."
    ui_config = _TRYOUT
    conventions = ("tryout",)
    input_ports = [
        PortDef("angle", "TEXT", "Radians to the left, or STOP"),
        PortDef("distance", "TEXT", "Metres"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        walk, angle = self.environment.walk, inputs.get("angle")
        if str(angle).strip().upper() == "STOP":
            walk.act(STOP)
        else:
            walk.follow([read_leg(angle, inputs.get("distance"))], self.setting("tryout"))
        return self._outcome()


class StepPath(NodeSettings, _Step):
    node_type = "env_habitat__step_path"
    display_name = "Habitat: Walk a path"
    description = "Turn and walk straight, once for each leg of a path."
    ui_config = _TRYOUT
    conventions = ("tryout",)
    input_ports = [
        PortDef("path_angles", "TEXT", "JSON list: radians left of the leg before"),
        PortDef("path_distances", "TEXT", "JSON list: metres"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        legs = read_legs(inputs.get("path_angles"), inputs.get("path_distances"))
        self.environment.walk.follow(legs, self.setting("tryout"))
        return self._outcome()
