"""The flows that deployments run. Any other attribute is `evaluate`, named for a bundled graph."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from coolname.data import config as name_words
from prefect import flow, get_client, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed, State

from ..analysis.search_planning import SearchOptions, plan_search
from ..errors import AgentCanvasError, InputError
from ..evaluation.driver import Evaluation
from ..evaluation.experiments import is_experiment, plan_experiment
from ..evaluation.job import Job, plan_job
from ..evaluation.request import EvalRequest, SearchRequest
from ..evaluation.resume import plan_resume
from ..paths import BUNDLED, out_folder
from ..runs.experiments import ExperimentFolder
from ..runs.folder import RunFolder, now
from ..runs.options import CHANGEABLE, DEFAULTS, OPTIONS
from ..runs.refusals import Refusal, record_refusal
from ..runs.results import checked_label
from .blocks import export_credentials
from .evaluate import conduct, flow_name, ui_url
from .local import (
    EXPERIMENT_FLOW,
    SEARCH_FLOW,
    conclude_flow,
    flow_run_name,
    play_rounds,
    play_runs,
)

_OUR_ENDING = re.compile(r"((^| )exp_| )(\d{8}_\d{6}(_\d+)?|refused \d\d:\d\d:\d\d)$")


class _Field(NamedTuple):
    """A flow's parameter that is not in the request."""

    type: Any
    default: Any
    help: str


_CREDENTIALS = _Field(
    list[str], [], "Names of AgentCanvas LLM Credentials blocks. Never a key itself."
)
_OF_SEARCHES = {
    "budget": _Field(int | None, None, "The most episodes to play in all, with the held-out ones."),
    "ranges": _Field(dict[str, Any], {}, 'Settings to draw, as in {"NODE.KEY": "1:64:int:log"}.'),
    "trials": _Field(int | None, None, "How many variants to draw from the ranges and the sweep."),
    "metric": _Field(str | None, None, "The metric to choose by. By default, the best-known."),
    "better": _Field(
        Literal["higher", "lower"] | None, None, "Its direction, if the env declares none."
    ),
    "holdout": _Field(str | None, None, "Score the winner on this split, and set no scenes aside."),
}


async def _evaluate(**parameters: Any) -> State[Any]:
    credentials = parameters.pop("credentials")
    given = await _asked_for(parameters)
    try:
        await export_credentials(credentials)
        request, link = _request_and_link(EvalRequest, given)
        if is_experiment(request):
            return await _play_experiment(request, link)
        if not link.exists() and _was_cancelled_unstarted(request):
            return Cancelled(message="It was cancelled before it started.")
        evaluation = Evaluation(await _plan(request))
    except AgentCanvasError as error:
        return await _refuse(given, error)
    link.parent.mkdir(exist_ok=True)
    link.write_text(str(evaluation.folder.path))
    await _name_flow_run(evaluation.job.spec.graph_name, evaluation.folder.run_id)
    try:
        with evaluation.held():
            return await conduct(evaluation)
    except AgentCanvasError as error:
        return Failed(message=str(error))


async def _search(**parameters: Any) -> State[Any]:
    credentials = parameters.pop("credentials")
    own = {name: parameters.pop(name) for name in _OF_SEARCHES}
    given = await _asked_for(parameters)
    try:
        await export_credentials(credentials)
        request, link = _request_and_link(SearchRequest, given)
        with ExitStack() as held:
            searcher = await plan_search(request, (), SearchOptions(**own), held)
            link.parent.mkdir(exist_ok=True)
            link.write_text(str(searcher.folder.path))
            await _name_flow_run(flow_run_name(searcher.folder))
            return await play_rounds(searcher, await searcher.next_runs())
    except AgentCanvasError as error:
        return await _refuse(given, error)


def _request_and_link(kind: type[EvalRequest], given: dict[str, Any]) -> tuple[EvalRequest, Path]:
    """Return the request, and the file that names this flow run's folder once it has one."""
    request = kind.build(**given)
    # The server's Retry runs the flow again under the same id.
    link = Path(str(request.out)) / "flow_runs" / flow_run.id
    if not (request.name or request.resume):
        with suppress(InputError):
            request.name = checked_label(_typed_name())
    if link.exists():
        request = kind.build(**given | {"resume": link.read_text()})
    return request, link


async def _play_experiment(request: EvalRequest, link: Path) -> State[Any]:
    """Play a subflow for each run that the experiment lacks. The link leads a retry to it."""
    stored = request.resume and ExperimentFolder.meant_by(Path(str(request.out)), request.resume)
    runs = list(stored.run_folders().values()) if stored else []
    skip = [run.run_id for run in runs if _is_stale(run)]
    try:
        planned = await plan_experiment(request, skip=skip)
    except InputError as error:
        for run in (run for run in runs if flow_run.id in run.state().submissions):
            _end_if_queued(run, error)
        raise
    link.parent.mkdir(exist_ok=True)
    link.write_text(str(planned.folder.path))
    await _name_flow_run(flow_run_name(planned.folder))
    with planned.folder.held(), planned.queued():
        return await play_runs(planned) or await conclude_flow(planned.folder)


async def _refuse(given: dict[str, Any], error: AgentCanvasError) -> State[Any]:
    graph_name = Path(given.get("graph_name", "")).name.removesuffix(".json")
    refusal = Refusal(graph_name=graph_name, cause=str(error), flow_run_url=ui_url(flow_run.id))
    for line in refusal.cause.splitlines():
        get_run_logger().error(line)
    # A run that was submitted with its folder names no graph, and shows the cause there.
    if graph_name:
        out = out_folder(given.get("out"))
        record_refusal(out, flow_run.id, refusal)
        if not (out / "flow_runs" / flow_run.id).exists():
            await _name_flow_run(graph_name, f"refused {refusal.refused_at.astimezone():%H:%M:%S}")
    return Failed(message=refusal.cause)


def _was_cancelled_unstarted(request: EvalRequest) -> bool:
    if not request.resume:
        return False
    return _is_stale(RunFolder.locate(Path(str(request.out)), request.resume))


def _is_stale(folder: RunFolder) -> bool:
    """Return whether a run was submitted to this flow run, and cancelled or taken over since."""
    state = folder.state()
    stale = state.status == "cancelled" or state.flow_run_id != flow_run.id
    return stale and flow_run.id in state.submissions and flow_run.run_count < 2


async def _asked_for(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters less the defaults that Prefect filled in, which a resume must omit."""
    async with get_client() as client:
        stated = CHANGEABLE & (await client.read_flow_run(flow_run.id)).parameters.keys()
    return {k: v for k, v in parameters.items() if k in stated or v != DEFAULTS[k]}


async def _plan(request: EvalRequest) -> Job:
    if not request.resume:
        return await plan_job(request)
    folder = RunFolder.locate(Path(str(request.out)), request.resume)
    folder.cancel_request.unlink(missing_ok=True)
    try:
        return await plan_resume(request)
    except InputError as error:
        _end_if_queued(folder, error)
        raise


def _end_if_queued(folder: RunFolder, error: InputError) -> None:
    state = folder.state()
    if state.status == "queued":
        state.status, state.error, state.finished_at = "incomplete", str(error), now()
        folder.write_state(state)
        folder.mark_done()


def _typed_name() -> str:
    """Return the name that a user gave the flow run, or nothing if Prefect or we made it up."""
    name = flow_run.name or ""
    # Prefect does not say which it is. Its own are an adjective and an animal from these lists.
    adjective, _, animal = name.partition("-")
    is_prefects = _is_among(adjective, "adj_any") and _is_among(animal, "subj")
    return "" if is_prefects or _OUR_ENDING.search(name) else name


def _is_among(word: str, kind: str) -> bool:
    lists: Any = name_words
    return any(word in lists[name]["words"] for name in lists[kind]["lists"])


async def _name_flow_run(*parts: str) -> None:
    if _typed_name():
        return
    name = flow_name(" ".join(parts))
    with suppress(Exception):
        async with get_client() as client:
            await client.set_flow_run_name(flow_run.id, name)


def _as_flow(function: Any, name: str, description: str, own: Mapping[str, _Field]) -> Any:
    """Return a flow whose typed, described parameters are the request's fields and its own."""
    own, keyword = {**own, "credentials": _CREDENTIALS}, inspect.Parameter.KEYWORD_ONLY
    further = (
        inspect.Parameter(n, keyword, default=f.default, annotation=f.type) for n, f in own.items()
    )
    fields = inspect.signature(EvalRequest).parameters.values()
    function.__signature__ = inspect.Signature([*fields, *further])
    helps = {n: each.help for n, each in OPTIONS.items()} | {n: f.help for n, f in own.items()}
    lines = "".join(f"    {field}: {text}\n" for field, text in helps.items())
    function.__doc__ = f"{description}\n\nArgs:\n{lines}"
    return flow(name=name, description=description, persist_result=False)(function)


evaluate = _as_flow(_evaluate, "evaluate", "Score a graph over episodes.", {})
search = _as_flow(
    _search, SEARCH_FLOW, "Find the best variant, and score it on held-out episodes.", _OF_SEARCHES
)
experiment = evaluate.with_options(
    name=EXPERIMENT_FLOW, description="Score variants of an agent on tasks, over seeds."
)


def __getattr__(name: str) -> Any:
    if not (BUNDLED / "graphs" / f"{name}.json").is_file():
        raise AttributeError(f"there is no bundled graph {name!r}")
    return evaluate.with_options(name=name)
