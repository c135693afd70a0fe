"""An episode's score: the metrics that reach it, from which node, and whether they agree."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..graph.plan import PlanNode
from ..nodes.scoring import Metric

# The defaults for envs that declare nothing, by lower-case name. The best-known come first.
KNOWN = {
    metric.name: metric
    for metric in (
        Metric.rate("success", "Success"),
        *(Metric.rate(name, name.upper()) for name in ("sr", "osr", "spl")),
        Metric.rate("ndtw", "nDTW"),
        *(Metric.rate(name, name.upper()) for name in ("sdtw", "cls", "rgs", "rgspl")),
        Metric("return", better="higher", display_name="Return"),
        Metric("gp", better="higher", display_name="GP (m)"),
        Metric("ne", better="lower", display_name="NE (m)"),
        Metric("dtw", better="lower", display_name="DTW"),
        Metric("oracle_error", better="lower"),
        Metric("distance_to_goal", better="lower"),
        Metric("tl", display_name="TL (m)"),
        Metric("steps", display_name="Steps"),
    )
}
KNOWN_RATES = tuple(name for name, metric in KNOWN.items() if metric.is_rate)
TABLE = "metrics"
# Says what is wrong, about which node, under which code.
Complain = Callable[[PlanNode, str, str], None]


@dataclass(frozen=True)
class Claim:
    """A value that reached the score: a table of metrics, or one output under its name."""

    node: PlanNode
    name: str
    value: Any


@dataclass(frozen=True)
class Given:
    value: float
    node: PlanNode


class Tally:
    """Collects an episode's metrics, and refuses those that are no number or disagree."""

    def __init__(
        self, rates: Collection[str], fail: Complain, doubt: Complain, remark: Complain
    ) -> None:
        self.metrics: dict[str, Given] = {}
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
                self.metrics[name] = Given(metric.value if only_warn else agreeing[0], metric.node)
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
            self.metrics[name] = Given(value, node)

    def _refuse(self, node: PlanNode, name: str, fault: str) -> None:
        self._refused.add(name)
        self.metrics.pop(name, None)
        self._fail(node, fault, "BAD_METRIC")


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
