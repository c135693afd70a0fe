"""A node behaves the same in this process and in a host."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.hosting.host import Host
from agentcanvas_flows.hosting.placement import Placement
from agentcanvas_flows.runs.log import read_lines
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import const, container, counting, graph, loop, out
from tests.harness import TESTS
from tests.llm.model_server import KEY, model_server, says

pytestmark = pytest.mark.slow

CASES = sorted((TESTS / "conformance").glob("*.json"))


def seen(result):
    return result.model_dump(exclude={"elapsed_sec", "run_dir"})


def both_ways(bench, built, hosted="lab", **options):
    here, there = bench.run(built, **options), bench.run(built, hosted=[hosted], **options)
    assert seen(there) == seen(here)
    return there


def looping(node, config=None, **top):
    nodes = {"x": const(0), **loop("l", 3), "n": (node, config or {}), "y": out("y")}
    return graph(nodes, f"x > l_in.init_x, {counting('l', 'n')} l_out.final_x > y", **top)


async def play(workspace, source, loader):
    opened = workspace.open(source)
    plan, toolbox = workspace.compile(opened), Toolbox(opened.catalog, loader)
    await toolbox.prepare(plan)
    outcome = await GraphExecutor(plan, toolbox).run()
    await toolbox.close()
    return outcome.status, outcome.outputs, outcome.firings, outcome.errors


def test_every_conformance_case_gives_the_same_in_a_host(bench, tmp_path):
    workspace = Workspace(bench.workspace)
    host = Host(workspace.catalog.nodesets["probe"], workspace.roots, tmp_path / "host")
    places = [
        Placement([], tmp_path),
        Placement([], tmp_path, shared={"probe": host.address}),
    ]
    graphs = [json.loads(case.read_text())["graph"] for case in CASES]
    files = [bench.write(f"graphs/case{n}.json", each) for n, each in enumerate(graphs)]
    runnable = [file for file in files if workspace.check(file).ok]
    try:
        for file in runnable:
            here, there = (asyncio.run(play(workspace, file, place)) for place in places)
            assert there == here, file.name
    finally:
        host.close()
    assert len(runnable) > 30


def test_an_env_and_its_panel_work_in_a_host(bench):
    result = both_ways(bench, "my_env_graph", "my_env", episode_index=7)
    assert result.metrics["steps_taken"] == 9
    step = next(e for e in read_lines(Path(result.run_dir) / "log.jsonl") if e["node_id"] == "step")
    assert step["inner_log"][0]["key"] == "cell" and step["transfer_bytes"] > 0


def test_random_draws_go_on_from_the_lanes(lab):
    assert (
        both_ways(lab, looping("lab__draw"), seed=1).outputs
        != lab.run(looping("lab__draw")).outputs
    )


def test_changing_what_a_container_gave_changes_the_state(lab):
    state = container("graph_state", "n", seen={"type": "accumulator"})
    assert both_ways(lab, looping("lab__append", **state)).outputs == {"y": 3}


@pytest.mark.glossary("Nodeset-owned container")
def test_a_nodesets_own_container_and_its_warnings_arrive(lab):
    result = both_ways(lab, looping("lab__tally"))
    assert (result.outputs, result.warnings) == ({"y": 3}, ["the tally rose"])


def test_model_calls_are_made_by_the_lane_and_cannot_be_hidden(lab):
    result = both_ways(lab, looping("lab__ask", {"profile": "echo"}))
    assert (result.outputs, result.usage["model_calls"]) == ({"y": ["a", "b"]}, 6)
    assert both_ways(lab, looping("lab__ask", {"profile": "absent"})).failed == ["n"]


def test_a_hosted_node_runs_its_own_tools(lab, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with model_server() as server:
        profile = {"provider": "openai", "model": "m", "base_url": server.url}
        lab.write("profiles.json", {"active": "main", "profiles": {"main": profile}})
        says(server, [("double", {"number": 4})], "7")
        result = lab.run(graph({"n": "lab__use_tool", "y": out("y")}, "n > y"), hosted=["lab"])
    assert (result.outputs, result.usage["tool_calls"]) == ({"y": 7}, 1)
    assert server.requests[1][2]["messages"][-1]["content"] == "8"


def test_none_an_early_stop_and_a_batched_node_behave_alike(lab):
    nothing = graph({"x": const(None), "n": "lab__echo", "y": out("y")}, "x > n, n > y")
    assert both_ways(lab, nothing).outputs == {"y": None}
    assert both_ways(lab, looping("lab__stop")).status == "done"
    doubled = graph({"x": const(4), "n": "lab__double", "y": out("y")}, "x > n, n > y")
    assert lab.run(doubled, hosted=["lab"]).outputs == {"y": 8}


def test_an_object_that_cannot_cross_serves_its_own_host_and_fails_elsewhere(lab):
    own = graph({"a": "lab__lock", "b": "lab__acquire", "y": out("y")}, "a > b, b > y")
    assert both_ways(lab, own).outputs == {"y": True}
    nodes = {"a": "lab__lock", "c": const("x"), "text": "concat"}
    (error,) = lab.run(graph(nodes, "a > text.a, c > text.b"), hosted=["lab"]).errors
    assert "'text'" in error and "type lock cannot cross" in error


def test_a_checkpoint_holds_the_hosts_memory_too(lab, tmp_path):
    async def run_twice():
        workspace = Workspace(lab.workspace)
        opened = workspace.open(looping("lab__tally"))
        toolbox = Toolbox(opened.catalog, Placement(workspace.roots, tmp_path / "h", ["lab"]))
        plan = workspace.compile(opened)
        await toolbox.prepare(plan)
        executor = GraphExecutor(plan, toolbox, RunSettings(interactive=True))
        first = await executor.run()
        executor.restore(1)
        second = await executor.run()
        await toolbox.close()
        return first.outputs, second.outputs

    assert asyncio.run(run_twice()) == ({"y": 3}, {"y": 3})


def test_a_dead_host_fails_the_node_with_its_last_words(lab):
    (error,) = lab.run(graph({"n": "lab__crash"}, ""), hosted=["lab"]).errors
    assert "exited with status 7" in error and "the driver gave up" in error


def test_a_missing_interpreter_is_named(lab, monkeypatch):
    monkeypatch.setenv("LAB_PYTHON", "/absent/python")
    with pytest.raises(acf.InputError, match=r"/absent/python.*server_python"):
        lab.run(looping("lab__echo"))


def test_a_nodeset_runs_on_python_3_8_with_numpy_alone(lab, monkeypatch):
    old = os.environ.get("AGENTCANVAS_TEST_PYTHON38") or str(Path(sys.prefix) / "py38/bin/python")
    if not Path(old).exists():
        pytest.skip("no Python 3.8 environment: run `make python38`")
    state = container("graph_state", "n", seen={"type": "accumulator"})
    graphs = [looping("lab__draw"), looping("lab__append", **state), looping("lab__tally")]
    graphs.append(looping("lab__ask", {"profile": "echo"}))
    expected = [seen(lab.run(each)) for each in graphs]
    grid = seen(lab.run("my_env_graph"))
    monkeypatch.setenv("LAB_PYTHON", old)
    assert lab.run(looping("lab__about")).outputs == {"y": [[3, 8], ["numpy"], "set"]}
    assert [seen(lab.run(each)) for each in graphs] == expected
    env = lab.workspace / "nodesets/env/my_env.py"
    env.write_text(f"{env.read_text()}\nMyEnvNodeSet.server_python = {old!r}\n")
    assert seen(lab.run("my_env_graph")) == grid
