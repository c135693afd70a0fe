"""env_libero: one episode in the real simulator, and all that needs none."""

import asyncio
import json
import pickle
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.errors import ActionRejectedError, InputError
from agentcanvas_flows.nodesets.env.env_libero import LiberoNodeSet, benchmark, installation, nodes
from agentcanvas_flows.nodesets.env.env_libero.world import World
from tests.libero_assets import libero  # noqa: F401

needs_libero = pytest.mark.usefixtures("libero")
PICKER = """
    import numpy as np

    import agentcanvas_flows as acf


    class Picker:
        observes = ["snapshot"]

        def __init__(self):
            self.plan = None

        def act(self, obs):
            if self.plan is None:
                front = obs["agentview_image"]
                assert front.shape == obs["wrist_image"].shape == (256, 256, 3)
                assert front.std() > 10 and obs["max_steps"] == 280
                objects = obs["snapshot"]["objects"]
                can, basket = (objects[n]["position"] for n in ("alphabet_soup_1", "basket_1"))
                self.plan = [
                    *[([*can[:2], 0.15], 1)] * 30,
                    *[([*can[:2], 0.05], 1)] * 18,
                    *[([*can[:2], 0.05], -1)] * 10,
                    *[([*can[:2], 0.27], -1)] * 20,
                    *[([*basket[:2], 0.27], -1)] * 45,
                    *[([*basket[:2], 0.15], -1)] * 15,
                    *[([*basket[:2], 0.15], 1)] * 150,
                ]
            goal, gripper = self.plan.pop(0)
            move = {"pos": list(goal - obs["state"][:3]), "rot": [0, 0, 0], "gripper": gripper}
            # The protocol plays one action a query. The others would wreck the grasp.
            return acf.Chunk([move, *[[0, 0, 1, 0, 0, 0, -1]] * 4])
"""


def reset_with(**config):
    return [("env_libero__reset", config)]


@needs_libero
def test_a_scripted_arm_puts_the_soup_in_the_basket(bench):
    summary = bench.evaluate(
        f"{bench.write('picker.py', PICKER)}:Picker",
        env="env_libero",
        split="libero_object",
        episode_indices=[3],
        overrides={"reset.protocol": "openvla"},
    )
    (episode,) = summary.episodes
    assert (episode.error, episode.metrics["success"]) == (None, 1)
    assert episode.metrics["steps"] == episode.step_count < 280
    assert episode.instruction == "pick up the alphabet soup and place it in the basket"
    assert list(summary.by_task) == [episode.instruction.replace(" ", "_")]
    assert (summary.actions_per_query, summary.warnings) == (1, [])
    assert summary.privileged[0].source == "observe_objects.snapshot"
    assert summary.conventions["assets"] == installation.ORIGINAL_ASSETS
    assert summary.conventions["mujoco"] == installation.metadata.version("mujoco")


@needs_libero
@pytest.mark.slow
def test_furniture_stands_as_after_the_earlier_episodes():
    """The places are those of LIBERO's own loop at its fourth reset; see test_libero_references."""
    world = World(benchmark.tasks_of("libero_spatial")[4])
    np.random.seed(1)
    world.begin(3, benchmark.PROTOCOLS["openpi"])
    assert np.random.random() == np.random.RandomState(1).random()
    places = [pose["position"][:2] for pose in world.snapshot()["fixtures"].values()]
    world.close()
    assert np.ravel(places) == pytest.approx([0.024482, -0.268503, -0.404355, -0.13286], abs=1e-6)


@needs_libero
@pytest.mark.parametrize(
    ("protocol", "seed", "size", "limit", "per_query"),
    [(None, 7, 256, 220, 5), ("openvla", 0, 256, 220, 1), ("lerobot", 1000, 360, 280, None)],
)
def test_a_protocol_is_followed_and_recorded(protocol, seed, size, limit, per_query, monkeypatch):
    monkeypatch.setattr(installation, "import_libero", lambda: None)
    env, graph = LiberoNodeSet(), reset_with(protocol=protocol)
    asyncio.run(env.prepare(graph))
    assert env.actions_per_query == per_query
    stated = [asyncio.run(env.check_episodes(split, [0], graph)) for split in env.splits]
    assert [each["max_steps"] for each in stated] == [limit, 280, 300, 520, 400]
    assert (stated[0]["furniture_seed"], stated[0]["image_size"]) == (seed, size)
    assert stated[0]["actions_per_query"] == (per_query or "all")
    assert stated[0]["protocol"] == (protocol or "openpi")


@needs_libero
def test_episode_50_t_plus_k_is_task_ts_state_k():
    env = LiberoNodeSet()
    assert [len(env.episodes(split)) for split in env.splits] == [500, 500, 500, 500, 4500]
    episode = env.episodes("libero_10")[2 * 50 + 7]
    assert (episode.content["task_index"], episode.content["initial_state"]) == (2, 7)
    assert episode.instruction == "turn on the stove and put the moka pot on it"


@needs_libero
def test_a_mujoco_that_changes_the_task_is_refused_unless_asked_for(monkeypatch):
    real = installation.metadata.version
    monkeypatch.setattr(
        installation.metadata, "version", lambda n: {"mujoco": "3.3.3"}.get(n) or real(n)
    )
    check = LiberoNodeSet().check_episodes
    with pytest.raises(InputError, match=r"MuJoCo 3\.3\.3 changes .* reset\.any_mujoco=true"):
        asyncio.run(check("libero_goal", [0], reset_with()))
    assert asyncio.run(check("libero_goal", [0], reset_with(any_mujoco=True)))["mujoco"] == "3.3.3"


def test_reset_nodes_must_agree():
    with pytest.raises(InputError, match="nodes differ"):
        asyncio.run(LiberoNodeSet().prepare(reset_with(seed=1) + reset_with(seed=2)))


def test_a_control_is_in_metres_and_its_gripper_opens_at_one():
    env = LiberoNodeSet()
    control = {"pos": [0.2, -0.1, 0], "rot": [0, 0.25, 0], "gripper": 1}
    assert env.numbers_of(control).tolist() == [1, -0.5, 0, 0, 0.5, 0, -1]
    env.follow(replace(env.protocol, absolute_actions=True))
    with pytest.raises(ActionRejectedError, match="absolute_actions"):
        env.numbers_of(control)


@pytest.mark.parametrize(
    "action", [[0] * 6, [np.nan] * 7, np.zeros((2, 7)), "0000000", None, {"pos": [0, 0, 0]}]
)
def test_other_actions_are_rejected(action):
    with pytest.raises(ActionRejectedError, match="The action is"):
        LiberoNodeSet().numbers_of(action)


@pytest.mark.parametrize(
    ("config", "done_at", "steps", "ending"),
    [
        ({}, 99, 5, (False, False)),
        ({"max_chunk_steps": 8}, 99, 6, (False, True)),
        ({}, 2, 2, (True, False)),
    ],
)
def test_a_list_of_actions_stops_at_the_protocols_number_the_limit_or_success(
    config, done_at, steps, ending
):
    env = LiberoNodeSet()
    env._world = SimpleNamespace(step=lambda _: env.steps + 1 == done_at)
    env._episode, env.max_steps = object(), 6
    node = nodes.StepContinuous(env)
    node.config = config
    answer = asyncio.run(node.forward({"action": json.dumps([[0] * 7] * 10)}, None))
    assert (answer["step_index"], answer["terminated"], answer["truncated"]) == (steps, *ending)


def test_the_rotation_vector_keeps_a_negative_w():
    seen = {
        "eef_quat": [np.sin(1.6), 0, 0, np.cos(1.6)],
        "eef_pos": [1, 2, 3],
        "gripper_qpos": [4, 5],
    }
    state = World.state(SimpleNamespace(robot=lambda name: np.array(seen[name])))
    assert state == pytest.approx([1, 2, 3, 3.2, 0, 0, 4, 5])


def test_a_states_file_is_no_program(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "package_folder", lambda: tmp_path)
    (tmp_path / "init_files/suite").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "init_files/suite/task.pruned_init", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(print))
    with pytest.raises(InputError, match="print is no part of an array"):
        benchmark.Task("suite", "task").initial_states()


@needs_libero
def test_set_up_takes_only_whole_assets_and_doctor_follows_it(bench, tmp_path):
    cache, source = {"AGENTCANVAS_CACHE": str(tmp_path / "cache")}, tmp_path / "my assets"

    def seen_by_doctor():
        checks = bench.json("doctor", **cache)["checks"]
        return [check for check in checks if check["name"].startswith("env_libero")]

    (check,) = seen_by_doctor()
    assert check["status"] == "missing" and "agentcanvas setup env_libero" in check["fix"]
    for name in installation._FOLDERS:
        (source / name).mkdir(parents=True)
    done = bench.command("setup", "env_libero", "--assets", source, **cache)
    assert done.returncode == 0 and "are not the original ones" in done.stdout
    (source / "scenes").rmdir()
    done = bench.command("setup", "env_libero", "--assets", source, **cache)
    assert done.returncode == 2 and "lack scenes" in done.stderr
    assert [check["status"] for check in seen_by_doctor()] == ["ok"] * 6


def test_an_edited_asset_changes_the_hash(tmp_path):
    (folder := tmp_path / "assets").mkdir()
    (folder / "wall.xml").write_text("a")
    before = installation._cached_hash(folder)
    (folder / ".gitattributes").write_text("from a download")
    assert installation._cached_hash(folder) == before
    (folder / "wall.xml").write_text("ab")
    assert installation._cached_hash(folder) != before


def test_without_libero_a_run_names_the_command(bench, monkeypatch):
    monkeypatch.setattr(installation, "_version", lambda name: None)
    with pytest.raises(acf.InputError, match="Run: agentcanvas setup env_libero"):
        bench.run(lambda obs: [0] * 7, env="env_libero")


def test_a_nodeset_with_nothing_to_set_up_says_so(bench):
    done = bench.command("setup", "env_mp3d")
    assert done.returncode == 2 and "has nothing to set up" in done.stderr


@needs_libero
def test_without_a_folder_the_assets_come_from_their_makers_once(tmp_path, monkeypatch):
    asked = []

    def download(name, repo_type):
        asked.append((name, repo_type))
        if len(asked) == 1:
            raise OSError("no route")
        for folder in installation._FOLDERS:
            (tmp_path / "hub" / folder).mkdir(parents=True)
        return str(tmp_path / "hub")

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match=r"no route.* with --assets"):
        installation.set_up(None)
    installation.set_up(None)
    installation.set_up(None)
    assert asked == [("lerobot/libero-assets", "dataset")] * 2
    assert (tmp_path / "cache/libero/assets/scenes").is_dir()
