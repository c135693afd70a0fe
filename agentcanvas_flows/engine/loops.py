"""Loops during a run: starting, closing an iteration, ending, and telling why one stalled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..graph.plan import Loop, Plan, PlanNode
from .absent_outputs import AbsentOutputs
from .scheduler import Scheduler

_MAX_STARVED = 8


@dataclass
class Loops:
    _plan: Plan
    _scheduler: Scheduler
    _budgets: dict[Loop, int]
    _fired_at: list[int]
    _absent_outputs: AbsentOutputs
    # Completed iterations of each loop that has started and not yet ended.
    running: dict[Loop, int] = field(default_factory=dict)
    ended: set[Loop] = field(default_factory=set)
    latched: dict[PlanNode, dict[str, Any]] = field(default_factory=dict)

    def begin_iteration(self, loop: Loop) -> dict[str, Any]:
        """Return the iterIn's inputs, and empty the slots that do not persist."""
        scheduler, iter_in = self._scheduler, loop.iter_in
        self.running.setdefault(loop, 0)
        slots = scheduler.inboxes[iter_in.index]
        kept = {name: value for name, value in slots.items() if name in iter_in.ports.persistent}
        scheduler.inboxes[iter_in.index] = kept
        return slots

    def close_iteration(
        self, loop: Loop, received: dict[str, Any], must_end: Callable[[Loop], bool]
    ) -> bool:
        """Count the iteration, and hand its values on. Return False if it was the last."""
        count = self.running[loop] = self.running[loop] + 1
        if received.get("stop") or count >= self._budgets[loop] or must_end(loop):
            return False
        slots = self._scheduler.inboxes[loop.iter_in.index]
        for port, value in received.items():
            if port != "stop":
                slots["iterout_" + port] = value
        self._scheduler.push(loop.iter_in)
        return True

    def carried(self, loop: Loop) -> dict[str, Any]:
        """Return the carry slots as they stand, for the final side of a loop that was cut short."""
        slots = self._scheduler.inboxes[loop.iter_in.index]
        return {port: slots.get(f"iterout_{port}") for port in loop.iter_out.ports.inputs}

    def emit_final_side(self, loop: Loop, values: dict[str, Any]) -> None:
        self.reset(loop)
        self.ended.add(loop)
        if loop is self._plan.root:
            for node in self._plan.band:
                self._scheduler.held[node.index] = False
        finals = {f"final_{port}": value for port, value in values.items()}
        self._scheduler.deliver(loop.iter_out, {**finals, "final_stop": True})

    def release_latches(self, loop: Loop) -> None:
        for latch in loop.latches:
            if latch in self.latched:
                self._scheduler.deliver(latch, self.latched.pop(latch))
        if loop is self._plan.root:
            # After-loop nodes that were made ready from outside a looping composite.
            for node in self._plan.band:
                if not self._scheduler.held[node.index]:
                    self._scheduler.release(node)

    def reset(self, loop: Loop) -> None:
        """Forget this pass, so that a new seed starts the loop afresh."""
        scheduler, iter_in, iter_out = self._scheduler, loop.iter_in.index, loop.iter_out.index
        self.running.pop(loop, None)
        slots = scheduler.inboxes[iter_in]
        scheduler.inboxes[iter_in] = {
            k: v for k, v in slots.items() if not k.startswith("iterout_")
        }
        scheduler.inboxes[iter_out] = {}
        scheduler.held[iter_in] = loop is self._plan.root
        scheduler.held[iter_out] = True

    def unfinished(self) -> list[Loop]:
        """Return the loops that have not ended though nothing is left to fire, innermost first."""
        never_ran = [
            loop
            for loop in self._plan.loops
            if loop not in self.ended and loop not in self.running and loop.parent is None
            if loop is self._plan.root or not loop.iter_in.in_composite
        ]
        return [*reversed(self.running), *never_ran]

    def describe_stall(self, loop: Loop) -> str:
        """Return a message: the node to blame if any, the stall, and the ports in between."""
        count = self.running.get(loop)
        pivot = loop.iter_in if count is None else loop.iter_out
        lines, silent = self._starved(pivot)
        how = f" after {count} complete iteration{'' if count == 1 else 's'}"
        stall = f"The loop of '{loop.iter_in.id}' stalled"
        stall += ": it was never seeded" if count is None else how
        # The last ones found lie farthest upstream, where the cause is.
        if len(lines) > _MAX_STARVED:
            lines[1 : 1 - _MAX_STARVED] = ["..."]
        if lines:
            detail = f"Starved ports: {'; '.join(lines)}."
        elif count is None:
            detail = f"Wire a seed to '{pivot.id}'."
        else:
            detail = (
                f"None of the `ports` of '{pivot.id}' is wired, and `stop` alone does not close "
                "an iteration. Wire an output of the loop's last node to one."
            )
        return f"{self._absent_outputs.explain(silent)}{stall}. {detail}"

    def _starved(self, pivot: PlanNode) -> tuple[list[str], list[tuple[PlanNode, str]]]:
        """Return the pivot's empty ports, and those of the nodes that should have filled them.

        With them come the outputs at which the trail ends: their nodes did not starve.
        """
        feeders: dict[tuple[int, str], list[tuple[PlanNode, str]]] = {}
        for source in self._plan.nodes:
            for handle, target, port, *_ in source.routes:
                feeders.setdefault((target.index, port), []).append((source, handle))
        starved, lines, silent = [pivot], [], []
        for node in starved:
            inbox = self._scheduler.inboxes[node.index]
            wanted = node.required or {port for index, port in feeders if index == node.index}
            never_enough = {"stop"} - node.required if node.type == "iterOut" else set()
            for port in sorted(wanted - inbox.keys() - never_enough):
                sources = feeders.get((node.index, port), [])
                names = ", ".join(f"{source.id}.{handle}" for source, handle in sources)
                lines.append(f"{node.id}.{port} (from {names})")
                for source, handle in sources:
                    if not self._is_starved(source):
                        silent.append((source, handle))
                    elif source not in starved:
                        starved.append(source)
        return lines, silent

    def _is_starved(self, node: PlanNode) -> bool:
        """Return whether the node has not fired in this iteration, although it should."""
        if node.type == "iterIn" or not self._plan.predecessors[node.index]:
            return False
        around = [loop for loop in self.running if node.index in loop.settles]
        began = max((self._fired_at[loop.iter_in.index] for loop in around), default=0)
        return self._fired_at[node.index] <= began
