"""How the canvas shows a node and its settings. Layout and drawing take its size from here."""

from __future__ import annotations

import json
import math
from typing import Any

from pydantic import BaseModel

from ..graph.display import to_plain
from ..graph.wire_types import item_type
from ..nodes.declarations import ConfigField, DisplayField, NodeUIConfig
from .level import Block, Level
from .looks import node_colour, pixels, radius, wire_colour

# Browsers hold whole numbers exactly only up to here.
_MAX_EXACT = 2**53 - 1
CONTAINER_WIDTH, CONTAINER_HEIGHT = 200, 56
_HEAD, _ROW, _LINE = 38, 18, 15
_MAX_LINES, _MAX_GRID = 3, 8
_LAYOUTS = ("block", "strip", "viewer", "note", "imageGrid")
_DISPLAY_HEIGHTS = {"image_viewer": 120, "points": 170}
_GEOMETRY_VIEWERS = ("trajectoryViewer", "pointCloudViewer")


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
    """Return each option's value and label."""
    listed = [o if isinstance(o, dict) else {"value": o} for o in field.options or ()]
    return [(o.get("value"), str(o.get("label") or o.get("value"))) for o in listed]


def as_number(value: Any) -> float | None:
    """Return a number, or its text, as a float that a browser holds exactly; else None."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    exact = math.isfinite(number) and abs(number) <= _MAX_EXACT
    return number if exact and not isinstance(value, bool) else None


def counts(field: ConfigField, value: Any) -> bool:
    """Return whether the field holds whole numbers."""
    whole = isinstance(field.step if field.default is None else field.default, int)
    return whole and all((as_number(n) or 0.0).is_integer() for n in (value, field.step))


def widget_for(field: ConfigField, value: Any) -> str | None:
    """Return the widget that can show this value faithfully; None leaves it to the JSON editor."""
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


class Port(BaseModel):
    name: str
    # None where only a wire tells of the port.
    wire_type: str | None
    colour: str
    is_list: bool
    required: bool


class Display(BaseModel):
    name: str
    kind: str
    label: str
    height: int


class Card(BaseModel):
    id: str
    type: str
    label: str
    description: str
    composite: bool
    declared: bool
    layout: str
    colour: str
    radius: int
    width: int = 0
    height: int = 0
    inputs: list[Port]
    outputs: list[Port]
    # Whether a wire that is dropped on it makes an input.
    grows: bool
    # The iterIns of the loops around it, outermost first.
    loops: tuple[str, ...]
    # Its settings in brief, or a note's text.
    lines: list[str]
    displays: list[Display]
    columns: int = 1
    settings: list[Setting]
    config_text: str

    def height_of(self, port: str, side: list[Port]) -> float:
        row = next((n for n, each in enumerate(side) if each.name == port), 0)
        return _HEAD + _ROW * (row + 0.5)


def _card(block: Block) -> Card:
    node, ui = block.node, block.ui
    settings = settings_of(block)
    layout = ui.layout if ui.layout in _LAYOUTS else "block"
    card = Card(
        id=node.id,
        type=node.type,
        label=to_plain(node.label or ""),
        description=str(getattr(block.node_class, "description", "")),
        composite=node.is_composite,
        declared=block.declared,
        layout=layout,
        colour=node_colour(ui.color, getattr(block.node_class, "category", "")),
        radius=radius(ui.rounding),
        inputs=[_port(name, kind, name in block.required) for name, kind in block.wirable_inputs],
        outputs=[_port(name, kind, False) for name, kind in block.outputs.items()],
        grows=block.input_list is not None,
        loops=block.loops,
        lines=_lines(layout, node.config, settings),
        displays=[_display(field) for field in display_fields(block)],
        settings=settings,
        config_text=json.dumps(node.config, indent=2, ensure_ascii=False),
    )
    if layout == "imageGrid":
        card.columns = max(1, min(int(as_number(node.config.get("cols")) or 1), _MAX_GRID))
    _measure(card, ui)
    return card


def cards_of(level: Level) -> dict[str, Card]:
    return {node_id: _card(block) for node_id, block in level.blocks.items()}


def display_fields(block: Block) -> list[DisplayField]:
    ui = block.ui
    if ui.layout == "imageGrid" and not ui.display_fields:
        return [DisplayField(port, "image_viewer") for port in block.inputs]
    if block.node.type in _GEOMETRY_VIEWERS:
        return [DisplayField("points", "points")]
    return list(ui.display_fields)


def _port(name: str, wire_type: str | None, required: bool) -> Port:
    is_list = item_type(wire_type or "") is not None
    colour = wire_colour(wire_type)
    return Port(name=name, wire_type=wire_type, colour=colour, is_list=is_list, required=required)


def _display(field: DisplayField) -> Display:
    kind = str(field.display_type)
    height = _DISPLAY_HEIGHTS.get(kind, 84)
    return Display(name=str(field.name), kind=kind, label=str(field.label or ""), height=height)


def _lines(layout: str, config: dict[str, Any], settings: list[Setting]) -> list[str]:
    if layout == "note":
        return [str(config.get("markdown") or config.get("text") or "")]
    if layout != "block":
        return []
    shown = (s for s in settings if s.on_card and s.widget not in ("ports", "textarea", "json"))
    lines = [
        f"{s.name}: {s.value}"[:60] if s.widget != "label" else f"{s.label} {s.default or ''}"[:60]
        for s in shown
        if (s.value not in (None, "") or s.widget == "label") and s.name != "pairedWith"
    ]
    return lines[:_MAX_LINES]


def _measure(card: Card, ui: NodeUIConfig) -> None:
    rows = max(len(card.inputs) + card.grows, len(card.outputs))
    sides = (card.inputs, card.outputs)
    names = sum(min(max((len(p.name) for p in side), default=0), 24) for side in sides)
    title = min(len(card.label or card.id), 24) * 7.2 + 24
    width = max(130, names * 6.1 + 30, title, min(len(card.type), 28) * 5.4 + 20)
    height = _HEAD + _ROW * rows + _LINE * len(card.lines) + 6
    if card.displays:
        width = max(width, 170 * card.columns if card.layout == "imageGrid" else 220)
        height += sum(d.height + 4 for d in card.displays[:: card.columns])
    if card.layout == "note":
        width = 300
        wrapped = sum(math.ceil(len(line) / 46) or 1 for line in card.lines[0].split("\n"))
        height = _HEAD + _LINE * min(wrapped, 16) + 10
    elif card.layout == "strip":
        width, height = 44, max(height, round(title))
    width = max(pixels(ui.width) or width, pixels(ui.min_width) or 0)
    card.width = round(max(24, min(width, pixels(ui.max_width) or width)))
    card.height = max(height, pixels(ui.min_height) or 0)
