"""What a node declares about itself. Callers pass arguments by position, so order is fixed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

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


def configured_ports(config: dict[str, Any], default_type: str) -> list[PortDef]:
    """The input ports listed in `config.ports`."""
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
