"""A graph as the JSON that was read. Edits work on this form, so that saving loses no key."""

from __future__ import annotations

import itertools
import json
from collections.abc import Container
from typing import Any

from pydantic import BaseModel, Field

from ..errors import InputError

# A graph, a node or an edge, as it stands in a file.
Json = dict[str, Any]
# The ids of the composites that lead to a level, outermost first.
Inside = tuple[str, ...]
# A node's id, and one of its ports.
End = tuple[str, str]
FARTHEST = 10**7
BOUNDARIES = ("graphIn", "graphOut")


class Position(BaseModel):
    x: int = Field(default=0, ge=-FARTHEST, le=FARTHEST)
    y: int = Field(default=0, ge=-FARTHEST, le=FARTHEST)

    def shifted(self, x: float, y: float) -> Position:
        return Position.model_construct(x=round(self.x + x), y=round(self.y + y))


def exact(data: Any) -> str:
    """Return a text by which to compare, since `==` takes 1, 1.0 and true for one value."""
    return repr(data)


def prefix_of(inside: Inside) -> str:
    """Return what the flattened ids of a level's nodes begin with."""
    return "".join(f"{node_id}__" for node_id in inside)


def node_in(level: Json, node_id: str) -> Json:
    return _named(level, "nodes", node_id, "node")


def container_in(level: Json, container_id: str) -> Json:
    return _named(level, "containers", container_id, "container")


def _named(level: Json, key: str, wanted: str, noun: str) -> Json:
    for item in level.get(key, ()):
        if item["id"] == wanted:
            return item
    raise InputError(f"There is no {noun} '{wanted}'.")


def level_in(whole: Json, inside: Inside) -> Json:
    for node_id in inside:
        inner = node_in(whole, node_id).get("subgraph")
        if not inner:
            raise InputError(f"'{node_id}' is not a composite.")
        whole = inner
    return whole


def config_of(node: Json) -> Json:
    """Return the node's own config, made if it has none."""
    if not node.get("config"):
        node["config"] = {}
    return node["config"]


def new_node(node_id: str, node_type: str, config: Json, at: Position) -> Json:
    return {"id": node_id, "type": node_type, "config": config, "position": at.model_dump()}


def place(item: Json, position: Position) -> None:
    item["position"] = (item.get("position") or {}) | position.model_dump()


def unused(stem: str, taken: Container[str]) -> str:
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def ids_in(level: Json, key: str) -> set[str]:
    return {item["id"] for item in level.get(key, ())}


def taken_node_ids(level: Json) -> set[str]:
    """Return the nodes' ids, and those in wires and grants, which a new node must not take."""
    wired = {edge[end] for edge in level.get("edges", ()) for end in ("source", "target")}
    granted = {grant["node_id"] for grant in level.get("access_grants", ())}
    return ids_in(level, "nodes") | wired | granted


def ends_of(edge: Json) -> tuple[End, End]:
    return (
        (edge["source"], edge.get("sourceHandle", edge.get("source_handle")) or ""),
        (edge["target"], edge.get("targetHandle", edge.get("target_handle")) or ""),
    )


def wire_key(edge_id: str, source: End, target: End) -> str:
    """Return what names a wire. Its id alone does not, since saved ids may repeat."""
    return json.dumps([edge_id, *source, *target])


def add_edge(level: Json, source: End, target: End) -> None:
    edge_id = unused(f"e_{source[0]}_{target[0]}", ids_in(level, "edges"))
    ends = {"source": source[0], "target": target[0]}
    handles = {"sourceHandle": source[1], "targetHandle": target[1]}
    level.setdefault("edges", []).append({"id": edge_id, **ends, **handles})


def without_positions(data: Any) -> Any:
    """Return a graph without its positions, which leaves what decides how it plays."""
    if not isinstance(data, dict):
        return data
    rest = {key: value for key, value in data.items() if key != "position"}
    for key in rest.keys() & {"nodes", "containers"}:
        rest[key] = [without_positions(item) for item in rest[key]]
    return rest | {"subgraph": without_positions(rest.get("subgraph"))}
