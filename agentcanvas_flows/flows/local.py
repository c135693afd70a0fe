"""Running the eval flow in this process, on the configured server or on an embedded one."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from prefect import flow
from prefect.exceptions import TerminationSignal
from prefect.logging.configuration import setup_logging

from ..errors import AgentCanvasError, InputError
from ..evaluation.driver import Evaluation
from .connecting import Address, as_input_error, standing_server
from .evaluate import conduct, flow_name
from .server import EmbeddedServer

# A flow's parameters are capped at 512 KB.
_BULKY = {"episode_indices", "episode_selectors"}
_STARTING = "starting Prefect"


def run_flow(evaluation: Evaluation, embedded: EmbeddedServer) -> None:
    """Play a run that the caller holds."""
    with connected(evaluation, embedded):
        asyncio.run(play_as_flow(evaluation))


async def play_as_flow(evaluation: Evaluation) -> None:
    """Inside another flow, this is a subflow."""
    name = flow_name(evaluation.job.spec.graph_name)

    @flow(name=name, flow_run_name=f"{name} {evaluation.folder.run_id}", persist_result=False)
    async def evaluate(request: dict[str, Any]) -> Any:
        return await conduct(evaluation)

    evaluation.phase = _STARTING
    request = evaluation.job.request.model_dump(exclude_defaults=True, exclude=_BULKY)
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
            yield
        return
    server = embedded.start()
    evaluation.notice(embedded.notice)
    server.wait_until_up()
    with Address(server.api_url, server.secret, embedded=True).in_use():
        try:
            yield
        finally:
            _flush_background_workers()
            embedded.keep_records(evaluation.folder.path / "processes")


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
