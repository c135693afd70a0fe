"""An episode's score: the metrics that reach it, from which node, and whether they agree."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..graph.plan import Plan, PlanNode
from ..nodes.scoring import KNOWN_RATES
from .scheduler import Offers

TABLE = "metrics"
_PASSING_ON = ("iterIn", "iterOut", "graphIn", "graphOut")
# Says what is wrong, about which node, under which code.
Complain = Callable[[PlanNode, str, str], None]


@dataclass(frozen=True)
class Claim:
    """A value that reached the score: a table of metrics, or one output under its name."""

    node: PlanNode
    name: str
    value: Any


class Tally:
    """Collects an episode's metrics, and refuses those that are no number or disagree."""

    def __init__(
        self, rates: Collection[str], fail: Complain, doubt: Complain, remark: Complain
    ) -> None:
        self.metrics: dict[str, Claim] = {}
        self._rates = rates
        self._fail, self._doubt, self._remark = fail, doubt, remark
        self._refused: set[str] = set()

    def is_rate(self, name: str) -> bool:
        return name.lower() in KNOWN_RATES or name in self._rates

    def take(self, claims: Iterable[Claim]) -> None:
        """Add the claims, tables first: an output's text counts only if no table has its rate."""
        for claim in sorted(claims, key=lambda claim: claim.name != TABLE):
            if claim.name != TABLE:
                self._take_output(claim)
            elif (table := as_table(claim.value)) is not None:
                for name, value in table.items():
                    self._take_entry(claim.node, str(name), value)
            elif claim.value is not None:
                fault = (
                    f"Its metrics, {claim.value!r:.80}, are no dict of numbers and were left out."
                )
                self._doubt(claim.node, fault, "BAD_METRIC")

    def check_against(self, tables: Mapping[str, Mapping[str, Any]], only_warn: bool) -> None:
        """Refuse each metric that is not what the env gave. The keys say who gave each table."""
        for name, metric in list(self.metrics.items()):
            numbers = {giver: single_number(table.get(name)) for giver, table in tables.items()}
            given = {giver: number for giver, number in numbers.items() if number is not None}
            if agreeing := [number for number in given.values() if _agree(number, metric.value)]:
                value = metric.value if only_warn else agreeing[0]
                self.metrics[name] = Claim(metric.node, name, value)
            elif given:
                giver, theirs = given.popitem()
                fault = (
                    f"it gave {metric.value:g} for the metric '{name}', where {giver} gave "
                    f"{theirs:g}. Give the graph's own metric another name."
                )
                if only_warn:
                    self._doubt(metric.node, fault, "REPLACED_METRIC")
                else:
                    self._refuse(metric.node, name, fault)

    def _take_output(self, claim: Claim) -> None:
        name, value = claim.name, claim.value
        if not isinstance(value, list | tuple) and (number := single_number(value)) is not None:
            self._add(claim.node, name, number)
        elif self.is_rate(name) and name not in self.metrics:
            self._take_entry(claim.node, name, value)

    def _take_entry(self, node: PlanNode, name: str, value: Any) -> None:
        number = single_number(value)
        if number is None and isinstance(value, str) and self.is_rate(name):
            with suppress(ValueError, RecursionError):
                number = single_number(json.loads(value.lower()))
        if number is not None:
            self._add(node, name, number)
        elif self.is_rate(name):
            self._refuse(node, name, f"the rate '{name}' is {value!r:.60}, not a single number.")
        else:
            fault = f"Its metric '{name}' is {_kind_of(value)}, not a single number"
            self._remark(node, f"{fault}, and was left out.", "BAD_METRIC")

    def _add(self, node: PlanNode, name: str, value: float) -> None:
        known = self.metrics.get(name)
        if not math.isfinite(value):
            self._refuse(node, name, f"the metric '{name}' is NaN or infinite.")
        elif known is not None and not _agree(known.value, value):
            self._refuse(
                node,
                name,
                f"it gave {value:g} for the metric '{name}', and node '{known.node.id}' "
                f"({known.node.type}) gave {known.value:g}. Let only one of them reach the score.",
            )
        elif known is None and name not in self._refused:
            self.metrics[name] = Claim(node, name, value)

    def _refuse(self, node: PlanNode, name: str, fault: str) -> None:
        self._refused.add(name)
        self.metrics.pop(name, None)
        self._fail(node, fault, "BAD_METRIC")


def claims_of_outputs(
    plan: Plan,
    received: dict[PlanNode, Any],
    offers: Offers,
    fired_at: list[int],
    is_rate: Callable[[str], bool],
) -> Iterator[Claim]:
    """Yield what reached the score. A graphOut keeps one value, but each wire has its say."""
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
    """Return the node that made a value, behind the pivots and boundaries that passed it on."""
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


def as_table(value: Any) -> dict[Any, Any] | None:
    """Return a copy of a dict of metrics, or of its JSON text; None for anything else."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return dict(value) if isinstance(value, Mapping) else None


def single_number(value: Any) -> float | None:
    """Return the value as a float if it is a number, or an array, tensor or list of just one."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if not isinstance(value, numbers.Number):
        return None
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        return None


def _agree(a: float, b: float) -> bool:
    """Say whether they are equal, but for float32 or for rounding for display."""
    rounded = any(round(a, places) == b or round(b, places) == a for places in range(3, 7))
    return rounded or math.isclose(a, b, rel_tol=1e-6)


def _kind_of(value: Any) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"
