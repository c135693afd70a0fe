import pytest

from agentcanvas_flows.graph.storage import MAX_LOOPS
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import (
    const,
    container,
    counting,
    counting_composite,
    graph,
    into,
    loop,
    out,
)
from tests.harness import make_workspace

PIVOTS = loop("l", 3)
LOOP_WIRES = f"seed > l_in.init_x, {counting('l')}"


def looping(nodes=(), wires="", **top):
    """A sound loop, with these nodes added or replaced."""
    return graph(
        {"seed": const(0), **PIVOTS, "inc": "inc", **dict(nodes)}, LOOP_WIRES + wires, **top
    )


def pivot(node_id, **changes):
    kind, config = PIVOTS[node_id]
    return {node_id: (kind, {**config, **changes})}


def typed(source, target):
    nodes = {"a": ("nullSource", {"wire_type": source}), "b": ("typed", {"in_type": target})}
    return graph(nodes, "a > b")


def of_type(node_type):
    return graph({}, "").add("n", node_type).graph


def with_state(**state):
    return graph({"n": const(1)}, "", **container("memory", "n", seen=state))


def grant(node_id, container_id):
    grants = [{"id": "g", "node_id": node_id, "container_id": container_id}]
    return graph({"n": const(1)}, "", containers=[{"id": "memory"}], access_grants=grants)


PEER = {**loop("m", 2), "other": "gather"}
PEER_WIRES = "seed > m_in.init_x, m_in.init_x > other.a, other > m_out.x,"
STEP = graph({"x": into("start"), "inc": "inc", "y": out("result")}, "x > inc, inc > y")

# The graph, and what one of its errors must say.
REFUSED = {
    "a required input has no edge": (graph({"sum": "add"}, ""), "'sum'", "'a', 'b'"),
    "a required carry has no edge": (
        looping(pivot("l_out", ports=[{"name": "x"}, {"name": "y", "required": True}])),
        "'l_out'",
        "'y'",
    ),
    "types differ": (typed("TEXT", "IMAGE"), "'e1'", "TEXT cannot feed IMAGE"),
    "a list feeds a scalar": (typed("LIST[TEXT]", "TEXT"), "'e1'", "lost"),
    "the type is initialize": (of_type("initialize"), "'n'", "initPorts"),
    "the type is termination": (of_type("termination"), "'n'", "`stop`"),
    "an iterIn has init_ports": (looping(pivot("l_in", init_ports=[])), "'l_in'", "init_ports"),
    "an iterIn has loop_ports": (looping(pivot("l_in", loop_ports=[])), "'l_in'", "loop_ports"),
    "pairedWith names no pivot": (looping(pivot("l_in", pairedWith="inc")), "'l_in'", "iterOut"),
    "pairedWith is misspelt": (looping(pivot("l_out", pairedWith="l_inn")), "mean 'l_in'"),
    "no iterOut claims an iterIn": (graph({"lone": "iterIn"}, ""), "'lone'", "no iterOut"),
    "two iterOuts claim an iterIn": (looping({"twin": PIVOTS["l_out"]}), "'l_in'", "l_out, twin"),
    "an iterOut has no ports": (looping(pivot("l_out", ports=[])), "'l_out'", "needs `ports`"),
    "an iterIn lacks the output": (looping(wires="l_in.stepp > inc"), "'e5'", "mean 'step'"),
    "an iterOut lacks the input": (looping(wires="inc > l_out.stopp"), "'e5'", "mean 'stop'"),
    "an iterOut lacks the output": (
        looping({"y": out("y")}, "l_out.finalx > y"),
        "'e5'",
        "mean 'final_x'",
    ),
    "an eval graph has no output": (graph({"n": const(1)}, "", eval_graph=True), "graphOut"),
    "an edge joins two loops": (looping(PEER, PEER_WIRES + "inc > other.b"), "'e8'", "joins"),
    "loops overlap": (looping(loop("m"), counting("m")), "'l_in'", "'m_in'", "overlap"),
    "the body feeds an after-loop node": (
        looping({"late": "add"}, "l_out.final_x > late.a, inc > late.b"),
        "'e6'",
        "'late'",
    ),
    "an after-loop node lies in a loop": (
        looping(
            {**loop("m"), "next": "inc"}, f"l_out.final_x > m_in.init_x, {counting('m', 'next')}"
        ),
        "follows the root loop",
    ),
    "the body feeds the score": (
        looping({"score": out("metrics")}, "inc > score", eval_graph=True),
        "'e5'",
        "'score'",
    ),
    **{
        f"a state holds {raw}": (with_state(value_type=raw), "'memory'", "'seen'", raw)
        for raw in ("IMAGE", "DEPTH", "ACTION", "OBSERVATION", "STEP_RESULT", "STATE")
    },
    "a verb is misspelt": (of_type("probe__cosnt"), "'n'", "mean 'probe__const'"),
    "a nodeset is misspelt": (of_type("prob__const"), "mean 'probe'"),
    "a built-in is misspelt": (of_type("llmcall"), "mean 'llmCall'"),
    "an edge names no node": (looping(wires="sed > inc"), "'e5'", "mean 'seed'"),
    "an id is used twice": (of_type("note").add("n", "note").graph, "'n'", "two nodes"),
    "the budget is 0": (looping(step_budget=0), "step_budget"),
    "a loop's budget is a word": (looping(pivot("l_in", step_budget="ten")), "'l_in'", "'ten'"),
    "a reducer is misspelt": (with_state(type="acumulator"), "mean 'accumulator'"),
    "a lifetime is misspelt": (with_state(lifetime="Episode"), "mean 'episode'"),
    "a granted container is misspelt": (grant("n", "memry"), "'g'", "mean 'memory'"),
    "a hook's event is misspelt": (
        looping(hooks=[{"event": "GraphStrat", "command": "true"}]),
        "mean 'GraphStart'",
    ),
    "a composite's port is misspelt": (
        graph({"n": const(1), "c": STEP}, "n > c.strat"),
        "mean 'start'",
    ),
    "the fault is two composites deep": (
        graph({"top": graph({"deep": graph({"sum": "add"}, "")}, "")}, ""),
        "top > deep > sum",
    ),
    "there are too many loops": (
        graph({k: v for i in range(MAX_LOOPS + 1) for k, v in loop(f"l{i}").items()}, ""),
        "limit is 200",
    ),
}

ACCEPTED = {
    "a loop": looping(),
    "a score from the final side": looping(
        {"score": out("metrics")}, "l_out.final_x > score", eval_graph=True
    ),
    "a saved composite scored from its body": looping(
        {"score": out("metrics")}, "inc > score", eval_graph=True, kind="node"
    ),
    "a seed under a bare name": looping(wires="seed > l_in.bare, l_in.bare > inc"),
    "a budget as text": looping(pivot("l_in", step_budget="5")),
    "a stale port cache": looping(pivot("l_in", ports=[{"origin": "init"}], version=3)),
    "a drawing of a container": of_type("stateContainer"),
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    return Workspace(make_workspace(tmp_path_factory.mktemp("validation") / "workspace")).check


@pytest.mark.parametrize("when", REFUSED)
def test_a_graph_is_refused_when(check, when):
    faulty, *words = REFUSED[when]
    errors = check(faulty).errors
    assert any(all(word in error for word in words) for error in errors), errors


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_graph_is_accepted_with(check, case):
    assert check(ACCEPTED[case]).errors == []


def test_all_faults_come_at_once(bench):
    nodes = {"typo": "cosnt", "sum": "add", **pivot("l_in", loop_ports=[])}
    top = {"step_budget": 0, "eval_graph": True, **container("memory", seen={"type": "count"})}
    path = bench.write("graphs/faulty.json", looping(nodes, "sed > inc", **top))
    (report,) = bench.json("validate", path, exits=2)["graphs"]
    words = ["probe__const", "'sum'", "loop_ports", "step_budget", "graphOut", "counter", "'sed'"]
    assert len(report["errors"]) == len(words)
    assert all(any(word in error for error in report["errors"]) for word in words)


@pytest.mark.parametrize(
    ("doubtful", "words"),
    [
        (graph({"a": const(1), "b": "inc"}, "a.valeu > b"), "mean 'value'"),
        (grant("gone", "memory"), "no node 'gone'"),
    ],
)
def test_an_undeclared_handle_or_a_stale_grant_only_warns(check, doubtful, words):
    report = check(doubtful)
    assert report.ok
    assert any(words in warning for warning in report.warnings)


@pytest.mark.parametrize("command", ["", "echo 'open", "echo\xa0hello", "echo hello\0"])
def test_a_hook_that_cannot_start_is_announced(check, command):
    (warning,) = check(looping(hooks=[{"event": "GraphStart", "command": command}])).warnings
    assert "cannot start" in warning


def test_a_loop_runs_without_a_required_seed_that_has_no_wire_and_says_so(bench):
    seeds = [{"name": "x", "required": True}, {"name": "spare", "required": True}]
    nodes = {**pivot("l_in", initPorts=seeds), "y": out("y")}
    result = bench.run(looping(nodes, "l_out.final_x > y"))
    assert (result.status, result.outputs) == ("done", {"y": 3})
    assert any("init_spare" in warning for warning in result.warnings)


def test_looping_composites_nest_inside_each_other(bench):
    def around(inner, budget):
        nodes = {"x": into("x"), **loop("l", budget), "c": inner, "y": out("y")}
        wires = "x > l_in.init_x, l_in.init_x > c.x, l_in.iterout_x > c.x, c.y > l_out.x,"
        return graph(nodes, wires + "l_out.final_x > y")

    nodes = {"seed": const(0), "c": around(around(counting_composite(2), 3), 4), "y": out("y")}
    result = bench.run(graph(nodes, "seed > c.x, c.y > y"))
    assert (result.status, result.outputs) == ("done", {"y": 2 * 3 * 4})


@pytest.mark.parametrize(
    "inside",
    [STEP, counting_composite(2), graph({"x": into("x"), "c": counting_composite(2)}, "x > c.x")],
)
def test_an_unwired_input_that_a_composite_needs_is_one_error_about_the_composite(check, inside):
    (error,) = check(graph({"box": inside}, "")).errors
    assert error.startswith("node 'box': wire its required input")


def test_an_unwired_input_that_a_composite_can_do_without_only_warns(check):
    inside = graph({"x": into("hint"), "view": "textViewer"}, "x > view.text")
    report = check(graph({"box": inside}, ""))
    assert report.ok
    assert report.warnings == [
        "node 'box': nothing is wired to its input 'hint'. Wire it, or remove its graphIn."
    ]


@pytest.mark.parametrize("way", ["score.metrics > y", "score.metrics > c.x, c.y > y"])
def test_metrics_at_an_output_of_another_name_are_a_fault(bench, check, way):
    def scored(name, nodes=(), wires=""):
        passing = graph({"x": into("x"), "y": out("y")}, "x > y")
        own = {"a": const(1), "score": "my_env__evaluate", "y": out(name), **dict(nodes)}
        own |= {"c": passing} if "c.x" in way else {}
        return graph(own, f"a > score.trigger, {way}, {wires}", eval_graph=True)

    assert not check(scored("metrics")).findings
    assert not check(scored("copy", {"z": out("metrics")}, "score.metrics > z")).findings
    (error,) = check(scored("result")).errors
    assert "score.metrics" in error and "Set its `portName` to 'metrics'" in error
    # Another output may give a score, as it does in AgentCanvas.
    report = check(scored("result", {"z": out("success")}, "a > z"))
    assert report.ok and report.warnings == [error]
