"""The eval flow: named after its graph, with one task for each episode."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Failed, State

from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..runs.refusals import forget_refusals
from ..runs.results import Episode, EpisodeResult, Summary
from .admission import admitted
from .artifacts import RunArtifacts
from .connecting import is_embedded

_DELIVERY_STALL_S = 15.0
_CANCEL_POLL_S = 2.0
_CANCEL_PATIENCE_S = 5.0
_terminated: ContextVar[asyncio.Event | None] = ContextVar("terminated", default=None)


class EpisodeTasks:
    """Runs each episode as a task, which fails with the episode's cause if that fails."""

    def __init__(self, graph_name: str) -> None:
        self.count = 0
        # Passed by key: Prefect walks and stores whatever a task is given.
        self._plays: dict[str, Callable[[], Awaitable[EpisodeResult]]] = {}
        self._graph_name = graph_name
        as_task = task(
            name="episode", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False
        )
        self._task: Any = as_task(self._episode)
        logging.getLogger("prefect.task_runs").addFilter(_says_more_than_the_state)

    async def __call__(
        self, episode: Episode, play: Callable[[], Awaitable[EpisodeResult]]
    ) -> None:
        name = f"{self._graph_name} {episode.key}"
        self._plays[name] = play
        self.count += 1
        state = await self._task(name, return_state=True)
        if self._plays.pop(name, None) is not None:
            # Prefect did not start the task. It is only a view, so the episode is played anyway.
            self.count -= 1
            await play()
        elif state.is_crashed() or state.is_cancelled():
            raise asyncio.CancelledError

    async def _episode(self, name: str) -> Any:
        result = await self._plays.pop(name)()
        # Prefect keeps the state of a task that returns anything else until the flow ends.
        return None if result.status == "completed" else Failed(message=result.error)


def _says_more_than_the_state(record: logging.LogRecord) -> bool:
    """Return False for the line that an episode has completed, which is dear to send and store."""
    is_episodes = getattr(record, "task_name", None) == "episode"
    return not (is_episodes and record.msg == "Finished in state Completed()")


def flow_name(graph_name: str) -> str:
    """Return the graph's name, less the characters that Prefect refuses."""
    return re.sub(r"[/%&><]", "-", graph_name)


async def conduct(evaluation: Evaluation) -> State[Any]:
    """Play a run that the caller holds, as the body of its flow."""
    with sigterm_deferred() as terminated:
        ending = await _conduct(evaluation, terminated)
    if terminated.is_set() and evaluation.state.status != "cancelled":
        # It came too late to stop this run, but a sweep must not go on to the next.
        signal.raise_signal(signal.SIGTERM)
    return ending


async def _conduct(evaluation: Evaluation, terminated: asyncio.Event) -> State[Any]:
    flow_run_id = UUID(flow_run.id)
    evaluation.has_begun, evaluation.state.flow_run_id = True, flow_run.id
    evaluation.state.flow_run_url = None if is_embedded() else ui_url(flow_run.id)
    evaluation.save_state()
    forget_refusals(evaluation.folder.path.parents[1], evaluation.job.spec.graph_name)
    run_artifacts = RunArtifacts(evaluation)
    playing = asyncio.create_task(_play(evaluation))
    cancels = (
        cancelled_in_prefect(flow_run_id),
        _cancelled_in_folder(evaluation),
        terminated.wait(),
    )
    beside = [asyncio.create_task(work) for work in (*cancels, run_artifacts.follow())]
    try:
        await asyncio.wait([playing, *beside], return_when=asyncio.FIRST_COMPLETED)
    finally:
        if not playing.done():
            evaluation.note_end(asyncio.CancelledError())
        for task_ in (playing, *beside):
            task_.cancel()
        await asyncio.wait([playing], timeout=_CANCEL_PATIENCE_S)
    task_count = playing.result() if playing.done() and not playing.cancelled() else 0
    summary = evaluation.finish() if playing.done() else evaluation.summary()
    reports = run_artifacts.conclude(summary), _await_delivery(flow_run_id, task_count)
    await asyncio.gather(*reports, return_exceptions=True)
    if evaluation.refusal is not None and summary.status == "completed":
        return Failed(message=f"Run {summary.run_id} was not extended: {evaluation.refusal}")
    return _final_state(summary)


def ui_url(flow_run_id: str) -> str:
    settings = get_current_settings()
    root = settings.ui_url or str(settings.api.url).removesuffix("/api")
    return f"{root}/runs/flow-run/{flow_run_id}"


async def _play(evaluation: Evaluation) -> int:
    """Play and judge what is left of the run. Return the number of task runs that this made."""
    tasks, on_ray = EpisodeTasks(evaluation.job.spec.graph_name), 0
    try:
        await evaluation.appoint_judge()
        if evaluation.todo() and evaluation.job.request.ray_address:
            from .on_ray import play_on_ray

            on_ray = await play_on_ray(evaluation)
        elif evaluation.todo():
            async with admitted(evaluation):
                await evaluation.play_all(tasks)
    except InputError as error:
        evaluation.refusal = error
        evaluation.note_end(error)
    else:
        await evaluation.judge_all()
    return tasks.count + on_ray


@contextlib.contextmanager
def sigterm_deferred() -> Iterator[asyncio.Event]:
    """Turn SIGTERM into an event. Prefect's handler raises anywhere, which may crash.

    Blocks inside another share its event, and leave its handler, since they end in any order.
    """
    loop, outer = asyncio.get_running_loop(), _terminated.get()
    arrived = outer or asyncio.Event()
    with contextlib.ExitStack() as restoring:
        restoring.callback(_terminated.reset, _terminated.set(arrived))
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(
                signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(arrived.set)
            )
            if outer is None:
                restoring.callback(signal.signal, signal.SIGTERM, before)
        yield arrived


async def _cancelled_in_folder(evaluation: Evaluation) -> None:
    while not evaluation.folder.cancel_request.exists():
        await asyncio.sleep(_CANCEL_POLL_S / 4)


async def cancelled_in_prefect(flow_run_id: UUID) -> None:
    """Return once the flow run is cancelled. Prefect tells only a worker's runs, and late."""
    while True:
        with contextlib.suppress(Exception):  # The server may be away for a while.
            async with get_client() as client:
                while True:
                    await asyncio.sleep(_CANCEL_POLL_S)
                    state = (await client.read_flow_run(flow_run_id)).state
                    if state is not None and (state.is_cancelling() or state.is_cancelled()):
                        return
        await asyncio.sleep(_CANCEL_POLL_S)


async def _await_delivery(flow_run_id: UUID, count: int) -> None:
    """Wait until the server has stored the task runs, which reach it as batched events.

    Any that are still on their way at exit are lost, and whoever asks Prefect about a run that
    has ended expects all of its tasks.
    """
    finished = TaskRunFilter.model_validate(
        {
            "flow_run_id": {"any_": [flow_run_id]},
            "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
        }
    )
    async with get_client() as client:
        arrived, deadline = 0, time.monotonic() + _DELIVERY_STALL_S
        while arrived < count and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            body = {"task_runs": finished.model_dump(mode="json", exclude_unset=True)}
            async with asyncio.timeout(_DELIVERY_STALL_S):
                stored = (await client.request("POST", "/task_runs/count", json=body)).json()
            if stored > arrived:
                arrived, deadline = stored, time.monotonic() + _DELIVERY_STALL_S


def _final_state(summary: Summary) -> State[Any]:
    message = f"Run {summary.run_id}: {summary.coverage}."
    if summary.completed == summary.total and not summary.unjudged:
        return Completed(message=message, data=summary.model_dump(exclude={"episodes"}))
    if summary.status == "cancelled":
        return Cancelled(message=message)
    return Failed(message=f"{message} {summary.error or ''}".strip())
