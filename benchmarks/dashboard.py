"""Opening a long run and a long episode in Chromium, beside opening short ones."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import agentcanvas_flows as acf
from agentcanvas_flows.runs.folder import RunFolder, now
from agentcanvas_flows.runs.index import record_run
from agentcanvas_flows.runs.results import Episode, EpisodeResult, RunSpec, RunState
from agentcanvas_flows.runs.summary import summarise

from .measuring import example_workspace, verdict

FIRINGS_A_STEP = 5


def stored_run(out: Path, episodes: int) -> str:
    """A finished run with made-up results, stored as the driver stores one."""
    chosen = [
        Episode(key=f"ep{n:04d}", episode_index=n, episode_id=f"e{n}", instruction="Walk on. " * 12)
        for n in range(episodes)
    ]
    about = {"graph_name": "made up", "graph_path": None, "env_nodeset": "", "split": "val"}
    spec = RunSpec(**about, request={}, split_size=None, rates=[], episodes=chosen, fingerprints={})
    folder = RunFolder.create(out, spec, {})
    for episode in chosen:
        folder.begin_attempt(episode.key)
        metrics = dict.fromkeys(("success", "spl", "ndtw", "ne", "tl"), episode.episode_index % 2)
        folder.write_result(EpisodeResult(**dict(episode), status="completed", metrics=metrics))
    folder.write_state(RunState(status="completed", finished_at=now()))
    record_run(out, summarise(folder))
    return folder.run_id


def logged_episode(folder: Path, firings: int) -> str:
    """The grid world's agent, stuck at a pillar for this many firings."""
    places = {"workspace": folder / "workspace", "out": folder / "outputs"}
    budget = firings // FIRINGS_A_STEP
    result = acf.run(
        "my_env_graph", episode_index=3, step_budget=budget, log_level="values", **places
    )
    return f"single:{Path(str(result.run_dir)).name}"


def seconds_to_open(page: Page, url: str, last_text: str) -> float:
    began = time.perf_counter()
    page.goto(url)
    page.get_by_text(last_text).wait_for()
    return time.perf_counter() - began


def compare(page: Page, name: str, address: str, runs: list[str], last_text: str) -> None:
    """The first visit to the long one counts, with the page's code already loaded."""
    short = min(seconds_to_open(page, address + runs[0], last_text) for _ in range(3))
    long = seconds_to_open(page, address + runs[1], last_text)
    print(f"{name}: {long:.2f} s, {long / short:.1f} times a short one's {short:.2f} s")
    print(f"  under 2 s: {verdict(long < 2)}")


@contextmanager
def dashboard_page(folder: Path) -> Iterator[tuple[Page, str]]:
    """A browser's page, and the address of a dashboard of this folder's workspace and outputs."""
    command = [sys.executable, "-m", "agentcanvas_flows", "dashboard", "--port", "0"]
    with (
        sync_playwright() as playwright,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            found = (re.match(r"Dashboard: (\S+)", line) for line in server.stdout or ())
            url = next(filter(None, found))[1]
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page()
            # The printed address lets the browser in.
            page.request.get(url, max_redirects=0)
            yield page, url.partition("/?")[0]
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        example_workspace(folder / "workspace")
        runs = [stored_run(folder / "outputs", episodes) for episodes in (5, 5000)]
        logs = [logged_episode(folder, firings) for firings in (100, 100_000)]
        with dashboard_page(folder) as (page, url):
            compare(page, "5,000 episodes", f"{url}/runs?run=", runs, "Click a row")
            compare(page, "100,000 firings", f"{url}/episode?run=", logs, "Inputs of")


if __name__ == "__main__":
    main()
