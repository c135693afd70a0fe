"""The calibrate command."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import InputError
from ..paths import out_folder
from . import options as o
from .output import print_json, print_table, printable, warn, working

if TYPE_CHECKING:
    from ..analysis.calibration import Calibration
    from ..runs.results import MetricSummary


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
        path = (plot or run.path / "calibration.png").expanduser().absolute()
        calibration.write_plot(result, path)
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
