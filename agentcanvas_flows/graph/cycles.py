"""Cycles that nothing can enter: each of their nodes waits for another of them."""

from __future__ import annotations

from .flatten import FlatEdge, FlatGraph
from .model import Graph
from .ports import Ports
from .report import Report
from .scopes import Scopes

_MAX_CYCLES = 5
_MAX_NAMED = 12


def check_cycles(
    graph: Graph, flat: FlatGraph, ports: dict[str, Ports], scopes: Scopes, report: Report
) -> None:
    """For a graph with no other fault. It is refused only if it provably cannot run."""
    incoming: dict[str, list[FlatEdge]] = {node.id: [] for node in flat.nodes}
    for edge in flat.edges:
        incoming[edge.target].append(edge)
    live = _can_fire(flat, ports, incoming)
    ids = [node.id for node in flat.nodes]
    needed = [
        ids[pivot]
        for loop in scopes.loops
        if loop is scopes.root or (loop.parent is None and len(flat.nodes[loop.iter_in].path) == 1)
        for pivot in (loop.iter_in, loop.iter_out)
    ]
    outputs = [node.id for node in flat.nodes if node.type == "graphOut" and len(node.path) == 1]
    if graph.eval_graph and not needed and live.isdisjoint(outputs):
        needed = outputs
    visited: set[str] = set()
    told = 0
    for start, is_fatal in (*((n, True) for n in needed), *((n, False) for n in ids)):
        if told < _MAX_CYCLES and (cycle := _cycle_behind(start, live, ports, incoming, visited)):
            told += 1
            effect = f"so '{start}' never fires" if is_fatal else "so they never fire"
            (report.error if is_fatal else report.warn)(
                f"Nothing can enter the cycle {_spelled(cycle)}: each of its nodes waits for the "
                f"one before, {effect}. Remove one of these wires, or feed the cycle from outside.",
                *dict.fromkeys(edge.source for edge in cycle),
            )


def _can_fire(
    flat: FlatGraph, ports: dict[str, Ports], incoming: dict[str, list[FlatEdge]]
) -> set[str]:
    """Those that could, if every node sent all its outputs."""
    types = {node.id: node.type for node in flat.nodes}
    outgoing: dict[str, list[FlatEdge]] = {name: [] for name in types}
    for edge in flat.edges:
        outgoing[edge.source].append(edge)
    filled: dict[str, set[str]] = {name: set() for name in types}
    pending = [n for n in types if not incoming[n] and types[n] not in ("iterIn", "iterOut")]
    live = set(pending)
    while pending:
        for edge in outgoing[pending.pop()]:
            target, held = edge.target, filled[edge.target]
            held.add(edge.target_port)
            stop_alone = types[target] == "iterOut" and held == {"stop"}
            if target not in live and held >= ports[target].required and not stop_alone:
                live.add(target)
                pending.append(target)
    return live


def _cycle_behind(
    node: str,
    live: set[str],
    ports: dict[str, Ports],
    incoming: dict[str, list[FlatEdge]],
    visited: set[str],
) -> list[FlatEdge]:
    """Follow what a dead node waits for, until the trail meets itself."""
    trail: list[FlatEdge] = []
    while node not in live and node not in visited:
        visited.add(node)
        fed = {edge.target_port for edge in incoming[node] if edge.source in live}
        missing = ports[node].required - fed
        waits = (e for e in incoming[node] if e.source not in live)
        edge = next((e for e in waits if not missing or e.target_port in missing), None)
        if edge is None:
            return []
        trail.append(edge)
        node = edge.source
    first = next((place for place, edge in enumerate(trail) if edge.target == node), len(trail))
    return trail[first:][::-1]


def _spelled(cycle: list[FlatEdge]) -> str:
    wires = [f"{e.source}.{e.source_port} -> {e.target}.{e.target_port}" for e in cycle]
    more = f", and {len(wires) - _MAX_NAMED:,} more" if len(wires) > _MAX_NAMED else ""
    return f"({', '.join(wires[:_MAX_NAMED])}{more})"
