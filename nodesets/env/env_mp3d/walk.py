"""One agent's way through one episode. Headings are radians, 0 along +y, growing rightwards."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from agentcanvas_flows.nodes import ActionRejectedError

from ..._simulator import Pose, z_up_to_habitat
from ..._vln import Dataset, Episode, NavGraph, score_discrete

STOP = "STOP"
_VIEWPOINT_ID = re.compile(r"[0-9a-f]{32}")


class Step(NamedTuple):
    viewpoint: str
    heading_rad: float
    elevation_rad: float = 0.0


class Walk:
    def __init__(self, dataset: Dataset, episode: Episode, graph: NavGraph) -> None:
        graph.require(episode.path[0])
        self.dataset, self.episode, self.graph = dataset, episode, graph
        self.steps = [Step(episode.path[0], episode.heading % math.tau)]
        self.stopped = False
        self.illegal_moves = 0
        self.object_id: str | None = None

    @property
    def viewpoint(self) -> str:
        return self.steps[-1].viewpoint

    @property
    def heading_rad(self) -> float:
        return self.steps[-1].heading_rad

    def pose(self) -> dict[str, list[float]]:
        """In Habitat's frame, as every POSE is, where angles grow leftwards."""
        position = z_up_to_habitat(self.graph.positions[self.viewpoint])
        camera = Pose.from_angles(position, -self.heading_rad)
        return {"position": list(camera.position), "orientation": list(camera.orientation)}

    def positions_of(self, viewpoints: Iterable[str]) -> list[list[float]]:
        """In Habitat's frame."""
        points = [self.graph.positions[each] for each in viewpoints]
        return z_up_to_habitat(points).tolist() if points else []

    def navigable(self) -> dict[str, dict[str, float]]:
        return {near: self._way_to(near) for near in self.graph.neighbours[self.viewpoint]}

    def read(self, action: object) -> str:
        """Return the action's text. A viewpoint that is out of reach is illegal, not malformed."""
        text = action.strip() if isinstance(action, str) else ""
        if text.upper() == STOP or text in self.graph.positions or _VIEWPOINT_ID.fullmatch(text):
            return text
        raise ActionRejectedError(
            f"viewpoint_id is {action!r:.100}; send the id of a neighbour, the present viewpoint "
            "to wait, or STOP."
        )

    def act(self, target: str) -> str:
        """Go to a neighbour, wait or stop. Gives the reason if that is refused, else nothing."""
        stops = target.upper() == STOP
        if self.stopped:
            return "" if stops else "The agent has stopped, and cannot move again."
        if stops:
            self.stopped = True
        elif target in self.graph.neighbours[self.viewpoint]:
            self.steps.append(Step(target, self._way_to(target)["heading"]))
        elif target != self.viewpoint:
            self.illegal_moves += 1
            return f"{target!r:.80} is not a navigable viewpoint, so the agent did not move."
        return ""

    def metrics(self) -> dict[str, float]:
        path = [step.viewpoint for step in self.steps]
        if self.episode.scorable:
            scores = score_discrete(
                self.dataset, self.episode, path, self.graph, object_id=self.object_id
            )
            scores["success"] = scores["sr"]
        else:
            scores = {"tl": self.graph.length(path)}
        return scores | {"stopped": float(self.stopped), "illegal_moves": self.illegal_moves}

    def _way_to(self, viewpoint: str) -> dict[str, float]:
        here, there = self.graph.positions[self.viewpoint], self.graph.positions[viewpoint]
        dx, dy, dz = (b - a for a, b in zip(here, there, strict=True))
        return {
            "heading": math.atan2(dx, dy) % math.tau,
            "elevation": math.atan2(dz, math.hypot(dx, dy)),
            "distance": math.hypot(dx, dy, dz),
        }
