"""The sweep flow: one subflow for each variant, in turn, and a table that compares them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any
from uuid import UUID

from prefect import artifacts, flow
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed, State

from ..analysis.sweeps import conclude_sweep, sweep_rows
from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..runs.numerals import counted
from .evaluate import cancelled_in_prefect, flow_name
from .local import connected, play_as_flow

_PATIENCE_S = 20.0


def run_sweep(
    settings: list[dict[str, Any]],
    evaluations: list[Evaluation],
    watch: Callable[[Evaluation], AbstractContextManager[Any]],
) -> None:
    """Cancelling the run that is being played ends the sweep; one that still waits is skipped."""
    first = evaluations[0]
    name = f"{flow_name(first.job.spec.graph_name)} sweep"

    @flow(name=name, flow_run_name=f"{name} {first.folder.run_id}", persist_result=False)
    async def sweep(runs: list[str]) -> Any:
        cancelling = asyncio.create_task(_pass_on_cancel(UUID(flow_run.id), evaluations))
        try:
            for evaluation in evaluations:
                # It may have been cancelled, or resumed by hand, while it waited.
                if evaluation.folder.state().status != "queued":
                    continue
                with evaluation.held(), watch(evaluation):
                    await play_as_flow(evaluation)
                if evaluation.state.status == "cancelled":
                    return Cancelled(message=f"Run {evaluation.folder.run_id} was cancelled.")
        finally:
            cancelling.cancel()
        return await _conclude(settings, evaluations)

    with connected(first):
        running: Any = sweep([each.folder.run_id for each in evaluations], return_state=True)
        state = asyncio.run(running)
    if state.is_crashed() or (state.is_failed() and isinstance(state.data, Exception)):
        raise InputError(f"The sweep did not finish: {state.message}")


async def _pass_on_cancel(flow_run_id: UUID, evaluations: list[Evaluation]) -> None:
    await cancelled_in_prefect(flow_run_id)
    for evaluation in evaluations:
        evaluation.folder.cancel()


async def _conclude(settings: list[dict[str, Any]], evaluations: list[Evaluation]) -> State[Any]:
    result = conclude_sweep(settings, [evaluation.folder for evaluation in evaluations])
    with suppress(Exception):  # The table is only a view.
        table = artifacts.acreate_table_artifact(sweep_rows(result), "comparison", "The variants")
        await asyncio.wait_for(table, _PATIENCE_S)
    done = sum(variant.summary.status == "completed" for variant in result.variants)
    ending = Completed if result.status == "completed" else Failed
    return ending(message=f"{done} of {counted(len(evaluations), 'variant')} completed.")
