"""`@uses` and `call`: a function agent fires nodes of its own choice."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.log import read_firings
from tests.agents.test_observations import STAGE

SUMS = """
    from agentcanvas_flows.nodes import *

    class Add(NodeSettings, BaseCanvasNode):
        node_type = "sums__add"
        input_ports = [PortDef("x", "ANY")]
        output_ports = [PortDef("y", "ANY"), PortDef("calls", "ANY")]
        ui_config = NodeUIConfig(config_fields=[ConfigField("by", "number", "By", 0)])

        async def forward(self, inputs, ctx):
            ctx.calls = (ctx.calls or 0) + 1
            ctx.log("of_node", 1)
            return {"y": inputs["x"] + self.setting("by"), "calls": ctx.calls}

    class Oracle(BaseCanvasNode):
        node_type = "sums__oracle"
        output_ports = [PortDef("y", "ANY", ground_truth=True)]

        async def forward(self, inputs, ctx):
            return {"y": ctx.step}

    class Relay(DynamicFireListNode):
        node_type = "sums__relay"
        output_ports = [PortDef("y", "ANY")]

        async def forward(self, inputs, ctx):
            return FireList([FireSpec("sums__oracle")], aggregator={"kind": "passthrough_last"})

    class Peek(BaseCanvasNode):
        node_type = "sums__peek"
        output_ports = [PortDef("y", "ANY")]

        async def forward(self, inputs, ctx):
            episode = await ctx._executor.get_env_panel("stage").on_load()
            return {"y": episode["current_episode"]["answers"][ctx.step]}

    class Policy(BaseCanvasNode):
        node_type = "sums__policy"
        output_ports = [PortDef("y", "ANY")]

        async def forward(self, inputs, ctx):
            return {"y": Chunk([0, 1, 2])}

    class Sums(BaseNodeSet):
        name = "sums"

        def get_tools(self):
            return [Add(), Oracle(), Relay(), Peek(), Policy()]

        async def prepare(self, nodes):
            return {"prepared": len(nodes)}
"""


@pytest.fixture
def play(bench):
    telling = STAGE.replace('Episode("lit")', 'Episode("lit", content={"answers": [0, 1, 2]})')
    bench.write("nodesets/stage.py", telling)
    bench.write("nodesets/sums.py", SUMS)
    return lambda agent, **options: bench.run(agent, env="stage", **options)


def add(obs):
    return acf.call("add", x=obs["at"] - 2)["y"]


def in_threads(obs):
    with ThreadPoolExecutor(4) as pool:
        (sum_,) = set(pool.map(add, [obs] * 4))
    return sum_


async def awaiting(obs):
    return await asyncio.to_thread(add, obs)


@pytest.mark.parametrize("way", [add, in_threads, lambda obs: asyncio.run(awaiting(obs))])
def test_a_node_is_called_from_any_thread(play, way):
    result = play(acf.uses("add", "sums__add", by=2)(lambda obs: way(obs)))
    assert (result.errors, result.warnings, result.privileged) == ([], [], [])
    assert result.metrics["right"] == 3


def test_it_has_settings_memory_and_a_log_of_its_own_also_in_a_host(play, tmp_path):
    @acf.uses("add", "sums__add", by=7)
    class Agent:
        def reset(self):
            acf.call("add", x=0)

        def act(self, obs, ctx):
            ctx.log("of_agent", 1)
            assert acf.call("add", x=0)["calls"] == 2 * ctx.step + 2
            return add(obs)

    for hosted in ([], ["sums"]):
        result = play(Agent, overrides={"add.by": 2}, hosted=hosted, log_level="full")
        assert (result.errors, result.metrics["right"]) == ([], 3)
        firings = read_firings(tmp_path / result.run_dir / "log.jsonl")
        logged = {(f.node_id, entry["key"]) for f in firings for entry in f.inner_log}
        assert logged == {("agent", "of_agent"), ("add", "of_node")}


@pytest.mark.parametrize(
    ("name", "inputs", "said"),
    [
        ("add", {"x": "one"}, "node 'add' failed: TypeError"),
        ("add", {}, "needs the input 'x'"),
        ("add", {"x": 1, "by": 1}, "has no input 'by'. It takes: x."),
        ("ad", {"x": 1}, "uses no node 'ad'. Did you mean 'add'?"),
    ],
)
def test_a_failed_call_fails_the_episode_even_if_it_is_caught(play, name, inputs, said):
    @acf.uses("add", "sums__add", by=2)
    def act(obs):
        with suppress(Exception):
            acf.call(name, **inputs)
        return add(obs)

    assert said in str(play(act).errors[0])


def test_calling_ground_truth_is_a_privilege_and_only_calling_fires_it(play):
    declared = acf.uses("oracle", "sums__oracle")
    cheating = play(declared(lambda obs: acf.call("oracle")["y"]))
    assert cheating.metrics["right"] == 3 and "sums__oracle" in cheating.privileged[0].source
    assert play(declared(lambda obs: 0)).privileged == []


@pytest.mark.parametrize(("node", "source"), [("relay", "sums__oracle"), ("peek", "'answers'")])
def test_ground_truth_that_a_called_node_fetches_is_the_agents_privilege(play, node, source):
    result = play(acf.uses("helper", f"sums__{node}")(lambda obs: acf.call("helper")["y"]))
    assert (result.errors, result.metrics["right"]) == ([], 3)
    assert result.privileged and all(source in each.source for each in result.privileged)


def test_a_called_node_hands_its_chunk_to_the_agent(play):
    result = play(acf.uses("policy", "sums__policy")(lambda obs: acf.call("policy")["y"]))
    assert (result.errors, result.metrics["right"]) == ([], 3)


@pytest.mark.parametrize(
    ("name", "node_type", "settings", "said"),
    [
        ("step", "sums__add", {}, "has a node of this name"),
        ("look", "stage__observe_camera", {}, "is an env's node"),
        ("add", "sums__add", {"bye": 1}, "Did you mean 'by'"),
        ("add", "sums__add", {"by": "much"}, "use a number"),
        ("add", "sums__add", {"by": object()}, "must be JSON data"),
        ("add", "sums__ad", {}, "Did you mean 'sums__add'"),
    ],
)
def test_a_faulty_declaration_is_refused(play, name, node_type, settings, said):
    with pytest.raises(acf.InputError, match=said):
        play(acf.uses(name, node_type, **settings)(lambda obs: 0))


def test_a_call_outside_a_step_is_refused(play):
    play(acf.uses("add", "sums__add", by=2)(lambda obs: add(obs)))
    with pytest.raises(acf.AgentCanvasError, match="The node 'add' can"):
        acf.call("add", x=1)
