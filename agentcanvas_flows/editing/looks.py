"""Colours and lengths. Nodesets give theirs as CSS or by Tailwind's names."""

from __future__ import annotations

import re

from ..graph.wire_types import canonical_wire_type, item_type

NEUTRAL = "#8490a3"
WIRE_COLOURS = {
    "IMAGE": "#16a34a",
    "DEPTH": "#0891b2",
    "POSE": "#b98900",
    "DISCRETE_ACTION": "#ea580c",
    "CONTROL": "#a16247",
    "TEXT": "#3b82f6",
    "BOOL": "#ec4899",
    "METRICS": "#c026d3",
}
_NAMED = {
    "red": "#ef4444",
    "orange": "#f97316",
    "amber": "#f59e0b",
    "yellow": "#eab308",
    "lime": "#84cc16",
    "green": "#22c55e",
    "emerald": "#10b981",
    "teal": "#14b8a6",
    "cyan": "#06b6d4",
    "sky": "#0ea5e9",
    "blue": "#3b82f6",
    "indigo": "#6366f1",
    "violet": "#8b5cf6",
    "purple": "#a855f7",
    "fuchsia": "#d946ef",
    "pink": "#ec4899",
    "rose": "#f43f5e",
    **dict.fromkeys(("slate", "gray", "grey", "zinc", "neutral", "stone"), NEUTRAL),
}
_OF_CATEGORY = {"environment": "emerald", "control": "amber", "llm": "violet", "viewer": "slate"}
_RADII = {"none": 0, "sm": 2, "md": 6, "lg": 8, "xl": 12, "2xl": 16, "3xl": 24, "full": 40}
_LENGTH = re.compile(r"(\d{1,4}(?:\.\d+)?)(px|r?em)?\]?$")


def base_type(wire_type: str | None) -> str:
    name = canonical_wire_type(wire_type or "ANY")
    return item_type(name) or name


def wire_colour(wire_type: str | None) -> str:
    return WIRE_COLOURS.get(base_type(wire_type), NEUTRAL)


def node_colour(stated: object, category: object) -> str:
    """Return a node's colour, always in hex, so that a nodeset's text never becomes CSS."""
    text = str(stated).strip().lower()
    if re.fullmatch(r"#([0-9a-f]{3}){1,2}", text):
        return text
    named = next((word for word in text.split("-") if word in _NAMED), None)
    return _NAMED[named or _OF_CATEGORY.get(str(category), "blue")]


def pixels(stated: object) -> int | None:
    """Return the pixels of a length such as "44px", "3rem", "w-[44px]" or "w-11", else None."""
    text = str(stated).strip()
    found = None if text.endswith("%") else _LENGTH.search(text)
    if found is None:
        return None
    bare = 4 if found.start() else 1
    return round(float(found[1]) * {"px": 1, None: bare}.get(found[2], 16))


def radius(stated: object) -> int:
    found = _RADII.get(str(stated).rpartition("-")[2], pixels(stated))
    return 8 if found is None else found
