"""Choosing runs to delete, and deleting them."""

from __future__ import annotations

import shutil
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ..errors import InputError, describe
from .folder import RunFolder
from .index import RunListing
from .results import ACTIVE

_DOOMED = ".pruned-"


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
    """Return the days since the run ended or, if it was killed, since it last wrote anything."""
    last = run.finished_at or run.created_at
    times = [datetime.fromisoformat(last).timestamp()] if last else []
    if not run.finished_at:
        folder = Path(run.run_dir)
        # Listing a run writes to its folder, so the folder's own time says nothing.
        for path in (folder / "state.json", *folder.glob("episodes/*/episode.json")):
            with suppress(OSError):
                times.append(path.stat().st_mtime)
    return (time.time() - max(times)) / 86400 if times else 0


def prunable(runs: list[RunListing], wanted: RunFilter, ids: Sequence[str]) -> list[RunListing]:
    """Return the chosen runs, or else those that completed no episode; never an active one."""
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


def merged_from_others(chosen: list[RunListing]) -> list[RunListing]:
    """Return the merged runs that have a shard among `chosen`, whose name and tags they took."""
    ids = {run.run_id for run in chosen}
    return [run for run in chosen if (ids - {run.run_id}).intersection(_shards_of(run))]


def _shards_of(run: RunListing) -> list[str]:
    with suppress(InputError, OSError):
        return RunFolder(Path(run.run_dir)).spec.merged_from
    return []


def _may_be_labelled(run: RunListing) -> bool:
    return bool(run.name or run.tags) or RunFolder(Path(run.run_dir)).has_damaged_labels


def size_bytes(run_dir: Path) -> int:
    return 0 if run_dir.is_symlink() else sum(f.lstat().st_size for f in run_dir.rglob("*"))


def delete(folder: RunFolder) -> None:
    """Delete a run, or only the link to one. Raise InputError if it has begun again."""
    if folder.path.is_symlink():
        folder.path.unlink()
        return
    # Moved first, so that nobody finds half a run.
    doomed = folder.path.parents[1] / f"{_DOOMED}{uuid.uuid4().hex}"
    with folder.held():
        if (folder.path / "spec.json").exists() and folder.is_queued():
            raise InputError(f"Run {folder.run_id} has been queued again, and was not deleted.")
        folder.path.rename(doomed)
    _remove(doomed)


def finish_deleting(out: Path) -> list[str]:
    """Remove what a prune that was killed left in `out`. Return a warning for what stays."""
    warnings = []
    for doomed in out.glob(_DOOMED + "[0-9a-f]" * 32):
        try:
            _remove(doomed)
        except OSError as error:
            warnings.append(f"{doomed}, a pruned run, cannot be removed: {describe(error)}")
    return warnings


def _remove(doomed: Path) -> None:
    # Another prune may be removing it too.
    shutil.rmtree(doomed, ignore_errors=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(doomed)
