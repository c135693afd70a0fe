"""Two agents that bound a score from above and from below."""

from __future__ import annotations

from random import Random
from typing import Any

from agentcanvas_flows.nodes import Context, PortDef

from ..._envs.node import EnvNode
from .environment import ORACLE_NODE, Environment

# The shares of STOP, FORWARD, TURN_LEFT and TURN_RIGHT in VLN-CE's random agent.
_ACTION_SHARES = (0.02, 0.68, 0.15, 0.15)


class ShortestPathAction(EnvNode[Environment]):
    node_type = ORACLE_NODE
    display_name = "Habitat: Shortest-path action"
    description = "The next action on the way to the goal. It reads the goal: an oracle."
    output_ports = [PortDef("action", "ACTION", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"action": self.environment.oracle.next_action()}


class RandomAction(EnvNode[Environment]):
    node_type = "env_habitat__random_action"
    display_name = "Habitat: Random action"
    description = "An action drawn from the episode's seed."
    output_ports = [PortDef("action", "ACTION")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        ctx.draws = (ctx.draws or 0) + 1
        rng = Random(f"{ctx.episode_seed}/{ctx.draws}")
        return {"action": rng.choices(range(len(_ACTION_SHARES)), _ACTION_SHARES)[0]}
