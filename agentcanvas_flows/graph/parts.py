"""The parts of a graph file, other than nodes. Unknown keys are kept, so saving loses nothing."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

# Editors write null for a field that was cleared.
Config = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Name = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", populate_by_name=True)


class HookDef(Part):
    """A command that runs, without a shell, around a graph or its nodes."""

    event: str
    command: str
    match_node_type: str = "*"
    match_node_id: str | None = None
    timeout_ms: float = Field(1000, gt=0, allow_inf_nan=False)
    enabled: bool = True


class PortEntry(Part):
    """A port declared in a node's `config.ports` or `config.initPorts`."""

    name: str = Field(min_length=1)
    wire_type: str | None = None
    required: bool = False
    persist: bool | None = None


class StateSpec(Part):
    """One named state of a container."""

    type: str = Field("lastWrite", description="The reducer: lastWrite, accumulator or counter.")
    value_type: str = "ANY"
    lifetime: str = Field("forever", description="forever, step, episode, run or custom.")
    reset_on: list[str] = []
    config: Config = {}


class ContainerSpec(Part):
    """Shared state, which nodes reach through grants."""

    id: str
    label: str | None = ""
    position: dict[str, Any] | None = None
    states: dict[str, StateSpec] = {}


class GrantDef(Part):
    """Lets a node read and write a container."""

    id: str
    node_id: str
    container_id: str


class EdgeDef(Part):
    """A wire from an output port to an input port."""

    id: str
    source: str
    target: str
    source_handle: str | None = Field("", alias="sourceHandle")
    target_handle: str | None = Field("", alias="targetHandle")
