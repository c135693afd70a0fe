"""Playing on the canvas, and following an evaluation on the Live page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.canvas import Canvas, endless_graph
from tests.engine.graphs import const, container, counting, graph, loop, out
from tests.harness import wait_for

pytestmark = pytest.mark.slow
TALKER = """
import logging, os
from agentcanvas_flows.nodes import BaseCanvasNode, PortDef

class Talker(BaseCanvasNode):
    node_type = "my__talker"
    input_ports = output_ports = [PortDef("value", "ANY")]

    async def forward(self, inputs, ctx):
        print("<b>first</b> at", ctx.step)
        logging.getLogger(__name__).warning("wary at %d", ctx.step)
        self._self_log("plan", f"plan {ctx.step}")
        ctx.log("mood", f"calm {ctx.step}")
        ctx.graph_state.write("seen", 1)
        if ctx.step == self.config.get("fails_at"):
            os._exit(7) if self.config.get("dies") else 1 / 0
        return inputs
"""


def talking(**config):
    nodes = {"a": const(0), **loop("l", 5), "talk": ("my__talker", config), "y": out("response")}
    wires = f"a > l_in.init_x, {counting('l', 'talk')} l_out.final_x > y"
    return graph(nodes, wires, **container("graph_state", "talk", seen={"type": "counter"}))


def status(page):
    return page.locator(".run").get_by_role("status")


def fact(page, name):
    return page.locator(".step-panel dl > div").filter(has_text=name).locator("dd")


def test_an_episode_is_chosen_stepped_and_taken_back_to_a_checkpoint(dashboard, page):
    canvas = Canvas(page, dashboard.url, "graph=my_env_graph&node=policy")
    canvas.click("Choose an episode")
    page.get_by_role("dialog").get_by_label("Episode").select_option("3")
    canvas.click("Close")
    panel, first = page.locator(".step-panel"), None
    picture = panel.get_by_role("img", name="Picture")
    for step in range(2):
        canvas.click("Step")
        expect(status(page)).to_have_text(f"my_env_graph is paused after step {step}")
        expect(panel.locator("summary")).to_have_text(f"Step {step}")
        expect(page.get_by_text(f"Its firing at step {step}")).to_be_visible()
        first = first or (picture.get_attribute("src"), fact(page, "Action").inner_text())
    expect(picture).not_to_have_attribute("src", first[0])
    page.get_by_label("Speed").select_option("Full speed")
    canvas.click("Play")
    expect(status(page)).to_have_text("my_env_graph is done after 16 steps")
    expect(page.locator(".outcome")).to_contain_text("collisions 8")
    expect(page.locator(".outcome")).to_contain_text("Episode 3: Walk to cell")

    page.get_by_label("Checkpoints").select_option("End of step 0")
    expect(status(page)).to_have_text("my_env_graph is paused after step 0")
    expect(page.get_by_text("A checkpoint was restored")).to_be_visible()
    expect(picture).to_have_attribute("src", first[0])
    expect(fact(page, "Action")).to_have_text(first[1])
    expect(page.get_by_text("Its firing at step 0")).to_be_visible()
    expect(page.locator(".outcome")).not_to_contain_text("collisions")
    expect(canvas.card("evaluate").locator("samp")).to_have_count(0)
    canvas.click("Reset")
    expect(panel).to_have_count(0)
    # The Episode page leaves out the 15 steps that were undone.
    played = max(dashboard.bench.out.glob("runs/*"), key=lambda folder: folder.stat().st_mtime)
    page.goto(f"{dashboard.url}/episode?run=single:{played.name}&step=9")
    expect(page.get_by_text("What that undid is left out.")).to_be_visible()
    expect(page.get_by_text("Time by node")).to_be_visible()
    expect(page.get_by_role("slider")).to_have_count(0)

    # At the first speed, 300 steps would take longer than the test waits.
    dashboard.bench.write("graphs/hasty.json", endless_graph())
    canvas = Canvas(page, dashboard.url, "graph=hasty")
    canvas.click("Play")
    expect(status(page)).to_contain_text("is running at step")
    page.get_by_label("Speed").select_option("Full speed")
    expect(status(page)).to_contain_text(re.compile(r"step ([3-9]\d\d|\d{4})|is done"))
    canvas.click("Reset")
    expect(status(page)).to_be_empty()


def test_a_nodes_prints_its_edited_code_and_its_failure_are_shown(dashboard, page):
    bench = dashboard.bench
    bench.write("nodes/talker.py", TALKER)
    bench.write("graphs/talking.json", talking(fails_at=2))
    canvas = Canvas(page, dashboard.url, "graph=talking&node=talk")
    pane = page.locator(".inspector .values")
    canvas.click("Step", click_count=2)
    for text in ("<b>first</b> at 1", "wary at 1", "plan 1", "calm 1"):
        expect(pane).to_contain_text(text)
    expect(pane).not_to_contain_text("wary at 0")
    expect(fact(page, "graph_state.seen")).to_have_text("2")
    expect(fact(page, "talk.mood")).to_have_text("calm 1")

    bench.write("nodes/talker.py", TALKER.replace("first", "second"))
    expect(page.get_by_text("The code has been edited")).to_be_visible()
    canvas.click("Step")
    expect(pane).to_contain_text("<b>second</b> at 0")
    expect(page.get_by_text("The code has been edited")).to_have_count(0)

    for config in ("", '{"fails_at": 2, "dies": true}'):
        if config:
            page.get_by_role("textbox", name="Config as JSON").fill(config)
        canvas.click("Play")
        expect(page.locator(".outcome")).to_contain_text("status 7" if config else "at step 2")
        expect(status(page)).to_have_text("talking has failed at step 2")
        expect(page.locator(".card.firing")).to_have_attribute("data-node", "talk")
    canvas.click("Reset")
    expect(status(page)).to_be_empty()


def test_live_picks_up_a_later_run_and_its_lanes_and_leads_to_its_results(
    dashboard, page, on_server
):
    def frames():
        return page.locator("[data-testid=stImageContainer] img").evaluate_all(
            "all => all.map(i => i.src)"
        )

    page.goto(f"{dashboard.url}/live")
    expect(page.get_by_text("No evaluation is running.")).to_be_visible()
    options = ("--set", "policy.delay_s=0.3", "--workers", "2")
    process = dashboard.bench.start("eval", "my_env_graph", *options)
    try:
        first = wait_for(frames, 90)
        assert wait_for(lambda: frames() not in ([], first))
        expect(page.get_by_text(re.compile(r"Episode \d+: Walk to"))).to_be_visible()
        lanes = page.get_by_role("navigation", name="Lane")
        other = lanes.get_by_role("link").inner_text()
        lanes.get_by_role("link").click()
        expect(lanes.locator("b")).to_have_text(other)
        run = re.search(r"follow=([^&]+)", page.url)[1]

        page.goto(f"{dashboard.url}/runs?run={run}")
        page.get_by_role("button", name="Cancel", exact=True).click()
        expect(page.get_by_role("button", name="Resume", exact=True)).to_be_visible()
        page.goto(f"{dashboard.url}/live?follow={run}")
        page.get_by_role("link", name="has ended: see its results").click()
        page.wait_for_url(re.compile(rf"/runs\?run={run}"))
    finally:
        process.terminate()
        process.communicate()
