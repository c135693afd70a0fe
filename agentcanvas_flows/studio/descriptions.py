"""Nodesets, panels and a graph's faults, as JSON data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, TypedDict

from pydantic import JsonValue

from ..errors import GraphError
from ..graph.display import to_plain
from ..graph.plan import analyse
from ..graph.storage import parse_graph
from ..graph.wire_types import mismatch
from ..hosting.host import needs_own_interpreter
from ..nodes.catalog import Catalog, NodesetEntry
from ..nodes.loaded import LoadedNodeset
from ..paths import BUNDLED
from ..workspace import Workspace


class Port(TypedDict):
    name: str
    wire_type: str
    optional: bool


class Panel(TypedDict):
    name: str
    display_name: str
    fields: list[dict[str, JsonValue]]
    actions: list[dict[str, JsonValue]]


def nodesets(catalog: Catalog, mode_of: Callable[[str], str | None]) -> list[dict[str, Any]]:
    working = [_nodeset(entry, mode_of(name)) for name, entry in sorted(catalog.nodesets.items())]
    blank: dict[str, JsonValue] = {"description": "", "loaded": False, "mode": None, "category": ""}
    blank |= {"requires_server": False, "tools": [], "containers": [], "nodes": {}}
    broken = [
        {"name": f.name, **blank, "file": str(f.file), "error": f.cause}
        | {"bundled": f.file.is_relative_to(BUNDLED / "nodesets")}
        for f in catalog.failures
    ]
    return working + broken


def _nodeset(entry: NodesetEntry, mode: str | None) -> dict[str, Any]:
    place = entry.file.parent if entry.file.name == "__init__.py" else entry.file
    nodes = {
        node_type: {
            "description": tool.description,
            "inputs": _ports(tool.input_ports),
            "outputs": _ports(tool.output_ports),
        }
        for node_type, tool in entry.tools.items()
    }
    return {
        "name": entry.name,
        "description": entry.instance.description,
        "loaded": mode is not None,
        "mode": mode,
        "requires_server": needs_own_interpreter(entry),
        "category": "" if place.parent == entry.root else place.parent.name,
        "tools": list(entry.tools),
        "containers": [container.id for container in entry.instance.get_containers()],
        "nodes": nodes,
        "file": str(entry.file),
        "bundled": entry.bundled,
        "error": None,
    }


def port_list(ports: list[Port]) -> str:
    return ", ".join(f"{p['name']}{'?' if p['optional'] else ''}: {p['wire_type']}" for p in ports)


def _ports(ports: Iterable[Any]) -> list[Port]:
    return [
        {"name": p.name, "wire_type": str(p.wire_type or "ANY"), "optional": bool(p.optional)}
        for p in ports
    ]


def panels(loaded: Iterable[LoadedNodeset]) -> list[Panel]:
    return [
        {
            "name": nodeset.name,
            "display_name": nodeset.panel.display_name or nodeset.name,
            "fields": [asdict(field) for field in nodeset.panel.fields],
            "actions": [asdict(action) for action in nodeset.panel.actions],
        }
        for nodeset in loaded
        if nodeset.panel is not None
    ]


def validation(workspace: Workspace, data: JsonValue) -> JsonValue:
    """Return every fault, and apart from them the wires whose types could be compared."""
    try:
        graph = parse_graph(data, "in the request")
    except GraphError as error:
        coverage = {"checked": 0, "skipped": 0, "total_edges": 0, "unresolved_node_types": []}
        refusal = {"ok": False, "errors": error.faults, "warnings": [], "privileged": []}
        return to_plain({"wire_errors": [], "coverage": coverage, **refusal})
    found, report = analyse(graph, workspace.catalog), workspace.check(graph)
    wire_errors, checked, total = [], 0, len(found.flat.edges)
    for edge in found.flat.edges:
        source, target = found.ports.get(edge.source), found.ports.get(edge.target)
        outputs, inputs = source.outputs if source else {}, target.inputs if target else {}
        if edge.source_port in outputs and edge.target_port in inputs:
            checked += 1
            if why := mismatch(outputs[edge.source_port], inputs[edge.target_port]):
                wire_errors.append(f"{edge.place}: {why}.")
    unresolved = sorted({node.type for node in found.flat.nodes if node.id not in found.ports})
    counts = {"checked": checked, "skipped": total - checked, "total_edges": total}
    found_faults = {"ok": report.ok, "errors": report.errors, "warnings": report.warnings}
    coverage = {**counts, "unresolved_node_types": unresolved}
    privileged = [way.model_dump() for way in report.privileged]
    return to_plain(
        {"wire_errors": wire_errors, "coverage": coverage, **found_faults, "privileged": privileged}
    )
