"""The score command: any agent's predictions file against a dataset."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..paths import data_dir
from . import options as o
from .output import print_json, print_table, printable, warn, working

if TYPE_CHECKING:
    from ..analysis.leaderboards import FileScore


def score(
    dataset: Annotated[
        str, Argument(metavar="DATASET", help="The dataset, such as r2r, reverie or r2r_ce.")
    ],
    predictions: Annotated[
        Path,
        Argument(
            metavar="PREDICTIONS",
            help="The predictions file: JSON or JSON Lines, plain or gzipped.",
        ),
    ],
    split: Annotated[str, Option(metavar="NAME", help="The split, such as val_unseen.")],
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
    """Score any agent's predictions file on a navigation dataset."""
    from ..analysis.leaderboards import find_benchmark, score_file
    from ..workspace import open_workspace

    with working(as_json):
        benchmark = find_benchmark(open_workspace(workspace).catalog, dataset)
        folder = data.expanduser() if data else data_dir()
        result = score_file(benchmark, predictions.expanduser(), split, folder, convention, subset)
    warn(result.warnings)
    if as_json:
        print_json(result.model_dump(mode="json", exclude=None if per_episode else {"episodes"}))
    else:
        _print_score(result, per_episode)


def _print_score(result: FileScore, per_episode: bool) -> None:
    if per_episode:
        cells = (
            [episode.episode_id, *(_cell(episode.metrics.get(name)) for name in result.metrics)]
            for episode in result.episodes
        )
        print_table(["Episode", *result.metrics], cells)
    note = f"subset: {result.total:,} of {result.split_size:,}" if result.subset else ""
    rows = (
        (name, _cell(metric.mean), " to ".join(map(_cell, metric.ci95 or [None])), metric.n, note)
        for name, metric in result.metrics.items()
    )
    print_table(["Metric", "Mean", "95% interval", "n", ""], rows)
    print(printable(f"Scored {result.dataset}: {result.coverage}."))
    print(f"Convention: {result.convention}")


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
