"""The canvas's wires in a real browser: where they run, and how they are selected and followed."""

import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.canvas import Canvas, middle
from tests.engine.graphs import const, graph
from tests.reference_data import reference

pytestmark = pytest.mark.slow
# For each wire as it is drawn: the cards that it crosses, how far its ends are from the nearest
# ports, and, on the screen, the point that is farthest from all other wires and not at a card.
SURVEY = """() => {
  const view = document.querySelector(".react-flow__edge-path").getScreenCTM();
  const box = (element) => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const corners = [[left, top], [right, bottom]];
    return corners.map(([x, y]) => new DOMPoint(x, y).matrixTransform(view.inverse()));
  };
  const all = (selector) => [...document.querySelectorAll(selector)];
  const cards = all(".react-flow__node").map((node) => [node.dataset.id, ...box(node)]);
  const ports = all(".react-flow__handle").map(box);
  const within = (margin, { x, y }, [, a, b]) =>
    a.x - margin < x && x < b.x + margin && a.y - margin < y && y < b.y + margin;
  const offPort = ({ x, y }) =>
    Math.min(...ports.map(([a, b]) => Math.hypot((a.x + b.x) / 2 - x, (a.y + b.y) / 2 - y)));
  const wires = all(".react-flow__edge").map((edge) => {
    const path = edge.querySelector("path"), length = path.getTotalLength();
    const count = Math.ceil(length / 6);
    const at = (_, n) => path.getPointAtLength(length * n / count);
    return { name: edge.ariaLabel, points: Array.from({ length: count + 1 }, at) };
  });
  const cells = new Map(), cell = (x, y) => Math.floor(x / 20) * 1e5 + Math.floor(y / 20);
  for (const wire of wires) for (const { x, y } of wire.points) {
    if (!cells.has(cell(x, y))) cells.set(cell(x, y), []);
    cells.get(cell(x, y)).push([wire, x, y]);
  }
  return wires.map((wire) => {
    const room = ({ x, y }) => {
      let least = 20;
      for (const dx of [-20, 0, 20]) for (const dy of [-20, 0, 20])
        for (const [other, u, v] of cells.get(cell(x + dx, y + dy)) ?? [])
          if (other !== wire) least = Math.min(least, Math.hypot(u - x, v - y));
      return least;
    };
    const score = (point) => cards.some((card) => within(16, point, card)) ? 0 : room(point);
    const [[, best]] = wire.points.map((p) => [score(p), p]).sort((a, b) => b[0] - a[0]);
    const inside = (card) => wire.points.some((point) => within(-1, point, card));
    const { x, y } = best.matrixTransform(view);
    const off = Math.max(offPort(wire.points[0]), offPort(wire.points.at(-1)));
    return { name: wire.name, crosses: cards.filter(inside).map(([id]) => id), off, x, y };
  });
}"""


def routed(canvas):
    canvas.settle()
    expect(canvas.page.locator(".react-flow")).to_have_attribute("aria-busy", "false")
    return canvas.page.evaluate(SURVEY)


def assert_true_picture(canvas):
    wires = routed(canvas)
    assert not [wire for wire in wires if wire["crosses"] or wire["off"] > 1.5]
    return wires


def test_no_wire_of_the_demo_crosses_a_card_and_each_can_be_clicked(dashboard, page):
    canvas = Canvas(page, dashboard.url, "graph=explore_eqa_demo")
    assert_true_picture(canvas)
    # Into the middle of the wires that pass over the loop.
    x, y = middle(canvas.head("update_value"))
    canvas.drag((x, y), (x - 30, y - 45))
    assert_true_picture(canvas)
    canvas.click("Auto layout")
    canvas.settle()
    page.locator(".react-flow__controls-fitview").click()
    wires = assert_true_picture(canvas)
    assert len(wires) > 100
    for wire in wires:
        page.mouse.click(wire["x"], wire["y"])
        expect(page.locator(".react-flow__edge.selected")).to_have_attribute(
            "aria-label", wire["name"]
        )
    canvas.click("Undo")
    canvas.click("Undo")
    canvas.settle()


def test_a_file_whose_cards_would_overlap_opens_with_a_true_picture(dashboard, page):
    saved = reference("data/saved-graphs/graphs/eqa/verified/explore_eqa_hmeqa.json")
    (dashboard.bench.workspace / "graphs/crowded.json").write_bytes(saved.read_bytes())
    canvas = Canvas(page, dashboard.url, "graph=crowded")
    assert_true_picture(canvas)
    expect(canvas.button("Undo")).to_be_disabled()


def test_a_nodes_wires_light_up_and_its_pane_lists_follows_and_removes_them(dashboard, page):
    ports = {"ports": [{"name": "texts", "wire_type": "LIST[TEXT]"}]}
    nodes = {"a": const("A"), "b": const("B"), "c": "inc", "ask": ("llmCall", ports)}
    whole = graph(nodes, "b > ask.texts, a > c, a > ask.texts")
    for node, (x, y) in zip(whole.nodes, [(0, 0), (0, 200), (300, 0), (600, 0)], strict=True):
        node.position = {"x": x, "y": y}
    file = dashboard.bench.write("graphs/fed.json", whole)
    canvas = Canvas(page, dashboard.url, "graph=fed")
    near = next(wire for wire in assert_true_picture(canvas) if wire["name"].startswith("b."))
    page.mouse.click(near["x"] + 4, near["y"] + 4)
    expect(page.locator(".inspector h5")).to_have_text("b.value → ask.texts")

    canvas.click(canvas.head("ask"))
    sources = page.get_by_role("list", name="Sources of texts").get_by_role("listitem")
    expect(sources).to_contain_text(["b.value", "a.value"])
    lit = page.locator(".wire.lit").evaluate_all("wires => wires.map(wire => wire.ariaLabel)")
    assert lit == ["b.value to ask.texts", "a.value to ask.texts"]
    canvas.click("Remove the wire b.value → ask.texts")
    expect(sources).to_have_count(1)
    canvas.click("a.value")
    expect(page.get_by_role("textbox", name="Id")).to_have_value("a")
    expect(page.locator(".wire.lit")).to_have_count(2)
    canvas.save()
    assert [edge["source"] for edge in json.loads(file.read_bytes())["edges"]] == ["a", "a"]

    # With its port under another card, a wire has no way round, so it is drawn over that card.
    x, y = middle(canvas.head("c"))
    canvas.drag(canvas.head("b"), (x - 90, y + 5))
    page.mouse.click(*canvas.spot(20, 60))
    assert next(w for w in routed(canvas) if w["name"] == "a.value to c.value")["crosses"]
    wire = page.locator("svg:has(> [aria-label='a.value to c.value'])")
    expect(wire).to_have_css("z-index", "999")
