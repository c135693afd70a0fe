"""/api/eval/v2: starting evaluations through Prefect, and reading their folders."""

from __future__ import annotations

import asyncio
import threading
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, JsonValue

from ..errors import InputError
from ..evaluation.experiments import MAX_RUNS
from ..evaluation.request import EvalRequest
from ..evaluation.spending_limits import new_cap_group
from ..runs import index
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
    # One for each seed.
    run_ids: list[str]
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
    targets = overrides if isinstance(overrides := fields.get("overrides"), dict) else ()
    if any(name.endswith((".hooks", ".python")) for name in targets) and not settings.allow_hooks:
        raise HTTPException(
            403, "Hooks and code sent over HTTP need a server started with --allow-hooks."
        )
    workspace = open_workspace(settings.workspace, overlay)
    try:
        fields["graph_name"] = workspace.find_named(str(fields.get("graph_name", "")))
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    return _submit(out=settings.out, workspace=settings.workspace, data=settings.data, **fields)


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
    from ..flows.deployments import submit

    request = EvalRequest.build(**fields)
    if request.sweep or request.variants or request.tasks or request.replace or request.remove:
        raise InputError("Start variants and tasks from the command line or a deployment.")
    if len(request.seeds or ()) > MAX_RUNS:
        raise InputError(f"seeds: the limit is {MAX_RUNS}.")
    seeded = [request.model_copy(update={"seed": s, "seeds": None}) for s in request.seeds or ()]
    cap_group = new_cap_group(request) if seeded else None
    with _planning:
        folders = [asyncio.run(submit(each, cap_group)) for each in seeded or [request]]
    ids, link = [folder.run_id for folder in folders], folders[0].state().flow_run_url
    return Submitted(run_id=ids[0], run_ids=ids, flow_run_url=link)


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
