"""Where a graph gives its answer, and which of its model calls judge that answer."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from .plan import Plan, PlanNode
from .ports import Ports

ANSWER_NAME = re.compile(r"(final_)?(answer|prediction|pred(_.*)?)", re.IGNORECASE)
_MODEL_CALL, _PREDICTION = "llmCall", "prediction"
# A node and one of its ports.
End = tuple[PlanNode, str]


class GraphJudge(NamedTuple):
    """A model call that compares the agent's answer with the true one, for the env to read."""

    node: PlanNode
    answer_port: str
    truth_ports: frozenset[str]


class Judging:
    """The judges of a graph. `marks` gives a node's marked ports."""

    def __init__(self, plan: Plan, marks: Callable[[PlanNode], Ports] = lambda n: n.ports) -> None:
        self._plan, self._marks = plan, marks
        self.judges: dict[PlanNode, GraphJudge] = {}
        # The `verdict` inputs that get nothing but what a judge said.
        self.judged: set[End] = set()
        self.verdicts = [(n, port) for n in plan.nodes for port in sorted(marks(n).verdict)]
        for reader, port in self.verdicts:
            feeders = [node for node, _ in self._feeders(reader, port)]
            for node in feeders:
                if judge := self._as_judge(node, _nodeset_of(reader)):
                    self.judges[node] = judge
            if all(node in self.judges or marks(node).verdict for node in feeders):
                self.judged.add((reader, port))

    def _as_judge(self, node: PlanNode, env: str) -> GraphJudge | None:
        """Return the node as a judge, if its prompt surely holds the answer beside the truth."""
        wired = {port: self._feeders(node, port) for _, _, port in self._wires(node)}
        if node.type != _MODEL_CALL or node.grants or node.config.get("tools") or "prompt" in wired:
            return None
        own = [p for p, ends in wired.items() if any(_nodeset_of(n) != env for n, _ in ends)]
        truths = {
            port: [name for _, name in ends]
            for port, ends in wired.items()
            if port not in own and all(name in self._marks(n).ground_truth for n, name in ends)
        }
        answer = _PREDICTION if _PREDICTION in wired else own[0] if len(own) == 1 else None
        slots = re.findall(r"\{(\w+)\}", str(node.config.get("template") or ""))
        # A truth that the prompt holds twice may stand in the answer's place.
        shown = [name for slot in slots for name in truths.get(slot, ())]
        if answer in own and answer in slots and shown and len(shown) == len(set(shown)):
            return GraphJudge(node, str(answer), frozenset(truths))
        return None

    def _wires(self, node: PlanNode) -> list[tuple[PlanNode, str, str]]:
        """Return the source, its output and the node's input, for each wire into the node."""
        sources = (self._plan.nodes[i] for i in dict.fromkeys(self._plan.predecessors[node.index]))
        return [(s, out, into) for s in sources for out, to, into, *_ in s.routes if to is node]

    def _feeders(self, node: PlanNode, port: str) -> list[End]:
        """Return the outputs that feed an input, behind the boundaries of composites."""
        found = [(source, out) for source, out, into in self._wires(node) if into == port]
        feeders = []
        for source, out in found:
            behind = self._wires(source) if source.type in ("graphIn", "graphOut") else []
            found += [wire[:2] for wire in behind if wire[:2] not in found]
            feeders += [] if behind else [(source, out)]
        return feeders

    def answer_input(self) -> End | None:
        """Return the input that gets the graph's answer: its judge's, or else a graphOut's."""
        for judge in self.judges.values():
            return judge.node, judge.answer_port
        outputs = self._plan.outputs.items()
        named = {name.lower(): node for node, name in outputs if ANSWER_NAME.fullmatch(name)}
        for name in ("final_answer", "answer", *(named if len(named) == 1 else ())):
            if name in named:
                return named[name], "value"
        return None


def _nodeset_of(node: PlanNode) -> str:
    return node.type.partition("__")[0]
