"""Reading an action in the forms that policies give: arrays, tensors, Habitat's dict and chunks."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, Sequence

from ..errors import ActionRejectedError, InputError
from ..graph.wire_types import canonical_wire_type

_PLAIN = frozenset((int, float, str, bool, type(None)))
_HABITAT_KEYS = {"action", "action_args"}
# The config key, on any node, for how many actions of each of its Chunks are played.
ACTIONS_PER_QUERY = "actions_per_query"


class Chunk:
    """Several actions, which are played in turn before the agent or node is asked again.

    `actions` is a list, or an array or a tensor whose first axis is time.
    """

    __slots__ = ("actions",)

    def __init__(self, actions: Any) -> None:
        actions = _without_tensors(actions.actions if type(actions) is Chunk else actions)
        if hasattr(actions, "__array_interface__") and getattr(actions, "ndim", 0) > 0:
            # A policy may fill the same buffer at its next query.
            actions = actions.copy()
        elif isinstance(actions, (str, bytes)) or not isinstance(actions, (Sequence, Iterator)):
            raise ActionRejectedError(
                f"Chunk takes a list, an array or a tensor of actions, not {actions!r:.80}."
            )
        self.actions: list[Any] = list(actions)
        if not self.actions:
            raise ActionRejectedError("The Chunk is empty. Give it at least one action.")
        if any(action is None or type(action) is Chunk for action in self.actions):
            raise ActionRejectedError("A Chunk holds actions, and neither None nor another Chunk.")

    def __len__(self) -> int:
        return len(self.actions)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.actions)

    def __repr__(self) -> str:
        return f"Chunk({self.actions!r})"


def actions_per_query_in(config: Mapping[str, Any]) -> int | None:
    """Return a node's limit on its chunks, or None if it has none. Editors save numbers as text."""
    value = config.get(ACTIONS_PER_QUERY)
    if value is None or value == "":
        return None
    digits = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if not digits.isdecimal() or not int(digits):
        raise InputError(f"{ACTIONS_PER_QUERY} is {value!r:.40}; use a whole number from 1 on.")
    return int(digits)


def plain_action(action: Any, wire_type: str = "ANY") -> Any:
    """Return an action with NumPy arrays for its tensors, as a port of this type takes it.

    A discrete action or a text is taken out of Habitat's dict, and out of an array of one entry.
    Nothing is rounded or left out, so the env still rejects an action that is wrong.
    """
    if type(action) in _PLAIN or (type(action) is list and _PLAIN.issuperset(map(type, action))):
        return action
    action = _without_tensors(action)
    is_discrete = canonical_wire_type(wire_type) == "DISCRETE_ACTION"
    if is_discrete or wire_type == "TEXT":
        action = unwrapped_action(action)
        if is_discrete and _is_habitats_dict(action):
            raise ActionRejectedError(
                f"The action is {action!r:.160}, but this env's actions take no action_args."
            )
        if hasattr(action, "__array_interface__") and getattr(action, "size", None) == 1:
            return action.item()
    return action


def unwrapped_action(action: Any) -> Any:
    """Return the X of {"action": X}, which may be nested. One that has `action_args` is kept."""
    while _is_habitats_dict(action):
        arguments = action.get("action_args")
        if not (arguments is None or (isinstance(arguments, Mapping) and not arguments)):
            break
        action = action["action"]
    return action


def _is_habitats_dict(action: Any) -> bool:
    is_mapping = hasattr(action, "keys") and isinstance(action, Mapping)
    return is_mapping and "action" in action and set(action) <= _HABITAT_KEYS


def _without_tensors(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN or kind.__module__ == "numpy":
        return value
    if kind is list or kind is tuple:
        return kind(map(_without_tensors, value))
    if isinstance(value, Mapping):
        items = {key: _without_tensors(item) for key, item in value.items()}
        return value if all(items[key] is value[key] for key in items) else items
    if not hasattr(value, "__dlpack__"):
        return value
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16, and an env should not compute in half precision.
        is_short = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_short else value).numpy()
    import numpy as np

    # CuPy refuses to leave the GPU unasked. JAX does not.
    array = np.asarray(value.get() if hasattr(value, "get") else value)
    return array.astype("float32") if array.dtype.name in ("float16", "bfloat16") else array
