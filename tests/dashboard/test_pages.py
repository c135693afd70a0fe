"""The pages in a real browser, on a real dashboard."""

import json
import re

import pytest
from playwright.sync_api import expect

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import Metric, Score, Scorer
from agentcanvas_flows.runs.refusals import Refusal, record_refusal

pytestmark = pytest.mark.slow
MARKUP = "<img src=http://page.example/a> ![b](http://page.example/b) **c** :red[d] :smile: $e$"
TYPED = "eval --resume -- a -> b <-> c >= ':' :material/home: :streamlit: WWW.a.example a@b.example"
COPY = "e => { getSelection().selectAllChildren(e); return getSelection().toString() }"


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
