"""Running evaluations and experiments as flows here, on a standing or embedded server."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import flow, get_client
from prefect.exceptions import TerminationSignal
from prefect.logging.configuration import setup_logging
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed, State

from ..analysis.experiments import conclude_experiment, experiment_rows, task_rows
from ..analysis.search_result import closing_lines, conclude_search, holdout_rows
from ..analysis.searching import Searcher
from ..errors import AgentCanvasError, InputError
from ..evaluation.driver import Evaluation, Watch
from ..evaluation.experiments import PlannedExperiment
from ..lanes.warm import Shelf, keeping_warm
from ..runs.experiments import ExperimentFolder
from ..runs.numerals import counted
from ..runs.options import BULKY
from .artifacts import show_table
from .connecting import Address, as_input_error, standing_server
from .evaluate import cancelled_in_prefect, conduct, flow_name, sigterm_deferred
from .server import EmbeddedServer, is_up

EXPERIMENT_FLOW, SEARCH_FLOW = "experiment", "search"
_STARTING = "starting Prefect"
_REPORT_PATIENCE_S = 20.0


def run_flow(evaluation: Evaluation, embedded: EmbeddedServer) -> None:
    """Play a run that the caller holds."""
    with connected(evaluation, embedded):
        asyncio.run(_ending_promptly(_play_as_flow(evaluation), [evaluation]))


def run_experiment(planned: PlannedExperiment, embedded: EmbeddedServer, watch: Watch) -> None:
    """Play the queued runs of an experiment that the caller holds."""

    @flow(name=EXPERIMENT_FLOW, flow_run_name=flow_run_name(planned.folder), persist_result=False)
    async def experiment(runs: list[str]) -> Any:
        return await play_runs(planned, watch) or await conclude_flow(planned.folder)

    with connected(planned.evaluations[0], embedded):
        running: Any = experiment(
            [each.folder.run_id for each in planned.evaluations], return_state=True
        )
        state = asyncio.run(_ending_promptly(running, planned.evaluations))
    if state.is_crashed() or (state.is_failed() and isinstance(state.data, Exception)):
        raise InputError(f"The experiment did not finish: {state.message}")


def run_search(
    searcher: Searcher, first: PlannedExperiment, embedded: EmbeddedServer, watch: Watch
) -> None:
    """Play the rounds of a search that the caller holds, beginning with these runs."""
    refusals = []

    @flow(name=SEARCH_FLOW, flow_run_name=flow_run_name(searcher.folder), persist_result=False)
    async def search() -> Any:
        try:
            return await play_rounds(searcher, first, watch)
        except InputError as refusal:
            refusals.append(refusal)
            return Failed(message=str(refusal))

    with connected(first.evaluations[0], embedded):
        running: Any = search(return_state=True)
        state = asyncio.run(_ending_promptly(running, searcher.playing))
    if refusals:
        raise refusals[0]
    if state.is_crashed() or (state.is_failed() and isinstance(state.data, Exception)):
        raise InputError(f"The search did not finish: {state.message}")


async def play_rounds(
    searcher: Searcher, planned: PlannedExperiment | None, watch: Watch = nullcontext
) -> State[Any]:
    """Play a search in the present flow, beginning with these runs, and return its ending."""
    async with keeping_warm():
        while planned is not None:
            with planned.queued():
                if cancelled := await play_runs(planned, watch):
                    searcher.stop("It was cancelled.")
                    return cancelled
            planned = await searcher.next_runs()
    result = conclude_search(searcher.folder)
    if result.status != "completed" and searcher.folder.cancel_request.exists():
        return Cancelled(message=result.error)
    with suppress(Exception):  # The table is only a view.
        async with asyncio.timeout(_REPORT_PATIENCE_S):
            await show_table(holdout_rows(result), "comparison", "The held-out scores")
    ending = Completed if result.status == "completed" else Failed
    return ending(message=" ".join(filter(None, [result.error, *closing_lines(result)])))


def flow_run_name(folder: ExperimentFolder) -> str:
    """Return the name of an experiment's flow run. Prefect would read braces as a template."""
    name = f"{folder.record().name or ''} {folder.experiment_id}".strip()
    return name.replace("{", "(").replace("}", ")")


async def play_runs(planned: PlannedExperiment, watch: Watch = nullcontext) -> State[Any] | None:
    """Play each queued run as a subflow of the present flow. Return its ending if it is cancelled.

    Runs begin in their order, and overlap when there are workers to spare. Cancelling a run ends
    the experiment, unless that run was only waiting.
    """
    cancelling = asyncio.create_task(_pass_on_cancel(UUID(flow_run.id), planned.evaluations))
    try:
        async with keeping_warm() as shelf:
            with sigterm_deferred() as terminated:
                reason = await _play_side_by_side(planned.evaluations, shelf, watch, terminated)
    finally:
        cancelling.cancel()
    return None if reason is None else Cancelled(message=reason)


async def _play_side_by_side(
    evaluations: list[Evaluation], shelf: Shelf, watch: Watch, terminated: asyncio.Event
) -> str | None:
    """Return why the runs were cancelled, or None if each had its turn."""
    waiting = deque((evaluation, evaluation.workers_taken()) for evaluation in evaluations)
    playing: dict[asyncio.Task[None], tuple[Evaluation, int]] = {}
    reason = None

    async def play(evaluation: Evaluation, workers: int) -> None:
        async with shelf.lend(workers, evaluation.job.request.worker_count) as warm:
            # It may have been cancelled, or resumed by hand, while it waited.
            if evaluation.folder.state().status == "queued":
                evaluation.warm = warm
                with evaluation.held(), watch(evaluation):
                    await _play_as_flow(evaluation)

    try:
        while True:
            if waiting and terminated.is_set():
                reason = reason or "It was cancelled."
            while waiting and reason is None:
                evaluation, workers = waiting[0]
                busy = sum(taken for _, taken in playing.values())
                if playing and busy + workers > evaluation.job.request.worker_count:
                    break
                playing[asyncio.create_task(play(evaluation, workers))] = waiting.popleft()
            if not playing:
                return reason
            done, _ = await asyncio.wait(playing, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                evaluation, _ = playing.pop(task)
                task.result()
                if reason is None and _was_cancelled(evaluation):
                    reason = f"Run {evaluation.folder.run_id} was cancelled."
                    for other, _ in playing.values():
                        other.folder.cancel()
    finally:
        # Prefect answers each cancellation with a further request, so each is passed on.
        while running := [task for task in playing if task.cancel()]:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(running)


async def _pass_on_cancel(flow_run_id: UUID, evaluations: list[Evaluation]) -> None:
    await cancelled_in_prefect(flow_run_id)
    for evaluation in evaluations:
        evaluation.folder.cancel()


async def conclude_flow(folder: ExperimentFolder) -> State[Any]:
    """Give the present flow the experiment's tables, and return its ending."""
    result = conclude_experiment(folder)
    with suppress(Exception):  # The tables are only a view.
        async with asyncio.timeout(_REPORT_PATIENCE_S):
            await show_table(experiment_rows(result), "comparison", "The variants")
            if len(result.tasks) > 1:
                await show_table(task_rows(result), "tasks", "The variants on each task")
    done = sum(summary.status == "completed" for summary in result.summaries)
    ending = Completed if result.status == "completed" else Failed
    return ending(message=f"{done} of {counted(len(folder.record().slots), 'run')} completed.")


async def _ending_promptly(running: Awaitable[Any], evaluations: Sequence[Evaluation]) -> Any:
    """Await a flow, but once a run is cancelled, do not wait long for Prefect to hear of it.

    The server may have been ended with us, and Prefect's client would retry for minutes.
    """

    async def give_up(task: Any) -> None:
        while not task.cancelling() and not any(map(_was_cancelled, evaluations)):
            await asyncio.sleep(0.2)
        with suppress(TimeoutError):
            await asyncio.wait_for(_until_server_is_gone(), _REPORT_PATIENCE_S)
        # Prefect answers each cancellation with a further request.
        while task.cancel():
            await asyncio.sleep(0.2)

    watching = asyncio.create_task(give_up(asyncio.current_task()))
    try:
        return await running
    finally:
        watching.cancel()


async def _until_server_is_gone() -> None:
    while True:
        await asyncio.sleep(1)
        # A client that has never been answered does not retry.
        async with get_client() as client:
            if await client.api_healthcheck() is not None:
                return


def _was_cancelled(evaluation: Evaluation) -> bool:
    return evaluation.has_begun and evaluation.state.status == "cancelled"


async def _play_as_flow(evaluation: Evaluation) -> None:
    """Play a run as a flow, which is a subflow inside another."""
    name = flow_name(evaluation.job.spec.graph_name)

    @flow(name=name, flow_run_name=f"{name} {evaluation.folder.run_id}", persist_result=False)
    async def evaluate(request: dict[str, Any]) -> Any:
        return await conduct(evaluation)

    evaluation.phase = _STARTING
    # A flow's parameters are capped at 512 KB.
    request = evaluation.job.request.model_dump(exclude_defaults=True, exclude=BULKY)
    running: Any = evaluate(request, return_state=True)
    try:
        state = await running
    except httpx.HTTPError:
        # The folder is the record, so a run that is over stands whatever Prefect has of it.
        if not evaluation.is_finished:
            raise
        return
    if not evaluation.is_finished and (state.is_crashed() or not evaluation.has_begun):
        raise InputError(f"The Prefect flow did not finish: {state.message}")


@contextmanager
def connected(evaluation: Evaluation, embedded: EmbeddedServer) -> Iterator[None]:
    """Give the block's flows a server. An embedded one leaves its log in this run's folder."""
    evaluation.phase = _STARTING
    with _quiet_console(), _server(evaluation, embedded):
        try:
            yield
        except TerminationSignal:
            # Prefect takes SIGTERM over while a flow runs.
            raise KeyboardInterrupt from None
        except (AgentCanvasError, OSError):
            raise
        except Exception as error:
            if evaluation.has_begun and not isinstance(error, httpx.HTTPError):
                raise
            embedded.check_database()
            raise as_input_error(error) from None


@contextmanager
def _server(evaluation: Evaluation, embedded: EmbeddedServer) -> Iterator[None]:
    if standing := standing_server():
        embedded.stop()
        with standing.in_use():
            try:
                yield
            finally:
                if standing.api_url.startswith("http://127.0.0.1:") and not is_up(standing.api_url):
                    _drop_unsent_events()
        return
    server = embedded.start()
    evaluation.notice(embedded.notice)
    server.wait_until_up()
    with Address(server.api_url, server.secret, embedded=True).in_use():
        try:
            yield
        finally:
            if not server.alive:
                _drop_unsent_events()
            _flush_background_workers()
            embedded.keep_records(evaluation.folder.path / "processes")


def _drop_unsent_events() -> None:
    """Drop Prefect's events, which it would try for seconds to send to a server that has gone."""
    from prefect.events.worker import EventsWorker

    # It has no public way to give up.
    with suppress(AttributeError):
        for worker in list(EventsWorker._instances.values()):  # type: ignore[misc]
            if worker._loop and worker._task:
                worker._loop.call_soon_threadsafe(worker._task.cancel)


def _flush_background_workers() -> None:
    """Send Prefect's logs and events now, while the embedded server is still there."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Keep Prefect's log, which its server gets, off the terminal that shows our progress."""
    setup_logging()
    loggers = (logging.getLogger(), logging.getLogger("prefect"))
    consoles = {h: h.level for logger in loggers for h in logger.handlers if h.name == "console"}
    for handler in consoles:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in consoles.items():
            handler.setLevel(level)
