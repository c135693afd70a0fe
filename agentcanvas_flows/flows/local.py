"""Running the eval flow in this process, on the configured server or on an embedded one."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import flow, get_client
from prefect.exceptions import TerminationSignal
from prefect.logging.configuration import setup_logging

from ..errors import AgentCanvasError, InputError
from ..evaluation.driver import Evaluation
from ..runs.options import OPTIONS
from .connecting import Address, as_input_error, standing_server
from .evaluate import conduct, flow_name
from .server import EmbeddedServer, is_up

_STARTING = "starting Prefect"
_REPORT_PATIENCE_S = 20.0


def run_flow(evaluation: Evaluation, embedded: EmbeddedServer) -> None:
    """Play a run that the caller holds."""
    with connected(evaluation, embedded):
        asyncio.run(ending_promptly(play_as_flow(evaluation), [evaluation]))


async def ending_promptly(running: Awaitable[Any], evaluations: Sequence[Evaluation]) -> Any:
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


async def play_as_flow(evaluation: Evaluation) -> None:
    """Inside another flow, this is a subflow."""
    name = flow_name(evaluation.job.spec.graph_name)

    @flow(name=name, flow_run_name=f"{name} {evaluation.folder.run_id}", persist_result=False)
    async def evaluate(request: dict[str, Any]) -> Any:
        return await conduct(evaluation)

    evaluation.phase = _STARTING
    bulky = {name for name, option in OPTIONS.items() if option.bulky}
    request = evaluation.job.request.model_dump(exclude_defaults=True, exclude=bulky)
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
    """Flows in the block have a server. An embedded one leaves its log in this run's folder."""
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
    """At exit, Prefect would try for seconds to send each one to a server that has gone."""
    from prefect.events.worker import EventsWorker

    # It has no public way to give up.
    with suppress(AttributeError):
        for worker in list(EventsWorker._instances.values()):  # type: ignore[misc]
            if worker._loop and worker._task:
                worker._loop.call_soon_threadsafe(worker._task.cancel)


def _flush_background_workers() -> None:
    """They would otherwise try to reach the embedded server after it has gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's own log goes to its server; the terminal shows our progress and results."""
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
