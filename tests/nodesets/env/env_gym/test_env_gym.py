"""env_gym beside plain Gymnasium loops."""

import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.nodesets.env.env_gym import frames
from agentcanvas_flows.nodesets.env.env_gym.making import EnvFactory, MakeArguments
from agentcanvas_flows.nodesets.method.gym_agents import babyai_text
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
        assert episode.metrics == {**plain_loop(env, seed, bot)[0], "success": 1}
        assert episode.instruction == env.unwrapped.mission
    assert (summary.completed, summary.split_size, summary.warnings) == (100, None, [])
    assert summary.privileged and summary.conventions == {"env": "BabyAI-PutNextLocal-v0"}


@pytest.mark.slow
def test_metaworlds_expert_equals_a_plain_loop_in_any_order(bench):
    from metaworld.policies import SawyerPickPlaceV3Policy

    expected = {}
    for seed in range(3):
        env = gymnasium.make("Meta-World/MT1", env_name="pick-place-v3", seed=seed)
        with warnings.catch_warnings(action="ignore"):
            metrics, info = plain_loop(env, seed, lambda _: SawyerPickPlaceV3Policy().get_action)
        expected[seed] = {**metrics, "success": info["success"]}
    options = {"episode_indices": [2, 0, 1], "worker_count": 2, "check_values": True}
    summary = bench.evaluate("metaworld_expert", **options)
    assert {e.episode_index: e.metrics for e in summary.episodes} == expected
    assert len({metrics["return"] for metrics in expected.values()}) == 3 and summary.privileged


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
        bench.run(act, env="gym:odd_envs:Plain-v0")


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


def test_an_edit_to_what_a_users_env_imports_shows_in_its_version(tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text("REWARD = 1")
    (tmp_path / "my_world.py").write_text(
        "import gymnasium\nfrom my_rules import REWARD\n"
        "class World(gymnasium.Env): pass\n"
        "gymnasium.register('MyWorld-v0', World)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    factory = EnvFactory(MakeArguments("my_world:MyWorld-v0", {}), renders=False)
    before = factory.versions()
    (tmp_path / "my_rules.py").write_text("REWARD = 100")
    assert factory.versions() != before
