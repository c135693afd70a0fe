"""Chunks of actions, and the warning of constant or saturated ones, in an env that counts."""

import asyncio
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.engine.action_sanity import CONSTANT, NOT_FINITE, SATURATED, suspicion
from agentcanvas_flows.engine.chunks import is_stateless
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.hosting.codec import Codec
from agentcanvas_flows.nodes import ActionRejectedError, ActionSpec, Chunk
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import graph, loop, out
from tests.evaluation.project import project  # noqa: F401

ENV = """
    import numpy as np
    from agentcanvas_flows.nodes import *

    class Rail(Env):
        name = "rail"
        step_budget = 20
        observation_ports = [PortDef("x", "ANY")]
        action_port = PortDef("action", "ANY")
        action_spec = ActionSpec(shape=(2,), low=[-1, -1], high=[1, 1])

        def episodes(self, split):
            return [Episode(str(n), "", "", {"steps": n}) for n in (12, 30)]

        def begin(self, episode, seed):
            self.last, self.x, self.steps, self.looks = episode.content["steps"], 0.0, 0, 0

        def observe(self):
            self.looks += 1
            return {"x": self.x}

        def step(self, action):
            self.steps += 1
            self.x = self.x / 2 + float(action[0])
            return 0, self.steps == self.last, False, {}

        def score(self):
            return {"x": self.x, "steps": self.steps, "looks": self.looks}
"""
POLICY = """
    import numpy as np
    from agentcanvas_flows.nodes import Chunk, node

    def plan(x):
        return np.sin(x + np.arange(16.0).reshape(8, 2))

    def act(obs):
        return Chunk(plan(obs["x"]))

    def queued(obs, ctx, count=5):
        ctx.left = ctx.left or list(plan(obs["x"])[:count])
        return ctx.left.pop(0)

    def still(obs):
        return Chunk(np.zeros((4, 2)))

    def still_once(obs):
        return np.zeros(2) if obs["episode_id"] == "12" else plan(obs["x"])[1]

    @node
    def policy(x) -> Chunk:
        return Chunk(plan(x))

    @node
    def counting(x) -> Chunk:
        return Chunk(range(10 * x, 10 * x + 4))

    @node
    def listing(x, ctx):
        ctx.seen = [*(ctx.seen or ()), x]
        return ctx.seen

    @node
    def same(x):
        return x

    SEEN = []

    @node
    def hoarding(x):
        SEEN.append(x)
        return x

    def smoothed(x):
        SEEN.append(x)
        return x

    @node
    def delegating(x):
        return smoothed(x)

    @node
    def remembering(x, ctx):
        return x
"""


@pytest.fixture
def rail(project):  # noqa: F811
    project.write("workspace/nodesets/rail.py", ENV)
    project.write("workspace/nodes/policies.py", POLICY)
    return project


def play(rail, name, **options):
    return rail.bench.evaluate(f"workspace/nodes/policies.py:{name}", env="rail", **options)


def scores(summary):
    return [(e.step_count, e.metrics["steps"], e.metrics["x"]) for e in summary.episodes]


def expected(steps, count):
    x = 0.0
    for step in range(steps):
        actions = np.sin(x + np.arange(0.0, 16, 2)) if step % count == 0 else actions[1:]  # noqa: F821
        x = x / 2 + actions[0]
    return pytest.approx(x)


FIVE = {"agent.actions_per_query": 5}


def test_a_chunk_scores_as_a_queue_does_and_looks_once_a_query(rail):
    chunked, queued = play(rail, "act", overrides=FIVE), play(rail, "queued", overrides=FIVE)
    assert scores(chunked) == scores(queued) == [(n, n, expected(n, 5)) for n in (12, 20)]
    assert [e.metrics["looks"] for e in chunked.episodes] == [3, 4]
    assert (chunked.actions_per_query, chunked.warnings) == (5, [])
    assert queued.actions_per_query is None
    assert "did nothing, since it gave no Chunk" in queued.warnings[0]


@pytest.mark.parametrize(
    ("default", "overrides", "count"), [(None, {}, 8), (3, {}, 3), (3, FIVE, 5)]
)
def test_the_setting_wins_over_the_envs_default(rail, default, overrides, count):
    declared = ENV.replace("step_budget = 20", f"actions_per_query = {default}")
    rail.write("workspace/nodesets/rail.py", declared)
    result = rail.bench.run("workspace/nodes/policies.py:act", env="rail", overrides=overrides)
    assert (result.actions_per_query, result.metrics["x"]) == (count, expected(12, count))


@pytest.mark.parametrize("value", [0, -1, 2.5, "many", True])
def test_a_limit_that_is_no_count_is_refused_before_the_run(rail, value):
    with pytest.raises(acf.GraphError, match="use a whole number from 1 on"):
        play(rail, "act", overrides={"agent.actions_per_query": value})


def wired(between, wires, policy="policy"):
    nodes = {
        "reset": "rail__reset",
        "observe": "rail__observe",
        "step": "rail__step",
        "evaluate": "rail__evaluate",
        "metrics": out("metrics"),
    }
    built = graph(nodes | loop("l"), "", eval_graph=True)
    built.add("agent", policy, actions_per_query=5)
    built.add("between", between)
    common = """
        agent.value > step.action, step.terminated > l_out.stop, between.value > agent.x,
        l_out.final_stop > evaluate.trigger, evaluate.metrics > metrics.value"""
    if "first" in wires:
        built.add("first", "rail__observe")
    for wire in f"{common},{wires}".split(","):
        built.connect(*map(str.strip, wire.split(">")))
    return built


LOOKING_FIRST = """reset.episode_id > l_in.init_x, l_in.step > observe.trigger,
    observe.x > between.x, step.reward > l_out.x"""
CARRYING = """reset.episode_id > first.trigger, first.x > l_in.init_x, l_in.init_x > between.x,
    l_in.iterout_x > between.x, step.reward > observe.trigger, observe.x > l_out.x"""


@pytest.mark.parametrize(
    ("between", "wires", "looks"),
    [
        ("same", LOOKING_FIRST, 3),
        ("remembering", LOOKING_FIRST, 12),
        ("hoarding", LOOKING_FIRST, 12),
        ("delegating", LOOKING_FIRST, 12),
        ("same", CARRYING, 3),
    ],
)
def test_a_graph_renders_only_what_somebody_looks_at(rail, between, wires, looks):
    result = rail.bench.run(wired(between, wires))
    assert result.metrics == {"x": expected(12, 5), "steps": 12, "looks": looks}


OUTSIDE = """
import functools, math, types
import numpy as np
from math import sin
FRAMES, SIZE, own = [], (2, 2), types.ModuleType("own")
push, PAIR, own.frames = FRAMES.append, ([], []), []
class Stack: frames = []
def keep(x): FRAMES[:] = [x]
def half(x): return x / 2 if x < 9 else half(x / 2)
"""


@pytest.mark.parametrize(
    ("source", "has_memory"),
    [
        ("def f(x): return np.resize(half(x), SIZE) * math.pi + sin(x)", False),
        ("def f(x, size=(2, 2)):\n n = 2\n return [each * n for each in x]", False),
        ("def f(x):\n import numpy\n return numpy.flip(x)", False),
        ("def f(x): return keep(x)", True),
        ("def f(x): return push(x)", True),
        ("def f(x): return Stack.frames", True),
        ("def f(x): return own.frames", True),
        ("def f(x): return PAIR", True),
        ("def f(x): return x + np.random.normal()", True),
        ("def f(x): return [keep(each) for each in x]", True),
        ("def f(x, seen=[]): seen += [x]", True),
        ("def f(x): f.last = x", True),
        ("def f(x, history): history.append(x)", True),
        ("def f(x):\n import own_stack\n return own_stack.push(x)", True),
        ("box = functools.cache(lambda: [])\ndef f(x): return box()", True),
    ],
)
def test_memory_is_found_wherever_a_function_keeps_it(source, has_memory):
    names = {"__name__": "own"}
    exec(OUTSIDE + source, names)
    assert is_stateless(names["f"]) is not has_memory


def test_runs_that_depart_from_the_envs_actions_per_query_are_not_compared(rail):
    def run(**options):
        return play(rail, "act", episode_count=1, **options)

    whole, five = run(), run(overrides=FIVE)
    changes = {each.name: (each.a, each.b) for each in acf.compare(whole, five).changes}
    assert changes["actions per query"] == (8, 5)

    declared = ENV.replace("step_budget = 20", "actions_per_query = 5")
    rail.write("workspace/nodesets/rail.py", declared)
    usual, three = run(), run(overrides={"agent.actions_per_query": 3})
    assert usual.conventions == run(overrides=FIVE).conventions == {"actions_per_query": 5}
    with pytest.raises(acf.InputError, match="actions_per_query is 5 in A and 3 in B"):
        acf.compare(usual, three)


def test_a_recording_has_every_step_with_its_observation(rail):
    summary = play(rail, "act", overrides=FIVE, record=True, episode_indices=[0])
    assert scores(summary) == [(12, 12, expected(12, 5))]
    assert summary.episodes[0].metrics["looks"] == 12


def test_a_checkpoint_keeps_the_rest_of_a_chunk(rail):
    built = graph({"seed": "rail__reset", **loop("l", 6), "all": out("all")}, "")
    built.add("agent", "counting")
    built.add("list", "listing")
    wires = """seed.episode_id > l_in.init_x, l_in.step > agent.x, agent.value > list.x,
        list.value > l_out.x, l_out.final_x > all.value"""
    for wire in wires.split(","):
        built.connect(*map(str.strip, wire.split(">")))
    workspace = Workspace(rail.bench.workspace)
    plan = workspace.compile(workspace.open(built))

    async def twice():
        toolbox = Toolbox(workspace.catalog)
        try:
            await toolbox.prepare(plan)
            executor = GraphExecutor(plan, toolbox, RunSettings(interactive=True))
            first = await executor.run()
            executor.restore(1)
            return first.outputs, (await executor.run()).outputs
        finally:
            await toolbox.close()

    assert asyncio.run(twice()) == ({"all": [0, 1, 2, 3, 40, 41]},) * 2


HOSTED = """
    import numpy as np
    from agentcanvas_flows.nodes import BaseNodeSet, Chunk, node

    @node(node_type="arm__policy")
    def policy(x):
        return Chunk(np.sin(x + np.arange(16.0).reshape(8, 2)))

    class Arm(BaseNodeSet):
        name = "arm"

        def get_tools(self):
            return [policy]
"""


@pytest.mark.parametrize("python", [sys.executable, f"{sys.prefix}/py38/bin/python"])
def test_the_policy_and_the_env_may_be_in_hosts(rail, python):
    if not Path(python).exists():
        pytest.skip("no Python 3.8 environment: run `make python38`")
    rail.write("workspace/nodesets/arm.py", f"{HOSTED}\n    Arm.server_python = {python!r}")
    rail.write("workspace/nodesets/rail.py", f"{ENV}\n    Rail.server_python = {python!r}")
    built = wired("same", LOOKING_FIRST, "arm__policy")
    summary = rail.bench.evaluate(
        built, hosted=["arm", "rail"], overrides={"agent.actions_per_query": 4}
    )
    assert scores(summary) == [(n, n, expected(n, 4)) for n in (12, 20)]
    assert [e.metrics["looks"] for e in summary.episodes] == [3, 5]


def test_a_chunk_crosses_to_another_process():
    chunk = Codec().decode(*Codec().encode({"action": Chunk(np.eye(2))}))["action"]
    assert type(chunk) is Chunk
    assert np.array(chunk.actions).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("actions", [[], np.zeros((0, 7)), "left", {"a": 1}, 3, None, [None]])
def test_what_is_no_list_of_actions_is_refused(actions):
    with pytest.raises(ActionRejectedError, match="Chunk"):
        Chunk(actions)


def test_a_run_warns_once_if_most_of_its_episodes_are_suspect(rail):
    assert play(rail, "still").warnings == [f"{CONSTANT} (in 2 episodes)"]
    assert play(rail, "still_once").warnings == []


@pytest.mark.parametrize(
    ("axes", "said"),
    [
        ("wild wild wild wild wild wild sign", SATURATED),
        ("wild wild wild calm", SATURATED),
        ("sign sign", SATURATED),
        ("wild", SATURATED),
        ("still still still", CONSTANT),
        ("calm calm calm sign", None),
        ("sign calm sign", None),
        ("sign still still", None),
        ("sign", None),
    ],
)
def test_a_gripper_or_one_bang_bang_axis_is_not_suspect(axes, said):
    draw = np.random.default_rng(0).uniform
    make = {"calm": lambda x: x, "wild": lambda x: 99 * x, "sign": np.sign, "still": np.zeros_like}
    columns = [make[axis](draw(-1, 1, 50)) for axis in axes.split()]
    size = len(columns)
    spec = ActionSpec(shape=(size,), low=[-1] * size, high=[1] * size)
    assert suspicion(list(np.stack(columns, 1)), spec) == said


ARM = ActionSpec((), (7,), [-1] * 7, [1] * 7, [*["0.05 m"] * 3, *["0.5 rad"] * 3, ""])
CANNOT_TURN = ActionSpec((), (4,), [-1] * 4, [1] * 4, [*["0.01 m"] * 3, ""])


@pytest.mark.parametrize(
    ("spec", "metres", "radians", "said"),
    [
        (ARM, 0.04, 0.4, None),
        (ARM, 9, 99, SATURATED),
        (ARM, 0, 0, CONSTANT),
        (CANNOT_TURN, 9, 0, SATURATED),
        (CANNOT_TURN, 0.009, 99, None),
        (ActionSpec(shape=(4,)), 9, 9, None),
        (ActionSpec(shape=(4,)), 0, 0, CONSTANT),
    ],
)
def test_controls_are_held_against_the_arms_reach(spec, metres, radians, said):
    draws = np.random.default_rng(0).uniform(-1, 1, (50, 2, 3))
    controls = [{"pos": a * metres, "rot": list(b * radians), "gripper": 1} for a, b in draws]
    assert suspicion(controls, spec) == said


def test_noise_in_the_last_digits_json_and_nan_hide_nothing():
    draws = np.random.default_rng(0).uniform(-1, 1, (50, 7))
    assert suspicion(list(0.3 + draws / 1e6), ARM) == CONSTANT
    assert suspicion(list(draws / 1e4), ARM) is None
    assert (
        suspicion([json.dumps(five.tolist()) for five in 99 * draws.reshape(10, 5, 7)], ARM)
        == SATURATED
    )
    assert suspicion([draws[0], draws[1] * np.nan], ARM) == NOT_FINITE
    assert suspicion(["left", "[]", None] * 9, ARM) is None
