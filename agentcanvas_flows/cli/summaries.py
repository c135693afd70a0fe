"""The closing tables of an evaluation, an experiment and a comparison."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from ..analysis import wording
from ..analysis.comparison import Comparison
from ..analysis.divergence import Divergence
from ..nodes.scoring import KNOWN_RATES
from ..runs.experiments import ExperimentFolder
from ..runs.folder import out_option
from ..runs.log import NodeLogEntry
from ..runs.marks import JUDGE
from ..runs.numerals import counted
from ..runs.results import EpisodeResult, JudgeSummary, Summary, TaskSummary
from ..runs.statistics import headline_of
from .output import print_conventions, print_json, print_rows, print_table, printable, warn

if TYPE_CHECKING:
    from ..analysis.experiments import Experiment
    from ..analysis.search_result import Search

_MAX_EPISODE_ROWS = 25
_MAX_CAUSES = 5
_MAX_CHANGES = 30
_MAX_FLIPS = 12
_MAX_LABEL_ROWS = 20


def print_summary(summary: Summary, as_json: bool) -> None:
    warn(summary.warnings)
    warn(map(str, summary.privileged), "Privileged")
    print_causes(summary)
    if as_json:
        sys.stdout.buffer.writelines((summary.to_json(), b"\n"))
        return
    judged = (name for each in summary.rescored if each.function == JUDGE for name in each.metrics)
    headline = next((name for name in (*judged, *KNOWN_RATES) if name in summary.metrics), None)
    if 0 < len(summary.episodes) <= _MAX_EPISODE_ROWS:
        _print_episodes(summary.episodes, headline, "unscored" if summary.unjudged else "completed")
    rates = {metric.name for metric in summary.declared if metric.is_rate}
    headline = headline or headline_of(name for name in summary.metrics if name in rates)
    if headline and len(summary.by_task) > 1:
        print_groups("Task", summary.by_task, headline, summary.chance is not None)
    for name, groups in summary.by_group.items():
        if headline and len(groups) > 1:
            print_groups(name.capitalize(), groups, headline)
    if summary.metrics:
        print_rows(wording.summary_rows(summary))
    else:
        print("No episode completed, so there is no score.")
    _print_labels(summary)
    print_judges(summary.judges)
    print(printable(f"Run {summary.run_id} is {summary.status}: {summary.coverage}."))
    if summary.scored_by:
        print(printable(f"Scored by node {', '.join(summary.scored_by)}."))
    if summary.obs_read:
        print(printable(f"The agent read {', '.join(summary.obs_read)}."))
    if summary.actions_per_query:
        print(f"Actions per query: {summary.actions_per_query}.")
    for each in (each for each in summary.rescored if each.function != JUDGE):
        print(printable(f"Rescored by {each.function}: {', '.join(each.metrics + each.labels)}."))
        _print_usage(each.usage, "It used ")
    stated = summary.conventions.items()
    print_conventions(
        {n: wording.convention(value) if n == JUDGE else value for n, value in stated}
    )
    _print_usage(summary.usage)
    print(f"Results: {summary.run_dir}")
    for animation in sorted(Path(summary.run_dir).glob("episodes/*/*.gif"))[:4]:
        print(f"Watch: {animation}")


def print_judges(judges: Sequence[JudgeSummary]) -> None:
    if len(judges) > 1:
        print_rows(wording.judge_rows(judges))
    for judge in judges[:1]:
        print(printable(wording.whose_marks(judge)))
        _print_usage(judge.usage, "It used ")


def _print_usage(usage: Mapping[str, float], lead: str = "") -> None:
    if usage:
        print(printable(lead + ", ".join(f"{n}: {round(v, 4):,.12g}" for n, v in usage.items())))


def _print_labels(summary: Summary) -> None:
    episodes = {episode.episode_index: episode for episode in summary.episodes}
    scorers = {name: each.function for each in summary.rescored for name in each.labels}
    for name, groups in summary.by_label.items():
        rows = [
            (
                text[:60],
                f"{group.count:,} of {summary.total:,}",
                ", ".join(map(str, group.examples)),
                episodes[group.examples[0]].explanations.get(scorers[name], "")[:90],
            )
            for text, group in list(groups.items())[:_MAX_LABEL_ROWS]
        ]
        why = "Why, in the first" if any(row[-1] for row in rows) else ""
        print_table([name, "Episodes", "Examples", why], rows)
        if len(groups) > len(rows):
            print(f"--json has {counted(len(groups) - len(rows), 'rarer text')} too.")


def _print_episodes(episodes: list[EpisodeResult], headline: str | None, lacking: str) -> None:
    texts = [name for e in episodes for name, value in e.outputs.items() if isinstance(value, str)]
    said = "answer" if "answer" in texts else next((n for n in texts if n != "metrics"), None)
    with_truth = any(episode.truth is not None for episode in episodes)
    columns = {
        "#": lambda e: e.episode_index,
        "Question" if with_truth else "Instruction": lambda e: wording.cut(e.instruction, 0, 90),
        "Answer": lambda e: _if_completed(
            e, wording.cut(str(e.answer or e.outputs.get(said, "")), 0, 40)
        ),
        "Truth": lambda e: e.truth,
        "Judge's reply": lambda e: wording.cut(
            " ".join(e.explanations.get(JUDGE, "").split()), 0, 40
        ),
        "Steps": lambda e: e.step_count,
        headline or "Status": lambda e: _if_completed(e, _score(e, headline, lacking)),
    }
    absent = {"Answer": not (said or any(e.answer for e in episodes)), "Truth": not with_truth}
    absent["Judge's reply"] = not any(JUDGE in episode.explanations for episode in episodes)
    print_rows([{n: cell(e) for n, cell in columns.items() if not absent.get(n)} for e in episodes])


def _if_completed(episode: EpisodeResult, text: str) -> str:
    return text if episode.status == "completed" else "FAILED"


def _score(episode: EpisodeResult, headline: str | None, lacking: str) -> str:
    return f"{episode.metrics[headline]:.3g}" if headline in episode.metrics else lacking


def print_groups(
    heading: str, groups: Mapping[str, TaskSummary], headline: str, with_chance: bool = False
) -> None:
    rows = []
    for name, task in groups.items():
        metric = task.metrics.get(headline)
        chance = None if task.chance is None else f"{task.chance:.3f}"
        cells = wording.metric_cells(metric) if metric else ("-", "-", 0)
        rows.append((name, *cells, task.errors, chance))
    chance_heading = "Chance" if with_chance else ""
    print_table([heading, headline, "95% interval", "n", "Failed", chance_heading], rows)


def print_causes(summary: Summary) -> None:
    causes = summary.failures()
    for failed in causes[:_MAX_CAUSES]:
        indices = ", ".join(str(episode.episode_index) for episode in failed[:8])
        more = f" and {len(failed) - 8} more" if len(failed) > 8 else ""
        warn([f"episode {indices}{more}: {failed[0].error}"], "Error")
    if rest := causes[_MAX_CAUSES:]:
        count = counted(sum(map(len, rest)), "more episode")
        warn([f"{count} failed for other causes; --json has them all."], "Error")
    warn([summary.error] if summary.error else [], "Error")


def print_comparison(comparison: Comparison, divergence: Divergence | None) -> None:
    for name, side in (("A", comparison.a), ("B", comparison.b)):
        print(printable(f"{name}: {','.join(side.run_ids)}  {side.label}, {side.coverage}"))
    _print_some(wording.change_rows(comparison), _MAX_CHANGES)
    if not comparison.changes:
        print("Their graphs, settings, sources and models are the same.")
    if comparison.flipped:
        print(printable(f"Episodes that flipped in {comparison.headline or 'status'}:"))
        _print_some([wording.flip_row(flip) for flip in comparison.flipped], _MAX_FLIPS)
    if divergence is not None:
        _print_divergence(divergence)
    print_rows(wording.metric_rows(comparison))
    print(printable("\n".join(wording.conclusions(comparison))))


def print_experiment(experiment: Experiment, as_json: bool) -> None:
    from ..analysis.experiments import comparison_count, experiment_rows, heading_of, task_rows

    warn(experiment.warnings)
    _print_failures(experiment)
    if as_json:
        print_json(experiment.to_dict())
        return
    if len(experiment.tasks) > 1:
        print_rows(task_rows(experiment))
        heading = heading_of(experiment, experiment.headline)
        print(printable(f"{heading} on each task, and the mean of the tasks, weighted equally:"))
    print_rows(experiment_rows(experiment))
    if len(experiment.seeds) > 1:
        print("± is the standard deviation over seeds. The intervals cover seeds and episodes.")
    if (count := comparison_count(experiment.variants)) > 1:
        print(f"The corrected p allows for making {count} comparisons, by Holm's method.")
    named = f" ({experiment.name})" if experiment.name else ""
    print(printable(f"Experiment {experiment.experiment_id}{named} is {experiment.status}."))
    _print_next_steps(experiment)


def _print_failures(experiment: Experiment) -> None:
    """Print the causes of failures, each once, with the runs that have it."""
    told: set[object] = set()
    for variant in experiment.variants:
        tasks = {run_id: cell.task for cell in variant.tasks for run_id in cell.run_ids}
        for summary in variant.summaries:
            causes = (summary.error, *(failed[0].cause for failed in summary.failures()))
            if any(causes):
                seed = f"seed {summary.seed}" * (len(variant.seeds) > 1)
                place = ", ".join(filter(None, (variant.label, tasks[summary.run_id], seed)))
                warn([place + ": as above." * (causes in told)], f"Run {summary.run_id}")
            if causes not in told:
                print_causes(summary)
            told.add(causes)


def _print_next_steps(experiment: Experiment) -> None:
    """Print only commands that will be accepted."""
    folder = ExperimentFolder(Path(experiment.experiment_dir))
    own, out = folder.experiment_id, out_option(folder.out)
    is_whole = len(experiment.summaries) == len(folder.record().slots)
    unfinished = (s.status != "completed" and s.total > s.completed + s.rejected - s.unjudged
                  for s in experiment.summaries)  # fmt: skip
    if experiment.status == "incomplete" and (not is_whole or any(unfinished)):
        needs_judge = any(s.unjudged and not s.judges for s in experiment.summaries)
        print(printable(f"To finish it: {folder.resume_command}{' --judge PROFILE' * needs_judge}"))
    for number, variant in enumerate(experiment.variants, 1):
        if all(cell.comparison for cell in variant.tasks):
            command = f"agentcanvas compare {own}/1 {own}/{number}{out}"
            print(printable(f"For every metric and the episodes that flipped: {command}"))
            break
    if is_whole:
        print(printable(f"For a paper: agentcanvas export {own} --to table.tex{out}"))


def print_search(search: Search, as_json: bool) -> None:
    from ..analysis.search_result import closing_lines, holdout_rows, variant_rows

    warn(search.warnings)
    baseline = search.baseline_holdout if search.comparison else None
    for summary in filter(None, (search.holdout, baseline)):
        print_causes(summary)
    warn([search.error] if search.error else [], "Error")
    if as_json:
        print_json(search.to_dict())
        return
    print_rows(variant_rows(search))
    print_rows(holdout_rows(search))
    print(printable("\n".join(closing_lines(search))))


def _print_some(rows: list[wording.Row], limit: int) -> None:
    print_rows(rows[:limit])
    if len(rows) > limit:
        print(f"{len(rows) - limit:,} more are in --json, and on the dashboard's Compare page.\n")


def _print_divergence(divergence: Divergence) -> None:
    print(printable(f"Episode {divergence.key}: {divergence.description}"))
    first, second = _values(divergence.a), _values(divergence.b)
    rows = [
        {"": "*" if port in divergence.ports else "", "Port": port}
        | wording.contrast(first.get(port), second.get(port), 400)
        for port in first | second
    ]
    print_rows(rows)


def _values(firing: NodeLogEntry | None) -> dict[str, JsonValue]:
    """Return a firing's values by port, with each frame as its path."""
    if firing is None:
        return {}
    values = wording.port_values(firing)
    for port, value in values.items():
        if isinstance(value, dict) and value.get("__type") == "asset":
            values[port] = value.get("path")
    return values | ({"error": firing.error} if firing.error else {})
