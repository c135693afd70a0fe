"""The body, cameras and limits as settings of reset, and as conventions of a run."""

import asyncio
import base64
import io
import json
import math

import numpy as np
import pytest
import trimesh
from PIL import Image

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._walking import yaw_of
from agentcanvas_flows.nodesets._walking.nodes import Reset, StepPoseByActions
from agentcanvas_flows.nodesets.env.env_habitat import HabitatNodeSet
from agentcanvas_flows.nodesets.env.env_habitat.ground import ON_GRID, ON_NAVMESH
from tests.nodesets.env.env_habitat.player import Player, write_split

RESET = "env_habitat__reset"


@pytest.fixture
def room(tmp_path, monkeypatch):
    """The agent faces a wall 3 m away. Behind it, a wall is 12 m away, and to its sides none."""
    data = tmp_path / "data"
    (data / "room").mkdir(parents=True)
    spans = [
        [(-2, -12, -0.1), (2, 3, 0)],
        [(-2, 3, 0), (2, 3.1, 3)],
        [(-2, -12.1, 0), (2, -12, 3)],
    ]
    trimesh.Scene([trimesh.creation.box(bounds=s) for s in spans]).export(data / "room/room.glb")
    episode = {
        "episode_id": 0,
        "scene_id": "mp3d/room/room.glb",
        "start_position": [0, 0.1, 0],
        "start_rotation": [0, 0, 0, 1],
        "goals": [{"position": [0, 0.1, -2]}],
        "instruction": {"instruction_text": "Walk on.", "instruction_id": 100},
    }
    write_split(data, "val_unseen", [episode], {0: {"locations": [[0, 0.1, 0], [0, 0.1, -2]]}})
    monkeypatch.setenv("AGENTCANVAS_DATA", str(data))

    def play(dataset="r2r_ce", **settings):
        player = Player(tmp_path, dataset)
        player("reset", settings)
        return player

    return play


def middle(picture):
    if isinstance(picture, str):
        picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture))))
    return picture[picture.shape[0] // 2 - 2, picture.shape[1] // 2]


class TurnsAbout:
    def __init__(self):
        self.plan = [2] * 6 + [0]

    def act(self, obs):
        return self.plan.pop(0)


@pytest.mark.parametrize(("turn_angle", "turned_deg"), [(30, 180), (15, 90)])
def test_six_turns_follow_the_turn_angle_which_the_run_records(tmp_path, turn_angle, turned_deg):
    options = {"overrides": {"reset.turn_angle": turn_angle}, "out": str(tmp_path)}
    result = acf.run(TurnsAbout, env="env_habitat", **options)
    (file,) = tmp_path.rglob("trajectory.json")
    first, *_, last = (step["heading"] for step in json.loads(file.read_text())["steps"])
    assert math.degrees(last - first) % 360 == pytest.approx(turned_deg)
    changed = {"turn_angle": 30} if turn_angle == 30 else {}
    assert result.conventions == {"metrics": "vln-ce", "simulator": ON_GRID, **changed}


@pytest.mark.parametrize(
    ("name", "spellings", "recorded"),
    [
        ("body", ["ObjectNav2022", "radius=0.18, height=0.88"], "objectnav2022"),
        ("turn_angle", [30, "30", 30.0], 30),
        ("sliding", [False, "false", "Off", 0], False),
        ("rgb_resolution", [320, "320", 320.0, "320x320"], 320),
        ("depth_resolution", ["640x480", " 640 X 480"], "640x480"),
        ("depth_range", ["0.5-5", ".5, 5.0", [0.5, 5]], "0.5-5"),
        ("hfov", ["", None], None),
    ],
)
def test_a_setting_is_recorded_in_one_spelling(name, spellings, recorded):
    assert {repr(Reset.read_setting({name: each}, name)) for each in spellings} == {repr(recorded)}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("body", ["robot", "radius=-1", "radius=nan", 3]),
        ("turn_angle", [0, -15, 181, "left", True]),
        ("sliding", ["maybe", 2]),
        ("rgb_resolution", [0, 8, 5000, 224.5, "640x", "640x480x3", True, "9" * 5000]),
        ("hfov", [0, 180, math.inf]),
        ("depth_range", ["5", "5-1", "1-1", "-1-5", "0-inf"]),
        ("success_distance", [0, "near"]),
    ],
)
def test_a_bad_setting_is_named(name, values):
    for value in values:
        (fault,) = Reset.check_config({name: value})
        assert fault.startswith(f"config '{name}' is ")


@pytest.mark.parametrize(
    ("dataset", "config", "changed"),
    [
        ("", {"turn_angle": 15, "sliding": True, "body": "default", "scale_depth": True}, []),
        ("RxR-CE", {"turn_angle": 30, "body": "objectnav2022", "rgb_resolution": "640x480"}, []),
        ("rxr_ce", {"turn_angle": 15, "sliding": True, "hfov": 79}, ["turn_angle", "sliding"]),
        # The dataset's height, but not the one that this body brings.
        ("", {"body": "objectnav2022", "camera_height": 1.25}, ["body", "camera_height"]),
        ("", {"rgb_resolution": 224, "depth_range": "0-5"}, ["rgb_resolution", "depth_range"]),
    ],
)
def test_only_a_setting_that_changes_the_task_is_a_convention(dataset, config, changed):
    idle = HabitatNodeSet().idle_settings([(RESET, config)], dataset)
    assert [name for name in Reset.conventions if name not in idle] == changed


def test_two_reset_nodes_must_agree():
    with pytest.raises(InputError, match="differ in their settings"):
        asyncio.run(HabitatNodeSet().prepare([(RESET, {"turn_angle": 30}), (RESET, {})]))


def test_each_camera_has_its_own_shape_and_intrinsics(room):
    play = room(rgb_resolution="64x48", depth_resolution=32, hfov=60, body="objectnav2023")
    seen = play("observe_egocentric")
    assert (seen["rgb"].shape, seen["depth"].shape) == ((48, 64, 3), (32, 32))
    focal = 16 / math.tan(math.radians(30))
    assert seen["intrinsics"] == pytest.approx(
        {"fx": 2 * focal, "fy": 2 * focal, "cx": 32, "cy": 24, "width": 64, "height": 48}
    )
    shape = {"fx": focal, "fy": focal, "cx": 16, "cy": 16, "width": 32, "height": 32}
    assert seen["depth_intrinsics"] == pytest.approx({**shape, "near_m": 0, "far_m": 10})
    assert play("observe_camera_pose")["position"] == pytest.approx([0, 1.41, 0])


@pytest.mark.parametrize(("dataset", "near_m", "far_m"), [("r2r_ce", 0, 10), ("rxr_ce", 0.5, 5)])
def test_depth_is_what_the_datasets_sensor_reads(room, dataset, near_m, far_m):
    reading = (3 - near_m) / (far_m - near_m)
    assert middle(room(dataset, scale_depth=True)("observe")["depth"]) == pytest.approx(reading)
    play = room(dataset)
    assert middle(play("observe")["depth"]) == pytest.approx(3)
    views = play("observe_panorama", {"n_views": 4})["views"]
    for key, full in (("depth_base64", 255), ("depth_raw_base64", 1000)):
        readings = [middle(view[key]) / full for view in views]
        assert readings == pytest.approx([reading, 0, 1, 0], abs=0.6 / full)
    assert middle(views[0]["depth_base64"]).dtype == np.uint8
    play("step_hightolow", angle=math.pi, distance=0)
    depth = play("observe")["depth"]
    assert (depth.min(), depth.max(), depth.dtype) == (near_m, far_m, np.float32)


def test_a_run_of_an_earlier_release_goes_on_with_its_own_depth(room, tmp_path):
    play = Player(tmp_path, "r2r_ce")
    play.env._begin_episode({"dataset": "r2r_ce", "split": "val_unseen"}, 0, 0, revision=1)
    views = play("observe_panorama", {"n_views": 2})["views"]
    assert [middle(view["depth_base64"]) for view in views] == [3000, 12_000]
    play.act(*[2] * 12)
    assert middle(play("observe")["depth"]) == pytest.approx(12)
    stated = asyncio.run(play.env.check_episodes("val_unseen", [0], "rxr_ce", revision=1))
    assert stated == {"simulator": ON_NAVMESH, "body": "0.18 m in radius and 0.88 m tall"}


@pytest.mark.parametrize(("revision", "budget"), [(1, 500), (2, 5000)])
def test_a_run_of_an_earlier_release_keeps_its_budget(room, revision, budget):
    env = HabitatNodeSet()
    asyncio.run(env.prepare([(RESET, {"max_episode_steps": "5000"})]))
    chosen = {"dataset": "r2r_ce", "split": "val_unseen"}
    assert env._begin_episode(chosen, 0, 0, revision=revision).step_budget == budget


def test_a_run_is_not_resumed_with_a_setting_that_its_release_ignored(room):
    def check(**config):
        nodes, env = [(RESET, config)], HabitatNodeSet()
        return asyncio.run(env.check_episodes("val_unseen", [0], "r2r_ce", (), nodes, revision=1))

    assert check(turn_angle=15, rgb_resolution="512", max_episode_steps="5000") == check()
    with pytest.raises(InputError, match="ignored turn_angle, scale_depth on env_habitat__reset"):
        check(turn_angle=30, scale_depth=True)


def test_a_wider_body_stops_further_from_the_wall(room):
    def gap_m(**settings):
        return 3 + room(**settings).act(*[1] * 14)["info"]["position"][2]

    assert gap_m(body="radius=0.5") - gap_m() == pytest.approx(0.4, abs=0.051)


@pytest.mark.parametrize("sliding", [True, False])
def test_sliding_is_a_setting(room, sliding):
    x, _, _ = room(sliding=sliding).act(2, *[1] * 20)["info"]["position"]
    assert x == pytest.approx(-1.29 if sliding else -0.76, abs=0.05)


def test_the_success_distance_decides_success(room):
    for success_distance, expected in ((2.1, 1), (1.9, 0)):
        play = room(success_distance=success_distance)
        play.act(0)
        assert [play.score()[name] for name in ("sr", "osr", "spl")] == [expected] * 3


def test_a_longer_episode_gets_the_budget_for_it(room):
    assert room(max_episode_steps=800).env.step_budget == 800
    assert room(max_episode_steps=80).env.step_budget == 500


def test_walking_to_a_pose_by_actions_counts_each_and_never_stops(room):
    def walked(play, z):
        node = StepPoseByActions.of(play.env)
        return asyncio.run(node.forward({"target": {"position": [0, 0.1, z]}}, None))

    play = room()
    info = walked(play, -2)["info"]
    assert (info["reached"], info["step_index"], play.env.walk.stopped) == (True, 7, False)
    info = walked(play, 11)["info"]
    assert (info["reached"], info["step_index"]) == (False, 57)
    assert abs(yaw_of(info["orientation"])) == pytest.approx(math.pi)
    assert walked(room(max_episode_steps=3), -2)["truncated"]


@pytest.mark.parametrize(
    "settings",
    [
        {"turn_angle": 25, "sliding": False},
        {"turn_angle": 90, "body": "objectnav2022", "sliding": False},
        {"turn_angle": 7.5, "body": "radius=0.3,height=1.0", "success_distance": 0.1},
    ],
)
def test_the_oracle_arrives_under_other_settings(tmp_path, settings):
    play = Player(tmp_path)
    play("reset", settings)
    while not play.act(play("shortest_path_action")["action"])["terminated"]:
        pass
    assert play.score()["sr"] == 1 and play.score()["ne"] < 0.25
    stated = asyncio.run(play.env.check_episodes("val_unseen", [0], nodes=[(RESET, settings)]))
    assert stated["simulator"] == (ON_NAVMESH if "body" in settings else ON_GRID)


@pytest.mark.parametrize("dataset", ["r2r_ce", "rxr_ce"])
def test_scoring_an_export_names_the_settings_that_changed_its_task(room, tmp_path, dataset):
    play = room(dataset, turn_angle=45, success_distance=1, hfov=79 if dataset == "rxr_ce" else 90)
    play.act(1, 0)
    assert play.score()["sr"] == 0
    (benchmark,) = (b for b in play.nodeset.get_benchmarks() if b.name == dataset)
    (file := tmp_path / "p.json").write_text(benchmark.submission([tmp_path], "p.json"))
    scored = benchmark.score(file, "val_unseen", tmp_path / "data", None, True)
    assert scored.convention == "vln-ce, but played with success_distance=1, turn_angle=45"
    assert scored.episodes["0"]["sr"] == 1 and "turn_angle=45" in scored.warnings[0]
