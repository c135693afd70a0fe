"""Planning an evaluation or a sweep, and seeing it through in this process.

Prefect is imported only once the request has been accepted, while its server is starting.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from ..agents import is_agent_object
from ..analysis.sweeps import Sweep, plan_sweep
from ..errors import InputError
from ..evaluation.driver import Evaluation, Watch
from ..evaluation.job import plan_job
from ..evaluation.request import EvalRequest
from ..evaluation.resume import plan_rerun, plan_resume
from ..graph.model import Graph
from ..runs.results import Summary
from ..workspace import Source
from .server import EmbeddedServer


def prepare_rerun(
    run: str, options: Mapping[str, Any], files: Sequence[str | Path] = ()
) -> Evaluation:
    """Copy a run's record to a new folder, and plan to play it."""
    paths = [Path(file).expanduser().absolute() for file in files]
    for path in (path for path in paths if not path.exists()):
        raise InputError(f"--file {path}: there is no such file or folder.")
    return Evaluation(asyncio.run(plan_rerun(run, options, paths)))


def launch(evaluation: Evaluation, embedded: EmbeddedServer, watch: Watch = nullcontext) -> Summary:
    """Play what a run lacks, in a flow of this process."""
    if evaluation.job.request.shard:
        embedded.use_private_database()

    def play_in_a_flow() -> None:
        from .local import run_flow

        run_flow(evaluation, embedded)

    return carry_out(evaluation, play_in_a_flow, watch)


def carry_out(
    evaluation: Evaluation, play: Callable[[], None], watch: Watch = nullcontext
) -> Summary:
    """Hold the run while `play` plays its episodes, and leave its record closed."""
    try:
        with evaluation.held(), watch(evaluation):
            if evaluation.todo():
                evaluation.spawn_lanes()
                play()
    except (KeyboardInterrupt, asyncio.CancelledError, OSError):
        if evaluation.state.status == "running":
            raise
    except InputError:
        evaluation.discard()
        raise
    if evaluation.refusal is not None:
        raise evaluation.refusal
    return evaluation.summary()


def prepare_evaluation(graph: Source | None, options: Mapping[str, Any]) -> Evaluation:
    """Check the request, and make or find its run's folder."""
    request, built = _request(graph, options)
    agent = built if is_agent_object(built) else None
    planning = plan_resume(request, agent) if request.resume else plan_job(request, built)
    evaluation = Evaluation(asyncio.run(planning))
    evaluation.folder.cancel_request.unlink(missing_ok=True)
    return evaluation


def launch_sweep(
    graph: Source | None,
    values: Mapping[str, Sequence[Any]] | None,
    options: Mapping[str, Any],
    embedded: EmbeddedServer,
    watch: Watch = nullcontext,
) -> Sweep:
    """Play each combination of `values` with each of the request's seeds."""
    request, built = _request(graph, options)
    sweep = asyncio.run(plan_sweep(request, built, values))
    with sweep.queued(), suppress(KeyboardInterrupt, asyncio.CancelledError):
        from .local import run_sweep

        run_sweep(sweep, embedded, watch)
    return sweep.conclude()


def _request(graph: Source | None, options: Mapping[str, Any]) -> tuple[EvalRequest, Source | None]:
    built = graph if isinstance(graph, Graph) or is_agent_object(graph) else None
    name = None if built is not None or graph is None else str(graph)
    request = EvalRequest.build(graph_name=name, **options)
    if request.ray_address:
        from .on_ray import check_request

        check_request(request)
    return request, built
