"""What can be added to a graph, and what of that fits a wire."""

from __future__ import annotations

import copy
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ..errors import InputError
from ..files import read_json
from ..graph.model import Graph
from ..graph.plan import CODE_TYPES
from ..graph.storage import parse_graph
from ..nodes.catalog import Catalog
from .level import Block, Level, read_level
from .raw import End, Json, Position, ids_in, new_node, taken_node_ids, unused
from .saving import saved_graphs
from .wiring import ANY_TYPE, SAME_TYPE, best_port, name_for

# How far to the right of its iterIn a new loop's iterOut is put.
_LOOP_SPAN = 760


class Item(BaseModel):
    kind: Literal["node", "loop", "container", "graph_node"]
    # A node type, or the name of a saved graph node.
    name: str = ""
    group: str = ""
    description: str = ""


def items(catalog: Catalog, root: Path) -> list[Item]:
    """Return what can be added: built-in nodes, then the workspace's, then the bundled ones."""
    loop = "An iterIn with its iterOut. A wire that is dropped on either makes a port."
    container = "Shared state, for the nodes that are granted it."
    found = [
        Item(kind="loop", name="Loop", group="Built in", description=loop),
        Item(kind="container", name="Container", group="Built in", description=container),
    ]
    groups = {
        t: "Workspace nodes" if t in catalog.loose_files else "Built in" for t in catalog.loose
    }
    owned = sorted(catalog.owners.items(), key=lambda pair: (pair[1].bundled, pair[1].name))
    groups |= {node_type: owner.name for node_type, owner in owned}
    for node_type, group in groups.items():
        if node_type not in ("iterIn", "iterOut", *CODE_TYPES):
            description = str(getattr(catalog.node_class(node_type), "description", ""))
            found.append(Item(kind="node", name=node_type, group=group, description=description))
    saved = saved_graphs(root, "node")
    return found + [Item(kind="graph_node", name=name, group="Graph nodes") for name in saved]


def add(data: Json, item: Item, at: Position, catalog: Catalog, root: Path) -> list[str]:
    """Put an item into a level, and give the ids of the new nodes."""
    if item.kind == "container":
        container_id = unused("memory", ids_in(data, "containers"))
        container = {"id": container_id, "position": at.model_dump(), "states": {}}
        data.setdefault("containers", []).append(container)
        return []
    taken = taken_node_ids(data)
    if item.kind == "loop":
        start, end = unused("loop_in", taken), unused("loop_out", taken)
        nodes = [
            new_node(start, "iterIn", {"pairedWith": end, "initPorts": []}, at),
            new_node(end, "iterOut", {"pairedWith": start, "ports": []}, at.shifted(_LOOP_SPAN, 0)),
        ]
    elif item.kind == "graph_node":
        node = new_node(unused(item.name.rpartition("/")[2], taken), "compositeNode", {}, at)
        # A copy: later changes to the file do not reach it.
        nodes = [node | {"subgraph": _graph_node(root, item.name)}]
    else:
        node_class = catalog.node_class(item.name)
        if node_class is None:
            raise InputError(f"Unknown type '{item.name}'.{catalog.explain_unknown(item.name)}")
        config = copy.deepcopy(dict(node_class.default_config or {}))
        nodes = [new_node(unused(item.name.rpartition("__")[2], taken), item.name, config, at)]
    data.setdefault("nodes", []).extend(nodes)
    return [node["id"] for node in nodes]


def offers(level: Level, end: End, from_output: bool, catalog: Catalog, root: Path) -> list[Item]:
    """Return the items that can take this wire's loose end, likeliest first."""
    block = level.block(end[0])
    wire_type = (block.outputs if from_output else block.inputs).get(end[1])
    present = {each.node.type for each in level.blocks.values()}
    in_use = {"Built in", *(entry.name for entry in catalog.used_by(present))}
    ranked = []
    for item in items(catalog, root):
        sample = _sample(item, catalog, root)
        if sample is None:
            continue
        ports = dict(sample.wirable_inputs) if from_output else sample.outputs
        found = best_port(ports, name_for(end), wire_type, "input" if from_output else "output")
        fits = [found[0]] if found else []
        if from_output and sample.input_list:
            pictures = sample.node.type == "imageViewer"
            if not pictures or found or wire_type is None or "IMAGE" in wire_type:
                fits.append(SAME_TYPE if pictures or item.kind == "loop" else ANY_TYPE)
            elif wire_type == "ANY" or "DEPTH" in wire_type:
                fits.append(ANY_TYPE)
        if fits:
            own = item.group != "Built in"
            ranked.append(
                ((item.group not in in_use, item.name in present, min(fits), not own), item)
            )
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])]


def _sample(item: Item, catalog: Catalog, root: Path) -> Block | None:
    """Return the item's first node, as it would be when added."""
    data: Json = {}
    with suppress(InputError):
        for node_id in add(data, item, Position(), catalog, root):
            return read_level(Graph.model_validate(data), catalog).blocks.get(node_id)
    return None


def _graph_node(root: Path, name: str) -> Json:
    path = saved_graphs(root, "node").get(name)
    if path is None:
        raise InputError(f"There is no graph node '{name}' in {root}.")
    data = read_json(path)
    parse_graph(data, str(path))
    return data
