import asyncio
import base64
import io
import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from PIL import Image

from agentcanvas_flows.nodes import AgentCanvasError, InputError
from agentcanvas_flows.nodesets._houses import generate_route
from agentcanvas_flows.nodesets._walking.nodes import RandomAction
from tests.harness import TESTS
from tests.nodesets.env.env_habitat.player import Player, write_split
from tests.nodesets.envs import begin
from tests.reference_data import reference


def near(position):
    return pytest.approx(position, abs=1e-5)


def line(start, end):
    return np.linspace(start, end, int(math.dist(start, end) * 4) + 1).tolist()


@pytest.fixture
def hall(tmp_path, monkeypatch):
    """Both real formats, in a hall 4 m wide that a wall closes 10 m along -Z."""
    data = tmp_path / "data"
    spans = [[(-2, -1, -0.1), (2, 14, 0)], [(-2, 10, 0), (2, 10.1, 2)]]
    (data / "mp3d/hall").mkdir(parents=True)
    trimesh.Scene([trimesh.creation.box(bounds=s) for s in spans]).export(
        data / "mp3d/hall/hall.glb"
    )
    start = [0, 0.1, 0]
    goals = [("hall", 0.1, -8), ("hall", 2.5, -8), ("hall", 0.1, -12), ("hall", 0.1, 0)]
    goals += [("gone", 0.1, -8), ("lost", 0.1, -8)]
    episodes = [
        {
            "episode_id": index,
            "scene_id": f"mp3d/{scan}/{scan}.glb",
            "start_position": start,
            "start_rotation": [0, 0, 0, 1],
            "goals": [{"position": [0, y, z], "radius": 3}],
            "instruction": {"instruction_text": "Walk on.", "language": "en-US"},
        }
        for index, (scan, y, z) in enumerate(goals)
    ]
    truth = {
        e["episode_id"]: {"locations": line(start, e["goals"][0]["position"])} for e in episodes
    }
    write_split(data, "val_unseen", episodes, truth)
    monkeypatch.setenv("AGENTCANVAS_DATA", str(data))
    return lambda index=0, dataset="r2r_ce": Player(tmp_path, dataset, index)


@pytest.mark.glossary("Action", "VLN-CE")
def test_a_walk_is_scored_and_saved(hall, tmp_path):
    play = hall()
    assert play.act(*[1] * 32, "stop")["terminated"]
    expected = {"sr": 1, "spl": 1, "ndtw": 1, "tl": 8, "ne": 0, "steps_taken": 33, "collisions": 0}
    assert {name: play.score()[name] for name in expected} == pytest.approx(expected)
    saved = json.loads((tmp_path / "trajectory.json").read_text())
    assert saved["dataset"] == "r2r_ce"
    assert saved["steps"][-1] == {"position": near([0, 0.1, -8]), "heading": 0, "stop": True}
    with pytest.raises(AgentCanvasError, match="ended with STOP"):
        play.act(1)
    play("reset")
    assert play.score()["ne"] == pytest.approx(8)


def test_success_needs_a_stop(hall, caplog):
    play = hall()
    play("step_hightolow", angle="0", distance="6.1")
    assert [play.score()[name] for name in ("sr", "osr", "ne")] == pytest.approx([0, 1, 2])
    assert "sent no STOP" in caplog.text
    assert play.score(assume_stop=True)["sr"] == 1
    play("step_hightolow", angle="STOP", distance="0")
    assert play.score()["sr"] == 1


def test_the_last_step_ends_the_episode(hall):
    play = hall()
    play("reset", {"max_episode_steps": "2", "rgb_resolution": ""})
    assert not play.act(2)["terminated"]
    assert {"terminated": True, "truncated": True}.items() <= play.act(2).items()


@pytest.mark.parametrize(("dataset", "slides"), [("r2r_ce", True), ("rxr_ce", False)])
def test_only_r2r_slides(hall, dataset, slides):
    play = hall(dataset=dataset)
    info = play.act(*["left"] * (4 if slides else 2), *[1] * 20)["info"]
    assert info["collided"] and info["position"][0] == pytest.approx(-1.85 if slides else -1.75)
    assert info["position"][2] == pytest.approx(-2.5 if slides else -1.0, abs=0.06)


def test_tryout_sidesteps_where_sliding_is_off(hall):
    def reached(tryout):
        legs = {"path_angles": "[0, 1.0]", "path_distances": "[1, 5]"}
        return hall(dataset="rxr_ce")("step_path", {"tryout": tryout}, **legs)["info"]["position"]

    assert reached(False)[2] == pytest.approx(-2.2, abs=0.1)
    assert reached(True)[2] < -4


def test_a_pose_is_walked_to_and_never_jumped_to(hall):
    play = hall()
    assert not play("step_pose", target={"position": [0, 0.1, -12]})["info"]["reached"]
    info = play("step_pose", target={"position": [0, 0.1, -4], "orientation": [0, 1, 0, 0]})["info"]
    assert info["orientation"] == pytest.approx([0, 1, 0, 0], abs=1e-9)
    assert play.act(1)["info"]["position"] == near([0, 0.1, -3.75])
    assert play.score()["tl"] == pytest.approx(4.25)


def test_the_panorama_turns_left_and_holds_depth(hall):
    play = hall()
    play.act(*[3] * 6)
    views = play("observe_panorama", {"n_views": 4})["views"]
    reading = Image.open(io.BytesIO(base64.b64decode(views[1]["depth_raw_base64"])))
    assert (views[1]["heading_deg"], np.asarray(reading)[128, 128]) == (90, 1000)
    seen = play("observe_egocentric")
    assert np.array_equal(
        Image.open(io.BytesIO(base64.b64decode(views[0]["rgb_base64"]))), seen["rgb"]
    )
    assert (seen["rgb"].shape, seen["depth"].shape) == ((224, 224, 3), (256, 256))
    assert play("observe_camera_pose")["position"] == near([0, 1.35, 0])
    composite = play("observe_panorama", {"n_views": 6, "representation": "composite"})["composite"]
    assert composite.shape == (448, 896, 3)


@pytest.mark.parametrize(
    ("verb", "inputs"),
    [
        *[("step_discrete", {"action": action}) for action in (-1, 4, True, None, "jump")],
        ("step_hightolow", {"angle": "nan", "distance": "1"}),
        ("step_hightolow", {"angle": "0", "distance": "-1"}),
        ("step_path", {"path_angles": "[0]", "path_distances": "[]"}),
        ("step_pose", {"target": {"position": [0, math.inf, 0]}}),
        ("step_pose", {"target": "here"}),
    ],
)
def test_a_malformed_action_is_refused(hall, verb, inputs):
    with pytest.raises(InputError, match="; send "):
        hall()(verb, **inputs)


def test_missing_scenes_are_listed_before_a_run(hall):
    with pytest.raises(InputError, match=r"missing.*: gone, lost\."):
        asyncio.run(hall().nodeset.check_episodes("val_unseen", list(range(6)), "R2R-CE"))


def test_copies_of_a_scene_must_agree(hall, tmp_path):
    copy = tmp_path / "data/older/hall.glb"
    copy.parent.mkdir()
    copy.write_bytes((tmp_path / "data/mp3d/hall/hall.glb").read_bytes())
    asyncio.run(hall().nodeset.check_episodes("val_unseen", [0], "r2r_ce"))
    trimesh.creation.box().export(copy)
    differ = r"mp3d/hall/hall\.glb and .*older/hall\.glb differ"
    with pytest.raises(InputError, match=differ):
        asyncio.run(hall().nodeset.check_episodes("val_unseen", [0], "r2r_ce"))
    with pytest.raises(InputError, match=differ):
        hall()("reset")


def test_an_episode_whose_goal_is_behind_a_wall_fails(hall):
    with pytest.raises(InputError, match="no walk to its goal"):
        hall(2)("reset")


def test_a_start_at_the_goal_and_an_unreachable_goal_are_counted(hall):
    play = hall(3)
    play.act(play("shortest_path_action")["action"])
    assert {"start_at_goal": 1, "sr": 1, "spl": 1}.items() <= play.score().items()
    play = hall()
    play("reset")
    play.env._goal = np.array([0, 0.1, -12])
    play.act(play("shortest_path_action")["action"])
    assert {"unreachable_goal": 1, "sr": 0, "spl": 0}.items() <= play.score().items()
    assert all(map(math.isfinite, play.score().values()))


def test_generated_instructions_tell_the_way():
    for seed in range(20):
        route = generate_route(str(seed), 3 + seed % 4)
        *doors, last = route.instruction.split(". ")
        assert math.dist(route.waypoints[0], route.waypoints[-1]) >= 6
        assert len(route.house.doorways) == len(route.house.rooms) - 1
        assert last.endswith(f"{route.target.color} {route.target.kind}.")
        for sentence, room in zip(doors, route.rooms[1:], strict=True):
            assert sentence.endswith(route.house.rooms[room].kind)
        dx, dy = np.subtract(route.waypoints[1], route.waypoints[0])
        if "left" in doors[0] or "right" in doors[0]:
            is_left = -dx * math.cos(route.yaw_rad) - dy * math.sin(route.yaw_rad) > 0
            assert is_left == ("left" in doors[0])


def test_random_actions_depend_on_the_episodes_seed_alone():
    def drawn(seed):
        node, ctx = RandomAction(None), SimpleNamespace(episode_seed=seed, draws=None)
        return [asyncio.run(node.forward({}, ctx))["action"] for _ in range(30)]

    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize("dataset", ["r2r_ce", "rxr_ce"])
def test_a_walk_exports_in_its_leaderboards_format(hall, tmp_path, dataset):
    play = hall(dataset=dataset)
    play.act(1, 0)
    play.score()
    (benchmark,) = (b for b in play.nodeset.get_benchmarks() if b.was_played_in(tmp_path))
    exported = json.loads(benchmark.submission([tmp_path], "predictions.json"))
    if dataset == "r2r_ce":
        assert [step["stop"] for step in exported["0"]] == [False, False, True]
    else:
        assert exported == {"instruction_id": 0, "path": [[0, 0.1, 0], near([0, 0.1, -0.25])]}


def test_the_baselines_bound_the_score(bench):
    oracle = bench.evaluate("habitat_shortest_path", episode_count=1)
    assert oracle.metrics["sr"].mean == 1 and oracle.metrics["spl"].mean > 0.97
    chance = bench.evaluate("habitat_random", episode_count=2)
    assert chance.errors == 0 and chance.metrics["ne"].mean > 3


@pytest.mark.soak
@pytest.mark.parametrize(("split", "count"), [("val_unseen", 48), ("train", 96)])
def test_the_oracle_reaches_every_generated_goal(tmp_path, split, count):
    play = Player(tmp_path)
    for index in range(count):
        begin(play.env, split, index)
        while not play.act(play("shortest_path_action")["action"])["terminated"]:
            pass
        score = play.score()
        assert score["sr"] == 1 and score["spl"] > 0.97 and score["ne"] < 0.25, (index, score)


def test_the_saved_simple_navigator_runs_unedited(bench, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "echo")
    graph = reference("data/saved-graphs/graphs/examples/simple_navigator.json")
    summary = bench.evaluate(graph, episode_count=1, step_budget=4)
    assert (summary.completed, summary.metrics["sr"].mean) == (1, 0)


def test_it_imports_on_python_3_8():
    old = Path(sys.prefix) / "py38/bin/python"
    if not old.exists():
        pytest.skip("no Python 3.8 environment: run `make python38`")
    code = "import agentcanvas_flows.nodesets.env.env_habitat as e; e.HabitatNodeSet().get_tools()"
    done = subprocess.run([old, "-c", code], cwd=TESTS.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
