"""Checkpoints: all the engine's state between two root iterations. A simulator's is not in them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..graph.plan import Loop, PlanNode
from ..nodes.containers import KEPT_SNAPSHOTS, copy_values
from .env_watch import Ending
from .firing import Firer
from .loops import Loops
from .metrics import Claim
from .scheduler import Offers, Scheduler
from .toolbox import Toolbox


@dataclass
class _Checkpoint:
    inboxes: list[dict[str, Any]]
    held: list[bool]
    queue: list[PlanNode]
    running: dict[Loop, int]
    ended: set[Loop]
    latched: dict[PlanNode, Any]
    received: dict[PlanNode, Any]
    memories: dict[PlanNode, dict[str, Any]]
    containers: dict[str, Any]
    nodesets: dict[str, Any]
    counts: list[int]
    child_counts: dict[str, int]
    failure_count: int
    verdicts: dict[str | int, Claim]
    offers: Offers
    env_ended: dict[str, Ending]


class Checkpoints:
    def __init__(
        self,
        scheduler: Scheduler,
        loops: Loops,
        firer: Firer,
        toolbox: Toolbox,
        received: dict[PlanNode, Any],
    ) -> None:
        self._scheduler, self._loops, self._firer = scheduler, loops, firer
        self._toolbox, self._received = toolbox, received
        self._saved: dict[int, _Checkpoint] = {}

    @property
    def steps(self) -> list[int]:
        return list(self._saved)

    def save(self) -> None:
        scheduler, loops, firer = self._scheduler, self._loops, self._firer
        self._saved[firer.step] = _Checkpoint(
            inboxes=[copy_values(inbox) for inbox in scheduler.inboxes],
            held=list(scheduler.held),
            queue=list(scheduler.queue),
            running=dict(loops.running),
            ended=set(loops.ended),
            latched=copy_values(loops.latched),
            received=copy_values(self._received),
            memories={node: copy_values(b[2]._memory()) for node, b in firer.bindings.items()},
            containers={name: c._snapshot() for name, c in firer.containers.items()},
            nodesets={name: n.snapshot(firer.step) for name, n in self._toolbox.nodesets.items()},
            counts=list(firer.counts),
            child_counts=dict(firer.child_counts),
            failure_count=len(firer.failures),
            verdicts=dict(firer.verdicts),
            offers=dict(scheduler.offers),
            env_ended=dict(firer.env_watch.ended),
        )
        if len(self._saved) > KEPT_SNAPSHOTS:
            del self._saved[next(iter(self._saved))]

    def restore(self, step: int) -> None:
        if step not in self._saved:
            kept = f"{self.steps[0]} to {self.steps[-1]}" if self._saved else "none"
            raise InputError(f"There is no checkpoint at step {step}; kept: {kept}.")
        saved, scheduler, loops, firer = (
            self._saved[step],
            self._scheduler,
            self._loops,
            self._firer,
        )
        self._saved = {kept: state for kept, state in self._saved.items() if kept <= step}
        scheduler.drop_pending()
        scheduler.queue.extend(saved.queue)
        scheduler.inboxes[:] = [copy_values(inbox) for inbox in saved.inboxes]
        scheduler.held[:] = saved.held
        loops.running, loops.ended = dict(saved.running), set(saved.ended)
        loops.latched = copy_values(saved.latched)
        self._received.clear()
        self._received.update(copy_values(saved.received))
        for node, (*_, ctx) in firer.bindings.items():
            ctx._set_memory(copy_values(saved.memories.get(node, {})))
        for name, states in saved.containers.items():
            firer.containers[name]._restore(states)
        for name, snapshot in saved.nodesets.items():
            self._toolbox.nodesets[name].restore(snapshot)
        scheduler.offers, firer.env_watch.ended = dict(saved.offers), dict(saved.env_ended)
        firer.step, firer.verdicts = step, dict(saved.verdicts)
        firer.counts[:], firer.child_counts = list(saved.counts), dict(saved.child_counts)
        del firer.failures[saved.failure_count :]
