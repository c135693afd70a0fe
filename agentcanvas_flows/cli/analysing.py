"""Commands that make something of results: compare, score, calibrate, export and render."""

from __future__ import annotations

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ..errors import InputError
from ..paths import data_dir, out_folder
from . import options as o
from .output import (
    FAILED,
    print_answer,
    print_conventions,
    print_json,
    print_table,
    printable,
    warn,
    working,
)

if TYPE_CHECKING:
    from ..analysis.calibration import Calibration
    from ..analysis.comparison import Comparison
    from ..analysis.divergence import Divergence
    from ..analysis.leaderboards import FileScore
    from ..analysis.seeds import SeedGroup
    from ..runs.results import MetricSummary


def compare(
    a: Annotated[
        str,
        Argument(
            metavar="RUN_A",
            help="The baseline run's id, name or folder, or a variant as EXPERIMENT/1. An "
            "experiment alone compares its two variants.",
        ),
    ],
    b: Annotated[
        str | None,
        Argument(
            metavar="RUN_B",
            help="The run to compare with it. For runs over several seeds, give either side as "
            "ID,ID,ID.",
        ),
    ] = None,
    task: Annotated[
        str | None,
        Option(metavar="LABEL", help="Compare suites on this task alone. Default: on each."),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="List the episodes in which this metric changed. Default: success, if the runs "
            "have it.",
        ),
    ] = None,
    gap: Annotated[
        float | None,
        Option(
            metavar="SIZE",
            help="Estimate how many episodes are needed to detect a difference of this size. "
            "Default: 0.05, for a metric from 0 to 1.",
        ),
    ] = None,
    episode: Annotated[
        int | None,
        Option(
            metavar="INDEX",
            help="Show where the runs first differ in this episode. Default: the first episode "
            "whose result changed.",
        ),
    ] = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Tell whether run B is better than run A."""
    from .. import public
    from ..analysis.comparison import compare_groups
    from .summaries import print_comparison

    with working(as_json):
        sides = (a, b) if b is not None else _two_variants(out_folder(out), a)
        results = {}
        for label, groups in public.sides_by_task(*sides, out, task).items():
            comparison = compare_groups(*groups, metric, gap)
            results[label] = comparison, _divergence(comparison, groups, episode)
    warn(dict.fromkeys(text for each, _ in results.values() for text in each.warnings))
    if as_json:
        shown = {
            label: each.to_dict() | {"divergence": at and at.model_dump(mode="json")}
            for label, (each, at) in results.items()
        }
        print_json(shown.get(task or "") or {"tasks": shown})
        return
    for label, result in results.items():
        if label:
            print(printable(f"\nTask {label}"))
        print_comparison(*result)


def _two_variants(out: Path, text: str) -> tuple[str, str]:
    from ..runs.experiments import Choice

    choice = Choice.of(out, text)
    if choice is None or len(choice.variants) < 2:
        raise InputError(f"Name what to compare with '{text}' too: agentcanvas compare A B")
    if len(choice.variants) > 2:
        raise InputError(
            f"Experiment {text} has {len(choice.variants)} variants. `show` compares each with the "
            f"first. For more on two of them, give them as in: {text}/1 {text}/3"
        )
    return f"{choice.folder.path}/1", f"{choice.folder.path}/2"


def _divergence(
    comparison: Comparison, groups: tuple[SeedGroup, SeedGroup], episode: int | None
) -> Divergence | None:
    """Return where the logs first differ, in this episode or else in the first that flipped."""
    from ..analysis.divergence import first_divergence

    # Logs are compared for one seed: the lowest of each side.
    first, second = (group.first.folder for group in groups)
    # An episode that did not run has no log.
    flips = sorted(comparison.flipped, key=lambda f: "not run" in (f.status_a, f.status_b))
    keys = [flip.key for flip in flips] if all(len(group.runs) == 1 for group in groups) else []
    if episode is not None:
        in_b = {each.key for each in second.spec.episodes if each.episode_index == episode}
        # With selectors for each episode, several share an index.
        keys += [each.key for each in first.spec.episodes]
        keys = [key for key in keys if key in in_b]
        if not keys:
            raise InputError(f"--episode {episode}: these runs do not both have it.")
    return first_divergence(first, second, keys[0]) if keys else None


def score(
    dataset: Annotated[
        str, Argument(metavar="DATASET", help="The dataset, such as r2r, r2r_ce or openeqa.")
    ],
    predictions: Annotated[
        list[Path],
        Argument(
            metavar="PREDICTIONS...",
            help="One or more files or folders of predictions: JSON or JSON Lines, plain or "
            "gzipped.",
        ),
    ],
    split: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The split, such as val_unseen. For openeqa, the default is all."
        ),
    ] = None,
    judge: o.JudgeProfile = None,
    judge_max_cost: o.JudgeMaxCost = None,
    judge_max_tokens: o.JudgeMaxTokens = None,
    data: o.DataDir = None,
    convention: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Which public evaluator's rules to follow: matterport (default), duet or reverie.",
        ),
    ] = None,
    subset: Annotated[
        bool, Option("--subset", help="Accept predictions for only a part of the split.")
    ] = False,
    per_episode: Annotated[
        bool, Option("--per-episode", help="Give each episode's metrics too.")
    ] = False,
    workspace: o.WorkspaceDir = None,
    as_json: o.Json = False,
) -> None:
    """Score any agent's predictions: paths on a navigation dataset, or open answers."""
    from ..analysis.leaderboards import find_benchmark, score_files
    from ..evaluation.judging import JudgeChoice
    from ..llm.spending import Caps
    from ..workspace import open_workspace

    with working(as_json):
        opened = open_workspace(workspace)
        benchmark = find_benchmark(opened.catalog, dataset)
        choice = JudgeChoice(judge, Caps(judge_max_cost, judge_max_tokens))
        folder = data.expanduser() if data else data_dir()
        files = [path.expanduser() for path in predictions]
        result = score_files(
            benchmark, files, split, folder, convention, subset, choice, opened.roots
        )
    warn(result.warnings)
    if as_json:
        print_json(result.model_dump(mode="json", exclude=None if per_episode else {"episodes"}))
    else:
        _print_score(result, per_episode)
    if result.unscored:
        raise Exit(FAILED)


def _print_score(result: FileScore, per_episode: bool) -> None:
    from .summaries import print_groups, print_judges

    if per_episode:
        texts = ["Answer", "Judge's reply"] if result.judges else []
        cells = (
            [episode.episode_id, *(_cell(episode.metrics.get(name)) for name in result.metrics)]
            + [
                " ".join((text or "").split())[:40]
                for text in (episode.answer, episode.reply)
                if texts
            ]
            for episode in result.episodes
        )
        print_table(["Episode", *result.metrics, *texts], cells)
    for name, groups in result.by_group.items():
        print_groups(name.capitalize(), groups, next(iter(result.metrics)))
    note = f"subset: {result.total:,} of {result.split_size:,}" if result.subset else ""
    rows = (
        (name, _cell(metric.mean), " to ".join(map(_cell, metric.ci95 or [None])), metric.n, note)
        for name, metric in result.metrics.items()
    )
    print_table(["Metric", "Mean", "95% interval", "n", ""], rows)
    print(printable(f"Scored {result.dataset}: {result.coverage}."))
    print_judges(result.judges)
    print(printable(f"Convention: {result.convention}"))
    if result.marks_dir:
        print(f"Marks: {result.marks_dir}")


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def calibrate(
    run_id: o.RunId,
    error_rate: Annotated[
        float,
        Option(
            metavar="E",
            help="The share of episodes in which the true answer may be ruled out, such as 0.2.",
        ),
    ],
    test: Annotated[
        str | None,
        Option(
            metavar="RUN_ID",
            help="Test the threshold on this run, which must use other scenes. Default: keep half "
            "of the first run's scenes for the test.",
        ),
    ] = None,
    seed: Annotated[
        int,
        Option(metavar="N", help="The seed for choosing the scenes that are kept for the test."),
    ] = 0,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The PNG file to write. Default: calibration.png in the run's folder.",
        ),
    ] = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Find the threshold at which ExploreEQA may stop early.

    Give a finished run whose episodes used all their steps. See docs/explore-eqa.md.
    """
    from ..analysis import calibration
    from ..runs.folder import RunFolder
    from ..workspace import open_workspace

    with working(as_json):
        if plot and plot.suffix.lower() != ".png":
            raise InputError(f"--plot {plot}: the plot is a PNG, so end its name with .png.")
        run = RunFolder.locate(out_folder(out), run_id)
        other = None if test is None else RunFolder.locate(out_folder(out), test)
        catalog = open_workspace(workspace).catalog
        result = calibration.calibrate(catalog, run, error_rate, other, seed)
        path = run.export(plot, "calibration.png", calibration.plot(result), "--plot")
    warn(result.warnings)
    if as_json:
        print_json(result.model_dump() | {"plot": str(path)})
    else:
        _print_calibration(result, path)


def _print_calibration(result: Calibration, plot: Path) -> None:
    for verb, part in (("Calibrated", result.calibration), ("Tested", result.test)):
        size = f"{part.episodes:,} episodes in {len(part.scenes):,} scenes"
        print(printable(f"{verb} on {size} of run {part.run_id}."))
    full, endings = result.full_budget, result.endings
    rule = [f"Error rate {result.error_rate:g}", _share(result.success)]
    rule += [f"{result.steps.mean:.1f}", f"{result.steps_saved:.1%}"]
    rows = [[*rule, _share(result.coverage)]]
    for vote, success in full.success.items():
        rows.append([f"Full budget, {vote} vote", _share(success), f"{full.steps.mean:.1f}"])
    print_table(["", "Success (95%)", "Steps", "Saved", "Coverage (95%)"], rows)
    print(
        f"{endings['one_option']} ended with one option, {endings['empty_set']} with none, "
        f"and {endings['budget']} with several when the budget ran out."
    )
    print(printable(f"Plot: {plot}"))
    print(printable(f"Evaluate with: --set {shlex.quote(result.set)}"))


def _share(estimate: MetricSummary) -> str:
    low, high = estimate.ci95 or (0, 1)
    return f"{estimate.mean:.1%} ({low:.1%} to {high:.1%})"


class ExportFormat(StrEnum):
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"
    LEADERBOARD = "leaderboard"


_BY_SUFFIX = {".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}


def export(
    run_ids: o.RunIds,
    file_format: Annotated[
        ExportFormat | None,
        Option(
            "--format",
            case_sensitive=False,
            help="The file's format. Default: chosen by the extension of --to, or else csv.",
        ),
    ] = None,
    to: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The file to write, or - for standard output. Default: a file in the first run's "
            "folder.",
        ),
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="A,B", help="Export only these metrics, in this order.")
    ] = None,
    workspace: o.WorkspaceDir = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Write runs or an experiment as CSV, JSON, a paper's table or a submission."""
    from ..analysis.exporting import export_experiment, export_runs
    from ..analysis.leaderboards import Submission, export_leaderboard
    from ..runs.experiments import Choice, locate_runs
    from ..workspace import open_workspace

    chosen = file_format or _BY_SUFFIX.get(to.suffix.lower() if to else "", "csv")
    with working(as_json):
        if str(to) == "-" and (as_json or chosen == "leaderboard"):
            raise InputError("With --json or a leaderboard's format, --to must name a file.")
        folders = locate_runs(out_folder(out), run_ids)
        choice = Choice.of(out_folder(out), run_ids[0]) if len(run_ids) == 1 else None
        names = [name.strip() for name in (metrics or "").split(",") if name.strip()]
        if chosen != "leaderboard" and choice and (choice.is_suite or choice.has_own_labels):
            result, content = export_experiment(choice, str(chosen), names, to)
        elif chosen != "leaderboard":
            result, content = export_runs(folders, str(chosen), names, to)
        elif len(folders) > 1 or names:
            raise InputError("A leaderboard's submission takes one run, and no --metrics.")
        else:
            result = export_leaderboard(open_workspace(workspace).catalog, folders[0], to)
    warn(result.warnings)
    if result.file is None:
        sys.stdout.buffer.write(content)
    elif as_json:
        print_json(result.to_dict())
    else:
        # A submission's file cannot show them, and an old run's may not be the benchmark's.
        if isinstance(result, Submission):
            print_conventions(result.conventions)
        print(printable(f"Wrote {result.file}: {result.coverage}."))


def render(
    run_id: o.RunId,
    episode: Annotated[int, Option(metavar="INDEX", help="The index of the episode to show.")],
    to: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The file to write: .mp4 or .gif for a video, or .pdf, .svg or .png for a figure "
            "of the agent's path. Default: an .mp4 in the run's folder.",
        ),
    ] = None,
    port: Annotated[
        str | None,
        Option(
            metavar="NODE.PORT",
            help="The port whose images make the video. Default: the one with the most images.",
        ),
    ] = None,
    fps: Annotated[float, Option(metavar="N", help="Frames per second.")] = 4.0,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Make a video of an episode, or a map of the agent's path."""
    from ..analysis.rendering import render_episode
    from ..runs.folder import RunFolder

    with working(as_json):
        rendered = render_episode(RunFolder.locate(out_folder(out), run_id), episode, to, port, fps)
    warn(rendered.warnings)
    print_answer(as_json, rendered.model_dump(), f"Wrote {rendered.file}: {rendered.shows}.")
