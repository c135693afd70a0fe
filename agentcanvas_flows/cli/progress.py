"""The progress of an evaluation, on standard error."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..evaluation.driver import Evaluation
from ..flows.launching import launch
from ..flows.server import EmbeddedServer
from ..runs.results import RunStatus, Summary
from .output import console, printable, real_stdout
from .summaries import print_summary

_REFRESH_S = 0.25
# Where the output is a file, a line now and then stands in for the bar.
_LINE_EVERY_S = 15.0
_displays: list[Progress] = []


@contextmanager
def show_progress(evaluation: Evaluation) -> Iterator[None]:
    spec = evaluation.job.spec
    with _bars() as progress:
        screen = progress.console
        heading = f"Run {evaluation.folder.run_id} of {spec.graph_name}"
        screen.print(printable(heading), style="bold")
        if spec.description:
            screen.print(printable(spec.description))
        bar, finished = progress.add_task("", total=len(spec.episodes)), threading.Event()

        def refresh() -> None:
            next_line = 0.0
            while not finished.wait(_REFRESH_S):
                if screen.is_terminal:
                    done, text = _status(evaluation)
                    progress.update(bar, completed=done, description=text, refresh=True)
                elif time.monotonic() > next_line:
                    done, text = _status(evaluation)
                    screen.print(f"{done}/{len(spec.episodes)} {text}")
                    next_line = time.monotonic() + _LINE_EVERY_S

        painter = threading.Thread(target=refresh, daemon=True)
        painter.start()
        try:
            yield
        finally:
            finished.set()
            painter.join()
            progress.remove_task(bar)


@contextmanager
def _bars() -> Iterator[Progress]:
    """Give the one display in which the runs that play side by side each have a bar."""
    if not _displays:
        screen = console(stderr=True)
        progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=screen,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not screen.is_terminal,
        )
        progress.start()
        _displays.append(progress)
    try:
        yield _displays[0]
    finally:
        if not _displays[0].tasks:
            _displays.pop().stop()


def launch_in_view(evaluation: Evaluation, server: EmbeddedServer, as_json: bool) -> RunStatus:
    """Play a run with its progress shown, and print its result without waiting for Prefect."""
    progress, is_shown = ExitStack(), False

    def show(summary: Summary) -> None:
        nonlocal is_shown
        if not is_shown:
            is_shown = True
            progress.close()
            # A reader such as `head` may leave early, which must not fail the flow.
            with suppress(BrokenPipeError), real_stdout():
                print_summary(summary, as_json)

    def watch(_: Evaluation) -> ExitStack:
        progress.enter_context(show_progress(evaluation))
        return progress

    evaluation.on_finish = show
    show(summary := launch(evaluation, server, watch))
    return summary.status


def _status(evaluation: Evaluation) -> tuple[int, str]:
    results = list(evaluation.results.values())
    failed = sum(result.status == "error" for result in results)
    lanes = evaluation.pool.lanes[:3] if evaluation.pool else []
    busy = [a for lane in lanes if lane.alive and (a := lane.activity).episode]
    parts = [f"{a.episode} step {a.step} {a.node_id}" for a in busy] or [evaluation.phase]
    return len(results), printable(" | ".join(([f"{failed} failed"] if failed else []) + parts))
