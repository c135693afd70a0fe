"""A stored search, and its result: the winner with its score on the held-out episodes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from ..errors import InputError
from ..nodes.scoring import Metric
from ..runs.experiments import ExperimentFolder
from ..runs.folder import RunFolder, read_record, write_record
from ..runs.numerals import counted, number
from ..runs.results import Result, Summary
from ..runs.searches import SearchRecord
from . import search_rule
from .comparison import Comparison, compare_groups
from .seeds import SeedGroup
from .stored import StoredRun, metric_of
from .wording import Row, conclusions, metric_cells


class SearchVariant(BaseModel):
    """A variant of a search. Number 0 is the baseline."""

    number: int
    label: str
    agent: str
    settings: dict[str, Any]
    # The run on which it was judged, whose failures may be read freely.
    selection_run: str | None
    episodes: int
    failed: int
    # What it was chosen or dropped by. That is too good for the best, so it is never the result.
    selection_score: float | None
    fate: str


class Search(Result):
    """A search's winner. Its score is `holdout`, on episodes that had no part in choosing it."""

    experiment_id: str
    name: str | None
    status: Literal["completed", "incomplete"]
    error: str | None
    metric: str | None
    better: Literal["higher", "lower"] | None
    budget: int
    # By all the variants together, with the held-out ones.
    episodes_played: int
    # These four are None until the winner and the baseline have played the held-out episodes.
    winner: SearchVariant | None = None
    holdout: Summary | None = None
    baseline_holdout: Summary | None = None
    # With the baseline as A. It is None too if the baseline won.
    comparison: Comparison | None = None
    # What was set aside, in words.
    held_out: str
    held_out_scenes: list[str]
    holdout_looks: int
    variants: list[SearchVariant]
    warnings: list[str]


class StoredSearch:
    """A search's record, with its runs."""

    def __init__(self, folder: ExperimentFolder, record: SearchRecord | None = None) -> None:
        if record is None and not folder.is_search:
            raise InputError(
                f"Experiment {folder.experiment_id} is no search. Go on with: "
                f"{folder.resume_command}"
            )
        self.folder, self.record = folder, record or read_record(folder.search_file, SearchRecord)

    def save(self) -> None:
        write_record(self.folder.search_file, self.record)

    def run(self, run_id: str) -> RunFolder:
        if not (self.folder.out / "eval_runs" / run_id / "spec.json").is_file():
            raise InputError(
                f"Search {self.folder.experiment_id} has lost its run {run_id}. Put that back, or "
                "start a new search."
            )
        return RunFolder.find(self.folder.out, run_id)

    def metric(self, runs: list[StoredRun]) -> Metric:
        """Return what the search's metric means in these runs, in the search's direction."""
        metric = metric_of(str(self.record.metric), runs)
        return metric if metric.better else replace(metric, better=self.record.better)

    @property
    def held_out(self) -> str:
        """What was set aside, in words."""
        selection, held = self.record.selection, self.record.held_out
        episodes = counted(len(held.indices), "episode")
        if held.split != selection.split:
            return f"the split {held.split} ({episodes})"
        scenes = len({*selection.scenes, *held.scenes})
        if held.scenes and set(held.scenes).isdisjoint(selection.scenes):
            return f"{len(held.scenes)} of {scenes} scenes ({episodes})"
        whole = f"{len(held.indices):,} of {len(held.indices) + len(selection.indices):,} episodes"
        return whole + f", from the same {counted(scenes, 'scene')} as the others" * bool(scenes)


def conclude_search(folder: ExperimentFolder) -> Search:
    stored = StoredSearch(folder)
    record = stored.record
    ids = (run_id for each in record.variants for run_id in (each.run, each.held_out_run))
    runs = {run_id: StoredRun(stored.run(run_id)) for run_id in ids if run_id}
    variants = [_variant(record, n, runs.get(v.run or "")) for n, v in enumerate(record.variants)]
    result = Search(
        experiment_id=folder.experiment_id,
        name=folder.record().name,
        status="incomplete",
        error=record.error,
        metric=record.metric,
        better=record.better,
        budget=record.budget,
        episodes_played=sum(len(run.summary.episodes) for run in runs.values()),
        held_out=stored.held_out,
        held_out_scenes=sorted(set(record.held_out.scenes) - set(record.selection.scenes)),
        holdout_looks=len(record.looks),
        variants=variants,
        warnings=_warnings(record, variants),
    )
    if not record.has_looked:
        return result
    chosen = record.looks[-1].winner
    baseline, winner = (runs.get(record.variants[n].held_out_run or "") for n in (0, chosen))
    if not (baseline and winner) or baseline.summary.pending or winner.summary.pending:
        return result
    if record.variants[chosen].barred or winner.summary.privileged:
        return result
    result.winner, variants[chosen].fate = variants[chosen], "won"
    result.holdout, result.baseline_holdout = winner.summary, baseline.summary
    notes = winner.notes
    if chosen:
        metric = record.metric if record.metric in winner.summary.metrics else None
        metric = metric if record.metric in baseline.summary.metrics else None
        result.comparison = compare_groups(SeedGroup([baseline]), SeedGroup([winner]), metric)
        if metric and not result.comparison.metrics[metric].better:
            result.comparison.metrics[metric].better = record.better
        notes = result.comparison.warnings
    result.warnings += notes
    if winner.summary.status == baseline.summary.status == "completed":
        result.status, result.error = "completed", None
    return result


def _variant(record: SearchRecord, place: int, run: StoredRun | None) -> SearchVariant:
    own = record.variants[place]
    score = run.summary.metrics.get(record.metric or "") if run else None
    is_in = bool(record.rounds) and place in record.rounds[-1].variants
    return SearchVariant(
        number=place,
        label=own.spec.label,
        agent=own.agent,
        settings=own.spec.overrides,
        selection_run=own.run,
        episodes=len(run.summary.episodes) if run else 0,
        failed=run.summary.errors if run else 0,
        selection_score=score.mean if score and run and not run.summary.pending else None,
        fate=own.barred or ("still in" if is_in else "dropped"),
    )


def _warnings(record: SearchRecord, variants: list[SearchVariant]) -> list[str]:
    warnings = []
    for own, variant in zip(record.variants, variants, strict=True):
        name = f"Variant {variant.number} ({variant.label})"
        if own.barred:
            warnings.append(f"{name} cannot win: {own.barred}")
        if own.frozen:
            warnings.append(f"{name} plays no more episodes, because its files have changed.")
        if variant.failed:
            warnings.append(
                f"{name} failed in {counted(variant.failed, 'episode')}, which counted against "
                f"it. See: agentcanvas show {variant.selection_run}"
            )
    scores = [each.selection_score for each in variants if each.selection_score is not None]
    if len(scores) > 1 and len(set(scores)) == 1:
        warnings.append(
            f"Every variant had the same {record.metric}, so it chose nothing. Check that the "
            "settings take effect, or search by another --metric."
        )
    selection, held = record.selection, record.held_out
    if held.split == selection.split and set(held.scenes) & set(selection.scenes):
        warnings.append(
            f"Whole scenes are set aside only from {search_rule.LEAST_SCENES} or more. So the "
            "score is for new episodes in these scenes, and says nothing of new scenes."
        )
    if len(record.looks) > 1:
        warnings.append(
            f"The held-out episodes were looked at {len(record.looks)} times. If a look guided a "
            "proposal, or decided when to stop, the score is too good. Report that number with it."
        )
    return warnings


def variant_rows(search: Search) -> list[Row]:
    """Return how each variant fared in the selection, those that came furthest first."""
    return [
        {
            "#": str(each.number),
            "Variant": each.label + " (baseline)" * (each.number == 0),
            "Run": each.selection_run or "",
            "Episodes": f"{each.episodes:,}" + f", {each.failed:,} failed" * bool(each.failed),
            "Chosen by (no result)": number(each.selection_score),
            "Fate": each.fate if each.fate in ("won", "dropped", "still in") else "cannot win",
        }
        for each in sorted(search.variants, key=lambda v: (v.fate != "won", -v.episodes))
    ]


def holdout_rows(search: Search) -> list[Row]:
    """Return the result: the held-out scores of the winner and the baseline."""
    if not (search.winner and search.holdout and search.baseline_holdout):
        return []
    sides = [("Winner", search.winner, search.holdout)]
    sides += [("Baseline", search.variants[0], search.baseline_holdout)] * bool(search.comparison)
    heading = (search.metric or "-") + " ↓" * (search.better == "lower")
    rows = []
    for role, variant, summary in sides:
        score = summary.metrics.get(search.metric or "")
        mean, ends, _ = metric_cells(score) if score else ("-", "-", 0)
        row = {"Held out": f"{role}: {variant.label}", "Run": summary.run_id, heading: mean}
        rows.append(row | {"95% interval": ends, "Over": summary.coverage})
    return rows


def closing_lines(search: Search) -> list[str]:
    """Return the paired difference from the baseline, and what the result rests on."""
    lines = []
    if search.comparison:
        lines = ["A is the baseline, and B the winner.", *conclusions(search.comparison)[:2]]
    elif search.winner:
        lines = ["The baseline won."]
    looks = {0: "not yet looked at", 1: "looked at once"}
    return [
        *lines,
        f"Held out: {search.held_out}, "
        f"{looks.get(search.holdout_looks, f'looked at {search.holdout_looks} times')}.",
        f"Search {search.experiment_id} is {search.status}: {search.episodes_played:,} episodes "
        f"played, of a budget of {search.budget:,}.",
    ]
