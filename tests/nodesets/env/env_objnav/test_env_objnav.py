"""ObjectNav, OVON and PointNav, played in a hall whose distances are known."""

import asyncio
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import BODIES
from agentcanvas_flows.nodesets._simulator.navmesh_polygons import read_polygons
from agentcanvas_flows.nodesets._simulator.navmesh_supply import navmesh_for
from agentcanvas_flows.nodesets._simulator.path_finder import PathFinder
from agentcanvas_flows.nodesets.env.env_objnav import (
    ObjectNavNodeSet,
    OvonNodeSet,
    PointNavNodeSet,
    environment,
)
from agentcanvas_flows.nodesets.env.env_objnav.measures import score_search
from tests.nodesets.env.env_objnav.searcher import Searcher, episode, goal, write
from tests.reference_data import REPO, reference

SMALL = {"rgb_resolution": 16, "depth_resolution": 16}
STOP, FORWARD, LEFT, RIGHT, UP, DOWN = range(6)
CHAIR, BED, HERE, ISLAND, LOW = range(5)


@pytest.fixture(scope="module")
def hall(tmp_path_factory):
    """A floor of 8 by 6 m with a wall at x = 4 that leaves a gap, a far wall, and an island."""
    root = tmp_path_factory.mktemp("data")
    boxes = [
        [(0, 0, -0.1), (8, 6, 0)],
        [(4, 0, 0), (4.2, 4.5, 2)],
        [(0, 6, 0), (8, 6.2, 3)],
        [(12, 0, -0.1), (15, 3, 0)],
    ]
    scene = root / "hall.glb"
    trimesh.util.concatenate([trimesh.creation.box(bounds=b) for b in boxes]).export(scene)

    def height(body):
        finder = PathFinder(read_polygons(navmesh_for(scene, BODIES[body])))
        return finder.snap(np.array([3, 0, -1]))[1]

    y = height("objectnav2022")
    goals = {
        # The first is the nearest in a straight line, and behind the wall.
        "chair": [goal((4.7, y, -1), (13, y, -1)), goal((3, y, -4), (3, y, -5), (1, y, -5))],
        "bed": [goal((3, y, -2)), goal((3, y, -3))],
        "here": [goal((3, y, -1))],
        "island": [goal((13, y, -1))],
        "low": [goal((3.01, y - 0.15, -2))],
    }
    write(
        root / "objectnav/mp3d/v1/val/val.json.gz",
        [episode(name, (3, y, -1)) for name in goals],
        goals_by_category={f"hall.glb_{name}": objects for name, objects in goals.items()},
        category_to_task_category_id={name: number for number, name in enumerate(goals)},
    )
    sunk = [goal(*[(x, y - 0.1, -2) for x in (1, 2)], *[(x, y, -3) for x in (1, 2, 3)])]
    write(root / "objectnav/mp3d/v1/sunk/sunk.json.gz", [episode(start=(3, y, -1), goals=sunk)])
    many = [goal(*[(x / 10, y, -3) for x in range(10, 30)])]
    both = [episode(start=(3, y, -1), goals=many), episode("low", (3, y, -1), goals=goals["low"])]
    write(root / "objectnav/mp3d/v1/hidden/hidden.json.gz", both)
    write(root / "objectnav/mp3d/v1/afloat/afloat.json.gz", [episode(start=(9, y, -1), goals=many)])
    y = height("objectnav2023")
    search = episode("seat", (3, y, -1), "hm3d/val//hall.glb", children_object_categories=["pew"])
    seats = {"hall.glb_seat": [goal((3, y, -5))], "hall.glb_pew": [goal((3, y, -2.2))]}
    write(root / "ovon/hm3d/val_seen/val_seen.json.gz", [search], goals_by_category=seats)
    y = height("default")
    walk = episode(None, (3, y, -1), goals=[{"position": [2, y, -2]}])
    write(root / "pointnav/mp3d/v1/val/val.json.gz", [walk])
    walk = episode(None, (3, y, -1), goals=[{"position": [2, y - 0.3, -2]}])
    write(root / "pointnav/mp3d/v1/sunk/sunk.json.gz", [walk])
    return root


@pytest.fixture
def play(hall, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(hall))
    return Searcher("mp3d_v1")


def some(metrics, **wanted):
    return {name: metrics[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)


def test_the_distance_is_the_shortest_walk_to_any_view_point(play):
    assert play.begin(CHAIR, **SMALL)["object_category"] == "chair"
    assert play("observe_distance")["distance_to_goal"] == pytest.approx(3)
    play.act(*[FORWARD] * 6)
    assert some(play.score(), success=0, spl=0, soft_spl=0.5, distance_to_goal_reward=0.25)
    play.act(*[FORWARD] * 6)
    assert some(play.score(), success=0, soft_spl=1, distance_to_goal=0)
    assert play.act(STOP) == {
        "reward": 0,
        "terminated": True,
        "truncated": False,
        "info": {"step_count": 13, "action": STOP},
    }
    assert some(play.score(), success=1, spl=1, path_length=3, steps_taken=13, stopped=1)


def test_a_farther_object_succeeds_but_is_measured_against_the_nearest(play):
    play.begin(BED, **SMALL)
    play.act(*[FORWARD] * 8, STOP)
    assert some(play.score(), success=1, spl=0.5, soft_spl=0.5)


def test_success_needs_a_distance_strictly_under_the_radius():
    assert [score_search(2, d, 2, True, 0.1)["success"] for d in (0.1, 0.0999)] == [0, 1]


def test_a_start_at_the_goal_and_a_goal_out_of_reach(play):
    play.begin(HERE, **SMALL)
    play.act(STOP)
    assert some(play.score(), start_at_goal=1, success=1, spl=1, soft_spl=1)
    play.begin(HERE, **SMALL)
    play.act(FORWARD, STOP)
    assert some(play.score(), start_at_goal=1, success=0, spl=0, soft_spl=0)
    play.begin(ISLAND, **SMALL)
    play.act(STOP)
    assert some(metrics := play.score(), unreachable_goal=1, success=0, spl=0, soft_spl=0)
    assert "distance_to_goal" not in metrics and all(map(math.isfinite, metrics.values()))


@pytest.mark.parametrize(("radius_m", "success"), [(None, 0), (0.25, 1)])
def test_a_view_point_keeps_its_own_height(play, radius_m, success):
    play.begin(LOW, success_distance=radius_m, **SMALL)
    play.act(*[FORWARD] * 4, STOP)
    assert some(play.score(), success=success, distance_to_goal=math.hypot(0.15, 0.01))


@pytest.mark.parametrize(
    ("index", "radius_m", "is_off"), [(LOW, None, 1), (LOW, 0.25, 0), (CHAIR, None, 0)]
)
def test_an_episode_that_no_agent_can_win_says_so(play, caplog, index, radius_m, is_off):
    play.begin(index, success_distance=radius_m, **SMALL)
    play.act(STOP)
    assert some(play.score(), success=0, goal_off_mesh=is_off)
    assert ("no agent can succeed" in caplog.text) == is_off


def test_a_stop_as_the_last_action_succeeds(play):
    for last, success in ((STOP, 1), (UP, 0)):
        play.begin(BED, max_episode_steps=5, **SMALL)
        ended = play.act(*[FORWARD] * 4, last)
        assert (ended["terminated"], ended["truncated"]) == (True, not success)
        assert play.score()["success"] == success


def test_the_sensors_are_habitat_labs(play):
    play.begin(BED, turn_angle=15)
    play.act(*[FORWARD] * 8)
    seen = play("observe")
    assert seen.keys() == {port.name for port in ObjectNavNodeSet.observation_ports}
    assert seen["rgb"].shape == (480, 640, 3) and seen["objectgoal"].tolist() == [BED]
    # The far wall is 3 m ahead.
    assert seen["depth"][240, 320] == pytest.approx(2.5 / 4.5, abs=1e-4)
    assert seen["depth"].dtype == np.float32 and seen["depth_range"] == [0.5, 5]
    play.begin(BED, turn_angle=15, **SMALL)
    play.act(*[LEFT] * 5, FORWARD, *[UP] * 4)
    seen = play("observe")
    assert [*seen["compass"], *seen["gps"]] == pytest.approx([1.309, 0.065, -0.241], abs=1e-3)
    assert seen["camera_tilt"] == pytest.approx(math.radians(120))
    assert play("observe_egocentric")["compass"] == pytest.approx(math.radians(75))
    assert play("observe_camera_pose")["position"] == seen["pose"]["position"]
    assert play.env.live_picture().shape == (16, 16, 3) and play.env.floor_plan()


def test_the_distance_is_measured_only_for_scoring(play, monkeypatch):
    asked, measure = [], environment.nearest_walk
    monkeypatch.setattr(environment, "nearest_walk", lambda *a: asked.append(a) or measure(*a))
    play.begin(CHAIR, **SMALL)
    for _ in range(5):
        play("step_discrete", action=FORWARD)
        play("observe")
    assert not asked
    assert play("step_discrete", action=STOP)["info"]["metrics"] == play.score()
    assert len(asked) == 2


def test_step_pose_counts_each_action_and_never_stops(play):
    play.begin(CHAIR, **SMALL)
    moved = play("step_pose", target={"position": [3, 0.1, -4]})
    assert moved["info"]["step_count"] == 11 and not moved["terminated"]


def test_view_points_off_the_mesh_are_refused_before_and_at_the_start(play):
    play.check([LOW])
    sunk = Searcher("mp3d_v1", "sunk")
    for attempt in (sunk.check, sunk.begin):
        with pytest.raises(InputError, match=r"hall\.glb, 40% of the view points lie 0\.1 m or"):
            attempt()
    with pytest.raises(InputError, match=r"the body objectnav2022: leave reset\.body out"):
        play.check(body="radius=1.2,height=1")


@pytest.mark.parametrize(
    ("kind", "split", "said"),
    [
        (ObjectNavNodeSet, "hidden", "50% of the episodes' goals lie 0.1 m or more off"),
        (ObjectNavNodeSet, "afloat", "100% of the starts lie 0.5 m or more off"),
        (PointNavNodeSet, "sunk", "100% of the episodes' goals lie 0.2 m or more off"),
    ],
)
def test_goals_and_starts_off_the_mesh_are_refused(play, kind, split, said):
    with pytest.raises(InputError, match=said):
        Searcher("mp3d_v1", split, kind).check()


def test_a_scene_file_has_no_semantic_frame(play):
    nodes = [("env_objnav__observe_semantic", {})]
    with pytest.raises(InputError, match="mp3d_v1 has none"):
        asyncio.run(play.env.check_episodes("val", [0], "mp3d_v1", nodes))
    used = {"frontier_agent__recognise_semantic"}
    with pytest.raises(InputError, match="mp3d_v1 has none"):
        asyncio.run(play.env.check_episodes("val", [0], "mp3d_v1", node_types=used))
    play.begin(**SMALL)
    with pytest.raises(InputError, match="only the generated houses"):
        play("observe_semantic")


def test_each_dataset_has_its_benchmarks_configuration(play):
    names = ("body", "camera_height", "rgb_resolution", "hfov", "turn_angle", "success_distance")
    for kind, dataset, wanted in (
        (ObjectNavNodeSet, "generated", ("objectnav2022", 0.88, "640x480", 79, 30, 0.1)),
        (ObjectNavNodeSet, "v1", ("objectnav2022", 0.88, "640x480", 79, 30, 0.1)),
        (ObjectNavNodeSet, "v2", ("objectnav2023", 1.31, "480x640", 42, 30, 0.1)),
        (OvonNodeSet, "hm3d", ("objectnav2023", 1.31, "360x640", 42, 30, 0.25)),
        (PointNavNodeSet, "gibson_v1", ("default", 1.25, 256, 90, 10, 0.2)),
    ):
        stated = environment.conventions_of(kind().usual_rules(dataset))
        assert tuple(stated[name] for name in names) == wanted
        assert stated["sliding"] == (kind is PointNavNodeSet)
    assert play.check(turn_angle=10) == {**play.check(), "turn_angle": 10}


def test_ovon_counts_a_child_category_and_has_depth_only_on_request(play, caplog):
    ovon = Searcher("", "val_seen", OvonNodeSet)
    assert ovon.check()["scenes"] == "HM3D of unknown version" and "scenes" not in play.check()
    assert "need HM3D 0.2" in caplog.text and "published split has 3000" in caplog.text
    assert ovon.check()["split_files"].endswith(" episodes, not 3000")
    ovon.begin(rgb_resolution=16)
    assert not {"depth", "objectgoal"} & {*ovon("observe"), *ovon("observe_egocentric")}
    ovon.act(*[FORWARD] * 4, STOP)
    assert some(ovon.score(), success=1, spl=1, distance_to_goal=0.2)
    ovon.begin(rgb_resolution=16, depth_range="0.5-5")
    assert ovon("observe")["depth"].shape == (16, 16)


def test_pointnav_gives_the_goals_distance_and_bearing(play):
    walker = Searcher("mp3d_v1", kind=PointNavNodeSet)
    assert walker.begin(**SMALL)["episode_id"] == "41"
    assert walker("observe")["pointgoal"] == pytest.approx([math.sqrt(2), math.pi / 4])
    walker.act(*[FORWARD] * 4, *[LEFT] * 9)
    assert walker("observe")["pointgoal"] == pytest.approx([1, 0], abs=1e-4)
    with pytest.raises(InputError, match="action is 4"):
        walker.act(UP)
    walker.act(*[FORWARD] * 4, STOP)
    assert some(walker.score(), success=1, spl=math.sqrt(2) / 2)


AGENTS = """
import agentcanvas_flows as acf

def blind(obs):
    return "FORWARD" if obs["gps"][0] < 0.9 and obs["compass"][0] == 0 else "STOP"

@acf.observes("distance_to_goal", "pose")
def told(obs):
    return "FORWARD" if obs["distance_to_goal"] > 0.1 and obs["pose"] else "STOP"
"""


def test_an_evaluation_gives_results_by_category_and_audits_the_agent(play, hall, bench):
    file = bench.write("agents.py", AGENTS)
    options = {"env": "env_objnav", "dataset": "mp3d_v1", "data": hall}
    options["overrides"] = {f"reset.{name}": value for name, value in SMALL.items()}
    summary = bench.evaluate(f"{file}:blind", episode_indices=[CHAIR, BED], **options)
    rates = {name: task.metrics["success"].mean for name, task in summary.by_task.items()}
    assert rates == {"bed": 1, "chair": 0} and not summary.privileged
    assert some(summary.conventions, success_distance=0.1, rgb_resolution=16)
    told = bench.run(f"{file}:told", **options)
    assert told.metrics["spl"] == 1 and len(told.privileged) == 2


def test_ovon_passes_check_env(play, hall, bench):
    assert acf.check_env("env_ovon", workspace=bench.workspace, data=hall).errors == []


def test_the_saved_graph_plays_unedited(bench, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "echo")
    (graph,) = reference("data/saved-graphs/graphs").rglob("objnav_hm3d.json")
    summary = bench.evaluate(graph, episode_count=1, step_budget=3)
    assert (summary.completed, summary.metrics["success"].mean) == (1, 0)


@pytest.mark.parametrize("kind", [ObjectNavNodeSet, OvonNodeSet])
def test_the_nodes_have_agentcanvass_ports(kind):
    ours = {node.node_type.partition("__")[2]: node for node in kind().get_tools()}
    types = json.loads(reference("data/saved-graphs/node-ports.json").read_text())["node_types"]
    theirs = {k.partition("__")[2]: v for k, v in types.items() if k.startswith("env_objnav__")}
    assert len(theirs) == 7
    for verb, ports in theirs.items():
        node = ours[verb]
        inputs = {p.name + "?" * p.optional: p.wire_type for p in node.input_ports}
        assert inputs == ports["inputs"]
        assert {(p.name, p.wire_type) for p in node.output_ports} >= ports["outputs"].items()


def test_it_imports_on_python_3_8():
    old = Path(sys.prefix) / "py38/bin/python"
    if not old.exists():
        pytest.skip("no Python 3.8 environment: run `make python38`")
    code = "import agentcanvas_flows.nodesets.env.env_objnav as e; e.OvonNodeSet().get_tools()"
    done = subprocess.run([old, "-c", code], cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
