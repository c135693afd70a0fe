"""Scores predictions files and exports runs, through nodesets' `get_benchmarks`."""

from __future__ import annotations

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..graph.report import Privilege
from ..nodes.catalog import Catalog
from ..nodes.scoring import Benchmark
from ..runs.conventions import STEP_BUDGET
from ..runs.earlier import stored_settings
from ..runs.folder import RunFolder
from ..runs.results import MetricSummary, Result
from ..runs.statistics import summarise_metrics
from .exporting import Exported
from .stored import whole_summary


class PredictionScore(Result):
    episode_id: str
    metrics: dict[str, float]


class FileScore(Result):
    """A predictions file's score. Each metric of a subset says so, under `subset`."""

    dataset: str
    split: str
    convention: str
    total: int
    split_size: int
    subset: bool
    coverage: str
    metrics: dict[str, MetricSummary]
    warnings: list[str]
    episodes: list[PredictionScore]


class Submission(Exported):
    run_id: str
    dataset: str
    split: str
    total: int
    split_size: int | None
    subset: bool
    privileged: list[Privilege]
    conventions: dict[str, Any] = {}


def find_benchmark(catalog: Catalog, name: str) -> Benchmark:
    benchmarks = _benchmarks(catalog)
    for benchmark in benchmarks:
        if benchmark.is_called(name):
            return benchmark
    hint = suggest(name, {benchmark.name for benchmark in benchmarks})
    failures = "".join(f" Note that {failure}" for failure in catalog.failures[:3])
    raise InputError(f"There is no dataset '{name}'.{hint}{failures}")


def score_files(
    benchmark: Benchmark,
    files: Sequence[Path],
    split: str,
    data: Path | None,
    convention: str | None = None,
    subset: bool = False,
) -> FileScore:
    """Return the score of the predictions in all these files and folders together."""
    if len(files) == 1:
        scored = benchmark.score(files[0], split, data, convention, subset)
    elif score_several := getattr(benchmark, "score_files", None):
        scored = score_several(files, split, data, convention, subset)
    else:
        raise InputError(
            f"{benchmark.name} scores one file at a time. Join the {len(files)} files."
        )
    episodes, size = scored.episodes, scored.split_size
    is_subset = len(episodes) < size
    share = f"{len(episodes):,} of {size:,}" if is_subset else f"{size:,}"
    label = {"subset": share} if is_subset else {}
    scenes = [scored.scenes.get(name, "") for name in episodes]
    summaries = summarise_metrics(list(episodes.values()), scenes)
    return FileScore(
        dataset=benchmark.name,
        split=split,
        convention=scored.convention,
        total=len(episodes),
        split_size=size,
        subset=is_subset,
        coverage=f"{share} episodes of {split}",
        metrics={name: metric.model_copy(update=label) for name, metric in summaries.items()},
        warnings=scored.warnings,
        episodes=[PredictionScore(episode_id=name, metrics=m) for name, m in episodes.items()],
    )


def export_leaderboard(catalog: Catalog, run: RunFolder, to: Path | None) -> Exported:
    summary = whole_summary(run, "a submission needs every episode")
    folders = [run.episode_dir(episode.key) for episode in summary.episodes]
    benchmark = next((b for b in _benchmarks(catalog) if b.was_played_in(folders[0])), None)
    if benchmark is None:
        raise InputError(
            f"Run {run.run_id} stored no trajectory of a dataset with a leaderboard. Evaluate a "
            "graph that ends with the env's evaluate node on one; see docs/datasets.md."
        )
    name = f"leaderboard{benchmark.submission_suffix}"
    content = benchmark.submission(folders, to.name if to else name).encode()
    zipped = str(to or name).endswith(".gz")
    path = run.export(to, name, gzip.compress(content) if zipped else content)
    # `split_size` counts only what passes the selectors, so a filtered run looks whole.
    is_filtered = bool(set(summary.selectors) - {"dataset"}) or benchmark.is_partial(summary.split)
    is_subset = is_filtered or summary.total != summary.split_size
    warning = f"This is a subset, {summary.coverage}; a leaderboard takes only a whole split."
    return Submission(
        run_id=run.run_id,
        format="leaderboard",
        dataset=benchmark.name,
        split=summary.split,
        file=str(path),
        total=summary.total,
        split_size=summary.split_size,
        subset=is_subset,
        coverage=summary.coverage,
        privileged=summary.privileged,
        conventions=run.spec.conventions,
        warnings=[*[warning] * is_subset, *_departures(run), *map(str, summary.privileged)],
    )


def _departures(run: RunFolder) -> list[str]:
    """Warn of the settings by which the run changed its benchmark's task."""
    recorded = run.spec.conventions
    settings = stored_settings(run.spec.env_nodeset, run.path / "graph.json")
    changed = [
        f"{name}={value}"
        for name, value in recorded.items()
        if name == STEP_BUDGET or (name in settings and settings[name] == value)
    ]
    said = f"The run changed the benchmark's task: {', '.join(changed)}. Say so with its scores."
    return [said] if changed else []


def _benchmarks(catalog: Catalog) -> list[Benchmark]:
    return [b for entry in catalog.bundled_first() for b in entry.instance.get_benchmarks()]
