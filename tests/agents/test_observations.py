"""`obs`: a costly entry is made when it is read, and what was read is recorded."""

import asyncio
import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.log import read_firings
from tests.api import playing
from tests.api.conftest import _serving
from tests.nodesets.vln import toy

STAGE = """
    import asyncio, threading
    import numpy as np
    from agentcanvas_flows.nodes import BaseCanvasNode, Env, Episode, InputError, PortDef

    class Camera(BaseCanvasNode):
        node_type = "stage__observe_camera"
        input_ports = [PortDef("trigger", "ANY", optional=True)]
        output_ports = [PortDef("rgb", "IMAGE"), PortDef("depth", "DEPTH")]

        async def forward(self, inputs, ctx):
            await asyncio.sleep(0.001)
            if self.env.broken:
                raise InputError("The camera has no files.")
            assert threading.get_ident() == self.env.thread
            self.env.frames += 1
            return {"rgb": np.full((2, 2, 3), self.env.at, np.uint8)}

    class Stage(Env):
        name = "stage"
        splits = ("val",)
        observation_ports = [PortDef("at", "ANY"), PortDef("pose", "POSE")]

        def own_nodes(self):
            camera = Camera()
            camera.env = self
            return [camera]

        def episodes(self, split):
            return [Episode("lit"), Episode("broken")]

        def begin(self, episode, seed):
            self.at = self.frames = self.right = 0
            self.broken, self.thread = episode.episode_id == "broken", threading.get_ident()

        def observe(self):
            return {"at": self.at, "pose": {"position": [0, 0, 0], "orientation": [0, 0, 0, 1]}}

        def step(self, action):
            self.right += action == self.at
            self.at += 1
            return 0.0, self.at == 3, False, {}

        def score(self):
            return {"right": self.right, "frames": self.frames}
"""
LAMP = """
    import gymnasium as gym
    import numpy as np

    class Lamp(gym.Env):
        action_space = gym.spaces.Discrete(2)
        observation_space = gym.spaces.Dict(rgb=gym.spaces.Box(0, 255, (4, 4, 3), np.uint8))

        def __init__(self):
            self.lit = 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.lit = seed % 2
            return {"rgb": np.full((4, 4, 3), 200 * self.lit, np.uint8)}, {}

        def step(self, action):
            return self.observation_space.sample(), float(action == self.lit), True, False, {}

    gym.register("Lamp-v0", entry_point=Lamp)
"""
SEEN = {"right": 3, "frames": 3}


@pytest.fixture
def play(bench):
    bench.write("nodesets/stage.py", STAGE)
    return lambda agent, **options: bench.run(agent, env="stage", **options)


def look(obs):
    return int(obs["".join(reversed("bgr"))][0, 0, 0])


def in_threads(obs):
    with ThreadPoolExecutor(4) as pool:
        (seen,) = set(pool.map(look, [obs] * 4))
    return seen


async def awaiting(obs):
    await asyncio.sleep(0)
    return look(obs)


async def awaiting_a_thread(obs):
    return await asyncio.to_thread(look, obs)


@pytest.mark.parametrize(
    "agent",
    [
        look,
        in_threads,
        awaiting,
        awaiting_a_thread,
        lambda obs: asyncio.run(awaiting(obs)),
        lambda obs: asyncio.run(awaiting_a_thread(obs)),
        lambda obs: look(dict(obs)),
        lambda obs: (lambda rgb, **_: int(rgb.max()))(**obs),
        lambda obs: look(dict(obs.items())),
        lambda obs: look({"rgb": obs.get("rgb")}),
        lambda obs: look({"rgb": obs.pop("rgb")}),
        lambda obs: look(obs | {}),
        lambda obs: look({} | obs),
        lambda obs: look(copy.copy(obs)) and look(obs),
        lambda obs: look(copy.deepcopy(obs)),
        lambda obs: look(pickle.loads(pickle.dumps(obs))),
        lambda obs: look(type(obs)(obs)),
    ],
)
def test_a_costly_entry_is_made_once_a_step_however_it_is_read(play, agent):
    result = play(agent)
    assert (result.errors, result.warnings, result.metrics) == ([], [], SEEN)
    assert "rgb" in result.obs_read


def test_it_is_made_in_a_host_too(play):
    def act(obs):
        return look(obs) if obs["at"] else in_threads(obs)

    assert play(act, hosted=["stage"]).metrics == SEEN


def test_nothing_is_made_for_a_step_at_which_nobody_looks(play, tmp_path):
    def act(obs):
        assert isinstance(obs, dict) and "rgb" in obs and "rgb" in sorted(obs.copy())
        obs["mine"] = obs.get("absent", 0)
        return look(obs) if obs["at"] == 1 else obs["mine"]

    result = play(act, log_level="full")
    assert (result.metrics, result.obs_read) == ({"right": 2, "frames": 1}, ["at", "rgb"])
    log = read_firings(tmp_path / result.run_dir / "log.jsonl")
    (firing,) = (each for each in log if each.node_id == "observe_camera")
    assert firing.step == 1
    assert Execution(tmp_path / result.run_dir).asset(firing.outputs["rgb"]["path"])


def test_a_kept_obs_gives_its_own_step_or_fails(play):
    def remembering(keep):
        def act(obs, ctx):
            earlier, ctx.kept = ctx.kept, keep(obs)
            try:
                return 0 if earlier is None else look(earlier) + 1
            except acf.AgentCanvasError:
                return 0

        return act

    (error, *_) = play(remembering(lambda obs: obs)).errors
    assert "obs['rgb'] of step 0 was first read after that step" in error
    assert play(acf.observes("rgb")(remembering(lambda obs: obs))).metrics == SEEN
    for keep in (dict, copy.deepcopy, lambda obs: (obs.copy(), obs["rgb"])[0]):
        assert play(remembering(keep)).metrics == SEEN


def test_an_entry_that_cannot_be_made_fails_only_an_agent_that_uses_it(play):
    def swallowing(obs):
        try:
            return look(obs)
        except acf.AgentCanvasError:
            return 0

    for agent in (
        swallowing,
        lambda obs: obs.get("rgb") or 0,
        lambda obs: dict(obs).get("rgb") or 0,
        lambda obs: len("{rgb}".format(**obs)),
        lambda obs: dict(obs)["rgb"].max(),
    ):
        assert "The camera has no files" in play(agent, episode_index=1).errors[0]
    passed = play(lambda obs: dict(obs)["at"], episode_index=1)
    assert passed.metrics["right"] == 3 and "rgb" not in passed.obs_read
    assert ["The camera has no files" in warning for warning in passed.warnings] == [True]


def test_an_entry_that_its_node_left_out_is_absent(play):
    assert play(lambda obs: obs.get("depth", obs["at"])).metrics == SEEN
    assert "did not send it" in play(lambda obs: obs["depth"]).errors[0]


def test_show_and_compare_tell_what_was_really_read(play, bench):
    def evaluate(agent):
        return bench.evaluate(agent, env="stage", episode_count=1)

    blind = evaluate(lambda obs: 0)
    seeing = evaluate(lambda obs: obs["pose"] and int(obs["rgb"].max()))
    assert (blind.obs_read, seeing.obs_read) == ([], ["pose", "rgb"])
    assert seeing.metrics["right"].mean == 3
    comparison = acf.compare(blind, seeing)
    assert comparison.a.also_reads == []
    assert comparison.b.also_reads == [
        "the true pose (stage__observe.pose)",
        "stage__observe_camera.rgb",
    ]
    assert "The agent read pose, rgb." in bench.command("show", seeing.run_id).stdout


def test_every_port_has_its_own_name_and_needs_its_files_only_if_it_is_read(bench, tmp_path):
    def act(obs):
        assert {"objects_json", "observe_text_objects_json", "views"} <= obs.keys()
        assert json.loads(obs["observe_objects_objects_json"]) == {}
        return "STOP"

    r2r = {"env": "env_mp3d", "data": toy.write_toy_data(tmp_path / "data")}
    assert bench.run(act, **r2r).metrics["stopped"] == 1
    wires = acf.agent_graph(lambda obs: "STOP", "env_mp3d").to_dict()["edges"]
    assert [w["source"] for w in wires if w["targetHandle"] == "objects_json"] == ["observe_text"]
    assert "skybox" in bench.run(lambda obs: obs.get("views") or "STOP", **r2r).errors[0].lower()


def test_the_word_rgb_does_not_make_a_gymnasium_env_render(bench, monkeypatch):
    monkeypatch.syspath_prepend(bench.write("lamp.py", LAMP).parent)
    lamp = {"env": "gym:lamp:Lamp-v0", "episode_index": 1}
    result = bench.run(lambda obs: int(obs["observation"]["rgb"].mean() > 100), **lamp)
    assert (result.metrics["return"], result.firings["render"], result.warnings) == (1, 0, [])
    assert "cannot render" in bench.run(lambda obs: obs["rgb"].max(), **lamp).errors[0]


def test_live_play_makes_what_is_read_and_its_checkpoints_make_nothing(play, bench):
    def act(obs, ctx):
        ctx.kept = obs
        with ThreadPoolExecutor(1) as pool:
            return int(pool.submit(obs.get, "rgb").result().max()) if obs["at"] else 0

    bench.write("graphs/live.json", acf.agent_graph(act, "stage", workspace=bench.workspace))
    with _serving(bench) as api:
        status = playing.play(api, graph_name="live", step_delay_ms=0)
    assert status["metrics"] == {"right": 3, "frames": 2}
