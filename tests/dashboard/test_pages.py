"""The pages in a real browser, on a real dashboard."""

import json
import re

import pytest
from playwright.sync_api import expect

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import Metric, Score, Scorer
from agentcanvas_flows.runs.refusals import Refusal, record_refusal
from tests.dashboard.canvas import endless_graph
from tests.harness import wait_for

pytestmark = pytest.mark.slow
MARKUP = "<img src=http://page.example/a> ![b](http://page.example/b) **c** :red[d] :smile: $e$"
TYPED = "eval --resume -- a -> b <-> c >= ':' :material/home: :streamlit: WWW.a.example a@b.example"
COPY = "e => { getSelection().selectAllChildren(e); return getSelection().toString() }"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def frames(page):
    return page.locator("[data-testid=stImageContainer] img").evaluate_all(
        "all => all.map(i => i.src)"
    )


def test_a_graph_is_stepped_played_and_paused(dashboard, page):
    page.goto(f"{dashboard.url}/live?graph=my_env_graph")
    button(page, "Choose an episode").click()
    page.get_by_role("combobox", name="Episode").fill("3")
    page.get_by_role("option", name="3", exact=True).click()
    page.wait_for_timeout(1500)
    page.get_by_role("slider").press("PageUp")
    seen = [[]]
    for step in (1, 2):
        button(page, "Step").click()
        expect(page.get_by_text(f"is paused at step {step}")).to_be_visible()
        seen.append(wait_for(lambda: (now := frames(page)) != seen[-1] and now))
    button(page, "Play").click()
    expect(page.get_by_text(re.compile(r"is running at step [3-9]"))).to_be_visible()
    button(page, "Pause").click()
    expect(page.get_by_text(re.compile(r"is paused at step ([3-9]|1\d)"))).to_be_visible()
    button(page, "Play").click()
    expect(page.get_by_text("is done at step 16")).to_be_visible()
    expect(page.get_by_text("collisions: 8")).to_be_visible()
    expect(page.get_by_text("Episode 3: Walk to cell")).to_be_visible()
    button(page, "Checkpoints").click()
    button(page, "Restore").click()
    expect(page.get_by_text("A checkpoint was restored")).to_be_visible()
    page.keyboard.press("Escape")
    button(page, "Reset").click()
    expect(page.get_by_text("Press Play")).to_be_visible()


def test_a_failed_episode_leads_to_the_failing_nodes_inputs_and_markup_stays_text(dashboard, page):
    bench = dashboard.bench
    source = (bench.workspace / "nodesets/env/my_env.py").read_text()
    source = source.replace("greedy policy is stuck", MARKUP).replace("and stop.", MARKUP)
    bench.write("nodesets/marked.py", source.replace("my_env", "marked"))
    graph = (bench.workspace / "graphs/my_env_graph.json").read_text()
    bench.write("graphs/marked.json", graph.replace("my_env", "marked"))
    page.goto(f"{dashboard.url}/nodesets")
    expect(page.get_by_text("Deterministic grid navigation").first).to_be_visible()
    summary = bench.evaluate(
        "marked", episode_count=5, overrides={"policy.raise_on_collision": True}
    )
    expect(page.locator(".toast").first).to_contain_text("policy failed")

    record_refusal(bench.out, "a", Refusal(graph_name="marked", cause=TYPED, flow_run_url=""))
    page.goto(f"{dashboard.url}/runs?run={summary.run_id}")
    refused = page.get_by_test_id("stAlert").filter(has_text="did not start")
    assert refused.evaluate(COPY).strip().endswith(f"\n{TYPED}")
    assert refused.locator("a, img, [role=img]").count() == 0
    expect(page.get_by_text("5 of 60 episodes of val_unseen, 2 failed.")).to_be_visible()
    page.get_by_role("link", name="Episode 3 failed").click()
    expect(page.get_by_text("Inputs of policy")).to_be_visible()
    expect(page.get_by_test_id("stJson").first).to_contain_text("Walk to cell")
    assert "episode=ep0003" in page.url
    shown = page.get_by_test_id("stAlert").first.inner_text()
    assert f"RuntimeError: {MARKUP}" in shown
    page.get_by_text("Traceback: policy failed").click()
    expect(page.get_by_test_id("stCode")).to_contain_text("marked.py")

    page.goto(f"{dashboard.url}/report?run={summary.run_id}")
    expect(page.get_by_text("2 times")).to_be_visible()
    page.get_by_role("textbox", name="Title or message").fill("no such words")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Kinds that match: 0.")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Kinds that match: 0.")).to_be_visible()
    page.goto(f"{dashboard.url}/report?run={summary.run_id}&of=policy")
    page.get_by_role("link", name="ep0004").click()
    expect(page.get_by_text("Inputs of policy")).to_be_visible()


def test_a_lane_of_a_running_evaluation_is_followed(dashboard, page, on_server):
    process = dashboard.bench.start("eval", "my_env_graph", "--set", "policy.delay_s=0.3")
    try:
        runs = dashboard.bench.out / "eval_runs"
        playing = wait_for(lambda: list(runs.glob("*/episodes/*/running")))[0].parents[2]
        page.goto(f"{dashboard.url}/live?follow={playing.name}")
        first = wait_for(lambda: frames(page))
        assert wait_for(lambda: frames(page) not in ([], first))
        expect(page.get_by_text(re.compile(r"Episode \d+: Walk to"))).to_be_visible()
        page.goto(f"{dashboard.url}/runs?run={playing.name}")
        button(page, "Cancel").click()
        expect(page.get_by_text(re.compile("^cancell(ing|ed)$")).first).to_be_attached()
        expect(button(page, "Resume")).to_be_visible()
    finally:
        process.terminate()
        process.communicate()


def test_two_runs_are_compared_down_to_the_firing_where_they_part(dashboard, page):
    edited = {"overrides": {"policy.stop_radius": 1, "policy.note": MARKUP}}
    # The runs next to B in time cannot be compared with it.
    apart = {"episode_indices": [9]}
    a, _, b, _ = (
        dashboard.bench.evaluate("my_env_graph", **{"episode_indices": [0, 1, 2]} | options).run_id
        for options in ({}, apart, edited, apart)
    )
    effort = Metric("effort", better="lower", display_name="Effort")
    scorer = Scorer(lambda episode_index: Score({"effort": 1}, {"kind": "any"}), [effort])
    for run in (a, b):
        acf.rescore(run, scorer, out=dashboard.bench.out)
    page.goto(f"{dashboard.url}/runs?run={b}")
    expect(page.get_by_test_id("stMetric").first).to_contain_text("success")
    expect(page.get_by_test_id("stMetric").filter(has_text="Effort ↓")).to_contain_text("1.000")
    # The top bar keeps the run.
    page.get_by_test_id("stTopNavLink").filter(has_text="Compare").click()
    expect(page.get_by_role("heading", name="in success")).to_contain_text("1.000")
    expect(page.get_by_text("Too few scenes to cluster by")).to_be_visible()
    expect(page.get_by_text("At step 4, node policy differs in outputs.action.")).to_be_visible()
    page.get_by_role("link", name="Open it in A").click()
    expect(page.get_by_text("Outputs of policy")).to_be_visible()
    assert f"run={a}" in page.url


def test_each_step_click_is_one_step_and_another_graph_replaces_a_paused_one(
    dashboard, page, machine
):
    for name in ("first", "second"):
        dashboard.bench.write(f"graphs/{name}.json", endless_graph())
    page.goto(f"{dashboard.url}/live?graph=first")
    for _ in range(100):
        button(page, "Step").click()
    expect(page.get_by_text("first is paused at step 100")).to_be_visible()
    button(page, "Stop").click()
    expect(page.get_by_text("first is stopped at step 100")).to_be_visible()
    expect(page.get_by_text("stopped before its end")).to_be_visible()
    button(page, "Step").click()
    expect(page.get_by_text("first is paused at step 1", exact=True)).to_be_visible()
    page.goto(f"{dashboard.url}/live?graph=second")
    expect(page.get_by_text("first is paused")).to_be_visible()
    button(page, "Step").click(click_count=3)
    expect(page.get_by_text("second is paused at step 3")).to_be_visible()
    button(page, "Play").click()
    expect(page.get_by_text("second is running")).to_be_visible()
    button(page, "Reset").click()
    expect(page.get_by_text("Press Play")).to_be_visible()


@pytest.mark.soak
def test_a_change_during_a_refresh_draws_the_page_in_its_place(dashboard, page, machine):
    page.goto(f"{dashboard.url}/live?graph=my_env_graph")
    button(page, "Choose an episode").click()
    for attempt in range(30):
        page.wait_for_timeout(700 + 20 * attempt)
        page.get_by_role("slider").press("PageUp" if attempt % 2 else "PageDown")
        expect(page.get_by_role("slider")).to_have_count(1)
    expect(page.get_by_test_id("stColumn")).to_have_count(2)


def test_an_episode_plays_itself_and_a_crashed_nodes_inputs_are_shown(dashboard, page):
    bench = dashboard.bench
    source = (bench.workspace / "nodesets/env/my_env.py").read_text().replace("my_env", "fatal")
    dying = re.sub(r"raise RuntimeError\(.*stuck.*\)", '__import__("os")._exit(7)', source)
    bench.write("nodesets/fatal.py", dying)
    graph = (bench.workspace / "graphs/my_env_graph.json").read_text()
    bench.write("graphs/fatal.json", json.loads(graph.replace("my_env", "fatal")))
    options = {"episode_indices": [0, 3], "overrides": {"policy.raise_on_collision": True}}
    run = bench.evaluate("fatal", **options).run_id
    page.goto(f"{dashboard.url}/episode?run={run}&episode=ep0003")
    expect(page.get_by_role("combobox", name="Episode")).to_have_value(re.compile("^3 +FAILED"))
    expect(page.get_by_text("Inputs of policy")).to_be_visible()
    expect(page.get_by_text("It never returned.")).to_be_visible()
    expect(page.get_by_test_id("stJson").first).to_contain_text("Walk to cell")

    page.goto(f"{dashboard.url}/episode?run={run}&episode=ep0000")
    page.get_by_text("Autoplay").click()
    page.wait_for_url(re.compile("step=2"))
