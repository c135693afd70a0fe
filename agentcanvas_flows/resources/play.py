"""Memory for a graph that is executed in this process, outside any evaluation."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from ..errors import InputError
from ..graph.plan import PlanNode
from ..nodes.catalog import NodesetEntry
from .demand import charged, declared
from .machine import measure
from .meter import Meter
from .reservations import Reservation, claim_for
from .rules import PRIORITIES

_POLL_S = 0.2
_PATIENCE_S = 3.0


@contextmanager
def reserve_for_play(
    entries: Sequence[NodesetEntry], nodes: Sequence[PlanNode], name: str
) -> Iterator[None]:
    """Hold what these nodesets need, and show this process only the chosen GPU meanwhile."""
    demand = declared([(entry, 1) for entry in entries], nodes)
    if demand.is_nothing:
        yield
        return
    machine = measure()
    demand = charged(demand, machine)
    label, rank = f"{name} (process {os.getpid()})", PRIORITIES.index("normal")
    with ExitStack() as stack:
        claim = claim_for(demand, machine, label, rank, time.time())
        reservation = stack.enter_context(closing(Reservation(claim)))
        deadline = time.monotonic() + _PATIENCE_S
        while (verdict := reservation.attempt()).reason:
            if time.monotonic() > deadline:
                fix = "Try again later, or use `agentcanvas eval`, which waits for its turn."
                raise InputError(f"There is no memory for {name} now. {verdict.reason} {fix}")
            time.sleep(_POLL_S)
        reservation.update(waiting=False)
        if verdict.gpu:
            stack.enter_context(_showing(demand.variables(machine, verdict.gpu)))
        stack.enter_context(Meter(reservation, lambda: [os.getpid()]))
        yield


@contextmanager
def _showing(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        # CUDA reads the variable once. A process that has started it stays on that GPU, and its
        # next graph must reserve there.
        if not _has_started_cuda():
            for name in variables:
                os.environ.pop(name, None)
            os.environ.update(before)


def _has_started_cuda() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and bool(cuda.is_initialized())
