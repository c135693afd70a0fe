"""Checkpoints: all the engine's state between two root iterations. A simulator's is not in them."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

from ..errors import InputError
from ..graph.plan import PlanNode
from ..nodes.containers import KEPT_SNAPSHOTS, copy_values
from .firing import Firer
from .loops import Loops
from .scheduler import Scheduler
from .toolbox import Toolbox


class _Checkpoint(NamedTuple):
    books: list[Any]
    values: list[dict[Any, Any]]
    inboxes: list[dict[str, Any]]
    memories: dict[PlanNode, dict[str, object]]
    containers: dict[str, Any]
    nodesets: dict[str, object]


class Checkpoints:
    def __init__(
        self,
        scheduler: Scheduler,
        loops: Loops,
        firer: Firer,
        toolbox: Toolbox,
        received: dict[PlanNode, Any],
    ) -> None:
        self._scheduler, self._firer, self._toolbox = scheduler, firer, toolbox
        # The engine's own lists, sets and dicts. Its parts share them, so they are refilled.
        self._books: list[Any] = [scheduler.queue, scheduler.held, scheduler.offers]
        self._books += [loops.running, loops.ended, firer.env_watch.ended]
        self._books += [firer.counts, firer.child_counts, firer.failures, firer.verdicts]
        # These hold nodes' values, which need a deep copy.
        self._values: list[dict[PlanNode, Any]] = [loops.latched, received, firer.chunks.pending]
        self._saved: dict[int, _Checkpoint] = {}

    @property
    def steps(self) -> list[int]:
        return list(self._saved)

    def save(self) -> None:
        firer = self._firer
        self._saved[firer.step] = _Checkpoint(
            books=list(map(copy, self._books)),
            values=list(map(copy_values, self._values)),
            inboxes=list(map(copy_values, self._scheduler.inboxes)),
            memories={node: copy_values(b[2]._memory()) for node, b in firer.bindings.items()},
            containers={name: c._snapshot() for name, c in firer.containers.items()},
            nodesets={name: n.snapshot(firer.step) for name, n in self._toolbox.nodesets.items()},
        )
        if len(self._saved) > KEPT_SNAPSHOTS:
            del self._saved[next(iter(self._saved))]

    def restore(self, step: int) -> None:
        if step not in self._saved:
            kept = f"{self.steps[0]} to {self.steps[-1]}" if self._saved else "none"
            raise InputError(f"There is no checkpoint at step {step}; kept: {kept}.")
        saved, firer = self._saved[step], self._firer
        self._saved = {kept: state for kept, state in self._saved.items() if kept <= step}
        self._scheduler.drop_pending()
        for book, kept in zip(self._books, saved.books, strict=True):
            _refill(book, kept)
        for values, old in zip(self._values, saved.values, strict=True):
            _refill(values, copy_values(old))
        self._scheduler.inboxes[:] = map(copy_values, saved.inboxes)
        for node, (*_, ctx) in firer.bindings.items():
            ctx._set_memory(copy_values(saved.memories.get(node, {})))
        for name, states in saved.containers.items():
            firer.containers[name]._restore(states)
        for name, snapshot in saved.nodesets.items():
            self._toolbox.nodesets[name].restore(snapshot)
        firer.step = step


def _refill(collection: Any, items: Any) -> None:
    collection.clear()
    (collection.update if isinstance(collection, dict | set) else collection.extend)(items)
