"""env_libero beside recorded rollouts, and beside LIBERO's own loop."""

import hashlib
import json

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodesets.env.env_libero import LiberoNodeSet, benchmark, installation
from agentcanvas_flows.nodesets.env.env_libero.world import AGENTVIEW, WRIST, World
from tests.libero_assets import libero  # noqa: F401
from tests.reference_data import reference

pytestmark = pytest.mark.usefixtures("libero")
OPENPI = benchmark.PROTOCOLS["openpi"]
REPLAYER = """
    import numpy as np

    import agentcanvas_flows as acf


    def act(obs, folder=""):
        rollout = np.load(f"{folder}/object-task0-init{obs['initial_state']}.npz")
        assert np.array_equal(obs["state"], rollout["state"][0])
        return acf.Chunk(rollout["actions"])
"""
WITH_FINAL_STATE = """
    from agentcanvas_flows.nodesets.env import env_libero


    class Telling(env_libero.LiberoNodeSet):
        name = "env_libero"

        def score(self):
            final = self.world.snapshot()["sim_state"]
            return {**super().score(), **{f"final_{i}": float(v) for i, v in enumerate(final)}}
"""


def recorded(name):
    return json.loads(reference(f"data/robots/libero/{name}").read_text())


def test_the_instructions_and_initial_states_are_the_benchmarks():
    suites = recorded("tasks.json")
    assert sum(map(len, suites.values())) == 130
    for suite, wanted in suites.items():
        for task, entry in zip(benchmark.tasks_of(suite), wanted, strict=True):
            states = task.initial_states().astype("<f8")
            assert (task.name, task.instruction) == (entry["name"], entry["instruction"])
            assert hashlib.sha256(states.tobytes()).hexdigest() == entry["states_sha256"]
            assert len(np.unique(states, axis=0)) == benchmark.STATES_PER_TASK
            assert task.file.is_file()


def test_the_nodes_have_agentcanvass_ports():
    manifests = json.loads(reference("data/saved-graphs/node-manifests.json").read_text())
    theirs = {k: v for k, v in manifests["node_types"].items() if k.startswith("env_libero__")}
    ours = {node.node_type: node for node in LiberoNodeSet().get_tools()}
    assert theirs.keys() - ours.keys() == {"env_libero__step_ee_pose"}
    absent = set()
    for name in theirs.keys() & ours.keys():
        wanted = {
            (p["name"], p["wire_type"]) for p in theirs[name]["inputs"] + theirs[name]["outputs"]
        }
        absent |= wanted - {
            (p.name, p.wire_type) for p in ours[name].input_ports + ours[name].output_ports
        }
    assert absent == {("pose", "POSE"), ("intrinsics", "ANY")}


@pytest.mark.soak
@pytest.mark.parametrize("way", ["alone", "two workers", "shards"])
def test_the_rollouts_replay_to_the_same_final_state(way, bench):
    folder = reference("data/robots/libero")
    bench.write("nodesets/telling.py", WITH_FINAL_STATE)
    agent = f"{bench.write('replayer.py', REPLAYER)}:act"
    options = {"env": "env_libero", "split": "libero_object", "episode_count": 3}
    options["overrides"] = {"agent.folder": str(folder), "agent.actions_per_query": 280}
    if way == "shards":
        shards = [bench.evaluate(agent, shard=f"{n}/2", **options) for n in range(2)]
        summary = acf.merge(shards, out=bench.out)
    else:
        summary = bench.evaluate(agent, worker_count=1 if way == "alone" else 2, **options)
    assert (summary.completed, summary.metrics["success"].mean) == (3, 1)
    assert summary.conventions["actions_per_query"] == 280
    for episode in summary.episodes:
        rollout = np.load(folder / f"object-task0-init{episode.episode_index}.npz")
        final = [episode.metrics[f"final_{i}"] for i in range(110)]
        assert final == rollout["sim_state"][-1].tolist()
        assert episode.metrics["steps"] == len(rollout["actions"])


@pytest.mark.soak
@pytest.mark.parametrize("number", [4, 5])
def test_the_furniture_is_as_recorded_in_any_order(number):
    settled = recorded("spatial-task5.json")["mujoco 3.3.0"]
    wanted = {4: recorded("spatial-task4-fixtures.json"), 5: [e["fixtures"] for e in settled]}
    world, hashes = World(benchmark.tasks_of("libero_spatial")[number]), []
    for k in (2, 0, 1, 2):
        world.begin(k, OPENPI)
        fixtures = world.snapshot()["fixtures"]
        for name, position in wanted[number][k].items():
            assert fixtures[name]["position"] == pytest.approx(position, abs=1e-6)
        if number == 5:
            assert world.state() == pytest.approx(settled[k]["state"], abs=1e-6)
        hashes.append(world.start_hash)
        world.step(np.ones(7))
    world.close()
    assert hashes[0] == hashes[3] and len(set(hashes)) == 3


@pytest.mark.soak
@pytest.mark.parametrize(
    ("suite", "number", "protocol"),
    [
        ("libero_spatial", 4, "openpi"),
        ("libero_10", 3, "openvla"),
        ("libero_spatial", 4, "lerobot"),
    ],
)
def test_the_fourth_episode_equals_that_of_liberos_own_loop(suite, number, protocol):
    task, protocol = benchmark.tasks_of(suite)[number], benchmark.PROTOCOLS[protocol]
    installation.import_libero()
    from libero.libero.envs import OffScreenRenderEnv

    size, actions = protocol.image_size, np.random.default_rng(0).uniform(-1, 1, (8, 7))
    theirs = OffScreenRenderEnv(
        bddl_file_name=str(task.file), camera_heights=size, camera_widths=size
    )
    for k in range(4):
        if k == 0 or protocol.seeds_each_episode:
            theirs.seed(protocol.seed + k)
        theirs.reset()
    theirs.set_init_state(task.initial_states()[3])
    for action in [*[[0] * 6 + [-1]] * 10, *actions]:
        seen = theirs.step(action)[0]
    state, furniture = theirs.get_sim_state(), theirs.sim.model.body_pos.copy()
    theirs.close()

    world = World(task)
    world.begin(3, protocol)
    for action in actions:
        world.step(action)
    assert np.array_equal(world._env.sim.model.body_pos, furniture)
    assert np.array_equal(world.snapshot()["sim_state"], state)
    for camera in (AGENTVIEW, WRIST):
        assert np.array_equal(world.picture(camera), seen[f"{camera}_image"][::-1, ::-1])
    world.close()


@pytest.mark.soak
def test_check_env_finds_nothing(bench):
    report = acf.check_env("env_libero", workspace=bench.workspace, split="libero_goal")
    assert report.errors == []
    assert [warning for warning in report.warnings if "without moving" not in warning] == []
