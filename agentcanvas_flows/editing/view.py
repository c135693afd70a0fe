"""One level of a draft as the canvas shows it."""

from __future__ import annotations

import json
from itertools import product
from typing import Any

from pydantic import BaseModel

from ..audit import Audit
from ..errors import InputError
from ..graph.checks import LIFETIMES, REDUCERS
from ..graph.model import ContainerSpec, Graph
from ..graph.plan import plan_of
from ..graph.report import Privilege
from ..graph.wire_types import WIRE_TYPES, mismatch
from ..nodes.catalog import Catalog
from .cards import CONTAINER_HEIGHT, CONTAINER_WIDTH, Card, cards_of
from .draft import Draft
from .level import Level, Wire, find_node, holders_of, read_level
from .looks import wire_colour
from .placing import container_position, floor_of, stated_position
from .raw import End, Inside, Json, Position, level_in, prefix_of, wire_key

MAX_NODES, MAX_WIRES = 1000, 4000
_MAX_FAULTS = 200


class ShownWire(BaseModel):
    key: str
    source: End
    target: End
    colour: str
    faulty: bool
    privileged: bool


class ShownState(BaseModel):
    name: str
    type: str
    value_type: str
    lifetime: str
    reset_on: str
    config: str


class ShownContainer(BaseModel):
    id: str
    label: str
    # False for one that a grant names and a nodeset owns.
    declared: bool
    position: Position
    width: int = CONTAINER_WIDTH
    height: int = CONTAINER_HEIGHT
    states: list[ShownState]
    granted: list[str]


class Fault(BaseModel):
    # "error", "warning" or "privileged".
    severity: str
    message: str
    # Those of this level that it is about, or that hold one that it is about.
    nodes: list[str]


class GraphSettings(BaseModel):
    name: str
    description: str
    step_budget: int
    eval_graph: bool
    split: str


class LevelView(BaseModel):
    inside: Inside
    settings: GraphSettings
    cards: list[Card]
    positions: dict[str, Position]
    # In the order in which a LIST input gets their values.
    wires: list[ShownWire]
    # Wires to a node that is not there, by key.
    loose_wires: dict[str, str]
    containers: list[ShownContainer]
    faults: list[Fault]
    # For each type of output here, the types of input that it cannot feed, and why.
    mismatches: dict[str, dict[str, str]]
    choices: dict[str, tuple[str, ...]] = {
        "type": REDUCERS,
        "lifetime": LIFETIMES,
        "wire_type": (*WIRE_TYPES, *(f"LIST[{name}]" for name in WIRE_TYPES)),
    }


def check_fits(level: Json) -> None:
    if len(level.get("nodes", ())) > MAX_NODES or len(level.get("edges", ())) > MAX_WIRES:
        raise InputError(
            f"The canvas shows up to {MAX_NODES:,} nodes and {MAX_WIRES:,} wires of one level. "
            "Put some of this graph's into composites."
        )


def view_of(draft: Draft, catalog: Catalog, inside: Inside = ()) -> LevelView:
    check_fits(level_in(draft.data, inside))
    level = read_level(draft.graph, catalog, inside)
    graph = level.graph
    cards = cards_of(level)
    positions = draft.positions.of_nodes(level, cards, inside)
    privileged = _privileged(draft.graph, level, catalog)
    ways = [(way, _nodes_on(way, draft.graph, inside)) for way in privileged]
    given = {port.wire_type for card in cards.values() for port in card.outputs}
    wanted = {port.wire_type for card in cards.values() for port in card.inputs}
    return LevelView(
        inside=inside,
        settings=GraphSettings(
            name=graph.name,
            description=graph.description or "",
            step_budget=graph.budget,
            eval_graph=graph.eval_graph,
            split=graph.eval_defaults.split or "",
        ),
        cards=list(cards.values()),
        positions=positions,
        wires=_wires(level, ways, inside),
        loose_wires=_loose_wires(graph),
        containers=_containers(level, floor_of(positions, cards)),
        faults=_faults(level, ways),
        mismatches={
            output: {port: why for port in wanted if port and (why := mismatch(output, port))}
            for output in given
            if output
        },
    )


def _privileged(whole: Graph, level: Level, catalog: Catalog) -> list[Privilege]:
    """Return the graph's privileges, even with wires missing, if all ports and loops are known."""
    found = level.analysis
    known = found.scopes.sound and all(node.id in found.ports for node in found.flat.nodes)
    if not known or not catalog.used_by({node.type for node in found.flat.nodes}):
        return []
    return Audit(plan_of(whole, found), catalog).of_graph()


def _nodes_on(way: Privilege, whole: Graph, inside: Inside) -> list[str]:
    paths = (
        find_node(whole, step.rpartition(".")[0]) or find_node(whole, step) for step in way.path
    )
    return holders_of(paths, inside)


def _wires(
    level: Level, ways: list[tuple[Privilege, list[str]]], inside: Inside
) -> list[ShownWire]:
    prefix = prefix_of(inside)

    def passes(end: End, way: Privilege, nodes: list[str]) -> bool:
        closed = level.blocks[end[0]].node.is_composite
        return end[0] in nodes if closed else prefix + ".".join(end) in way.path

    wires = {}
    for wire in _in_run_order(level, prefix):
        ends = wire.source, wire.target
        key = wire_key(level.graph.edges[wire.position].id, *ends)
        wires[key] = ShownWire(
            key=key,
            source=wire.source,
            target=wire.target,
            colour=wire_colour(wire.wire_type),
            faulty=wire.faulty,
            privileged=any(all(passes(end, *way) for end in ends) for way in ways),
        )
    return list(wires.values())


def _in_run_order(level: Level, prefix: str) -> list[Wire]:
    """Return the wires in the order of the flattened edges, which composites make differ."""
    edges = level.analysis.flat.edges
    # An edge through a composite's port joins its wires' ids, and has only some of their ends.
    places: dict[tuple[str, End | None, End | None], int] = {}
    for number, edge in enumerate(edges):
        source, target = (edge.source, edge.source_port), (edge.target, edge.target_port)
        for key in product({edge.id, *edge.id.split("+")}, (source, None), (target, None)):
            places.setdefault(key, number)

    def place(wire: Wire) -> int:
        source, target = ((prefix + node, port) for node, port in (wire.source, wire.target))
        edge_id = prefix + level.graph.edges[wire.position].id
        keys = product([edge_id], (source, None), (target, None))
        return next((places[key] for key in keys if key in places), len(edges))

    return sorted(level.wires, key=place)


def _loose_wires(graph: Graph) -> dict[str, str]:
    ids, found = {node.id for node in graph.nodes}, {}
    for edge in (edge for edge in graph.edges if not {edge.source, edge.target} <= ids):
        ends = (edge.source, edge.source_handle or ""), (edge.target, edge.target_handle or "")
        found[wire_key(edge.id, *ends)] = " → ".join(".".join(end) for end in ends)
    return found


def _containers(level: Level, floor: Position) -> list[ShownContainer]:
    grants = [grant for grant in level.graph.access_grants if grant.node_id in level.blocks]
    declared = {spec.id: spec for spec in reversed(level.graph.containers)}
    ids = dict.fromkeys([*reversed(declared), *(grant.container_id for grant in grants)])
    specs = [declared.get(each) or ContainerSpec(id=each) for each in ids]
    positions = [stated_position(spec.position) for spec in specs]
    return [
        ShownContainer(
            id=spec.id,
            label=spec.label or "",
            declared=spec.id in declared,
            position=own if own and positions.count(own) == 1 else container_position(n, floor),
            states=[_state(name, **dict(state)) for name, state in spec.states.items()],
            granted=list(dict.fromkeys(g.node_id for g in grants if g.container_id == spec.id)),
        )
        for n, (spec, own) in enumerate(zip(specs, positions, strict=True))
    ]


def _state(name: str, /, **state: Any) -> ShownState:
    texts = {"reset_on": ", ".join(state["reset_on"]), "config": json.dumps(state["config"])}
    return ShownState.model_validate(state | texts | {"name": name})


def _faults(level: Level, ways: list[tuple[Privilege, list[str]]]) -> list[Fault]:
    about: dict[object, list[str]] = {}
    for node_id, block in level.blocks.items():
        for finding in block.faults:
            about.setdefault(finding, []).append(node_id)
    findings = sorted(level.analysis.report.findings, key=lambda finding: finding.severity)
    faults = [Fault(severity="privileged", message=str(way), nodes=nodes) for way, nodes in ways]
    return faults + [
        Fault(severity=finding.severity, message=finding.message, nodes=about.get(finding, []))
        for finding in findings[:_MAX_FAULTS]
    ]
