from itertools import combinations

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.editing.cards import widget_for
from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.looks import node_colour, pixels
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.nodes import ConfigField
from tests.editing.desk import Desk
from tests.engine.graphs import chain, const, graph, out

MODED = """
from agentcanvas_flows.nodes import BaseCanvasNode, PortDef

class Moded(BaseCanvasNode):
    node_type = "moded"
    ports_mode = "{mode}"
    input_ports = [PortDef("own_in", "ANY", optional=True)]
    output_ports = [PortDef("own_out", "ANY")]

    async def forward(self, inputs, ctx):
        return inputs
"""


@pytest.mark.parametrize(
    "mode, inputs, outputs",
    [
        ("sink", ["x"], []),
        ("source", [], ["x"]),
        ("input", ["x"], ["own_out"]),
        ("mirror", ["x"], ["x"]),
        ("", ["own_in"], ["own_out"]),
    ],
)
@pytest.mark.glossary("ports_mode")
def test_ports_mode_maps_the_configs_ports(bench, mode, inputs, outputs):
    bench.write("nodes/moded.py", MODED.format(mode=mode))
    whole = graph({"a": const(4), "y": out("y")}, "").add("m", "moded", ports=[{"name": "x"}])
    desk = Desk(bench, whole)
    card = desk.card("m")
    assert ([p.name for p in card.inputs], [p.name for p in card.outputs]) == (inputs, outputs)
    if mode == "mirror":
        desk.connect("a.value", "m")
        desk.connect("m.a", "y")
        assert bench.run(desk.graph).outputs == {"y": 4}


def test_colours_and_lengths_are_read_in_every_usual_spelling():
    assert [pixels(t) for t in ("44px", "w-[44px]", "w-11", "2.75rem", "44", "", "50%")] == [
        *[44] * 5,
        None,
        None,
    ]
    assert node_colour("amber", "") == node_colour("bg-amber-500", "") == node_colour("#F59E0B", "")
    assert node_colour("red;background:url(x)", "") == node_colour("", "")


def test_a_files_positions_are_kept_and_the_rest_are_laid_out_once(bench):
    nodes, wires = chain("n", 5)
    whole = graph(nodes, wires)
    for node in whole.nodes:
        node.position = {"x": 0, "y": 0}
    whole.nodes[0].position, whole.nodes[1].position = {"x": -700.4, "y": 5}, {"x": "a"}
    desk = Desk(bench, whole)
    shown = desk.view().positions
    assert dict(shown["n0"]) == {"x": -700, "y": 5}
    assert all(
        abs(a.x - b.x) > 130 or abs(a.y - b.y) > 60 for a, b in combinations(shown.values(), 2)
    )
    desk.do("remove", wires=[wire.key for wire in desk.view().wires])
    desk.do("move", nodes={"n3": {"x": 1, "y": 2}})
    desk.do("undo")
    assert desk.view().positions == shown


def test_cards_that_a_file_puts_on_each_other_open_apart_and_can_be_moved_back(bench):
    whole = graph(*chain("n", 4))
    for node, (x, y) in zip(whole.nodes, [(0, 0), (120, 5), (10, 50), (900, 0)], strict=True):
        node.position = {"x": x, "y": y}
    desk = Desk(bench, whole)
    shown, first = desk.view().positions, desk.card("n0")
    assert [dict(shown[node]) for node in ("n0", "n3")] == [{"x": 0, "y": 0}, {"x": 900, "y": 0}]
    assert shown["n1"].x > first.width and shown["n2"].y > first.height
    assert [node.position for node in desk.graph.nodes] == [node.position for node in whole.nodes]
    desk.do("move", nodes={"n1": {"x": 5, "y": 5}})
    assert dict(desk.view().positions["n1"]) == {"x": 5, "y": 5}


def test_an_inputs_wires_are_listed_in_the_order_in_which_it_gets_their_values(bench):
    def sources():
        return [wire.source[0] for wire in desk.view().wires if wire.target[0] == "all"]

    # A composite's wires come after the others, wherever the file lists them.
    inner = graph({"k": const("BOX"), "value": out("value")}, "k > value")
    whole = graph({"box": inner, "a": const("A"), "b": const("B"), "all": "inc"}, "")
    for source in ("box", "a", "b"):
        whole.connect(f"{source}.value", "all.value")
    desk = Desk(bench, whole)
    assert sources() == ["a", "b", "box"]
    [group] = desk.do("group", nodes=["a"])
    assert sources() == [group, "b", "box"]


def test_a_fault_inside_a_composite_marks_it_and_an_absent_node_gets_ports_from_its_wires(bench):
    inner = graph({"lost": "absent__verb", "y": out("y")}, "lost.result > y")
    desk = Desk(bench, graph({"box": inner}, ""))
    (outside,), (inside,) = desk.view().faults, desk.view("box").faults
    assert "absent__verb" in outside.message and (outside.nodes, inside.nodes) == (
        ["box"],
        ["lost"],
    )
    lost = desk.view("box").cards[0]
    assert ([port.name for port in lost.outputs], lost.declared) == (["result"], False)


def test_a_path_of_ground_truth_is_marked_even_while_other_wires_are_missing(bench):
    desk = Desk(bench, acf.load_graph("mp3d_shortest_path"))
    desk.add("probe__inc")
    way, error = desk.view().faults[0], desk.view().faults[-1]
    assert (way.severity, error.severity) == ("privileged", "error")
    marked = [wire for wire in desk.view().wires if wire.privileged]
    assert 0 < len(marked) < len(desk.view().wires) / 2
    desk.do("remove", wires=[wire.key for wire in marked])
    assert all(fault.severity != "privileged" for fault in desk.view().faults)


def test_a_level_beyond_the_limit_is_refused_with_the_fix(bench):
    nodes = [{"id": f"n{number}", "type": "note"} for number in range(1001)]
    with pytest.raises(InputError, match="up to 1,000 nodes"):
        Desk(bench, Draft({"nodes": nodes})).view()
    desk = Desk(bench, Draft({"nodes": nodes[1:]}))
    with pytest.raises(InputError, match="up to 1,000 nodes"):
        desk.add("note")
    assert len(desk.view().cards) == 1000


@pytest.mark.parametrize(
    "kind, value, widget",
    [
        ("slider", None, "slider"),
        ("slider", "0.5", "slider"),
        ("slider", 7, "number"),
        ("number", 2**60, None),
        ("number", "many", None),
        ("toggle", "false", None),
        ("text", 5, None),
        ("text", "two\nlines", "textarea"),
        ("port_list", ["a"], None),
    ],
)
def test_a_value_that_its_widget_would_distort_is_left_to_another(kind, value, widget):
    assert widget_for(ConfigField("key", kind, default=0.1, min=0, max=1), value) == widget
