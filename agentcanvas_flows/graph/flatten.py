"""Expanding composites into one flat graph that remembers where each node was authored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

from .model import ContainerSpec, Graph
from .report import Report
from .storage import MAX_EDGES

_DEFAULT_PORT = {"graphIn": "input", "graphOut": "output"}
# Edges that follow each other through boundary nodes, by their positions in a list.
_Path = tuple[int, ...]


@dataclass(slots=True)
class FlatNode:
    id: str
    type: str
    label: str
    config: dict[str, Any]
    # The authored ids of the enclosing composites, outermost first, and then its own.
    path: tuple[str, ...]
    subgraph: Graph | None
    # The flattened ids of the enclosing composites but for groups, which change nothing in a run.
    level: tuple[str, ...] = ()
    is_group: bool = False
    run_order: int | None = None

    @property
    def place(self) -> str:
        """How messages name this node."""
        inside = f" (at {' > '.join(self.path)})" if len(self.path) > 1 else ""
        return f"node '{self.id}'{inside}"

    @property
    def port_name(self) -> str:
        """The name that a graphIn or graphOut has outside."""
        return port_name(self.type, self.config)


def port_name(node_type: str, config: dict[str, Any]) -> str:
    """Return the name that a graphIn or graphOut with this config has outside."""
    return str(config.get("portName") or _DEFAULT_PORT[node_type])


class FlatEdge(NamedTuple):
    id: str
    source: str
    source_port: str
    target: str
    target_port: str
    run_order: int | None = None

    @property
    def place(self) -> str:
        ends = f"{self.source}.{self.source_port} -> {self.target}.{self.target_port}"
        return f"edge '{self.id}' ({ends})"


class FlatGrant(NamedTuple):
    id: str
    node_id: str
    container_id: str
    authored_container_id: str


class OpenInput(NamedTuple):
    """An input of a composite that no wire feeds."""

    composite: FlatNode
    name: str
    # False where the graphIn is a node of the run, as beside a loop.
    vanishes: bool


@dataclass
class FlatGraph:
    nodes: list[FlatNode] = field(default_factory=list)
    edges: list[FlatEdge] = field(default_factory=list)
    containers: list[ContainerSpec] = field(default_factory=list)
    grants: list[FlatGrant] = field(default_factory=list)
    # By the id of the graphIn, and the edges that left those of them that vanished.
    open_inputs: dict[str, OpenInput] = field(default_factory=dict)
    dangling: list[FlatEdge] = field(default_factory=list)


def flatten(graph: Graph, report: Report) -> FlatGraph:
    """Expand outermost first. Faulty nodes and edges are reported and left out."""
    flat = FlatGraph()
    taken: set[str] = set()
    flat.nodes, flat.edges = _admit_with_groups(graph, None, flat, taken, report)
    while any(node.subgraph is not None for node in flat.nodes):
        _expand_level(flat, taken, report)
    if gone := {node_id for node_id, port in flat.open_inputs.items() if port.vanishes}:
        flat.dangling = [edge for edge in flat.edges if edge.source in gone]
        flat.edges = [edge for edge in flat.edges if edge.source not in gone]
        flat.nodes = [node for node in flat.nodes if node.id not in gone]
    return flat


def run_orders(stated: Sequence[int | None]) -> list[int]:
    """Return the stated places, with later ones for the items that state none."""
    last = max((place for place in stated if place is not None), default=0)
    later = count(last + 1)
    return [next(later) if place is None else place for place in stated]


def _admit_with_groups(
    graph: Graph, parent: FlatNode | None, flat: FlatGraph, taken: set[str], report: Report
) -> tuple[list[FlatNode], list[FlatEdge]]:
    """Return one graph's nodes and edges as they were before any of them were grouped."""
    nodes, edges = _admit(graph, parent, flat, taken, report)
    ordered = any(edge.run_order is not None for edge in edges)
    if not ordered and not any(node.is_group or node.run_order is not None for node in nodes):
        return nodes, edges
    boundaries: dict[str, list[FlatNode]] = {}
    groups = [node for node in nodes if node.is_group]
    for group in groups:
        inner, inner_edges = _admit(group.subgraph or Graph(), group, flat, taken, report)
        boundaries[group.id] = [node for node in inner if _is_boundary(node)]
        groups += [node for node in inner if node.is_group]
        nodes += inner
        edges += inner_edges

    places = run_orders([edge.run_order for edge in edges])
    edges = [
        attached._replace(run_order=place)
        for edge, place in zip(edges, places, strict=True)
        for attached in _attach(edge, boundaries, report)
    ]
    vanishing = {node.id for listed in boundaries.values() for node in listed}
    vanishing -= _note_open_inputs(groups, boundaries, edges, vanishing, flat)

    def latest_first(path: _Path) -> list[int]:
        return sorted((edges[position].run_order or 0 for position in path), reverse=True)

    places = run_orders([node.run_order for node in nodes])
    nodes = [node for _, node in sorted(zip(places, nodes, strict=True), key=itemgetter(0))]
    kept = [node for node in nodes if not node.is_group and node.id not in vanishing]
    return kept, _splice(edges, vanishing, latest_first, report)


def _is_boundary(node: FlatNode) -> bool:
    return node.type in _DEFAULT_PORT and node.subgraph is None


def _note_open_inputs(
    composites: list[FlatNode],
    boundaries: dict[str, list[FlatNode]],
    edges: list[FlatEdge],
    vanishing: set[str],
    flat: FlatGraph,
) -> set[str]:
    """Return the graphIns that nothing feeds. They stay until all that they feed is known."""
    fed = {edge.target for edge in edges}
    found = {
        node.id: OpenInput(composite, node.port_name, node.id in vanishing)
        for composite in composites
        for node in boundaries[composite.id]
        if node.type == "graphIn" and node.id not in fed
    }
    flat.open_inputs |= found
    return set(found)


def _admit(
    graph: Graph, parent: FlatNode | None, flat: FlatGraph, taken: set[str], report: Report
) -> tuple[list[FlatNode], list[FlatEdge]]:
    """Return one graph's nodes and edges, prefixed. Its containers and grants go into `flat`."""
    prefix, path = (f"{parent.id}__", parent.path) if parent else ("", ())
    level = () if parent is None else parent.level + (parent.id,) * (not parent.is_group)
    nodes: dict[str, FlatNode] = {}
    drawings = set()
    for spec in graph.nodes:
        subgraph = spec.subgraph if spec.subgraph is not None and spec.is_composite else None
        if spec.type == "stateContainer" and subgraph is None:
            drawings.add(spec.id)
            continue
        config = _inner_config(spec.config, parent) if parent else spec.config
        node_id = prefix + spec.id
        node = FlatNode(node_id, spec.type, spec.label or "", config, (*path, spec.id), subgraph)
        node.level, node.run_order = level, spec.run_order
        node.is_group = spec.is_group and subgraph is not None
        if node_id in taken:
            report.error(f"{node.place}: two nodes have this id. Rename one.", node_id)
        else:
            taken.add(node_id)
            nodes[spec.id] = node

    edges = []
    for wire in graph.edges:
        source, target = wire.source, wire.target
        output, port = wire.source_handle or "", wire.target_handle or ""
        edge = FlatEdge(
            prefix + wire.id, prefix + source, output, prefix + target, port, wire.run_order
        )
        if source in nodes and target in nodes:
            edges.append(edge)
        elif source not in drawings and target not in drawings:
            absent = target if source in nodes else source
            hint = report.hint(absent, nodes)
            message = f"{edge.place}: there is no node '{absent}'.{hint}"
            report.error(message, edge.source, edge.target)

    flat.containers += [c.model_copy(update={"id": prefix + c.id}) for c in graph.containers]
    flat.grants += [
        FlatGrant(prefix + g.id, prefix + g.node_id, prefix + g.container_id, g.container_id)
        for g in graph.access_grants
    ]
    return list(nodes.values()), edges


def _inner_config(config: dict[str, Any], parent: FlatNode) -> dict[str, Any]:
    config = dict(config)
    if config.get("pairedWith") and isinstance(config["pairedWith"], str):
        config["pairedWith"] = f"{parent.id}__{config['pairedWith']}"
    # A composite never fires, so its hooks apply to the nodes inside it.
    inherited, own = parent.config.get("hooks"), config.get("hooks") or []
    if inherited:
        lists = isinstance(inherited, list) and isinstance(own, list)
        config["hooks"] = inherited + own if lists else own or inherited
    return config


def _expand_level(flat: FlatGraph, taken: set[str], report: Report) -> None:
    nodes: list[FlatNode] = []
    inner_edges: dict[str, list[FlatEdge]] = {}
    boundaries: dict[str, list[FlatNode]] = {}
    vanishing: set[str] = set()
    composites = [node for node in flat.nodes if node.subgraph is not None]
    for node in flat.nodes:
        if node.subgraph is None:
            nodes.append(node)
            continue
        inner, inner_edges[node.id] = _admit_with_groups(node.subgraph, node, flat, taken, report)
        boundaries[node.id] = [n for n in inner if _is_boundary(n) and n.id not in flat.open_inputs]
        if not any(n.type == "iterIn" for n in inner):
            vanishing.update(n.id for n in boundaries[node.id])
        nodes += inner

    # Untouched edges come first; then, composite by composite, spliced edges and inner ones.
    groups: dict[str, list[FlatEdge]] = {owner: [] for owner in ("", *boundaries)}
    for edge in flat.edges:
        owner = next((end for end in (edge.target, edge.source) if end in boundaries), "")
        groups[owner] += _attach(edge, boundaries, report) if owner else [edge]
    ordered = [
        (edge, from_parent)
        for owner, attached in groups.items()
        for edges, from_parent in ((attached, True), (inner_edges.get(owner, []), False))
        for edge in edges
    ]
    edges = [edge for edge, _ in ordered]
    vanishing -= _note_open_inputs(composites, boundaries, edges, vanishing, flat)

    def of_parent_edge(path: _Path) -> list[int]:
        return [next((position for position in path if ordered[position][1]), path[0])]

    flat.nodes = [node for node in nodes if node.id not in vanishing]
    flat.edges = _splice(edges, vanishing, of_parent_edge, report)


def _attach(
    edge: FlatEdge, boundaries: dict[str, list[FlatNode]], report: Report
) -> list[FlatEdge]:
    """Return the edge, with each end at a composite moved to that port's boundary nodes."""

    def ends(node_id: str, port: str, kind: str) -> list[tuple[str, str]]:
        if node_id not in boundaries:
            return [(node_id, port)]
        name = port or _DEFAULT_PORT[kind]
        candidates = [n for n in boundaries[node_id] if n.type == kind]
        found = [(n.id, "value") for n in candidates if n.port_name == name]
        if not found:
            hint = report.hint(name, {n.port_name for n in candidates})
            missing = f"composite '{node_id}' has no {_DEFAULT_PORT[kind]} '{name}'"
            report.error(f"{edge.place}: {missing}.{hint}", node_id)
        return found

    sources = ends(edge.source, edge.source_port, "graphOut")
    targets = ends(edge.target, edge.target_port, "graphIn")
    return [FlatEdge(edge.id, *source, *target) for source in sources for target in targets]


def _splice(
    edges: list[FlatEdge], vanishing: set[str], place: Callable[[_Path], list[int]], report: Report
) -> list[FlatEdge]:
    """Join the paths through vanishing boundary nodes, and sort them by their `place`."""
    leaving: dict[str, list[int]] = defaultdict(list)
    for position, edge in enumerate(edges):
        if edge.source in vanishing:
            leaving[edge.source].append(position)

    def paths() -> Iterator[_Path]:
        pending: list[_Path] = [(p,) for p, e in enumerate(edges) if e.source not in vanishing]
        while pending:
            path = pending.pop()
            yield path
            onward = leaving.get(edges[path[-1]].target, ())
            pending += [(*path, position) for position in onward if position not in path]

    placed: list[tuple[list[int], _Path, FlatEdge]] = []
    work = 0
    for path in paths():
        work += len(path)
        if work > 4 * MAX_EDGES or len(placed) > MAX_EDGES:
            report.error(f"Its composites expand to more than the limit of {MAX_EDGES:,} edges.")
            return []
        first, last = edges[path[0]], edges[path[-1]]
        if last.target not in vanishing:
            edge_id = "+".join(edges[position].id for position in path)
            edge = FlatEdge(edge_id, first.source, first.source_port, last.target, last.target_port)
            placed.append((place(path), path, edge))
    return [edge for *_, edge in sorted(placed)]
