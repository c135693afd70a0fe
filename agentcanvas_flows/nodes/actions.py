"""Reading an action in the forms that policies give: arrays, tensors and Habitat's dict."""

from __future__ import annotations

from typing import Any, Mapping

from ..errors import ActionRejectedError
from ..graph.wire_types import canonical_wire_type

_PLAIN = frozenset((int, float, str, bool, type(None)))
_HABITAT_KEYS = {"action", "action_args"}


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
        action = out_of_habitats_dict(action)
        if is_discrete and _is_habitats_dict(action):
            raise ActionRejectedError(
                f"The action is {action!r:.160}, but this env's actions take no action_args."
            )
        if hasattr(action, "__array_interface__") and getattr(action, "size", None) == 1:
            return action.item()
    return action


def out_of_habitats_dict(action: Any) -> Any:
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
