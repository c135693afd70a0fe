"""Making wires, the ports that a wire brings into being, and keeping wires on changed ports."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..graph.flatten import port_name
from ..graph.wire_types import canonical_wire_type, mismatch
from ..nodes.verbs import TRIGGER
from .level import Block, Level
from .raw import (
    BOUNDARIES,
    End,
    Inside,
    Json,
    add_edge,
    config_of,
    ends_of,
    ids_in,
    level_in,
    node_in,
    unused,
)

# A node's id, and one of its ports, or None for the port that fits best.
LooseEnd = tuple[str, str | None]
# How well a port fits a wire; lower is better.
SAME_NAME, SAME_TYPE, ANY_TYPE = range(3)
_LOOP_PREFIX = re.compile(r"^(init|iterout|final)_(?=.)")


def connect(data: Json, level: Level, source: LooseEnd, target: LooseEnd) -> None:
    """Add a wire to `data`, of which `level` is the reading, or refuse it with the reason."""
    giver, taker = level.block(source[0]), level.block(target[0])
    if giver is taker:
        raise InputError("A node cannot feed itself. Carry the value around a loop.")
    output, port = source[1], target[1]
    if output is None:
        output = _choose(giver, giver.outputs, port or "", taker.inputs.get(port or ""), "output")
    elif output not in giver.outputs:
        raise InputError(f"'{source[0]}' has no output '{output}'.")
    given = giver.outputs[output]
    if port is None:
        port = _input_for(data, taker, (source[0], output), given)
    elif port not in dict(taker.wirable_inputs):
        raise InputError(f"'{target[0]}' has no input '{port}' that a wire may feed.")
    ends = (source[0], output), (target[0], port)
    named = " to ".join(".".join(end) for end in ends)
    if why := mismatch(given, taker.inputs.get(port)):
        raise InputError(f"No wire from {named}: {why}.")
    if any((wire.source, wire.target) == ends for wire in level.wires):
        raise InputError(f"There is a wire from {named} already.")
    add_edge(data, *ends)


def best_port(
    ports: Mapping[str, str | None], name: str, wire_type: str | None, side: str
) -> tuple[int, str] | None:
    """Return the fit and the name of the port of this side that suits a wire's other end best."""
    ranked = []
    for port, own in ports.items():
        if not (mismatch(own, wire_type) if side == "output" else mismatch(wire_type, own)):
            typed = own not in (None, "ANY") and wire_type is not None
            same = typed and canonical_wire_type(str(own)) == canonical_wire_type(str(wire_type))
            named = plain_name(port) == plain_name(name)
            ranked.append((SAME_NAME if named else SAME_TYPE if same else ANY_TYPE, port))
    return min(ranked, key=lambda pair: (pair[0], pair[1] != TRIGGER), default=None)


def plain_name(port: str) -> str:
    return _LOOP_PREFIX.sub("", port)


def name_for(source: End) -> str:
    """Return the name for a port that is named after what feeds it."""
    return source[0] if source[1] in ("", "value", "default") else plain_name(source[1])


def _choose(
    block: Block, ports: Mapping[str, str | None], name: str, wire_type: str | None, side: str
) -> str:
    found = best_port(ports, name, wire_type, side)
    if found is None:
        free = "free input" if side == "input" else side
        raise InputError(f"'{block.node.id}' has no {free} that fits {wire_type or 'this wire'}.")
    return found[1]


def _input_for(data: Json, taker: Block, source: End, given: str | None) -> str:
    node_id, fed = taker.node.id, taker.fed
    free = {
        port: wire_type
        for port, wire_type in taker.wirable_inputs
        if port not in fed or (wire_type or "").startswith("LIST[")
    }
    found = best_port(free, name_for(source), given, "input")
    if taker.input_list is None or (found and found[0] == SAME_NAME):
        return _choose(taker, free, name_for(source), given, "input")
    config, key = config_of(node_in(data, node_id)), taker.input_list
    entries = config.get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"'{node_id}': config.{key} must be a list. Correct it first.")
    is_seed, entries = taker.node.type == "iterIn", entries or _usual_entries(taker)
    prefix = "init_" if is_seed else ""
    taken = {port.removeprefix(prefix) for port in taker.inputs if port.startswith(prefix)}
    name = unused(name_for(source), taken)
    # Otherwise a seed would be there in the first iteration only.
    config[key] = [*entries, _entry(name, given) | ({"persist": True} if is_seed else {})]
    return prefix + name


def _entry(name: str, wire_type: str | None) -> Json:
    return {"name": name, "wire_type": wire_type or "ANY"}


def _usual_entries(block: Block) -> list[Json]:
    """Return the ports that a node has without a list. A list takes their place."""
    if block.node.type in ("iterIn", "iterOut"):
        return []
    sides = {"source": block.outputs, "mirror": block.outputs | block.inputs}
    return [
        _entry(port, kind) | ({"required": True} if port in block.required else {})
        for port, kind in sides.get(block.ports_mode, block.inputs).items()
        if port
    ]


def with_usual_ports(block: Block, entries: Any) -> Any:
    """Return a node's first list of ports, with those that it had without one in front."""
    names = _names(entries)
    if not names or block.node.config.get("ports") or not (block.input_list or block.ports_mode):
        return entries
    return [entry for entry in _usual_entries(block) if entry["name"] not in names] + entries


def follow_config(whole: Json, inside: Inside, block: Block, config: Json, drop: bool) -> None:
    """Move the wires of each port that a new config renames. `drop` those of removed ports."""
    node = block.node
    for key in ("ports", "initPorts"):
        _follow_port_list(level_in(whole, inside), block, key, config.get(key), drop)
    if inside and node.type in BOUNDARIES:
        old, new = port_name(node.type, node.config), port_name(node.type, config)
        if old != new:
            _follow_boundary(whole, inside, block, old, new)


def port_names(data: Json, kind: str, but: str) -> set[str]:
    """Return the names of a level's graphIns or graphOuts, leaving out one node."""
    alike = (n for n in data.get("nodes", ()) if n.get("type") == kind and n["id"] != but)
    return {port_name(kind, node.get("config") or {}) for node in alike}


def _follow_boundary(whole: Json, inside: Inside, block: Block, old: str, new: str) -> None:
    kind, outer = block.node.type, level_in(whole, inside[:-1])
    others = port_names(level_in(whole, inside), kind, but=block.node.id)
    if new in others:
        raise InputError(f"Another {kind} of '{inside[-1]}' is named '{new}'.")
    side, handle = (1, "targetHandle") if kind == "graphIn" else (0, "sourceHandle")
    edges = []
    for edge in outer.get("edges", ()):
        node_id, port = ends_of(edge)[side]
        if node_id != inside[-1] or port_name(kind, {"portName": port}) != old:
            edges.append(edge)
        elif old in others:
            # The wire served both nodes of that name, and still does.
            taken = ids_in(outer, "edges") | {each["id"] for each in edges}
            edges += [edge, edge | {"id": unused(edge["id"], taken), handle: new}]
        else:
            edges.append(edge | {handle: new})
    if edges:
        outer["edges"] = edges


def keep_seen_ports(data: Json, level: Level) -> None:
    """Store the ports of each node of unknown type, if an edit took the last wire off one."""
    ends = [ends_of(edge) for edge in data.get("edges", ())]
    sources, targets = {source for source, _ in ends}, {target for _, target in ends}
    for node_id in ids_in(data, "nodes") & {n for n, b in level.blocks.items() if not b.declared}:
        block, node = level.blocks[node_id], node_in(data, node_id)
        sides = (block.inputs, targets), (block.outputs, sources)
        if all((node_id, port) in wired for ports, wired in sides for port in ports):
            node.pop("seen_ports", None)
        else:
            node["seen_ports"] = {"inputs": list(block.inputs), "outputs": list(block.outputs)}


def _follow_port_list(data: Json, block: Block, key: str, entries: Any, drop: bool) -> None:
    old, new = _names(block.node.config.get(key)), _names(entries)
    if old is None or new is None or old == new or not _handles_of(block, key):
        return
    reserved = ["stop"] * (block.node.type == "iterOut")
    for name in new:
        if not name.strip() and name not in old:
            raise InputError("A port needs a name.")
        if [*new, *reserved].count(name) > max(1, [*old, *reserved].count(name)):
            raise InputError(f"'{block.node.id}' has a port '{name}' already. Choose another name.")
    gone = [name for name in old if name not in new]
    became: dict[str, str | None] = dict.fromkeys(gone if drop else ())
    if len(old) == len(new):
        became |= {a: b for a, b in zip(old, new, strict=True) if a in gone and b not in old}
    moves: dict[tuple[str, End], str | None] = {
        (handle, (node_id, prefix + before)): after and prefix + after
        for handle, node_id, prefix in _handles_of(block, key)
        for before, after in became.items()
    }
    for edge in list(data.get("edges", ())):
        ends = zip(("sourceHandle", "targetHandle"), ends_of(edge), strict=True)
        moved = {handle: moves[handle, end] for handle, end in ends if (handle, end) in moves}
        if None in moved.values():
            data["edges"].remove(edge)
        else:
            edge.update(moved)


def _names(entries: Any) -> list[str] | None:
    listed = entries or []
    sound = isinstance(listed, list) and all(isinstance(entry, dict) for entry in listed)
    return [str(entry.get("name")) for entry in listed] if sound else None


def _handles_of(block: Block, key: str) -> list[tuple[str, str, str]]:
    """Return where this list's entries are ports: the edge's key, the node and the prefix."""
    node = block.node
    if (node.type, key) == ("iterIn", "initPorts"):
        return [("targetHandle", node.id, "init_"), ("sourceHandle", node.id, "init_")]
    if key != "ports" or node.type == "iterIn":
        return []
    if node.type == "iterOut":
        own = [("targetHandle", node.id, ""), ("sourceHandle", node.id, "final_")]
        start = str(node.config.get("pairedWith"))
        return [*own, ("sourceHandle", start, "iterout_"), ("targetHandle", start, "iterout_")]
    sides = {"source": ["sourceHandle"], "mirror": ["sourceHandle", "targetHandle"]}
    return [(handle, node.id, "") for handle in sides.get(block.ports_mode, ["targetHandle"])]
