"""Scores predictions files and exports runs, through nodesets' `get_benchmarks`."""

from __future__ import annotations

import asyncio
import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError, suggest
from ..evaluation.judging import JudgeChoice, ModelJudge, chosen_judge, items_of
from ..files import locked
from ..graph.report import Privilege
from ..llm.profiles import ProfileStore
from ..nodes.benchmark import Benchmark, ScoredPredictions
from ..nodes.catalog import Catalog
from ..nodes.scoring import Metric
from ..paths import cache_dir
from ..runs.conventions import STEP_BUDGET
from ..runs.earlier import stored_settings
from ..runs.folder import RunFolder
from ..runs.hashes import content_hash
from ..runs.marks import MarkBook
from ..runs.numerals import counted
from ..runs.results import JudgeSummary, MetricSummary, Result, TaskSummary
from ..runs.statistics import grouped, summarise_metrics
from .exporting import Exported
from .stored import whole_summary
from .wording import convention as in_words


class PredictionScore(Result):
    episode_id: str
    metrics: dict[str, float]
    # For an open answer: the answer, the judge's reply, and why it is unscored.
    answer: str | None = None
    reply: str | None = None
    error: str | None = None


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
    # By the name of each way to group its episodes, such as "category", and then by group.
    by_group: dict[str, dict[str, TaskSummary]] = {}
    # It is incomplete while its judge has left answers unscored.
    status: Literal["completed", "incomplete"] = "completed"
    unscored: int = 0
    judges: list[JudgeSummary] = []
    # Where the judges' marks are kept.
    marks_dir: str | None = None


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
    split: str | None,
    data: Path | None,
    convention: str | None = None,
    subset: bool = False,
    choice: JudgeChoice | None = None,
    workspaces: Sequence[Path] = (),
) -> FileScore:
    """Return the score of the predictions in all these files and folders together."""
    split, choice = split or getattr(benchmark, "default_split", ""), choice or JudgeChoice()
    if not split:
        raise InputError(f"{benchmark.name} needs --split, such as val_unseen.")
    if len(files) == 1:
        scored = benchmark.score(files[0], split, data, convention, subset)
    elif score_several := getattr(benchmark, "score_files", None):
        scored = score_several(files, split, data, convention, subset)
    else:
        raise InputError(
            f"{benchmark.name} scores one file at a time. Join the {len(files)} files."
        )
    episodes = [PredictionScore(episode_id=name, metrics=m) for name, m in scored.episodes.items()]
    book, judges, size = None, [], scored.split_size
    if scored.judge is not None:
        judge = chosen_judge(scored.judge, ProfileStore.read(list(workspaces)), choice)
        if judge is None:
            raise InputError(f"{benchmark.name} has open answers. Give --judge an LLM profile.")
        book = MarkBook(
            cache_dir() / "judged" / content_hash(sorted(str(f.resolve()) for f in files))
        )
        judges = _judge_answers(judge, book, scored, episodes)
    elif choice.profile:
        raise InputError(f"{benchmark.name} has no open answers. Leave --judge out.")
    is_subset = len(episodes) < size
    share = f"{len(episodes):,} of {size:,}" if is_subset else f"{size:,}"
    label = {"subset": share} if is_subset else {}
    unscored, declared = sum(bool(e.error) for e in episodes), judges[0].metrics if judges else []

    def summary_of(own: Sequence[PredictionScore]) -> TaskSummary:
        scenes = [scored.scenes.get(each.episode_id, "") for each in own]
        # A judge's failure must not count as the worst value.
        lacking = [metric.name for metric in declared] if any(each.error for each in own) else []
        meanings = [Metric(name) for name in lacking] or declared
        metrics = summarise_metrics([each.metrics for each in own], scenes, meanings, lacking)
        return TaskSummary(total=len(own), errors=0, chance=None, metrics=metrics)

    summaries = summary_of(episodes).metrics
    groups = grouped((each, scored.groups.get(each.episode_id, {})) for each in episodes)
    return FileScore(
        dataset=benchmark.name,
        split=split,
        convention=in_words(judges[0].conventions) if judges else scored.convention,
        total=len(episodes),
        split_size=size,
        subset=is_subset,
        coverage=f"{share} episodes of {split}" + f", {unscored:,} unscored" * bool(unscored),
        metrics={name: metric.model_copy(update=label) for name, metric in summaries.items()},
        warnings=scored.warnings,
        episodes=episodes,
        by_group={n: {t: summary_of(own) for t, own in g.items()} for n, g in groups.items()},
        status="incomplete" if unscored else "completed",
        unscored=unscored,
        judges=judges,
        marks_dir=str(book.path) if book else None,
    )


def _judge_answers(
    judge: ModelJudge, book: MarkBook, scored: ScoredPredictions, episodes: list[PredictionScore]
) -> list[JudgeSummary]:
    """Add the judge's marks to the episodes. Those that it gave before are not paid for again."""
    items = items_of(scored.answers)
    stamps = {item.key: item.stamp for item in items}
    book.path.mkdir(parents=True, exist_ok=True)
    with locked(book.path / "lock", wait_s=0.5) as lock:
        if lock is None:
            raise InputError("Another process is judging this file. Wait until it has ended.")
        asyncio.run(judge.mark(book, items))
        book.enrol(judge.record, as_current=True)
    marks = book.marks(judge.record, stamps)
    for episode in (episode for episode in episodes if episode.episode_id in marks):
        mark, episode.answer = marks[episode.episode_id], scored.answers[episode.episode_id].answer
        episode.metrics, episode.reply = episode.metrics | mark.metrics, mark.reply
        episode.error = mark.error
    if failed := [episode for episode in episodes if episode.error]:
        scored.warnings.append(
            f"The judge left {counted(len(failed), 'answer')} unscored, so there is no mean. Run "
            f"this again to ask for only those. {failed[0].episode_id}: {failed[0].error}"
        )
    return [each for each in book.summaries(stamps) if each.is_current or each.agreement]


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
