"""Meta-World's scripted experts, speaking CONTROL."""

from __future__ import annotations

import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import Context, InputError, node


class Command(NamedTuple):
    control: Annotated[dict[str, Any], "CONTROL"]


@node(node_type="gym_agents__metaworld_expert")
def metaworld_expert(env: Any, observation: Any, ctx: Context) -> Command:
    """The next move of the script for the env's task, from the exact poses of hand and objects."""
    if ctx.script is None:
        ctx.script = _script_for(env)
    with warnings.catch_warnings():
        # Every script asks for more than the arm can move in a step, and warns of it.
        warnings.simplefilter("ignore", UserWarning)
        # Some scripts write into what they are given.
        action = ctx.script.get_action(np.array(observation))
    # The scripts count on the env to clip each axis, where a CONTROL would keep its direction.
    *move, grip = np.clip(action, -1, 1).tolist()
    position_m = [share * env.unwrapped.action_scale for share in move]
    return Command({"pos": position_m, "rot": [0.0, 0.0, 0.0], "gripper": -grip})


def _script_for(env: Any) -> Any:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS
    from metaworld.policies import ENV_POLICY_MAP

    tasks = [name for name, kind in ALL_V3_ENVIRONMENTS.items() if isinstance(env.unwrapped, kind)]
    if not tasks or tasks[0] not in ENV_POLICY_MAP:
        raise InputError(f"Meta-World has no script for {env.unwrapped}.")
    return ENV_POLICY_MAP[tasks[0]]()
