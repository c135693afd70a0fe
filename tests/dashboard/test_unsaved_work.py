"""Nothing that is typed or drawn on the canvas is lost, in a real browser."""

import json
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

import agentcanvas_flows as acf
from tests.dashboard.canvas import Canvas
from tests.dashboard.test_canvas import SCALE, placed
from tests.engine.graphs import const, graph
from tests.stack import free_port, started

pytestmark = pytest.mark.slow
AGENT = "def act(obs, moves=1):\n    return 0\n\n\ndef other():\n    return 1\n"


def field(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


def scaled():
    return placed(graph({"a": const(7)}, "").add("s", "scale", factor=2).graph)


def test_work_survives_a_killed_dashboard(bench, page):
    source, file = bench.write("nodes/scale.py", SCALE), bench.write("graphs/g.json", scaled())
    command = ("dashboard", "--port", free_port())
    with started(bench, *command) as stack:
        page.request.get(stack.printed("Dashboard"), max_redirects=0)
        canvas = Canvas(page, stack.address("Dashboard"), "graph=g")
        canvas.click("New")
        canvas.type("fresh\n")
        expect(page.get_by_text("Drag a node in")).to_be_visible()
        canvas.fill("Step budget", 8)
        page.get_by_role("combobox", name="Graph").select_option("g")
        canvas.click(canvas.head("s"))
        canvas.fill("Factor", 3)
        canvas.click("Source")
        page.get_by_role("textbox", name="class Scale").press("Control+End")
        canvas.type("# mine")
        canvas.button("Close").press("Escape")
        expect(page.get_by_role("alert")).to_contain_text("Source keeps it")
        canvas.click(field(page, "Label"))
        canvas.type("half a wo")
        canvas.settle()
        parent = psutil.Process(stack.process.pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    with started(bench, *command) as stack:
        page.request.get(stack.printed("Dashboard"), max_redirects=0)
        page.reload()
        expect(field(page, "Factor")).to_have_value("3")
        expect(field(page, "Label")).to_have_value("half a wo")
        marked = page.get_by_role("option").filter(has_text="● unsaved")
        expect(marked).to_have_text(["g ● unsaved", "fresh ● unsaved"])
        canvas.save()
        node = json.loads(file.read_bytes())["nodes"][1]
        assert (node["label"], node["config"]) == ("half a wo", {"factor": 3})
        canvas.click("Source")
        canvas.click("Save source")
        expect(page.get_by_role("alert")).to_contain_text(f"Saved {source}")
        assert source.read_text() == f"{SCALE}# mine\n"
        page.get_by_role("combobox", name="Graph").select_option("fresh")
        expect(field(page, "Step budget")).to_have_value("8")
        canvas.click("Discard")
        canvas.click("Discard it")
        expect(marked).to_have_count(0)
    assert not list(bench.workspace.glob(".drafts/*.json"))


def test_a_rename_keeps_the_focus_and_a_refused_value_is_not_saved_over(dashboard, page):
    dashboard.bench.write("nodes/scale.py", SCALE)
    states = {"old": {"type": "lastWrite"}}
    box = {"id": "box", "position": {"x": 0, "y": 300}, "states": states}
    file = dashboard.bench.write("graphs/focus.json", scaled().to_dict() | {"containers": [box]})
    canvas = Canvas(page, dashboard.url, "graph=focus")
    for thing, name in ((page.locator("[data-container]"), "store"), (canvas.head("s"), "t")):
        canvas.click(thing)
        field(page, "Id").fill(name)
        canvas.press("Tab")
        canvas.type("ab")
        canvas.settle()
        canvas.press("Backspace")
        expect(field(page, "Label")).to_be_focused()
        expect(field(page, "Label")).to_have_value("a")
    field(page, "Factor").fill("0,7")
    canvas.click("Save")
    expect(page.get_by_role("alert")).to_contain_text("such as 3 or 0.25. Nothing was written")
    expect(field(page, "Factor")).to_have_attribute("aria-invalid", "true")
    field(page, "Factor").fill("0.7")
    canvas.press("Control+s")
    expect(page.get_by_role("alert")).to_contain_text("Saved")
    expect(field(page, "Factor")).to_be_focused()
    canvas.click(page.locator("[data-container]"))
    field(page, "State name").fill("new")
    canvas.press("Tab")
    canvas.settle()
    canvas.press("Backspace")
    canvas.save()
    saved = json.loads(file.read_bytes())
    (box,), node = saved["containers"], saved["nodes"][1]
    assert (box["id"], box["label"], list(box["states"])) == ("store", "a", ["new"])
    assert (node["id"], node["label"], node["config"]) == ("t", "a", {"factor": 0.7})


def test_a_function_agent_is_edited_through_a_conflict_and_played_unsaved(dashboard, page):
    bench = dashboard.bench
    source = bench.write("../halting.py", AGENT).resolve()
    whole = acf.agent_graph(f"{source}:act", env="corridor", workspace=bench.workspace)
    bench.write("graphs/halting.json", whole)
    canvas = Canvas(page, dashboard.url, "graph=halting&node=agent")
    canvas.click("Source")
    code = page.get_by_role("textbox", name="function act")
    code.fill("def act(obs, moves=1):\n    return int(moves == 2)\n")
    page.reload()
    expect(code).to_contain_text("moves == 2")
    source.write_text("# theirs\n" + AGENT.replace("return 0", "return 2"))
    canvas.click("Save source")
    expect(field(page, "In the file")).to_contain_text("return 2")
    assert "return 2" in source.read_text()
    canvas.click("Save mine over it")
    expect(page.get_by_role("alert")).to_contain_text(f"Saved {source}")
    assert source.read_text() == "# theirs\n" + AGENT.replace("return 0", "return int(moves == 2)")

    canvas.fill("moves", 2)
    canvas.click("Step")
    expect(canvas.port("agent.action", "output").locator("samp")).to_contain_text("1")
    canvas.click("Reset")
    canvas.click(canvas.head("step"))
    canvas.click("Source")
    expect(page.get_by_role("textbox", name="method World.step")).to_contain_text("def step")
