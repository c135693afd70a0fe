"""What an editor shows for a node's declared config fields."""

from __future__ import annotations

import math
from typing import Any

from pydantic import BaseModel

from ..graph.display import to_plain
from ..nodes.declarations import ConfigField
from .level import Block

# Browsers hold whole numbers exactly only up to here.
_MAX_EXACT = 2**53 - 1


class Setting(BaseModel):
    name: str
    label: str
    # One of `widget_for`, or "json" where the value is left to the JSON editor.
    widget: str
    value: Any
    default: Any
    placeholder: str
    section: str
    on_card: bool
    min: float | None
    max: float | None
    step: float
    choices: list[tuple[Any, str]]
    # For a port list that shows `persist`: what holds for an entry that does not say.
    persists: bool | None


def settings_of(block: Block) -> list[Setting]:
    fields = [field for field in block.ui.config_fields if isinstance(field, ConfigField)]
    if block.ports_mode and all(field.name != "ports" for field in fields):
        fields.append(ConfigField("ports", "port_list", "Ports"))
    return [_setting(f, block.node.config.get(f.name), block.node.type) for f in fields]


def _setting(field: ConfigField, value: Any, node_type: str) -> Setting:
    widget = widget_for(field, value) or "json"
    persists = field.show_persist_toggle or node_type in ("iterIn", "iterOut")
    usual = "" if field.default is None else field.default
    return Setting(
        name=str(field.name),
        label=str(field.label or field.name),
        widget=widget,
        value=None if widget == "json" else to_plain(value),
        default=to_plain(field.default),
        placeholder=str(field.unset_label or field.placeholder or usual),
        section=str(field.section or ""),
        on_card=bool(field.on_card),
        min=as_number(field.min),
        max=as_number(field.max),
        step=as_number(field.step) or (1 if counts(field, value) else 0.01),
        choices=[(to_plain(choice), label) for choice, label in choices(field)],
        persists=node_type == "iterOut" if persists else None,
    )


def choices(field: ConfigField) -> list[tuple[Any, str]]:
    """Each option's value and label."""
    listed = [o if isinstance(o, dict) else {"value": o} for o in field.options or ()]
    return [(o.get("value"), str(o.get("label") or o.get("value"))) for o in listed]


def as_number(value: Any) -> float | None:
    """Editors save numbers as text too."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    exact = math.isfinite(number) and abs(number) <= _MAX_EXACT
    return number if exact and not isinstance(value, bool) else None


def counts(field: ConfigField, value: Any) -> bool:
    """Whether the field holds whole numbers."""
    whole = isinstance(field.step if field.default is None else field.default, int)
    return whole and all((as_number(n) or 0.0).is_integer() for n in (value, field.step))


def widget_for(field: ConfigField, value: Any) -> str | None:
    """The widget that can show this value faithfully; None leaves it to the JSON editor."""
    kind, shown = field.field_type, field.default if value is None else value
    if kind in ("toggle", "boolean"):
        return "toggle" if shown is None or isinstance(shown, bool) else None
    if kind in ("number", "slider"):
        number, low, high = as_number(shown), as_number(field.min), as_number(field.max)
        if number is None:
            return "number" if shown in (None, "") else None
        ranged = low is not None and high is not None and low <= number <= high and low < high
        return "slider" if kind == "slider" and ranged else "number"
    if kind == "select" and field.options:
        return None if isinstance(shown, list | dict) else "select"
    if kind in ("text", "textarea", "select") and isinstance(shown, str | None):
        return "textarea" if kind == "textarea" or "\n" in (shown or "") else "text"
    if kind == "port_list" and isinstance(value, list | None):
        return "ports" if all(map(_is_port, value or ())) else None
    return "label" if kind == "label" and value is None else None


def _is_port(entry: Any) -> bool:
    kinds = {"name": str, "wire_type": str, "required": bool, "persist": bool}
    return isinstance(entry, dict) and all(
        entry.get(key) is None or isinstance(entry[key], kind) for key, kind in kinds.items()
    )
