"""A walk through a house to a piece of furniture, and the words that describe it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from random import Random
from typing import Tuple

from .catalog import KINDS
from .generator import choose_start, generate_house
from .layout import Doorway, House, Piece

# Twice the radius of success, in a straight line: no agent succeeds near its start.
MIN_DISTANCE_M = 6.0
MAX_DOORWAYS = 3
_BEFORE_PIECE_M = 0.5
_CLEARANCE_M = 0.3

Point = Tuple[float, float]


@dataclass(frozen=True)
class Route:
    """On the house's plan. No other sequence of rooms leads to the goal."""

    house: House
    yaw_rad: float  # 0 faces +y, and it grows leftwards
    waypoints: tuple[Point, ...]  # the start, the middle of each doorway, the goal
    rooms: tuple[int, ...]
    target: Piece
    instruction: str


def generate_route(seed: str, room_count: int) -> Route:
    """The same route, in a house of its own, for the same arguments."""
    rng = Random(seed)
    while True:
        house, first = (
            generate_house(f"{seed}/{rng.random()}", room_count),
            rng.randrange(room_count),
        )
        ways = _ways_from(house, first)
        house = replace(house, doorways=tuple(way[-1] for way in ways.values() if way))
        start = choose_start(rng, house, [first])
        if start is None or not is_open(house, first, start[:2]):
            continue
        targets = [
            piece
            for piece in house.pieces
            if 1 <= len(ways[piece.room]) <= MAX_DOORWAYS
            and math.dist(start[:2], _before(piece)) >= MIN_DISTANCE_M
            and is_open(house, piece.room, _before(piece))
        ]
        if targets:
            target = rng.choice(targets)
            doorways, rooms = ways[target.room], [first]
            for doorway in doorways:
                rooms.append(sum(doorway.rooms) - rooms[-1])
            points = (start[:2], *(doorway.floor.center for doorway in doorways), _before(target))
            route = Route(house, start[2], points, tuple(rooms), target, "")
            return replace(route, instruction=_describe(rng, route))


def _ways_from(house: House, first: int) -> dict[int, tuple[Doorway, ...]]:
    """The fewest doorways that lead to each room."""
    ways: dict[int, tuple[Doorway, ...]] = {first: ()}
    reached = [first]
    for room in reached:
        for doorway in house.doorways:
            beyond = sum(doorway.rooms) - room
            if room in doorway.rooms and beyond not in ways:
                ways[beyond] = (*ways[room], doorway)
                reached.append(beyond)
    return ways


def _before(piece: Piece) -> Point:
    dx, dy = [(0, 1), (-1, 0), (0, -1), (1, 0)][piece.quarter_turns]
    reach, (x, y) = KINDS[piece.kind].depth_m / 2 + _BEFORE_PIECE_M, piece.footprint.center
    return round(x + dx * reach, 3), round(y + dy * reach, 3)


def is_open(house: House, room: int, point: Point) -> bool:
    """Whether a straight walk joins it to the room's centre, where the aisles meet."""
    floor = house.rooms[room].floor
    (x, y), (cx, cy) = point, floor.center
    line = [(x + (cx - x) * i / 30, y + (cy - y) * i / 30) for i in range(31)]
    pieces = [piece.footprint for piece in house.pieces if piece.room == room]
    clear = all(piece.distance_m(*spot) >= _CLEARANCE_M for piece in pieces for spot in line)
    return clear and floor.grown(-_CLEARANCE_M).distance_m(x, y) == 0


def _describe(rng: Random, route: Route) -> str:
    house, yaw_rad, sentences = route.house, route.yaw_rad, []
    for leg, (here, there) in enumerate(zip(route.waypoints, route.waypoints[1:])):
        turn = _turn(_bearing(here, there) - yaw_rad)
        if leg + 1 < len(route.rooms):
            room, beyond = (house.rooms[index] for index in route.rooms[leg : leg + 2])
            verb = rng.choice(["walk through the doorway into", "go through the door to", "enter"])
            article = "the next" if beyond.kind == room.kind else "the"
            sentences.append(f"{turn} and {verb} {article} {beyond.kind}.")
            # The next turn is told to someone who has walked straight through the doorway.
            yaw_rad = _bearing(room.floor.center, beyond.floor.center)
        else:
            verb = rng.choice(["stop in front of", "wait by", "stop at"])
            sentences.append(f"{turn} and {verb} the {route.target.color} {route.target.kind}.")
    return " ".join(sentences)


def _bearing(here: Point, there: Point) -> float:
    return math.atan2(here[0] - there[0], there[1] - here[1])


def _turn(angle_rad: float) -> str:
    degrees = math.degrees(math.remainder(angle_rad, math.tau))
    side = "left" if degrees > 0 else "right"
    if abs(degrees) < 20:
        return "Go straight"
    if abs(degrees) < 50:
        return f"Bear {side}"
    return f"Turn {side}" if abs(degrees) < 135 else "Turn around"
