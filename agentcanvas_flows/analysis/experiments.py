"""An experiment's result, from its stored runs: each variant's scores, and against the first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ..errors import InputError
from ..runs.experiments import ExperimentFolder, Slot
from ..runs.folder import RunFolder
from ..runs.inputs import some
from ..runs.numerals import counted, number, numerals, p_value
from ..runs.results import ACTIVE, Result, Summary
from .comparison import Comparison, MetricDifference, compare_groups
from .exporting import episodes_as_frame
from .seeds import (
    SeedGroup,
    SeedScore,
    caveats_of,
    coverage_of_tasks,
    mean_of_tasks,
    scores_in_suite,
)
from .stored import (
    StoredRun,
    changed_between,
    headline_of_runs,
    metric_of,
    metrics_of_other_code,
    why_incomparable,
)
from .wording import Row, brief, difference_cells


class TaskScore(BaseModel):
    """A variant on one task, over its seeds."""

    task: str
    run_ids: list[str]
    # Empty if one of its runs is absent.
    metrics: dict[str, SeedScore]
    coverage: str
    # What stands beside each of its numbers, such as "3 failed".
    caveats: str
    # With the first variant as A. None for that one, and where the two cannot be compared.
    comparison: Comparison | None = None


class Variant(BaseModel):
    label: str
    settings: dict[str, Any]
    # One for each of its runs, by task and then by seed.
    summaries: list[Summary]
    # Its run, if it is to have exactly one.
    summary: Summary | None = None
    seeds: list[int]
    # Over all its seeds, as `coverage` is. In a suite, the mean of the tasks, weighted equally.
    metrics: dict[str, SeedScore]
    coverage: str
    tasks: list[TaskScore]
    # That of its task. None in a suite, where comparison is within each task.
    comparison: Comparison | None = None


class Experiment(Result):
    """The variants of an experiment. It is `completed` if every run is."""

    experiment_id: str
    experiment_dir: str
    name: str | None
    created_at: str
    status: Literal["running", "completed", "incomplete"]
    # The tasks' labels. With several, the experiment is a suite.
    tasks: list[str]
    seeds: list[int]
    shard: str | None
    # The metric that the tables show, and each metric's direction.
    headline: str | None
    better: dict[str, Literal["higher", "lower"] | None]
    variants: list[Variant]
    warnings: list[str]

    @property
    def summaries(self) -> list[Summary]:
        """One for each variant, task and seed."""
        return [summary for variant in self.variants for summary in variant.summaries]

    def to_dataframe(self) -> Any:
        """Return a row for each episode of each run, with its variant, task and settings."""
        frame = episodes_as_frame([StoredRun(RunFolder(Path(s.run_dir))) for s in self.summaries])
        cells = [(i, v.label, t.task) for v in self.variants for t in v.tasks for i in t.run_ids]
        variants, tasks = ({cell[0]: cell[n] for cell in cells} for n in (1, 2))
        return frame.assign(variant=frame["run_id"].map(variants), task=frame["run_id"].map(tasks))


class StoredExperiment:
    """An experiment's record, with its runs read."""

    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder, self.record = folder, folder.record()
        self.runs = {slot: StoredRun(run) for slot, run in sorted(folder.run_folders().items())}
        self.variants, self.tasks = range(len(self.record.variants)), range(len(self.record.tasks))

    def present(self, variant: int, task: int) -> list[StoredRun]:
        slots = (Slot(variant, task, seed) for seed in self.record.seeds)
        return [self.runs[slot] for slot in slots if slot in self.runs]

    def fault(self, variant: int, task: int) -> str:
        """Return why a variant has no score on a task, or nothing if it has one."""
        runs = self.present(variant, task)
        if absent := len(self.record.seeds) - len(runs):
            return f"{counted(absent, 'run')} missing"
        is_even = all(run.episodes.keys() == runs[0].episodes.keys() for run in runs)
        if not is_even:
            return "its seeds have different episodes"
        return (
            "its seeds read different files"
            if self.changed[variant] and changed_between(runs)
            else ""
        )

    @cached_property
    def changed(self) -> list[list[str]]:
        """For each variant, the files that changed between its runs, as a checkpoint may."""
        return [
            changed_between([run for slot, run in self.runs.items() if slot.variant == variant])
            for variant in self.variants
        ]

    @cached_property
    def groups(self) -> dict[tuple[int, int], SeedGroup]:
        """The seeds of each variant and task that has a score."""
        cells = ((variant, task) for variant in self.variants for task in self.tasks)
        return {cell: SeedGroup(self.present(*cell)) for cell in cells if not self.fault(*cell)}

    @cached_property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(n for run in self.runs.values() for n in run.summary.metrics))

    @cached_property
    def headline(self) -> str | None:
        return headline_of_runs(list(self.runs.values()))

    def scores(self, variant: int, task: int) -> dict[str, SeedScore]:
        if (group := self.groups.get((variant, task))) is None:
            return {}
        if len(self.tasks) == 1:
            return {name: group.score(name) for name in group.metric_names}
        on_task = [run for other in self.variants for run in self.present(other, task)]
        return scores_in_suite(group, on_task, self.metric_names)

    def means(self, variant: int, tasks: Sequence[dict[str, SeedScore]]) -> dict[str, SeedScore]:
        """Return the mean of each metric that all of a variant's tasks give alike."""
        if len(tasks) == 1 or not all(tasks) or self.changed[variant]:
            return tasks[0] if len(tasks) == 1 else {}
        groups = [self.groups[variant, task] for task in self.tasks]
        unlike = metrics_of_other_code([run for group in groups for run in group.runs])
        names = [n for n in tasks[0] if all(n in each for each in tasks) and n not in unlike]
        return {n: mean_of_tasks(n, groups, [each[n] for each in tasks]) for n in names}

    def coverage(self, variant: int) -> str:
        """Return what a variant's mean is over, or why it has none."""
        faults = [fault for task in self.tasks if (fault := self.fault(variant, task))]
        if faults:
            absent = sum(s.variant == variant and s not in self.runs for s in self.record.slots)
            return f"{counted(absent, 'run')} missing" if absent else faults[0]
        groups = [self.groups[variant, task] for task in self.tasks]
        return coverage_of_tasks(groups)


def status_of(folder: ExperimentFolder) -> Literal["running", "completed", "incomplete"]:
    """Return an experiment's status, without reading its episodes."""
    statuses = [run.state().status for run in folder.run_folders().values()]
    if any(status in ACTIVE for status in statuses) or (folder.is_search and folder.is_held()):
        return "running"
    is_whole = statuses.count("completed") >= len(folder.record().slots)
    return "completed" if is_whole else "incomplete"


class ExperimentListing(Result):
    """An experiment in a list."""

    experiment_id: str
    name: str | None
    created_at: str
    status: str
    variants: list[str]
    tasks: list[str]
    seeds: list[int]
    shard: str | None
    run_ids: list[str]


def list_experiments(out: Path) -> tuple[list[ExperimentListing], list[str]]:
    """Return the experiments, newest first, and a warning for each that cannot be read."""
    listed, warnings = [], []
    for folder in ExperimentFolder.all_in(out):
        try:
            record, status = folder.record(), status_of(folder)
        except (InputError, OSError) as error:
            warnings.append(f"Experiment {folder.experiment_id}: {error}")
            continue
        listing = ExperimentListing(
            **record.model_dump(include={"name", "created_at", "seeds"}),
            experiment_id=folder.experiment_id,
            status=status,
            variants=[variant.label for variant in record.variants],
            tasks=[task.label for task in record.tasks],
            shard=record.request.shard,
            run_ids=[entry.run_id for entry in record.runs],
        )
        listed.append(listing)
    return listed, warnings


def conclude_experiment(folder: ExperimentFolder) -> Experiment:
    """Score each variant on each task, and compare it there with the first variant."""
    stored = StoredExperiment(folder)
    record, runs = stored.record, list(stored.runs.values())
    variants = [_variant(stored, variant) for variant in stored.variants]
    warnings = list(_compare(stored, variants))
    warnings += [
        f"{variant.label} has no mean, because this changed between its runs: {some(changed)}."
        for variant, changed in zip(variants, stored.changed, strict=True)
        if changed
    ]
    warnings += [text for group in stored.groups.values() for text in group.unlike_seeds]
    _correct(variants)
    warnings += _comparison_warnings(stored, variants)
    warnings += _sameness_warnings(stored, variants)
    status = status_of(folder)
    is_whole = len(stored.groups) == len(variants) * len(stored.tasks) and not any(stored.changed)
    return Experiment(
        experiment_id=folder.experiment_id,
        experiment_dir=str(folder.path),
        name=record.name,
        created_at=record.created_at,
        status="incomplete" if status == "completed" and not is_whole else status,
        tasks=[task.label for task in record.tasks],
        seeds=record.seeds,
        shard=record.request.shard,
        headline=stored.headline,
        better={name: metric_of(name, runs).better for name in stored.metric_names},
        variants=variants,
        warnings=list(dict.fromkeys(warnings)),
    )


def _variant(stored: StoredExperiment, variant: int) -> Variant:
    record, tasks = stored.record, []
    for task in stored.tasks:
        group, fault = stored.groups.get((variant, task)), stored.fault(variant, task)
        tasks.append(
            TaskScore(
                task=record.tasks[task].label,
                run_ids=[run.folder.run_id for run in stored.present(variant, task)],
                metrics=stored.scores(variant, task),
                coverage=group.coverage if group else fault,
                caveats=caveats_of(group.runs) if group else fault,
            )
        )
    summaries = [run.summary for task in stored.tasks for run in stored.present(variant, task)]
    return Variant(
        label=record.variants[variant].label,
        settings=record.variants[variant].overrides,
        summaries=summaries,
        summary=summaries[0] if summaries and len(tasks) == len(record.seeds) == 1 else None,
        seeds=record.seeds,
        metrics=stored.means(variant, [each.metrics for each in tasks]),
        coverage=stored.coverage(variant),
        tasks=tasks,
    )


def _compare(stored: StoredExperiment, variants: list[Variant]) -> Iterator[str]:
    """Compare within each task. Yield one warning for all the variants that played another."""
    apart: dict[str, str] = {}
    for (index, task), group in stored.groups.items():
        variant, first = variants[index], stored.groups.get((0, task))
        if not index or first is None:
            continue
        if reason := why_incomparable(first.first, group.first):
            apart.setdefault(variant.label, reason)
            continue
        variant.tasks[task].comparison = comparison = compare_groups(first, group)
        variant.comparison = comparison if len(stored.tasks) == 1 else None
    for label, reason in list(apart.items())[:1]:
        yield (
            f"Not compared with the first variant, whose task is another: {'; '.join(apart)}. "
            f"With {label} as B, {reason}."
        )


def _comparisons(variants: list[Variant]) -> list[Comparison]:
    return [task.comparison for variant in variants for task in variant.tasks if task.comparison]


def comparison_count(variants: Sequence[Variant]) -> int:
    return (len(variants) - 1) * len(variants[0].tasks)


def _correct(variants: list[Variant]) -> None:
    """Apply Holm's correction to each metric: of many comparisons, one looks better by chance."""
    comparisons, count = _comparisons(variants), comparison_count(variants)
    for name in {name for comparison in comparisons for name in comparison.metrics}:
        tests = [each.metrics[name] for each in comparisons if name in each.metrics]
        highest = 0.0
        for rank, test in enumerate(sorted(tests, key=lambda test: (test.p is None, test.p))):
            if test.p is not None:
                highest = test.p_corrected = min(1, max(highest, test.p * (count - rank)))


def _comparison_warnings(stored: StoredExperiment, variants: list[Variant]) -> Iterator[str]:
    """Yield the comparisons' warnings. One that holds for only some variants names its run."""
    compared = _comparisons(variants)
    if len(stored.tasks) > 1:
        # A suite's table has the failures in each cell.
        compared = [each for each in compared if each.a.status == each.b.status == "completed"]
    for comparison in compared:
        for text in comparison.warnings:
            everywhere = all(text in other.warnings for other in compared)
            yield text if everywhere else f"With {comparison.b.run_ids[0]} as B: {text}"
    told = {i for each in compared for side in (each.a, each.b) for i in side.run_ids}
    for run in stored.runs.values():
        yield from () if run.folder.run_id in told else run.notes


def _sameness_warnings(stored: StoredExperiment, variants: list[Variant]) -> Iterator[str]:
    first, seeds = _outcomes(variants[0]), len(stored.record.seeds)
    for variant in variants:
        if {summary.status for summary in variant.summaries} != {"completed"}:
            continue
        run_id, own = variant.summaries[0].run_id, _outcomes(variant)
        if own == first and any(task.comparison for task in variant.tasks):
            yield (
                f"Run {run_id} has the first variant's metrics and step counts in every "
                "episode. Check that the setting takes effect."
            )
        is_whole = len(own) == seeds * len(stored.tasks)
        if seeds > 1 and is_whole and all(each == own[n - n % seeds] for n, each in enumerate(own)):
            yield (
                f"Every seed gave the metrics and step counts of run {run_id}, in "
                "every episode. Nothing in that agent seems to depend on the seed."
            )


def _outcomes(variant: Variant) -> list[list[tuple[str, int, dict[str, float]]]]:
    return [[(e.status, e.step_count, e.metrics) for e in s.episodes] for s in variant.summaries]


def heading_of(experiment: Experiment, name: str | None) -> str:
    """Return a metric's name, with an arrow if lower is better."""
    return (name or "-") + " ↓" * (experiment.better.get(name or "") == "lower")


def experiment_rows(experiment: Experiment, metric: str | None = None) -> list[Row]:
    """Return the main table: a row for each variant, or for each metric of the only variant."""
    name = metric or experiment.headline or "-"
    if len(experiment.tasks) > 1:
        return [_suite_row(experiment, variant, name) for variant in experiment.variants]
    if len(experiment.variants) == 1:
        return _seed_rows(experiment, experiment.variants[0])
    targets = list(experiment.variants[0].settings)
    is_grid = targets and all(list(each.settings) == targets for each in experiment.variants)
    is_grid = is_grid and len({str(each.settings) for each in experiment.variants}) == len(
        experiment.variants
    )
    rows = []
    for variant in experiment.variants:
        row = {target: brief(value, 40) for target, value in variant.settings.items()}
        row = row if is_grid else {"Variant": variant.label}
        if len(experiment.seeds) == 1:
            row["Run"] = "".join(variant.tasks[0].run_ids)
        rows.append(row | _against_the_first(experiment, variant, 0, name))
    return rows


def task_rows(experiment: Experiment, metric: str | None = None) -> list[Row]:
    """Return a suite's comparisons: a row for each task and variant."""
    name = metric or experiment.headline or "-"
    return [
        {"Task": label, "Variant": variant.label}
        | _against_the_first(experiment, variant, task, name)
        for task, label in enumerate(experiment.tasks)
        for variant in experiment.variants
    ]


def _against_the_first(experiment: Experiment, variant: Variant, task: int, name: str) -> Row:
    cell = variant.tasks[task]
    row, own = {}, cell.metrics.get(name)
    row[heading_of(experiment, name)] = _mean_and_spread(own)
    if len(experiment.variants) == 1:
        return row | {"95% interval": _ends(own), "Over": cell.coverage}
    paired: MetricDifference | None = None
    # A run that could not load has no score to be behind or ahead with.
    if own and cell.comparison and name in experiment.variants[0].tasks[task].metrics:
        paired = cell.comparison.metrics.get(name)
    cells = difference_cells(paired).values() if paired else ("", "", "")
    row |= dict(zip(("Against the first", "95% interval", "p"), cells, strict=True))
    if comparison_count(experiment.variants) > 1:
        row["p, corrected"] = p_value(paired.p_corrected) if paired else ""
    return row | {"Over": cell.coverage}


def _suite_row(experiment: Experiment, variant: Variant, name: str) -> Row:
    row, mean = {"Variant": variant.label}, variant.metrics.get(name)
    for cell in variant.tasks:
        caveats = f" ({cell.caveats})" if cell.caveats else ""
        row[cell.task + " " * (cell.task in ("Variant", "Over"))] = (
            _mean_and_spread(cell.metrics.get(name)) + caveats
        )
    row[f"Mean {heading_of(experiment, name)}"] = _mean_and_spread(mean)
    return row | {"95% interval": _ends(mean), "Over": variant.coverage}


def _seed_rows(experiment: Experiment, variant: Variant) -> list[Row]:
    return [
        {
            "Metric": heading_of(experiment, name),
            "Mean ± SD": _mean_and_spread(score),
            "95% interval": _ends(score),
            "By seed": ", ".join(numerals(score.by_seed)),
            "Over": variant.coverage,
        }
        for name, score in variant.metrics.items()
    ] or [{"Metric": "-", "Over": variant.coverage}]


def _ends(score: SeedScore | None) -> str:
    return " to ".join(numerals((score and score.ci95) or [None]))


def _mean_and_spread(score: SeedScore | None) -> str:
    if score is None or score.sd is None:
        return number(score.mean if score else None)
    return " ± ".join(numerals([score.mean, score.sd]))
