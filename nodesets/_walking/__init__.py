"""An agent that walks through a house: its body, cameras, moves, settings and nodes.

A task, such as VLN-CE or ObjectNav, adds its episodes, sensors and measures to `WalkingEnv`.
It runs on Python 3.8 with NumPy alone.
"""

from .body import (
    ACTIONS,
    FORWARD,
    LOOK_DOWN,
    LOOK_UP,
    MAX_STEPS,
    STEP_M,
    STOP,
    TURN_LEFT,
    TURN_RIGHT,
    Body,
    DepthRange,
    Rules,
    intrinsics,
)
from .environment import EGOCENTRIC_PORTS, Nodes, Outcome, WalkingEnv
from .inputs import yaw_of
from .oracle import Oracle
from .walk import Walk

__all__ = [
    "ACTIONS",
    "EGOCENTRIC_PORTS",
    "FORWARD",
    "LOOK_DOWN",
    "LOOK_UP",
    "MAX_STEPS",
    "STEP_M",
    "STOP",
    "TURN_LEFT",
    "TURN_RIGHT",
    "Body",
    "DepthRange",
    "Nodes",
    "Oracle",
    "Outcome",
    "Rules",
    "Walk",
    "WalkingEnv",
    "intrinsics",
    "yaw_of",
]
