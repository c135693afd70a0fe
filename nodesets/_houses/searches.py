"""Searches for an object in a house, and the view points at which a search succeeds.

A search is plain data. Its view points depend on the body, so they are found on the body's mesh.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from random import Random

import numpy as np

from .._simulator import Simulator, habitat_to_z_up, z_up_to_habitat
from .generator import choose_start, generate_house
from .layout import CEILING_M, House, Piece
from .mesh import piece_boxes, wall_footprints
from .routes import is_open
from .semantics import GOAL_CATEGORIES, instances

SEARCH_SPLITS = {"val": 48, "train": 96}
SEARCHES_PER_HOUSE = 4
_ROOM_COUNTS = (4, 5, 6, 7)
# From the start to every instance, in a straight line.
MIN_DISTANCE_M = 3.0

VIEW_REACH_M = 1.0
# Every place between view points is then within the success radius, 0.1 m, of one.
VIEW_SPACING_M = 0.1
# The lowest of the standard cameras, so that the goal does not depend on the camera.
_EYE_HEIGHT_M = 0.88


@dataclass(frozen=True, eq=False)
class Search:
    """Places are in Habitat's frame, on the floor itself: a navigation mesh lies above it."""

    house: House
    category: str
    start: np.ndarray
    yaw_rad: float
    # For PointNav: the middle of another room.
    point_goal: np.ndarray


@lru_cache(maxsize=len(SEARCH_SPLITS))
def generate_searches(split: str) -> tuple[Search, ...]:
    """Return a split's searches, house by house. The categories take turns."""
    numbers = range(SEARCH_SPLITS[split] // SEARCHES_PER_HOUSE)
    return tuple(search for number in numbers for search in _searches_in_house(split, number))


def goal_positions(house: House, category: str) -> np.ndarray:
    """Return (N, 3): the middle of each instance's footprint, in Habitat's frame."""
    return z_up_to_habitat([(*piece.footprint.center, 0.0) for piece in instances(house, category)])


def find_view_points(
    house: House, category: str, simulator: Simulator, start: np.ndarray
) -> np.ndarray:
    """Return (N, 3): places within 1 m of an instance, from which it shows, that `start` leads to.

    The simulator holds the house, and its floor is open for the body.
    """
    found = [np.empty((0, 3))]
    for piece in instances(house, category):
        places = _places_near(piece, simulator, start)
        found.append(places[_shows_from(house, piece, habitat_to_z_up(places)[:, :2])])
    return np.unique(np.concatenate(found), axis=0)


def _searches_in_house(split: str, number: int) -> list[Search]:
    turns = range(number * SEARCHES_PER_HOUSE, (number + 1) * SEARCHES_PER_HOUSE)
    categories = [GOAL_CATEGORIES[turn % len(GOAL_CATEGORIES)] for turn in turns]
    attempts = count()
    while True:
        seed = f"search/{split}/{number}/{next(attempts)}"
        house = generate_house(seed, _ROOM_COUNTS[number % len(_ROOM_COUNTS)])
        drawn = [_draw_search(Random(f"{seed}/{name}"), house, name) for name in categories]
        searches = [search for search in drawn if search is not None]
        if len(searches) == len(categories):
            return searches


def _draw_search(rng: Random, house: House, category: str) -> Search | None:
    """A search from a room without the category, or None if the house allows none."""
    goals, rooms = instances(house, category), range(len(house.rooms))
    without = [room for room in rooms if all(goal.room != room for goal in goals)]
    for _ in range(20 if goals and without else 0):
        room = rng.choice(without)
        start = choose_start(rng, house, [room])
        if start is None or not is_open(house, room, start[:2]):
            continue
        x, y, yaw_rad = start
        if all(goal.footprint.distance_m(x, y) >= MIN_DISTANCE_M for goal in goals):
            other = house.rooms[rng.choice([index for index in rooms if index != room])]
            here, there = z_up_to_habitat([(x, y, 0.0), (*other.floor.center, 0.0)]).round(4)
            return Search(house, category, here, math.remainder(yaw_rad, math.tau), there)
    return None


def _places_near(piece: Piece, simulator: Simulator, start: np.ndarray) -> np.ndarray:
    """The points of a grid, put on the mesh. Those just off it move to its edge.

    An agent that walks up to the piece stands on that edge, and must have a view point near.
    """
    x0, y0, x1, y1 = (round(v / VIEW_SPACING_M) for v in piece.footprint.grown(VIEW_REACH_M))
    places = []
    for x in np.arange(x0, x1 + 1) * VIEW_SPACING_M:
        for y in np.arange(y0, y1 + 1) * VIEW_SPACING_M:
            place = simulator.snap(np.array([x, start[1], -y]))
            if (
                place is not None
                and math.hypot(place[0] - x, place[2] + y) < VIEW_SPACING_M
                and piece.footprint.distance_m(place[0], -place[2]) <= VIEW_REACH_M + 1e-4
                # The tops of furniture and the roof are islands of the mesh.
                and simulator.shortest_path(start, place) is not None
            ):
                places.append(place)
    return np.reshape(places, (-1, 3))


def _shows_from(house: House, piece: Piece, spots: np.ndarray) -> np.ndarray:
    """Whether a line from the eye over each spot reaches the middle of a part of the piece."""
    eyes = np.column_stack([spots, np.full(len(spots), _EYE_HEIGHT_M)])[:, None]
    lines = piece_boxes(piece).mean(axis=1) - eyes
    is_clear = np.ones(lines.shape[:2], bool)
    with np.errstate(divide="ignore", invalid="ignore"):
        for low, high in _obstacles_near(house, piece):
            # The shares of a line's length at which it passes the box's sides.
            a, b = (low - eyes) / lines, (high - eyes) / lines
            enters, leaves = np.fmin(a, b).max(axis=2), np.fmax(a, b).min(axis=2)
            is_clear &= np.maximum(enters, 0) >= np.minimum(leaves, 1)
    return np.asarray(is_clear.any(axis=1))


def _obstacles_near(house: House, piece: Piece) -> np.ndarray:
    """The boxes, (N, 2, 3), of the walls and of the other furniture that could hide the piece."""
    area = piece.footprint.grown(VIEW_REACH_M)
    walls = [wall for wall in wall_footprints(house) if wall.overlaps(area)]
    others = [other for other in house.pieces if other != piece and other.footprint.overlaps(area)]
    boxes = np.reshape([(w.x0, w.y0, 0, w.x1, w.y1, CEILING_M) for w in walls], (-1, 2, 3))
    return np.concatenate([boxes, *map(piece_boxes, others)])
