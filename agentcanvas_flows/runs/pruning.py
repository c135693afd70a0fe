"""Choosing runs to delete, and deleting them."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ..errors import InputError
from .folder import RunFolder
from .index import RunListing
from .results import ACTIVE


@dataclass
class RunFilter:
    name: str | None = None
    tags: Sequence[str] = ()
    graph: str | None = None
    statuses: Sequence[str] = ()
    older_than_days: float | None = None

    def matches(self, run: RunListing) -> bool:
        return (
            self.name in (None, run.name)
            and set(self.tags) <= set(run.tags)
            and self.graph in (None, run.graph_name)
            and (not self.statuses or run.status in self.statuses)
            and (self.older_than_days is None or _age_days(run) > self.older_than_days)
        )


def _age_days(run: RunListing) -> float:
    last = run.finished_at or run.created_at
    return (datetime.now(UTC) - datetime.fromisoformat(last)).total_seconds() / 86400 if last else 0


def prunable(runs: list[RunListing], wanted: RunFilter, ids: Sequence[str]) -> list[RunListing]:
    """Without any choice, those that completed no episode. An active run is never one."""
    is_chosen = bool(ids) or wanted != RunFilter()
    spares_labelled = not (ids or wanted.name or wanted.tags)
    return [
        run
        for run in runs
        if run.status not in ACTIVE
        and (not ids or run.run_id in ids)
        and (wanted.matches(run) if is_chosen else run.completed == 0)
        and not (spares_labelled and _may_be_labelled(run))
        # It may be of a later release, and whole.
        and (run.status != "unreadable" or bool(ids) or "unreadable" in wanted.statuses)
    ]


def _may_be_labelled(run: RunListing) -> bool:
    return bool(run.name or run.tags) or RunFolder(Path(run.run_dir)).has_damaged_labels


def size_bytes(run_dir: Path) -> int:
    return 0 if run_dir.is_symlink() else sum(f.lstat().st_size for f in run_dir.rglob("*"))


def delete(folder: RunFolder) -> None:
    """Of a link to a run, only the link. Raises InputError if the run has begun again."""
    if folder.path.is_symlink():
        folder.path.unlink()
        return
    # Moved first, so that nobody finds half a run.
    doomed = folder.path.parents[1] / f".pruned-{uuid.uuid4().hex}"
    with folder.held():
        if (folder.path / "spec.json").exists() and folder.is_queued():
            raise InputError(f"Run {folder.run_id} has been queued again, and was not deleted.")
        folder.path.rename(doomed)
    shutil.rmtree(doomed)
