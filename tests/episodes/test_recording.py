"""`--record`: observations and actions, exactly and aligned."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import agentcanvas_flows as acf
from agentcanvas_flows.keys import Masker
from agentcanvas_flows.runs.archive import Archive
from agentcanvas_flows.runs.log import read_firings
from agentcanvas_flows.runs.steps import Step, StepWriter, snapshot
from tests.engine.graphs import graph

KEY = "sk-" + "a1B2c3D4" * 4
ARM = """
    import os
    import numpy as np
    from agentcanvas_flows.nodes import BaseCanvasNode, Env, Episode, PortDef

    class Camera(BaseCanvasNode):
        node_type = "arm__observe_camera"
        input_ports = [PortDef("trigger", "ANY", optional=True)]
        output_ports = [PortDef("rgb", "IMAGE")]

        async def forward(self, inputs, ctx):
            return {"rgb": np.full((9, 9, 3), self.env.at, np.uint8)}

    class Arm(Env):
        name = "arm"
        observation_ports = [
            PortDef("state", "ANY"),
            PortDef("depth", "DEPTH"),
            PortDef("goal", "ANY", ground_truth=True),
        ]
        action_port = PortDef("action", "ANY")

        def own_nodes(self):
            camera = Camera()
            camera.env = self
            return [camera]

        def episodes(self, split):
            return [Episode("whole", instruction="Reach."), Episode("dies")]

        def begin(self, episode, seed):
            self.at, self.dies = 0, episode.episode_id == "dies"
            self.depth = np.zeros((30, 40), np.float16)

        def floor_plan(self):
            return [[(0, 0, 0), (1, 0, 0), (1, 0, 1 / 3)]]

        def observe(self):
            self.depth[:] = self.at / 3
            state = {"joints": {"q": np.arange(100, dtype=np.int16) + self.at}, "at": self.at}
            return {"state": state, "depth": self.depth, "goal": 3}

        def step(self, action):
            if self.dies and self.at == 2:
                os._exit(1)
            action *= 0
            self.at += 1
            return self.at / 10, self.at == 3, False, {}

        def score(self):
            return {"at": self.at}
"""


def spoiling(obs):
    action = np.full(70, obs["state"]["at"] / 7, np.float32)
    obs["depth"][:] = obs["state"]["joints"]["q"][:] = -1
    obs["state"].clear()
    return action


@pytest.fixture
def arm(bench):
    bench.write("nodesets/arm.py", ARM)
    return bench


def assert_equal(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def assert_whole(steps):
    seen = steps.observations
    assert set(seen) == {"instruction", "episode_id", "scene_id", "state", "depth"}
    assert list(seen["instruction"]) == ["Reach."] * 3 and list(seen["state"]["at"]) == [0, 1, 2]
    assert_equal(seen["depth"], np.stack([np.full((30, 40), t / 3, np.float16) for t in range(3)]))
    assert_equal(seen["state"]["joints"]["q"], np.int16([np.arange(100) + t for t in range(3)]))
    assert_equal(steps.actions, np.float32([[t / 7] * 70 for t in range(3)]))
    assert steps.rewards.tolist() == [0.1, 0.2, 0.3]
    assert steps.terminated.tolist() == [False, False, True] and not steps.truncated.any()


def test_values_are_kept_as_they_were_before_anybody_changed_them(arm):
    result = arm.run(spoiling, env="arm", record=True, log_level="off")
    assert_whole(acf.read_recording(result.run_dir))
    with pytest.raises(acf.InputError, match="--record"):
        acf.read_recording(arm.run(spoiling, env="arm").run_dir)


def test_a_hosted_env_is_recorded_and_a_kill_keeps_the_steps_before_it(arm):
    summary = arm.evaluate(spoiling, env="arm", record=True, hosted=["arm"])
    run = acf.open_run(summary.run_dir)
    assert_whole(whole := run.episode(0))
    assert whole.floor_plan == [[[0, 0, 0], [1, 0, 0], [1, 0, 0.33]]]
    assert list(run.episode(1).observations["state"]["at"]) == [0, 1]
    arm.evaluate(resume=summary.run_id)
    assert list(run.episode(1).observations["state"]["at"]) == [0, 1]
    assert len(acf.read_recording(run.path / "attempts/ep0001-1")) == 2
    file = whole.folder / "steps.tar"
    os.truncate(file, Archive.of(file).places["000002"][0] + 1)
    torn = acf.read_recording(whole.folder)
    assert (len(torn), torn.is_whole) == (2, False)
    with pytest.raises(acf.InputError, match="lost its end"):
        run.episode(0)["actions"]


def test_a_costly_observation_is_recorded_when_it_is_made(arm):
    def glancing(obs):
        return int(obs["rgb"].max()) if obs["state"]["at"] == 1 else 0

    def seen(agent):
        return acf.read_recording(arm.run(agent, env="arm", record=True).run_dir).observations

    first, second, third = seen(glancing)["rgb"]
    assert first is None and third is None and second.max() == 1
    with pytest.raises(KeyError, match=r"@acf\.observes"):
        seen(lambda obs: 0)["rgb"]
    asked = seen(acf.observes("rgb", "goal")(lambda obs: 0))
    assert asked["rgb"][:, 0, 0, 0].tolist() == [0, 1, 2] and asked["goal"].tolist() == [3] * 3


def test_a_graph_is_recorded_as_it_is_logged(bench):
    result = bench.run("my_env_graph", episode_index=3, record=True)
    steps, log = acf.read_recording(result.run_dir), Path(result.run_dir, "log.jsonl")
    firings = list(read_firings(log))
    assert steps.actions.tolist() == [f.inputs["action"] for f in firings if f.node_id == "step"]
    poses = [f.outputs["pose"]["position"] for f in firings if f.node_id == "observe"]
    assert steps.observations["pose"]["position"].tolist() == poses
    assert set(steps.observations) == {"instruction", "episode_id", "rgb", "depth", "pose"}
    assert steps.observations["rgb"].shape == (result.steps, 24, 32, 3) and result.steps > 1


def test_steps_that_nobody_looked_before_keep_their_rows_and_none_follows_the_end(arm):
    nodes = {"look": "arm__observe", **dict.fromkeys("abcd", "arm__step")}
    wires = "look.goal > a.action, a.reward > b.action, b.reward > c.action, c.reward > d.action"
    steps = acf.read_recording(arm.run(graph(nodes, wires), record=True).run_dir)
    assert steps.actions.tolist() == [3, 0.1, 0.2]
    assert steps.observations["state"]["at"].tolist() == [0, None, None]
    assert "goal" not in steps.observations


@dataclass
class Grip:
    force: float


def stored(tmp_path, *values):
    writer, foreign = StepWriter(tmp_path), []
    for value in values:
        writer.write(Step({"x": snapshot(value, foreign.append)}))
    writer.close(Step({}))
    return acf.read_recording(tmp_path).observations["x"], foreign


@pytest.mark.parametrize(
    "array",
    [
        np.array([np.nan, -np.inf, -0.0]),
        np.arange(24, dtype=np.uint16).reshape(2, 3, 4).T[::2],
        np.array([2**64 - 1], np.uint64),
        np.zeros((0, 3), np.float32),
        np.ones(2, [("a", "f4"), ("b", "u1", 2)]),
        np.float32(0.1),
        np.bool_(True),
    ],
    ids=lambda array: str(array.dtype),
)
def test_an_array_keeps_its_dtype_shape_and_bits(tmp_path, array):
    assert_equal(stored(tmp_path, array, array)[0], np.stack([array, array]))


@pytest.mark.parametrize(
    "values", [("é\ud800\0", ""), (2**60 + 1, 0.5), (2**70, 1), ([1], [1, 2]), (b"\xff", None)]
)
def test_values_that_no_array_holds_exactly_stay_objects(tmp_path, values):
    assert stored(tmp_path, *values)[0].tolist() == list(values)


def test_other_containers_are_kept_and_foreign_objects_are_named(tmp_path):
    value = {1: (np.int8([1]), Grip(0.5)), "picture": Image.new("L", (2, 1), 7), "lock": os}
    found, foreign = stored(tmp_path, value)
    assert_equal(found[1][0], np.int8([[1]]))
    assert found[1][1]["force"].tolist() == [0.5] and found["picture"].tolist() == [[[7, 7]]]
    assert foreign == [os] and found["lock"].tolist() == [None]


def test_keys_are_masked(tmp_path):
    value = {"text": f"Use {KEY}", "raw": KEY.encode(), "array": np.array([KEY])}
    found, _ = stored(tmp_path, value)
    hidden = Masker()(KEY.encode()).decode()
    assert found["text"][0] == f"Use {hidden}" and found["array"][0][0] == hidden != KEY
    assert KEY.encode() not in zlib.decompress(Archive.of(tmp_path / "steps.tar").read("000000"))


@pytest.mark.parametrize("offset", [-500, 20], ids=["header", "content"])
def test_damage_is_refused_and_never_shifts_the_rows(tmp_path, offset):
    stored(tmp_path, 1, 2, 3)
    content = bytearray((tmp_path / "steps.tar").read_bytes())
    content[Archive.of(tmp_path / "steps.tar").places["000001"][0] + offset] ^= 1
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/steps.tar").write_bytes(content)
    with pytest.raises(acf.InputError, match="damaged"):
        acf.read_recording(tmp_path / "copy")
