"""env_gym beside plain Gymnasium loops."""

import json
import os
import random
import shutil
import sys
import types
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.analysis.stored import StoredRun, headline_of_runs
from agentcanvas_flows.engine.action_sanity import CONSTANT
from agentcanvas_flows.flows.launching import prepare_rerun
from agentcanvas_flows.nodesets.env.env_gym import frames, generators
from agentcanvas_flows.nodesets.env.env_gym.making import EnvFactory, MakeArguments
from agentcanvas_flows.nodesets.env.env_gym.nodes import Reset
from agentcanvas_flows.nodesets.method.gym_agents import babyai_text
from agentcanvas_flows.runs.folder import RunFolder
from tests.harness import without_prefect
from tests.nodes.builtin.rig import model  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _odd_envs(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


def plain_loop(env, seed, act):
    (observation, _), total, steps, over = env.reset(seed=seed), 0.0, 0, False
    policy = act(env)
    while not over:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        total, steps, over = total + float(reward), steps + 1, terminated or truncated
    return {"return": total, "steps": steps}, info


def test_babyais_bot_equals_a_plain_loop(bench):
    from minigrid.utils.baby_ai_bot import BabyAIBot

    def bot(env):
        return lambda _, bot=BabyAIBot(env): bot.replan()  # noqa: B008

    summary = bench.evaluate("babyai_bot", worker_count=2, log_level="off")
    env = gymnasium.make("BabyAI-PutNextLocal-v0")
    for seed, episode in enumerate(summary.episodes):
        plain = plain_loop(env, seed, bot)[0]
        assert episode.metrics == {**plain, "success": 1, "max_reward": plain["return"]}
        assert episode.instruction == env.unwrapped.mission
    assert (summary.completed, summary.split_size, summary.warnings) == (100, None, [])
    assert summary.privileged
    assert summary.conventions == {"env": "BabyAI-PutNextLocal-v0", "success": "any"}


def official_returns(goals, seed, task="pick-place-v3"):
    """Return the success and each goal's return, as `metaworld.evaluation` gives them."""
    from metaworld.evaluation import evaluation
    from metaworld.policies import ENV_POLICY_MAP

    env = gymnasium.make("Meta-World/MT1", env_name=task, seed=seed, disable_env_checker=True)
    tasks = env.get_wrapper_attr("tasks")
    # It would draw them at random. It resets once more after the last one.
    in_turn = iter([tasks[goal] for goal in (*goals, 0)])
    env.set_wrapper_attr("_set_random_task", lambda: env.unwrapped.set_task(next(in_turn)))
    script = ENV_POLICY_MAP[task]()
    agent = types.SimpleNamespace(
        eval_action=lambda seen: script.get_action(seen[0].copy())[None], reset=lambda mask: None
    )
    envs = gymnasium.vector.SyncVectorEnv([lambda: env], autoreset_mode="SameStep")
    with warnings.catch_warnings(action="ignore"):
        success, _, _, returns = evaluation(agent, envs, len(goals))
    # It adds the rewards up in float32.
    return success, pytest.approx(returns[task], rel=1e-5)


@pytest.mark.parametrize(
    "goals",
    [pytest.param([49, 0, 42], marks=pytest.mark.slow), pytest.param(None, marks=pytest.mark.soak)],
)
def test_metaworlds_expert_equals_metaworlds_evaluation_goal_by_goal(bench, goals):
    summary = bench.evaluate("metaworld_expert", episode_indices=goals, check_values=True)
    played = [episode.episode_index for episode in summary.episodes]
    assert sorted(played) == sorted(goals or range(50))
    success, returns = official_returns(played, 0)
    assert [e.metrics["return"] for e in summary.episodes] == returns
    assert summary.metrics["success"].mean == success == 1
    assert (summary.split_size, summary.conventions["benchmark_seed"]) == (50, 0)
    metrics = summary.episodes[played.index(42)].metrics
    assert (round(metrics["return"], 1), metrics["steps"]) == (100.4, 59)
    assert summary.privileged and summary.metrics["shortened_moves"].mean == 0


def test_the_benchmarks_seed_is_a_setting(bench):
    result = bench.run("metaworld_expert", episode_index=3, overrides={"reset.benchmark_seed": 42})
    assert [result.metrics["return"]] == official_returns([3], 42)[1]


def test_a_multi_task_benchmark_has_50_goals_for_each_task():
    task = Reset.task_of({"id": "Meta-World/MT10"})
    labels = [episode.content["task_id"] for episode in task.episodes()]
    assert (len(labels), labels[49], labels[50]) == (500, "reach-v3", "push-v3")


def as_of_release_0_2(summary):
    """Make a run look as one that release 0.2 began, and whose one episode is still to play."""
    folder = Path(summary.run_dir)
    spec = json.loads((folder / "spec.json").read_text())
    for name in ("rules", "env_revision"):
        del spec[name]
    spec["conventions"] = {k: v for k, v in spec["conventions"].items() if k.startswith("env")}
    (folder / "spec.json").write_text(json.dumps(spec))
    shutil.rmtree(folder / "episodes" / summary.episodes[0].key)
    return spec["conventions"]


@pytest.mark.slow
def test_a_stored_run_keeps_metaworlds_seeds_when_it_is_resumed(bench):
    from metaworld.policies import SawyerPickPlaceV3Policy

    env = gymnasium.make("Meta-World/MT1", env_name="pick-place-v3", seed=73)
    with warnings.catch_warnings(action="ignore"):
        plain = plain_loop(env, 73, lambda _: SawyerPickPlaceV3Policy().get_action)[0]
    options = {"episode_indices": [73], "overrides": {"reset.protocol": "seeds"}}
    first = bench.evaluate("metaworld_expert", log_level="off", **options)
    assert plain.items() < first.episodes[0].metrics.items() and plain["steps"] == 500
    # That release had no such setting.
    for file in (Path(first.run_dir, name) for name in ("graph.json", "spec.json")):
        file.write_text(file.read_text().replace('protocol": "seeds"', 'protocol": "benchmark"'))
    conventions = as_of_release_0_2(first)
    resumed = bench.evaluate(resume=first.run_id, force=True)
    assert resumed.episodes[0].metrics == {**plain, "success": 1}
    assert resumed.conventions == conventions
    assert not any("conventions" in each or "episode" in each for each in resumed.warnings)


def test_a_stored_run_keeps_its_rule_of_success_when_it_is_played_again(bench, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    env = "gym:odd_envs:AdroitHandPen-v0"
    first = bench.evaluate(lambda obs: [0, 0, 0, 0], env=env, episode_count=1)
    assert (first.metrics["success"].mean, first.conventions["success"]) == (0, "at least 21 steps")
    conventions = as_of_release_0_2(first)
    again = without_prefect(prepare_rerun(first.run_dir, {"out": bench.out}, ()))
    assert again.episodes[0].metrics == {"return": 0, "steps": 30, "success": 1}
    assert again.conventions == conventions


def test_goal_observable_renders():
    recipe = MakeArguments("Meta-World/goal_observable", {"env_name": "reach-v3"})
    assert EnvFactory(recipe, renders=True).begin(0).env.render_mode == "rgb_array"


@pytest.mark.parametrize(
    ("env_id", "arguments", "policy"),
    [
        ("CartPole-v1", {}, lambda o: o[2] > 0),
        ("Pendulum-v1", {"g": 5}, lambda o: [0.3 - 3 * float(o[2])]),
        ("FrozenLake-v1", {"map_name": "8x8"}, lambda o: 1 + o % 2),
        ("Blackjack-v1", {}, lambda o: int(o[0] < 17)),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {}, lambda o: 2 if o["direction"] else 1),
    ],
)
def test_a_function_agent_equals_a_plain_loop(bench, env_id, arguments, policy):
    options = {"env": f"gym:{env_id}", "env_args": arguments, "episode_index": 123_456}
    result = bench.run(lambda obs: policy(obs["observation"]), **options)
    env = gymnasium.make(env_id, **arguments)
    as_plain = (lambda o: int(policy(o))) if env_id == "CartPole-v1" else policy
    assert plain_loop(env, 123_456, lambda _: as_plain)[0].items() <= result.metrics.items()
    assert ("success" in result.metrics) == env_id.startswith("MiniGrid")
    assert result.warnings == []


def play(bench, name, action=(0, 0, 0, 0), **options):
    seen = []

    def act(obs):
        seen.append(obs)
        return action

    return bench.run(act, env=f"gym:odd_envs:{name}-v0", **options), seen


@pytest.mark.parametrize("name", ["Plain", "SeededByMake", "Global"])
def test_an_episode_is_one_world_whatever_the_runs_seed(bench, name):
    starts = [
        play(bench, name, episode_index=index, seed=seed)[1][0]["observation"][0]
        for index, seed in ((5, 0), (6, 0), (5, 1))
    ]
    assert starts[0] == starts[2] != starts[1]
    report = acf.check_env(f"gym:odd_envs:{name}-v0")
    assert (report.errors, report.warnings) == ([], [])


def test_an_env_that_ignores_its_seed_is_caught(bench):
    assert "begins differently" in play(bench, "Counting")[0].errors[0]
    assert (
        "may be the same world" in play(bench, "Constant", allow_node_errors=True)[0].node_errors[0]
    )
    assert "episode 0 differs" in acf.check_env("gym:odd_envs:Counting-v0").errors[0]


def test_check_env_catches_an_env_that_trusts_the_seed_of_reset(bench):
    source = """
        import gymnasium
        from agentcanvas_flows.nodes import Env, Episode, PortDef

        class Naive(Env):
            name, observation_ports = "naive", [PortDef("observation", "ANY")]
            async def initialize(self): self.env = gymnasium.make("odd_envs:SeededByMake-v0")
            def episodes(self, split): return [Episode(str(seed)) for seed in range(5)]
            def begin(self, episode, seed): self.seen = self.env.reset(seed=seed)[0]
            def observe(self): return {"observation": self.seen}
            def step(self, action): return 0, True, False, {}
            def score(self): return {"success": 1}
    """
    bench.write("nodesets/naive.py", source)
    (error,) = acf.check_env("naive", workspace=bench.workspace).errors
    assert "episode 0 differs when it is played twice in a row" in error


@pytest.mark.parametrize(("word", "success"), [("success", 1), ("is_success", 0), ("", None)])
def test_success_is_as_the_env_tells_it(bench, word, success):
    assert play(bench, "Plain", env_args={"tells": word})[0].metrics.get("success") == success


@pytest.mark.parametrize(
    ("name", "first", "last", "rule", "success"),
    [
        ("AdroitHandPen", 1, 20, "", 0),
        ("AdroitHandPen", 1, 21, "", 1),
        ("AdroitHandDoor", 1, 25, "", 0),
        ("AdroitHandDoor", 1, 26, "", 1),
        ("FetchPush", 1, 29, "", 0),
        ("FetchPush", 30, 30, "", 1),
        ("PointMaze_UMaze", 4, 4, "", 1),
        ("AdroitHandPen", 4, 4, "any", 1),
        ("Visiting", 1, 29, "last", 0),
        ("Visiting", 1, 3, 3, 1),
        ("Visiting", 1, 3, "4", 0),
    ],
)
def test_success_is_by_the_familys_rule_or_the_users(bench, name, first, last, rule, success):
    options = {"env_args": {"first": first, "last": last}, "overrides": {"reset.success": rule}}
    result = play(bench, name, **options)[0]
    assert result.metrics["success"] == success
    assert set(result.warnings) <= {CONSTANT}
    assert "success_any" not in result.metrics


@pytest.mark.parametrize(("word", "success"), [("success", 1), ("is_success", 0)])
def test_an_unknown_env_shows_both_rules(bench, word, success):
    result = play(bench, "Visiting", env_args={"tells": word})[0]
    both = {"success": success, "success_any": 1, "success_last": 0}
    assert both.items() < result.metrics.items() and "reset.success" in result.warnings[0]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"success": "most"}, "use any, last"),
        ({"success": 0}, "use any, last"),
        ({"success": 2.5}, "use any, last"),
        ({"benchmark_seed": 1}, "only for the goals of a Meta-World"),
        ({"id": "Meta-World/MT1", "arguments": {"seed": 1}}, "reset.benchmark_seed"),
    ],
)
def test_a_bad_setting_of_the_task_is_refused(config, cause):
    assert cause in Reset.check_config({"id": "CartPole-v1"} | config)[0]


def test_max_reward_is_the_best_steps(bench):
    actions = iter([[-0.5, 0, 0, 0], [-1, 0, 0, 0]])
    result = bench.run(lambda obs: next(actions), env="gym:odd_envs:Plain-v0")
    assert result.metrics == {"return": -1.5, "steps": 2, "max_reward": -0.5}


def test_the_return_leads_the_tables_of_an_env_without_success(bench):
    summary = bench.evaluate(lambda obs: [0.0], env="gym:Pendulum-v1", episode_count=2)
    assert headline_of_runs([StoredRun(RunFolder(Path(summary.run_dir)))]) == "return"


@pytest.mark.parametrize("in_place", [True, False])
def test_an_envs_global_draws_follow_neither_the_seed_nor_the_agent(bench, monkeypatch, in_place):
    assert generators._memory_of(random.Random(0)) is not None
    if not in_place:
        monkeypatch.setattr(generators, "_memory_of", lambda generator: None)
    drawn = []

    def drawing(obs):
        drawn.append((np.random.random(), random.random()))
        return [0, 0, 0, 0]

    options = {"env": "gym:odd_envs:Noisy-v0", "episode_index": 5}
    returns = {bench.run(drawing, seed=seed, **options).metrics["return"] for seed in (0, 1)}
    random.seed(5)
    np.random.seed(5)
    plain = plain_loop(gymnasium.make("Noisy-v0"), 5, lambda env: lambda _: [0, 0, 0, 0])[0]
    assert returns == {plain["return"]}
    assert len({number for pair in drawn for number in pair}) == 8


def test_an_env_that_is_registered_as_nondeterministic_is_played(bench):
    result = play(bench, "Unrepeatable")[0]
    assert (result.status, result.errors) == ("done", [])
    report = acf.check_env("gym:odd_envs:Unrepeatable-v0")
    assert report.errors == [] and "nondeterministic" in report.warnings[0]


@pytest.mark.parametrize("form", ["array", "tuple", "dict", "number"])
def test_a_reset_without_info_is_refused(bench, form):
    with pytest.raises(InputError, match=r"must return \(observation, info\)"):
        play(bench, "Answering", env_args={"reset": form})


def test_check_env_refuses_a_reset_without_info(monkeypatch):
    monkeypatch.setattr("odd_envs.Plain.reset", lambda self, **_: np.zeros(2))
    assert "(observation, info)" in acf.check_env("gym:odd_envs:Plain-v0").errors[0]


def test_a_reward_may_be_an_array_of_one_number(bench):
    assert play(bench, "Answering", env_args={"reward": [-1.5]})[0].metrics["return"] == -3
    several = play(bench, "Answering", env_args={"reward": [1, 2]})[0]
    assert "reward is array([1, 2]); it must be one number" in several.errors[0]


@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 5}])
def test_a_step_of_four_values_is_named(bench, limit):
    assert "four values" in play(bench, "Answering", env_args={"values": 4, **limit})[0].errors[0]


def test_an_env_of_the_old_gym_is_refused_as_such(bench, tmp_path, monkeypatch):
    (tmp_path / "old_coin.py").write_text("import gym")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(InputError, match="imports the old package `gym`"):
        bench.run(lambda obs: 1, env="gym:old_coin:Coin-v0")
    registration = types.SimpleNamespace(registry={"Coin-v0": None})
    monkeypatch.setitem(sys.modules, "gym", types.ModuleType("gym"))
    monkeypatch.setitem(sys.modules, "gym.envs.registration", registration)
    with pytest.raises(InputError, match="old_coin registers Coin-v0 with the old package `gym`"):
        bench.run(lambda obs: 1, env="gym:old_coin:Coin-v0")


def test_a_namespace_is_imported_as_a_package(bench, tmp_path, monkeypatch):
    source = "import gymnasium\ngymnasium.register('gym_mine/Plain-v0', 'odd_envs:Plain')"
    (tmp_path / "gym_mine.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert bench.run(lambda obs: [1, 0, 0, 0], env="gym:gym_mine/Plain-v0").metrics["return"] == 2


def test_an_env_without_a_limit_is_cut_off_with_a_warning(bench):
    result = bench.run(lambda obs: 3, env="gym:CliffWalking-v1", log_level="off")
    assert result.steps == 10_000 and "--step-budget" in result.warnings[0]


CONTROL = {"pos": [0.01, 0, -0.05], "rot": [0, 0.25, 0], "gripper": 1}
UNITS = {"step.metres_per_unit": 0.05, "step.radians_per_unit": 0.5, "step.gripper_opens_at": -1}


@pytest.mark.glossary("CONTROL")
def test_control_is_mapped_by_the_arms_units(bench):
    result, seen = play(bench, "Plain", CONTROL, env_args={"size": 7}, overrides=UNITS)
    assert seen[1]["info"]["action"] == pytest.approx([0.2, 0, -1, 0, 0.5, 0, -1])
    assert result.warnings == []
    result, seen = play(bench, "Plain", CONTROL, overrides=UNITS)
    assert seen[1]["info"]["action"] == pytest.approx([0.2, 0, -1, -1])
    assert "cannot turn" in result.errors[0]


def test_a_move_beyond_the_range_keeps_its_direction_and_is_counted(bench):
    far = {"pos": [0.2, -0.1, 0.01], "rot": [0, 1, -0.25], "gripper": 0.5}
    result, seen = play(bench, "Plain", far, env_args={"size": 7}, overrides=UNITS)
    assert seen[1]["info"]["action"] == pytest.approx([1, -0.5, 0.05, 0, 1, -0.25, -0.5])
    assert result.metrics["shortened_moves"] == 2


@pytest.mark.parametrize(
    ("action", "options", "cause"),
    [
        ([0, 0], {}, "finite numbers of shape (4,)"),
        ([0, 0, 0, np.nan], {}, "finite numbers"),
        ("left", {}, "finite numbers"),
        (CONTROL, {}, "Set metres_per_unit and gripper_opens_at"),
        (CONTROL, {"env_args": {"size": 2}}, "arm of 4 or 7"),
        (CONTROL | {"gripper": 2}, {}, '"gripper": -1 to 1'),
        (CONTROL | {"joint_position": [0]}, {}, "joint_position"),
    ],
)
def test_a_malformed_action_fails_the_episode(bench, action, options, cause):
    assert cause in play(bench, "Plain", action, **options)[0].errors[0]


@pytest.mark.parametrize(
    ("action", "rejected"),
    [("left", True), ({"move": [0.5], "gear": 5}, True), ({"move": [0.5], "gear": 0}, False)],
)
def test_an_env_that_raises_rejects_only_an_action_outside_its_space(bench, action, rejected):
    result = play(bench, "Breaking", action)[0]
    first = Path(result.run_dir, "errors.jsonl").read_text().splitlines()[0]
    assert "it broke" in result.errors[0] and ('"REJECTED"' in first) == rejected


@pytest.mark.parametrize("action", [7, -1, 1.5, "jump"])
def test_a_discrete_action_outside_the_space_is_refused(bench, action):
    result = bench.run(lambda obs: action, env="gym:MiniGrid-Empty-5x5-v0")
    assert "from 0 to 6, or one of left, right, forward" in result.errors[0]


@pytest.mark.parametrize(
    ("env", "arguments", "cause"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`.*gym:MODULE:ID"),
        ("absent:Thing-v0", {}, "No module named 'absent'"),
        ("CartPole-v1", {"colour": 1}, "--env-arg"),
        ("CartPole-v1", {"seed": 1}, "episode i gets the seed i"),
        ("CartPole-v1", {"size": {1}}, "must be JSON data"),
        ("", {}, "No Gymnasium env is named"),
    ],
)
def test_an_env_that_cannot_be_made_refuses_the_run(bench, env, arguments, cause):
    with pytest.raises(InputError, match=cause):
        bench.run(lambda obs: 0, env=f"gym:{env}", env_args=arguments)


def test_without_the_extra_its_install_command_is_given(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(InputError, match=r'pip install "\.\[gym\]"'):
        bench.evaluate("babyai_bot")


def test_runs_on_other_arguments_cannot_be_compared(bench):
    runs = [
        bench.evaluate(lambda obs: [0], env="gym:Pendulum-v1", env_args={"g": g}, episode_count=1)
        for g in (5, 10)
    ]
    with pytest.raises(InputError, match="env arguments is"):
        acf.compare(*(run.run_id for run in runs), out=bench.out)


def test_frames_are_rendered_for_an_agent_that_reads_them(bench):
    shapes = []

    def act(obs):
        shapes.append(obs["rgb"].shape)
        return "forward"

    assert bench.run(act, env="gym:MiniGrid-Empty-5x5-v0", step_budget=1).status == "done"
    assert shapes == [(160, 160, 3)]
    with pytest.raises(InputError, match="render_mode"):
        bench.run(acf.observes("rgb")(act), env="gym:odd_envs:Plain-v0")


def test_mujoco_without_a_display_or_a_library_says_what_to_install(monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    frames.choose_backend()
    with pytest.raises(InputError, match="apt install libegl1"):
        frames.render(gymnasium.make("Reacher-v5", render_mode="rgb_array"))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    with pytest.raises(InputError, match="libOSMesa is not installed"):
        frames.choose_backend()


@pytest.mark.parametrize(
    ("shown", "cuda_numbers", "device"),
    [("3", [None, 0, None, None], "1"), ("1", [None, None], "1"), ("3", [None], None)],
)
def test_mujoco_renders_on_the_lanes_gpu(monkeypatch, shown, cuda_numbers, device):
    assert set(frames._cuda_numbers()) <= {None, *range(64)}
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": shown, "MUJOCO_GL": "egl"})
    monkeypatch.setattr(frames, "_cuda_numbers", lambda: cuda_numbers)
    frames.choose_gpu()
    assert os.environ.get("MUJOCO_EGL_DEVICE_ID") == device


def test_the_grid_in_words_follows_the_agents_view():
    from minigrid.core.world_object import Ball, Door, Key

    env = gymnasium.make("MiniGrid-Empty-8x8-v0").unwrapped
    env.reset(seed=0)
    env.agent_pos, env.agent_dir, env.carrying = (2, 2), 1, Key("blue")
    env.grid.set(2, 3, Ball("red"))
    env.grid.set(4, 5, Door("green", is_open=True))
    assert babyai_text(env.gen_obs()).text.splitlines() == [
        "You carry a blue key.",
        "A wall is 5 steps ahead.",
        "A wall is 2 steps to the right.",
        "A red ball is 1 step ahead.",
        "An open green door is 3 steps ahead and 2 steps to the left.",
    ]


def test_the_llm_graph_is_fair_and_counts_replies_that_it_cannot_read(bench, model):  # noqa: F811
    model.texts = ["I might go left.\nforward"]
    result = bench.run("babyai_llm", step_budget=2)
    assert (result.status, result.privileged, result.warnings) == ("done", [], [])
    prompt = model.requests[1].messages[-1]["content"]
    assert prompt.startswith("Mission: go to") and "Step 0: forward" in prompt
    model.texts = ["No idea."]
    assert bench.run("babyai_llm", step_budget=2).usage["unparsed_replies"] == 2


@pytest.mark.parametrize("rules", ["my_rules", "bare_folder.inner.my_rules"])
def test_an_edit_to_what_a_users_env_imports_shows_in_its_version(tmp_path, monkeypatch, rules):
    file, world = tmp_path / f"{rules.replace('.', '/')}.py", f"world_{len(rules)}"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("REWARD = 1")
    (tmp_path / f"{world}.py").write_text(
        f"import gymnasium\nfrom {rules} import REWARD\n"
        "class World(gymnasium.Env): pass\n"
        f"gymnasium.register('{world}-v0', World)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    factory = EnvFactory(MakeArguments(f"{world}:{world}-v0", {}), renders=False)
    before = factory.versions()
    file.write_text("REWARD = 100")
    assert factory.versions() != before
