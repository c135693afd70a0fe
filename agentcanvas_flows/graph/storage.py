"""Graph files: listing, loading within the limits, saving, and the JSON Schema."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ..errors import GraphError
from ..files import check_depth, collector_paused, read_json, write_json
from .model import Graph

MAX_NODES = 50_000
MAX_EDGES = 200_000
MAX_LOOPS = 200
MAX_COMPOSITE_DEPTH = 20
_MAX_FAULTS = 50
AnyGraph = TypeVar("AnyGraph", bound=Graph)


def graphs_in(folder: Path) -> dict[str, Path]:
    """Return the graph files that are not hidden, by their path below `folder`, without `.json`."""
    files = sorted(path for path in folder.rglob("*.[jJ][sS][oO][nN]") if path.is_file())
    named = {path.relative_to(folder).with_suffix("").as_posix(): path for path in files}
    return {name: path for name, path in named.items() if "/." not in f"/{name}"}


def read_graph(path: Path) -> Graph:
    return read_graph_as(Graph, path)


@collector_paused()
def read_graph_as(kind: type[AnyGraph], path: Path) -> AnyGraph:
    return _parse(kind, read_json(path, lambda data: _check_size(data, str(path))), str(path))


def parse_graph(data: Any, origin: str) -> Graph:
    """Return a Graph from parsed JSON; `origin` names it in errors."""
    _check_size(data, origin)
    check_depth(data, origin)
    return _parse(Graph, data, origin)


def write_graph(graph: Graph, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, graph.to_dict(), durable=True)


def graph_schema() -> dict[str, Any]:
    schema = Graph.model_json_schema(by_alias=True)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def field_faults(error: ValidationError, data: Any, prefix: str = "") -> list[str]:
    """Return pydantic's findings as sentences that name list items by their ids, if any."""
    faults = []
    for finding in error.errors(include_url=False)[:_MAX_FAULTS]:
        place, value = prefix, data
        for key in finding["loc"]:
            value = _child(value, key)
            name = value.get("id") if isinstance(value, dict) else None
            if isinstance(key, int):
                place += f"['{name}']" if isinstance(name, str) and name else f"[{key}]"
            else:
                place += f".{key}"
        place = place.lstrip(".") or "the top level"
        if finding["type"] == "missing":
            faults.append(f"{place} is missing; add it.")
        else:
            wanted = finding["msg"].partition(" or instance of")[0]
            faults.append(f"{place} is {finding['input']!r:.60}: {wanted}.")
    return faults


def _child(value: Any, key: Any) -> Any:
    try:
        return value[key]
    except (KeyError, IndexError, TypeError):
        return None


def _parse(kind: type[AnyGraph], data: Any, origin: str) -> AnyGraph:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise GraphError(origin, field_faults(error, data)) from None


def _check_size(data: Any, origin: str) -> None:
    """Refuse a graph over the limits, before its models are built, since that takes time."""
    if not isinstance(data, dict):
        raise GraphError(origin, ['a graph is one JSON object, with "nodes" and "edges".'])

    def listed(graph: dict[str, Any], key: str) -> list[Any]:
        return graph[key] if isinstance(graph.get(key), list) else []

    def refuse_over(count: int, limit: int, noun: str) -> None:
        if count > limit:
            raise GraphError(origin, [f"it has {count:,} {noun}; the limit is {limit:,}."])

    level, nodes, edges, loops = [data], 0, 0, 0
    for _ in range(MAX_COMPOSITE_DEPTH + 1):
        nodes += sum(len(listed(graph, "nodes")) for graph in level)
        refuse_over(nodes, MAX_NODES, "nodes")
        edges += sum(len(listed(graph, "edges")) for graph in level)
        refuse_over(edges, MAX_EDGES, "edges")
        found = [n for graph in level for n in listed(graph, "nodes") if isinstance(n, dict)]
        loops += sum(node.get("type") == "iterIn" for node in found)
        refuse_over(loops, MAX_LOOPS, "loops")
        level = [node["subgraph"] for node in found if isinstance(node.get("subgraph"), dict)]
        if not level:
            return
    fault = f"its composites are nested deeper than the limit of {MAX_COMPOSITE_DEPTH}."
    raise GraphError(origin, [fault])
