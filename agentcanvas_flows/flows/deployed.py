"""The flow that deployments run. Any other attribute is that flow, named for a bundled graph."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from coolname.data import config as name_words
from prefect import flow, get_client, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed, State

from ..errors import AgentCanvasError, InputError
from ..evaluation.driver import Evaluation
from ..evaluation.experiments import is_experiment, plan_experiment
from ..evaluation.job import Job, plan_job
from ..evaluation.request import EvalRequest
from ..evaluation.resume import plan_resume
from ..paths import BUNDLED, out_folder
from ..runs.experiments import ExperimentFolder
from ..runs.folder import RunFolder, now
from ..runs.options import CHANGEABLE, DEFAULTS, OPTIONS
from ..runs.refusals import Refusal, record_refusal
from ..runs.results import checked_label
from .blocks import export_credentials
from .evaluate import conduct, flow_name, ui_url
from .local import EXPERIMENT_FLOW, conclude_flow, flow_run_name, play_runs

_OUR_ENDING = re.compile(r"((^| )exp_| )(\d{8}_\d{6}(_\d+)?|refused \d\d:\d\d:\d\d)$")
_CREDENTIALS = "Names of AgentCanvas LLM Credentials blocks. Never a key itself."


async def _evaluate(**parameters: Any) -> State[Any]:
    credentials = parameters.pop("credentials")
    given = await _asked_for(parameters)
    try:
        await export_credentials(credentials)
        request = EvalRequest.build(**given)
        # The server's Retry runs the flow again under the same id.
        link = Path(str(request.out)) / "flow_runs" / flow_run.id
        if not (request.name or request.resume):
            with suppress(InputError):
                request.name = checked_label(_typed_name())
        if link.exists():
            request = EvalRequest.build(**given | {"resume": link.read_text()})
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


def _declare_request(function: Any) -> Any:
    """Give the flow the request's fields as typed, described parameters, for the UI's form."""
    own = inspect.signature(EvalRequest).parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    credentials = inspect.Parameter("credentials", keyword, default=[], annotation=list[str])
    function.__signature__ = inspect.Signature([*own, credentials])
    lines = "".join(f"    {name}: {option.help}\n" for name, option in OPTIONS.items())
    lines += f"    credentials: {_CREDENTIALS}\n"
    function.__doc__ = f"Score a graph over episodes.\n\nArgs:\n{lines}"
    return function


evaluate = flow(name="evaluate", description="Score a graph over episodes.", persist_result=False)(
    _declare_request(_evaluate)
)
experiment = evaluate.with_options(
    name=EXPERIMENT_FLOW, description="Score variants of an agent on tasks, over seeds."
)


def __getattr__(name: str) -> Any:
    if not (BUNDLED / "graphs" / f"{name}.json").is_file():
        raise AttributeError(f"there is no bundled graph {name!r}")
    return evaluate.with_options(name=name)
