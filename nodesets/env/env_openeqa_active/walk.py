"""A visit in which each move is walked, and its metres are counted."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from agentcanvas_flows.nodes import InputError

from ..._envs.stage import places_near
from ..._houses import House
from ..._simulator import habitat_to_z_up, z_up_to_habitat
from ..._visiting.visit import Visit
from .tasks import Task

# A place on the mesh is held in 32-bit floats, so a goal this near to it is that place.
_ROUNDING_M = 1e-3


@dataclass
class Walk(Visit[Task]):
    """The simulator's floor must be open."""

    walked_m: float = 0.0
    # As it was stored. None until one is given.
    answer: str | None = None
    reference_m: float = field(init=False)
    # Where the agent is on the navigation mesh, in Habitat's frame. The mesh floats over the floor.
    _place: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        task = self.episode
        places = places_near(np.array(task.start_position), self.simulator)
        if not places:
            raise InputError(
                f"Episode {self.name} starts at {task.start_position}, where scene "
                f"{task.question.history} has no floor. Check that the file is that scene."
            )
        self._place = places[0]
        self.reference_m = self._tour_m(task.house) if task.house else task.reference_m or 0.0

    def move(self, x: float, y: float, yaw_rad: float) -> None:
        """Walk the shortest way to (x, y), or to a place near it, or else straight towards it."""
        here, simulator = self._place, self.simulator
        goal = np.clip(z_up_to_habitat([x, y, here[1]]), *simulator.navigation_bounds())
        self.yaw_rad = yaw_rad
        for end in (*places_near(goal, simulator), simulator.try_step(here, goal, sliding=False)):
            if math.isfinite(length_m := simulator.geodesic_distance(here, end)):
                at_x, at_y, _ = habitat_to_z_up(end)
                if math.hypot(at_x - x, at_y - y) < _ROUNDING_M:
                    at_x, at_y = x, y
                self.position = np.array([at_x, at_y, self.position[2] + end[1] - here[1]])
                self._place, self.walked_m = end, self.walked_m + length_m
                return

    def _tour_m(self, house: House) -> float:
        """Return the length of the shortest walk from the start to the middle of each other room.

        It stands in for the length of the recorded tour, which 3D-Mem has for a scanned scene.
        """
        x, y, height_m = habitat_to_z_up(self._place)
        others = [room.floor for room in house.rooms if room.floor.distance_m(x, y) > 0]
        stops = [self._place, *(z_up_to_habitat([*floor.center, height_m]) for floor in others)]
        legs = [[self.simulator.geodesic_distance(a, b) for b in stops] for a in stops]
        orders = permutations(range(1, len(stops)))
        return min(sum(legs[a][b] for a, b in zip((0, *order), order)) for order in orders)
