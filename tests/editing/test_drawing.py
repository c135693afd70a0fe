import re
from itertools import combinations
from xml.etree import ElementTree

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.editing.drawing import draw
from agentcanvas_flows.editing.level import read_level
from agentcanvas_flows.graph.storage import read_graph
from agentcanvas_flows.nodes.builtin import BUILTIN_NODES
from agentcanvas_flows.nodes.catalog import Catalog
from agentcanvas_flows.paths import BUNDLED
from tests.engine.graphs import const, container, counting, graph, loop, out
from tests.reference_data import reference

NO_NODESETS = Catalog(loose={node.node_type: node() for node in BUILTIN_NODES})


def drawn(whole):
    level = read_level(whole, NO_NODESETS)
    return level, ElementTree.fromstring(re.sub(' xmlns="[^"]*"', "", draw(level).svg))


def numbers(text):
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def bounds(rect, x, y):
    return x, y, x + float(rect.get("width")), y + float(rect.get("height"))


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def stretches(path):
    """The box around each piece of a path, less what rounding may add."""
    x = y = 0
    for letter, rest in re.findall(r"([A-Za-z])([^A-Za-z]*)", path):
        given = numbers(rest)
        given = {"H": [*given, y], "V": [x, *given], "v": [x, y + given[0]]}.get(letter, given)
        xs, ys = [x, *given[::2]], [y, *given[1::2]]
        x, y = given[-2:]
        if letter != "M":
            yield min(xs) + 0.2, min(ys) + 0.2, max(xs) - 0.2, max(ys) - 0.2


def assert_legible(whole):
    """No node covers another or a wire, and a loop's box holds its nodes and no others."""
    level, svg = drawn(whole)
    cards = {
        g.get("data-id"): bounds(g.find("rect[@class='card']"), *numbers(g.get("transform")))
        for g in svg.findall("g[@data-id]")
    }
    assert cards.keys() == level.blocks.keys()
    assert not [(a, b) for a, b in combinations(cards, 2) if overlap(cards[a], cards[b])]
    wires = svg.findall("path[@data-target]")
    assert len(wires) == len(whole.edges)
    for wire in svg.findall("path[@data-source]"):
        for stretch in stretches(wire.get("d")):
            assert not [name for name, card in cards.items() if overlap(stretch, card)]
    loops = {name for block in level.blocks.values() for name in block.loops}
    boxes = [
        bounds(r, float(r.get("x")), float(r.get("y"))) for r in svg.findall("rect[@class='loop']")
    ]
    x, y, width, height = numbers(svg.get("viewBox"))
    for left, top, right, bottom in (*cards.values(), *boxes):
        assert x < left and y < top and right < x + width and bottom < y + height
    assert {frozenset(n for n in cards if overlap(cards[n], box)) for box in boxes} == {
        frozenset(n for n, block in level.blocks.items() if name in block.loops) for name in loops
    }


def test_the_bundled_graph_is_legible_without_its_nodesets():
    assert_legible(read_graph(BUNDLED / "graphs" / "explore_eqa_demo.json"))


@pytest.mark.parametrize("name", ["vln/verified/aoplanner_ce", "eqa/verified/explore_eqa_hmeqa"])
def test_the_largest_saved_graphs_are_legible_without_their_nodesets(name):
    assert_legible(read_graph(reference(f"data/saved-graphs/graphs/{name}.json")))


def test_nested_loops_cycles_loose_nodes_and_an_empty_graph_are_legible():
    nodes = {"a": const(0), **loop("o"), **loop("i"), "inc": "inc", "y": out("y"), "alone": "inc"}
    wires = (
        "a > o_in.init_x, o_in.init_x > i_in.init_x, i_out.final_x > o_out.x, o_out.final_x > y,"
    )
    assert_legible(graph(nodes, wires + counting("i")))
    assert_legible(graph({"a": const(0), "b": "inc", "c": "inc"}, "a > b, b > c, c > b, c > c"))
    assert_legible(graph({}, ""))


def test_grants_and_wires_that_run_backwards_pass_behind_no_node():
    wide = "a_node_whose_name_makes_it_wide"
    nodes = {"a": const(0), "b": "inc", "c": "inc", "d": "inc", wide: "inc", "alone": "inc"}
    wires = f"a > b, b > c, b > d, b > {wide}, c > b, d > b, {wide} > b"
    assert_legible(graph(nodes, wires, **container("memory", *nodes)))


def test_lists_grants_and_faults_are_marked():
    nodes = {"a": ("nullSource", {"wire_type": "LIST[IMAGE]"}), "b": "absent__verb"}
    _, svg = drawn(graph(nodes, "a > b", **container("memory", "a")))
    assert svg.find("g[@data-id='a']/rect[@class='list']") is not None
    assert svg.find("path[@class='wire grant']").get("data-source") == "a"
    assert [g.get("data-id") for g in svg.findall("g") if "error" in g.get("class")] == ["b"]


def test_markup_in_any_name_stays_text():
    markup = '"><img src=x>'
    whole = graph({markup: f"{markup}__verb", "b": "inc"}, "", **container(markup, markup))
    whole.connect(f"{markup}.{markup}", "b.value").nodes[0].label = markup
    _, svg = drawn(whole)
    assert {part.tag for part in svg.iter()} <= {
        "svg",
        "g",
        "rect",
        "circle",
        "path",
        "text",
        "style",
        "title",
    }
    assert svg.find("g[@data-id]").get("data-id") == markup


def test_the_command_writes_the_picture_that_a_notebook_shows(bench, tmp_path):
    file = tmp_path / "agent.svg"
    assert bench.command("draw", "my_env_graph", "--to", file).returncode == 0
    assert file.read_text() == acf.draw("my_env_graph", workspace=bench.workspace)._repr_svg_()
    for target, why in (("agent.png", "End its name with .svg"), ("no/a.svg", "cannot be written")):
        refused = bench.command("draw", "my_env_graph", "--to", tmp_path / target)
        assert refused.returncode == 2 and why in refused.stderr
