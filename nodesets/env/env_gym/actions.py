"""From what an agent sends to what the env's action space takes."""

from __future__ import annotations

import enum
import logging
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import (
    ActionRejectedError,
    ActionSpec,
    InputError,
    plain_action,
    unwrapped_action,
)

logger = logging.getLogger(__name__)


class Arm(NamedTuple):
    """What an action of 1 means to an arm. None is not known."""

    metres: float | None = None
    radians: float | None = None
    # The gripper's action that opens it: 1 or -1.
    opens_at: float | None = None


class Actions:
    def __init__(self, env: Any, shortens_moves: bool = True) -> None:
        from gymnasium import spaces

        self._space, self._inner = env.action_space, env.unwrapped
        self._is_box = isinstance(self._space, spaces.Box)
        self._numbers = None
        if isinstance(self._space, spaces.Discrete):
            self._numbers = range(int(self._space.start), int(self._space.start + self._space.n))
        self._told_of_rotation, self._shortens_moves = False, shortens_moves
        # The CONTROLs that went beyond the env's range. None until one has been sent.
        self.shortened: int | None = None

    def spec(self) -> ActionSpec:
        """Return the action space as a description, with the units of an arm that is known."""
        space, names = self._space, {number: name for name, number in self._names().items()}
        if self._numbers is not None:
            if all(number in names for number in self._numbers) and not self._numbers.start:
                return ActionSpec([names[number] for number in self._numbers])
            first, last = self._numbers[0], self._numbers[-1]
            return ActionSpec(shape=(), low=[first], high=[last], note="a whole number")
        if not self._is_box:
            return ActionSpec(note=f"a member of {space}")
        spec = ActionSpec((), space.shape, space.low.ravel().tolist(), space.high.ravel().tolist())
        if (metres := self._known_arm().metres) and space.shape == (4,):
            spec.names, spec.units = ("x", "y", "z", "gripper"), (*[f"{metres:g} m"] * 3, "")
        return spec

    def read(self, action: Any, arm: Arm) -> Any:
        if self._numbers is not None:
            return self._discrete(plain_action(action, "DISCRETE_ACTION"), self._numbers)
        action = plain_action(action)
        if self._is_box and type(action) in (list, np.ndarray):
            return self._box(action)
        # A Dict space may have a key "action" of its own.
        if not (isinstance(self._space, Mapping) and "action" in self._space.keys()):  # noqa: SIM118
            action = unwrapped_action(action)
        if not self._is_box:
            return _without_batch(self._space, action)
        return self._control(action, arm) if isinstance(action, Mapping) else self._box(action)

    def check_after(self, error: Exception, action: Any) -> None:
        """Raise ActionRejectedError if the env failed on an action that it does not take."""
        from gymnasium.error import InvalidAction

        if isinstance(error, InvalidAction) or not _fits(self._space, action):
            raise ActionRejectedError(
                f"The action is {action!r:.120}, which the env did not take "
                f"({type(error).__name__}: {error!s:.200}); send a member of {self._space}."
            ) from error

    def _discrete(self, action: Any, numbers: range) -> int:
        try:
            number = operator.index(action)
        except TypeError:
            is_flag = isinstance(action, np.bool_)
            number = int(action) if is_flag else self._named(str(action), numbers)
        if number not in numbers:
            names = f", or one of {', '.join(self._names())}" if self._names() else ""
            raise ActionRejectedError(
                f"The action is {action!r:.80}; send a whole number from {numbers[0]} to "
                f"{numbers[-1]}{names}."
            )
        return number

    def _named(self, text: str, numbers: range) -> int:
        word = text.strip().lower()
        return int(word) if word.isdecimal() else self._names().get(word, numbers.stop)

    def _names(self) -> dict[str, int]:
        """MiniGrid and others name their actions with an enum."""
        actions = getattr(self._inner, "actions", None)
        is_enum = isinstance(actions, type) and issubclass(actions, enum.IntEnum)
        return {each.name.lower(): int(each) for each in actions} if is_enum else {}  # type: ignore[union-attr]

    def _box(self, action: Any) -> np.ndarray:
        """It is neither clipped nor rounded, so the env gets what a plain loop would give it."""
        shape = self._space.shape
        try:
            array = np.asarray(action)
            if array.dtype.kind in "iub":
                array = array.astype(self._space.dtype)
            if array.shape == () or array.shape == (1, *shape):
                array = array.reshape(shape)
            if array.shape == shape and np.count_nonzero(np.isfinite(array)) == array.size:
                return array
        except (TypeError, ValueError):
            pass  # Every way to be malformed gets the same message.
        raise ActionRejectedError(
            f"The action is {action!r:.120}; send finite numbers of shape {shape}."
        )

    def _control(self, control: Mapping[str, Any], stated: Arm) -> np.ndarray:
        """Four numbers are a move and the gripper. Seven have a rotation between the two."""
        position, rotation, gripper = _parts(control)
        if self._space.shape not in ((4,), (7,)):
            raise ActionRejectedError(
                f"CONTROL fits an arm of 4 or 7 numbers, and this env takes {self._space}. Send "
                "its own action to env_gym__step."
            )
        known = self._known_arm()
        metres, radians, opens_at = (own or usual for own, usual in zip(stated, known, strict=True))
        turns = self._space.shape == (7,)
        if not metres or not opens_at or (turns and not radians):
            wanted = f"metres_per_unit{', radians_per_unit' * turns} and gripper_opens_at"
            raise InputError(f"CONTROL needs this arm's units. Set {wanted} on the step node.")
        if rotation.any() and not turns and not self._told_of_rotation:
            self._told_of_rotation = True
            logger.error("This arm cannot turn, so the `rot` of its CONTROL is left out.")
        parts = [position / metres, *([rotation / radians] if turns and radians else [])]
        if self._shortens_moves:
            parts = self._within_range(parts)
        return np.concatenate([*parts, [gripper * opens_at]]).astype(self._space.dtype)

    def _within_range(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        """Shorten the move and the turn to fit. The env would clip each axis, which turns them."""
        shares = []
        for start, part in zip((0, 3), parts, strict=False):
            within = part.clip(*(e[start : start + 3] for e in (self._space.low, self._space.high)))
            beyond = (within != part) & (part != 0)
            shares.append(max(0, (within[beyond] / part[beyond]).min(initial=1)))
        # Converting the units may round a move of the full range to just beyond it.
        self.shortened = (self.shortened or 0) + int(min(shares) < 1 - 1e-6)
        return [part * share for part, share in zip(parts, shares, strict=True)]

    def _known_arm(self) -> Arm:
        is_metaworld = type(self._inner).__module__.startswith("metaworld.")
        return Arm(self._inner.action_scale, None, -1) if is_metaworld else Arm()


def _without_batch(space: Any, action: Any) -> Any:
    """Return the action without the axis of a batch of one, in each part of the space."""
    if isinstance(space, Mapping) and isinstance(action, Mapping):
        return {key: _without_batch(space.get(key), part) for key, part in action.items()}
    if isinstance(space, Sequence) and isinstance(action, tuple) and len(action) == len(space):
        return tuple(map(_without_batch, space, action))
    shape = getattr(space, "shape", None)
    if not isinstance(action, np.ndarray) or shape is None:
        return action
    if shape == () and action.size == 1:
        return action.reshape(())[()]
    return action[0] if action.shape == (1, *shape) else action


def _fits(space: Any, action: Any) -> bool:
    """Return whether the action is in the space. `contains` would refuse a float64 in a Box."""
    from gymnasium import spaces

    try:
        if isinstance(space, spaces.Box):
            array = np.asarray(action, float)
            is_within = (array >= space.low).all() and (array <= space.high).all()
            return array.shape == space.shape and bool(is_within)
        if isinstance(space, spaces.Dict):
            return all(_fits(part, action[key]) for key, part in space.items())
        if isinstance(space, spaces.Tuple):
            return all(_fits(*pair) for pair in zip(space, action, strict=True))
        return bool(space.contains(action))
    except (TypeError, ValueError, LookupError):
        return False


def _parts(control: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, float]:
    if control.get("joint_position") is not None:
        raise ActionRejectedError(
            "env_gym moves the hand, and cannot take a CONTROL's joint_position."
        )
    try:
        position, rotation = (np.asarray(control[key], float) for key in ("pos", "rot"))
        gripper = float(control["gripper"])
        is_whole = position.shape == rotation.shape == (3,) and -1 <= gripper <= 1
        if is_whole and np.isfinite([position, rotation]).all():
            return position, rotation, gripper
    except (KeyError, TypeError, ValueError):
        pass  # Every way to be malformed gets the same message.
    form = '{"pos": [x, y, z], "rot": [x, y, z], "gripper": -1 to 1}'
    raise ActionRejectedError(f"The action is {control!r:.160}; send {form}, with finite numbers.")
