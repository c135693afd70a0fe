"""The values that the agent's nodes hand to each other. Each is a plain dict or an array.

Places are in metres from where the episode began: x is ahead of the start, and y to its left.
"""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np

from agentcanvas_flows.nodes import InputError, PortDef

CELL_M = 0.05
# What a cell of the map holds. Furniture is in the way, and a wall also hides what is behind it.
UNKNOWN, FREE, FURNITURE, WALL = range(4)
STOP, FORWARD, TURN_LEFT, TURN_RIGHT = range(4)


class Place(TypedDict):
    """Where the agent stands, and where it looks."""

    x: float
    y: float
    heading_rad: float  # left of the x axis
    tilt_rad: float  # up


class Cloud(TypedDict):
    """A sample of the depth frame's pixels, as points."""

    points: np.ndarray  # (N, 3): x, y, and the height above the feet
    is_far: np.ndarray  # (N,): the ray met nothing within the sensor's range, and ends there
    pixels: np.ndarray  # (N, 2): row and column in the colour frame, each from 0 to 1
    spacing: float  # between neighbouring rays, in metres at a depth of 1 m
    camera_height_m: float


class Map(TypedDict):
    """The floor from above. Index [i, j] is the cell at origin + CELL_M * (i, j)."""

    cells: np.ndarray  # UNKNOWN, FREE, FURNITURE or WALL
    clearance_m: np.ndarray  # to the nearest obstacle, where that is near
    bumps: np.ndarray  # how often a step into the cell was cut short
    origin: np.ndarray


PLACE = PortDef("place", "ANY", "{x, y, heading_rad, tilt_rad}, from the episode's start")
CLOUD = PortDef("cloud", "ANY", "The depth frame as points: {points, is_far, pixels, ...}")
MAP = PortDef("map", "ANY", "The floor from above: {cells, clearance_m, bumps, origin}")
BODY = PortDef("body", "ANY", "The env's {radius_m, height_m, step_m, turn_deg}")
IS_NEW_VIEW = PortDef("is_new_view", "BOOL", "False if an earlier new view was much the same")
MASK = PortDef("mask", "ANY", "H x W booleans, true on the object; None if it was not seen")
FRONTIERS = PortDef("frontiers", "ANY", "N x 2 places where the seen floor ends")
TARGET = PortDef("target", "ANY", "N x 2 places that the object covers; none until it is seen")
LEADS = PortDef("leads", "ANY", "N x 2 places from which to look again at a far sighting")
ROUTE = PortDef("route", "ANY", "N x 2 places at which the planned steps end")


def position_of(place: Place) -> np.ndarray:
    return np.array([place["x"], place["y"]])


def in_cells(floor: Map, places: np.ndarray) -> np.ndarray:
    """Return places in units of cells. Rounded down, they are indices."""
    return (places - floor["origin"]) / CELL_M


def in_metres(floor: Map, cells: np.ndarray) -> np.ndarray:
    return floor["origin"] + cells * CELL_M


def no_places() -> np.ndarray:
    return np.zeros((0, 2))


def read_places(inputs: dict[str, Any], port: str) -> np.ndarray:
    """Return an input as N x 2 numbers. An input that has no wire holds no places."""
    value = inputs.get(port)
    try:
        places = np.asarray([] if value is None else value, float)
    except (TypeError, ValueError):
        places = np.array([np.nan])
    if not places.size:
        return no_places()
    if places.shape[1:] != (2,) or not np.isfinite(places).all():
        raise InputError(f"input '{port}' is {value!r:.80}; wire N x 2 finite places in metres.")
    return places
