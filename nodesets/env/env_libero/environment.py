"""LIBERO as an Env: its episodes, what the arm senses, and its actions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    ActionSpec,
    Env,
    Episode,
    Metric,
    PortDef,
    plain_action,
    unwrapped_action,
)

from .benchmark import PROTOCOLS, STEP_LIMITS, Protocol, Task, episodes_of
from .world import AGENTVIEW, World

# How far away an action of 1 puts the controller's target.
_METRES, _RADIANS = 0.05, 0.5
ACTIONS = ActionSpec(
    names=("x", "y", "z", "rx", "ry", "rz", "gripper"),
    shape=(7,),
    low=[-1] * 7,
    high=[1] * 7,
    units=(*[f"{_METRES} m"] * 3, *[f"{_RADIANS} rad"] * 3, ""),
    note="a gripper of 1 closes",
)
ABSOLUTE_ACTIONS = ActionSpec(
    ACTIONS.names, (7,), units=(*["m"] * 3, *["rad"] * 3, ""), note=ACTIONS.note
)


class Environment(Env):
    splits = tuple(STEP_LIMITS)
    default_split = "libero_spatial"
    expected_ram_mb = 2000
    metrics = [Metric.rate("success")]
    observation_ports = [
        PortDef("state", "ANY", "The hand's position and rotation vector, and both fingers"),
        PortDef("eef_quat", "ANY", "The hand's orientation as x, y, z, w"),
        PortDef("controller_state", "ANY", "As `state`, from the controller's pose"),
        PortDef("joint_pos", "ANY", "The arm's seven joints, in radians"),
    ]
    action_port = PortDef("action", "ANY", "The benchmark's seven numbers, or a CONTROL")
    action_spec = ACTIONS

    def __init__(self) -> None:
        self.protocol = PROTOCOLS["openpi"]
        self.actions_per_query = self.protocol.actions_per_query
        self._world: World | None = None
        self._episode: Episode | None = None
        self.steps, self.success, self.max_steps = 0, False, 0

    def follow(self, protocol: Protocol) -> None:
        """Play by this protocol. An episode that was begun by another is begun again."""
        if protocol != self.protocol:
            self.protocol, self._episode = protocol, None
        self.actions_per_query = protocol.actions_per_query
        self.action_spec = ABSOLUTE_ACTIONS if protocol.absolute_actions else ACTIONS

    def episodes(self, split: str) -> Sequence[Episode]:
        return episodes_of(split)

    def begin(self, episode: Episode, seed: int) -> None:
        """The protocol seeds the world, so the run's seed reaches only the agent."""
        task, self._episode = Task(episode.content["suite"], episode.scene_id), None
        if self._world is None or self._world.task != task:
            self._close()
            self._world = World(task)
        self._world.begin(episode.content["initial_state"], self.protocol)
        self.step_budget = self.max_steps = self.protocol.step_limit(task.suite)
        self._episode, self.steps, self.success = episode, 0, False

    @property
    def episode(self) -> Episode:
        return self._episode or self.restart()

    @property
    def world(self) -> World:
        while self._episode is None or self._world is None:
            self.restart()
        return self._world

    def observe(self) -> dict[str, np.ndarray]:
        world = self.world
        return {
            "state": world.state(),
            "eef_quat": world.robot("eef_quat"),
            "controller_state": world.controller_state(),
            "joint_pos": world.joint_positions(),
        }

    def step(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        world, numbers = self.world, self.numbers_of(action)
        # A graph that plays on past the end can neither gain a success nor lose one.
        if not self.success and self.steps < self.max_steps:
            self.success = world.step(numbers)
            self.steps += 1
        is_late = not self.success and self.steps >= self.max_steps
        return float(self.success), self.success, is_late, {"success": self.success}

    def numbers_of(self, action: Any) -> np.ndarray:
        """Return an action as the benchmark's seven numbers."""
        action = unwrapped_action(plain_action(action))
        if isinstance(action, Mapping):
            if self.protocol.absolute_actions:
                raise ActionRejectedError("A CONTROL is a move, but absolute_actions is set.")
            return _of_control(action)
        numbers = _finite(action, (7,), (1, 7))
        if numbers is None:
            raise ActionRejectedError(
                f"The action is {action!r:.120}; send seven finite numbers, a CONTROL, or several "
                "actions as a Chunk."
            )
        return numbers

    def score(self) -> dict[str, float]:
        return {"success": float(self.success), "steps": self.steps}

    def live_picture(self) -> np.ndarray:
        return self.world.picture(AGENTVIEW)

    async def shutdown(self) -> None:
        self._close()

    def _close(self) -> None:
        world, self._world, self._episode = self._world, None, None
        if world is not None:
            world.close()


def _finite(value: Any, *shapes: tuple[int, ...]) -> np.ndarray | None:
    """Return the value's numbers in a row, or None unless they are finite and of such a shape."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    fits = array.dtype.kind in "fiu" and array.shape in shapes and np.isfinite(array).all()
    return array.astype(float).ravel() if fits else None


def _of_control(control: Mapping[str, Any]) -> np.ndarray:
    if control.get("joint_position") is not None:
        raise ActionRejectedError("LIBERO moves the hand, and takes no joint_position.")
    move, turn = (_finite(control.get(key), (3,)) for key in ("pos", "rot"))
    gripper = _finite(control.get("gripper"), (), (1,))
    if move is None or turn is None or gripper is None or abs(gripper[0]) > 1:
        form = '{"pos": [x, y, z], "rot": [x, y, z], "gripper": -1 to 1}'
        raise ActionRejectedError(f"The action is {control!r:.160}; send {form}.")
    # The controller would clip each axis, which turns a long move. This keeps its direction.
    parts = [part / max(1, np.abs(part).max()) for part in (move / _METRES, turn / _RADIANS)]
    # A CONTROL's gripper opens at 1, where LIBERO's closes.
    return np.concatenate([*parts, -gripper])
