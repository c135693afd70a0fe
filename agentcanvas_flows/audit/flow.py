"""Where a value can go in a Plan: along wires, around loops, through nodes and containers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from ..graph.plan import Plan, PlanNode


class Place(NamedTuple):
    # `inside` is a node's own code. For a `container`, the name is its id and the node its writer.
    kind: Literal["output", "input", "inside", "container"]
    node: PlanNode
    name: str = ""

    def __str__(self) -> str:
        if self.kind == "container":
            return f"container {self.name}"
        return f"{self.node.id}.{self.name}" if self.name else self.node.id


class Flow:
    """`containers` gives those that each node sees. `enters` says whether an input is used."""

    def __init__(
        self,
        plan: Plan,
        containers: Mapping[PlanNode, Collection[str]],
        enters: Callable[[Place], bool],
    ) -> None:
        self._containers, self._enters = containers, enters
        self._after_loop = set(plan.band)
        self._users: dict[str, list[PlanNode]] = {}
        for node, names in containers.items():
            for name in names:
                self._users.setdefault(name, []).append(node)

    def spread(self, start: Place) -> dict[Place, Place | None]:
        """Each place that is reached, nearest first, with the one before it on the shortest way."""
        came_from: dict[Place, Place | None] = {start: None}
        places = [start]
        for place in places:
            for onward in self._next(place):
                if onward not in came_from:
                    came_from[onward] = place
                    places.append(onward)
        return came_from

    def containers_of(self, node: PlanNode) -> Iterator[Place]:
        return (Place("container", node, name) for name in self._containers.get(node, ()))

    def _next(self, place: Place) -> Iterator[Place]:
        kind, node, name = place
        if kind == "output":
            # The handle `default` carries the whole result.
            whole = "default" not in node.ports.outputs
            for handle, target, port, *_ in node.routes:
                if handle == name or (whole and handle == "default"):
                    yield Place("input", target, port)
        elif kind == "container":
            # What is written after the loop cannot reach back into it.
            late = node in self._after_loop
            for user in self._users[name]:
                if user is not node and (user in self._after_loop or not late):
                    yield Place("inside", user)
        elif kind == "inside":
            yield from (Place("output", node, handle) for handle, *_ in node.routes)
            yield from self.containers_of(node)
        elif node.loop is None:
            yield from [Place("inside", node)] if self._enters(place) else ()
        elif node is node.loop.iter_in:
            yield Place("output", node, name)
        elif name != "stop":
            yield Place("output", node, f"final_{name}")
            yield Place("output", node.loop.iter_in, f"iterout_{name}")


def way_to(end: Place, came_from: Mapping[Place, Place | None]) -> list[Place]:
    way = [end]
    while (before := came_from[way[-1]]) is not None:
        way.append(before)
    return way[::-1]
