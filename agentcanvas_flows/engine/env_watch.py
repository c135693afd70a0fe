"""Watching how a graph drives its env: steps after the end, two in one turn, and its score."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..graph.plan import Loop, Plan, PlanNode
from ..graph.scopes import reach
from ..nodes.verbs import ENDINGS, is_step, verb_of
from .metrics import Complain, as_table

Tap = Callable[[dict[str, Any]], None]


class EnvWatch:
    """It hears only of the nodes that it taps, so the others cost nothing."""

    def __init__(self, plan: Plan, counts: list[int], doubt: Complain) -> None:
        self._plan, self._counts, self._doubt = plan, counts, doubt
        # The step node that said the episode is over, and by which outputs.
        self.ended: tuple[PlanNode, list[str]] | None = None
        # The latest metrics of the env's evaluate node.
        self.score: tuple[PlanNode, dict[str, Any]] | None = None
        # How often each node had fired when the loop's present iteration began.
        self._before: dict[Loop, list[int]] = {}
        self._told: set[tuple[int, str]] = set()

    def taps_for(self, node: PlanNode, is_child: bool = False) -> list[tuple[PlanNode, Tap]]:
        """For a node of the env: whose results to hear, and with what."""
        if not is_step(node.type, node.ports.inputs, node.ports.outputs):
            hear = {"reset": self._reset, "evaluate": self._scored}.get(verb_of(node.type))
            return [(node, partial(hear, node))] if hear else []
        around = [loop for loop in self._plan.loops if node.index in loop.settles]
        # A fire list, or a cycle without pivots, steps several times on purpose.
        if is_child or node.on_cycle or not around:
            return [(node, partial(self._stepped, node, None))]
        loop = min(around, key=lambda loop: len(loop.settles))
        return [
            (loop.iter_in, partial(self._began, loop)),
            (node, partial(self._stepped, node, loop)),
        ]

    def _began(self, loop: Loop, result: dict[str, Any]) -> None:
        self._before[loop] = self._counts.copy()

    def _reset(self, node: PlanNode, result: dict[str, Any]) -> None:
        self.ended = None

    def _scored(self, node: PlanNode, result: dict[str, Any]) -> None:
        if table := as_table(result.get("metrics")):
            self.score = node, table

    def _stepped(self, node: PlanNode, loop: Loop | None, result: dict[str, Any]) -> None:
        if loop in self._before and self._counts[node.index] - self._before[loop][node.index] > 1:
            self._tell(node, "STEPPED_TWICE", partial(self._twice, node, self._before[loop]))
        if self.ended is not None:
            self._tell(node, "STEPPED_AFTER_END", partial(self._after_end, *self.ended))
        elif ports := [port for port in ENDINGS if port in result and _is_true(result[port])]:
            self.ended = node, ports

    def _tell(self, node: PlanNode, code: str, word: Callable[[], str]) -> None:
        if (node.index, code) not in self._told:
            self._told.add((node.index, code))
            self._doubt(node, word(), code)

    def _after_end(self, ender: PlanNode, ports: list[str]) -> str:
        stopping = {
            handle
            for handle, target, port, *_ in ender.routes
            if target.type == "iterOut" and port == "stop"
        }
        said = f"It stepped the env after the episode had ended: '{ender.id}' gave '{ports[0]}'"
        if stopping.intersection(ports):
            return f"{said}, and the env was stepped again before the outermost loop stopped."
        stop = f"{self._plan.root.iter_out.id}.stop" if self._plan.root else "a loop's stop"
        return f"{said}, which is not wired to {stop}. Add that wire."

    def _twice(self, step: PlanNode, before: list[int]) -> str:
        plan = self._plan

        def repeats(index: int) -> bool:
            return self._counts[index] - before[index] > 1

        repeating = filter(repeats, sorted(reach([step.index], plan.predecessors, repeats)))
        first = [i for i in repeating if not any(map(repeats, plan.predecessors[i]))]
        causes = "; ".join(self._why_twice(plan.nodes[index]) for index in first)
        return f"It fired twice in one iteration, so the agent acted twice. {causes}."

    def _why_twice(self, node: PlanNode) -> str:
        wired = [
            port
            for index in dict.fromkeys(self._plan.predecessors[node.index])
            for _, target, port, *_ in self._plan.nodes[index].routes
            if target is node
        ]
        if node.required:
            ports = ", ".join(f"'{port}'" for port in sorted(node.required))
            return f"Node '{node.id}' got its input {ports} twice. Leave one wire to each"
        ports = ", ".join(f"'{port}'" for port in dict.fromkeys(wired))
        return (
            f"Node '{node.id}' fires whenever one of its optional inputs {ports} arrives, and "
            "they arrived apart. Make the last to arrive required"
        )


def _is_true(value: Any) -> bool:
    """Some envs send their flags as text."""
    if isinstance(value, str):
        return value.strip().lower() in ("true", "1")
    try:
        return bool(value)
    except (ValueError, TypeError, RuntimeError):
        return False
