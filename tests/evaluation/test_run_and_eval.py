"""`run` and `eval` play an episode alike, and announce the same doubts."""

import asyncio

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.job import plan_job
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.nodes.seeding import derive_seed
from tests.evaluation.quiz_bench import set_up_quiz

# Its panel draws a number, and names no episode.
DICE = """
    import random

    from agentcanvas_flows.nodes import BaseCanvasNode, BaseEnvPanel, BaseNodeSet, PortDef

    drawn = []

    class Panel(BaseEnvPanel):
        name = "dice"

        async def on_load(self):
            return {"episode_count": 2}

        async def on_field_change(self, name, value):
            return {}

        async def on_action(self, name, params):
            drawn.append(random.random())
            return {"ok": True}

    class Throw(BaseCanvasNode):
        node_type = "dice__throw"
        output_ports = [PortDef("metrics", "METRICS")]

        async def forward(self, inputs, ctx):
            return {"metrics": {"drawn": drawn[-1], "seed": ctx.episode_seed}}

    class Dice(BaseNodeSet):
        name = "dice"
        env_panel = Panel

        def get_tools(self):
            return [Throw()]

        async def get_eval_metadata(self):
            return {"splits": ["plain", "listed"], "episode_counts": {"plain": 2}}

        async def list_episodes(self, split):
            return [{"episode_id": "a"}, {"episode_id": "b"}] if split == "listed" else None
"""


@pytest.mark.parametrize(("split", "seeded_by"), [("plain", "#1"), ("listed", "b")])
def test_run_seeds_an_episode_as_eval_does(bench, split, seeded_by):
    graph = acf.Graph(name="dice")
    graph.add("throw", "dice__throw")
    graph.add("out", "graphOut", portName="metrics")
    graph.connect("throw.metrics", "out.value")
    bench.write("graphs/dice.json", graph)
    bench.write("nodesets/dice.py", DICE)
    (scored,) = bench.evaluate("dice", split=split, episode_indices=[1], seed=5).episodes
    assert scored.metrics["seed"] == derive_seed(5, seeded_by)
    assert bench.run("dice", split=split, episode_index=1, seed=5).metrics == scored.metrics


def test_eval_announces_a_broken_file_that_may_override_a_built_in(bench):
    set_up_quiz(bench)
    override = bench.write("nodes/my_graph_out.py", "import absent_library")
    bench.write("nodesets/unrelated.py", "import absent_library")
    request = EvalRequest.build(graph_name="quiz", workspace=bench.workspace, out=bench.out)
    (notice,) = asyncio.run(plan_job(request)).spec.notices
    assert notice.startswith(f"{override} failed to import") and "absent_library" in notice
