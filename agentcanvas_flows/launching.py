"""Planning an evaluation or a sweep, and seeing it through in this process.

Prefect is imported only once the request has been accepted.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from .analysis.sweeps import Sweep, check_in_force, conclude_sweep, settings_to_try
from .evaluation.driver import Evaluation
from .evaluation.job import plan_job
from .evaluation.request import EvalRequest
from .evaluation.resume import plan_resume
from .graph.model import Graph
from .runs.results import Summary
from .workspace import Source

# Gives the context that a run is played in, such as a progress display.
Watch = Callable[[Evaluation], AbstractContextManager[Any]]


def launch_evaluation(
    graph: Source | None, options: Mapping[str, Any], watch: Watch = nullcontext
) -> Summary:
    request, built = _request(graph, options)
    agent = built if callable(built) else None
    planning = plan_resume(request, agent) if request.resume else plan_job(request, built)
    evaluation = Evaluation(asyncio.run(planning))
    evaluation.folder.cancel_request.unlink(missing_ok=True)
    try:
        with evaluation.held(), watch(evaluation):
            if evaluation.todo():
                from .flows.local import run_flow

                run_flow(evaluation)
    except (KeyboardInterrupt, asyncio.CancelledError, OSError):
        if evaluation.state.status == "running":
            raise
    if evaluation.refusal is not None:
        raise evaluation.refusal
    return evaluation.summary()


def launch_sweep(
    graph: Source | None,
    values: Mapping[str, Sequence[Any]],
    options: Mapping[str, Any],
    watch: Watch = nullcontext,
) -> Sweep:
    request, built = _request(graph, options)
    settings = settings_to_try(values, request)
    variants = (request.model_copy(update={"overrides": request.overrides | s}) for s in settings)
    # A fault in the last variant is found before the first is played.
    jobs = [asyncio.run(plan_job(variant, built)) for variant in variants]
    for job in jobs:
        check_in_force(job.request.overrides, values, job.subject.opened.graph)
    evaluations = [Evaluation(job) for job in jobs]
    folders = [evaluation.folder for evaluation in evaluations]
    try:
        for evaluation in evaluations:
            evaluation.queue("Waiting for its turn in a sweep.")
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            from .flows.sweep import run_sweep

            run_sweep(settings, evaluations, watch)
    finally:
        for folder in (folder for folder in folders if not folder.is_held()):
            folder.cancel()
    return conclude_sweep(settings, folders)


def _request(graph: Source | None, options: Mapping[str, Any]) -> tuple[EvalRequest, Source | None]:
    built = graph if isinstance(graph, Graph) or callable(graph) else None
    name = None if built or graph is None else str(graph)
    request = EvalRequest.build(graph_name=name, **options)
    if request.ray_address:
        from .flows.on_ray import check_request

        check_request(request)
    return request, built
