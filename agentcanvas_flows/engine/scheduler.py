"""Which node fires next: buffered inputs, a first-in first-out queue, and nodes that must wait."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ..graph.plan import JOINS_LIST, STOPS_IF_TRUE, Loop, Plan, PlanNode

# The latest value of each wire into a scored graphOut, by (graphOut, source, source port).
Offers = dict[tuple[PlanNode, PlanNode, str], Any]


class Scheduler:
    """The mutable half of a Plan, for one run."""

    def __init__(self, plan: Plan, note_gap: Callable[[PlanNode, dict[str, Any]], None]) -> None:
        self.plan = plan
        self._note_gap = note_gap
        # An iterIn's inbox is its slots. A LIST port holds (edge position, producer, items).
        self.inboxes: list[dict[str, Any]] = [{} for _ in plan.nodes]
        self.offers: Offers = {}
        self.queue: deque[PlanNode] = deque()
        # Set for a node that a delivery must not queue: it is queued already, or is an after-loop
        # node before or after its one turn, or is a pivot whose loop is in the wrong phase.
        self.held = [False] * len(plan.nodes)
        # Ready, but waiting for a node that can still deliver to them.
        self.waiting: dict[PlanNode, None] = {}
        for node in (*plan.band, *(loop.iter_out for loop in plan.loops)):
            self.held[node.index] = True
        for node in plan.entries:
            self.push(node)

    def push(self, node: PlanNode) -> None:
        self.held[node.index] = True
        self.queue.append(node)

    def deliver(self, source: PlanNode, result: dict[str, Any]) -> None:
        """Send a result along the node's edges, and queue each target that this makes ready."""
        inboxes, held = self.inboxes, self.held
        for handle, target, port, arrival, position in source.routes:
            if handle in result:
                value = result[handle]
            elif handle == "default":
                value = result
            else:
                # A pivot's empty slots are routine, and its keys cannot be misspelt.
                if source.loop is None:
                    self._note_gap(source, result)
                continue
            index = target.index
            inbox = inboxes[index]
            if not arrival:
                inbox[port] = value
            elif arrival == JOINS_LIST:
                items = list(value) if isinstance(value, list) else [value]
                inbox.setdefault(port, []).append((position, source.index, items))
            elif arrival != STOPS_IF_TRUE:
                inbox[port] = self.offers[target, source, handle] = value
            elif port not in inbox or _is_false(inbox[port]):
                inbox[port] = value
            if not held[index]:
                if inbox.keys() >= target.required and (not target.special or self.ready(target)):
                    held[index] = True
                    self.queue.append(target)
            elif target.special and target in self.waiting:
                del self.waiting[target]
                self.queue.append(target)

    def ready(self, node: PlanNode) -> bool:
        inbox = self.inboxes[node.index]
        stop_alone = node.type == "iterOut" and len(inbox) == 1 and "stop" in inbox
        return bool(inbox) and not stop_alone and inbox.keys() >= node.required

    def release(self, node: PlanNode) -> None:
        """Let a held node be queued again, and queue it now if it is ready."""
        self.held[node.index] = False
        if self.ready(node):
            self.push(node)

    def take(self, node: PlanNode) -> dict[str, Any]:
        """Empty the node's inbox into the inputs of a firing."""
        inputs, self.inboxes[node.index] = self.inboxes[node.index], {}
        for port in node.list_ports:
            if port in inputs:
                deliveries = sorted(inputs[port], key=lambda delivery: delivery[0])
                inputs[port] = [item for *_, items in deliveries for item in items]
        return inputs

    def defers_for_producers(self, node: PlanNode, producers: Iterable[int]) -> bool:
        """Make the node wait if any of these producers may yet fire."""
        if not self.queue and not self.waiting:
            return False
        if not self._follows(node, producers, {n.index for n in (*self.queue, *self.waiting)}):
            return False
        self.waiting[node] = None
        return True

    def defers_for_body(self, loop: Loop) -> bool:
        """Put what is still due in this iteration ahead of the iterOut."""
        if not self.queue and not self.waiting:
            return False
        everything = loop is self.plan.root
        due = [node for node in self.queue if everything or node.index in loop.settles]
        if due:
            others = [] if everything else [n for n in self.queue if n.index not in loop.settles]
            self.queue.clear()
            self.queue.extend((*due, loop.iter_out, *others))
            return True
        if any(everything or node.index in loop.settles for node in self.waiting):
            self.waiting[loop.iter_out] = None
            return True
        return False

    def missing_producers(self, node: PlanNode) -> list[int]:
        """Return the producers that an iterIn, or a LIST port with several, has yet to hear."""
        if node.type == "iterIn":
            return self.plan.predecessors[node.index]
        inbox = self.inboxes[node.index]
        return [
            producer
            for port, producers in (node.fan_in or {}).items()
            for producer in producers - {source for _, source, _ in inbox.get(port, ())}
        ]

    def wake(self) -> PlanNode:
        """With the queue empty, end the wait of the node that depends on no other waiting one."""
        active = {node.index for node in self.waiting}
        closing = {node.index for node in self.waiting if node.type == "iterOut"}

        def urgency(node: PlanNode) -> int:
            if node.loop is None or node.type == "iterIn":
                producers = self.missing_producers(node)
                if not self._follows(node, producers, active):
                    return 0
                # Nodes on a cycle wait for each other, so one of them has to go first.
                return 4 if self._follows(node, producers, closing) else 2
            if node.loop is self.plan.root:
                return 5 if len(closing) > 1 else 3
            return 3 if (active - {node.index}) & node.loop.settles else 1

        chosen = next((n for n in self.waiting if urgency(n) == 0), None)
        chosen = chosen or min(self.waiting, key=urgency)
        del self.waiting[chosen]
        return chosen

    def _follows(self, node: PlanNode, producers: Iterable[int], active: set[int]) -> bool:
        """Return whether an active node is one of `producers`, or upstream of one."""
        seen = {node.index}
        pending = list(producers)
        while pending:
            index = pending.pop()
            if index not in seen:
                if index in active:
                    return True
                seen.add(index)
                pending += self.plan.predecessors[index]
        return False

    def drop_pending(self) -> None:
        self.queue.clear()
        self.waiting.clear()


def _is_false(stop: Any) -> bool:
    """Return whether `stop` is false. One that is neither stays, so that the loop reports it."""
    try:
        return not stop
    except (ValueError, TypeError, RuntimeError):
        return False
