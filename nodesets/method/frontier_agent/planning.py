"""Choosing where to go, walking there, and when to stop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    ConfigField,
    Context,
    NodeSettings,
    NodeUIConfig,
    PortDef,
)

from .values import (
    BODY,
    CELL_M,
    FORWARD,
    FREE,
    FRONTIERS,
    LEADS,
    MAP,
    PLACE,
    ROUTE,
    STOP,
    TARGET,
    TURN_LEFT,
    TURN_RIGHT,
    Map,
    Place,
    in_cells,
    in_metres,
    no_places,
    position_of,
    read_places,
)

# Places nearer to each other than this are the same goal.
_SAME_M = 0.6
# The last resort looks round at places this far apart.
_SWEEP_M = 2.5
_OFF_ROUTE_M = 0.02
# A route is planned again when the map has made it dearer by this many steps.
_DEARER = 2.0

_ACTION = PortDef("action", "DISCRETE_ACTION", "0 stop, 1 forward, 2 left, 3 right")
_ARRIVED = PortDef("arrived", "BOOL", "It can get no nearer, or has nowhere left to look")


@dataclass
class Trip:
    """A route to one goal. `kind` is the name of the list that the goal came from."""

    kind: str
    goal: np.ndarray
    places: np.ndarray  # where the agent should be now, and then where each step ends
    cost: float
    offered: dict[str, int]  # how many goals of each kind there were


@dataclass
class Planner:
    """Walks to the first kind of goal that it can reach, and keeps its route while that holds."""

    body: dict[str, float]
    look_from_m: float
    trip: Trip | None = None
    # Goals that it went to and faced. They are passed over while any other frontier is left.
    looked_at: np.ndarray = field(default_factory=no_places)
    # Where it has turned all the way round, and how much of the latest round is left.
    turned_at: np.ndarray = field(default_factory=no_places)
    turns_left: int = 0

    def act(self, floor: Map, place: Place, goals: dict[str, np.ndarray]) -> int | None:
        """Return the next action, or None if it is at the target or has nowhere left to go."""
        if not len(self.turned_at):
            self._look_round(position_of(place))
        while True:
            if self.turns_left and not len(goals["target"]):
                self.turns_left -= 1
                return TURN_LEFT
            if self.trip is None or not self._holds(self.trip, floor, place, goals):
                self.trip = self._choose(floor, place, goals)
            if (trip := self.trip) is None:
                return None
            if len(trip.places) > 1:
                return self._turn_to(place, trip.places[1]) or FORWARD
            if trip.kind == "target":
                return None
            if trip.kind not in goals:
                self._look_round(trip.goal)
            elif turn := self._turn_to(place, trip.goal):
                return turn
            self.looked_at, self.trip = np.vstack([self.looked_at, trip.goal]), None

    def _look_round(self, place: np.ndarray) -> None:
        self.turned_at = np.vstack([self.turned_at, place])
        self.turns_left = math.ceil(360 / self.body["turn_deg"]) - 1

    def _holds(self, trip: Trip, floor: Map, place: Place, goals: dict[str, np.ndarray]) -> bool:
        """Move the trip on by the step that was taken, and say whether it is still a good one."""
        here = position_of(place)
        if len(trip.places) > 1 and math.dist(here, trip.places[1]) < _OFF_ROUTE_M:
            trip.cost -= self._cost(floor, trip.places[:2])
            trip.places = trip.places[1:]
        if math.dist(here, trip.places[0]) >= _OFF_ROUTE_M:
            return False
        if any(len(goals[kind]) != trip.offered[kind] for kind in ("target", "leads")):
            return False
        if trip.kind == "frontiers" and len(_apart(trip.goal[None], goals["frontiers"], _SAME_M)):
            return False
        return self._cost(floor, trip.places) < trip.cost + _DEARER

    def _choose(self, floor: Map, place: Place, goals: dict[str, np.ndarray]) -> Trip | None:
        from .kernels import search

        here, turn_rad = position_of(place), math.radians(self.body["turn_deg"])
        count = max(round(math.tau / turn_rad), 3)
        turns = (np.arange(count) + count // 2) % count - count // 2
        headings = place["heading_rad"] + turn_rad * turns
        steps = np.stack([np.cos(headings), np.sin(headings)], 1) * self.body["step_m"] / CELL_M
        for kind, places, within_m in self._offers(floor, goals):
            if not len(places):
                continue
            start, within = in_cells(floor, here), within_m / CELL_M
            route, chosen = search(
                *self._layers(floor), start, steps, in_cells(floor, places), within
            )
            if chosen >= 0:
                route = np.vstack([here, in_metres(floor, route)])
                offered = {name: len(each) for name, each in goals.items()}
                return Trip(kind, places[chosen], route, self._cost(floor, route), offered)
        return None

    def _offers(
        self, floor: Map, goals: dict[str, np.ndarray]
    ) -> Iterator[tuple[str, np.ndarray, float]]:
        """Yield each kind of goal, the best first, with its places and how near to go."""
        yield "target", goals["target"], 0.0
        for kind in ("leads", "frontiers"):
            yield kind, _apart(goals[kind], self.looked_at, _SAME_M), self.look_from_m
        # The last resorts: what a glance did not clear up, and what the recogniser may have missed.
        yield "leftovers", _apart(goals["frontiers"], self.turned_at, _SAME_M), _SAME_M
        stride = round(_SWEEP_M / 2 / CELL_M)
        is_free = floor["cells"][::stride, ::stride] == FREE
        free = in_metres(floor, np.argwhere(is_free) * stride + 0.5)
        yield "floor", _apart(free, self.turned_at, _SWEEP_M), _SAME_M

    def _turn_to(self, place: Place, goal: np.ndarray) -> int | None:
        bearing = math.atan2(goal[1] - place["y"], goal[0] - place["x"])
        left_deg = math.degrees(math.remainder(bearing - place["heading_rad"], math.tau))
        if abs(left_deg) <= self.body["turn_deg"] / 2 + 0.01:
            return None
        return TURN_LEFT if left_deg > 0 else TURN_RIGHT

    def _cost(self, floor: Map, places: np.ndarray) -> float:
        from .kernels import route_cost

        return route_cost(*self._layers(floor), in_cells(floor, places))

    def _layers(self, floor: Map) -> tuple[tuple[np.ndarray, ...], float]:
        return (floor["cells"], floor["clearance_m"], floor["bumps"]), float(self.body["radius_m"])


class Plan(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__plan"
    display_name = "Plan a step"
    description = "Walks to the object if it is known, else to a lead or the nearest frontier."
    category = "skill"
    input_ports = [MAP, PLACE, BODY, FRONTIERS, TARGET, LEADS]
    output_ports = [
        _ACTION,
        _ARRIVED,
        ROUTE,
        PortDef("goal", "TEXT", "What it walks to: target, leads, frontiers, leftovers or floor"),
    ]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("look_from_m", "number", "Look at a frontier from (m)", 1.25, 0.25, 5)
        ]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        planner = ctx.planner = ctx.planner or Planner(inputs["body"], self.setting("look_from_m"))
        goals = {kind: read_places(inputs, kind) for kind in ("target", "leads", "frontiers")}
        action = planner.act(inputs["map"], inputs["place"], goals)
        trip = planner.trip
        return {
            "action": TURN_LEFT if action is None else action,
            "arrived": action is None,
            "route": no_places() if trip is None else trip.places[1:],
            "goal": "" if trip is None else trip.kind,
        }


class Stop(NodeSettings, BaseCanvasNode):
    node_type = "frontier_agent__stop"
    display_name = "Stop when near"
    description = "Sends STOP when the object is near and no wall is between. Else passes on."
    category = "skill"
    input_ports = [_ACTION, _ARRIVED, MAP, PLACE, TARGET]
    output_ports = [_ACTION]
    ui_config = NodeUIConfig(
        config_fields=[ConfigField("within_m", "number", "Stop this near (m)", 0.75, 0, 10)]
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        from .kernels import nearest_in_sight

        floor = inputs["map"]
        x, y = in_cells(floor, position_of(inputs["place"])).tolist()
        target = in_cells(floor, read_places(inputs, "target"))
        near, _ = nearest_in_sight(floor["cells"], x, y, target, self.setting("within_m") / CELL_M)
        return {"action": STOP if near >= 0 or inputs["arrived"] else inputs["action"]}


def _apart(places: np.ndarray, others: np.ndarray, distance_m: float) -> np.ndarray:
    """Return those of `places` that are further than the distance from all of `others`."""
    return places[(((places[:, None] - others) ** 2).sum(axis=2) > distance_m**2).all(axis=1)]
