"""What is done to several nodes at once: removing, copying, pasting and grouping."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Iterator, Mapping

from ..errors import InputError
from ..files import parse_json
from ..graph.storage import parse_graph
from . import raw
from .level import Level
from .placing import stated_position
from .raw import End, Inside, Json, Position
from .wiring import name_for

_BOUNDARY_MARGIN = 260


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
    raw.node_in(data, old)
    if new != old and new in raw.taken_node_ids(data):
        raise InputError(f"Another node has the id '{new}'.")
    _rename(data, {old: new})
    _redirect_hooks(whole, inside, {old: new})


def copied(data: Json, ids: Collection[str], shown: Mapping[str, Position]) -> str:
    """Return the nodes as a graph's text, with the wires among them and their containers."""
    part = copy.deepcopy(_part(data, with_partners(data, ids)))
    for node in (node for node in part["nodes"] if node["id"] in shown):
        raw.place(node, shown[node["id"]])
    return json.dumps(part)


def paste(data: Json, text: str, at: Position) -> list[str]:
    """Add copied nodes, and return their new ids. A container that is there already is shared."""
    part = parse_json(text.encode(errors="replace"), "What was pasted")
    parse_graph(part, "that was pasted")
    nodes, taken, names = part.get("nodes", []), raw.taken_node_ids(data), {}
    for node in nodes:
        names[node["id"]] = raw.unused(
            node["id"], taken | (raw.ids_in(part, "nodes") - {node["id"]})
        )
        taken.add(names[node["id"]])
    _rename(part, names)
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
    return list(names.values())


def group(
    whole: Json, inside: Inside, level: Level, ids: Collection[str], shown: Mapping[str, Position]
) -> str:
    """Put the nodes into a new composite, with a port for each value that crosses its border."""
    data = raw.level_in(whole, inside)
    inner = _part(data, _groupable(data, level, ids))
    group_id = raw.unused("group", raw.taken_node_ids(data))
    for node in inner["nodes"]:
        raw.place(node, shown[node["id"]])
    xs, top = [shown[node_id].x for node_id in ids], min(shown[node_id].y for node_id in ids)
    corners = {
        "graphIn": Position().shifted(min(xs) - _BOUNDARY_MARGIN, top),
        "graphOut": Position().shifted(max(xs) + 1.5 * _BOUNDARY_MARGIN, top),
    }
    # By kind and by the output that gives the value: the port's name, and its node's id.
    ports: dict[str, dict[End, tuple[str, str]]] = {"graphIn": {}, "graphOut": {}}
    outer_edges = []
    for edge in data.get("edges", ()):
        source, target = raw.ends_of(edge)
        if (source[0] in ids) == (target[0] in ids):
            outer_edges += [] if source[0] in ids else [edge]
            continue
        kind = "graphIn" if target[0] in ids else "graphOut"
        side, is_new = ports[kind], source not in ports[kind]
        if is_new:
            name = raw.unused(name_for(source), {name for name, _ in side.values()})
            giver = level.blocks.get(source[0])
            wire_type = giver.outputs.get(source[1]) if giver else None
            at = corners[kind].shifted(0, 110 * len(side))
            side[source] = name, _add_boundary(inner, kind, name, wire_type, at)
        name, boundary = side[source]
        if kind == "graphIn":
            raw.add_edge(inner, (boundary, "value"), target)
            outer_edges += [edge | {"target": group_id, "targetHandle": name}] * is_new
        else:
            if is_new:
                raw.add_edge(inner, source, (boundary, "value"))
            outer_edges.append(edge | {"source": group_id, "sourceHandle": name})
    first = data["nodes"].index(inner["nodes"][0])
    remove_nodes(data, ids)
    if "containers" in data:
        data["containers"] = [c for c in data["containers"] if c not in inner["containers"]]
    middle = Position().shifted(sum(xs) / len(xs), top)
    composite = raw.new_node(group_id, "compositeNode", {}, middle)
    subgraph = {"name": group_id, "eval_graph": False} | {k: v for k, v in inner.items() if v}
    data["nodes"].insert(first, composite | {"subgraph": subgraph})
    data["edges"] = outer_edges
    _redirect_hooks(whole, inside, {node_id: f"{group_id}__{node_id}" for node_id in ids})
    return group_id


def _add_boundary(inner: Json, kind: str, name: str, wire_type: str | None, at: Position) -> str:
    node_id = raw.unused(f"{name}_{kind.removeprefix('graph').lower()}", raw.taken_node_ids(inner))
    config = {"portName": name, "wireType": wire_type or "ANY"}
    inner["nodes"].append(raw.new_node(node_id, kind, config, at))
    return node_id


def _groupable(data: Json, level: Level, ids: Collection[str]) -> list[str]:
    if not ids:
        raise InputError("Select the nodes to group.")
    for node in (level.block(node_id).node for node_id in ids):
        if node.type in ("graphIn", "graphOut"):
            raise InputError(f"'{node.id}' is a port of this graph. Leave it out of the group.")
    looping = [n for n, block in level.blocks.items() if set(block.loops) & set(ids)]
    if missing := [n for n in (*with_partners(data, ids), *looping) if n not in ids]:
        raise InputError(f"A loop is grouped whole. Select '{missing[0]}' too.")
    grants = data.get("access_grants", ())
    used = {g["container_id"] for g in grants if g["node_id"] in ids} & raw.ids_in(
        data, "containers"
    )
    for grant in (g for g in grants if g["container_id"] in used and g["node_id"] not in ids):
        raise InputError(
            f"A composite cannot share the container '{grant['container_id']}' with a node "
            f"outside it. Select '{grant['node_id']}' too."
        )
    return list(ids)


def _part(data: Json, ids: Collection[str]) -> Json:
    grants = [grant for grant in data.get("access_grants", ()) if grant["node_id"] in ids]
    granted = {grant["container_id"] for grant in grants}
    return {
        "nodes": [node for node in data.get("nodes", ()) if node["id"] in ids],
        "edges": [e for e in data.get("edges", ()) if e["source"] in ids and e["target"] in ids],
        "containers": [c for c in data.get("containers", ()) if c["id"] in granted],
        "access_grants": grants,
    }


def _rename(data: Json, names: Mapping[str, str]) -> None:
    for node in data.get("nodes", ()):
        if node.get("type") in ("iterIn", "iterOut") and _partner(node) in names:
            node["config"]["pairedWith"] = names[_partner(node)]
    fields = {"nodes": ("id",), "edges": ("source", "target"), "access_grants": ("node_id",)}
    for key, named in fields.items():
        for item in data.get(key, ()):
            item.update({field: names[item[field]] for field in named if item[field] in names})


def _redirect_hooks(whole: Json, inside: Inside, names: Mapping[str, str]) -> None:
    """Rename the flattened ids in hooks, which would otherwise quietly stop matching."""
    prefix = raw.prefix_of(inside)
    for hook in _hooks(whole):
        matched = str(hook.get("match_node_id"))
        for old, new in names.items():
            if f"{matched}__".startswith(f"{prefix}{old}__"):
                hook["match_node_id"] = prefix + new + matched[len(prefix + old) :]


def _hooks(data: Json) -> Iterator[Json]:
    yield from data.get("hooks", ())
    for node in data.get("nodes", ()):
        own = (node.get("config") or {}).get("hooks")
        yield from (h for h in (own if isinstance(own, list) else ()) if isinstance(h, dict))
        yield from _hooks(node.get("subgraph") or {})
