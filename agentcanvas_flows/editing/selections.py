"""What is done to several nodes at once: removing, renaming, copying and pasting."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Iterator, Mapping

from ..errors import InputError
from ..files import parse_json
from ..graph.model import StateSpec
from ..graph.storage import parse_graph
from . import ordering, raw
from .placing import stated_position
from .raw import Inside, Json, Position


def with_partners(data: Json, ids: Collection[str]) -> list[str]:
    """Return these ids with the other ends of their loops, in the order of the file."""
    for node_id in ids:
        raw.node_in(data, node_id)
    chosen = set(ids)
    for node in data.get("nodes", ()):
        pair = {node["id"], _partner(node)}
        if node.get("type") == "iterOut" and pair & set(ids):
            chosen |= pair
    return [node["id"] for node in data.get("nodes", ()) if node["id"] in chosen]


def _partner(node: Json) -> str:
    return str((node.get("config") or {}).get("pairedWith"))


def remove_nodes(data: Json, ids: Collection[str]) -> None:
    """Remove nodes, with their wires and grants unless another node has the same id."""
    for node_id in set(ids):
        data["nodes"].remove(raw.node_in(data, node_id))
    gone = set(ids) - raw.ids_in(data, "nodes")
    for key, ends in (("edges", ("source", "target")), ("access_grants", ("node_id",))):
        if key in data:
            data[key] = [item for item in data[key] if gone.isdisjoint(map(item.get, ends))]


def rename_node(whole: Json, inside: Inside, old: str, new: str) -> None:
    data = raw.level_in(whole, inside)
    node = raw.node_in(data, old)
    if new != old and new in raw.taken_node_ids(data):
        raise InputError(f"Another node has the id '{new}'.")
    rename_all(data, {old: new})
    prefix = raw.prefix_of(inside)
    redirect_hooks(whole, {prefix + old + end: prefix + new + end for end in _endings(node)})


def _endings(node: Json) -> Iterator[str]:
    """Yield what follows a node's id in its own flattened id, and in those of its inside."""
    yield ""
    for inner in (node.get("subgraph") or {}).get("nodes", ()):
        yield from (f"__{inner['id']}{end}" for end in _endings(inner))


def copied(data: Json, ids: Collection[str], shown: Mapping[str, Position]) -> str:
    """Return the nodes as a graph's text, with the wires among them and their containers."""
    part = copy.deepcopy(part_of(data, with_partners(data, ids)))
    for node in (node for node in part["nodes"] if node["id"] in shown):
        raw.place(node, shown[node["id"]])
    return json.dumps(part)


def paste(whole: Json, inside: Inside, text: str, at: Position) -> list[str]:
    """Add copied nodes, and return their new ids. A container that is there already is shared."""
    part = parse_json(text.encode(errors="replace"), "What was pasted")
    parse_graph(part, "that was pasted")
    data = raw.level_in(whole, inside)
    ordering.put_last(part, ordering.owner_of(whole, inside))
    nodes, taken, names = part.get("nodes", []), raw.taken_node_ids(data), {}
    for node in nodes:
        names[node["id"]] = raw.unused(
            node["id"], taken | (raw.ids_in(part, "nodes") - {node["id"]})
        )
        taken.add(names[node["id"]])
    rename_all(part, names)
    positions = [stated_position(node.get("position")) or Position() for node in nodes]
    left, top = min((p.x for p in positions), default=0), min((p.y for p in positions), default=0)
    for node, position in zip(nodes, positions, strict=True):
        raw.place(node, at.shifted(position.x - left, position.y - top))
        data.setdefault("nodes", []).append(node)
    for key in ("edges", "access_grants"):
        for item in part.get(key, ()):
            item["id"] = raw.unused(item["id"], raw.ids_in(data, key))
            data.setdefault(key, []).append(item)
    for container in part.get("containers", ()):
        if container["id"] not in raw.ids_in(data, "containers"):
            container.pop("position", None)
            data.setdefault("containers", []).append(container)
        elif container.get("states"):
            _add_states(raw.container_in(data, container["id"]), container["states"])
    return list(names.values())


def _add_states(container: Json, states: Json) -> None:
    """Give a container the states that it lacks. Nodes name them, so none can be renamed."""
    own = container.setdefault("states", {})
    for name, state in states.items():
        if dict(StateSpec(**own.setdefault(name, state))) != dict(StateSpec(**state)):
            raise InputError(
                f"The container '{container['id']}' has a state '{name}' that differs from the "
                "pasted one. Make the two alike, or rename this one, and paste again."
            )


def part_of(data: Json, ids: Collection[str]) -> Json:
    """Return these nodes, with the wires among them, their grants and their containers."""
    grants = [grant for grant in data.get("access_grants", ()) if grant["node_id"] in ids]
    granted = {grant["container_id"] for grant in grants}
    return {
        "nodes": [node for node in data.get("nodes", ()) if node["id"] in ids],
        "edges": [e for e in data.get("edges", ()) if e["source"] in ids and e["target"] in ids],
        "containers": [c for c in data.get("containers", ()) if c["id"] in granted],
        "access_grants": grants,
    }


def rename_all(data: Json, names: Mapping[str, str]) -> None:
    """Give nodes new ids, also in the wires, grants and loops that name them."""
    for node in data.get("nodes", ()):
        if node.get("type") in ("iterIn", "iterOut") and _partner(node) in names:
            node["config"]["pairedWith"] = names[_partner(node)]
    fields = {"nodes": ("id",), "edges": ("source", "target"), "access_grants": ("node_id",)}
    for key, named in fields.items():
        for item in data.get(key, ()):
            item.update({field: names[item[field]] for field in named if item[field] in names})


def redirect_hooks(whole: Json, names: Mapping[str, str]) -> None:
    """Rename the flattened ids in hooks, which would otherwise quietly stop matching."""
    for hook in _hooks(whole):
        if (matched := str(hook.get("match_node_id"))) in names:
            hook["match_node_id"] = names[matched]


def _hooks(data: Json) -> Iterator[Json]:
    yield from data.get("hooks", ())
    for node in data.get("nodes", ()):
        own = (node.get("config") or {}).get("hooks")
        yield from (h for h in (own if isinstance(own, list) else ()) if isinstance(h, dict))
        yield from _hooks(node.get("subgraph") or {})
