"""The path finder's rules, on meshes whose answers can be worked out by hand."""

import math
import struct
from itertools import pairwise

import numpy as np
import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import DEFAULT_BODY, BodySize
from agentcanvas_flows.nodesets._simulator.interface import path_length
from agentcanvas_flows.nodesets._simulator.navmesh import find_saved_navmesh, read_navmesh_bounds
from agentcanvas_flows.nodesets._simulator.navmesh_polygons import check_navmesh, read_polygons
from agentcanvas_flows.nodesets._simulator.path_finder import PathFinder
from tests.nodesets.navmesh_files import cells, navmesh_of
from tests.reference_data import reference

ROOMS = cells("""
    ...#..
    ##.#..
    ...#..
""")
SHORT = BodySize(0.18, 0.88)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "hall.navmesh"


@pytest.fixture
def finder(file):
    def made(polygons, **options):
        file.write_bytes(navmesh_of(polygons, **options))
        return PathFinder(read_polygons(file))

    return made


def near(found, expected):
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, atol=1e-5)


def test_a_point_snaps_within_2_m_around_and_4_m_above(finder):
    rooms = finder(ROOMS)
    assert near(rooms.snap((0.5, 3.9, 0.25)), (0.5, 0, 0.25))
    assert near(rooms.snap((-1.9, 0, 0.5)), (0, 0, 0.5))
    assert rooms.snap((-2.1, 0, 0.5)) is None
    assert rooms.snap((math.nan, 0, 0)) is rooms.snap((0, math.nan, 0)) is None
    assert rooms.snap((1e300, 0, 0)) is None
    points = [(0.5, 0.49, 0.5), (0.5, 0.51, 0.5), (-0.009, 0, 0.5), (-0.011, 0, 0.5)]
    assert [rooms.is_navigable(np.array(point)) for point in points] == [True, False, True, False]


def test_the_surface_follows_the_detail_triangles(finder):
    mound = finder(cells(".", side=2), peaks={0: (1, 0.4, 1)})
    assert near(mound.snap((0.5, 0, 1)), (0.5, 0.2, 1))
    assert near(mound.try_step((0.5, 0.2, 1), (0.75, 0.2, 1), True), (0.75, 0.3, 1))


@pytest.mark.parametrize("version", [1, 2])
def test_a_path_turns_at_the_corners_of_a_wall(finder, version):
    path = finder(ROOMS, version=version).shortest_path((0.5, 0, 0.5), (0.5, 0, 2.5))
    assert near(path, [(0.5, 0, 0.5), (2, 0, 1), (2, 0, 2), (0.5, 0, 2.5)])


def test_the_ends_of_a_path_keep_their_height_only_above_the_mesh(finder):
    rooms = finder(ROOMS)
    assert near(rooms.shortest_path((0.5, 1, 0.5), (2.5, 1, -1)), [(0.5, 1, 0.5), (2.5, 0, 0)])
    assert near(rooms.shortest_path((0.5, 1, 0.5), (0.5, 2, 0.5)), [(0.5, 0, 0.5)] * 2)


def test_no_path_and_no_slide_leads_towards_another_island(finder):
    rooms = finder(ROOMS)
    assert [rooms.island((x, 0, 0.5)) for x in (0.5, 4.5, 20)] == [0, 1, None]
    assert rooms.shortest_path((0.5, 0, 0.5), (4.5, 0, 0.5)) is None
    assert near(rooms.try_step((2.5, 0, 0.5), (3.4, 0, 0.9), True), (3, 0, 0.9))
    assert near(rooms.try_step((2.5, 0, 0.5), (3.6, 0, 0.9), True), (2.5, 0, 0.5))


def test_without_sliding_a_step_ends_where_it_meets_the_wall(finder):
    assert near(finder(ROOMS).try_step((0.8, 0, 0.2), (1.6, 0, -0.2), False), (1.2, 0, 0))


def test_a_polygon_that_is_not_walkable_is_a_wall(finder):
    row = finder(cells("..."), closed={1})
    assert row.shortest_path((0.5, 0, 0.5), (2.5, 0, 0.5)) is None
    assert near(row.try_step((0.9, 0, 0.5), (1.15, 0, 0.5), True), (1, 0, 0.5))


def test_a_ramp_leads_to_the_floor_above(finder):
    lower, ramp = cells("#.... #...."), cells("##### ##### ####.")
    ramp += cells("#...", height=lambda x, z: 4 - x, origin=(0, 2))
    upper = cells("..... ..... .####", height=lambda x, z: 3)
    house = finder(lower + ramp + upper)
    assert [house.snap((2.5, y, 0.5))[1] for y in (1.4, 1.6)] == [0, 3]
    path = house.shortest_path((2.5, 0, 1.5), (2.5, 3, 1.5))
    assert near(path, [(2.5, 0, 1.5), (4, 0, 2), (1, 3, 2), (2.5, 3, 1.5)])
    assert near(house.try_step((4.1, 0, 2.5), (3.85, 0, 2.5), True), (3.85, 0.15, 2.5))


def test_habitats_limits_on_a_corridor_and_on_a_search_hold(finder):
    row = finder(cells("." * 257))
    assert path_length(row.shortest_path((0.5, 0, 0.5), (255.5, 0, 0.5))) == 255
    assert row.shortest_path((0.5, 0, 0.5), (256.5, 0, 0.5)) is None
    for width, is_found in ((20, True), (60, False)):
        # The goal lies just behind a long wall, so the search floods all before it.
        plan = " ".join(["." * width + "#."] * 70 + ["." * (width + 2)])
        path = finder(cells(plan)).shortest_path((width - 0.5, 0, 0.5), (width + 1.5, 0, 0.5))
        assert (path is not None) == is_found


def test_random_walks_stay_on_the_mesh_and_paths_are_walkable(finder):
    rng = np.random.default_rng(0)
    plan = " ".join("".join(rng.choice([".", "#"], 12, p=[0.8, 0.2])) for _ in range(12))
    squares = cells(plan, 0.6, lambda x, z: 0.2 * math.sin(x + z), origin=(100, -70))
    mesh, walked = finder(squares), 0
    for first, last in rng.integers(len(squares), size=(40, 2)):
        here, goal = (mesh.snap(np.mean(squares[index], axis=0)) for index in (first, last))
        path = mesh.shortest_path(here, goal)
        assert (path is None) == (mesh.island(here) != mesh.island(goal))
        for a, b in pairwise(path) if path is not None else ():
            assert all(map(mesh.is_navigable, np.linspace(a, b, 9)))
        for angle in rng.uniform(0, math.tau, 30):
            target = here + 0.25 * np.array([math.sin(angle), 0, math.cos(angle)])
            there = mesh.try_step(here, target, bool(first % 2))
            assert mesh.is_navigable(there) and math.dist(here[::2], there[::2]) < 0.5
            here, walked = there, walked + math.dist(here, there)
    assert walked > 200


def test_a_mesh_of_several_tiles_gives_bounds_and_no_walks(file):
    file.write_bytes(navmesh_of(ROOMS, tiles=3))
    check_navmesh(file)
    assert near(read_navmesh_bounds(file), [(0, 0, 0), (6, 1.6, 3)])
    with pytest.raises(InputError, match=r"hall\.navmesh has 3 tiles"):
        read_polygons(file)


def test_no_damage_gets_past_the_reader_to_the_compiled_code(file):
    whole, rng = navmesh_of(ROOMS, peaks={0: (0.5, 0.1, 0.5)}), np.random.default_rng(0)
    refused = 0
    for offset in range(0, len(whole) - 4, 2):
        junk = rng.choice([-1, 2**31 - 1, -(2**31), 77, 0, int(rng.integers(2**31))])
        file.write_bytes(whole[:offset] + struct.pack("<i", junk) + whole[offset + 4 :])
        try:
            mesh = read_polygons(file)
        except InputError as error:
            assert "hall.navmesh" in str(error)
            refused += 1
            continue
        assert mesh.neighbours.max() < len(mesh.sizes) > mesh.tree[:, 6].max()
        rooms = PathFinder(mesh)
        rooms.shortest_path((0.5, 0, 0.5), (0.5, 0, 2.5))
        assert np.isfinite(rooms.try_step((0.5, 0, 0.5), (2.5, 0, 2.5), True)).all()
    assert refused > 100


@pytest.mark.parametrize("source", ["made", "habitat-sim"])
def test_a_mesh_with_a_zeroed_tail_or_block_is_refused(file, source):
    # Away from the origin, where a zeroed vertex could pass for a true one.
    whole = navmesh_of(cells(".... #..# ....", origin=(5, 5)), peaks={0: (5.5, 0.1, 5.5)})
    if source != "made":
        whole = reference("data/habitat/living_room.navmesh").read_bytes()
    file.write_bytes(whole)
    sound, end = read_polygons(file), len(whole)
    tails = ((start, end) for start in (*range(0, end, 61), *range(end - 64, end)))
    for start, stop in (*tails, *((start, start + 64) for start in range(0, end - 64, 13))):
        file.write_bytes(whole[:start] + bytes(stop - start) + whole[stop:])
        try:
            mesh = read_polygons(file)
        except InputError as error:
            assert "hall.navmesh cannot be read" in str(error)
        else:
            # The file has parts that nothing reads.
            assert all(map(np.array_equal, mesh, sound)), (start, stop)


def test_a_zeroed_tail_is_refused_where_only_the_bounds_are_read(file):
    file.write_bytes(navmesh_of(ROOMS)[:-100] + bytes(100))
    with pytest.raises(InputError, match="ends in zeros"):
        read_navmesh_bounds(file)


def test_the_mesh_of_a_body_is_found_by_its_header(file):
    scene = file.with_suffix(".glb")
    file.write_bytes(navmesh_of(ROOMS))
    file.with_name("hall_2.navmesh").write_bytes(navmesh_of(cells(".."), body=SHORT))
    assert find_saved_navmesh(scene, SHORT) is None
    for name in ("Hall.rxr.navmesh", "hall_short.navmesh"):
        file.with_name(name).write_bytes(navmesh_of(ROOMS, body=SHORT))
        assert find_saved_navmesh(scene, SHORT).name == name
        assert find_saved_navmesh(scene, DEFAULT_BODY) == file
        file.with_name(name).unlink()
    for name, closed in (("hall.a.navmesh", ()), ("hall.b.navmesh", {1})):
        file.with_name(name).write_bytes(navmesh_of(ROOMS, body=SHORT, closed=closed))
    with pytest.raises(InputError, match=r"hall\.a\.navmesh and .*hall\.b\.navmesh differ"):
        find_saved_navmesh(scene, SHORT)
