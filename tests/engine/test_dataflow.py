import pytest

from tests.engine.graphs import chain, const, container, graph, into, out

ENDING = """
    from agentcanvas_flows.nodes import BaseCanvasNode

    class Says(BaseCanvasNode):
        node_type = "end__says"

        async def forward(self, inputs, ctx):
            return {"done": True, "metrics": self.config["metrics"]}
"""


def adder(by):
    return graph({"x": into("x"), "inc": ("inc", {"by": by}), "y": out("y")}, "x > inc, inc > y")


def test_typos_are_refused_together_and_a_doubtful_handle_is_a_warning(bench):
    memory = container("mem", "a", v={"type": "acumulator", "lifetime": "episod"})
    memory["access_grants"][0]["container_id"] = "meme"
    nodes = {"a": const(1), "b": "icn", "box": adder(1), "o": out("o")}
    faulty = graph(nodes, "a > box.z, ghost > o, a.valeu > o", step_budget=0, **memory)
    report = bench.validate(faulty.add("a", "probe__const"))
    errors = "\n".join(report.errors)
    for said in ("'probe__inc'", "no input 'z'", "'ghost'", "two nodes", "`step_budget` is 0"):
        assert said in errors
    assert all(f"Did you mean '{name}'" in errors for name in ("accumulator", "episode", "mem"))
    assert "valeu" not in errors and "Did you mean 'value'" in report.warnings[0]


def test_a_fault_inside_a_composite_is_named_by_its_authored_path(bench):
    nested = graph({"top": graph({"deep": graph({"sum": "add"}, "")}, "")}, "")
    (fault,) = bench.validate(nested).errors
    assert "top > deep > sum" in fault and "'a', 'b'" in fault


@pytest.mark.parametrize(
    "child",
    [{"type": "probe__fail", "config": {"how": "return"}}, {"type": "nope"}, {"type": "iterIn"}],
)
def test_a_bad_child_fails_its_spawner(bench, child):
    result = bench.run(graph({"a": const(1), "sp": ("spawn", {"children": [child]})}, "a > sp"))
    assert (result.status, result.failed) == ("error", ["sp"])


def test_a_list_port_waits_for_its_producers_and_keeps_edge_order(bench):
    slow, wires = chain("s", 3)
    nodes = {"a": const(0), **slow, "route": ("router", {"limit": 0}), "never": "inc"}
    nodes |= {"sink": "list_sink", "o": out("o")}
    wires += """a > s0, a > route, route.low > never, s2 > sink.items, never > sink.items,
        a > sink.items, sink > o"""
    result = bench.run(graph(nodes, wires))
    assert (result.outputs, result.firings["sink"]) == ({"o": [3, 0]}, 1)


def test_edges_between_composites_and_straight_through_one_are_spliced(bench):
    through = graph({"x": into("x"), "y": out("y")}, "x > y")
    nodes = {"a": const(1), "p": adder(10), "t": through, "u": through, "q": adder(100)}
    wires = "a > p.x, p.y > t.x, t.y > u.x, u.y > q.x, q.y > o"
    assert bench.run(graph(nodes | {"o": out("o")}, wires)).outputs == {"o": 111}


def test_a_composite_sees_its_containers_as_authored_and_runs_its_hooks(bench):
    change = """echo '{"action": "modify", "modified_data": {"value": 7}}'"""
    hooks = [{"event": "PreNodeExecute", "command": change, "timeout_ms": 10_000}]
    inner = graph(
        {"g": "grants", "n": const(1), "inc": ("inc", {"hooks": hooks}), "y": out("y")}
        | {"z": out("z")},
        "g > y, n > inc, inc > z",
        **container("graph_state", "g", v={}),
    )
    result = bench.run(graph({"c": inner, "y": out("y"), "z": out("z")}, "c.y > y, c.z > z"))
    assert result.outputs == {"y": {"ids": ["graph_state"], "bound": True}, "z": 8}


def test_an_error_edge_carries_the_message_and_the_run_still_fails(bench):
    result = bench.run(graph({"a": const(1), "f": "fail", "o": out("o")}, "a > f, f.error > o"))
    assert (result.status, result.outputs) == ("error", {"o": "probe failure"})


def test_a_nan_metric_fails_the_run_and_names_its_source(bench):
    nodes = {"score": const('{"spl": NaN}'), "o": out("metrics")}
    result = bench.run(graph(nodes, "score > o", eval_graph=True))
    assert (result.status, result.metrics) == ("error", {})
    assert "'spl'" in result.errors[0] and "score" in result.errors[0]


@pytest.mark.parametrize("nothing", [None, {}])
def test_a_later_done_without_metrics_leaves_the_verdict(bench, nothing):
    bench.write("nodes/ending.py", ENDING)
    nodes = {"env": ("end__says", {"metrics": {"success": 0}})}
    nodes |= {"relay": ("end__says", {"metrics": nothing})}
    assert bench.run(graph(nodes, "env.done > relay")).metrics == {"success": 0.0}
