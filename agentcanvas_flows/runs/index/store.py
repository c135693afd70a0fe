"""The rows of one output folder in the index."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import JsonValue

from ..results import MetricSummary, Summary
from .database import Database
from .listing import RunListing
from .location import Location, UnusableIndexError
from .tables import episode_metrics, episodes, run_metrics, runs

_ROWS_AT_ONCE = 500
# PostgreSQL stores no NUL, and no database stores a lone surrogate.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


class Store:
    """Reads and writes the rows. Every method raises UnusableIndexError if the database fails."""

    def __init__(self, location: Location) -> None:
        self._location, self._database = location, Database(location)
        self._out_dir = _storable(str(location.out))
        self._ours = runs.c.out_dir == self._out_dir

    def listings(self) -> dict[str, tuple[str, RunListing]]:
        """Return each run's stamp and listing, by its id."""
        found: dict[str, tuple[str, RunListing]] = {}
        # One statement, so that a run and its metrics are of the same moment.
        query = sa.select(runs, run_metrics).select_from(runs.outerjoin(run_metrics))
        with self._database.transaction() as connection:
            rows = connection.execute(query.where(self._ours)).mappings().all()
            for row in sorted(rows, key=lambda row: row["name"] or ""):
                if row["run_id"] not in found:
                    folder = self._location.out / "eval_runs" / row["run_id"]
                    listing = RunListing.model_validate(
                        {**row, "run_dir": str(folder), "name": row["run_name"]}
                    )
                    found[row["run_id"]] = (row["stamp"], listing)
                if row["name"] is not None:
                    found[row["run_id"]][1].metrics[row["name"]] = _metric(row)
        return found

    def put(self, summary: Summary, stamp: str) -> None:
        """Replace the run's rows, all or none."""
        own = ("id", "out_dir", "stamp", "run_name", "headline", "lower_is_better")
        about, listing = _fields(summary, runs, skip=own), RunListing.of(summary)
        about["headline"] = _storable(listing.headline)
        about["lower_is_better"] = [_storable(name) for name in listing.lower_is_better]
        about["run_name"] = summary.name
        about["privileged"] = [way.model_dump() for way in summary.privileged]
        means = (_metric_row(name, metric) for name, metric in summary.metrics.items())
        played = (_fields(episode, episodes, skip=("run",)) for episode in summary.episodes)
        values: Iterator[dict[str, JsonValue]] = (
            {"key": _storable(episode.key), "name": _storable(name), "value": value}
            for episode in summary.episodes
            if episode.status == "completed"
            for name, value in episode.metrics.items()
        )
        with self._database.transaction(writing=True) as connection:
            connection.execute(runs.delete().where(self._ours, runs.c.run_id == about["run_id"]))
            added = runs.insert().values(out_dir=self._out_dir, stamp=stamp, **about)
            run = connection.execute(added.returning(runs.c.id)).scalar_one()
            for table, rows in (run_metrics, means), (episodes, played), (episode_metrics, values):
                while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
                    connection.execute(table.insert().values(run=run), some)

    def restamp(self, run_id: str, stamp: str) -> None:
        with self._database.transaction(writing=True) as connection:
            chosen = runs.update().where(self._ours, runs.c.run_id == run_id)
            connection.execute(chosen.values(stamp=stamp))

    def forget(self, run_ids: Collection[str]) -> None:
        """Drop these runs, and what the folder's own file holds from before the folder moved."""
        doomed = [self._ours & (runs.c.run_id == run_id) for run_id in run_ids]
        if self._location.is_own_file:
            with self._database.transaction() as connection:
                if connection.scalar(sa.select(sa.exists().where(~self._ours))):
                    doomed.append(~self._ours)
        if doomed:
            with self._database.transaction(writing=True) as connection:
                for condition in doomed:
                    connection.execute(runs.delete().where(condition))

    def clear(self) -> None:
        """Drop the folder's runs, after looking for damage if the file is its own."""
        with self._database.transaction(writing=True) as connection:
            check = sa.text("PRAGMA integrity_check")
            if self._location.is_own_file and connection.scalar(check) != "ok":
                raise UnusableIndexError(self._location, "the file is damaged", replaceable=True)
            connection.execute(runs.delete().where(self._ours))


def _storable(value: Any) -> Any:
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value


def _fields(record: object, table: sa.Table, skip: Iterable[str]) -> dict[str, JsonValue]:
    return {c.name: _storable(getattr(record, c.name)) for c in table.c if c.name not in skip}


def _metric_row(name: str, metric: MetricSummary) -> dict[str, JsonValue]:
    row: dict[str, JsonValue] = {"name": _storable(name), "n": metric.n}
    row["mean"], row["mean_completed"] = metric.mean, metric.mean_completed
    row["ci95_low"], row["ci95_high"] = metric.ci95 or (None, None)
    row["bound_low"], row["bound_high"] = metric.bounds or (None, None)
    return row


def _metric(row: Mapping[Any, Any]) -> MetricSummary:
    def ends(stem: str) -> tuple[float, float] | None:
        return None if row[f"{stem}_low"] is None else (row[f"{stem}_low"], row[f"{stem}_high"])

    return MetricSummary(
        mean=row["mean"],
        ci95=ends("ci95"),
        n=row["n"],
        mean_completed=row["mean_completed"],
        bounds=ends("bound"),
    )
