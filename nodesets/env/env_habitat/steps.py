"""The nodes that move the agent."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import ConfigField, NodeSettings, NodeUIConfig, PortDef

from ..._envs.node import EnvNode
from .environment import Environment
from .episode import ACTIONS, STOP
from .inputs import read_action, read_leg, read_legs, read_pose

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

    def _outcome(self, **details: Any) -> dict[str, Any]:
        walk = self.environment.walk
        info = {"step_index": walk.steps_taken, "collided": walk.collided, **walk.pose(), **details}
        # As habitat-lab's `done`, so that a loop wired to this port alone ends in time.
        return {
            "reward": 0.0,
            "terminated": walk.is_over,
            "truncated": walk.truncated,
            "info": info,
        }


class StepDiscrete(_Step):
    node_type = "env_habitat__step_discrete"
    display_name = "Habitat: Step"
    description = "Stop (0), go 0.25 m forward (1), or turn left (2) or right (3)."
    input_ports = [PortDef("action", "ACTION", "A number or a name")]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        walk = self.environment.walk
        action = read_action(inputs.get("action"), walk.episode.body.action_count)
        walk.act(action)
        return self._outcome(action=action, action_name=ACTIONS[action])


class StepPose(_Step):
    node_type = "env_habitat__step_pose"
    display_name = "Habitat: Walk to a pose"
    description = "Take the shortest walk to a pose; stay if there is none."
    input_ports = [PortDef("target", "POSE", "In Habitat's frame, on the floor")]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        return self._outcome(reached=self.environment.walk.go_to(*read_pose(inputs.get("target"))))


class StepHighToLow(NodeSettings, _Step):
    node_type = "env_habitat__step_hightolow"
    display_name = "Habitat: Turn and walk"
    description = "Turn, then walk straight in steps of 0.25 m."
    ui_config = _TRYOUT
    input_ports = [
        PortDef("angle", "TEXT", "Radians to the left, or STOP"),
        PortDef("distance", "TEXT", "Metres"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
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
    input_ports = [
        PortDef("path_angles", "TEXT", "JSON list: radians left of the leg before"),
        PortDef("path_distances", "TEXT", "JSON list: metres"),
    ]

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        legs = read_legs(inputs.get("path_angles"), inputs.get("path_distances"))
        self.environment.walk.follow(legs, self.setting("tryout"))
        return self._outcome()
