"""/api/eval/v2: starting evaluations through Prefect, and reading their folders."""

from __future__ import annotations

import asyncio
import threading
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, JsonValue

from ..analysis.experiments import conclude_experiment, list_experiments, status_of
from ..errors import InputError
from ..evaluation.experiments import is_experiment
from ..evaluation.request import EvalRequest
from ..runs import index
from ..runs.experiments import ExperimentFolder
from ..runs.folder import RunFolder
from ..runs.index import RunListing, RunOutline
from ..runs.options import OPTIONS
from ..runs.refusals import WaitingRun
from ..runs.results import ACTIVE, MetricSummary
from ..workspace import open_workspace
from .dependencies import OutFolder, TheSettings

router = APIRouter(prefix="/api/eval/v2")
# Planning imports the workspace, which is the whole process's.
_planning = threading.Lock()


class Submitted(BaseModel):
    run_id: str
    # One for each variant, task and seed that is to be played.
    run_ids: list[str]
    experiment_id: str | None = None
    flow_run_url: str | None
    status: str = "queued"
    via_subprocess: bool = True


@router.post("/start")
def start(body: dict[str, JsonValue], settings: TheSettings) -> Submitted:
    fields = _request_fields(body)
    overlay = str(fields.get("active_workspace_dir") or "") or None
    homes = (settings.workspace, settings.out)
    if overlay and not any(Path(overlay).resolve().is_relative_to(home) for home in homes):
        raise HTTPException(403, "active_workspace_dir must lie in the workspace or the outputs.")
    variants = _objects(fields.get("variants"))
    edited = (fields, *variants, *_objects(fields.get("tasks")))
    settings_given = _objects([fields.get("sweep"), *(each.get("overrides") for each in edited)])
    targets = [name for each in settings_given for name in each]
    if any(name.endswith((".hooks", ".python")) for name in targets) and not settings.allow_hooks:
        raise HTTPException(
            403, "Hooks and code sent over HTTP need a server started with --allow-hooks."
        )
    workspace = open_workspace(settings.workspace, overlay)
    try:
        for each in (fields, *variants):
            if each.get("graph_name") or not variants:
                each["graph_name"] = workspace.find_named(str(each.get("graph_name", "")))
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    return _submit(out=settings.out, workspace=settings.workspace, data=settings.data, **fields)


def _objects(given: object) -> list[dict[str, Any]]:
    """Return the objects in a list. Checking the request refuses anything else."""
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []


@router.get("/experiments")
def experiments(out: OutFolder) -> dict[str, Any]:
    listed, warnings = list_experiments(out)
    return {"experiments": [each.to_dict() for each in listed], "warnings": warnings}


@router.get("/experiments/{experiment_id}")
def read_experiment(experiment_id: str, out: OutFolder) -> dict[str, Any]:
    return conclude_experiment(_experiment(out, experiment_id)).to_dict()


@router.post("/experiments/{experiment_id}/resume")
def resume_experiment(
    experiment_id: str, out: OutFolder, body: dict[str, JsonValue] | None = None
) -> Submitted:
    folder, fields = _experiment(out, experiment_id), _request_fields(body or {})
    if status_of(folder) == "running":
        raise HTTPException(409, f"Experiment {experiment_id} has not ended.")
    fields.pop("active_workspace_dir", None)
    return _submit(out=out, resume=str(folder.path), **fields)


@router.post("/experiments/{experiment_id}/cancel")
def cancel_experiment(experiment_id: str, out: OutFolder) -> dict[str, str]:
    return {"experiment_id": experiment_id, "status": _experiment(out, experiment_id).cancel()}


def _experiment(out: Path, experiment_id: str) -> ExperimentFolder:
    try:
        folder = ExperimentFolder.find(out, experiment_id)
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    for run in folder.run_folders().values():
        _folder(out, run.run_id)
    return folder


@router.post("/runs/{run_id}/resume")
def resume(run_id: str, out: OutFolder, body: dict[str, JsonValue] | None = None) -> Submitted:
    folder, fields = _folder(out, run_id), _request_fields(body or {})
    if folder.state().status in ACTIVE:
        raise HTTPException(409, f"Run {run_id} has not ended.")
    fields.pop("active_workspace_dir", None)
    return _submit(out=out, resume=str(folder.path), **fields)


@router.post("/runs/{run_id}/cancel")
def cancel(run_id: str, out: OutFolder) -> dict[str, str]:
    return {"run_id": run_id, "status": _folder(out, run_id).cancel()}


@router.post("/stop")
def stop(out: OutFolder) -> dict[str, str]:
    active = _active(out)
    if len(active) != 1:
        detail = f"{len(active)} runs are active; cancel one by its id."
        raise HTTPException(409 if active else 404, detail)
    return cancel(active[0].run_id, out)


@router.get("/status")
def status(out: OutFolder) -> dict[str, Any]:
    active = _active(out)
    if not active:
        return {"status": "none", "run": None}
    run = read(active[0].run_id, out)
    del run["episodes"]
    counts = {"completed_count": run["completed"] + run["errors"], "error_count": run["errors"]}
    return {"status": run["status"], "run": run["config"] | run | counts}


@router.get("/waiting")
def waiting(out: OutFolder) -> list[WaitingRun]:
    from ..flows.deployments import waiting_runs

    return asyncio.run(waiting_runs(out))


@router.get("/runs")
def runs(
    out: OutFolder,
    limit: Annotated[int | None, Query(ge=1)] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    folders = index.run_folders(out)
    page = folders[offset : limit and offset + limit]
    body = {"runs": [_row(out, folder) for folder in page], "total": len(folders)}
    # FastAPI's own encoding of these rows would take longer than reading them.
    return Response(orjson.dumps(body), media_type="application/json")


def _row(out: Path, folder: RunFolder) -> dict[str, Any]:
    try:
        outline = index.stored_outline(folder)
        if outline.header.status == "queued":
            outline = index.stored_outline(_folder(out, folder.run_id))
    except Exception as error:  # noqa: BLE001 - one folder must not hide the others
        return RunListing.unreadable(folder, error).to_dict()
    saved = outline.header.completed + outline.header.errors
    row = _with_old_keys(outline)
    row.pop("episodes", None)
    return row | {"coverage": outline.header.coverage, "episode_count_saved": saved}


@router.get("/runs/{run_id}")
@router.get("/export/{run_id}")
def read(run_id: str, out: OutFolder) -> dict[str, Any]:
    folder = _folder(out, run_id)
    whole = index.stored_outline(folder).model_copy(update={"header": index.stored_summary(folder)})
    return _with_old_keys(whole)


def _request_fields(body: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Return the options that a body sets. Other keys are ignored: existing scripts send some."""
    fields = {"step_budget": body.get("max_steps")}
    for name, option in OPTIONS.items():
        if option.over_http and body.get(name) is not None:
            fields[name] = body[name]
        elif body.get(name):
            raise HTTPException(403, f"'{name}' cannot be set over HTTP.")
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _submit(**fields: object) -> Submitted:
    from ..flows.deployments import submit, submit_experiment

    request, experiment_id, status = EvalRequest.build(**fields), None, "queued"
    with _planning:
        if is_experiment(request):
            planned = asyncio.run(submit_experiment(request))
            experiment_id = planned.folder.experiment_id
            folders = [evaluation.folder for evaluation in planned.evaluations]
            if not folders:
                folders, status = list(planned.folder.run_folders().values()), "completed"
        else:
            folders = [asyncio.run(submit(request))]
    return Submitted(
        run_id=folders[0].run_id,
        run_ids=[folder.run_id for folder in folders],
        experiment_id=experiment_id,
        flow_run_url=folders[0].state().flow_run_url,
        status=status,
    )


def _folder(out: Path, run_id: str) -> RunFolder:
    try:
        folder = RunFolder.find(out, run_id)
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    if folder.state().status == "queued":
        from ..flows.deployments import close_if_abandoned

        asyncio.run(close_if_abandoned(folder))
    return folder


def _active(out: Path) -> list[RunListing]:
    return [run for run in index.list_runs(out).runs if run.status in ACTIVE]


def _with_old_keys(outline: RunOutline) -> dict[str, Any]:
    """Return our header, with the keys that AgentCanvas's scripts read."""
    summary = outline.header
    asked = ("selectors", "episode_selectors", "dataset", "episode_count", "step_budget")
    config = {"graph_name": summary.graph_name, "env_nodeset": outline.env_nodeset}
    config |= {"split": summary.split}
    return summary.to_dict() | {
        "config": config | {name: getattr(outline.request, name) for name in asked},
        "total_episodes": summary.total,
        "aggregate_metrics": _means(summary.metrics),
        "aggregate_by_task": {name: _means(task.metrics) for name, task in summary.by_task.items()},
    }


def _means(metrics: dict[str, MetricSummary]) -> dict[str, float | None]:
    return {name: metric.mean for name, metric in metrics.items()}
