"""Everything that reached an episode's score, each with the node that made it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..graph.plan import Plan, PlanNode
from .metrics import TABLE, Claim
from .scheduler import Offers

_PASSING_ON = ("iterIn", "iterOut", "graphIn", "graphOut")


def claims_of_outputs(
    plan: Plan,
    received: dict[PlanNode, Any],
    offers: Offers,
    fired_at: list[int],
    is_rate: Callable[[str], bool],
) -> Iterator[Claim]:
    """A graphOut keeps only one value, but every wire into a score has its say."""
    for output in (node for node in received if node in plan.scored):
        name, value = plan.outputs[output], received[output]
        wires = [(s, handle, sent) for (to, s, handle), sent in offers.items() if to is output]
        kept = next(
            (wire for wire in wires[::-1] if wire[2] is value), wires[-1] if wires else None
        )
        yield Claim(_maker(plan, *kept[:2], fired_at) if kept else output, name, value)
        for wire in wires if name == TABLE or is_rate(name) else ():
            if wire is not kept:
                yield Claim(_maker(plan, *wire[:2], fired_at), name, wire[2])


def _maker(plan: Plan, node: PlanNode, handle: str, fired_at: list[int]) -> PlanNode:
    """Back through pivots and boundaries, which only pass a value on."""
    seen = set()
    while node.type in _PASSING_ON and (node, handle) not in seen:
        seen.add((node, handle))
        port = handle.removeprefix("final_") if node.type == "iterOut" else handle
        feeders = [
            (source, out)
            for source in (plan.nodes[index] for index in plan.predecessors[node.index])
            for out, target, into, *_ in source.routes
            if target is node and into == port
        ]
        if not feeders:
            break
        node, handle = max(feeders, key=lambda feeder: fired_at[feeder[0].index])
    return node
