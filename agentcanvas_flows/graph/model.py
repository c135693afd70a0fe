"""A graph and its nodes as pydantic models, and the handle that adding a node gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from ..errors import InputError
from .building import Building
from .handles import Port, WireTypes, checked_name
from .parts import Config, ContainerSpec, EdgeDef, GrantDef, HookDef, Name, Part
from .script import write_script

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


class Graph(Building):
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

    def add(
        self, node_id: str, node_type: str | Graph | Callable[..., Any], /, **config: Any
    ) -> NodeHandle:
        """Append a node of a type, a function, or a Graph, which is copied in as a composite."""
        if isinstance(node_type, Graph):
            inner = node_type.model_copy(deep=True)
            node = NodeDef(id=node_id, type="compositeNode", config=config, subgraph=inner)
        elif callable(node_type):
            kind, own = self._assistant.get().node_for(node_type)
            node = NodeDef(id=node_id, type=kind, config=own | config)
        else:
            node = NodeDef(id=node_id, type=node_type, config=config)
        self.nodes = [*self.nodes, node]
        return NodeHandle.of(self, node)

    def to_code(self) -> str:
        """A Python script that builds this graph again, as the variable `graph`."""

        def ports_of(node: dict[str, Any]) -> tuple[WireTypes, WireTypes] | None:
            with suppress(InputError):
                return self._assistant.get().ports_of(NodeDef.model_validate(node))
            return None

        workspace = self._assistant.workspace
        return write_script(self.to_dict(), ports_of, (workspace and str(workspace)) or None)

    def _repr_svg_(self) -> str | None:
        with suppress(InputError):
            return self._assistant.get().svg(self)
        return None


class NodeHandle(Graph):
    """A node of a graph. It also stands for that graph, so calls of `add` can be chained."""

    __slots__ = ("_graph", "_node")
    if TYPE_CHECKING:
        _graph: Graph
        _node: NodeDef

    @classmethod
    def of(cls, graph: Graph, node: NodeDef) -> NodeHandle:
        handle = cls.__new__(cls)
        shared = (
            "__dict__",
            "__pydantic_fields_set__",
            "__pydantic_extra__",
            "__pydantic_private__",
        )
        for name in shared:
            object.__setattr__(handle, name, getattr(graph, name))
        object.__setattr__(handle, "_graph", graph._graph if isinstance(graph, cls) else graph)
        object.__setattr__(handle, "_node", node)
        return handle

    @property
    def id(self) -> str:
        return self._node.id

    def out(self, port: str) -> Port:
        """An output. `default` is the whole result, and `error` the message of a failure."""
        outputs = self._assistant.get().ports_of(self._node)[1]
        if port not in ("default", "error"):
            checked_name(port, outputs, self._title, "output")
        return Port(self._graph, self.id, port, outputs.get(port), True)

    def in_(self, port: str) -> Port:
        inputs = self._assistant.get().ports_of(self._node)[0]
        checked_name(port, inputs, self._title, "input")
        return Port(self._graph, self.id, port, inputs[port], False)

    def update(self, /, **fields: Any) -> Self:
        """Set the node's own fields, such as `label`. A `config` of None is left out of a file."""
        checked = NodeDef.model_validate({"id": self.id} | fields)
        for name in fields:
            if name in NodeDef.model_fields:
                setattr(self._node, name, getattr(checked, name))
        if fields.get("config", {}) is None:
            self._node.model_fields_set.discard("config")
        self._node.__pydantic_extra__ = (self._node.model_extra or {}) | (checked.model_extra or {})
        return self

    @property
    def _title(self) -> str:
        return f"Node '{self.id}' ({self._node.type})"

    # Compared, copied or printed, it is its graph.

    def __eq__(self, other: object) -> bool:
        return self._graph == (other._graph if isinstance(other, NodeHandle) else other)

    def __copy__(self) -> Any:
        return self._graph.__copy__()

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self._graph.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Graph.model_validate, (self._graph.model_dump(by_alias=True, exclude_unset=True),)

    def __repr__(self) -> str:
        return repr(self._graph)
