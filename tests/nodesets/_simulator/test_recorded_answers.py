"""The embedded simulator against answers that were recorded on habitat-sim 0.3.3."""

import json
from functools import cache, partial

import numpy as np
import pytest

from agentcanvas_flows.nodesets._simulator import Camera, Pose, open_simulator
from agentcanvas_flows.nodesets._simulator.navmesh_polygons import read_polygons
from agentcanvas_flows.nodesets._simulator.path_finder import PathFinder
from agentcanvas_flows.nodesets._walking import Oracle, Rules, Walk
from agentcanvas_flows.nodesets.env.env_habitat.episode import R2R_BODY, RXR_BODY
from tests.nodesets.scene_files import basis_glb_bytes
from tests.reference_data import reference

pytestmark = pytest.mark.slow

in_every_scene = pytest.mark.parametrize("scene", ["living_room", "two_floors", "yard", "house"])


@cache
def recorded(scene):
    queries = json.loads(reference(f"data/habitat/{scene}.queries.json").read_text())
    simulator = open_simulator()
    simulator.load(reference(f"data/habitat/{scene}.glb"))
    simulator.open_floor(np.array(queries["walks"][0]["start"]))
    return queries, simulator


def is_exactly(found, expected):
    return np.array_equal(found, np.array(expected, np.float32))


def walk_of(simulator, start, yaw_rad, body):
    return Walk(Rules(body, 3), simulator, np.array(start), yaw_rad)


@in_every_scene
def test_snaps_islands_and_bounds(scene):
    queries, simulator = recorded(scene)
    finder = PathFinder(read_polygons(reference(f"data/habitat/{scene}.navmesh")))
    assert is_exactly(simulator.navigation_bounds(), queries["bounds"])
    for query in queries["points"]:
        point = np.array(query["point"])
        assert simulator.is_navigable(point) == query["is_navigable"]
        if query["island"] == -1:
            assert simulator.snap(point) is finder.island(point) is None
        else:
            assert is_exactly(simulator.snap(point), query["snap_point"])
            assert finder.island(point) == query["island"]


@in_every_scene
def test_paths(scene):
    queries, simulator = recorded(scene)
    for query in queries["paths"]:
        ends = np.array([query["start"], query["end"]])
        path = simulator.shortest_path(*ends)
        assert is_exactly(path, query["points"]) if query["found"] else path is None
        expected_m = query["geodesic_distance"] if query["found"] else np.inf
        assert simulator.geodesic_distance(*ends) == pytest.approx(expected_m, abs=1e-4)


@in_every_scene
def test_steps(scene):
    queries, simulator = recorded(scene)
    for query in queries["steps"]:
        ends = np.array([query["start"], query["end"]])
        assert is_exactly(simulator.try_step(*ends, True), query["try_step"])
        assert is_exactly(simulator.try_step(*ends, False), query["try_step_no_sliding"])


@in_every_scene
def test_walks_and_their_collisions(scene):
    queries, simulator = recorded(scene)
    for query in queries["walks"]:
        body = R2R_BODY._replace(sliding=query["sliding"])
        walk = walk_of(simulator, query["start"], query["start_yaw_rad"], body)
        for index, action in enumerate(query["actions"]):
            walk.act(action)
            assert walk.collided == query["collided"][index]
            assert walk.position == pytest.approx(query["positions"][index], abs=1e-4)


@pytest.mark.parametrize("body", [R2R_BODY._replace(sliding=False), RXR_BODY])
def test_the_oracle_arrives_without_sliding(body):
    queries, simulator = recorded("two_floors")
    for query in (q for q in queries["paths"][:120] if q["found"] and q["kind"] == "on"):
        walk = walk_of(simulator, query["start"], 11.1, body)
        left_m = partial(simulator.geodesic_distance, goal=np.array(query["end"]))
        oracle = Oracle(walk, left_m, 0.25)
        while not walk.is_over:
            walk.act(oracle.next_action())
        assert walk.stopped and left_m(walk.position) < 0.25


@in_every_scene
def test_frames(scene):
    frames, simulator = np.load(reference(f"data/habitat/{scene}.frames.npz")), recorded(scene)[1]
    for index, (width, height, hfov_deg) in enumerate(frames["cameras"].tolist()):
        pose = Pose(*(frames[part][index].tolist() for part in ("positions", "rotations")))
        rgb, depth_m = simulator.render(Camera(int(width), int(height), hfov_deg), pose)
        assert np.abs(rgb.astype(int) - frames[f"rgb_{index}"]).mean() < 1
        # Habitat's depth buffer has steps of z² / 167,772 m, and errs by up to two of them.
        within_m = np.maximum(1e-3, 2 * depth_m**2 / 167_772)
        assert (np.abs(depth_m - frames[f"depth_{index}"]) <= within_m).mean() > 0.999


@pytest.mark.parametrize(("name", "mask"), [("srgb_flag_set", 0xFF), ("srgb_flag_cleared", 0xEF)])
def test_basis_colours(tmp_path, name, mask):
    image = bytearray(reference("data/scenes/rgb.basis").read_bytes())
    image[21] &= mask
    (tmp_path / "square.glb").write_bytes(basis_glb_bytes(bytes(image)))
    simulator = open_simulator()
    simulator.load(tmp_path / "square.glb")
    rgb = simulator.render(Camera(160, 120, 70), Pose.from_angles((0, 0, 0), 0)).rgb
    expected = np.load(reference("data/habitat/basis_colours.npz"))[name]
    assert np.abs(rgb.astype(int) - expected).mean() < 1
