"""Function agents: what they are given, what becomes a setting, and what is refused."""

import functools
import json
import shutil
import subprocess
import sys
import textwrap
import threading

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from tests.editing.desk import Desk
from tests.harness import COMMAND
from tests.nodesets.vln import toy
from tests.reference_data import REPO

WALKER = """
    from doors import COLOURS

    def act(obs, patience=3):
        seen = next(name for name, rgb in COLOURS.items() if rgb == tuple(obs["rgb"][30, 32]))
        print("I see", seen)
        return int(seen not in obs["instruction"] and patience > 0)
"""
DOORS = 'COLOURS = {"red": (200, 60, 60), "green": (60, 160, 80), "blue": (60, 90, 200)}\n'


@pytest.fixture
def bench(bench, tmp_path, monkeypatch):
    shutil.copy(REPO / "workspace/nodesets/corridor.py", bench.workspace / "nodesets")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/walker.py").write_text(textwrap.dedent(WALKER))
    (tmp_path / "mine/doors.py").write_text(DOORS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    return bench


def test_an_agent_in_a_file_is_evaluated_recorded_and_resumed(bench, tmp_path, monkeypatch):
    summary = bench.evaluate("mine/walker.py:act", env="corridor", episode_count=4, worker_count=2)
    assert (summary.completed, summary.metrics["success"].mean) == (4, 1)
    assert (summary.graph_name, summary.privileged, summary.warnings) == ("walker.act", [], [])
    run = acf.open_run(summary.run_id, out=bench.out)
    assert (run.path / "sources/doors.py").read_text() == DOORS
    assert "I see" in (run.path / "sources/walker.py").read_text()
    first = next(firing for firing in run.log(0) if firing.node_id == "agent")
    assert first.inner_log == [{"key": "printed", "value": "I see green"}]

    shutil.rmtree(run.path / "episodes/ep0003")
    monkeypatch.chdir(bench.out)
    (tmp_path / "mine/doors.py").write_text(f"{DOORS}EDITED = True\n")
    with pytest.raises(InputError, match=r"this changed: mine/doors\.py"):
        bench.evaluate(resume=summary.run_id)
    (tmp_path / "mine/doors.py").write_text(DOORS)
    assert bench.evaluate(resume=summary.run_id).completed == 4


def test_a_class_is_made_for_each_episode_and_loaded_once_for_each_lane(bench, tmp_path):
    notes = tmp_path / "notes"

    class Counter:
        @classmethod
        def load(cls, weights="small"):
            with notes.open("a") as file:
                file.write(f"{weights}\n")
            cls.weights = weights
            return {"models": [{"id": weights}]}

        def __init__(self, ctx, moves: int = 1):
            self.left, self.seed = moves, ctx.episode_seed

        async def act(self, obs, ctx):
            assert (self.weights, self.seed) == ("large", ctx.episode_seed)
            self.left -= 1
            return int(self.left >= 0)

    overrides = {"agent.moves": 2, "agent.weights": "large"}
    summary = bench.evaluate(Counter, env="corridor", episode_count=3, overrides=overrides)
    assert [(e.status, e.step_count) for e in summary.episodes] == [("completed", 3)] * 3
    assert notes.read_text() == "large\n"
    state = json.loads((bench.out / "eval_runs" / summary.run_id / "state.json").read_text())
    assert state["loaded"] == {"node agent": {"models": [{"id": "large"}]}}

    assert bench.evaluate(Counter, resume=summary.run_id).completed == 3
    with pytest.raises(InputError, match="this changed: graph"):
        bench.evaluate(lambda obs, moves=1, weights="": 0, resume=summary.run_id)


def test_run_calls_the_function_itself(bench):
    seen, lock = [], threading.Lock()

    def act(observations, context, rate=0, name="a", on=False, sizes=(1, 2), how=len):
        with lock:
            seen.append((sorted(observations), context.step, rate, name, on, sizes, how))
        return 0

    settings = {"agent.rate": "0.5", "agent.name": 3, "agent.on": "True", "agent.sizes": [4]}
    assert bench.run(act, env="corridor", overrides=settings).status == "done"
    keys = ["episode_id", "instruction", "rgb", "scene_id"]
    assert seen == [(keys, 0, 0.5, "3", True, (4,), len)]
    with pytest.raises(InputError, match=r"cannot be sent to another process.*load\(\)"):
        bench.evaluate(act, env="corridor")


def test_a_partial_and_an_env_with_only_a_panel(bench):
    def act(obs, action=1):
        assert {"rgb", "depth", "pose", "instruction"} <= obs.keys()
        return action

    result = bench.run(functools.partial(act, action=0), env="my_env")
    assert (result.status, result.steps) == ("done", 1) and result.metrics


@pytest.fixture
def r2r(tmp_path):
    return {"env": "env_mp3d", "data": toy.write_toy_data(tmp_path / "data")}


def test_ground_truth_must_be_asked_for_and_marks_the_run(bench, r2r):
    def act(obs):
        return obs["oracle_viewpoint_id"]

    refused = bench.run(act, **r2r)
    assert 'It is ground truth. Put @acf.observes("oracle_viewpoint_id")' in refused.errors[0]
    assert not refused.privileged
    oracle = bench.run(acf.observes("oracle_viewpoint_id")(act), **r2r)
    assert oracle.metrics["sr"] == 1 and oracle.privileged[0].source == "oracle.viewpoint_id"


def test_an_agent_answers_a_question_through_ctx(bench):
    def act(obs, ctx):
        ctx.answer = obs.get("answer", "A")
        place = {"position_normal": obs["pose_normal"][:2].tolist(), "angle": 1.0}
        return None if ctx.step else place

    options = {"env": "env_hmeqa", "split": "demo", "episode_index": 1}
    options["overrides"] = {"reset.img_width": 16, "reset.img_height": 16}
    fair, told = bench.run(act, **options), bench.run(acf.observes("answer")(act), **options)
    assert (fair.status, fair.metrics["steps_taken"], fair.privileged) == ("done", 1, [])
    assert told.metrics["success"] == 1 and told.privileged


@pytest.mark.parametrize(
    ("agent", "error"),
    [
        (lambda obs: None, "returned None. It must return an action"),
        (lambda obs: obs["rbg"], "obs has no 'rbg'. Did you mean 'rgb'?"),
        (lambda obs: 1 / 0, "division by zero (test_function_agents.py, line"),
    ],
)
def test_a_fault_in_an_agent_fails_the_episode_by_name(bench, agent, error):
    assert error in bench.run(agent, env="corridor").errors[0]


class Stateful:
    def __call__(self, obs):
        return 0


@pytest.mark.parametrize(
    ("agent", "options", "cause"),
    [
        ("mine/walker.py:act", {"env": None}, "needs --env: gym:ID .*corridor"),
        ("mine/walker.py", {}, r"as in mine/walker\.py:act"),
        ("mine/walker.py:akt", {}, "defines no 'akt'. Did you mean 'act'"),
        ("gone.py:act", {}, r"no file gone\.py"),
        ("mine/walker.py:act", {"env": "CartPole-v1"}, "write gym:CartPole-v1"),
        ("mine/walker.py:act", {"env": "probe"}, "is not an env"),
        ("mine/walker.py:act", {"env_args": {"size": 1}}, "is for a gym: env"),
        ("mine/walker.py:act", {"overrides": {"agent.patiens": 1}}, "Did you mean 'patience'"),
        ("mine/walker.py:act", {"overrides": {"agent.patience": "x"}}, "use a number"),
        ("mp3d_random", {}, "--env is for a function agent"),
        (lambda: 0, {}, "must take the observations"),
        (lambda obs, ctx, model: 0, {}, "'model' of lambda has no default"),
        (acf.observes("rbg")(lambda obs: 0), {}, "no 'rbg'. Did you mean 'rgb'"),
        (Stateful(), {}, "Give its class"),
        (dict, {}, "needs a method act"),
    ],
)
def test_what_is_no_agent_is_refused(bench, agent, options, cause):
    with pytest.raises(InputError, match=cause):
        bench.run(agent, **{"env": "corridor", **options})


def test_a_file_that_fails_to_import_is_placed(bench, tmp_path):
    (tmp_path / "random.py").write_text("import random\nrandom.random()\nimport absent\n")
    with pytest.raises(InputError, match=r"No module named 'absent' \(random\.py, line 3\)"):
        bench.run("random.py:act", env="corridor")


def test_an_agent_in_a_package_imports_from_it(bench, tmp_path):
    package = tmp_path / "walking_package"
    package.mkdir()
    (package / "__init__.py").write_text("STOP = 0\n")
    (package / "agent.py").write_text("from . import STOP\nact = lambda obs: STOP\n")
    assert bench.run("walking_package/agent.py:act", env="corridor").steps == 1


def test_a_key_or_a_large_object_never_enters_a_graph(bench, monkeypatch):
    key, weights = "not-a-usual-form-1", bytes(5 * 2**20)
    monkeypatch.setenv("MY_API_KEY", key)
    with pytest.raises(InputError, match="refers to an API key") as refusal:
        acf.agent_graph(lambda obs: len(key), "env_mp3d")
    assert key not in str(refusal.value)
    with pytest.raises(InputError, match="over the limit of 4 MB"):
        acf.agent_graph(lambda obs: len(weights), "env_mp3d")


def test_a_saved_agent_graph_is_an_ordinary_one(bench, tmp_path):
    shutil.move(tmp_path / "mine", bench.workspace / "agents")
    graph = acf.agent_graph("agents/walker.py:act", "corridor", workspace=bench.workspace)
    assert graph.nodes[3].config["python"]["file"] == "agents/walker.py"
    bench.write("graphs/walker.json", graph)
    assert bench.run("walker").metrics == {"success": 1}
    card = Desk(bench, graph).card("agent")
    assert [setting.name for setting in card.settings] == ["patience"] and card.declared
    # Validating runs none of its code.
    (bench.workspace / "agents/walker.py").write_text("raise SystemExit")
    assert bench.validate("walker").ok


def test_under_eval_a_breakpoint_says_where_to_debug(bench, tmp_path):
    (tmp_path / "halt.py").write_text("def act(obs):\n    breakpoint()\n    return 0\n")
    (episode,) = bench.evaluate("halt.py:act", env="corridor", episode_count=1).episodes
    assert "reached a breakpoint" in episode.error and "agentcanvas run" in episode.error


def test_under_run_a_breakpoint_stops_at_the_prompt(bench, tmp_path):
    (tmp_path / "halt.py").write_text("def act(obs):\n    breakpoint()\n    return 0\n")
    done = subprocess.run(
        [COMMAND, "run", "halt.py:act", "--env", "corridor", "--json"],
        input="p obs['episode_id']\ncontinue\n",
        env=bench.environment(),
        capture_output=True,
        text=True,
    )
    assert "'corridor-0'" in done.stderr and json.loads(done.stdout)["status"] == "done"


def test_the_example_env_does_not_reward_an_agent_that_never_stops(bench):
    scores = [
        bench.run(lambda obs: 1, env="corridor", step_budget=budget).metrics["success"]
        for budget in (1, 2, 3)
    ]
    assert scores == [0, 0, 0]
