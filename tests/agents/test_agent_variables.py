"""An agent is scored with the values that its author sees, or the difference is told."""

import functools
import importlib
import subprocess
import sys
import textwrap

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from tests.agents.test_function_agents import bench  # noqa: F401

# ruff: noqa: F811
MINE = """
    import my_config

    MOVES, SIZES, CACHE, CALLS = 0, {"step": 1}, {}, 0

    def act(obs, ctx):
        global CALLS
        CALLS += 1
        CACHE[ctx.step] = True
        return int(ctx.step < (MOVES + my_config.MORE) * SIZES["step"])

    class Agent:
        model = None

        def act(self, obs):
            return int(self.model is not None)
"""


@pytest.fixture
def mine(bench, tmp_path, monkeypatch):
    (tmp_path / "my_agent.py").write_text(textwrap.dedent(MINE))
    (tmp_path / "my_config.py").write_text("MORE = 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("my_agent")
    for name in ("my_agent", "my_config"):
        sys.modules.pop(name, None)


def graph_of(bench, agent):
    return acf.agent_graph(agent, "corridor", workspace=bench.workspace)


@pytest.mark.parametrize(
    ("change", "agent", "cause"),
    [
        ("mine.MOVES = 2", "mine.act", "my_agent.MOVES is 2 here, but 0 in"),
        ("mine.my_config.MORE = 2", "mine.act", "my_config.MORE is 2 here"),
        ("mine.SIZES['step'] = 2", "mine.act", "my_agent.SIZES is"),
        ("mine.Agent.model = object()", "mine.Agent", "my_agent.Agent.model is <object"),
        ("mine.MOVES = 2", "lambda obs, ctx: mine.act(obs, ctx)", "my_agent.MOVES is 2"),
    ],
)
def test_a_value_that_workers_would_not_get_is_refused(bench, mine, change, agent, cause):
    exec(change, {"mine": mine})
    with pytest.raises(InputError, match=cause):
        bench.evaluate(eval(agent, {"mine": mine}), env="corridor")


def test_what_the_agent_itself_changes_is_no_constant_and_run_takes_any_value(bench, mine):
    assert bench.run(mine.act, env="corridor").steps == 1
    assert mine.CALLS and mine.CACHE and graph_of(bench, mine.act)
    mine.MOVES = 2
    assert bench.run(mine.act, env="corridor").steps == 3


def test_an_edit_to_a_module_beside_the_agent_takes_effect(bench, mine, tmp_path):
    assert bench.run("my_agent.py:act", env="corridor").steps == 1
    (tmp_path / "my_config.py").write_text("MORE = 1 + 1\n")
    assert bench.run("my_agent.py:act", env="corridor").steps == 3


def test_a_load_that_would_never_be_called_is_refused(bench):
    class Idle:
        def load(self):
            self.weights = 1

        def act(self, obs):
            return 0

    class Careful(Idle):
        def __init__(self):
            self.load()

    with pytest.raises(InputError, match="Put @classmethod"):
        graph_of(bench, Idle)
    assert graph_of(bench, Careful)
    with pytest.raises(InputError, match="Give the class itself"):
        graph_of(bench, functools.partial(Careful))


def test_a_saved_graph_says_that_a_default_has_changed(bench, tmp_path):
    bench.write("graphs/walker.json", graph_of(bench, "mine/walker.py:act"))
    file = tmp_path / "mine/walker.py"
    file.write_text(file.read_text().replace("patience=3", "patience=0"))
    (warning,) = bench.evaluate("walker", episode_count=1).warnings
    assert "patience=3, but the default in its code is now 0" in warning
    assert bench.run("walker", overrides={"agent.patience": 1}).warnings == []


def test_a_resume_notices_other_variables(bench):
    def walking(moves):
        return lambda obs, ctx: int(ctx.step < moves)

    run_id = bench.evaluate(walking(1), env="corridor", episode_count=1).run_id
    assert bench.evaluate(walking(1), resume=run_id).warnings == []
    with pytest.raises(InputError, match="this changed: graph"):
        bench.evaluate(walking(5), resume=run_id)


def test_a_scripts_class_gives_the_same_graph_in_every_process(bench, tmp_path):
    (tmp_path / "script.py").write_text(
        "import enum, agentcanvas_flows as acf\n"
        "class Move(enum.IntEnum):\n    STOP = 0\n"
        "class Agent:\n    def act(self, obs):\n        return Move.STOP\n"
        "print(acf.agent_graph(Agent, 'corridor').to_dict())\n"
    )
    command = [sys.executable, "script.py"]
    assert subprocess.check_output(command) == subprocess.check_output(command)
