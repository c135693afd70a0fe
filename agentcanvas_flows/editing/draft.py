"""A graph being edited. It is kept as the JSON that was read, so that saving loses no key."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import parse_json, read_bounded
from ..graph.model import Graph
from ..graph.storage import parse_graph
from .saving import graph_path, write_graph_file

# The ids of the composites that lead to a level, outermost first.
Inside = tuple[str, ...]
# A node's id, and one of its ports.
End = tuple[str, str]
_MAX_UNDO = 50


class Draft:
    def __init__(self, data: Any, path: Path | None = None, as_read: bytes | None = None) -> None:
        self.graph: Graph = parse_graph(data, str(path or "the graph"))
        self.data: dict[str, Any] = data
        self.path, self._as_read, self._as_saved = path, as_read, _exact(data)
        self._earlier: list[dict[str, Any]] = []

    @classmethod
    def open(cls, path: Path) -> Draft:
        content = read_bounded(path)
        return cls(parse_json(content, str(path)), path, content)

    @property
    def changed(self) -> bool:
        return _exact(self.data) != self._as_saved

    @property
    def outdated(self) -> bool:
        """Whether its file has changed since."""
        return bool(self.path and self.path.is_file() and read_bounded(self.path) != self._as_read)

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    def undo(self) -> None:
        if self._earlier:
            self.data = self._earlier.pop()
            self.graph = parse_graph(self.data, "the graph")

    def save(self, root: Path, name: str, kind: str = "graph", inside: Inside = ()) -> Path:
        """A composite, or the graph as the other kind, is saved as a copy."""
        path, data = graph_path(root, name, kind), _level(self.data, inside)
        own = not inside and self.path is not None and path.resolve() == self.path.resolve()
        if not own and data.get("kind", "graph") != kind:
            write_graph_file(path, {**data, "kind": kind}, None)
            return path
        content = write_graph_file(path, data, self._as_read if own else None)
        if not inside:
            self.path, self._as_read, self._as_saved = path, content, _exact(data)
        return path

    def set_config(self, inside: Inside, node_id: str, values: dict[str, Any], *unset: str) -> None:
        with self._editing(inside) as level:
            node = _node(level, node_id)
            merged = (node.get("config") or {}) | values
            node["config"] = {k: v for k, v in merged.items() if k in values or k not in unset}

    def set_label(self, inside: Inside, node_id: str, label: str) -> None:
        with self._editing(inside) as level:
            _node(level, node_id)["label"] = label

    def add_node(self, inside: Inside, node_type: str, config: dict[str, Any]) -> str:
        stem = node_type.rpartition("__")[2]
        return self._add(inside, stem, {"type": node_type, "config": copy.deepcopy(config)})

    def add_composite(self, inside: Inside, file: Path) -> str:
        """Insert a copy of a saved graph; later changes to that file do not reach it."""
        inner = Draft.open(file)
        node = {"type": "compositeNode", "label": inner.graph.name, "config": {}}
        return self._add(inside, file.stem.rpartition("__")[2], {**node, "subgraph": inner.data})

    def remove_node(self, inside: Inside, node_id: str) -> None:
        """Its wires and grants go with it."""
        with self._editing(inside) as level:
            level["nodes"].remove(_node(level, node_id))
            if any(node["id"] == node_id for node in level["nodes"]):
                return
            for key, ends in (("edges", ("source", "target")), ("access_grants", ("node_id",))):
                if key in level:
                    level[key] = [x for x in level[key] if node_id not in map(x.get, ends)]

    def add_wire(self, inside: Inside, source: End, target: End) -> None:
        with self._editing(inside) as level:
            edges = level.setdefault("edges", [])
            edge_id = _unused(f"e_{source[0]}_{target[0]}", {edge["id"] for edge in edges})
            ends = {"source": source[0], "target": target[0]}
            handles = {"sourceHandle": source[1], "targetHandle": target[1]}
            edges.append({"id": edge_id, **ends, **handles})

    def remove_wire(self, inside: Inside, position: int) -> None:
        """By position among the level's edges, since saved ids may repeat."""
        with self._editing(inside) as level:
            del level["edges"][position]

    def _add(self, inside: Inside, stem: str, node: dict[str, Any]) -> str:
        with self._editing(inside) as level:
            nodes = level.setdefault("nodes", [])
            # A dangling wire must not attach itself to the newcomer.
            named = {edge[end] for edge in level.get("edges", ()) for end in ("source", "target")}
            node_id = _unused(stem, named | {other["id"] for other in nodes})
            nodes.append({"id": node_id, **node, "position": {"x": 0, "y": 0}})
        return node_id

    @contextmanager
    def _editing(self, inside: Inside) -> Iterator[dict[str, Any]]:
        """An edit that is refused leaves the draft as it was."""
        data = copy.deepcopy(self.data)
        yield _level(data, inside)
        self.graph = parse_graph(data, "the graph")
        self._earlier = [*self._earlier[1 - _MAX_UNDO :], self.data]
        self.data = data


def _exact(data: Any) -> str:
    """For comparing: `==` takes 1, 1.0 and true for one value."""
    return repr(data)


def _node(level: dict[str, Any], node_id: str) -> dict[str, Any]:
    for node in level.get("nodes", ()):
        if node["id"] == node_id:
            return node
    raise InputError(f"There is no node '{node_id}'.")


def _level(data: dict[str, Any], inside: Inside) -> dict[str, Any]:
    for node_id in inside:
        data = _node(data, node_id)["subgraph"]
    return data


def _unused(stem: str, taken: Container[str]) -> str:
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
