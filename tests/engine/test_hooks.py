import json
import shlex
import sys

import pytest

from agentcanvas_flows import GraphError
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import const, graph, out


def hook(command, event="PreNodeExecute", **more):
    return {"event": event, "command": command, "timeout_ms": 10_000, **more}


def modifying(**data):
    return "echo " + shlex.quote(json.dumps({"action": "modify", "modified_data": data}))


def summing(hooks, own=()):
    nodes = {"n": const(1), "sum": ("add", {"hooks": list(own)}), "o": out("o")}
    return graph(nodes, "n > sum.a, n > sum.b, sum > o", hooks=hooks)


@pytest.mark.parametrize(
    "broken",
    [hook("echo [1]"), hook("echo 3"), hook("no-such-program"), hook("sleep 30", timeout_ms=50)],
)
def test_a_hook_that_misbehaves_changes_nothing_where_that_is_allowed(bench, broken):
    result = bench.run(summing([broken]), allow_node_errors=True)
    assert (result.status, result.outputs) == ("done", {"o": 2})


def test_the_workspaces_hooks_come_first_then_the_graphs_then_the_nodes(bench):
    bench.write("hooks.json", [hook(modifying(a=10, b=10), match_node_type="probe__*")])
    in_graph = [hook(modifying(b=200), match_node_id="sum")]
    assert bench.run(summing(in_graph)).outputs == {"o": 210}
    assert bench.run(summing(in_graph, [hook(modifying(b=3000))])).outputs == {"o": 3010}


def test_hooks_read_each_event_on_their_input(bench, tmp_path):
    log = tmp_path / "events"
    code = "import sys; print(sys.stdin.read(), file=open(sys.argv[1], 'a'))"
    command = shlex.join([sys.executable, "-c", code, str(log)])
    events = ("GraphStart", "PreNodeExecute", "PostNodeExecute", "GraphComplete", "GraphError")
    bench.run(summing([hook(command, event, match_node_id="sum") for event in events]))
    start, before, after, end = map(json.loads, log.read_text().splitlines())
    assert (start["node_count"], before["inputs"]) == (3, {"a": 1, "b": 1})
    assert (after["outputs"], after["error"], end["event"]) == ({"value": 2}, None, "GraphComplete")


def test_a_graph_of_unknown_origin_is_refused_if_it_holds_hooks(bench):
    workspace = Workspace(bench.workspace)
    opened = workspace.open(summing([], [hook("true")]))
    opened.trusted = False
    with pytest.raises(GraphError, match="hooks"):
        workspace.compile(opened)
