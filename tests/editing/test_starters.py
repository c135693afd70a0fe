import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.editing.starters import new_graph, new_nodeset
from tests.harness import Bench


@pytest.fixture
def empty(tmp_path):
    return Bench(tmp_path / "mine", tmp_path / "outputs")


def test_a_new_nodeset_and_graph_can_be_evaluated(empty):
    empty.command("new", "nodeset", "random")
    assert "Next: agentcanvas eval first-try" in empty.command("new", "graph", "first-try").stdout
    (listed,) = empty.json("nodesets", "random")["nodesets"]
    assert "random__agent" in listed["nodes"] and not listed["bundled"]
    summary = empty.evaluate("first-try", episode_count=3, overrides={"agent.slip": 0})
    assert summary.metrics["success"].mean == 1 and not summary.warnings


def test_a_graph_in_an_empty_workspace_brings_its_nodeset(empty):
    files = new_graph(empty.workspace, "walk")
    assert [file.name for file in files] == ["walk_world.py", "walk.json"]
    assert empty.run("walk").status == "done"


@pytest.mark.parametrize(
    "name", ["../up", "a__b", "class", "", "a b", "x" * 65, "Env_HMEQA", "mine"]
)
def test_a_bad_or_taken_name_is_refused_and_nothing_is_replaced(empty, name):
    kept = empty.write("nodesets/mine.py", "raise SyntaxError")
    with pytest.raises(acf.InputError, match=r"cannot name a nodeset|Choose another name"):
        new_nodeset(empty.workspace, name)
    assert list(empty.workspace.parent.rglob("*.py")) == [kept]
    assert kept.read_text() == "raise SyntaxError"


def test_a_graph_needs_a_free_name_and_a_nodeset_that_fits(empty):
    with pytest.raises(acf.InputError, match="There is a graph 'explore_eqa_demo'"):
        new_graph(empty.workspace, "explore_eqa_demo")
    with pytest.raises(acf.InputError, match="needs vlm_hf__reset"):
        new_graph(empty.workspace, "walk", "vlm_hf")
    assert not empty.workspace.exists()
