"""/api/eval/v2: starting evaluations through Prefect, and reading their folders."""

from __future__ import annotations

import asyncio
import threading
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response

from ..analysis.sweep_planning import MAX_RUNS
from ..errors import InputError
from ..evaluation.request import EvalRequest
from ..evaluation.spending_limits import new_cap_group
from ..runs.folder import RunFolder
from ..runs.index import (
    RunListing,
    RunOutline,
    list_runs,
    run_folders,
    stored_outline,
    stored_summary,
)
from ..runs.options import OPTIONS
from ..runs.results import ACTIVE, MetricSummary
from ..workspace import open_workspace
from .dependencies import OutFolder, TheSettings

router = APIRouter(prefix="/api/eval/v2")
# Planning imports the workspace, which is the whole process's.
_planning = threading.Lock()


@router.post("/start")
def start(body: dict[str, Any], settings: TheSettings) -> dict[str, Any]:
    fields = _request_fields(body)
    overlay = fields.get("active_workspace_dir")
    homes = (settings.workspace, settings.out)
    if overlay and not any(Path(str(overlay)).resolve().is_relative_to(home) for home in homes):
        raise HTTPException(403, "active_workspace_dir must lie in the workspace or the outputs.")
    if (
        any(key.endswith((".hooks", ".python")) for key in _keys(fields.get("overrides")))
        and not settings.allow_hooks
    ):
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
def resume(run_id: str, out: OutFolder, body: dict[str, Any] | None = None) -> dict[str, Any]:
    folder, fields = _folder(out, run_id), _request_fields(body or {})
    if folder.state().status in ACTIVE:
        raise HTTPException(409, f"Run {run_id} has not ended.")
    fields.pop("active_workspace_dir", None)
    return _submit(out=out, resume=str(folder.path), **fields)


@router.post("/runs/{run_id}/cancel")
def cancel(run_id: str, out: OutFolder) -> dict[str, Any]:
    return {"run_id": run_id, "status": _folder(out, run_id).cancel()}


@router.post("/stop")
def stop(out: OutFolder) -> dict[str, Any]:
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


@router.get("/runs")
def runs(
    out: OutFolder,
    limit: Annotated[int | None, Query(ge=1)] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    folders = run_folders(out)
    page = folders[offset : limit and offset + limit]
    body = {"runs": [_row(out, folder) for folder in page], "total": len(folders)}
    # FastAPI's own encoding of these rows would take longer than reading them.
    return Response(orjson.dumps(body), media_type="application/json")


def _row(out: Path, folder: RunFolder) -> dict[str, Any]:
    try:
        outline = stored_outline(folder)
        if outline.header.status == "queued":
            outline = stored_outline(_folder(out, folder.run_id))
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
    whole = stored_outline(folder).model_copy(update={"header": stored_summary(folder)})
    return _with_old_keys(whole)


def _keys(table: Any) -> list[str]:
    return list(map(str, table)) if isinstance(table, dict) else []


def _request_fields(body: dict[str, Any]) -> dict[str, Any]:
    """Return the options that a body sets. Other keys are ignored: existing scripts send some."""
    fields = {"step_budget": body.get("max_steps")}
    for name, option in OPTIONS.items():
        if option.over_http and body.get(name) is not None:
            fields[name] = body[name]
        elif body.get(name):
            raise HTTPException(403, f"'{name}' cannot be set over HTTP.")
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _submit(**fields: Any) -> dict[str, Any]:
    from ..flows.deployments import submit

    request = EvalRequest.build(**fields)
    if len(request.seeds or ()) > MAX_RUNS:
        raise InputError(f"seeds: the limit is {MAX_RUNS}.")
    seeded = [request.model_copy(update={"seed": s, "seeds": None}) for s in request.seeds or ()]
    cap_group = new_cap_group(request) if seeded else None
    with _planning:
        folders = [asyncio.run(submit(each, cap_group)) for each in seeded or [request]]
    link = folders[0].state().flow_run_url
    return {
        "run_id": folders[0].run_id,
        "run_ids": [folder.run_id for folder in folders],
        "status": "queued",
        "via_subprocess": True,
        "flow_run_url": link,
    }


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
    listed = list_runs(out).runs
    return [run for run in listed if run.status in ACTIVE]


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
