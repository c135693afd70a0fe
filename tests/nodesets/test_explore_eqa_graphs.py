"""The graphs on the real engine and simulator, with a stand-in for the model."""

import asyncio

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import Observer, RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.graph.plan import compile_graph
from agentcanvas_flows.workspace import Workspace
from tests.reference_data import reference

STAND_IN = """
from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

class Score(BaseCanvasNode):
    node_type = "stand_in__score_tokens"
    input_ports = [PortDef("image", "IMAGE"), PortDef("prompt", "TEXT"), PortDef("tokens", "ANY")]
    output_ports = [PortDef("probs", "ANY")]

    async def forward(self, inputs, ctx):
        ranks = range(1, len(inputs["tokens"]) + 1)
        return {"probs": [rank / sum(ranks) for rank in ranks]}

class StandIn(BaseNodeSet):
    name = "stand_in"

    def get_tools(self):
        return [Score()]
"""


class Poses(Observer):
    """Notes where the camera was at each step."""

    def __init__(self):
        self.cameras = []

    def node_finish(self, firing):
        if firing.node.type.startswith("env_hmeqa__observe"):
            self.cameras.append(np.asarray(firing.outputs["cam_pose_matrix"])[:3, 3])


def play(folder, graph, episodes, model="vlm_hf", overrides=None, watcher=None):
    """The outcomes of these demo episodes, one after another on the same loaded nodesets."""
    (folder / "nodesets").mkdir()
    (folder / "nodesets" / "stand_in.py").write_text(STAND_IN)
    opened = Workspace(folder).open(graph, overrides, {model: "stand_in"})
    plan, toolbox = compile_graph(opened.graph, opened.catalog), Toolbox(opened.catalog)

    async def run():
        await toolbox.prepare(plan)
        panel, outcomes = toolbox.nodesets["env_hmeqa"].panel, []
        for n, index in enumerate(episodes):
            await panel.on_field_change("split", "demo")
            await panel.on_field_change("episode_index", index)
            await panel.on_action("play", {})
            settings = RunSettings(episode_seed=index, episode_dir=folder / str(n), scored=True)
            outcomes.append(
                await GraphExecutor(plan, toolbox, settings, [watcher or Observer()]).run()
            )
        await toolbox.close()
        return outcomes

    outcomes = asyncio.run(run())
    for outcome in outcomes:
        assert (outcome.failures, outcome.steps, outcome.outputs["pred_letter"]) == ([], 10, "D")
    return outcomes


def test_an_episode_is_animated_and_owes_nothing_to_the_one_before(tmp_path):
    outcome = play(tmp_path, "explore_eqa_demo", [0, 1, 0])[0]
    assert set(outcome.outputs) == {"answer", "pred_letter", "success", "metrics"}
    first, other, again = (tmp_path / str(n) / "animation.gif" for n in range(3))
    assert first.read_bytes() == again.read_bytes() != other.read_bytes()
    with Image.open(again) as gif:
        assert gif.n_frames == 10


def test_the_papers_settings_run_and_the_original_behavior_walks_elsewhere(tmp_path):
    paths = []
    for original in (False, True):
        (folder := tmp_path / str(original)).mkdir()
        watcher = Poses()
        overrides = {"*.original_behavior": original}
        (outcome,) = play(folder, "explore_eqa_hmeqa", [0], overrides=overrides, watcher=watcher)
        assert outcome.firings["record_scores"] == 10
        paths.append(watcher.cameras)
    # From one start, the original's camera swings ahead on its mast, and then it goes its own way.
    usual, original = np.array(paths)[:, :, :2]
    assert np.linalg.norm(original[0] - usual[0]) == pytest.approx(0.75, abs=0.01)
    assert np.linalg.norm(original - usual, axis=1).max() > 1


def test_the_graph_saved_by_agentcanvas_runs_unedited(tmp_path):
    saved = reference("data/saved-graphs/graphs/eqa/verified/explore_eqa_hmeqa.json")
    (outcome,) = play(tmp_path, saved, [0], model="vlm_prismatic")
    assert "success" in outcome.metrics
