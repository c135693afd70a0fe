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


def test_what_add_gives_is_still_the_graph(bench):
    graph = acf.Graph(name="chained")
    last = graph.add("a", "probe__const", value=1, label="config").add(
        "o", "graphOut", portName="o"
    )
    assert last.connect("a.value", "o.value").add("typo", "nothing") == graph == last
    last.eval_graph, last.nodes = False, last.nodes[:2]
    assert isinstance(last, acf.Graph) and last.to_dict() == graph.to_dict()
    assert bench.run(last).outputs == {"o": 1} and graph.nodes[0].config["label"] == "config"
    for twin in (copy.deepcopy(last), last.model_copy(deep=True), pickle.loads(pickle.dumps(last))):
        twin.add("more", "note")
        assert type(twin) is acf.Graph and (len(twin.nodes), len(graph.nodes)) == (3, 2)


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
