"""Expanding composites into one flat graph that remembers where each node was authored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .model import ContainerSpec, Graph
from .report import Report
from .storage import MAX_EDGES

_DEFAULT_PORT = {"graphIn": "input", "graphOut": "output"}


@dataclass(slots=True)
class FlatNode:
    id: str
    type: str
    label: str
    config: dict[str, Any]
    # The authored ids of the enclosing composites, outermost first, and then its own.
    path: tuple[str, ...]
    subgraph: Graph | None

    @property
    def place(self) -> str:
        """How messages name this node."""
        inside = f" (at {' > '.join(self.path)})" if len(self.path) > 1 else ""
        return f"node '{self.id}'{inside}"

    @property
    def port_name(self) -> str:
        """The name that a graphIn or graphOut has outside."""
        return str(self.config.get("portName") or _DEFAULT_PORT[self.type])


class FlatEdge(NamedTuple):
    id: str
    source: str
    source_port: str
    target: str
    target_port: str

    @property
    def place(self) -> str:
        ends = f"{self.source}.{self.source_port} -> {self.target}.{self.target_port}"
        return f"edge '{self.id}' ({ends})"


class FlatGrant(NamedTuple):
    id: str
    node_id: str
    container_id: str
    authored_container_id: str


@dataclass
class FlatGraph:
    nodes: list[FlatNode] = field(default_factory=list)
    edges: list[FlatEdge] = field(default_factory=list)
    containers: list[ContainerSpec] = field(default_factory=list)
    grants: list[FlatGrant] = field(default_factory=list)


def flatten(graph: Graph, report: Report) -> FlatGraph:
    """Expand outermost first. Faulty nodes and edges are reported and left out."""
    flat = FlatGraph()
    taken: set[str] = set()
    flat.nodes, flat.edges = _admit(graph, None, flat, taken, report)
    while any(node.subgraph is not None for node in flat.nodes):
        _expand_level(flat, taken, report)
    return flat


def _admit(
    graph: Graph, parent: FlatNode | None, flat: FlatGraph, taken: set[str], report: Report
) -> tuple[list[FlatNode], list[FlatEdge]]:
    """Return one graph's nodes and edges, prefixed. Its containers and grants go into `flat`."""
    prefix, path = (f"{parent.id}__", parent.path) if parent else ("", ())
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
        if node_id in taken:
            report.error(f"{node.place}: two nodes have this id. Rename one.", node_id)
        else:
            taken.add(node_id)
            nodes[spec.id] = node

    edges = []
    for wire in graph.edges:
        source, target = wire.source, wire.target
        output, port = wire.source_handle or "", wire.target_handle or ""
        edge = FlatEdge(prefix + wire.id, prefix + source, output, prefix + target, port)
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
    for node in flat.nodes:
        if node.subgraph is None:
            nodes.append(node)
            continue
        inner, inner_edges[node.id] = _admit(node.subgraph, node, flat, taken, report)
        boundaries[node.id] = [n for n in inner if n.type in _DEFAULT_PORT and n.subgraph is None]
        if not any(n.type == "iterIn" for n in inner):
            vanishing.update(n.id for n in boundaries[node.id])
        nodes += [n for n in inner if n.id not in vanishing]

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
    flat.nodes, flat.edges = nodes, _splice(ordered, vanishing, report)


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
    ordered: list[tuple[FlatEdge, bool]], vanishing: set[str], report: Report
) -> list[FlatEdge]:
    """Join the paths through vanishing boundary nodes, each in the place of its parent edge."""
    leaving: dict[str, list[int]] = defaultdict(list)
    for position, (edge, _) in enumerate(ordered):
        if edge.source in vanishing:
            leaving[edge.source].append(position)

    def paths() -> Iterator[tuple[int, ...]]:
        pending: list[tuple[int, ...]] = [
            (p,) for p, (edge, _) in enumerate(ordered) if edge.source not in vanishing
        ]
        while pending:
            path = pending.pop()
            yield path
            onward = leaving.get(ordered[path[-1]][0].target, ())
            pending += [(*path, position) for position in onward if position not in path]

    placed: list[tuple[int, tuple[int, ...], FlatEdge]] = []
    work = 0
    for path in paths():
        work += len(path)
        if work > 4 * MAX_EDGES or len(placed) > MAX_EDGES:
            report.error(f"Its composites expand to more than the limit of {MAX_EDGES:,} edges.")
            return []
        first, last = ordered[path[0]][0], ordered[path[-1]][0]
        if last.target not in vanishing:
            place = next((p for p in path if ordered[p][1]), path[0])
            edge_id = "+".join(ordered[p][0].id for p in path)
            edge = FlatEdge(edge_id, first.source, first.source_port, last.target, last.target_port)
            placed.append((place, path, edge))
    return [edge for *_, edge in sorted(placed)]
