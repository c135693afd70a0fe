"""Reading run folders for a list of runs, and telling cheaply whether one has changed."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import orjson
from pydantic import BaseModel, TypeAdapter

from ...errors import describe
from ...files import collector_paused, write_atomically
from ...graph.report import Privilege
from ...reads import version_of
from ...version import __version__
from ..folder import RunFolder, newest_first
from ..marks import FOLDER as MARKS
from ..numerals import numerals
from ..rescores import FOLDER
from ..results import (
    ACTIVE,
    EpisodeResult,
    MetricSummary,
    Result,
    RunHeader,
    RunStatus,
    StoredRequest,
    Summary,
)
from ..statistics import headline_of_run, metric_named
from ..summary import summarise

# The cache has three lines: the stamp, the RunOutline, and the episodes.
_CACHE, _CACHE_LAYOUT = ".summary-cache", 9
_EPISODES = TypeAdapter(list[EpisodeResult])


class RunListing(Result):
    """The part of a run's header that the index holds. An `unreadable` run has only an `error`."""

    run_id: str
    run_dir: str
    status: RunStatus | Literal["unreadable"]
    error: str | None = None
    graph_name: str | None = None
    name: str | None = None
    tags: list[str] = []
    split: str | None = None
    split_size: int | None = None
    total: int | None = None
    completed: int | None = None
    errors: int | None = None
    pending: int | None = None
    so_far: bool = False
    with_node_errors: int | None = None
    privileged: list[Privilege] = []
    # The words that must stand beside any of the metrics.
    coverage: str | None = None
    metrics: dict[str, MetricSummary] = {}
    # The metric that stands for the run. The sorted `metrics` cannot tell which that is.
    headline: str | None = None
    # The names of the metrics of which less is better.
    lower_is_better: list[str] = []
    created_at: str | None = None
    finished_at: str | None = None
    elapsed_sec: float | None = None

    @classmethod
    def of(cls, summary: Summary) -> RunListing:
        shared = cls.model_fields.keys() - {"headline", "lower_is_better"}
        fields = {name: getattr(summary, name) for name in shared}
        fields["metrics"] = metrics = dict(sorted(summary.metrics.items()))
        lower = [name for name in metrics if metric_named(name, summary.declared).better == "lower"]
        headline = headline_of_run(summary.metrics, summary.declared)
        return cls(**fields, headline=headline, lower_is_better=lower)

    @classmethod
    def unreadable(cls, folder: RunFolder, error: Exception) -> RunListing:
        cause = describe(error)
        if isinstance(error, OSError):
            cause = f"{error.filename} cannot be read: {error.strerror}."
        return cls(run_id=folder.run_id, run_dir=str(folder.path), status="unreadable", error=cause)

    @property
    def interval(self) -> str:
        """The score's 95% interval as text, or nothing if it has none."""
        metric = self.metrics.get(self.headline or "")
        return " to ".join(numerals(metric.ci95)) if metric and metric.ci95 else ""

    @property
    def score(self) -> str:
        """The metric that stands for the run, with its mean."""
        if (name := self.headline) is None:
            return "-"
        if (mean := self.metrics[name].mean) is None:
            return f"{name} unscored"
        arrow = " ↓" * (name in self.lower_is_better)
        return f"{name}{arrow} {mean:.3f}" + " so far" * self.so_far


@dataclass
class RunList:
    # Newest first.
    runs: list[RunListing]
    warnings: list[str]


class RunOutline(BaseModel):
    """A run's header, and what was asked for. Its size does not grow with the run."""

    header: RunHeader
    env_nodeset: str
    request: StoredRequest

    @classmethod
    def of(cls, folder: RunFolder, summary: Summary) -> RunOutline:
        spec = folder.spec
        request = spec.request.without("episode_indices")
        # As a RunHeader, it is written without its episodes.
        return cls(header=summary, env_nodeset=spec.env_nodeset, request=request)


def stored_outline(folder: RunFolder) -> RunOutline:
    return _stored(folder, with_episodes=False)[0]


@collector_paused()
def stored_summary(folder: RunFolder) -> Summary:
    """Return the run as its files stand now. summary.json is not read: it outlives an episode."""
    outline, episodes = _stored(folder, with_episodes=True)
    return Summary.model_validate(dict(outline.header, episodes=episodes))


def _stored(folder: RunFolder, with_episodes: bool) -> tuple[RunOutline, list[EpisodeResult]]:
    # Taken first, so that a change during the reading shows the next time.
    stamp = _files_stamp(folder)
    with suppress(OSError, ValueError), (folder.path / _CACHE).open("rb") as cache:
        if cache.readline().strip() == stamp.encode():
            outline = RunOutline.model_validate(orjson.loads(cache.readline()))
            outline.header.run_id, outline.header.run_dir = folder.run_id, str(folder.path)
            episodes = orjson.loads(cache.read()) if with_episodes else []
            return outline, _EPISODES.validate_python(episodes)
    # The caller's object may remember the spec from before a resume.
    folder = RunFolder(folder.path)
    summary = summarise(folder)
    # These depend on the lock, not on the files alone.
    if summary.status not in (*ACTIVE, "interrupted"):
        with suppress(OSError, ValueError):
            remember(folder, summary, stamp)
    return RunOutline.of(folder, summary), summary.episodes


def remember(folder: RunFolder, summary: Summary, stamp: str | None = None) -> None:
    """Fill a run's cache. Only a caller that holds the run may leave the files' `stamp` out."""
    stamp = stamp or _files_stamp(folder)
    head = f"{stamp}\n{RunOutline.of(folder, summary).model_dump_json()}\n"
    write_atomically(folder.path / _CACHE, head.encode(), _EPISODES.dump_json(summary.episodes))


def run_folders(out: Path) -> list[RunFolder]:
    """Return the runs, newest first: those that lost their spec too, but none being made."""
    root = out / "eval_runs"

    def is_run(path: Path) -> bool:
        try:
            return bool({"spec.json", "state.json"} & set(_names(path)))
        except OSError:
            return True

    paths = newest_first(root / name for name in _names(root))
    return [RunFolder(path) for path in paths if is_run(path)]


def stamp_of(folder: RunFolder) -> str:
    """Return a text that changes whenever the run's Summary could, without reading any file."""
    return ("held-" if folder.has_owner() else "") + _files_stamp(folder)


def _files_stamp(folder: RunFolder) -> str:
    root = str(folder.path)
    # Another version may summarise the same files differently.
    marks: list[object] = [__version__, _CACHE_LAYOUT]
    marks += [version_of(f"{root}/{name}.json") for name in ("spec", "state", "labels")]
    for part in (FOLDER, MARKS):
        marks += [
            version_of(f"{root}/{part}/{name}") for name in sorted(_names(folder.path / part))
        ]
    for part in ("episodes", "attempts"):
        for name in sorted(_names(folder.path / part)):
            marks += [name, version_of(f"{root}/{part}/{name}/episode.json")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []
