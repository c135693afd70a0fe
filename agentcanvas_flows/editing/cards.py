"""How the canvas draws a node. Its size is fixed here, so that layout and drawing agree."""

from __future__ import annotations

import json
import math
from typing import Any

from pydantic import BaseModel

from ..graph.display import to_plain
from ..graph.wire_types import item_type
from ..nodes.declarations import DisplayField, NodeUIConfig
from .level import Block, Level
from .looks import node_colour, pixels, radius, wire_colour
from .settings import Setting, as_number, settings_of

CONTAINER_WIDTH, CONTAINER_HEIGHT = 200, 56
_HEAD, _ROW, _LINE = 38, 18, 15
_MAX_LINES, _MAX_GRID = 3, 8
_LAYOUTS = ("block", "strip", "viewer", "note", "imageGrid")
_DISPLAY_HEIGHTS = {"image_viewer": 120, "points": 170}
_GEOMETRY_VIEWERS = ("trajectoryViewer", "pointCloudViewer")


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
