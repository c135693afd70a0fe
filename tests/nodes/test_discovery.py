import importlib
import json
import os

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import compat
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import const, graph, out
from tests.reference_data import REPO

APP_NAMES = {
    "app.components": "BaseCanvasNode BaseNodeSet PortDef NodeUIConfig ConfigField DisplayField "
    "conda_env_python DynamicFireListNode FireList FireSpec",
    "app.components.bases": "BaseCanvasNode BaseNodeSet PortDef NodeUIConfig ConfigField",
    "app.components.env_panel": "BaseEnvPanel EnvPanelField EnvPanelAction get_env_panel",
    "app.llm": "get_llm_config llm_complete vlm_complete",
    "app.llm.call": "get_llm_config llm_complete vlm_complete",
    "app.state": "get_services",
    "app.standard.actions": "ACTION_NAMES",
    "app.server.batched_inference": "SAMPLES_KEY OUTPUTS_KEY",
    "app.graph_def": "ContainerDef StateDef",
    "app.server.serialization": "serialize_value deserialize_value",
    "app.standard.wire_types": "image_to_base64",
    "app.server._loopback_proxy": "loopback_httpx_kwargs",
    "app.replay.interface": "GenericReplayParser ReplayEpisode",
    "app.replay.renderer_client": "ReplayRendererClient",
}


def nodeset(name, value, header=""):
    return f"""
{header}
from app.components import BaseCanvasNode, BaseNodeSet, PortDef

class Say(BaseCanvasNode):
    node_type = "{name}__say"
    output_ports = [PortDef("value", "ANY")]

    async def forward(self, inputs, ctx):
        return {{"value": {value}}}

class Set(BaseNodeSet):
    name = "{name}"

    def get_tools(self):
        return [Say()]
"""


def says(name):
    return graph({"say": f"{name}__say", "y": out("y")}, "say > y")


@pytest.mark.parametrize("module", APP_NAMES)
def test_the_names_that_existing_nodesets_import_are_there(module):
    compat.install()
    assert set(APP_NAMES[module].split()) <= set(dir(importlib.import_module(module)))


@pytest.mark.parametrize("file", ["a.py", "a/__init__.py", "method/a.py", "method/a/__init__.py"])
@pytest.mark.glossary("BaseNodeSet")
def test_a_nodeset_is_found_as_a_module_or_a_package(bench, file):
    bench.write(f"nodesets/{file}", nodeset("a", 7))
    assert bench.run(says("a")).outputs == {"y": 7}


def test_packages_import_relatively_and_through_the_name_workspace(bench):
    bench.write("nodesets/common/_numbers.py", "TEN = 10")
    bench.write("nodesets/method/a/part.py", "ONE = 1")
    header = "from .part import ONE\nfrom workspace.nodesets.common._numbers import TEN"
    bench.write("nodesets/method/a/__init__.py", nodeset("a", "ONE + TEN", header))
    assert bench.run(says("a")).outputs == {"y": 11}


@pytest.mark.parametrize(
    ("header", "cause"),
    [("import absent_simulator", "absent_simulator"), ("raise SystemExit(3)", "SystemExit")],
)
def test_a_nodeset_that_cannot_import_is_reported_and_stops_no_other(bench, header, cause):
    bench.write("nodesets/a.py", nodeset("a", 1, header))
    bench.write("nodesets/b.py", nodeset("b", 2))
    result = bench.run(says("b"))
    assert result.outputs == {"y": 2}
    assert any("a.py" in warning and cause in warning for warning in result.warnings)
    (fault,) = bench.validate(says("a")).errors
    assert cause in fault and "line 2" in fault


@pytest.mark.parametrize("file", ["a.py", "named_otherwise.py"])
def test_an_import_error_is_told_once_by_each_graph_it_breaks_and_once_by_the_rest(bench, file):
    bench.write(f"nodesets/{file}", nodeset("a", 1, "import absent_simulator"))
    bench.write("nodesets/b.py", nodeset("b", 2))
    twice = says("a").add("other", "a__other").graph
    reports = Workspace(bench.workspace).check_all([twice, says("b"), says("b"), twice])
    told = [str(report.findings).count("absent_simulator") for report in reports]
    assert told == [1, 1, 0, 1]
    (fault,) = reports[0].findings
    assert fault.node_ids == ("say", "other")


def test_an_edit_within_the_same_second_takes_effect(bench):
    bench.write("nodesets/a/__init__.py", nodeset("a", "VALUE", "from .part import VALUE"))
    for value in (1, 2):
        os.utime(bench.write("nodesets/a/part.py", f"VALUE = {value}"), (1e9, 1e9))
        assert bench.run(says("a")).outputs == {"y": value}


@pytest.mark.glossary("BaseCanvasNode")
def test_a_loose_node_needs_no_nodeset(bench):
    bench.write("nodes/mine.py", nodeset("mine", 3).partition("class Set")[0])
    assert bench.run(says("mine")).outputs == {"y": 3}


def test_an_overlay_wins_over_the_workspace(bench, tmp_path):
    bench.write("nodesets/a.py", nodeset("a", 1))
    (tmp_path / "over/nodesets").mkdir(parents=True)
    (tmp_path / "over/nodesets/a.py").write_text(nodeset("a", 2))
    assert bench.run(says("a"), active_workspace_dir=tmp_path / "over").outputs == {"y": 2}


def test_an_override_is_announced_and_spares_the_bundled_graphs(bench):
    bench.write("nodesets/vlm_hf.py", nodeset("vlm_hf", 5))
    result = bench.run(says("vlm_hf"))
    assert result.outputs == {"y": 5}
    assert any("overrides the bundled nodeset 'vlm_hf'" in w for w in result.warnings)
    assert bench.validate("explore_eqa_demo").ok


@pytest.mark.parametrize("file", ["vlm_hf", "my_vlm", "my_vlm/inner"])
def test_a_broken_override_is_not_replaced_by_the_bundled_nodeset(bench, file):
    rest = "" if file == "vlm_hf" else nodeset("vlm_hf", 5)
    bench.write(f"nodesets/{file}.py", f"import absent_library\n{rest}")
    if "/" in file:
        bench.write("nodesets/my_vlm/__init__.py", "from .inner import *")
    bench.write("graphs/mine.json", json.loads((REPO / "graphs/explore_eqa_demo.json").read_text()))
    assert "absent_library" in bench.validate("mine").errors[0]


def test_a_graph_is_named_by_its_stem_unless_two_share_it(bench):
    bench.write("graphs/one/g.json", graph({"c": const(1), "y": out("y")}, "c > y"))
    assert bench.run("g").outputs == {"y": 1}
    bench.write("graphs/two/g.json", graph({"c": const(2), "y": out("y")}, "c > y"))
    assert bench.run("two/g").outputs == {"y": 2}
    with pytest.raises(acf.InputError, match="one/g or two/g"):
        bench.run("g")


def test_set_and_swap_edit_one_run_and_refuse_what_they_cannot_find(bench):
    bench.write("nodesets/a.py", nodeset("a", "'a'"))
    bench.write("nodesets/b.py", nodeset("b", "self.config['word']"))
    path = bench.write("graphs/g.json", says("a"))
    before = path.read_bytes()
    assert bench.json("run", "g", "--swap", "a=b", "--set", "say.word=[1]")["outputs"] == {"y": [1]}
    assert path.read_bytes() == before
    with pytest.raises(acf.InputError, match="Did you mean 'say'"):
        bench.run("g", overrides={"sya.word": 1})
    with pytest.raises(acf.InputError, match="uses no nodeset 'c'"):
        bench.run("g", swaps={"c": "b"})
    assert "never names 'wrod'" in bench.run("g", overrides={"say.wrod": 1}).warnings[0]


def test_two_nodesets_can_trade_places(bench):
    for name in "ab":
        bench.write(f"nodesets/{name}.py", nodeset(name, repr(name)))
    both = graph({"p": "a__say", "q": "b__say", "x": out("x"), "y": out("y")}, "p > x, q > y")
    assert bench.run(both, swaps={"a": "b", "b": "a"}).outputs == {"x": "b", "y": "a"}
