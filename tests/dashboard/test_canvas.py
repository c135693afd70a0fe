"""The canvas in a real browser, on a real dashboard."""

import json
import random
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.dashboard.canvas import Canvas, endless_graph, middle
from tests.engine.graphs import const, graph, out
from tests.reference_data import REPO

pytestmark = pytest.mark.slow
MARKUP = "<img src=//example.invalid/x> **b**"
SCALE = """
from agentcanvas_flows.nodes import BaseCanvasNode, ConfigField, NodeUIConfig, PortDef

class Scale(BaseCanvasNode):
    node_type = "scale"
    input_ports = output_ports = [PortDef("value", "ANY")]
    ui_config = NodeUIConfig(config_fields=[
        ConfigField("factor", "number", "Factor", 1),
        ConfigField("noise", "slider", "Noise", 0.1, 0.0, 1.0, 0.25),
        ConfigField("tries", "number", "Tries", 3),
        ConfigField("loud", "toggle", "Loud", True),
        ConfigField("mode", "select", "Mode", "a", options=["a", "b"]),
        ConfigField("extra", "port_list", "Extra"),
    ])

    async def forward(self, inputs, ctx):
        return {"value": inputs["value"] * self.config["factor"]}
"""
SHOWY = """
from agentcanvas_flows.nodes import BaseCanvasNode, DisplayField, NodeUIConfig, PortDef
from agentcanvas_flows.nodes import image_to_base64
import numpy as np

class Showy(BaseCanvasNode):
    node_type = "showy"
    input_ports = [PortDef("value", "ANY")]
    ui_config = NodeUIConfig(color="rose", layout="viewer", width="260px", display_fields=[
        DisplayField("seen", "log_list", data_key="value", accumulate=True, max_visible=2),
        DisplayField("said", "text_viewer", "What it said"),
        DisplayField("table", "metric_table"),
        DisplayField("frame", "image_viewer"),
    ])

    async def forward(self, inputs, ctx):
        frame = image_to_base64(np.zeros((3, 5, 3), np.uint8))
        return {"said": "<img src=//example.invalid/y>", "table": {"spl": 0.25}, "frame": frame}

class Narrow(BaseCanvasNode):
    node_type = "narrow"
    ui_config = NodeUIConfig(layout="strip", min_height="150px", rounding="rounded-none")
"""


def placed(whole):
    for number, node in enumerate(whole.nodes):
        node.position = {"x": number % 4 * 300, "y": number // 4 * 200}
    return whole


def wiring(data):
    """Independent of the nodes' ids and order."""
    types = {node["id"]: node["type"] for node in data["nodes"]}
    edges = data["edges"]
    return sorted(
        (types[e["source"]], e["sourceHandle"], types[e["target"]], e["targetHandle"])
        for e in edges
    )


def test_the_example_is_drawn_from_an_empty_canvas_saved_and_played(dashboard, page):
    canvas = Canvas(page, dashboard.url, "graph=my_env_graph")
    canvas.click("New")
    canvas.type("drawn\n")
    expect(page.get_by_text("Drag a node in")).to_be_visible()
    canvas.fill("Step budget", 8)
    canvas.drag(canvas.button("corridor__reset"), canvas.spot(40, 200))
    canvas.wire_to_new("reset.instruction", 210, 220, "Loop")
    canvas.wire_to_new("loop_in.init_instruction", 410, 360, "corridor__observe")
    canvas.wire_to_new("observe.rgb", 540, 220, "corridor__agent")
    canvas.wire("loop_in.init_instruction", "agent.instruction")
    canvas.wire_to_new("observe.rgb", 560, 460, "imageViewer")
    canvas.wire_to_new("agent.action", 680, 220, "corridor__step")
    canvas.wire("step.terminated", "loop_out.stop")
    canvas.wire("step.info", "loop_out")
    canvas.wire_to_new("loop_out.final_stop", 1000, 220, "corridor__evaluate")
    canvas.wire_to_new("evaluate.metrics", 1180, 220, "graphOut")
    canvas.save()
    canvas.click("Play")
    expect(page.get_by_role("status")).to_have_text("drawn is done after 2 steps")
    expect(page.get_by_text("success 1")).to_be_visible()
    expect(canvas.card("imageViewer").locator("img")).to_have_js_property("naturalWidth", 64)
    assert canvas.gestures <= 30
    drawn = json.loads((dashboard.bench.workspace / "graphs/drawn.json").read_bytes())
    example = json.loads((REPO / "workspace/graphs/corridor_walk.json").read_bytes())
    assert (wiring(drawn), drawn["step_budget"]) == (wiring(example), 8)

    expect(page.get_by_text("edited since this run")).to_have_count(0)
    canvas.click(canvas.head("agent"))
    canvas.fill("Chance of a wrong move", 1)
    expect(page.get_by_text("edited since this run")).to_be_visible()


def test_a_hundred_edits_give_the_expected_file_and_selecting_changes_nothing(
    dashboard, page, machine
):
    ids = [f"n{number}" for number in range(12)]
    file = dashboard.bench.write(
        f"graphs/{machine}.json", placed(graph(dict.fromkeys(ids, "inc"), ""))
    )
    canvas, expected = (
        Canvas(page, dashboard.url, f"graph={machine}"),
        json.loads(file.read_bytes()),
    )
    for node_id in ids:
        canvas.click(canvas.head(node_id))
        expect(page.get_by_role("textbox", name="Id")).to_have_value(node_id)
        canvas.click(page.get_by_role("textbox", name="Label"))
    canvas.settle()
    expect(canvas.button("Undo")).to_be_disabled()

    draw, earlier = random.Random(0), []
    for number in range(100):
        kind = draw.choice(["wire", "wire", "label", "nudge", "unwire", "undo"])
        node, other = draw.sample(expected["nodes"], 2)
        edge = {"id": f"e_{node['id']}_{other['id']}", "source": node["id"], "target": other["id"]}
        edge |= {"sourceHandle": "value", "targetHandle": "value"}
        if kind == "undo" and earlier:
            canvas.click("Undo")
            expected = json.loads(earlier.pop())
            canvas.settle()
            continue
        earlier.append(json.dumps(expected))
        if kind == "unwire" and expected["edges"]:
            gone = expected["edges"].pop(draw.randrange(len(expected["edges"])))
            canvas.click(page.locator(".react-flow__pane"), position={"x": 5, "y": 300})
            # Wires cross, so one is reached as the Tab key reaches it.
            page.get_by_label(
                f"{gone['source']}.value to {gone['target']}.value", exact=True
            ).press("Enter")
            canvas.press("Delete")
        elif kind == "wire" and edge not in expected["edges"]:
            canvas.wire(f"{node['id']}.value", f"{other['id']}.value")
            expected["edges"].append(edge)
        elif kind == "nudge":
            canvas.click(canvas.head(node["id"]))
            canvas.press("ArrowRight")
            node["position"]["x"] += 5
        else:
            canvas.click(canvas.head(node["id"]))
            canvas.fill("Label", number)
            node["label"] = str(number)
    canvas.save()
    assert json.loads(file.read_bytes()) == expected


def test_each_step_click_is_one_step_of_the_unsaved_graph(dashboard, page, machine):
    dashboard.bench.write(f"graphs/endless_{machine}.json", endless_graph())
    canvas = Canvas(page, dashboard.url, f"graph=endless_{machine}&node=a")
    page.get_by_role("textbox", name="Config as JSON").fill('{"value": 1000}')
    for _ in range(100):
        canvas.click("Step")
    expect(page.get_by_role("status")).to_contain_text("is paused after step 99")
    expect(canvas.port("inc.value", "output").locator("samp")).to_have_text("1100")
    expect(page.locator(".card.firing")).to_have_attribute("data-node", "l_out")
    canvas.click("Stop")
    expect(page.get_by_role("status")).to_contain_text("is stopped after 100 steps")
    expect(page.get_by_text("stopped before its end")).to_be_visible()
    canvas.click("Step")
    expect(page.get_by_role("status")).to_contain_text("is paused after step 0")
    dashboard.bench.write(f"graphs/other_{machine}.json", endless_graph())
    canvas = Canvas(page, dashboard.url, f"graph=other_{machine}")
    expect(page.get_by_role("status")).to_contain_text(f"endless_{machine} is paused")
    canvas.click("Step", click_count=3)
    expect(page.get_by_role("status")).to_have_text(f"other_{machine} is paused after step 2")
    canvas.click("Reset")
    expect(page.locator(".card samp")).to_have_count(0)


def test_an_edit_is_applied_once_and_only_to_the_revision_that_it_was_made_on(dashboard):
    dashboard.bench.write("graphs/once.json", {"nodes": []})
    bearer = {"Authorization": f"Bearer {dashboard.token}"}
    with httpx.Client(
        base_url=f"{dashboard.url}/canvas", headers=bearer, trust_env=False, timeout=60
    ) as client:
        revision = client.post("/open", json={"graph": "once"}).json()["revision"]
        edit = {"kind": "add", "item": {"kind": "node", "name": "note"}}
        sent = {"graph": "once", "revision": revision, "edit": edit}
        replies = [client.post("/edit", json=sent | {"id": each}).json() for each in "aab"]
        foreign = client.post("/edit", json=sent, headers={"origin": "http://page.example"})
    assert [len(reply["level"]["cards"]) for reply in replies] == [1, 1, 1]
    assert [bool(reply["refusal"]) for reply in replies] == [False, False, True]
    assert foreign.status_code == 403


@pytest.mark.glossary("ConfigField", "Source tab")
def test_settings_and_source_are_edited_and_unsaved_work_survives_a_reload(dashboard, page):
    bench = dashboard.bench
    source = bench.write("nodes/scale.py", SCALE)
    config = {"factor": 2, "noise": "0.33", "tries": "4", "unknown": [1]}
    whole = graph({"a": const(7), "y": out("y")}, "").add("s", "scale", **config).graph
    whole.connect("a.value", "s.value").nodes[0].label = MARKUP
    file = bench.write("graphs/scaled.json", placed(whole))
    canvas = Canvas(page, dashboard.url, "graph=scaled&node=a")
    expect(canvas.card("a")).to_contain_text(MARKUP)
    canvas.click(canvas.head("s"))
    canvas.fill("Factor", 3)
    canvas.wire("s.value", "y")
    canvas.settle()
    page.reload()
    expect(page.get_by_text("Unsaved changes")).to_be_visible()
    canvas.save()
    assert repr(json.loads(file.read_bytes())["nodes"][2]["config"]) == repr(config | {"factor": 3})
    assert bench.run("scaled").outputs == {"y": 21}

    canvas.click(canvas.head("s"))
    canvas.click("Source")
    code = page.get_by_role("textbox", name="class Scale")
    text = SCALE[SCALE.index("class Scale") :]
    code.fill(text.replace("] * self", "] * * self"))
    canvas.click("Save source")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was saved")
    code.fill(text.replace("] * self", "] + self"))
    canvas.click("Save source")
    expect(page.get_by_role("alert")).to_contain_text(f"Saved {source}")
    assert bench.run("scaled").outputs == {"y": 10}


def test_ports_that_fit_light_up_and_a_refused_wire_says_why(dashboard, page):
    whole = graph({"look": "corridor__observe", "agent": "corridor__agent"}, "")
    dashboard.bench.write("graphs/fitting.json", placed(whole))
    canvas = Canvas(page, dashboard.url, "graph=fitting")

    def lit():
        expect(page.locator(".port.fits")).to_have_attribute("data-port", "rgb")
        expect(canvas.port("agent.instruction", "input")).to_contain_class("unfit")

    canvas.drag(canvas.dot("look.rgb", "output"), canvas.dot("agent.instruction", "input"), lit)
    expect(page.get_by_role("alert")).to_contain_text("IMAGE cannot feed TEXT")
    expect(canvas.card("agent")).to_contain_class("error")
    expect(page.locator(".wire")).to_have_count(0)


def test_a_selection_is_moved_copied_grouped_saved_as_a_node_and_granted_state(dashboard, page):
    whole = graph({"a": const(1), "b": "inc", "c": "inc", "y": out("y")}, "a > b, b > c, c > y")
    file = dashboard.bench.write("graphs/chained.json", placed(whole))
    canvas = Canvas(page, dashboard.url, "graph=chained")
    (left, top), (right, _) = middle(canvas.head("b")), middle(canvas.head("c"))
    page.keyboard.down("Shift")
    canvas.drag((left, top - 80), (right, top))
    page.keyboard.up("Shift")
    canvas.drag((left, top), (left, top + 104))
    canvas.press("Control+c")
    page.mouse.move(*canvas.spot(300, 100))
    canvas.press("Control+v")
    expect(page.locator(".card")).to_have_count(6)
    canvas.press("Delete")
    expect(page.locator(".card")).to_have_count(4)
    for keys, count in (("Control+z", 6), ("Control+Shift+z", 4)):
        canvas.press(keys)
        expect(page.locator(".card")).to_have_count(count)

    canvas.click(canvas.head("b"))
    canvas.click(canvas.head("c"), modifiers=["Shift"])
    canvas.press("Control+g")
    for ungroup in (lambda: canvas.click("Ungroup"), lambda: canvas.press("Control+Shift+g")):
        expect(page.locator(".card")).to_have_count(3)
        ungroup()
        expect(page.locator(".card")).to_have_count(4)
        canvas.press("Control+g")
    canvas.head("group").dblclick()
    for node_id in ("a_in", "b", "c", "c_out"):
        expect(canvas.card(node_id)).to_be_in_viewport(ratio=1)
    canvas.drag(canvas.button("Container"), canvas.spot(300, 100))
    canvas.click(page.locator("[data-container]"))
    canvas.click("Add a state")
    canvas.drag(page.locator("[data-container] .react-flow__handle"), canvas.head("b"))
    expect(page.locator(".grant")).to_have_count(1)
    canvas.click("Save as")
    canvas.type("twice\n")
    expect(page.get_by_role("alert")).to_contain_text("Saved graph_nodes/twice.json.")
    page.get_by_role("navigation", name="Levels").get_by_role("button", name="chained").click()
    page.get_by_role("searchbox").fill("twice")
    canvas.click("twice")
    expect(canvas.card("twice")).to_be_visible()
    canvas.click("Delete")
    canvas.save()
    inner = json.loads(file.read_bytes())["nodes"][1]["subgraph"]
    assert [node["position"]["y"] for node in inner["nodes"][:2]] == [100, 100]
    assert list(inner["containers"][0]["states"]) == ["state"] and inner["access_grants"]
    assert dashboard.bench.run("chained").outputs == {"y": 3}


@pytest.mark.glossary("NodeUIConfig", "DisplayField")
def test_a_stored_run_is_stepped_through_with_each_nodes_own_looks(dashboard, page):
    dashboard.bench.write("nodes/showy.py", SHOWY)
    whole = endless_graph().add("show", "showy").connect("inc.value", "show.value")
    whole.nodes[1].config["step_budget"] = 5
    run = dashboard.bench.run(whole).run_dir.rpartition("/")[2]
    page.goto(f"{dashboard.url}/episode?run=single:{run}&step=2")
    page.get_by_role("link", name="On the canvas").click()
    show = page.locator(".card[data-node=show]")
    expect(show.locator(".kind-log_list .text")).to_have_text(["2", "3"])
    expect(show).to_contain_text("<img src=//example.invalid/y>")
    expect(show.locator(".numbers")).to_have_text("spl0.25")
    expect(show.locator("img")).to_have_js_property("naturalWidth", 5)
    expect(show).to_have_css("outline-color", "rgb(244, 63, 94)")
    expect(show).to_have_css("width", "260px")
    page.get_by_role("slider", name="Stored step").press("ArrowRight")
    expect(show.locator(".kind-log_list .text")).to_have_text(["3", "4"])
    page.get_by_role("button", name="Next firing").click()
    expect(page.locator(".card.firing")).to_have_attribute("data-node", "l_in")
    expect(page).to_have_url(re.compile("step=4"))
    expect(page.get_by_role("button", name="Save")).to_have_count(0)

    dashboard.bench.write("graphs/narrow.json", {"nodes": [{"id": "n", "type": "narrow"}]})
    strip = Canvas(page, dashboard.url, "graph=narrow").card("n")
    for name, value in {"width": "44px", "height": "150px", "border-radius": "0px"}.items():
        expect(strip).to_have_css(name, value)


def test_a_wire_is_selected_with_the_mouse_and_deleted_alone(dashboard, page):
    whole = graph({"a": const(1), "b": "inc", "c": "inc"}, "a > b, b > c")
    file = dashboard.bench.write("graphs/cut.json", placed(whole))
    canvas = Canvas(page, dashboard.url, "graph=cut")
    x, y = middle(page.get_by_label("a.value to b.value"))
    page.mouse.click(x, y + 5)
    page.keyboard.press("Delete")
    page.keyboard.press("Delete")
    canvas.save()
    assert [edge["source"] for edge in json.loads(file.read_bytes())["edges"]] == ["b"]
