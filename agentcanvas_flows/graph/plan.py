"""The Plan: a graph compiled once, so that a firing looks nothing up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import GraphError
from ..files import collector_paused
from . import checks
from .flatten import FlatGraph, flatten
from .model import ContainerSpec, Graph, HookDef
from .ports import NodeTypes, Ports, pair_pivots, resolve_ports
from .report import Report
from .scopes import Scope, Scopes, analyse_scopes, on_cycles

# The node types whose config holds code.
CODE_TYPES = ("pythonNode", "pythonAgent")
# What a value does at a port that already holds one. They are ints because deliveries test them.
REPLACES, JOINS_LIST, STOPS_IF_TRUE, CLAIMS_SCORE = range(4)
# (source port, target, target port, one of the above, position of the edge)
Route = tuple[str, "PlanNode", str, int, int]

# The config key of a node that fires only when a function agent reads it, and that agent's type.
WHEN_READ, AGENT_TYPE = "when_read", "pythonAgent"
# The config key of a node that has no wires, and fires when a function agent calls it.
WHEN_CALLED = "when_called"


@dataclass(slots=True, eq=False, repr=False)
class PlanNode:
    """A node of a Plan. Nothing changes it once the Plan is built."""

    index: int
    id: str
    type: str
    label: str
    config: dict[str, Any]
    path: tuple[str, ...]
    ports: Ports
    required: frozenset[str]
    routes: list[Route] = field(default_factory=list)
    list_ports: tuple[str, ...] = ()
    # The producers of the LIST ports that several nodes feed, by port.
    fan_in: dict[str, frozenset[int]] | None = None
    # Container ids as the node sees them, and the id of each in the run.
    grants: dict[str, str] | None = None
    hooks: tuple[HookDef, ...] = ()
    # The loop of which it is a pivot.
    loop: Loop | None = None
    # A group does not count.
    in_composite: bool = False
    in_band: bool = False
    on_cycle: bool = False
    # No wire fires it. A function agent does, by reading one of its outputs from `obs`.
    when_read: bool = False
    # Likewise, but by `call`, which gives it its inputs.
    when_called: bool = False
    # False for the common node, which fires at its turn with no further rule.
    special: bool = False


@dataclass(eq=False, repr=False)
class Loop:
    iter_in: PlanNode
    iter_out: PlanNode
    budget: int | None
    # What must have fired before an iteration closes.
    settles: frozenset[int]
    latches: tuple[PlanNode, ...]
    parent: Loop | None = None
    # The containers whose `step` states end with an iteration of this loop.
    containers: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    name: str
    graph: Graph
    nodes: tuple[PlanNode, ...]
    entries: tuple[PlanNode, ...]
    predecessors: list[list[int]]
    loops: tuple[Loop, ...]
    root: Loop | None
    band: tuple[PlanNode, ...]
    # The graph's own graphOuts, with their port names, and those of them that give metrics.
    outputs: dict[PlanNode, str]
    scored: frozenset[PlanNode]
    containers: tuple[ContainerSpec, ...]
    hooks: tuple[HookDef, ...]
    warnings: tuple[str, ...]


@dataclass
class Analysis:
    """All that validation learnt, which is enough to draw a graph even when it is refused."""

    report: Report
    flat: FlatGraph
    ports: dict[str, Ports]
    scopes: Scopes
    graph_hooks: tuple[HookDef, ...]
    node_hooks: dict[str, tuple[HookDef, ...]]
    # The nodes on or after a cycle without pivots.
    cyclic: set[int]


@collector_paused()
def analyse(graph: Graph, types: NodeTypes, name: str = "") -> Analysis:
    """Check a graph, and report every fault at once."""
    report = Report(name or graph.name)
    flat = flatten(graph, report)
    pairs = pair_pivots(flat, report)
    ports = resolve_ports(flat, pairs, types, report)
    scopes = analyse_scopes(flat, pairs, report)
    checks.check_graph(graph, flat, report)
    checks.check_wiring(flat, ports, _called_nodes(flat), report)
    checks.check_scopes(graph, flat, scopes, report)
    checks.check_score(graph, flat, ports, report)
    checks.check_containers(flat, types, report)
    node_hooks = {
        node.id: checks.read_hooks(node.config["hooks"], node.place, report, node.id)
        for node in flat.nodes
        if node.config.get("hooks")
    }
    graph_hooks = checks.read_hooks(graph.hooks, "the graph", report)
    cyclic = on_cycles(scopes)
    if cyclic and report.ok:
        checks.check_cycles(graph, flat, ports, scopes, report)
    return Analysis(report, flat, ports, scopes, graph_hooks, node_hooks, cyclic)


@collector_paused()
def compile_graph(
    graph: Graph,
    types: NodeTypes,
    name: str = "",
    workspace_hooks: Sequence[HookDef] = (),
    trust_hooks: bool = True,
) -> Plan:
    """Return the Plan of a graph, or raise a GraphError with all its faults."""
    found = analyse(graph, types, name)
    report = found.report
    if not trust_hooks and (found.graph_hooks or any(found.node_hooks.values())):
        # Running it without them would give another graph's result under this one's name.
        report.error(
            "It holds hooks, which run commands, and it is neither a file that you named nor in "
            "your workspace. Save it there, or start the server with --allow-hooks."
        )
    if not trust_hooks and any(node.type in CODE_TYPES for node in found.flat.nodes):
        report.error(
            "It holds Python code, and it is neither a file that you named nor in your workspace. "
            "Save it there, or start the server with --allow-hooks, which allows this too."
        )
    if not report.ok:
        raise GraphError(report.name, report.errors, report.warnings)
    return plan_of(graph, found, workspace_hooks)


@collector_paused()
def plan_of(graph: Graph, found: Analysis, workspace_hooks: Sequence[HookDef] = ()) -> Plan:
    """Return the Plan of a graph in which the analysis found no error."""
    report, flat, ports, scopes = found.report, found.flat, found.ports, found.scopes
    nodes = [
        PlanNode(i, n.id, n.type, n.label, n.config, n.path, ports[n.id], ports[n.id].required)
        for i, n in enumerate(flat.nodes)
    ]
    for node, authored in zip(nodes, flat.nodes, strict=True):
        node.in_composite = bool(authored.level)
    for node_id, hooks in found.node_hooks.items():
        nodes[scopes.index[node_id]].hooks = hooks
    loops = _loops(nodes, flat, scopes)
    _grant(nodes, flat, scopes, loops)

    paced = {index for loop in loops.values() for index in loop.settles}
    band = [nodes[index] for index in sorted(scopes.band - paced)]
    for node in band:
        node.in_band = node.special = True
    for index in found.cyclic:
        nodes[index].on_cycle = nodes[index].special = True
    outputs = {}
    for node in (n for n in nodes if n.type == "graphOut"):
        node.special = True
        scope = scopes.of_node.get(node.index)
        if len(node.path) == 1 and (scope is None or scope.parent is None):
            outputs[node] = flat.nodes[node.index].port_name
    scored = frozenset(node for node in outputs if node.index not in scopes.of_node)
    _route(nodes, flat, scopes, scored)
    _defer_until_read(nodes)
    for node_id in _called_nodes(flat):
        nodes[scopes.index[node_id]].when_called = True
    wired = (node for node in nodes if not (node.when_read or node.when_called))
    starts = (node for node in wired if not scopes.predecessors[node.index])
    return Plan(
        name=report.name,
        graph=graph,
        nodes=tuple(nodes),
        entries=tuple(node for node in starts if not node.required and node.loop is None),
        predecessors=scopes.predecessors,
        loops=tuple(loops.values()),
        root=loops[scopes.root] if scopes.root else None,
        band=tuple(band),
        outputs=outputs,
        scored=scored,
        containers=tuple(flat.containers),
        hooks=(*workspace_hooks, *found.graph_hooks),
        warnings=tuple(report.warnings),
    )


def _route(
    nodes: list[PlanNode], flat: FlatGraph, scopes: Scopes, scored: frozenset[PlanNode]
) -> None:
    producers: dict[PlanNode, dict[str, set[int]]] = {}
    for position, (_, source_id, source_port, target_id, port, _) in enumerate(flat.edges):
        source, target = nodes[scopes.index[source_id]], nodes[scopes.index[target_id]]
        wire_type = target.ports.inputs.get(port) or ""
        arrival = CLAIMS_SCORE if target in scored else REPLACES
        if target.type == "iterOut" and port == "stop":
            arrival = STOPS_IF_TRUE
        elif wire_type.startswith("LIST[") and target.type != "iterIn":
            arrival = JOINS_LIST
            producers.setdefault(target, {}).setdefault(port, set()).add(source.index)
        source.routes.append((source_port, target, port, arrival, position))
    for node, by_port in producers.items():
        node.special, node.list_ports = True, tuple(by_port)
        node.fan_in = {port: frozenset(s) for port, s in by_port.items() if len(s) > 1}


def _called_nodes(flat: FlatGraph) -> set[str]:
    """Return the marked nodes that only an agent's calls reach, as the audit must assume."""
    marked = {
        node.id
        for node in flat.nodes
        if node.config.get(WHEN_CALLED) is True and node.type not in CODE_TYPES
    }
    if not marked or all(node.type != AGENT_TYPE for node in flat.nodes):
        return set()
    joined = {end for edge in flat.edges for end in (edge.source, edge.target)}
    return marked - joined - {grant.node_id for grant in flat.grants}


def _defer_until_read(nodes: list[PlanNode]) -> None:
    """Cut the triggers of each marked node that feeds nothing but optional inputs of agents."""
    marked = {node for node in nodes if node.config.get(WHEN_READ) is True}
    for node in marked:
        node.when_read = bool(node.routes) and all(
            target.type == AGENT_TYPE and port not in target.required
            for _, target, port, *_ in node.routes
        )
    if marked:
        for _, target, port, *_ in (route for node in nodes for route in node.routes):
            target.when_read = target.when_read and port == "trigger"
        for node in nodes:
            node.routes = [route for route in node.routes if not route[1].when_read]


def _loops(nodes: list[PlanNode], flat: FlatGraph, scopes: Scopes) -> dict[Scope, Loop]:
    loops = {}
    for scope in scopes.loops:
        budgets = (checks.loop_budget(flat.nodes[around.iter_in]) for around in scope.lineage())
        loop = loops[scope] = Loop(
            nodes[scope.iter_in],
            nodes[scope.iter_out],
            next(filter(None, budgets), None),
            frozenset(scope.members | scope.side_branches),
            tuple(nodes[index] for index in scope.latches),
        )
        for pivot in (loop.iter_in, loop.iter_out):
            pivot.loop, pivot.special = loop, True
    for scope, loop in loops.items():
        loop.parent = loops[scope.parent] if scope.parent else None
    return loops


def _grant(
    nodes: list[PlanNode], flat: FlatGraph, scopes: Scopes, loops: dict[Scope, Loop]
) -> None:
    users: dict[str, set[int]] = {container.id: set() for container in flat.containers}
    for grant in (g for g in flat.grants if g.node_id in scopes.index):
        node = nodes[scopes.index[grant.node_id]]
        seen_as = grant.authored_container_id
        actual = grant.container_id if grant.container_id in users else seen_as
        node.grants = {**(node.grants or {}), seen_as: actual}
        if actual in users:
            users[actual].add(node.index)
    if scopes.root is None:
        return
    # A container's own loop is the innermost that paces every looping node granted it.
    for container_id, indices in users.items():
        looping = {i for i in indices if any(i in loop.settles for loop in loops.values())}
        holders = [scope for scope, loop in loops.items() if looping and looping <= loop.settles]
        own = max(holders, key=lambda scope: len(scope.lineage()), default=scopes.root)
        loops[own].containers.append(container_id)
