import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentcanvas_flows import load_graph
from agentcanvas_flows.graph.display import base64_to_image
from agentcanvas_flows.graph.model import ContainerSpec
from agentcanvas_flows.nodes.builtin.viewers import Viewer
from agentcanvas_flows.nodes.containers import StateContainer
from agentcanvas_flows.runs.live import LiveWriter, NavTracker, read_live
from agentcanvas_flows.runs.log import read_firings
from tests.engine.graphs import const, container, graph, loop, out
from tests.harness import wait_for

GATE = """
    import time
    from agentcanvas_flows.nodes import BaseCanvasNode, PortDef

    class Gate(BaseCanvasNode):
        node_type = "gate"
        input_ports = [PortDef("info", "ANY")]

        async def forward(self, inputs, ctx):
            ctx.graph_state.write("seen", 1)
            if ctx.step == 2 and self.config["holds"]:
                (ctx.episode_dir / "reached").touch()
                while not (ctx.episode_dir / "open").exists():
                    time.sleep(0.01)
"""


def gated(bench, holds):
    bench.write("nodes/gate.py", GATE)
    data = json.loads((bench.workspace / "graphs/my_env_graph.json").read_text())
    data |= container("graph_state", "gate", seen={"type": "counter"})
    whole = load_graph(bench.write("graphs/gated.json", data))
    whole.add("gate", "gate", holds=holds)
    whole.add("trail", "trajectoryViewer")
    whole.connect("step.info", "gate.info")
    whole.connect("observe.pose", "trail.pose")
    return bench.write("graphs/gated.json", whole)


@pytest.mark.slow
def test_a_lane_is_followed_from_the_middle_of_a_blocking_node(bench):
    with ThreadPoolExecutor() as pool:
        summary = pool.submit(bench.evaluate, gated(bench, holds=True), episode_count=1)
        folder = wait_for(lambda: next(bench.out.rglob("reached"), None), 60).parent
        try:
            assert read_live(folder) is None
            live = wait_for(lambda: read_live(folder), 30)
        finally:
            (folder / "open").touch()
        (episode,) = summary.result().episodes
    assert (live["step"], live["node_id"], live["finished"]) == (2, "gate", False)
    view, trail = live["nav_step"], live["viewers"]["trail"]
    x, _, z = view["position"]
    assert base64_to_image(view["rgb_base64"])[0, 0, :2].tolist() == pytest.approx(
        [x * 28, z * 28], abs=3
    )
    assert {"depth_base64", "action", "action_name", "orientation"} < view.keys()
    assert view["containers"]["graph_state"]["states"] == {"seen": 3}
    assert (trail["node_type"], trail["step"]) == ("trajectoryViewer", 2)
    assert trail["fields"]["path"][2:] == [[x, z]]
    last = read_live(folder)
    assert (last["finished"], last["step"]) == (True, episode.step_count)
    assert last["nav_step"]["metrics"] == episode.metrics


def test_an_unwatched_run_encodes_and_writes_nothing(bench, monkeypatch):
    rendered = []
    monkeypatch.setattr(Viewer, "_render", lambda _, kept: rendered.append(kept))
    result = bench.run(gated(bench, holds=False))
    assert (result.status, rendered, read_live(result.run_dir)) == ("done", [], None)
    assert not {"live.json", ".watched"} & {path.name for path in Path(result.run_dir).iterdir()}


@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_a_missing_or_damaged_file_reads_as_nothing(tmp_path, content):
    (tmp_path / "live.json").write_text(content)
    assert read_live(tmp_path) is read_live(tmp_path / "absent") is None


def test_looking_at_a_state_stores_nothing():
    """A store from the viewer's thread could replace what the run has just written."""
    memory = StateContainer(ContainerSpec(id="memory", states={"seen": {"type": "counter"}}), {})
    # The tracker remembers plans, so this one must be hashable.
    plan = type("EmptyPlan", (), {"outputs": {}, "nodes": []})()
    tracker = NavTracker(
        SimpleNamespace(plan=plan, step=lambda: 0, containers=lambda: {"memory": ("", memory)})
    )
    assert tracker.snapshot()["containers"]["memory"]["states"] == {"seen": 0}
    assert memory._states["seen"].by_key == {}
    memory.write("seen", 1)
    assert tracker.snapshot()["containers"]["memory"]["states"] == {"seen": 1}


def test_an_action_has_its_envs_own_name_and_an_env_gives_the_picture(bench, monkeypatch):
    monkeypatch.setattr(LiveWriter, "watched", True)
    pytest.importorskip("minigrid")
    result = bench.run("babyai_bot", step_budget=2)
    steps = read_firings(Path(result.run_dir, "log.jsonl"))
    sent = [entry.inputs["action"] for entry in steps if entry.node_id == "step"]
    view = read_live(result.run_dir)["nav_step"]
    assert (view["action"], view["action_name"]) == (
        sent[-1],
        ["left", "right", "forward"][sent[-1]],
    )
    assert base64_to_image(view["rgb_base64"]).shape == (256, 256, 3)


DOORS = """
    import random
    from agentcanvas_flows.nodes import ActionSpec, Env, Episode, PortDef

    class Doors(Env):
        name = "doors"
        action_port = PortDef("door", "ANY")
        observation_ports = [PortDef("door", "ACTION")]
        action_spec = SPEC

        def episodes(self, split): return [Episode("one")]
        def begin(self, episode, seed): pass
        def observe(self): return {"door": 1}
        def step(self, action): return 0, True, False, {}
        def score(self): return {"draw": random.random()}
        def live_picture(self): return 1 / int(random.random())
"""


@pytest.mark.parametrize(("spec", "name"), [("ActionSpec(['red', 'blue'])", "blue"), ("None", "1")])
def test_the_action_is_what_the_step_got_and_watching_changes_no_score(
    bench, monkeypatch, spec, name
):
    bench.write("nodesets/doors.py", DOORS.replace("SPEC", spec))
    nodes = {"a": const(0), **loop("l", 3), "y": out("metrics")}
    nodes |= {verb: f"doors__{verb}" for verb in ("observe", "step", "evaluate")}
    wires = """a > l_in.init_x, l_in.init_x > observe.trigger, observe.door > step.door,
        step.info > l_out.x, step.terminated > l_out.stop, l_out.final_stop > evaluate.trigger,
        evaluate.metrics > y"""
    unwatched = bench.run(graph(nodes, wires))
    monkeypatch.setattr(LiveWriter, "watched", True)
    result = bench.run(graph(nodes, wires))
    assert (result.status, result.metrics) == ("done", unwatched.metrics)
    assert read_live(result.run_dir)["nav_step"]["action_name"] == name
