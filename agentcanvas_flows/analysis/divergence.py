"""The first firing at which two plays of one episode part ways."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice, zip_longest
from typing import Any

from pydantic import BaseModel, JsonValue

from ..graph.storage import read_graph
from ..runs.executions import Execution
from ..runs.folder import RunFolder
from ..runs.log import NodeLogEntry, read_firings
from .wording import port_values

# The step, the node, and the count of that node's firings in the step.
Firing = tuple[int, str, int]
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Divergence(BaseModel):
    """Where two logs part. `a` or `b` is None if that run lacks the firing, or none was found."""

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
        # Of the lines read so far, those that hold no firing.
        self.damaged: set[int] = set()
        self.has_values = any(line.has_values for line in islice(self._lines(), 1))
        # The log names the folder that the run was played in, which may since have been moved.
        home = re.escape(f"{run.spec.request.out}/eval_runs")
        # Trying only at the start of a word keeps a long one, such as base64, from taking hours.
        parent = rf"{home}|(?<![^\s\"'])[^\s\"']*"
        self._own_place = re.compile(rf"(?:{parent})/{re.escape(run.spec.run_id)}(?=/)")

    def _lines(self) -> Iterator[NodeLogEntry]:
        for number, line in enumerate(read_firings(self.execution.log), 1):
            if line is None:
                self.damaged.add(number)
            else:
                yield line

    def steps(self, skipped: set[str]) -> Iterator[dict[Firing, NodeLogEntry]]:
        """Yield each step's firings. A fire list's children are named after their spawner."""
        kept = (line for line in self._lines() if line.node_id.split("::dyn")[0] not in skipped)
        for step, lines in groupby(kept, lambda line: line.step):
            fired: Counter[str] = Counter()
            firings = {}
            for line in lines:
                fired[line.node_id] += 1
                firings[step, line.node_id, fired[line.node_id]] = line
            yield firings

    def neutral(self, text: str) -> str:
        """Return the text without what differs between any two runs: folders and addresses."""
        return _ADDRESS.sub("", self._own_place.sub("", text))

    def picture(self, value: dict[str, JsonValue]) -> bytes | None:
        file = self.execution.asset(str(value.get("path", "")))
        return hashlib.sha256(file.read_bytes()).digest() if file else None


def first_divergence(run_a: RunFolder, run_b: RunFolder, key: str) -> Divergence:
    a, b = _Play(run_a, key), _Play(run_b, key)
    found = _compared(key, a, b)
    for name, play in (("A", a), ("B", b)):
        if play.damaged:
            found.description += (
                f" Line {min(play.damaged)} of {name}'s log is damaged, so a firing may be missing."
            )
    return found


def _compared(key: str, a: _Play, b: _Play) -> Divergence:
    if lacking := [name for name, play in (("A", a), ("B", b)) if not play.has_values]:
        return Divergence(
            key=key,
            description=f"The log of {' and of '.join(lacking)} holds no values for it. "
            "They need an episode that began, at --log-level values or full.",
        )
    # A node that one graph lacks shows in what it feeds.
    skipped = a.node_ids ^ b.node_ids
    ended: dict[Firing, NodeLogEntry] = {}
    for ours, theirs in zip_longest(a.steps(skipped), b.steps(skipped), fillvalue=ended):
        in_turn = filter(None, (f for both in zip_longest(ours, theirs) for f in both))
        for firing in sorted(in_turn, key=lambda firing: firing[0]):
            first, second = ours.get(firing), theirs.get(firing)
            ports = _differing_ports(first, second, a, b) if first and second else []
            if ports or not (first and second):
                only = f"fires only in {'A' if first else 'B'}"
                how = f"differs in {', '.join(ports)}" if ports else only
                description = f"At step {firing[0]}, node {firing[1]} {how}."
                return Divergence(key=key, description=description, ports=ports, a=first, b=second)
    unseen = f" Only one has {', '.join(sorted(skipped)):.200}." if skipped else ""
    return Divergence(
        key=key, description=f"The nodes that both graphs have logged the same values.{unseen}"
    )


def _differing_ports(first: NodeLogEntry, second: NodeLogEntry, a: _Play, b: _Play) -> list[str]:
    ours, theirs = port_values(first), port_values(second)
    ports = [p for p in ours | theirs if not _same(ours.get(p), theirs.get(p), a, b)]
    return ports if _same(first.error, second.error, a, b) else [*ports, "error"]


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
