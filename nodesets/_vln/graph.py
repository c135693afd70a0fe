"""A building's connectivity graph. Positions are the cameras', in metres with z up."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agentcanvas_flows.nodes import InputError

from . import files
from .datasets import CONNECTIVITY_SOURCE
from .episode import Point


class NavGraph:
    """`positions` and `neighbours` are dictionaries by viewpoint."""

    def __init__(
        self, scan: str, positions: Mapping[str, Point], edges: Iterable[tuple[str, str]]
    ) -> None:
        self.scan, self.positions = scan, dict(positions)
        joined: dict[str, set[str]] = {viewpoint: set() for viewpoint in positions}
        for a, b in edges:
            if a != b:
                joined[a].add(b)
                joined[b].add(a)
        self.neighbours = {viewpoint: tuple(sorted(near)) for viewpoint, near in joined.items()}
        self._searches: dict[str, tuple[dict[str, float], dict[str, str]]] = {}

    def distance(self, a: str, b: str) -> float:
        """Along the edges; infinite if there is no way."""
        self.require(b)
        return self._search(a)[0].get(b, math.inf)

    def shortest_path(self, a: str, b: str) -> list[str]:
        """With both ends; empty if there is no way."""
        if self.distance(a, b) == math.inf:
            return []
        previous, path = self._search(a)[1], [b]
        while path[-1] != a:
            path.append(previous[path[-1]])
        return path[::-1]

    def length(self, path: Sequence[str]) -> float:
        return math.fsum(self.distance(a, b) for a, b in zip(path, path[1:]))

    def require(self, viewpoint: str) -> None:
        if viewpoint not in self.positions:
            raise InputError(f"{viewpoint!r:.60} is not a viewpoint of scan {self.scan}.")

    def _search(self, source: str) -> tuple[dict[str, float], dict[str, str]]:
        # Dijkstra's, written out because importing SciPy takes longer than scoring a split.
        if source not in self._searches:
            self.require(source)
            distances: dict[str, float] = {}
            previous, queue = {}, [(0.0, source, source)]
            while queue:
                metres, here, before = heapq.heappop(queue)
                if here not in distances:
                    distances[here], previous[here] = metres, before
                    for near in self.neighbours[here]:
                        step = math.dist(self.positions[here], self.positions[near])
                        heapq.heappush(queue, (metres + step, near, here))
            self._searches[source] = (distances, previous)
        return self._searches[source]


_loaded: dict[tuple[str, Path | None], tuple[dict[Path, Any], NavGraph]] = {}


def load_graph(scan: str, data: Path | None) -> NavGraph:
    key = (scan, None if data is None else Path(data).absolute())
    if key not in _loaded or files.stamps(_loaded[key][0]) != _loaded[key][0]:
        listing = files.json_files(data)
        files.refuse_missing(missing_graphs([scan], data, listing))
        path = connectivity_file(scan, listing)
        _loaded[key] = (files.stamps([path]), _read(scan, path))
    return _loaded[key][1]


def connectivity_file(scan: str, listing: list[Path]) -> Path:
    name = f"{scan}_connectivity".lower()
    return files.only([path for path in listing if files.stem(path).lower() == name])


def viewpoints_of(scan: str, listing: list[Path]) -> list[str]:
    """None are known of a scan whose graph is missing."""
    if missing_graphs([scan], None, listing):
        return []
    return list(_read(scan, connectivity_file(scan, listing)).positions)


def missing_graphs(scans: Iterable[str], data: Path | None, listing: list[Path]) -> list[str]:
    present = {files.stem(path).lower() for path in listing}
    return [
        files.missing(f"{scan}_connectivity.json", data, CONNECTIVITY_SOURCE)
        for scan in sorted(set(scans))
        if f"{scan}_connectivity".lower() not in present
    ]


def _read(scan: str, path: Path) -> NavGraph:
    records = files.read_records(path)
    with files.fields_of(f"{path}: a viewpoint"):
        included = [record for record in records if record["included"]]
        positions = {}
        for record in included:
            x, y, z = (files.number(record["pose"][index]) for index in (3, 7, 11))
            positions[record["image_id"]] = (x, y, z)
            if len(record["unobstructed"]) != len(records):
                raise ValueError(f"unobstructed needs {len(records)} entries, one a viewpoint")
        edges = [
            (record["image_id"], other["image_id"])
            for record in included
            for other, is_open in zip(records, record["unobstructed"])
            if is_open and other["included"]
        ]
    return NavGraph(scan, positions, edges)
