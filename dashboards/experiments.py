"""The Experiments page: the stored experiments, and one's ranking, tasks, costs and runs."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import streamlit as st
from fastapi import APIRouter

from agentcanvas_flows.analysis.experiments import (
    Experiment,
    ExperimentListing,
    TaskScore,
    Variant,
    comparison_count,
    conclude_experiment,
    experiment_rows,
    heading_of,
    list_experiments,
    task_rows,
)
from agentcanvas_flows.analysis.search_result import StoredSearch
from agentcanvas_flows.analysis.wording import Row, difference_cells
from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.reads import version_of
from agentcanvas_flows.runs.experiments import ExperimentFolder
from agentcanvas_flows.runs.index import list_runs
from agentcanvas_flows.runs.index.listing import stamp_of
from agentcanvas_flows.runs.numerals import counted, numerals, p_value
from agentcanvas_flows.runs.results import ACTIVE

from .addresses import choose
from .charts import Scored, show_charts
from .places import outputs
from .records import experiment_of
from .refresh import refresh_every
from .search import show_search
from .tables import address_on, table_of_rows
from .text import plain, show_warnings

_REFRESH_S = 3.0
_LISTED_IN_VIEW = 3
router = APIRouter()


def show() -> None:
    refresh_every(_REFRESH_S, "experiments", only_if=f"news/experiments?shown={_progress()}")
    experiments, unreadable = list_experiments(outputs())
    with st.container():
        show_warnings(unreadable, "list")
    listed = {each.experiment_id: _listing(each) for each in experiments}
    if not listed:
        st.info(
            f"There are no experiments in {plain(outputs())} yet. `agentcanvas eval` makes one "
            "with `--sweep`, `--seeds` or several tasks, and so does `agentcanvas search`."
        )
        return
    top = st.container(horizontal=True, vertical_alignment="bottom")
    labels = {i: "  ".join(filter(None, (i, r["Name"], r["Holds"]))) for i, r in listed.items()}
    with top:
        last = experiment_of(st.session_state.get("last run", ""))
        usual = last if last in listed else None
        chosen = choose(
            "Experiment", "experiment", list(labels), labels.__getitem__, ("metric", "cost"), usual
        )
    links = [address_on("Experiments", experiment=each) for each in listed]
    table_of_rows(
        "experiments", list(listed.values()), links, _LISTED_IN_VIEW, list(listed).index(chosen)
    )
    folder = ExperimentFolder.find(outputs(), chosen)
    if folder.is_search:
        show_search(folder)
        return
    experiment = _concluded(folder.path, _stamp(folder))
    metric = ""
    if experiment.headline:
        with top, st.container(width=260):
            metric = choose(
                "Metric", "metric", list(experiment.better), default=experiment.headline
            )
    with st.container():
        _notices(folder, experiment)
    with st.container():
        _result(experiment, metric)
    with st.container():
        _runs(folder)


@router.get("/experiments")
def has_changed(shown: str) -> bool:
    """Say whether the page that was drawn with this digest is out of date."""
    return _progress() != shown


def _progress() -> str:
    """Return a digest of what the page shows that can change."""
    marks: list[object] = [*list_runs(outputs()).runs]
    marks += [(_files_of(each), each.is_held()) for each in ExperimentFolder.all_in(outputs())]
    return hashlib.sha256(repr(marks).encode()).hexdigest()


def _files_of(folder: ExperimentFolder) -> list[object]:
    return [(file, version_of(str(file))) for file in sorted(folder.path.glob("*.json"))]


def _stamp(folder: ExperimentFolder) -> str:
    """Return a text that changes with the result. A run takes part in that once it has ended."""
    runs = folder.run_folders().values()
    stamps = ["active" if run.state().status in ACTIVE else stamp_of(run) for run in runs]
    return repr((_files_of(folder), folder.is_held(), stamps))


@lru_cache(maxsize=4)
def _concluded(path: Path, stamp: str) -> Experiment:
    """Return the result, less the scores in which episodes still to play would be failures."""
    experiment = conclude_experiment(ExperimentFolder(path))
    active = {each.run_id for each in experiment.summaries if each.status in ACTIVE}
    for variant in experiment.variants:
        for cell, first in zip(variant.tasks, experiment.variants[0].tasks, strict=True):
            if active & {*cell.run_ids, *first.run_ids}:
                cell.comparison = variant.comparison = None
            if active & {*cell.run_ids}:
                cell.metrics, variant.metrics = {}, {}
                cell.caveats = cell.coverage = variant.coverage = "still to end"
    # They would tell of episodes that did not run, and how to resume.
    return experiment.model_copy(update={"warnings": []}) if active else experiment


def _listing(listed: ExperimentListing) -> Row:
    sizes = {"task": len(listed.tasks), "seed": len(listed.seeds)}
    holds = [counted(len(listed.variants), "variant")]
    holds += [counted(size, noun) for noun, size in sizes.items() if size > 1]
    holds += [f"shard {listed.shard}"] * bool(listed.shard)
    status, labels = listed.status, listed.variants
    folder = ExperimentFolder.find(outputs(), listed.experiment_id)
    if folder.is_search:
        # The experiment's own record has only the last winner and the baseline.
        status, holds = "unreadable", ["a search"]
        with suppress(OSError, AgentCanvasError):
            record = StoredSearch(folder).record
            labels = [variant.spec.label for variant in record.variants]
            holds = [f"a search of {counted(len(labels), 'variant')}"]
            ended = listed.status if record.has_looked else "incomplete"
            status = "running" if folder.is_held() else ended
    row = {"Experiment": listed.experiment_id, "Name": listed.name or "", "Status": status}
    return row | {"Holds": ", ".join(holds), "Variants": "; ".join(labels)[:300]}


def _notices(folder: ExperimentFolder, experiment: Experiment) -> None:
    if experiment.status == "running":
        st.info("It is running. A variant gets its score when its runs have ended.")
    elif experiment.status == "incomplete":
        st.warning("It is incomplete. To play the episodes that failed or did not run:")
        st.code(folder.resume_command, language=None)
    show_warnings(experiment.warnings)


def _result(experiment: Experiment, metric: str) -> None:
    if len(experiment.variants) == 1:
        table_of_rows("scores", experiment_rows(experiment, metric))
        return
    ranked = _ranked(experiment, metric)
    _ranking(experiment, ranked, metric)
    if len(experiment.tasks) > 1:
        with st.expander("Against the first variant, within each task"):
            tasks = range(len(experiment.tasks))
            cells = [variant.tasks[task] for task in tasks for variant in experiment.variants]
            table_of_rows(
                "tasks", task_rows(experiment, metric), [_link_of(c, metric) for c in cells]
            )
    scored = [
        Scored(variant.label, score.mean, score.ci95, variant.coverage, variant.summaries)
        for _, variant in ranked
        if (score := variant.metrics.get(metric)) and score.mean is not None
    ]
    show_charts(scored, "mean " * (len(experiment.tasks) > 1) + heading_of(experiment, metric))


def _mean(variant: Variant, metric: str) -> float | None:
    return variant.metrics[metric].mean if metric in variant.metrics else None


def _ranked(experiment: Experiment, metric: str) -> list[tuple[int | None, Variant]]:
    """Return the variants with their ranks, best first. Those that can have no rank come last."""
    sign = {"higher": 1, "lower": -1}.get(experiment.better.get(metric) or "", 0)
    first = experiment.variants[0]
    merits = {
        place: sign * mean
        for place, variant in enumerate(experiment.variants)
        if sign and (mean := _mean(variant, metric)) is not None
        if not any(summary.privileged for summary in variant.summaries)
        if variant is first or not _is_apart(variant, first)
    }
    ranks = {n: 1 + sum(other > own for other in merits.values()) for n, own in merits.items()}
    ranked = [(ranks.get(place), variant) for place, variant in enumerate(experiment.variants)]
    return sorted(ranked, key=lambda pair: (pair[0] is None, pair[0]))


def _is_apart(variant: Variant, first: Variant) -> bool:
    """Return whether it played another task than the first variant, so that they do not compare."""
    cells = zip(variant.tasks, first.tasks, strict=True)
    return any(own.metrics and other.metrics and not own.comparison for own, other in cells)


def _ranking(
    experiment: Experiment, ranked: Sequence[tuple[int | None, Variant]], metric: str
) -> None:
    is_suite = len(experiment.tasks) > 1
    if is_suite:
        own = zip(experiment.variants, experiment_rows(experiment, metric), strict=True)
        cells = {id(variant): row for variant, row in own}
    else:
        cells = {id(v): _sweep_row(experiment, v, metric) for v in experiment.variants}
    rows = [{"#": str(rank or "-")} | cells[id(variant)] for rank, variant in ranked]
    st.subheader("Ranking", anchor=False)
    links = [None if is_suite else _link_of(variant.tasks[0], metric) for _, variant in ranked]
    table_of_rows("ranking", rows, links)
    notes = ["Each task has the same weight in the mean."]
    if not is_suite:
        notes = ["Click a row to compare it with the baseline, which is the first variant given."]
    if len(experiment.seeds) > 1:
        notes.append(f"The intervals cover episodes and {len(experiment.seeds)} seeds.")
    if not is_suite and (count := comparison_count(experiment.variants)) > 1:
        notes.append(f"The corrected p allows for making {count} comparisons, by Holm's method.")
    if any(rank is None and _mean(variant, metric) is not None for rank, variant in ranked):
        notes.append(
            "A variant has no rank if it is privileged, if it played another task than the "
            "baseline, or if the metric does not say which way is better."
        )
    st.caption(" ".join(notes))


def _sweep_row(experiment: Experiment, variant: Variant, metric: str) -> Row:
    first, comparison, score = (
        experiment.variants[0],
        variant.comparison,
        variant.metrics.get(metric),
    )
    mean, *ends = numerals([score.mean, *(score.ci95 or [None])] if score else [None, None])
    row = {"Variant": variant.label, heading_of(experiment, metric): mean}
    row["95% interval"] = " to ".join(ends)
    # A run that could not load has no score to be behind or ahead with.
    is_paired = score and metric in first.metrics
    paired = comparison.metrics.get(metric) if comparison and is_paired else None
    cells = (
        difference_cells(paired).values() if paired else ("baseline" * (variant is first), "", "")
    )
    row |= dict(zip(("Against the baseline", "Its interval", "p"), cells, strict=True))
    if comparison_count(experiment.variants) > 1:
        row["p, corrected"] = p_value(paired.p_corrected) if paired else ""
    return row | {"Over": variant.coverage}


def _link_of(cell: TaskScore, metric: str) -> str | None:
    """Return the address of its comparison with the first variant, or else of its first run."""
    if not (comparison := cell.comparison):
        return address_on("Runs", run=cell.run_ids[0]) if cell.run_ids else None
    address = {"a": ",".join(comparison.a.run_ids), "b": ",".join(comparison.b.run_ids)}
    address |= {"metric": metric} if metric in comparison.metrics else {}
    return address_on("Compare", **address)


def _runs(folder: ExperimentFolder) -> None:
    record, listed = folder.record(), {run.run_id: run for run in list_runs(outputs()).runs}
    rows, links = [], []
    for entry in sorted(record.runs, key=lambda entry: entry.slot):
        run = listed.get(entry.run_id)
        row = {"Run": entry.run_id, "Variant": record.variants[entry.variant].label}
        row |= {"Task": record.tasks[entry.task].label} if len(record.tasks) > 1 else {}
        row |= {"Seed": str(entry.seed), "Status": run.status if run else "deleted"}
        row |= {"Score": run.score if run else "", "Over": (run and run.coverage) or ""}
        rows.append(row)
        links.append(address_on("Runs", run=entry.run_id) if run else None)
    st.subheader("Runs", anchor=False)
    table_of_rows("runs of the experiment", rows, links, 8)
