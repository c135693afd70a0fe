"""A graph file as pydantic models. Unknown keys are kept, so saving loses nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

# Editors write null for a field that was cleared.
Config = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Name = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
LOOP_ENDS = ("iterIn", "iterOut")
DEFAULT_STEP_BUDGET = 500
FALLBACK_STEP_BUDGET = 1000
_RUN_ORDER = "Its place among those of a graph and its groups. One without comes last."
_ALWAYS_SAVED = ("name", "description", "nodes", "edges", "eval_graph")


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
    run_order: int | None = Field(default=None, description=_RUN_ORDER)


class SeenPorts(Part):
    """The ports that wires have named on a node whose type was not available. For editors only."""

    inputs: list[str] = []
    outputs: list[str] = []


class NodeDef(Part):
    """A node: built in, `<nodeset>__<verb>`, or a composite that holds a subgraph."""

    id: str = Field(min_length=1)
    type: str = ""
    label: str | None = ""
    position: dict[str, Any] | None = None
    config: Config = Field(default_factory=dict)
    subgraph: Graph | None = None
    is_group: bool = Field(
        default=False, description="For a composite: its nodes run as those of the graph around it."
    )
    seen_ports: SeenPorts | None = None
    run_order: int | None = Field(default=None, description=_RUN_ORDER)

    @property
    def is_composite(self) -> bool:
        return self.subgraph is not None and bool(self.subgraph.model_fields_set)


class EvalDefaults(Part):
    """What an evaluation of this graph uses when the request does not say."""

    split: str | None = None


class Graph(Part):
    """An agent as typed nodes and wires. The order of nodes and edges breaks ties at run time."""

    name: Name = ""
    description: str | None = ""
    nodes: list[NodeDef] = []
    edges: list[EdgeDef] = []
    step_budget: int | None = Field(
        default=DEFAULT_STEP_BUDGET, description="Iterations of a loop."
    )
    # Under an alias, an unknown key `max_iterations` would be taken for it and set the budget.
    maxIterations: int | None = Field(default=None, description="Old spelling of step_budget.")
    eval_graph: bool = Field(default=True, description="Whether the graph must yield metrics.")
    eval_defaults: EvalDefaults = EvalDefaults()
    containers: list[ContainerSpec] = []
    access_grants: list[GrantDef] = []
    hooks: list[HookDef] = []
    kind: str = Field(default="graph", description='"node" for a saved composite.')

    @property
    def budget(self) -> int:
        """Return the iteration limit that the file asks for."""
        given = self.model_fields_set
        legacy = "step_budget" not in given and "maxIterations" in given
        stated = self.maxIterations if legacy else self.step_budget
        return FALLBACK_STEP_BUDGET if stated is None else stated

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form: all that was read, and the keys that every saved graph has."""
        always = {key: getattr(self, key) for key in _ALWAYS_SAVED}
        if "step_budget" not in self.model_fields_set:
            always["step_budget"] = self.budget
        return self.model_copy(update=always).model_dump(by_alias=True, exclude_unset=True)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, NodeDef]]:
        """Yield every node at every depth, with its flattened id."""
        for node in self.nodes:
            yield prefix + node.id, node
            if node.subgraph is not None:
                yield from node.subgraph.walk(f"{prefix}{node.id}__")
