"""Planning an evaluation or an experiment, and seeing it through in this process.

Prefect is imported only once the request has been accepted, while its server is starting.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

from ..agents import is_agent_object
from ..analysis.experiments import Experiment, conclude_experiment
from ..analysis.search_planning import SearchOptions, plan_search
from ..analysis.search_result import Search, conclude_search
from ..errors import InputError
from ..evaluation.driver import Evaluation, Watch
from ..evaluation.experiments import PlannedExperiment, is_experiment, plan_experiment
from ..evaluation.job import plan_job
from ..evaluation.request import EvalRequest, SearchRequest
from ..evaluation.resume import plan_rerun, plan_resume
from ..graph.model import Graph
from ..runs.results import Summary
from ..workspace import Source
from .server import EmbeddedServer

# One agent, or the variants of an experiment: in a list, or by their labels.
Agents = Source | Sequence[Source] | Mapping[str, Source] | None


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
            if evaluation.todo() or evaluation.job.judge:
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
    request, (built, *_) = request_for(graph, options)
    agent = built if is_agent_object(built) else None
    planning = plan_resume(request, agent) if request.resume else plan_job(request, built)
    evaluation = Evaluation(asyncio.run(planning))
    evaluation.folder.cancel_request.unlink(missing_ok=True)
    return evaluation


def asks_for_experiment(agents: Agents, options: Mapping[str, Any]) -> bool:
    """Return whether these make or resume an experiment, and not a single run."""
    return is_experiment(request_for(agents, options)[0])


def launch_experiment(
    agents: Agents, options: Mapping[str, Any], embedded: EmbeddedServer, watch: Watch = nullcontext
) -> Experiment:
    """Plan a new experiment or the rest of a stored one, and play it."""
    planned = asyncio.run(plan_experiment(*request_for(agents, options)))
    with planned.folder.held():
        play_planned(planned, embedded, watch)
    return conclude_experiment(planned.folder)


def play_planned(
    planned: PlannedExperiment, embedded: EmbeddedServer, watch: Watch = nullcontext
) -> None:
    """Play the runs of an experiment that the caller holds, in a flow of this process."""
    if not planned.evaluations:
        return
    if planned.evaluations[0].job.request.shard:
        embedded.use_private_database()
    with planned.queued(), suppress(KeyboardInterrupt, asyncio.CancelledError):
        from .local import run_experiment

        run_experiment(planned, embedded, watch)


def launch_search(
    agents: Agents,
    options: Mapping[str, Any],
    own: SearchOptions,
    embedded: EmbeddedServer,
    watch: Watch = nullcontext,
) -> Search:
    """Plan a new search or go on with a stored one, and play it."""
    with ExitStack() as held:
        searcher = asyncio.run(plan_search(*request_for(agents, options, SearchRequest), own, held))
        try:
            if first := asyncio.run(searcher.next_runs()):
                from .local import run_search

                run_search(searcher, first, embedded, watch)
        except (KeyboardInterrupt, asyncio.CancelledError):
            searcher.stop("It was cancelled.")
        return conclude_search(searcher.folder)


def request_for(
    agents: Agents, options: Mapping[str, Any], kind: type[EvalRequest] = EvalRequest
) -> tuple[EvalRequest, list[Source | None]]:
    """Return the request, and for each agent its object, or None if the request names it."""
    each: list[Any] = [agents]
    if isinstance(agents, list | tuple | Mapping):
        each = list(agents.values() if isinstance(agents, Mapping) else agents) or [None]
    built: list[Source | None] = [
        one if isinstance(one, Graph) or is_agent_object(one) else None for one in each
    ]
    names = [None if one is own else str(one) for one, own in zip(each, built, strict=True)]
    if len(each) == 1 and not isinstance(agents, Mapping):
        request = kind.build(graph_name=names[0], **options)
    elif options.get("variants"):
        raise InputError("Give several agents or `variants`, not both.")
    else:
        labels = list(agents or [""]) if isinstance(agents, Mapping) else [""] * len(each)
        variants = [
            {key: text for key, text in (("label", label), ("graph_name", name)) if text}
            for label, name in zip(labels, names, strict=True)
        ]
        request = kind.build(**{**options, "variants": variants})
    if request.ray_address:
        from .on_ray import check_request

        check_request(request)
    return request, built
