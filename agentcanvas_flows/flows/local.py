"""Running the eval flow in this process, on the configured server or on an embedded one."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import flow
from prefect.exceptions import TerminationSignal
from prefect.logging.configuration import setup_logging
from prefect.settings import PREFECT_API_URL, temporary_settings

from ..errors import InputError
from ..evaluation.driver import Evaluation
from .evaluate import conduct, flow_name
from .server import embedded_server, standing_server

# A flow's parameters are capped at 512 KB.
_BULKY = {"episode_indices", "episode_selectors"}
_STARTING = "starting Prefect"


def run_flow(evaluation: Evaluation) -> None:
    """Play a run that the caller holds."""
    with connected(evaluation):
        asyncio.run(play_as_flow(evaluation))


async def play_as_flow(evaluation: Evaluation) -> None:
    """Inside another flow, this is a subflow."""
    name, began = flow_name(evaluation.job.spec.graph_name), asyncio.Event()

    @flow(name=name, flow_run_name=f"{name} {evaluation.folder.run_id}", persist_result=False)
    async def evaluate(request: dict[str, Any]) -> Any:
        began.set()
        return await conduct(evaluation)

    evaluation.phase = _STARTING
    request = evaluation.job.request.model_dump(exclude_defaults=True, exclude=_BULKY)
    running: Any = evaluate(request, return_state=True)
    state = await running
    if state.is_crashed() or (evaluation.todo() and not began.is_set()):
        raise InputError(f"The Prefect flow did not finish: {state.message}")


@contextmanager
def connected(evaluation: Evaluation) -> Iterator[None]:
    """Flows in the block have a server. An embedded one logs to this run's folder."""
    evaluation.phase = _STARTING
    with _server(evaluation), _quiet_console():
        try:
            yield
        except TerminationSignal:
            # Prefect takes SIGTERM over while a flow runs.
            raise KeyboardInterrupt from None


@contextmanager
def _server(evaluation: Evaluation) -> Iterator[None]:
    if standing := standing_server():
        with temporary_settings({PREFECT_API_URL: standing}):
            yield
        return
    log = evaluation.folder.path / "processes" / "prefect.log"
    with embedded_server(log) as api_url, temporary_settings({PREFECT_API_URL: api_url}):
        try:
            yield
        finally:
            _flush_background_workers()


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
