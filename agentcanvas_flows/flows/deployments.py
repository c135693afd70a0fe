"""The work pool, the deployments of graphs, experiments and searches, and submitting to them."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Crashed
from prefect.utilities.callables import parameter_schema
from prefect.workers.process import ProcessWorker

from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..evaluation.experiments import PlannedExperiment, plan_experiment
from ..evaluation.job import plan_job
from ..evaluation.request import EvalRequest
from ..evaluation.resume import plan_resume
from ..graph.storage import read_graph
from ..paths import BUNDLED, out_folder
from ..resources.rules import PRIORITIES
from ..runs.folder import RunFolder, now
from ..runs.numerals import counted
from ..runs.refusals import WaitingRun
from ..workspace import open_workspace
from . import deployed
from .admission import create_limits
from .artifacts import as_text
from .blocks import LLMCredentials
from .connecting import as_input_error, standing_server
from .evaluate import flow_name, ui_url
from .local import EXPERIMENT_FLOW, SEARCH_FLOW, flow_run_name

POOL = "gpu"
# A run that waits for memory is a process too.
_MAX_RUNS_AT_ONCE = 16


@contextmanager
def on_standing_server() -> Iterator[None]:
    server = standing_server()
    if server is None:
        raise InputError("No Prefect server is up. Run `agentcanvas up`, or set PREFECT_API_URL.")
    with server.in_use():
        try:
            yield
        except httpx.HTTPError as error:
            raise as_input_error(error) from None


async def deploy_all(places: EvalRequest) -> tuple[list[str], list[str]]:
    """Deploy each scored graph with the request's folders. Return names and warnings."""
    workspace = open_workspace(places.workspace)
    files = list(workspace.graph_files().items())
    stems = Counter(path.stem for _, path in files)
    names, warnings = [], []
    async with get_client() as client:
        await _create_pool(client)
        await create_limits(client)
        await LLMCredentials.aregister_type_and_schema(client=client)
        await _deploy(client, None, places, "")
        await _deploy(client, None, places, "", deployed.search)
        for graph_name, path in files:
            try:
                graph = read_graph(path)
            except InputError as error:
                warnings.append(f"Not deployed: {error}")
                continue
            if graph.eval_graph and graph.kind != "node":
                name = path.stem if stems[path.stem] == 1 else graph_name
                await _deploy(client, name, places, graph.description or "")
                names.append(f"{flow_name(name)}/eval")
                if not path.is_relative_to(BUNDLED / "graphs") and (
                    faults := workspace.check(path).errors
                ):
                    warnings.append(_does_not_validate(name, faults))
    return list(dict.fromkeys([*names, f"{EXPERIMENT_FLOW}/eval", f"{SEARCH_FLOW}/run"])), warnings


def _does_not_validate(name: str, faults: list[str]) -> str:
    return (
        f"Graph {name} is deployed, but has {counted(len(faults), 'fault')}: {faults[0]}\n"
        f"  For the whole report, run: agentcanvas validate {shlex.quote(name)}"
    )


async def _create_pool(client: PrefectClient) -> None:
    """Create the pool and its queues. What somebody has changed in existing ones stays."""
    template = ProcessWorker.get_default_base_job_template()
    pool = WorkPoolCreate(
        name=POOL, type="process", base_job_template=template, concurrency_limit=_MAX_RUNS_AT_ONCE
    )
    with suppress(ObjectAlreadyExists):
        await client.create_work_pool(pool)
    if (found := await client.read_work_pool(POOL)).type != "process":
        raise InputError(f"The work pool '{POOL}' is of type {found.type}; it must be 'process'.")
    for priority, name in enumerate(PRIORITIES, 1):
        with suppress(ObjectAlreadyExists):
            await client.create_work_queue(name, priority=priority, work_pool_name=POOL)


async def _deploy(
    client: PrefectClient, name: str | None, places: EvalRequest, description: str, flow: Any = None
) -> UUID:
    """Deploy the graph of this name, or with None a flow that is given its variants."""
    flow = flow or (deployed.evaluate if name else deployed.experiment)
    folders = places.model_dump(include={"workspace", "out", "data"}, exclude_none=True)
    if not Path(folders["workspace"]).is_dir():
        del folders["workspace"]
    return await client.create_deployment(
        await client.create_flow_from_name(flow_name(name or flow.name)),
        # A graph may be named "search" too.
        "run" if flow is deployed.search else "eval",
        description=as_text(description) or flow.description,
        entrypoint=f"{deployed.__name__}.{flow.name}",
        work_pool_name=POOL,
        work_queue_name="normal",
        parameters={"graph_name": name or "", **folders},
        parameter_openapi_schema=parameter_schema(flow.fn).model_dump_for_openapi(),
        enforce_parameter_schema=True,
        # A run would otherwise start in a temporary folder.
        job_variables={"working_dir": str(Path.cwd())},
        pull_steps=[],
    )


async def submit(request: EvalRequest) -> RunFolder:
    """Check a request as `eval` does, make its folder, and leave it to a worker."""
    with on_standing_server():
        job = await (plan_resume if request.resume else plan_job)(request)
        if job.folder is not None and job.folder.state().status == "queued":
            raise InputError(f"Run {job.folder.run_id} is already queued.")
        evaluation = Evaluation(job)
        folder, graph_name = evaluation.folder, job.spec.graph_name
        name = f"{flow_name(graph_name)} {folder.run_id}"
        try:
            flow_run_id = await _create_flow_run(
                graph_name, name, folder.path, request, job.request
            )
        except (httpx.HTTPError, InputError):
            evaluation.discard()
            raise
        _note_submission(folder, flow_run_id)
    return folder


async def submit_experiment(request: EvalRequest) -> PlannedExperiment:
    """Plan an experiment or its rest as `eval` does, and leave all its runs to one worker."""
    with on_standing_server():
        planned = await plan_experiment(request)
        if not planned.evaluations:
            return planned
        name, first = flow_run_name(planned.folder), planned.evaluations[0].job.request
        try:
            flow_run_id = await _create_flow_run(None, name, planned.folder.path, request, first)
        except (httpx.HTTPError, InputError):
            planned.discard()
            raise
        for evaluation in planned.evaluations:
            _note_submission(evaluation.folder, flow_run_id)
    return planned


async def _create_flow_run(
    graph_name: str | None, name: str, path: Path, given: EvalRequest, planned: EvalRequest
) -> str:
    """Have a graph's deployment, or the experiments', resume this folder. Return the flow run."""
    # The folder holds the request. The deployment's own graph and folders must not apply.
    parameters = given.model_dump(exclude_unset=True) if given.resume else {}
    parameters |= planned.model_dump(include={"workspace", "data", "priority", "attach"})
    parameters |= {"graph_name": "", "resume": str(path), "out": given.out}
    async with get_client() as client:
        try:
            deployment = f"{flow_name(graph_name or EXPERIMENT_FLOW)}/eval"
            deployment_id = (await client.read_deployment_by_name(deployment)).id
        except ObjectNotFound:
            await _create_pool(client)
            deployment_id = await _deploy(client, graph_name, planned, "")
        created = await client.create_flow_run_from_deployment(
            deployment_id, parameters=parameters, name=name, work_queue_name=planned.priority
        )
    return str(created.id)


def _note_submission(folder: RunFolder, flow_run_id: str) -> None:
    state = folder.state()
    state.status, state.error, state.waiting = "queued", None, "No worker has taken it yet."
    state.flow_run_id, state.flow_run_url = flow_run_id, ui_url(flow_run_id)
    state.submissions = [*state.submissions, flow_run_id]
    folder.write_state(state)


async def waiting_runs(out: Path) -> list[WaitingRun]:
    """Return the runs for this folder that were started in Prefect, and have no folder yet."""
    unstarted = {"state": {"type": {"any_": ["SCHEDULED", "PENDING"]}}}
    with on_standing_server():
        async with get_client() as client:
            found = await client.read_flow_runs(
                flow_run_filter=FlowRunFilter.model_validate(unstarted),
                work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [POOL]}}),
                sort=FlowRunSort.EXPECTED_START_TIME_ASC,
            )
        return [
            WaitingRun(
                name=run.name,
                graph_name=str(run.parameters["graph_name"]),
                state=run.state_name or "",
                flow_run_url=ui_url(str(run.id)),
            )
            for run in found
            if run.parameters.get("graph_name")
            and out_folder(run.parameters.get("out")) == out_folder(out)
            and not (out / "flow_runs" / str(run.id)).exists()
        ]


async def close_if_abandoned(folder: RunFolder) -> None:
    """End a queued run whose flow run was cancelled, deleted or crashed before it began."""
    if not (submissions := folder.state().submissions):
        return  # It waits in an experiment, and has no flow run yet.
    flow_run_id = submissions[-1]
    with suppress(InputError), on_standing_server():
        async with get_client() as client:
            try:
                found = (await client.read_flow_run(UUID(flow_run_id))).state
            except ObjectNotFound:
                found = Crashed(name="deleted")
        state = folder.state()
        if (
            found
            and found.is_final()
            and (state.status, state.flow_run_id) == ("queued", flow_run_id)
        ):
            state.status = "cancelled" if found.is_cancelled() else "interrupted"
            state.error = f"Its flow run was {found.name} before it began. {found.message or ''}"
            state.finished_at = now()
            folder.write_state(state)
            folder.mark_done()
