import json
import random

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.editing import grouping, ordering, raw, selections
from agentcanvas_flows.editing.draft import Draft
from agentcanvas_flows.editing.level import read_level
from agentcanvas_flows.editing.raw import Position
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.graph.plan import analyse, plan_of
from agentcanvas_flows.graph.storage import parse_graph
from agentcanvas_flows.workspace import Workspace
from tests.editing.desk import Desk
from tests.engine.graphs import const, container, counting_composite, graph, into, out
from tests.graph.saved_graphs import RecordedTypes, saved_files
from tests.reference_data import REPO


def compiled(data, types):
    """Every order of the plan, with nodes by their own ids. For a faulty graph, the flat one's."""
    whole = parse_graph(data, "the graph")
    found = analyse(whole, types)
    names = {node.id: node.path[-1] for node in found.flat.nodes}
    wires = [(names[s], out, names[t], port) for _, s, out, t, port, _ in found.flat.edges]
    flat = list(names.values()), wires, len(found.report.errors), len(found.report.warnings)
    if not found.report.ok:
        return flat
    plan = plan_of(whole, found)
    listed = [plan.entries, plan.band, plan.outputs, *(loop.latches for loop in plan.loops)]
    return (
        flat,
        [[node.index for node in nodes] for nodes in listed],
        [[(out, to.index, *rest) for out, to, *rest in node.routes] for node in plan.nodes],
        [(loop.iter_in.index, loop.settles, loop is plan.root) for loop in plan.loops],
    )


def check_every_node_and_some_selections(path, types):
    text, draw = path.read_text(encoding="utf-8"), random.Random(path.name)
    original = json.loads(text)
    level, expected = read_level(parse_graph(original, "it"), types), compiled(original, types)
    ids = [n for n, block in level.blocks.items() if block.node.type not in raw.BOUNDARIES]
    shown, grouped = dict.fromkeys(ids, Position()), 0
    for chosen in [*([n] for n in ids), *(draw.sample(ids, 3) for _ in range(4)), ids]:
        data = json.loads(text)
        try:
            name = grouping.group(data, (), level, chosen, shown)
        except InputError as error:
            assert "Select '" in str(error), (path.name, chosen)
            continue
        grouped += 1
        assert compiled(data, types) == expected, (path.name, chosen)
        grouping.ungroup(data, (), name, Position())
        ordering.settle(data)
        # The same lists compile to the same plan.
        for key in ("nodes", "edges"):
            assert raw.without_positions(data)[key] == raw.without_positions(original)[key]
    assert grouped > 1, path.name


def test_grouping_and_ungrouping_keep_the_orders_of_the_saved_graphs():
    types = RecordedTypes()
    for path in saved_files().values():
        check_every_node_and_some_selections(path, types)


def test_grouping_and_ungrouping_keep_the_orders_of_the_bundled_graphs(bench):
    paths, catalog = sorted((REPO / "graphs").rglob("*.json")), Workspace(bench.workspace).catalog
    assert paths
    for path in paths:
        check_every_node_and_some_selections(path, catalog)


JOIN = """
from agentcanvas_flows.nodes import BaseCanvasNode, PortDef

class Join(BaseCanvasNode):
    node_type = "join"
    input_ports = [PortDef("items", "LIST[TEXT]")]
    output_ports = [PortDef("value", "ANY")]

    async def forward(self, inputs, ctx):
        return {"value": inputs["items"]}
"""


@pytest.mark.parametrize("chosen", [["a"], ["b", "join"], ["a", "c", "join"], ["join"]])
def test_a_list_keeps_its_order_in_groups_and_when_saved(bench, chosen):
    bench.write("nodes/join.py", JOIN)
    whole = graph({name: const(name) for name in "cabd"} | {"y": out("y")}, "")
    whole.add("join", "join")
    for name in "abc":
        whole.connect(f"{name}.value", "join.items")
    desk = Desk(bench, whole.connect("join.value", "y.value"))
    desk.do("group", nodes=chosen)
    desk.do("group", nodes=["group", "d"])
    desk.do("group", ("group_2", "group"), nodes=chosen[:1])
    path = desk.draft.save(desk.root, "grouped")
    assert bench.run("grouped").outputs == {"y": ["a", "b", "c"]}
    rebuilt = {}
    exec(acf.load_graph(path).to_code(), rebuilt)
    assert rebuilt["graph"].to_dict() == acf.load_graph(path).to_dict()
    desk = Desk(bench, Draft.open(path))
    while groups := [node.id for node in desk.graph.nodes if node.is_composite]:
        desk.do("ungroup", nodes=groups)
    assert desk.draft.data["edges"] == whole.to_dict()["edges"]
    assert "run_order" not in json.dumps(desk.draft.data)


def test_what_is_wired_or_pasted_after_grouping_comes_last(bench):
    desk = Desk(bench, graph({"a": const(1), "b": "inc", "c": "inc", "d": "inc"}, "a > b, a > c"))
    desk.do("group", nodes=["b"])
    desk.connect("a.value", "d.value")
    text = selections.copied(desk.draft.data, ["a", "group", "c"], {})
    desk.do("paste", text=text, at={})
    desk.do("ungroup", nodes=["group_2", "group"])
    assert [node.id for node in desk.graph.nodes] == ["a", "b_2", "c", "d", "a_2", "b", "c_2"]
    assert [edge.target for edge in desk.graph.edges] == ["b_2", "c", "d", "b", "c_2"]


def test_a_composite_from_a_file_is_ungrouped_in_the_order_that_it_ran_in(bench):
    part = graph({"x": into("x"), "p": "inc", "q": "inc", "y": out("y")}, "x > q, x > p, p > y")
    hooks = [{"event": "PostNodeExecute", "command": "true", "match_node_id": "two__p"}]
    nodes = {"a": const(1), "one": part, "two": (part, {"hooks": hooks}), "p": "inc"}
    desk = Desk(bench, graph(nodes, "a > two.x, a > one.x, a > p, two.y > p"))
    assert desk.do("ungroup", nodes=["two", "a"]) == ["p_2", "q"]
    assert desk.config("p_2")["hooks"][0]["match_node_id"] == "p_2"
    edges = analyse(desk.graph, desk.catalog).flat.edges
    assert [e.target for e in edges if e.source == "a"] == ["p", "one__q", "one__p", "q", "p_2"]


@pytest.mark.parametrize(
    "chosen, why",
    [("a", "Select the composite"), ("count", "holds a loop"), ("c", "container 'm'")],
)
def test_ungrouping_that_would_change_the_run_is_refused(bench, chosen, why):
    keeping = graph({"b": "inc"}, "", **container("m", "b"))
    nodes = {"a": const(1), "count": counting_composite(2), "c": keeping}
    with pytest.raises(InputError, match=why):
        Desk(bench, graph(nodes, "", **container("m", "a"))).do("ungroup", nodes=[chosen])
