"""/api/logs: the firings and frames of single runs and of episodes."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import Response

from ..files import read_json
from ..runs.executions import MEDIA_TYPES, Execution, find_execution, recent_executions
from ..runs.log import NodeLogEntry
from ..runs.log_index import LogIndex
from .dependencies import OutFolder

router = APIRouter(prefix="/api/logs")
_MAX_PAGE = 10_000


@router.get("")
def executions(out: OutFolder) -> dict[str, list[dict[str, str | int | float]]]:
    rows: list[dict[str, str | int | float]] = []
    for found in recent_executions(out, 100):
        status = found.log.stat()
        size = {"size_bytes": status.st_size, "modified": status.st_mtime}
        rows.append({"execution_id": found.id, "source": found.source, **size})
    return {"executions": rows}


@router.get("/{execution_id}")
def entries(
    execution_id: str,
    out: OutFolder,
    node_id: str | None = None,
    node_type: str | None = None,
    step: int | None = None,
    limit: Annotated[int, Query(ge=0, le=_MAX_PAGE)] = 200,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> dict[str, str | int | list[NodeLogEntry]]:
    found = find_execution(out, execution_id)
    if found is None:
        return {"execution_id": execution_id, "entries": [], "total": 0, "source": "not_found"}
    index = LogIndex.of(found.log)
    chosen = index.select(node_id, node_type, step)
    page = index.read(chosen[offset : offset + limit])
    return {"execution_id": execution_id, "entries": page, "total": len(chosen), "source": "file"}


@router.get("/{execution_id}/summary")
def summary(
    execution_id: str, out: OutFolder
) -> dict[str, str | int | datetime | list[str] | None]:
    found = _existing(out, execution_id)
    index = LogIndex.of(found.log)
    ends = index.read([index.marks[0], index.marks[-1]] if index.marks else [])
    return {
        "execution_id": execution_id,
        "source": found.source,
        "started_at": ends[0].timestamp if ends else None,
        "ended_at": ends[1].timestamp if ends else None,
        "total_steps": index.last_step,
        "total_firings": len(index.marks),
        "error_count": sum(mark.failed for mark in index.marks),
        "node_types_fired": sorted({mark.node_type for mark in index.marks}),
    }


@router.get("/{execution_id}/graph")
def graph(execution_id: str, out: OutFolder) -> Any:
    return read_json(_existing(out, execution_id).graph)


@router.get("/{execution_id}/assets/{name}")
def asset(execution_id: str, name: str, out: OutFolder) -> Response:
    file = _existing(out, execution_id).asset(f"assets/{name}")
    if file is None:
        raise HTTPException(404, f"There is no frame '{name}'.")
    return Response(file.read_bytes(), media_type=MEDIA_TYPES[file.suffix])


def _existing(out: Path, execution_id: str) -> Execution:
    found = find_execution(out, execution_id)
    if found is None:
        raise HTTPException(404, f"There is no execution '{execution_id}'.")
    return found
