"""The agent in one play of an episode: its moves, and where they took it."""

from __future__ import annotations

import math

import numpy as np

from agentcanvas_flows.nodes import AgentCanvasError

from .._simulator import Camera, Frame, Pose, Simulator
from .body import FORWARD, LOOK_UP, STEP_M, STOP, TURN_LEFT, TURN_RIGHT, Rules

_TRYOUT_DEG = (30, -30, 60, -60, 90, -90)
# A step that falls short by more than this has collided.
_COLLISION_M2, _GRID_COLLISION_M = 1e-5, 1e-5


class Walk:
    """`act`, `go_to` and `follow` each count as one step, however far they move."""

    def __init__(
        self,
        rules: Rules,
        simulator: Simulator,
        start: np.ndarray,
        yaw_rad: float,
        on_grid: bool = False,
    ) -> None:
        self.rules, self.body = rules, rules.body
        self.simulator, self._on_grid = simulator, on_grid
        # From the start. `act` adds one entry to each.
        self.positions, self.yaws_rad = [start], [yaw_rad]
        self.yaw_rad, self.pitch_rad = yaw_rad, 0.0
        self.steps_taken = self.collisions = 0
        self.stopped = self.collided = False

    @property
    def position(self) -> np.ndarray:
        return self.positions[-1]

    @property
    def truncated(self) -> bool:
        return not self.stopped and self.steps_taken >= self.rules.max_steps

    @property
    def is_over(self) -> bool:
        return self.stopped or self.truncated

    def feet(self) -> Pose:
        return Pose.from_angles(self.position, self.yaw_rad)

    def pose(self) -> dict[str, list[float]]:
        feet = self.feet()
        return {"position": list(feet.position), "orientation": list(feet.orientation)}

    def eye(self, turn_rad: float = 0.0) -> Pose:
        position = self.position + np.array([0, self.body.eye_height_m, 0])
        return Pose.from_angles(position, self.yaw_rad + turn_rad, self.pitch_rad)

    def look(self, turn_rad: float = 0.0) -> tuple[np.ndarray, np.ndarray | None]:
        """The colour image and, if the body has that camera, the depth in metres, unclipped."""
        seen, camera = self.render(self.body.rgb, turn_rad), self.body.depth
        if camera is None:
            return seen.rgb, None
        return seen.rgb, (
            seen if camera == self.body.rgb else self.render(camera, turn_rad)
        ).depth_m

    def render(self, camera: Camera, turn_rad: float = 0.0) -> Frame:
        return self.simulator.render(camera, self.eye(turn_rad))

    def ahead(self, turn_rad: float = 0.0) -> np.ndarray:
        """Where a step forward would end, after turning left by `turn_rad`."""
        return self.step_from(self.position, self.yaw_rad + turn_rad)

    def step_from(self, position: np.ndarray, yaw_rad: float) -> np.ndarray:
        target = _target(position, yaw_rad)
        return self.simulator.try_step(position, target, self.body.sliding)

    def act(self, action: int) -> None:
        self._begin_step()
        angle_rad = math.radians(self.body.turn_deg)
        if action == FORWARD:
            self._forward()
            return
        if action == STOP:
            self.stopped = True
        elif action in (TURN_LEFT, TURN_RIGHT):
            self._turn(angle_rad if action == TURN_LEFT else -angle_rad)
            return
        else:
            tilt_rad, most_rad = map(math.radians, (self.body.tilt_deg, self.body.max_tilt_deg))
            pitch_rad = self.pitch_rad + (tilt_rad if action == LOOK_UP else -tilt_rad)
            self.pitch_rad = min(max(pitch_rad, -most_rad), most_rad)
        self._arrive(self.position)

    def go_to(self, target: np.ndarray, yaw_rad: float | None) -> bool:
        """Take the shortest walk to `target`. With none, stay and return False."""
        self._begin_step()
        goal = self.simulator.snap(target)
        corners = None if goal is None else self.simulator.shortest_path(self.position, goal)
        if corners is None:
            return False
        self.yaw_rad = self.yaw_rad if yaw_rad is None else yaw_rad
        for leg in zip(corners, corners[1:]):
            self._walk_leg(np.array(leg))
        return True

    def follow(self, legs: list[tuple[float, float]], tryout: bool) -> None:
        """For each (left turn in radians, metres), turn and take the whole steps that fit."""
        self._begin_step()
        for angle_rad, distance_m in legs:
            self._turn(angle_rad)
            for _ in range(int(distance_m / STEP_M + 1e-9)):
                detours = _TRYOUT_DEG if tryout and not self.body.sliding else ()
                if not self._forward():
                    turns = (math.radians(degrees) for degrees in detours)
                    way = next((t for t in turns if self._is_full_step(self.ahead(t), t)), None)
                    if way is not None:
                        self._arrive(self.ahead(way))

    def _walk_leg(self, leg: np.ndarray) -> None:
        for point in in_steps(leg)[1:]:
            # A path has no corner where the slope changes, so a leg may pass through the air.
            if leg[0, 1] != leg[1, 1] and not np.array_equal(point, leg[1]):
                level = np.array([point[0], self.position[1], point[2]])
                point[1] = self.simulator.try_step(self.position, level, True)[1]
            self._arrive(point)

    def check_under_way(self) -> None:
        if self.is_over:
            ending, port = (
                ("STOP", "terminated") if self.stopped else ("its last step", "truncated")
            )
            raise AgentCanvasError(
                f"The episode ended with {ending}, after {self.steps_taken} steps. Wire the step "
                f"node's '{port}' output to the loop's 'stop'."
            )

    def _begin_step(self) -> None:
        self.check_under_way()
        self.steps_taken += 1
        self.collided = False

    def _turn(self, angle_rad: float) -> None:
        self.yaw_rad = math.remainder(self.yaw_rad + angle_rad, math.tau)
        # As in Habitat, a turn is a step of no length, which puts the agent onto the floor.
        here = self.position
        self._arrive(self.simulator.try_step(here, here, self.body.sliding))

    def _is_full_step(self, end: np.ndarray, turn_rad: float = 0.0) -> bool:
        if self._on_grid:
            return bool(np.linalg.norm(end - self.position) > STEP_M - _GRID_COLLISION_M)
        # Habitat's test, on squared lengths between 32-bit positions.
        target = _target(self.position, self.yaw_rad + turn_rad)
        start, *ends = np.array([self.position, end, target], np.float32)
        moved, asked = np.square(ends - start).sum(axis=1)
        return bool(moved + _COLLISION_M2 >= asked)

    def _forward(self) -> bool:
        end = self.ahead()
        clear = self._is_full_step(end)
        self.collided |= not clear
        self.collisions += not clear
        self._arrive(end)
        return clear

    def _arrive(self, position: np.ndarray) -> None:
        self.positions.append(position)
        self.yaws_rad.append(self.yaw_rad)


def _target(position: np.ndarray, yaw_rad: float) -> np.ndarray:
    return position - STEP_M * np.array([math.sin(yaw_rad), 0, math.cos(yaw_rad)])


def in_steps(corners: np.ndarray) -> np.ndarray:
    """The path with points added, so that none is over a step from the last."""
    points = [corners[0]]
    for corner in corners[1:]:
        steps = math.ceil(float(np.linalg.norm(corner - points[-1])) / STEP_M)
        points += list(np.linspace(points[-1], corner, steps + 1)[1:])
    return np.array(points)
