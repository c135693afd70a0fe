import math

import numpy as np
import pytest

from agentcanvas_flows.nodes import AgentCanvasError, InputError
from agentcanvas_flows.nodesets._houses.shapes import box
from agentcanvas_flows.nodesets._simulator import Surface, open_simulator, z_up_to_habitat

# A 10 m square, halved by a thin wall at x = 5 that ends at y = 6. The plan is Z-up.
FLOOR = ((0, 10), (0, 10), (-0.1, 0))
WALL = ((5, 5.01), (0, 6), (0, 2))


def at(x, y, height=0.0):
    return np.array([x, height, -y], float)


def walk_among(*boxes, start=(1, 1)):
    shapes = [box(*spans, (9, 9, 9)) for spans in boxes]
    simulator = open_simulator()
    simulator.load(
        [
            Surface("box", z_up_to_habitat(s.vertices), s.faces, np.zeros(s.vertices.shape, "u1"))
            for s in shapes
        ]
    )
    simulator.open_grid(at(*start))
    return simulator


@pytest.fixture(scope="module")
def room():
    return walk_among(FLOOR, WALL)


def test_distance_is_straight_on_open_floor_and_bends_round_a_wall(room):
    assert room.geodesic_distance(at(1, 1), at(2.3, 7)) == pytest.approx(math.hypot(1.3, 6))
    assert room.geodesic_distance(at(1, 1), at(1, 1)) == 0
    tight = 2 * math.hypot(3, 4.1)
    assert tight < room.geodesic_distance(at(2, 2), at(8, 2)) < 1.02 * tight


def test_a_point_in_a_wall_snaps_to_the_agents_radius(room):
    assert not room.is_navigable(at(4.97, 3))
    assert room.snap(at(4.97, 3)) == pytest.approx(at(4.87, 3), abs=0.05)
    assert room.snap(at(30, 3)) is None
    assert room.snap(at(1, 1, height=3)) is None


def test_a_slanting_step_slides_along_a_wall_or_stops_at_it(room):
    start = room.snap(at(4.97, 3))
    assert room.try_step(start, start + at(0.2, 0.15), True) == pytest.approx(start + at(0, 0.15))
    assert room.try_step(start, start + at(0.2, 0.15), False) == pytest.approx(start)


@pytest.mark.parametrize("sliding", [True, False])
def test_no_step_is_too_long_or_passes_through_a_wall(room, sliding):
    rng, here = np.random.default_rng(0), at(4.5, 0.5)
    for angle in rng.normal(-0.3, 0.9, 400):
        there = room.try_step(here, here + 0.25 * at(math.cos(angle), math.sin(angle)), sliding)
        assert room.is_navigable(there) and there[0] < 5
        assert np.linalg.norm(there - here) <= 0.25 + 1e-9
        here = there


@pytest.mark.parametrize(
    ("heights", "passable"),
    [((0, 0.1), True), ((0, 0.3), False), ((1.2, 2), False), ((1.6, 2), True)],
)
def test_the_agent_steps_over_sills_and_under_beams(heights, passable):
    room = walk_among(FLOOR, ((5, 5.2), (0, 10), heights))
    assert room.geodesic_distance(at(1, 1), at(9, 1)) == (
        pytest.approx(8) if passable else math.inf
    )


def test_each_storey_has_its_own_grid():
    upstairs = walk_among(FLOOR, WALL, ((0, 10), (0, 10), (2.9, 3)), start=(1, 1, 3.15))
    assert upstairs.geodesic_distance(at(2, 2, 3.15), at(8, 2, 3.1)) == pytest.approx(6)
    assert upstairs.shortest_path(at(2, 2, 3.15), at(8, 2)) is None


def test_a_start_in_the_air_is_refused():
    with pytest.raises(InputError, match="no floor under"):
        walk_among(FLOOR, start=(1, 1, 1))
    with pytest.raises(AgentCanvasError, match="open_floor"):
        open_simulator().snap(at(0, 0))
