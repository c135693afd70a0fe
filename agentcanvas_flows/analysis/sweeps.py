"""A sweep: planning a run for each variant and seed, and comparing each variant with the first."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..errors import InputError
from ..evaluation.driver import Evaluation
from ..evaluation.job import plan_job
from ..evaluation.request import EvalRequest
from ..evaluation.spending_limits import new_cap_group
from ..graph.model import Graph
from ..nodes.edits import ids_matching
from ..runs.folder import RunFolder
from ..runs.numerals import number, numerals, p_value
from ..runs.results import Result, Summary
from ..runs.statistics import headline_of
from ..workspace import Source
from .comparison import Comparison, compare_groups
from .exporting import episodes_as_frame
from .seeds import SeedGroup, SeedScore
from .stored import StoredRun
from .wording import Row, brief, difference_cells

MAX_VARIANTS, MAX_RUNS = 64, 256


class Variant(BaseModel):
    settings: dict[str, Any]
    # Of its run; with several seeds, of the first seed's.
    summary: Summary
    # With the first variant as A. None for that one, and where the two cannot be compared.
    comparison: Comparison | None = None
    seeds: list[int] = []
    # The runs of the seeds after the first.
    further_seeds: list[Summary] = []
    # Over all its seeds, as `coverage` is.
    metrics: dict[str, SeedScore] = {}
    coverage: str = ""

    @property
    def summaries(self) -> list[Summary]:
        """One for each seed."""
        return [self.summary, *self.further_seeds]


class Sweep(Result):
    """The variants of a sweep. `status` is `completed` if every run is, else `incomplete`."""

    status: str
    variants: list[Variant]
    warnings: list[str]

    @property
    def summaries(self) -> list[Summary]:
        """One for each variant and seed."""
        return [summary for variant in self.variants for summary in variant.summaries]

    def to_dataframe(self) -> Any:
        """Return a row for each episode of each run, with a column for each swept setting."""
        return episodes_as_frame([StoredRun(RunFolder(Path(s.run_dir))) for s in self.summaries])


def conclude_sweep(settings: list[dict[str, Any]], folders: list[RunFolder]) -> Sweep:
    """Compare the variants. `folders` go through the settings for one seed, then the next."""
    runs, count = [StoredRun(folder) for folder in folders], len(settings)
    groups, warnings = [SeedGroup(runs[number::count]) for number in range(count)], []
    variants = [_variant(*each) for each in zip(settings, groups, strict=True)]
    for variant, group in zip(variants[1:], groups[1:], strict=True):
        try:
            variant.comparison = compare_groups(groups[0], group)
        except InputError as refusal:
            warnings.append(str(refusal))
    _correct(variants)
    warnings += groups[0].notes if count == 1 else _comparison_warnings(variants)
    warnings += _seed_warnings(variants)
    whole = all(run.summary.status == "completed" for run in runs)
    return Sweep(
        status="completed" if whole else "incomplete",
        variants=variants,
        warnings=list(dict.fromkeys(warnings)),
    )


def _variant(settings: dict[str, Any], group: SeedGroup) -> Variant:
    return Variant(
        settings=settings,
        summary=group.first.summary,
        seeds=group.seeds,
        further_seeds=[run.summary for run in group.runs[1:]],
        metrics={name: group.score(name) for name in group.metric_names},
        coverage=group.coverage,
    )


def _correct(variants: list[Variant]) -> None:
    """Apply Holm's correction to each metric: of many variants, one looks better by chance."""
    comparisons = [variant.comparison for variant in variants if variant.comparison]
    for name in {name for comparison in comparisons for name in comparison.metrics}:
        tests = [each.metrics[name] for each in comparisons if name in each.metrics]
        highest = 0.0
        for rank, test in enumerate(sorted(tests, key=lambda test: (test.p is None, test.p))):
            if test.p is not None:
                highest = test.p_corrected = min(
                    1, max(highest, test.p * (len(variants) - 1 - rank))
                )


def _comparison_warnings(variants: list[Variant]) -> Iterator[str]:
    """Yield the comparisons' warnings. One that holds for only some variants names its run."""
    compared = [(each, each.comparison) for each in variants if each.comparison]
    for variant, comparison in compared:
        run_id = variant.summary.run_id
        for text in comparison.warnings:
            everywhere = all(text in other.warnings for _, other in compared)
            yield text if everywhere else f"With {run_id} as B: {text}"
        if variant.summary.status == "completed" and _outcomes(variant) == _outcomes(variants[0]):
            yield (
                f"Run {run_id} has the first variant's metrics and step counts in every "
                "episode. Check that the setting takes effect."
            )


def _seed_warnings(variants: list[Variant]) -> Iterator[str]:
    for variant in (each for each in variants if each.further_seeds and each.summary.completed):
        first, *others = _outcomes(variant)
        if all(other == first for other in others):
            yield (
                f"Every seed gave the metrics and step counts of run {variant.summary.run_id}, in "
                "every episode. Nothing in that agent seems to depend on the seed."
            )


def _outcomes(variant: Variant) -> list[list[tuple[str, int, dict[str, float]]]]:
    return [[(e.status, e.step_count, e.metrics) for e in s.episodes] for s in variant.summaries]


def sweep_rows(sweep: Sweep) -> list[Row]:
    """Return the headline metric of each variant, and its difference from the first."""
    if len(sweep.variants) == 1:
        return _seed_rows(sweep.variants[0])
    names = [each.comparison.headline for each in sweep.variants if each.comparison]
    names += [name for each in sweep.variants for name in each.metrics]
    name = headline_of(filter(None, names)) or "-"
    rows = []
    for variant in sweep.variants:
        own, comparison = variant.metrics.get(name), variant.comparison
        paired = comparison.metrics.get(name) if comparison else None
        # A run that could not load has no score to be behind or ahead with.
        if own is None or name not in sweep.variants[0].metrics:
            paired = None
        cells = difference_cells(paired).values() if paired else ("", "", "")
        row = {target: brief(value, 40) for target, value in variant.settings.items()}
        row |= {} if variant.further_seeds else {"Run": variant.summary.run_id}
        row |= {name: _mean_and_spread(own)}
        row |= dict(zip(("Against the first", "95% interval", "p"), cells, strict=True))
        if len(sweep.variants) > 2:
            row["p, corrected"] = p_value(paired.p_corrected) if paired else ""
        rows.append(row | {"Over": variant.coverage})
    return rows


def _seed_rows(variant: Variant) -> list[Row]:
    return [
        {
            "Metric": name,
            "Mean ± SD": _mean_and_spread(score),
            "95% interval": " to ".join(numerals(score.ci95 or [None])),
            "By seed": ", ".join(numerals(score.by_seed)),
            "Over": variant.coverage,
        }
        for name, score in variant.metrics.items()
    ]


def _mean_and_spread(score: SeedScore | None) -> str:
    if score is None or score.sd is None:
        return number(score.mean if score else None)
    return " ± ".join(numerals([score.mean, score.sd]))


@dataclass
class PlannedSweep:
    settings: list[dict[str, Any]]
    # Seed by seed, so that a sweep which ends early has whole comparisons.
    evaluations: list[Evaluation]

    @contextmanager
    def queued(self) -> Iterator[None]:
        """Queue the runs, and cancel those that have not been played when the block ends."""
        with ExitStack() as waiting:
            try:
                for evaluation in self.evaluations:
                    waiting.enter_context(evaluation.folder.in_sweep())
                    evaluation.queue("Waiting for its turn in a sweep.")
                yield
            except InputError:
                if not any(evaluation.has_begun for evaluation in self.evaluations):
                    for evaluation in self.evaluations:
                        evaluation.discard()
                raise
            finally:
                for folder in (evaluation.folder for evaluation in self.evaluations):
                    if not folder.is_held():
                        folder.cancel()

    def conclude(self) -> Sweep:
        return conclude_sweep(self.settings, [each.folder for each in self.evaluations])


async def plan_sweep(
    request: EvalRequest, graph: Source | None, values: Mapping[str, Sequence[Any]] | None
) -> PlannedSweep:
    """Plan every run, so that a fault in the last is found before the first gets a folder."""
    settings = [{}] if values is None else settings_to_try(values, request)
    seeds, jobs = request.seeds or [request.seed], []
    if (count := len(settings) * len(seeds)) > MAX_RUNS:
        raise InputError(f"Variants times seeds make {count:,} runs, over the limit of {MAX_RUNS}.")
    cap_group = new_cap_group(request)
    for seed, setting in itertools.product(seeds, settings):
        own = {"overrides": request.overrides | setting, "seed": seed, "seeds": None}
        jobs.append(job := await plan_job(request.model_copy(update=own), graph))
        job.spec.cap_group = cap_group
        check_in_force(job.request.overrides, values or {}, job.subject.opened.graph)
    return PlannedSweep(settings, [Evaluation(job) for job in jobs])


def settings_to_try(
    values: Mapping[str, Sequence[Any]], request: EvalRequest
) -> list[dict[str, Any]]:
    """Return every combination, the first of each list first."""
    if request.resume:
        raise InputError("A sweep cannot be resumed as a whole; --resume each of its runs.")
    for target, choices in values.items():
        if isinstance(choices, str) or not isinstance(choices, Sequence) or len(choices) < 2:
            raise InputError(f"--sweep {target}: give two values or more, as in NODE.KEY=a,b,c.")
        if len({json.dumps(c, sort_keys=True, default=str) for c in choices}) < len(choices):
            raise InputError(f"--sweep {target}: a value is given twice.")
        if target in request.overrides:
            raise InputError(f"{target} is given to both --set and --sweep; leave one out.")
    count = math.prod(map(len, values.values()))
    if not 2 <= count <= MAX_VARIANTS:
        raise InputError(f"A sweep has 2 to {MAX_VARIANTS} variants, and this one {count:,}.")
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def check_in_force(overrides: Mapping[str, Any], swept: Mapping[str, Any], graph: Graph) -> None:
    """Refuse a setting that a wildcard replaces, since its value would still label the run."""
    nodes = dict(graph.walk())
    for target, value in overrides.items():
        pattern, _, key = target.rpartition(".")
        if pattern not in nodes and target not in swept:
            continue  # A sweep may make an exception to a wildcard --set.
        configs = (nodes[name].config for name in ids_matching(pattern, nodes))
        # `in` also finds a NaN, which equals nothing.
        if not any(key in config and config[key] in (value,) for config in configs):
            flag = "--sweep" if target in swept else "--set"
            raise InputError(
                f"{flag} {target} would take no effect: another setting of '{key}' replaces it. "
                "Leave one out, or narrow the wildcard."
            )
