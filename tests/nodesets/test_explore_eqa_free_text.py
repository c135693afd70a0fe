"""ExploreEQA in free text, on the real engine and simulator, with a stand-in for the model."""

import asyncio

import numpy as np
import pytest

from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import Observer, RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.graph.plan import compile_graph
from agentcanvas_flows.nodes import AgentCanvasError
from agentcanvas_flows.workspace import Workspace
from tests.nodesets.explore_eqa_rig import Episode
from tests.nodesets.test_explore_eqa_graphs import STAND_IN

CONFIDENCES = [0.1, 0.7, 0.2, 0.9, 0.3, 0.1, 0.8, 0.1, 0.1, 0.1]
MODEL = STAND_IN.replace("[Score()]", "[Relevance(), Generate()]") + (
    f"""
class Relevance(Score):
    async def forward(self, inputs, ctx):
        if "confident" not in inputs["prompt"]:
            return await super().forward(inputs, ctx)
        return {{"probs": [(yes := {CONFIDENCES}[ctx.step]), 1 - yes]}}

class Generate(BaseCanvasNode):
    node_type = "stand_in__generate"
    input_ports = [PortDef("images", "ANY"), PortDef("prompt", "TEXT")]
    output_ports = [PortDef("text", "TEXT")]

    async def forward(self, inputs, ctx):
        return {{"text": "It is " + inputs["prompt"]}}
"""
)


class Frames(Observer):
    def __init__(self):
        self.seen, self.chosen = [], []

    def node_finish(self, firing):
        if firing.node.type.endswith("observe_egocentric"):
            self.seen.append(firing.outputs["rgb"])
        self.chosen += firing.outputs.get("images", [])


@pytest.mark.parametrize(("threshold", "moves", "best"), [(1, 10, [3, 6, 1]), (0.85, 3, [3, 1, 2])])
def test_the_answer_comes_from_the_most_confident_views(tmp_path, threshold, moves, best):
    (tmp_path / "nodesets").mkdir()
    (tmp_path / "nodesets" / "stand_in.py").write_text(MODEL)
    settings = {"stop.threshold": threshold, "reset.img_width": 320, "reset.img_height": 240}
    opened = Workspace(tmp_path).open("explore_eqa_open", settings, {"vlm_hf": "stand_in"})
    plan, toolbox = compile_graph(opened.graph, opened.catalog), Toolbox(opened.catalog)
    frames = Frames()

    async def run():
        await toolbox.prepare(plan)
        await toolbox.nodesets["env_openeqa_active"].panel.on_field_change("split", "demo")
        outcome = await GraphExecutor(plan, toolbox, RunSettings(scored=True), [frames]).run()
        await toolbox.close()
        return outcome

    outcome = asyncio.run(run())
    assert outcome.failures == []
    assert outcome.outputs["answer"] == "It is What color is the sofa? Answer briefly."
    assert (outcome.metrics["steps_taken"], outcome.metrics["answered"]) == (moves, 1)
    assert outcome.metrics["path_length"] > 1
    assert np.array_equal(frames.chosen, [frames.seen[step] for step in best])


def test_no_answer_is_made_from_black_frames():
    episode, black = Episode(), np.zeros((4, 4, 3), np.uint8)
    assert episode.fire("ask_relevance", rgb=black, question="Where?")["tokens_rel"] == []
    assert episode.fire("keep_view", rgb=black, rel_probs=[]) == {"confidence": 0}
    with pytest.raises(AgentCanvasError, match="every frame was black"):
        episode.fire("ask_from_views", question="Where?")
