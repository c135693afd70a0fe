"""The sweep flow: a subflow for each variant and seed, in turn, and a table that compares them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any
from uuid import UUID

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed, State

from ..analysis.sweeps import PlannedSweep, sweep_rows
from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..runs.numerals import counted
from .artifacts import show_table
from .evaluate import cancelled_in_prefect, flow_name
from .local import connected, ending_promptly, play_as_flow
from .server import EmbeddedServer

_PATIENCE_S = 20.0
Watch = Callable[[Evaluation], AbstractContextManager[Any]]


def run_sweep(planned: PlannedSweep, embedded: EmbeddedServer, watch: Watch) -> None:
    first = planned.evaluations[0]
    name = f"{flow_name(first.job.spec.graph_name)} sweep"

    @flow(name=name, flow_run_name=f"{name} {first.folder.run_id}", persist_result=False)
    async def sweep(runs: list[str]) -> Any:
        return await play_in_turn(planned, watch)

    with connected(first, embedded):
        running: Any = sweep(
            [each.folder.run_id for each in planned.evaluations], return_state=True
        )
        state = asyncio.run(ending_promptly(running, planned.evaluations))
    if state.is_crashed() or (state.is_failed() and isinstance(state.data, Exception)):
        raise InputError(f"The sweep did not finish: {state.message}")


async def play_in_turn(planned: PlannedSweep, watch: Watch = nullcontext) -> State[Any]:
    """Cancelling the run that is being played ends the sweep; one that still waits is skipped."""
    cancelling = asyncio.create_task(_pass_on_cancel(UUID(flow_run.id), planned.evaluations))
    try:
        for evaluation in planned.evaluations:
            # It may have been cancelled, or resumed by hand, while it waited.
            if evaluation.folder.state().status != "queued":
                continue
            with evaluation.held(), watch(evaluation):
                await play_as_flow(evaluation)
            if evaluation.state.status == "cancelled":
                return Cancelled(message=f"Run {evaluation.folder.run_id} was cancelled.")
    finally:
        cancelling.cancel()
    return await _conclude(planned)


async def _pass_on_cancel(flow_run_id: UUID, evaluations: list[Evaluation]) -> None:
    await cancelled_in_prefect(flow_run_id)
    for evaluation in evaluations:
        evaluation.folder.cancel()


async def _conclude(planned: PlannedSweep) -> State[Any]:
    result = planned.conclude()
    with suppress(Exception):  # The table is only a view.
        table = show_table(sweep_rows(result), "comparison", "The variants")
        await asyncio.wait_for(table, _PATIENCE_S)
    done = sum(summary.status == "completed" for summary in result.summaries)
    ending = Completed if result.status == "completed" else Failed
    return ending(message=f"{done} of {counted(len(planned.evaluations), 'run')} completed.")
