"""A graph and its nodes, as pydantic models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from .parts import Config, ContainerSpec, EdgeDef, GrantDef, HookDef, Name, Part

LOOP_ENDS = ("iterIn", "iterOut")
DEFAULT_STEP_BUDGET = 500
FALLBACK_STEP_BUDGET = 1000
_ALWAYS_SAVED = ("name", "description", "nodes", "edges", "eval_graph")


class NodeDef(Part):
    """A node: built in, `<nodeset>__<verb>`, or a composite that holds a subgraph."""

    id: str = Field(min_length=1)
    type: str = ""
    label: str | None = ""
    position: dict[str, Any] | None = None
    config: Config = Field(default_factory=dict)
    subgraph: Graph | None = None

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
        """The iteration limit that the file asks for."""
        given = self.model_fields_set
        legacy = "step_budget" not in given and "maxIterations" in given
        stated = self.maxIterations if legacy else self.step_budget
        return FALLBACK_STEP_BUDGET if stated is None else stated

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: all that was read, and the keys that every saved graph has."""
        always = {key: getattr(self, key) for key in _ALWAYS_SAVED}
        if "step_budget" not in self.model_fields_set:
            always["step_budget"] = self.budget
        return self.model_copy(update=always).model_dump(by_alias=True, exclude_unset=True)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, NodeDef]]:
        """Every node at every depth, with its flattened id."""
        for node in self.nodes:
            yield prefix + node.id, node
            if node.subgraph is not None:
                yield from node.subgraph.walk(f"{prefix}{node.id}__")
