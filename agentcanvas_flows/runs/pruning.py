"""Choosing runs to delete, and deleting them."""

from __future__ import annotations

import shutil
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ..errors import InputError, describe
from .experiments import ExperimentFolder
from .folder import RunFolder, read_record
from .index import RunListing
from .numerals import counted
from .results import ACTIVE
from .searches import SearchRecord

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


def runs_of_experiments(out: Path) -> dict[ExperimentFolder, set[str]]:
    """Return the ids of all the runs of each readable experiment or search."""
    found = {}
    for folder in ExperimentFolder.all_in(out):
        with suppress(InputError):
            found[folder] = {entry.run_id for entry in folder.record().runs}
            for each in (
                read_record(folder.search_file, SearchRecord).variants if folder.is_search else ()
            ):
                found[folder].update(filter(None, (each.run, each.held_out_run)))
    return found


def with_names_of_searches(
    runs: list[RunListing], experiments: dict[ExperimentFolder, set[str]]
) -> list[RunListing]:
    """Return the runs, with a search's name on those of its own that have none."""
    named = ((folder.record().name, ids) for folder, ids in experiments.items() if folder.is_search)
    names = {run_id: name for name, ids in named for run_id in ids}
    return [run.model_copy(update={"name": run.name or names.get(run.run_id)}) for run in runs]


def sparing_searches(
    chosen: list[RunListing], runs: list[RunListing], experiments: dict[ExperimentFolder, set[str]]
) -> tuple[list[RunListing], list[str]]:
    """Return the chosen runs, less those of a search that would be left in part, and warnings."""
    ids, present, warnings = {run.run_id for run in chosen}, {run.run_id for run in runs}, []
    for folder, own in experiments.items():
        if folder.is_search and (part := own & ids) and (own & present - ids or folder.is_held()):
            ids -= own
            warnings.append(
                f"Search {folder.experiment_id} needs all its runs, so this keeps "
                f"{counted(len(part), 'run')} of it. To delete the search, give its id when it is "
                "not running."
            )
    return [run for run in chosen if run.run_id in ids], warnings


def discard_emptied(
    experiments: dict[ExperimentFolder, set[str]], deleted: Collection[str]
) -> None:
    """Delete the record of each experiment whose last runs were among these deleted ones."""
    for folder, own in experiments.items():
        left = any((folder.out / "eval_runs" / run_id).exists() for run_id in own)
        if own.intersection(deleted) and not left and not folder.is_held():
            folder.discard()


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
