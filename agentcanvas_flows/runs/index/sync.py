"""Keeping the index in step with the run folders, which always have the last word."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ...errors import InputError, describe
from ..folder import RunFolder
from ..results import ACTIVE, Summary
from .listing import RunList, RunListing, remember, run_folders, stamp_of, stored_summary
from .location import Location, UnusableIndexError

if TYPE_CHECKING:
    from .store import Store

Value = TypeVar("Value")


def record_run(out: Path, summary: Summary) -> str | None:
    """Index a run that the caller holds. It never raises; it returns a warning if that failed."""
    if summary.status not in ACTIVE:
        # Fills the folder's cache, so that even the first opening is quick.
        with suppress(Exception):
            remember(RunFolder(Path(summary.run_dir)), summary)
    # Shards on many machines must not write one SQLite file. The next listing indexes them.
    if summary.shard and Location.of(out).is_own_file:
        return None
    try:
        # With no stamp, since the folder may have moved on: the next listing checks it.
        _open(Location.of(out)).put(summary, stamp="")
    except Exception as error:  # noqa: BLE001 - a view must never end a run
        return f"{describe(error)} The run's folder is not affected."
    return None


def list_runs(out: Path) -> RunList:
    """Return every run of an output folder as it stands now, whatever the index's state."""
    return _Sync(Location.of(out), rebuilding=False).run()


def reindex(out: Path) -> RunList:
    """Index every run afresh. Raises UnusableIndexError if the index cannot be written."""
    location = Location.of(out)
    if location.is_own_file and not location.out.is_dir():
        raise InputError(f"There is no folder {location.out}. Name the right one with --out.")
    try:
        return _Sync(location, rebuilding=True).run()
    except UnusableIndexError as error:
        if not error.replaceable:
            raise
    # Kept, since it may hold tables of the user's own.
    kept = location.file.replace(location.file.with_name("index.db.damaged"))
    listed = _Sync(location, rebuilding=True).run()
    listed.warnings.append(f"The index was damaged. It was moved to {kept} and made anew.")
    return listed


def _open(location: Location) -> Store:
    from .store import Store

    return Store(location)


class _Sync:
    """One pass over the folders. Unless it is rebuilding, it goes on without a failing index."""

    def __init__(self, location: Location, rebuilding: bool) -> None:
        self._location, self._rebuilding = location, rebuilding
        self._store: Store | None = None
        self._warnings: list[str] = []

    def run(self) -> RunList:
        if self._location.is_own_file and not self._location.out.is_dir():
            return RunList([], [])
        if self._rebuilding:
            self._ask(lambda store: store.clear())
        # Before the folders are listed, so that a run which starts meanwhile is not dropped.
        known = self._ask(lambda store: store.listings()) or {}
        found = (self._listing(f, known.get(f.run_id)) for f in run_folders(self._location.out))
        runs = [run for run in found if run is not None]
        gone = set(known) - {run.run_id for run in runs if run.status != "unreadable"}
        self._ask(lambda store: store.forget(gone))
        return RunList(runs, self._warnings)

    def _listing(
        self, folder: RunFolder, known: tuple[str, RunListing] | None
    ) -> RunListing | None:
        try:
            # Taken first, so that a change during the reading shows the next time.
            stamp = stamp_of(folder)
            if known and known[0] == stamp:
                return known[1]
            summary = stored_summary(folder)
        except Exception as error:  # noqa: BLE001 - one folder must not hide the others
            return RunListing.unreadable(folder, error) if folder.path.exists() else None
        listing = RunListing.of(summary)
        if known == ("", listing) and listing.finished_at:
            # As the run itself recorded it at its end, so its episodes need not be written again.
            self._ask(lambda store: store.restamp(folder.run_id, stamp))
        else:
            self._ask(lambda store: store.put(summary, stamp))
        return listing

    def _ask(self, action: Callable[[Store], Value]) -> Value | None:
        # After one failure the index is left alone, or each run would wait for it again.
        if self._warnings:
            return None
        try:
            self._store = self._store or _open(self._location)
            return action(self._store)
        except UnusableIndexError as error:
            if self._rebuilding:
                raise
            self._warnings.append(f"{error} The runs were read from their folders instead.")
            return None
