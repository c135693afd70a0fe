import hashlib
import math
from collections import Counter

import numpy as np
import pytest

from agentcanvas_flows.nodesets import _houses as houses
from agentcanvas_flows.nodesets._houses import (
    GOAL_CATEGORIES,
    SEMANTIC_CATEGORIES,
    Doorway,
    House,
    Piece,
    Rect,
    Room,
    generate_searches,
    semantic_frame,
)
from agentcanvas_flows.nodesets._houses.semantics import instances
from agentcanvas_flows.nodesets._simulator import BodySize, Camera, Pose, embedded, open_simulator

# Two rooms side by side, with a plant against the wall between them and another far from it.
TWO_ROOMS = House(
    (
        Room("study", Rect(0, 0, 4, 4), "oak", "white"),
        Room("living room", Rect(4.46, 0, 8.46, 4), "oak", "white"),
    ),
    (Doorway((0, 1), Rect(4, 2.2, 4.46, 3.8)),),
    (
        Piece("plant", "green", 0, Rect(3.15, 0.3, 3.95, 1.1), 1),
        Piece("plant", "green", 1, Rect(7.61, 3, 8.41, 3.8), 1),
        Piece("TV", "black", 0, Rect(0.5, 3.5, 2, 3.95), 2),
    ),
)
CAMERA = Camera(96, 72, 79)


def opened(house, start, body="objectnav2022"):
    simulator = open_simulator()
    simulator.load(houses.build_surfaces(house))
    simulator.open_floor(np.array(start, float), BodySize.parse(body))
    return simulator, simulator.snap(np.array(start, float))


def facing(place, piece, height_m=0.88):
    (x, y), eye = piece.footprint.center, np.array([place[0], height_m, place[2]])
    return Pose.from_angles(eye, math.atan2(eye[0] - x, eye[2] + y))


@pytest.mark.parametrize(("split", "digest"), [("val", "84554ee454fd"), ("train", "cd9d23c8e1da")])
def test_the_splits_never_change(split, digest):
    facts = [
        (s.house.content_hash(), s.category, *(f"{v:.3f}" for v in (*s.start, *s.point_goal)))
        for s in generate_searches(split)
    ]
    yaws = [f"{search.yaw_rad:.3f}" for search in generate_searches(split)]
    assert hashlib.sha256(repr((facts, yaws)).encode()).hexdigest()[:12] == digest


def test_the_splits_are_balanced_and_share_no_house():
    val, train = generate_searches("val"), generate_searches("train")
    assert Counter(search.category for search in val) == dict.fromkeys(GOAL_CATEGORIES, 8)
    assert len(train) == 96 and not {s.house for s in val} & {s.house for s in train}


def test_a_search_starts_in_a_room_without_its_goal():
    for search in generate_searches("val") + generate_searches("train"):
        x, _, z = search.start
        goals = instances(search.house, search.category)
        assert goals and all(goal.footprint.distance_m(x, -z) >= 3 for goal in goals)
        assert all(search.house.rooms[goal.room].floor.distance_m(x, -z) > 0 for goal in goals)


@pytest.mark.parametrize("body", ["objectnav2022", "objectnav2023", "radius=0.35,height=1.0"])
def test_view_points_cover_the_mesh_around_every_instance(body):
    simulator, start = opened(TWO_ROOMS, [1, 0, -1], body)
    points = houses.find_view_points(TWO_ROOMS, "plant", simulator, start)
    plants = TWO_ROOMS.find("plant")
    gaps_m = np.array([[p.footprint.distance_m(x, -z) for p in plants] for x, _, z in points])
    assert gaps_m.min(axis=1).max() <= 1.001 and set(gaps_m.argmin(axis=1)) == {0, 1}
    assert max(math.dist(simulator.snap(point), point) for point in points) < 1e-3
    # The other side of the wall is within 1 m too.
    assert not ((points[:, 0] > 4.4) & (points[:, 0] < 6)).any()
    # An agent that walks at the plant succeeds all along the last 0.9 m, even where it bumps.
    tried = 0
    for angle in np.linspace(1.7, 3.2, 12):
        way = np.array([math.cos(angle), 0, -math.sin(angle)])
        place = simulator.snap(np.array([3.55, 0, -0.7]) + 1.5 * way)
        for _ in range(20):
            place = simulator.try_step(place, place - 0.07 * way, False)
            if plants[0].footprint.distance_m(place[0], -place[2]) < 0.9:
                tried += 1
                assert (
                    min(simulator.geodesic_distance(place, point) for point in near(points, place))
                    < 0.1
                )
    assert tried > 100


def near(points, place):
    return points[np.argsort(np.linalg.norm(points - place, axis=1))[:4]]


def unseen_share(search, every):
    """Of the view points, those at which the renderer shows no instance of the category."""
    simulator, start = opened(search.house, search.start)
    points = houses.find_view_points(search.house, search.category, simulator, start)[::every]
    goals, number = instances(search.house, search.category), GOAL_CATEGORIES.index(search.category)
    wide = Camera(64, 96, 100)
    return np.mean(
        [
            not any(number in semantic_frame(simulator, wide, facing(point, g)) for g in goals)
            for point in points
        ]
    )


def test_the_goal_shows_from_its_view_points():
    assert [unseen_share(search, 12) for search in generate_searches("train")[:3]] == [0, 0, 0]


def test_the_semantic_frame_names_what_the_colour_frame_shows(monkeypatch):
    simulator, start = opened(TWO_ROOMS, [1.25, 0, -1])
    pose, passes = facing(start, TWO_ROOMS.pieces[2]), []
    find_faces = embedded.find_faces
    monkeypatch.setattr(embedded, "find_faces", lambda *args: passes.append(find_faces(*args)))
    rgb, depth_m = simulator.render(CAMERA, pose)
    frame = semantic_frame(simulator, CAMERA, pose)
    assert len(passes) == 1 and frame.shape == (72, 96)
    turned = facing(start, TWO_ROOMS.pieces[0])
    assert (semantic_frame(simulator, CAMERA, turned) != frame).any()
    assert (simulator.render(CAMERA, turned).rgb != rgb).any() and len(passes) == 2
    names = np.array(SEMANTIC_CATEGORIES)[frame]
    assert [names[36, 48], names[71, 48], names[36, 2]] == ["tv_monitor", "floor", "wall"]
    assert rgb[36, 48].max() < 90 and depth_m[names == "tv_monitor"].min() > 2.49
    sky = Pose.from_angles([1, 5, -1], 0, 1.2)
    assert set(semantic_frame(simulator, CAMERA, sky).flat) == {
        SEMANTIC_CATEGORIES.index("nothing")
    }


def test_a_new_house_does_not_get_the_last_ones_frame():
    simulator, start = opened(TWO_ROOMS, [1.25, 0, -1])
    pose = facing(start, TWO_ROOMS.pieces[2])
    simulator.render(CAMERA, pose)
    simulator.load(houses.build_surfaces(House(TWO_ROOMS.rooms, TWO_ROOMS.doorways, ())))
    assert SEMANTIC_CATEGORIES[semantic_frame(simulator, CAMERA, pose)[36, 48]] == "wall"
