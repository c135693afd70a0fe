"""What a node declares about itself. Callers pass arguments by position, so order is fixed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Sequence

from ..errors import InputError

# How a node's `config.ports` gives its ports: as its only ports, on the input side or the output
# side; as its inputs, beside the class's outputs; or on both sides.
PORTS_MODES = ("sink", "source", "input", "mirror")


@dataclass
class PortDef:
    """One input or output of a node."""

    name: str
    wire_type: str
    description: str = ""
    optional: bool = False
    # An output that no fair agent may use, such as the goal or the true answer.
    ground_truth: bool = False
    # An input that decides nothing but outputs which are marked as ground truth, or metrics.
    scoring_only: bool = False
    # An input of an env's node that takes the reply or the mark of a judge inside the graph.
    verdict: bool = False


@dataclass
class ActionSpec:
    """What an env's `step` takes: the number of one of `names`, or an array of a `shape`."""

    # With a shape, these four each have an entry for every number of the array, or are empty.
    names: Sequence[str] = ()
    shape: Sequence[int] | None = None
    # None is an open end.
    low: Sequence[float | None] = ()
    high: Sequence[float | None] = ()
    units: Sequence[str] = ()
    # What the rest cannot say, such as the form of an action that is text.
    note: str = ""

    def __post_init__(self) -> None:
        size = 0 if self.shape is None else math.prod(self.shape)
        for name in ("low", "high", "units", *(() if self.shape is None else ("names",))):
            given = getattr(self, name)
            if isinstance(given, (str, int, float)) or len(given) not in (0, size):
                raise InputError(f"ActionSpec: `{name}` needs an entry for each number of `shape`.")
        self.low, self.high = (
            [None if end is None or math.isinf(end) else float(end) for end in ends]
            for ends in (self.low, self.high)
        )

    def __str__(self) -> str:
        if self.shape is None:
            parts = [", ".join(f"{number} {name}" for number, name in enumerate(self.names))]
        else:
            rows = zip_longest(self.names, self.low, self.high, self.units)
            each = [_number_text(*row) for row in rows]
            shape = f"shape {tuple(self.shape)}" if self.shape else ""
            parts = [shape, *(each if len(set(each)) > 1 else each[:1])]
        return "; ".join(filter(None, [*parts, self.note]))


def _number_text(name: str | None, low: float | None, high: float | None, unit: str | None) -> str:
    ends = (f"{word} {end:g}" for word, end in (("from", low), ("to", high)) if end is not None)
    return " ".join(filter(None, (name, *ends, unit and f"in {unit}")))


def configured_ports(config: dict[str, Any], default_type: str) -> list[PortDef]:
    """Return the input ports listed in `config.ports`."""
    listed = config.get("ports") or []
    if not isinstance(listed, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("name"), str) for entry in listed
    ):
        raise InputError(
            '`ports` must be a list of objects that each have a "name": [{"name": "x"}].'
        )
    return [
        PortDef(e["name"], e.get("wire_type") or default_type, optional=not e.get("required"))
        for e in listed
    ]


@dataclass
class ConfigField:
    """An editor widget for one config key. Its default is never merged into a node's config."""

    name: str
    field_type: str
    label: str = ""
    default: Any = None
    min: float | None = None
    max: float | None = None
    step: float | None = None
    options: list[Any] | None = None
    placeholder: str = ""
    show_persist_toggle: bool = False
    section: str = ""
    on_card: bool = True
    unset_label: str = ""


@dataclass
class DisplayField:
    """A read-only widget that shows what a node received."""

    name: str
    display_type: str
    label: str = ""
    data_key: str = ""
    max_visible: int = 10
    accumulate: bool = False


@dataclass
class NodeUIConfig:
    """How an editor draws a node."""

    color: str = ""
    layout: str = "block"
    width: str = ""
    min_height: str = ""
    rounding: str = ""
    min_width: str = ""
    max_width: str = ""
    config_fields: list[ConfigField] = field(default_factory=list)
    display_fields: list[DisplayField] = field(default_factory=list)


@dataclass
class StateDef:
    """One named state of a container: its reducer (`type`) and when it is cleared."""

    type: str = "lastWrite"
    value_type: str = "ANY"
    config: dict[str, Any] = field(default_factory=dict)
    lifetime: str = "forever"
    reset_on: list[str] = field(default_factory=list)


@dataclass
class ContainerDef:
    """A state container that a nodeset owns."""

    id: str
    label: str = ""
    position: dict[str, float] = field(default_factory=lambda: {"x": 0, "y": 0})
    states: dict[str, StateDef] = field(default_factory=dict)


@dataclass
class FireSpec:
    """One child firing of a fire list."""

    node_type: str
    inputs: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    capture_outputs: list[str] | None = None


@dataclass
class FireList:
    """Returned by `forward` in place of a dict, to fire `specs` in turn as children."""

    specs: list[FireSpec] = field(default_factory=list)
    spawner_outputs: dict[str, Any] = field(default_factory=dict)
    aggregator: dict[str, Any] = field(default_factory=dict)
