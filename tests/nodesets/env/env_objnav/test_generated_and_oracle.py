"""The `generated` dataset as it plays, its semantic frame, and the two baselines."""

import numpy as np
import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import embedded
from agentcanvas_flows.nodesets._walking import LOOK_DOWN, Walk
from agentcanvas_flows.nodesets.env.env_objnav import OvonNodeSet, PointNavNodeSet
from agentcanvas_flows.nodesets.env.env_objnav.measures import stray_share
from agentcanvas_flows.nodesets.env.env_objnav.oracle import oracle_for
from tests.nodesets.env.env_objnav.searcher import Searcher
from tests.reference_data import reference


def follow_oracle(play):
    while not play.env.walk.is_over:
        play.env.step(play.env.oracle.next_action())
    return play.env.score()


@pytest.fixture(scope="module")
def play():
    return Searcher("generated", "train")


def test_listing_loads_no_scene(monkeypatch):
    monkeypatch.setattr(embedded.EmbeddedSimulator, "load", None)
    listed = Searcher("generated").listed()
    assert len({each.episode_id for each in listed}) == 48
    assert len({each.scene_id for each in listed}) == 12


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"body": "objectnav2023"},
        {"body": "default", "turn_angle": 25, "sliding": True},
        {"body": "radius=0.4,height=1.0", "success_distance": 0.05},
    ],
)
def test_the_oracle_arrives_with_any_body(play, settings):
    for index in range(4):
        play.begin(index, **settings)
        score = follow_oracle(play)
        assert score["success"] == 1 and score["spl"] > 0.85 and score["path_length"] > 2


def test_the_oracle_goes_on_from_where_a_disobedient_agent_is(play):
    play.begin(0)
    play("shortest_path_action")
    play.act(2, 2, 2, 2, 1, 1, 1, 1, 3, 1, 1)
    assert follow_oracle(play)["success"] == 1


def test_the_oracle_passes_over_a_view_point_at_which_nobody_can_arrive(play):
    play.begin(0)
    env, start = play.env, play.env.walk.position
    far = env.record.goal.view_points[0]
    walk = Walk(env.walk.rules, env.walk.simulator, start, 0.3)
    oracle = oracle_for(walk, np.array([start + np.array([0.5, -0.15, 0]), far]))
    while not walk.is_over:
        walk.act(oracle.next_action())
    assert walk.stopped and np.linalg.norm(walk.position - far) < 0.1


def test_the_oracle_arrives_in_pointnav():
    play = Searcher("generated", "train", PointNavNodeSet)
    for index in range(4):
        play.begin(index)
        score = follow_oracle(play)
        assert score["success"] == 1 and score["spl"] > 0.95 and score["path_length"] > 2


@pytest.mark.parametrize("task", ["objectnav", "ovon"])
def test_the_oracle_arrives_in_the_made_cases(task, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(reference("data/objectnav/made")))
    monkeypatch.setenv("AGENTCANVAS_SCENES", str(reference("data/habitat")))
    play = Searcher("hm3d", "val", OvonNodeSet) if task == "ovon" else Searcher()
    hopeless = 0
    for index in range(len(play.listed())):
        play.begin(index, body="default")
        env = play.env
        # Some cases have only a view point that is 0.15 m below the mesh, or on another island.
        is_sunk = stray_share(env.record.goal.view_points, env.walk.simulator.snap) == 1
        if env.walk_to_goal() is None or (is_sunk and env.success_distance_m < 0.15):
            hopeless += 1
        else:
            assert follow_oracle(play)["success"] == 1, index
    assert hopeless <= (6 if task == "objectnav" else 0)


def test_a_body_that_fits_nowhere_is_refused(play):
    with pytest.raises(InputError, match=r"reset\.body"):
        play.begin(0, body="radius=0.2,height=3.0")


def test_the_semantic_frame_follows_the_colour_camera(play):
    category = play.begin(0, rgb_resolution="64x48")["object_category"]
    frame, names = play("observe_semantic").values()
    assert frame.shape == (48, 64) and names[play("observe")["objectgoal"][0]] == category
    assert names.index("wall") in frame
    play.act(LOOK_DOWN, LOOK_DOWN, LOOK_DOWN)
    assert set(play("observe_semantic")["semantic"].flat) == {names.index("floor")}


def test_the_baselines_bound_the_score(bench):
    oracle = bench.evaluate("objnav_shortest_path", episode_count=1)
    assert oracle.metrics["success"].mean == 1 and oracle.privileged
    chance = bench.evaluate("objnav_random", episode_count=2)
    assert chance.errors == 0 and not chance.privileged
    assert chance.metrics["distance_to_goal"].mean > 1


@pytest.mark.soak
@pytest.mark.parametrize("body", ["objectnav2022", "objectnav2023", "default"])
@pytest.mark.parametrize(("split", "count"), [("val", 48), ("train", 96)])
def test_the_oracle_reaches_every_generated_goal(split, count, body):
    play = Searcher("generated", split)
    for index in range(count):
        play.begin(index, body=body)
        score = follow_oracle(play)
        assert score["success"] == 1 and score["spl"] > 0.8, (index, score)
