"""One level of a graph as it was authored: its nodes' ports and faults, its wires and its loops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from ..graph.flatten import port_name
from ..graph.model import Graph, NodeDef, SeenPorts
from ..graph.plan import CODE_TYPES, Analysis, analyse
from ..graph.ports import NodeTypes, Ports
from ..graph.report import Finding
from ..graph.wire_types import mismatch
from ..nodes.declarations import PORTS_MODES, NodeUIConfig
from .raw import End, Inside


@dataclass
class Block:
    """A node. A port's type is None where it is known only from a wire."""

    node: NodeDef
    inputs: dict[str, str | None]
    outputs: dict[str, str | None]
    required: frozenset[str]
    # False when its type is unknown, so that its wires, past and present, tell of its ports.
    declared: bool
    node_class: Any = None
    faults: list[Finding] = field(default_factory=list)
    # The iterIns of the loops around it, outermost first.
    loops: tuple[str, ...] = ()
    # The inputs that a wire of this level feeds.
    fed: set[str] = field(default_factory=set)

    @property
    def ui(self) -> NodeUIConfig:
        if self.node.type in CODE_TYPES and self.declared:
            return self.node_class._resolve_ui(self.node.config)
        ui = getattr(self.node_class, "ui_config", None)
        return ui if isinstance(ui, NodeUIConfig) else NodeUIConfig()

    @property
    def ports_mode(self) -> str:
        """The mode by which its config gives ports, or an empty text."""
        mode = getattr(self.node_class, "ports_mode", "")
        return mode if mode in PORTS_MODES else ""

    @property
    def wirable_inputs(self) -> list[tuple[str, str | None]]:
        """Its inputs, but for an iterIn's unwired carried values, which the loop fills."""
        carried = self.node.type == "iterIn"
        return [
            (port, wire_type)
            for port, wire_type in self.inputs.items()
            if port in self.fed or not (carried and port.startswith("iterout_"))
        ]

    @property
    def input_list(self) -> str | None:
        """The key of its config that lists inputs, if a wire may add one."""
        if self.node.type == "iterIn":
            return "initPorts"
        listed = any(
            (f.name, f.field_type) == ("ports", "port_list") for f in self.ui.config_fields
        )
        return "ports" if self.ports_mode != "source" and (self.ports_mode or listed) else None


@dataclass(frozen=True)
class Wire:
    position: int
    source: End
    target: End
    wire_type: str | None
    faulty: bool


@dataclass
class Level:
    graph: Graph
    blocks: dict[str, Block]
    wires: list[Wire]
    # That of the whole graph.
    analysis: Analysis

    def block(self, node_id: str) -> Block:
        if node_id not in self.blocks:
            raise InputError(f"There is no node '{node_id}'.")
        return self.blocks[node_id]


def find_node(graph: Graph, flat_id: str) -> Inside:
    """Return the authored ids that lead to the node of this flattened id, if any."""
    if any(node.id == flat_id for node in graph.nodes):
        return (flat_id,)
    for node in graph.nodes:
        inner = flat_id.removeprefix(f"{node.id}__")
        if node.subgraph and inner != flat_id and (rest := find_node(node.subgraph, inner)):
            return (node.id, *rest)
    return ()


def holders_of(paths: Iterable[Inside], inside: Inside) -> list[str]:
    """Return the nodes of this level that these paths end at or pass through, each once."""
    depth = len(inside)
    return list(dict.fromkeys(p[depth] for p in paths if p[depth:] and p[:depth] == inside))


def read_level(whole: Graph, types: NodeTypes, inside: Inside = ()) -> Level:
    graph = whole
    for node_id in inside:
        graph = next(node for node in graph.nodes if node.id == node_id).subgraph or Graph()
    closed = [
        NodeDef(id=node.id, type="compositeNode") if node.is_composite else node
        for node in graph.nodes
    ]
    own = analyse(graph.model_copy(update={"nodes": closed}), types)
    blocks: dict[str, Block] = {}
    for node in graph.nodes:
        if node.id in own.scopes.index and node.id not in blocks:
            known = composite_ports(node) if node.is_composite else own.ports.get(node.id)
            ports = known or _seen_ports(node)
            sides = dict(ports.inputs), dict(ports.outputs)
            node_class = None if node.is_composite else types.node_class(node.type)
            blocks[node.id] = Block(node, *sides, ports.required, known is not None, node_class)
    _place_in_loops(blocks, own)
    is_flat = not inside and not any(node.is_composite for node in graph.nodes)
    analysis = own if is_flat else analyse(whole, types)
    for finding in analysis.report.findings:
        here = holders_of((find_node(whole, flat_id) for flat_id in finding.node_ids), inside)
        for node_id in blocks.keys() & here:
            blocks[node_id].faults.append(finding)
    return Level(graph, blocks, _wires(graph, blocks), analysis)


def _seen_ports(node: NodeDef) -> Ports:
    seen = node.seen_ports or SeenPorts()
    return Ports(dict.fromkeys(seen.inputs), dict.fromkeys(seen.outputs))


def composite_ports(composite: NodeDef) -> Ports:
    sides: dict[str, dict[str, str | None]] = {"graphIn": {}, "graphOut": {}}
    for node in composite.subgraph.nodes if composite.subgraph else ():
        if node.type in sides:
            name = port_name(node.type, node.config)
            sides[node.type][name] = str(node.config.get("wireType") or "ANY")
    return Ports(sides["graphIn"], sides["graphOut"])


def _place_in_loops(blocks: dict[str, Block], found: Analysis) -> None:
    ids = [node.id for node in found.flat.nodes]
    loops = found.scopes.loops if found.scopes.sound else []
    for loop in sorted(loops, key=lambda loop: len(loop.lineage())):
        lineage = tuple(ids[around.iter_in] for around in reversed(loop.lineage()))
        for position in loop.members | (loop.side_branches - found.scopes.band):
            blocks[ids[position]].loops = lineage


def _wires(graph: Graph, blocks: dict[str, Block]) -> list[Wire]:
    wires = []
    for position, edge in enumerate(graph.edges):
        if edge.source in blocks and edge.target in blocks:
            source, target = edge.source_handle or "", edge.target_handle or ""
            given = blocks[edge.source].outputs.setdefault(source, None)
            wanted = blocks[edge.target].inputs.setdefault(target, None)
            blocks[edge.target].fed.add(target)
            shown = given if given not in (None, "ANY") else wanted or given
            ends = (edge.source, source), (edge.target, target)
            wires.append(Wire(position, *ends, shown, bool(mismatch(given, wanted))))
    return wires
