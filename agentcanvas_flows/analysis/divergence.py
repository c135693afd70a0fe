"""The first firing at which two plays of one episode part ways."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Any

from pydantic import BaseModel

from ..graph.storage import read_graph
from ..runs.executions import Execution
from ..runs.folder import RunFolder
from ..runs.log import NodeLogEntry, read_lines

Line = dict[str, Any]
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Divergence(BaseModel):
    """`a` or `b` is None if only the other run had this firing; both, if none was found."""

    key: str
    description: str
    # Such as "outputs.action".
    ports: list[str] = []
    a: NodeLogEntry | None = None
    b: NodeLogEntry | None = None


class _Play:
    """One run's log of the episode."""

    def __init__(self, run: RunFolder, key: str) -> None:
        self.execution = Execution(run.episode_dir(key))
        self.node_ids = {name for name, _ in read_graph(self.execution.graph).walk()}
        self.has_values = "outputs" in next(read_lines(self.execution.log), {})
        self._own_place = re.compile(rf"[^\s\"']*/{re.escape(run.run_id)}(?=/)")

    def steps(self, skipped: set[str]) -> Iterator[dict[tuple[str, int], Line]]:
        """Each step's firings, by node and by their count in the step."""
        for _, lines in groupby(read_lines(self.execution.log), lambda line: line["step"]):
            fired: Counter[str] = Counter()
            firings = {}
            for line in lines:
                if (line.get("parent_node_id") or line["node_id"]) not in skipped:
                    fired[line["node_id"]] += 1
                    firings[line["node_id"], fired[line["node_id"]]] = line
            yield firings

    def neutral(self, text: str) -> str:
        """Without what differs between any two runs: their folders, and objects' addresses."""
        return _ADDRESS.sub("", self._own_place.sub("", text))

    def picture(self, value: Line) -> bytes | None:
        file = self.execution.asset(str(value.get("path", "")))
        return hashlib.sha256(file.read_bytes()).digest() if file else None


def first_divergence(run_a: RunFolder, run_b: RunFolder, key: str) -> Divergence:
    a, b = _Play(run_a, key), _Play(run_b, key)
    if lacking := [name for name, play in (("A", a), ("B", b)) if not play.has_values]:
        return Divergence(
            key=key,
            description=f"The log of {' and of '.join(lacking)} holds no values for it. "
            "They need an episode that began, at --log-level values or full.",
        )
    # A node that one graph lacks shows in what it feeds.
    skipped = a.node_ids ^ b.node_ids
    ended: dict[tuple[str, int], Line] = {}
    for ours, theirs in zip_longest(a.steps(skipped), b.steps(skipped), fillvalue=ended):
        for firing in filter(None, (f for both in zip_longest(ours, theirs) for f in both)):
            first, second = ours.get(firing), theirs.get(firing)
            ports = _differing_ports(first, second, a, b) if first and second else []
            if ports or not (first and second):
                return _divergence(key, first, second, ports)
    return Divergence(
        key=key, description="The nodes that both graphs have logged the same values."
    )


def _divergence(key: str, a: Line | None, b: Line | None, ports: list[str]) -> Divergence:
    line = a or b or {}
    how = f"differs in {', '.join(ports)}" if ports else f"fires only in {'A' if a else 'B'}"
    return Divergence.model_validate(
        {
            "key": key,
            "description": f"At step {line['step']}, node {line['node_id']} {how}.",
            "ports": ports,
            "a": a,
            "b": b,
        }
    )


def _differing_ports(first: Line, second: Line, a: _Play, b: _Play) -> list[str]:
    ports = []
    for side in ("inputs", "outputs"):
        ours, theirs = first.get(side) or {}, second.get(side) or {}
        unlike = (p for p in ours | theirs if not _same(ours.get(p), theirs.get(p), a, b))
        ports += [f"{side}.{port}" for port in unlike]
    return ports if _same(first.get("error"), second.get("error"), a, b) else [*ports, "error"]


def _same(first: Any, second: Any, a: _Play, b: _Play) -> bool:
    first, second = _unwrapped(first), _unwrapped(second)
    if isinstance(first, str) and isinstance(second, str):
        return first == second or a.neutral(first) == b.neutral(second)
    if isinstance(first, list) and isinstance(second, list):
        pairs = zip(first, second, strict=True)
        return len(first) == len(second) and all(_same(*pair, a, b) for pair in pairs)
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return bool(first == second)
    if "asset" in (first.get("__type"), second.get("__type")):
        # Only the level `full` keeps a frame's picture.
        pictures = {a.picture(first), b.picture(second)} - {None}
        return first.get("shape") == second.get("shape") and len(pictures) < 2
    return first.keys() == second.keys() and all(_same(first[k], second[k], a, b) for k in first)


def _unwrapped(value: Any) -> Any:
    is_frames = isinstance(value, dict) and value.get("__type") == "image_list"
    return value.get("items") if is_frames else value
