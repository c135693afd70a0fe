"""The pages that show results, on stored runs."""

import json
import re
import threading
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import Metric, Score, Scorer
from agentcanvas_flows.runs.folder import RunFolder, now
from agentcanvas_flows.runs.log import AssetWriter
from agentcanvas_flows.runs.refusals import Refusal, recent_refusals, record_refusal
from agentcanvas_flows.runs.results import Episode, EpisodeResult, Labels, RunSpec, RunState

pytestmark = pytest.mark.slow
MARKUP = "<img src=http://page.example/a> **c**"


def stored_run(dashboard, total, played=None, metric="success", **request):
    """Return a run whose odd episodes score 1."""
    episodes = [
        Episode(key=f"ep{n:04d}", episode_index=n, instruction=f"Walk to {n}. {MARKUP}")
        for n in range(total)
    ]
    about = {"graph_name": "stored", "graph_path": None, "env_nodeset": "", "split": "val"}
    spec = RunSpec(
        **about, request=request, split_size=None, rates=[], episodes=episodes, fingerprints={}
    )
    folder = RunFolder.create(dashboard.bench.out, spec, {})
    for episode in episodes[:played]:
        finish(folder, episode, {metric: episode.episode_index % 2})
    folder.write_state(RunState(status="completed", finished_at=now()))
    return folder


def finish(folder, episode, metrics):
    result = EpisodeResult(**dict(episode), status="completed", metrics=metrics)
    folder.episode_dir(episode.key).mkdir()
    (folder.episode_dir(episode.key) / "episode.json").write_text(result.model_dump_json())


def report_errors(folder, source, *messages):
    about = {"ts": now(), "severity": "error", "source": source, "code": "X", "title": "It broke"}
    lines = (json.dumps(about | {"id": text, "message": text}) + "\n" for text in messages)
    (folder.episode_dir("ep0000") / "errors.jsonl").write_text("".join(lines))


def rows(page, table="episodes"):
    return page.locator(f".st-key-table-{table} tbody tr")


@contextmanager
def slowed(dashboard):
    """Stop the dashboard's server for most of the time, as a busy machine does."""
    port, done = int(dashboard.url.rpartition(":")[2]), threading.Event()
    (server,) = (
        child
        for child in psutil.Process().children(recursive=True)
        if child.status() != psutil.STATUS_ZOMBIE
        and any(c.status == "LISTEN" and c.laddr.port == port for c in child.net_connections())
    )

    def stall():
        while not done.wait(0.05):
            server.suspend()
            done.wait(0.1)
            server.resume()

    thread = threading.Thread(target=stall)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("clicks", [2, pytest.param(100, marks=pytest.mark.soak)])
def test_each_click_on_a_row_opens_its_episode_on_a_slowed_server(dashboard, page, clicks):
    folder = stored_run(dashboard, 100)
    # While requests are intercepted, the browser caches no scripts.
    page.unroute_all()
    page.goto(f"{dashboard.url}/runs?run={folder.run_id}")
    with slowed(dashboard):
        for row in range(clicks):
            cell = rows(page).nth(row).locator("td").nth(row % 7)
            cell.wait_for()
            # A new name makes the page refresh, and the clicks fall at every phase of that.
            folder.write_labels(Labels(name=f"click {row}"))
            page.wait_for_timeout(0 if row % 5 < 4 else 1700 + 10 * row)
            cell.click()
            expect(page.get_by_text(f"Instruction: Walk to {row}. ")).to_be_visible()
            page.get_by_test_id("stTopNavLink").filter(has_text="Runs").click()


def test_a_long_table_is_sorted_and_filtered_and_back_keeps_both(dashboard, page):
    run = stored_run(dashboard, 1000).run_id
    page.goto(f"{dashboard.url}/runs?run={run}")
    expect(rows(page).first).to_contain_text(f"Walk to 0. {MARKUP}")
    rows(page).last.scroll_into_view_if_needed()
    expect(rows(page).nth(399)).to_contain_text("Walk to 399.")
    for _ in range(2):
        page.get_by_role("button", name="#").click()
    expect(rows(page).first).to_contain_text("Walk to 999.")
    page.get_by_role("textbox", name="Id, scene").fill("to 12")
    page.get_by_text("No success").click()
    expect(rows(page)).to_have_count(6)
    page.get_by_role("button", name="Error", exact=True).focus()
    for _ in range(2):
        page.keyboard.press("Tab")
    expect(rows(page).nth(1).locator("a").first).to_be_focused()
    assert "/runs?" in page.url
    page.keyboard.press("Enter")
    expect(page.get_by_text("Instruction: Walk to 126. ")).to_be_visible()
    page.go_back()
    expect(rows(page)).to_have_count(6)
    expect(rows(page).first).to_contain_text("Walk to 128.")
    page.get_by_test_id("stTopNavLink").filter(has_text="Report").click()
    expect(page.get_by_text("No node reported")).to_be_visible()
    page.go_back()
    expect(rows(page)).to_have_count(6)


def test_the_report_groups_by_cause_and_shows_all_errors_of_the_next_run(dashboard, page):
    first = stored_run(dashboard, 1)
    report_errors(first, "node", "Overloaded (req_011CXk9aB)", "Overloaded (req_7fQz20Lm)")
    second = stored_run(dashboard, 1, overrides={"policy.noise": 0.25})
    second.write_labels(Labels(name="noisy"))
    report_errors(second, "engine", "It stalled")
    page.goto(f"{dashboard.url}/report?run={first.run_id}&source=node&search=overloaded")
    expect(page.get_by_text("2 times")).to_be_visible()
    page.get_by_role("combobox", name="Run").fill("noisy")
    page.get_by_role("option", name="noisy stored (policy.noise=0.25)").click()
    expect(page.get_by_text("X, from engine: It stalled")).to_be_visible()
    report_errors(second, "engine", MARKUP)
    (second.path / "touched").touch()
    expect(page.locator(".toast")).to_have_text(f"It broke{MARKUP}")


def test_an_episode_shows_its_scorers_words_and_a_picture_before_its_depth(dashboard, page):
    folder = stored_run(dashboard, 1)
    assets = AssetWriter(folder.episode_dir("ep0000"))
    noise = np.random.default_rng(0).random((128, 128), dtype=np.float32)
    outputs = {"depth": assets.save(noise, "DEPTH", "depth")}
    outputs["rgb"] = assets.save(np.zeros((64, 64, 3), np.uint8), "IMAGE", "rgb")
    assets.close()
    firing = {"timestamp": now(), "execution_id": "e", "source": "eval", "step": 0}
    firing |= {"node_id": "env", "node_type": "env", "duration_ms": 1.0, "outputs": outputs}
    (folder.episode_dir("ep0000") / "log.jsonl").write_text(
        json.dumps(firing, separators=(",", ":")) + "\n"
    )
    score = Score({"effort": 7}, {"kind": "lost"}, MARKUP)
    acf.rescore(folder.path, Scorer(lambda episode_index: score, [Metric("effort")]))
    page.goto(f"{dashboard.url}/episode?run={folder.run_id}")
    expect(page.get_by_test_id("stImageCaption").first).to_have_text("env.rgb")
    for text in ("effort 7", "Labels: kind: lost", f"explains: {MARKUP}"):
        expect(page.get_by_text(text)).to_be_visible()


def test_a_running_run_shows_its_score_so_far_and_a_refusal_is_dismissed(dashboard, page):
    out, folder = dashboard.bench.out, stored_run(dashboard, 20, played=0)
    stored_run(dashboard, 2, metric="distance_to_goal")
    for name in ("kept", "dismissed"):
        record_refusal(out, name, Refusal(graph_name=name, cause="No.", flow_run_url=""))
    with folder.held():
        folder.write_state(RunState())
        page.goto(f"{dashboard.url}/runs?run={folder.run_id}")
        page.get_by_role("button", name="Dismiss").first.click()
        expect(page.get_by_text("A run of dismissed")).to_have_count(0)
        assert recent_refusals(out)[0].graph_name == "kept"
        for episode in folder.spec.episodes[:2]:
            finish(folder, episode, {"success": 1})
        expect(page.get_by_test_id("stMetric")).to_contain_text(re.compile(r"so far\s*1\.000"))
        expect(rows(page, "runs").nth(1)).to_contain_text("success 1.000 so far")
        expect(rows(page, "runs").first).to_contain_text("distance_to_goal ↓ 0.500")
    expect(page.get_by_test_id("stMetric")).to_contain_text(re.compile(r"success\s*0\.100"))
    (out / "refusals/kept.json").unlink()
