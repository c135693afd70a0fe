"""Wire types: which ports may connect, and which values each type admits. Runs on Python 3.8."""

from __future__ import annotations

import numbers
from typing import Any, Callable

_ALIASES = {"ACTION": "DISCRETE_ACTION"}


def item_type(wire_type: str) -> str | None:
    """Return T for LIST[T], and None for a type that is not a list."""
    is_list = wire_type.startswith("LIST[") and wire_type.endswith("]")
    return wire_type[5:-1] if is_list else None


def canonical_wire_type(wire_type: str) -> str:
    item = item_type(wire_type)
    if item is None:
        return _ALIASES.get(wire_type, wire_type)
    return f"LIST[{_ALIASES.get(item, item)}]"


def mismatch(source: str | None, target: str | None) -> str | None:
    """Return why `source` may not feed `target`, or None if it may. An unknown type is None."""
    if source == target or not source or not target or "ANY" in (source, target):
        return None
    source, target = canonical_wire_type(source), canonical_wire_type(target)
    source_item, target_item = item_type(source), item_type(target)
    if source_item is not None and target_item is None:
        return f"{source} cannot feed {target}: all items but one would be lost"
    given, wanted = source_item or source, target_item or target
    return None if given == wanted or "ANY" in (given, wanted) else f"{source} cannot feed {target}"


def _is_array(value: Any, dimensions: int) -> bool:
    return getattr(value, "ndim", None) == dimensions and hasattr(value, "__array_interface__")


def _is_vector(value: Any, length: int | None = None) -> bool:
    if not (isinstance(value, (list, tuple)) or _is_array(value, 1)):
        return False
    return length in (None, len(value)) and all(isinstance(item, numbers.Real) for item in value)


def is_valid_image(value: Any) -> bool:
    return _is_array(value, 3) and value.shape[2] == 3 and value.dtype == "uint8"


def is_valid_depth(value: Any) -> bool:
    return _is_array(value, 2) and value.dtype.kind == "f"


def is_valid_pose(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and _is_vector(value.get("position"), 3)
        and _is_vector(value.get("orientation"), 4)
    )


def is_valid_discrete_action(value: Any) -> bool:
    return isinstance(value, (numbers.Integral, str)) and not isinstance(value, bool)


def is_valid_control(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and _is_vector(value.get("pos"), 3)
        and _is_vector(value.get("rot"), 3)
        and isinstance(value.get("gripper"), numbers.Real)
        and -1 <= value["gripper"] <= 1
        and (value.get("joint_position") is None or _is_vector(value["joint_position"]))
    )


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool) or (_is_array(value, 0) and value.dtype == "bool")


def is_valid_metrics(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(name, str) and (isinstance(number, numbers.Real) or _is_bool(number))
        for name, number in value.items()
    )


_GUARDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "IMAGE": (is_valid_image, "a uint8 RGB array, H x W x 3"),
    "DEPTH": (is_valid_depth, "a float array, H x W, in metres"),
    "POSE": (is_valid_pose, "{position: [x, y, z], orientation: [x, y, z, w]}"),
    "DISCRETE_ACTION": (is_valid_discrete_action, "an int or a str"),
    "CONTROL": (is_valid_control, "{pos: [3], rot: [3], gripper: -1..1, joint_position?: [N]}"),
    "TEXT": (lambda value: isinstance(value, str), "a str"),
    "BOOL": (_is_bool, "a bool"),
    "METRICS": (is_valid_metrics, "a dict of names to numbers"),
    "ANY": (lambda value: True, "anything"),
}
WIRE_TYPES = tuple(_GUARDS)
RETIRED_WIRE_TYPES = ("ACTION", "OBSERVATION", "STEP_RESULT", "STATE")
WIRE_FORMAT_SPEC = {name: wanted for name, (_, wanted) in _GUARDS.items()}


def is_valid_list_of(wire_type: str, value: Any) -> bool:
    return isinstance(value, list) and not any(value_fault(wire_type, item) for item in value)


def value_fault(wire_type: str | None, value: Any) -> str | None:
    """Return why `value` is not of `wire_type`, or None. None is a value of every type."""
    if value is None or not wire_type:
        return None
    item = item_type(wire_type)
    if item is not None:
        if not isinstance(value, list):
            return f"{wire_type} is a list, but found {_sketch(value)}"
        return next(filter(None, (value_fault(item, each) for each in value)), None)
    guard, wanted = _GUARDS.get(canonical_wire_type(wire_type), _GUARDS["ANY"])
    return None if guard(value) else f"{wire_type} is {wanted}, but found {_sketch(value)}"


def _sketch(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"a {value.dtype} array of shape {tuple(value.shape)}"
    return f"{type(value).__name__} {value!r:.60}"
