"""Agents as researchers write them: with reset and close, parsers, neighbours and tensors."""

import asyncio
import json
import sys
from functools import partial

import numpy as np
import psutil
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.cli.options import parse
from agentcanvas_flows.nodes import ActionRejectedError, plain_action
from agentcanvas_flows.nodes.signatures import arguments_for, settings_of
from tests.evaluation.project import values, without_last_episode
from tests.llm.model_server import KEY, model_server

RAIL = """
    import gymnasium as gym

    class Rail(gym.Env):
        action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(9)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.left = 2 + seed % 3
            return self.left, {}

        def step(self, action):
            self.left -= int(action)
            done = self.left == 0
            return self.left, float(done), done, False, {"is_success": done}

    gym.register("Rail-v0", entry_point=Rail, max_episode_steps=5)
"""
PLANNER = """
    class Agent:
        @classmethod
        def load(cls):
            cls.queue = []

        def reset(self):
            self.queue.clear()

        def act(self, obs):
            if not self.queue:
                self.queue += [1] * obs["observation"] + [0] * (8 - obs["observation"])
            return self.queue.pop(0)

        def close(self):
            with open("closed", "a") as file:
                file.write("closed\\n")
            raise OSError("the arm is stuck")
"""
PARSING = """
    import argparse, sys
    from gains import GAIN

    parser = argparse.ArgumentParser()
    parser.add_argument("--env-name", default="mine")
    assert parser.parse_args().env_name == "mine" and sys.argv == [__file__]

    def act(obs):
        import late
        assert parser.parse_args().env_name == "mine" and sys.argv == [__file__]
        return GAIN + late.GAIN
"""


def balance(obs):
    _, speed, angle, spin = obs["observation"]
    return int(angle + 0.5 * spin + 0.05 * speed > 0)


def run(project, agent, env="echo", **options):
    return project.bench.run(agent, env=env, **options)


def test_reset_precedes_each_episode_and_close_ends_the_lane(project):
    project.write("rail.py", RAIL)
    project.write("agent.py", PLANNER)
    summary = project.bench.evaluate("agent.py:Agent", env="gym:rail:Rail-v0", episode_count=6)
    assert (summary.status, summary.metrics["success"].mean) == ("completed", 1)
    assert [episode.step_count for episode in summary.episodes] == [2, 3, 4, 2, 3, 4]
    assert (project.folder / "closed").read_text() == "closed\n"
    assert any("Agent.close() failed: OSError: the arm is stuck" in w for w in summary.warnings)


def test_reset_gets_what_it_names_and_may_be_async(project):
    calls = []

    class Policy:
        async def reset(self, observation, ctx, episode_id, gain, seed=None, hard=True):
            calls.append((observation["number"], episode_id, gain, seed == ctx.episode_seed, hard))

        def act(self, obs, gain=1):
            return gain

        async def close(self):
            calls.append("closed")

    policy = Policy()
    for agent in (Policy, policy, policy.act, partial(policy.act)):
        result = run(project, agent, episode_index=2, overrides={"agent.gain": 7})
        assert (result.metrics, result.warnings) == ({"value": 7}, [])
    assert calls == [(2, "2", 7, True, True), "closed"] * 4


def test_a_function_has_its_reset_and_close_in_its_file(project):
    source = """
        seen = []

        def reset(episode_id):
            seen[:] = [int(episode_id) + 40]

        def close(%s):
            raise OSError("closed")

        def act(obs):
            return seen[0]
    """
    project.write("agent.py", source % "")
    project.write("other.py", source % "a, b")
    result = run(project, "agent.py:act", episode_index=2)
    assert result.metrics == {"value": 42} and "OSError: closed" in result.warnings[0]
    assert run(project, "other.py:act").warnings == []


def test_a_text_setting_is_not_respelt_as_a_number(project):
    def act(obs, version="1.0", gain=1.0):
        return len(version) * gain

    def play(*texts):
        return run(project, act, **parse({"overrides": list(texts)})).metrics["value"]

    assert play("agent.version=1.25", "agent.gain=0.50") == play('agent.version="1.10"') / 2 == 2
    with pytest.raises(InputError, match=r"would become 1\.1\."):
        play("agent.version=1.10")


def test_a_failure_in_reset_fails_the_episode_and_one_in_close_does_not(project):
    def agent(**methods):
        return type("Policy", (), {"act": lambda self, obs: 1, **methods})

    result = run(project, agent(reset=lambda self: 1 / 0))
    assert result.status == "error" and "Policy.reset() failed: ZeroDivision" in result.errors[0]
    result = run(project, agent(close=lambda self: sys.exit(3)))
    assert result.status == "done" and "Policy.close() failed" in result.warnings[0]
    for method in ("reset", "close"):
        with pytest.raises(InputError, match=f"'task' of Policy.{method}"):
            run(project, agent(**{method: lambda self, task: None}))


def test_a_torch_module_plays_in_eval_mode_and_keeps_no_memory(project):
    torch = pytest.importorskip("torch")

    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.act, self.dropout = torch.nn.ReLU(), torch.nn.Dropout(1.0)
            self.register_buffer("count", torch.zeros(1))

        def forward(self, obs, gain=1):
            self.count += gain
            return self.dropout(self.act(self.count)).long()

    policy = Policy()
    for agent in (Policy, policy, policy):
        assert run(project, agent, overrides={"agent.gain": 3}).metrics == {"value": 3}
    assert policy.training

    class Balancing(torch.nn.Module):
        def forward(self, obs):
            return balance(obs)

    assert run(project, Balancing, "gym:CartPole-v1").metrics["return"] == 500
    with pytest.raises(InputError, match="needs a method act"):
        run(project, torch.nn.Module)


def test_a_plain_function_may_run_an_event_loop(project):
    async def ask(obs):
        await asyncio.sleep(0)
        return balance(obs)

    def own_loop(obs):
        return asyncio.run(ask(obs))

    def current_loop(obs):
        return asyncio.get_event_loop().run_until_complete(ask(obs))

    for agent in (own_loop, current_loop):
        assert run(project, agent, "gym:CartPole-v1").metrics["return"] == 500


def test_model_calls_inside_asyncio_run_are_recorded_cached_and_capped(project, monkeypatch):
    monkeypatch.setenv("CUSTOM_API_KEY", KEY)
    project.write(
        "agent.py",
        """
        import asyncio
        from agentcanvas_flows.nodes import get_llm_config, llm_complete

        async def ask(ctx):
            said = [{"role": "user", "content": f"Seed {ctx.episode_seed}"}]
            return await llm_complete(get_llm_config("mine"), said)

        def act(obs, ctx):
            return int(asyncio.run(ask(ctx)))
        """,
    )
    with model_server() as server:
        server.text = "7"
        address = f"http://127.0.0.1:{server.server_port}/v1"
        profile = {"provider": "custom", "model": "m", "base_url": address}
        project.write("workspace/profiles.json", json.dumps({"profiles": {"mine": profile}}))
        first = project.play(episode_count=2, model_cache="all")
        assert values(first) == [7, 7] and not first.warnings
        assert (first.usage["prompt_tokens"], first.usage["completion_tokens"]) == (14, 6)
        capped = project.play(model_cache="all", max_tokens=5)
        assert (capped.status, capped.completed, len(server.requests)) == ("incomplete", 3, 3)


def test_a_loops_connections_are_closed_with_it():
    from agentcanvas_flows.llm.clients import client_for
    from agentcanvas_flows.llm.profiles import LLMConfig

    async def make():
        return client_for(LLMConfig(provider="openai", model="m", api_key=KEY))

    assert asyncio.run(make()).client.is_closed()


def test_argv_and_imports_are_a_scripts_under_run_eval_and_rerun(project):
    project.write("policies/__init__.py", "")
    project.write("policies/gains.py", "GAIN = 30")
    project.write("policies/late.py", "GAIN = 4")
    project.write("policies/agent.py", PARSING)
    result = project.bench.json("run", "policies/agent.py:act", "--env", "echo")
    assert result["metrics"] == {"value": 34}
    summary = project.play("policies/agent.py:act", episode_count=1)
    project.write("policies/late.py", "GAIN = 5")
    assert values(summary) == values(project.rerun(summary.run_dir)) == [34]


def test_each_agent_gets_its_own_neighbours_before_a_librarys_module(project):
    for gain in (1, 2):
        project.write(f"v{gain}/tuning.py", f"GAIN = {gain}")
        project.write(f"v{gain}/psutil.py", f"GAIN = {10 * gain}")
        source = "import psutil, tuning\nact = lambda obs: tuning.GAIN + psutil.GAIN"
        project.write(f"v{gain}/agent.py", source)
    scores = [run(project, f"v{gain}/agent.py:act").metrics["value"] for gain in (1, 2, 1)]
    assert scores == [11, 22, 11] and sys.modules["psutil"] is psutil


def test_a_resume_is_refused_when_a_settings_file_was_overwritten(project):
    project.write("training/latest.json", "5")
    project.write("agent.py", "act = lambda obs, path='': int(open(path).read())")
    first = project.play(episode_count=2, overrides={"agent.path": "training/latest.json"})
    project.write("training/latest.json", "6")
    with pytest.raises(InputError, match=r"this changed: training/latest\.json"):
        project.resume(without_last_episode(first))


def test_a_node_imports_its_neighbours_and_a_failed_import_is_shown(project):
    node = "from agentcanvas_flows import node\n{}\n@node\ndef {}() -> int:\n    {}\n"
    late = "import _late; return _early.GAIN + _late.GAIN"
    project.write("workspace/nodes/good.py", node.format("import _early", "total", late))
    project.write("workspace/nodes/_early.py", "GAIN = 1")
    project.write("workspace/nodes/_late.py", "GAIN = 2")
    project.write("workspace/nodes/clip.py", node.format("import clip", "embed", "return 0"))
    graph = acf.Graph(nodes=[], edges=[])
    graph.use_workspace(project.bench.workspace)
    graph.connect(graph.add("a", "total").out("value"), graph.graph_out("sum"))
    assert project.bench.run(graph).outputs == {"sum": 3}
    cause = r"did not load\. .*clip\.py failed to import: .*No module named 'clip'"
    with pytest.raises(InputError, match=cause):
        graph.add("b", "embed").out("value")
    project.bench.write("graphs/g.json", {"nodes": [{"id": "a", "type": "embed"}], "edges": []})
    with pytest.raises(InputError, match=cause):
        project.bench.run("g")


def test_a_tuple_is_set_as_python_writes_it(project):
    def act(obs, ctx, route=(2, 2, 1, 1, 1, 2)):
        return route[ctx.step]

    options = {"env_args": {"is_slippery": False}, "overrides": {"agent.route": "(1,1,2,1,2,2)"}}
    result = run(project, act, "gym:FrozenLake-v1", **options)
    assert (result.metrics["return"], result.steps) == (1, 6)


def given(default, value):
    def act(key=default): ...

    (setting,) = settings_of(act)
    return arguments_for(act, {"key": setting.read({"key": value})}, None)["key"]


@pytest.mark.parametrize(
    ("default", "value", "expected"),
    [
        ((1, 2), "3,4,5", (3, 4, 5)),
        ((0.5,), [1], (1.0,)),
        (["a"], "['b', 'c']", ["b", "c"]),
        (((0, 0),), "((1, 2), (3, 4))", ((1, 2), (3, 4))),
        ({"size": (1, 1)}, "{'size': (2, 3), 'on': True}", {"size": (2, 3), "on": True}),
        (None, "(1, 2)", [1, 2]),
        (None, "(a remark)", "(a remark)"),
        (0.5, 1, 1.0),
        (3, 1e3, 1000),
    ],
)
def test_a_setting_is_read_as_its_defaults_type(default, value, expected):
    assert repr(given(default, value)) == repr(expected)


@pytest.mark.parametrize(
    ("default", "value"),
    [((1,), "left"), ((1,), 5), ((1,), "(1, 2"), ((1,), ["a"]), (["a"], "'b'"), ({}, [1])],
)
def test_a_setting_of_another_type_is_refused(default, value):
    with pytest.raises(InputError, match=r"config 'key' is .*like its default"):
        given(default, value)


def test_gymnasium_takes_arrays_tensors_and_habitats_dict(project):
    torch = pytest.importorskip("torch")
    for form in (np.atleast_1d, lambda a: {"action": torch.tensor([[a]]), "action_args": None}):
        result = run(project, lambda obs, form=form: form(balance(obs)), "gym:CartPole-v1")
        assert result.metrics["return"] == 500
    gains = torch.nn.Parameter(torch.tensor([[0.0, -2.0, -1.0]]))
    for kind, error in ((torch.float32, 1e-4), (torch.bfloat16, 1e-2)):

        def act(obs, kind=kind):
            return (gains @ torch.as_tensor(obs["observation"])).to(kind)

        result = run(project, act, "gym:Pendulum-v1", step_budget=3)
        assert result.metrics["return"] == pytest.approx(-2.2757, abs=error)
    moving = {"action": 0, "action_args": {"angle": 1}}
    for wrong in (np.array([0, 1]), torch.tensor([0.7]), np.array([2]), moving):
        (error,) = run(project, lambda obs, wrong=wrong: wrong, "gym:CartPole-v1").errors
        assert "The action is" in error


def test_habitats_dict_stops_in_habitat(project):
    result = run(project, lambda obs: {"action": 0}, "env_habitat")
    assert (result.steps, result.metrics["stopped"]) == (1, 1)


def test_only_what_a_port_cannot_mean_otherwise_is_unwrapped():
    assert plain_action({"action": {"action": "stop", "action_args": {}}}, "ACTION") == "stop"
    assert plain_action(np.array(["STOP"]), "TEXT") == "STOP"
    assert plain_action({"action": 0}, "ANY") == {"action": 0}
    with pytest.raises(ActionRejectedError, match="take no action_args"):
        plain_action({"action": 1, "action_args": {"distance": 2}}, "ACTION")
