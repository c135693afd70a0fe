"""Typed reading of a node's config, from the fields that its `ui_config` declares."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from ..errors import InputError, suggest
from .declarations import ConfigField, NodeUIConfig


class NodeSettings:
    """Mixin, listed before BaseCanvasNode: declare a config key once, as a ConfigField.

    `self.setting(name)` then gives its value or default, converted (editors save numbers as
    text), and validation refuses values of the wrong kind or out of range.
    """

    ui_config: ClassVar[NodeUIConfig]
    # Those of an env's node that change the task or its scoring. Runs must agree in them.
    conventions: ClassVar[tuple[str, ...]] = ()
    config: dict[str, Any]

    def setting(self, name: str) -> Any:
        return self.read_setting(self.config, name)

    @classmethod
    def read_setting(cls, config: dict[str, Any], name: str) -> Any:
        """Return the value that a node with `config` would get from `setting(name)`."""
        for field in cls.ui_config.config_fields:
            if field.name == name:
                return _convert(field, config.get(name))
        raise KeyError(f"{cls.__name__} declares no config field {name!r}")

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = []
        for field in cls.ui_config.config_fields:
            try:
                _convert(field, config.get(field.name))
            except InputError as error:
                faults.append(str(error))
        return faults


def _convert(field: ConfigField, value: Any) -> Any:
    if value is None or (value == "" and field.field_type not in ("text", "textarea")):
        return field.default
    found = f"config '{field.name}' is {value!r}"
    if field.field_type in ("toggle", "boolean"):
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{found}; use true or false.")
        return str(value).lower() in ("true", "1")
    if field.field_type in ("number", "slider"):
        return _number(field, value, found)
    if field.field_type == "select" and field.options:
        choices = [o["value"] if isinstance(o, dict) else o for o in field.options]
        for choice in choices:
            if str(choice) == str(value):
                return choice
        raise InputError(f"{found}, which is not a choice.{suggest(value, map(str, choices))}")
    return value


def _number(field: ConfigField, value: Any, found: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{found}; use a number.")
    if field.min is not None and number < field.min:
        raise InputError(f"{found}; the least is {field.min}.")
    if field.max is not None and number > field.max:
        raise InputError(f"{found}; the most is {field.max}.")
    # A whole default, or a whole step where there is no default, marks a count.
    if not isinstance(field.step if field.default is None else field.default, int):
        return number
    if not number.is_integer():
        raise InputError(f"{found}; use a whole number.")
    return int(number)
