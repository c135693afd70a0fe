"""Two agents that bound a score from above and from below."""

from __future__ import annotations

import math
from random import Random
from typing import Any

from agentcanvas_flows.nodes import Context, PortDef

from ..._envs.node import EnvNode
from .environment import Environment
from .episode import FORWARD, STEP_M, STOP, TURN_LEFT, TURN_RIGHT
from .walk import Walk

# The shares of STOP, FORWARD, TURN_LEFT and TURN_RIGHT in VLN-CE's random agent.
_ACTION_SHARES = (0.02, 0.68, 0.15, 0.15)


class ShortestPathAction(EnvNode[Environment]):
    node_type = "env_habitat__shortest_path_action"
    display_name = "Habitat: Shortest-path action"
    description = "The next action on the way to the goal. It reads the goal: an oracle."
    output_ports = [PortDef("action", "ACTION", ground_truth=True)]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"action": toward_goal(self.environment.walk)}


class RandomAction(EnvNode[Environment]):
    node_type = "env_habitat__random_action"
    display_name = "Habitat: Random action"
    description = "An action drawn from the episode's seed."
    output_ports = [PortDef("action", "ACTION")]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        ctx.draws = (ctx.draws or 0) + 1
        rng = Random(f"{ctx.episode_seed}/{ctx.draws}")
        return {"action": rng.choices(range(len(_ACTION_SHARES)), _ACTION_SHARES)[0]}


def toward_goal(walk: Walk) -> int:
    """Step if that gains nearly a whole step, else turn to the heading that gains most."""
    distance, goal = walk.simulator.geodesic_distance, walk.episode.goal
    here_m = distance(walk.position, goal)
    if not STEP_M <= here_m < math.inf:
        return STOP
    turn_rad = math.radians(walk.episode.body.turn_deg)
    if here_m - distance(walk.ahead(), goal) >= STEP_M * math.cos(turn_rad):
        return FORWARD
    half = 180 // walk.episode.body.turn_deg
    turns = sorted(range(1 - half, half + 1), key=abs)
    # Rounded, so that float noise between equal headings cannot make it turn to and fro.
    left_m = {n: round(distance(walk.ahead(n * turn_rad), goal), 6) for n in turns}
    best = min(turns, key=left_m.__getitem__)
    if left_m[best] > here_m - 1e-3:
        return STOP
    return FORWARD if best == 0 else TURN_LEFT if best > 0 else TURN_RIGHT
