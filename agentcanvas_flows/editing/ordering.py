"""Keeping the order of nodes and wires when groups spread them over several lists.

That order decides which node fires first, and how a LIST input is joined. So while a graph holds a
group, each of its nodes and wires states its place as `run_order`.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

from ..graph.flatten import FlatGraph, flatten, run_orders
from ..graph.report import Report
from ..graph.storage import parse_graph
from .raw import Inside, Json, level_in, node_in

PLACE = "run_order"
_LISTS = ("nodes", "edges")


class Orders(NamedTuple):
    """All that a run takes from the order in a file. Nodes are named by their authored paths."""

    nodes: list[Inside]
    # The wires that leave each node, and those that reach each input.
    leaving: dict[Inside, list[tuple[str, Inside, str]]]
    arriving: dict[tuple[Inside, str], list[tuple[Inside, str]]]


def flat_of(data: Json) -> FlatGraph:
    return flatten(parse_graph(data, "the graph"), Report())


def orders_of(flat: FlatGraph, moved: Callable[[Inside], Inside] = lambda path: path) -> Orders:
    """Return the orders of a flat graph, with each node at the path that `moved` gives it."""
    paths = {node.id: moved(node.path) for node in flat.nodes}
    found = Orders(list(paths.values()), {}, {})
    for edge in flat.edges:
        source, target = paths[edge.source], paths[edge.target]
        found.leaving.setdefault(source, []).append((edge.source_port, target, edge.target_port))
        found.arriving.setdefault((target, edge.target_port), []).append((source, edge.source_port))
    return found


def is_group(node: Json) -> bool:
    return bool(node.get("is_group") and node.get("subgraph"))


def owner_of(whole: Json, inside: Inside) -> Json:
    """Return the nearest level, from this one outwards, that is not a group's."""
    while inside and is_group(node_in(level_in(whole, inside[:-1]), inside[-1])):
        inside = inside[:-1]
    return level_in(whole, inside)


def items_of(owner: Json, key: str) -> list[Json]:
    """Return the nodes or edges of a level and of its groups, as flattening meets them."""
    levels = [owner]
    for level in levels:
        levels += [node["subgraph"] for node in level.get("nodes", ()) if is_group(node)]
    return [item for level in levels for item in level.get(key, ())]


def number(owner: Json) -> None:
    """Make each node and wire of a level and its groups state the place that it has."""
    for key in _LISTS:
        items = items_of(owner, key)
        # As whole numbers, since a file may hold one as text.
        stated = [None if item.get(PLACE) is None else int(float(item[PLACE])) for item in items]
        for item, place in zip(items, run_orders(stated), strict=True):
            item[PLACE] = place


def settle(owner: Json) -> None:
    """Number what an edit has added. With no group left, let the lists tell the order again."""
    if any(map(is_group, owner.get("nodes", ()))):
        number(owner)
    elif any(PLACE in item for key in _LISTS for item in owner.get(key, ())):
        number(owner)
        for key in owner.keys() & _LISTS:
            owner[key].sort(key=itemgetter(PLACE))
            for item in owner[key]:
                del item[PLACE]


def put_last(part: Json, owner: Json) -> None:
    """Number nodes and wires that are to be pasted so that they follow all that is there."""
    number(owner)
    number(part)
    for key in _LISTS:
        last = max((item[PLACE] for item in items_of(owner, key)), default=0)
        pasted = sorted(items_of(part, key), key=itemgetter(PLACE))
        for place, item in enumerate(pasted, last + 1):
            item[PLACE] = place


def make_groups(owner: Json, composites: list[Json]) -> None:
    """Turn composites into groups, numbered in the order that flattening gave their insides."""
    marked = copy.deepcopy(owner)
    originals: list[Json] = []
    pending = [(owner, marked)]
    for level, twin in pending:
        for key in _LISTS:
            for item, mark in zip(level.get(key, ()), twin.get(key, ()), strict=True):
                # Saved ids may repeat, so flat nodes and edges are traced back by a number.
                mark["label" if key == "nodes" else "id"] = f"\0{len(originals)}"
                originals.append(item)
                if key == "nodes" and item.get("subgraph"):
                    pending.append((item["subgraph"], mark["subgraph"]))
    flat = flat_of(marked)
    places: dict[int, int] = {}
    for texts in ([node.label for node in flat.nodes], [edge.id for edge in flat.edges]):
        for place, text in enumerate(texts, 1):
            for mark in re.findall(r"\0(\d+)", text):
                places.setdefault(id(originals[int(mark)]), place)

    def place_of(item: Json) -> int | None:
        inner = (item.get("subgraph") or {}).get("nodes", ())
        return places.get(id(item)) or min(filter(None, map(place_of, inner)), default=None)

    for composite in composites:
        composite["is_group"] = True
    for key in _LISTS:
        for item in items_of(owner, key):
            item[PLACE] = place_of(item)
    number(owner)
