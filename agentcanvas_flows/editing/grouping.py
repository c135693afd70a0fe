"""Grouping nodes and ungrouping them. Neither changes what a run does."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import itemgetter

from ..errors import InputError
from ..graph.flatten import FlatGraph, port_name
from . import ordering, raw
from .level import Level
from .ordering import PLACE
from .placing import stated_position
from .raw import End, Inside, Json, Position
from .selections import part_of, redirect_hooks, remove_nodes, rename_all, with_partners
from .wiring import name_for

_BOUNDARY_MARGIN = 260
# Gives the new path of a node, from the edited level inwards.
Move = Callable[[Inside], Inside]


def group(
    whole: Json, inside: Inside, level: Level, ids: Collection[str], shown: Mapping[str, Position]
) -> str:
    """Put the nodes into a new group, with a port for each value that crosses its border."""
    data, before = raw.level_in(whole, inside), ordering.flat_of(whole)
    _check_groupable(data, level, ids)
    ordering.number(ordering.owner_of(whole, inside))
    inner = part_of(data, ids)
    taken = raw.taken_node_ids(data)
    group_id = raw.unused("group", taken | {node_id.partition("__")[0] for node_id in taken})
    for node in inner["nodes"]:
        raw.place(node, shown[node["id"]])
    first, place = data["nodes"].index(inner["nodes"][0]), inner["nodes"][0][PLACE]
    positions = [shown[node["id"]] for node in inner["nodes"]]
    edges = _cut_wires(data, inner, group_id, level, positions)
    remove_nodes(data, ids)
    if "containers" in data:
        data["containers"] = [c for c in data["containers"] if c not in inner["containers"]]
    subgraph = {"name": group_id, "eval_graph": False} | {k: v for k, v in inner.items() if v}
    composite = raw.new_node(group_id, "compositeNode", {}, _middle(positions))
    data["nodes"].insert(first, composite | {"is_group": True, PLACE: place, "subgraph": subgraph})
    data["edges"] = edges
    if not _follow(whole, inside, before, lambda p: (group_id, *p) if p[0] in ids else p):
        raise InputError(
            "Grouping these nodes would change the run. Mend the graph's faults first."
        )
    return group_id


def _check_groupable(data: Json, level: Level, ids: Collection[str]) -> None:
    if not ids:
        raise InputError("Select the nodes to group.")
    for node in (level.block(node_id).node for node_id in ids):
        if node.type in raw.BOUNDARIES:
            raise InputError(f"'{node.id}' is a port of this graph. Leave it out of the group.")
    looping = [n for n, block in level.blocks.items() if set(block.loops) & set(ids)]
    looping = [n for n in looping if level.blocks[n].node.type not in raw.BOUNDARIES]
    if missing := [n for n in (*with_partners(data, ids), *looping) if n not in ids]:
        raise InputError(f"A loop is grouped whole. Select '{missing[0]}' too.")
    grants = data.get("access_grants", ())
    used = {container["id"] for container in part_of(data, ids)["containers"]}
    for grant in (g for g in grants if g["container_id"] in used and g["node_id"] not in ids):
        raise InputError(
            f"A composite cannot share the container '{grant['container_id']}' with a node "
            f"outside it. Select '{grant['node_id']}' too."
        )


def _middle(positions: list[Position]) -> Position:
    """Return where the composite of nodes at these positions stands."""
    x, top = sum(p.x for p in positions) / len(positions), min(p.y for p in positions)
    return Position().shifted(x, top)


def _cut_wires(
    data: Json, inner: Json, group_id: str, level: Level, positions: list[Position]
) -> list[Json]:
    """Lead the wires that cross the border through new ports. Return those left outside.

    The wires of one output share a port, and the piece before it. Each keeps its own last piece.
    """
    ids, xs, top = raw.ids_in(inner, "nodes"), [p.x for p in positions], _middle(positions).y
    corners = {
        "graphIn": Position().shifted(min(xs) - _BOUNDARY_MARGIN, top),
        "graphOut": Position().shifted(max(xs) + 1.5 * _BOUNDARY_MARGIN, top),
    }
    # By kind and by the output that gives the value: the port's name, and its node's id.
    ports: dict[str, dict[End, tuple[str, str]]] = {kind: {} for kind in corners}
    outer: Json = {"edges": []}
    edge_ids, inner["edges"] = raw.ids_in(data, "edges"), []
    for edge in sorted(data.get("edges", ()), key=itemgetter(PLACE)):
        source, target = raw.ends_of(edge)
        giving, taking = (inner if end[0] in ids else outer for end in (source, target))
        if giving is taking:
            taking["edges"].append(edge)
            continue
        kind = "graphIn" if taking is inner else "graphOut"
        side, is_new = ports[kind], source not in ports[kind]
        if is_new:
            name = raw.unused(name_for(source), {name for name, _ in side.values()})
            giver = level.blocks.get(source[0])
            wire_type = giver.outputs.get(source[1]) if giver else None
            at = corners[kind].shifted(0, 110 * len(side))
            side[source] = name, _add_boundary(inner, kind, name, wire_type, at)
        within, without = (side[source][1], "value"), (group_id, side[source][0])
        end, start = (without, within) if taking is inner else (within, without)
        if is_new:
            raw.add_edge(giving, source, end)
            shared = giving["edges"][-1]
            shared |= {"id": raw.unused(shared["id"], edge_ids), PLACE: edge[PLACE]}
        taking["edges"].append(_starting_at(edge, start))
    return outer["edges"]


def _starting_at(edge: Json, source: End) -> Json:
    kept = {key: value for key, value in edge.items() if key != "source_handle"}
    return kept | {"source": source[0], "sourceHandle": source[1]}


def _add_boundary(inner: Json, kind: str, name: str, wire_type: str | None, at: Position) -> str:
    node_id = raw.unused(f"{name}_{kind.removeprefix('graph').lower()}", raw.taken_node_ids(inner))
    config = {"portName": name, "wireType": wire_type or "ANY"}
    inner["nodes"].append(raw.new_node(node_id, kind, config, at))
    return node_id


def ungroup(whole: Json, inside: Inside, node_id: str, at: Position) -> list[str]:
    """Put a composite's nodes in its place, join the wires at its ports, and return the nodes."""
    before = ordering.flat_of(whole)
    if _has_own_loop(raw.node_in(raw.level_in(whole, inside), node_id)):
        raise InputError(
            f"'{node_id}' holds a loop, and its ports hold values back until that loop ends. "
            "Ungrouping it would change the run. Open it, and copy the nodes that you need."
        )
    # The wires of other composites come last. If that disturbs the order, they become groups too.
    for with_others in (False, True):
        tried = copy.deepcopy(whole)
        data, owner = raw.level_in(tried, inside), ordering.owner_of(tried, inside)
        composite = raw.node_in(data, node_id)
        if with_others or not ordering.is_group(composite):
            ordering.make_groups(owner, list(_loopless(owner)) if with_others else [composite])
        ordering.number(owner)
        names = _open_up(data, composite, at, owner)
        if _follow(tried, inside, before, _moving_out(node_id, names)):
            whole.update(tried)
            return list(names.values())
    raise InputError(f"Ungrouping '{node_id}' would change the order in which nodes fire.")


def _moving_out(node_id: str, names: Mapping[str, str]) -> Move:
    return lambda path: (names[path[1]], *path[2:]) if path[0] == node_id else path


def _has_own_loop(composite: Json) -> bool:
    """Return whether it is no group and holds an iterIn, so that its ports are nodes that fire."""
    nodes = ordering.items_of(composite["subgraph"], "nodes")
    return not ordering.is_group(composite) and any(n.get("type") == "iterIn" for n in nodes)


def _loopless(level: Json) -> Iterator[Json]:
    for node in level.get("nodes", ()):
        if node.get("subgraph") and not _has_own_loop(node):
            yield node
            yield from _loopless(node["subgraph"])


def _open_up(data: Json, group: Json, at: Position, owner: Json) -> dict[str, str]:
    """Move all that a group holds into `data`. Return its nodes' new ids by their old ones."""
    inner = group["subgraph"]
    outer_ids, names = raw.taken_node_ids(data), {}
    taken = outer_ids | raw.taken_node_ids(inner)
    for node_id in sorted(raw.taken_node_ids(inner)):
        names[node_id] = raw.unused(node_id, taken) if node_id in outer_ids else node_id
        taken.add(names[node_id])
    old_ids = {new: old for old, new in names.items()}
    rename_all(inner, names)
    ports = [n for n in inner.get("nodes", ()) if _is_port(n)]
    nodes = [n for n in inner.get("nodes", ()) if not _is_port(n)]
    _move_state(data, group)
    _join_wires(data, group, ports, owner)
    _place(nodes, at)
    if isinstance(hooks := (group.get("config") or {}).get("hooks"), list) and hooks:
        for config in map(raw.config_of, nodes):
            if isinstance(own := config.get("hooks") or [], list):
                config["hooks"] = copy.deepcopy(hooks) + own
    data["nodes"] = [node for node in data["nodes"] if node is not group] + nodes
    data["nodes"].sort(key=itemgetter(PLACE))
    return {old_ids[node["id"]]: node["id"] for node in nodes}


def _is_port(node: Json) -> bool:
    return node.get("type") in raw.BOUNDARIES and not node.get("subgraph")


def _place(nodes: list[Json], at: Position) -> None:
    placed = [(node, own) for node in nodes if (own := stated_position(node.get("position")))]
    middle = _middle([own for _, own in placed]) if placed else at
    for node, own in placed:
        raw.place(node, own.shifted(at.x - middle.x, at.y - middle.y))


def _move_state(data: Json, group: Json) -> None:
    """Move a group's containers and grants out, unless a container would become a shared one."""
    inner = group["subgraph"]
    for here, there in ((inner, data), (data, inner)):
        granted = {grant["container_id"] for grant in there.get("access_grants", ())}
        for name in sorted(
            raw.ids_in(here, "containers") & (raw.ids_in(there, "containers") | granted)
        ):
            raise InputError(
                f"'{group['id']}' and the graph around it each have a container '{name}'. "
                "Give one of them another id first."
            )
    for container in inner.get("containers", ()):
        data.setdefault("containers", []).append(container)
    for grant in inner.get("access_grants", ()):
        grant["id"] = raw.unused(grant["id"], raw.ids_in(data, "access_grants"))
        data.setdefault("access_grants", []).append(grant)


def _join_wires(data: Json, group: Json, ports: list[Json], owner: Json) -> None:
    """Replace each chain of wires through the group's ports by one wire, in the chain's place."""

    def at_ports(end: End, kind: str) -> list[End]:
        if end[0] != group["id"]:
            return [end]
        name = port_name(kind, {"portName": end[1]})
        alike = [n for n in ports if n["type"] == kind]
        found = [(n["id"], "") for n in alike if port_name(kind, n.get("config") or {}) == name]
        if not found:
            raise InputError(f"'{end[0]}' has no port '{name}'. Move or remove its wire first.")
        return found

    edges = [*data.get("edges", ()), *group["subgraph"].pop("edges", ())]
    port_ids = {node["id"] for node in ports}
    pieces = [
        (source, target[0], edge)
        for edge in edges
        for source in at_ports(raw.ends_of(edge)[0], "graphOut")
        for target in at_ports(raw.ends_of(edge)[1], "graphIn")
    ]
    chains = [[piece] for piece in pieces if piece[0][0] not in port_ids]
    data["edges"], places = [], {}
    for chain in chains:
        (source, _, first), (_, target, last) = chain[0], chain[-1]
        if target in port_ids:
            chains += [[*chain, p] for p in pieces if p[0][0] == target and p not in chain]
        else:
            data["edges"].append(dict(last) if last is first else _starting_at(last, source))
            places[id(data["edges"][-1])] = sorted((e[PLACE] for *_, e in chain), reverse=True)
    # A chain is placed as flattening places it: by its latest piece, and then by the one before.
    placed = [(places.get(id(e), [e[PLACE]]), e) for e in ordering.items_of(owner, "edges")]
    for place, (_, edge) in enumerate(sorted(placed, key=itemgetter(0)), 1):
        edge[PLACE] = place
    data["edges"].sort(key=itemgetter(PLACE))


def _follow(whole: Json, inside: Inside, before: FlatGraph, move: Move) -> bool:
    """Lead the hooks to the moved nodes. Return False if the graph would not run as `before`."""
    depth, after = len(inside), ordering.flat_of(whole)

    def moved(path: Inside) -> Inside:
        return inside + move(path[depth:]) if path[:depth] == inside else path

    if ordering.orders_of(before, moved) != ordering.orders_of(after):
        return False
    redirect_hooks(whole, {a.id: b.id for a, b in zip(before.nodes, after.nodes, strict=True)})
    return True
