"""Building a graph with handles, and writing one as a script."""

import copy
import math
import pickle

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.paths import BUNDLED
from tests.reference_data import reference


@pytest.fixture
def graph(bench):
    return acf.Graph(name="built", eval_graph=False).use_workspace(bench.workspace)


def rebuilt(graph):
    names = {}
    exec(graph.to_code(), names)
    return names["graph"]


def test_a_loop_with_a_composite_and_state_needs_no_raw_config(bench, graph):
    def add(x, by, ctx):
        ctx.containers["notes"].write("sums", x + by)
        return x + by

    def read(done, ctx):
        return ctx.containers["notes"].read("sums")

    inner = acf.Graph().use_workspace(bench.workspace)
    inc = inner.add("inc", "probe__inc")
    inner.graph_in("x") >> inc.in_("value")
    inc.out("value") >> inner.graph_out("y")

    ten, loop = (
        graph.add("ten", "probe__const", value=10),
        graph.loop(init=["by", "x"], carry=["x"]),
    )
    box, adder, reader = graph.add("box", inner), graph.add("add", add), graph.add("read", read)
    ten.out("value") >> loop.seed("by")
    ten.out("value") >> loop.seed("x")
    loop.feed("x") >> box.in_("x")
    loop.feed("by") >> adder.in_("by")
    box.out("y") >> adder.in_("x")
    adder.out("value") >> loop.carry("x")
    loop.final() >> reader.in_("done")
    loop.final("x") >> graph.graph_out("x")
    reader.out("value") >> graph.graph_out("sums")
    notes = graph.container("notes", {"sums": "accumulator"})
    graph.grant(adder, notes).grant("read", "notes").hook("GraphStart", "true")
    for each in (graph, rebuilt(graph)):
        assert bench.run(each, step_budget=3).outputs == {"x": 43, "sums": [21, 32, 43]}
    assert rebuilt(graph).to_dict() == graph.to_dict()


def test_a_mistake_raises_where_it_is_written(graph):
    parse, view = graph.add("parse", "textParse"), graph.add("view", "env_habitat__observe")
    loop, stranger = graph.loop(carry=["history"]), acf.Graph().add("log", "historyLog")
    for mistake, cause in (
        (
            lambda: parse.out("valeu"),
            "'parse' .textParse. has no output 'valeu'. Did you mean 'value'",
        ),
        (lambda: parse.in_("value"), "no input 'value'. Known: text"),
        (lambda: loop.carry("histroy"), "Did you mean 'history'"),
        (lambda: loop.feed("histroy"), "Did you mean 'history'"),
        (lambda: view.out("rgb") >> parse.in_("text"), "IMAGE cannot feed TEXT"),
        (lambda: parse.in_("text") >> view.out("rgb"), "from an output to an input"),
        (lambda: parse.out("value") >> stranger.in_("entry"), "another graph"),
        (lambda: parse.out("value") >> view, "joins two ports"),
        (lambda: graph.add("x", "textPars").out("value"), "Did you mean 'textParse'"),
        (lambda: graph.loop(carry="history"), "takes a list of ports"),
    ):
        with pytest.raises(InputError, match=cause):
            mistake()
    assert graph.edges == []


def test_calls_can_be_chained_on_a_handle(bench):
    graph = acf.Graph(name="chained")
    last = graph.add("a", "probe__const", value=1).add("o", "graphOut", portName="o")
    assert last.connect("a.value", "o.value") is graph is last.graph
    assert not isinstance(last, acf.Graph) and last != graph
    with pytest.raises(AttributeError):
        last.eval_graph = False
    graph.eval_graph = False
    assert bench.run(last).outputs == {"o": 1}


def test_a_copied_or_loaded_graph_can_be_edited_at_every_depth(graph, tmp_path):
    graph.add("box", acf.Graph().add("n", "note")).add("a", "probe__const").out("value")
    acf.save_graph(graph, tmp_path / "g.json")
    twins = copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))
    assert all(twin == graph and twin.add("b", "probe__inc").in_("value") for twin in twins)
    for twin in (*twins, acf.load_graph(tmp_path / "g.json")):
        twin.nodes[0].subgraph.add("more", "note")
        assert [len(each.nodes[0].subgraph.nodes) for each in (twin, graph)] == [2, 1]


def test_a_replaced_node_keeps_its_place_and_its_wires(bench, graph):
    def double(value):
        return 2 * value

    inner = acf.Graph()
    inner.graph_in("value") >> inner.graph_out("value")
    three, middle = graph.add("three", "probe__const", value=3), graph.add("middle", "probe__inc")
    three.out("value") >> middle.update(label="Middle").in_("value")
    middle.out("value") >> graph.graph_out("y")
    before = graph.to_dict()
    with pytest.raises(InputError, match=r"'middle' \(note\) has no output 'value'"):
        graph.replace(middle, "note")
    with pytest.raises(InputError, match="Did you mean 'middle'"):
        graph.replace("midle", "note")
    assert graph.to_dict() == before
    for kind, expected in ((double, 6), (inner, 3), ("probe__inc", 4)):
        graph.replace("middle", kind)
        assert bench.run(graph).outputs == {"y": expected}
    assert graph.to_dict() == before
    assert graph.replace(three, "probe__const").node.config == {}


def test_a_removed_node_takes_its_wires_and_grants_and_the_other_end_of_its_loop(graph):
    one, loop = graph.add("one", "probe__const", value=1), graph.loop(carry=["x"])
    inc = graph.add("inc", "probe__inc")
    one.out("value") >> graph.graph_out("y")
    one.out("value") >> loop.seed("x")
    loop.feed("x") >> inc.in_("value")
    inc.out("value") >> loop.carry("x")
    graph.grant(inc, graph.container("notes")).grant(one, "notes")
    with pytest.raises(InputError, match="end of a loop"):
        graph.replace(loop.end, "note")
    with pytest.raises(InputError, match="another graph"):
        graph.remove(acf.Graph().add("inc", "note"))
    graph.remove(inc).remove("loop_end")
    assert [node.id for node in graph.nodes] == ["one", "y"]
    assert [(edge.source, edge.target) for edge in graph.edges] == [("one", "y")]
    assert [grant.node_id for grant in graph.access_grants] == ["one"]


def test_a_loop_is_removed_whole_though_only_its_end_names_the_other(graph):
    loop = graph.loop(carry=["x"])
    del loop.start.node.config["pairedWith"]
    assert graph.remove(loop.start).nodes == []


def test_any_graph_comes_back_from_its_script():
    text = "quote ' \" \\ \n\n line\r\u2028" + "long " * 30
    nodes = [
        {"id": "graph", "type": "note", "config": {"class": math.inf, "a-b": text, "self": {}}},
        {"id": "1 a.b", "type": "absent", "label": None, "odd key": [1]},
        {"id": "out", "type": "iterOut", "config": {"pairedWith": "in", "ports": [{"name": "x"}]}},
        {"id": "in", "type": "iterIn", "config": {"pairedWith": "out"}},
        {
            "id": "box",
            "type": "other",
            "config": {},
            "subgraph": {"nodes": [{"id": "graph", "type": "note"}]},
        },
    ]
    ends = {"source": "1 a.b", "target": "in"}
    edges = [
        {"id": "", **ends, "sourceHandle": None, "targetHandle": "a.b", "animated": True},
        {"id": "e2", **ends, "sourceHandle": "", "targetHandle": "init_x"},
    ]
    graph = acf.Graph(nodes=nodes, edges=edges, maxIterations=7, hooks=[], **{"view port": {}})
    assert rebuilt(graph).to_dict() == graph.to_dict()


@pytest.mark.parametrize("folder", ["bundled", "data/saved-graphs"])
def test_every_real_graph_comes_back_from_its_script(folder):
    root = BUNDLED if folder == "bundled" else reference(folder)
    files = [*root.glob("graphs/**/*.json"), *root.glob("graph_nodes/**/*.json")]
    assert len(files) >= (11 if folder == "bundled" else 38)
    for graph in map(acf.load_graph, files):
        assert rebuilt(graph).to_dict() == graph.to_dict(), graph.name
