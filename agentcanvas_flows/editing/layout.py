"""Layered layout, left to right. Long wires get lanes, so that none passes behind a node."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

_NODE_GAP, _LANE_GAP, _SWEEPS = 26.0, 8.0, 14
# Room on each side of a loop, for its box.
LOOP_MARGIN = 16.0
Point = tuple[float, float]


@dataclass(eq=False)
class Box:
    """A node, or, with no height, a wire's lane through a column."""

    width: float = 0.0
    height: float = 0.0
    loops: tuple[str, ...] = ()
    x: float = 0.0
    y: float = 0.0
    # The left and right of its column. No box is just outside them.
    span: Point = (0.0, 0.0)
    # Its links to each side: its own port's offset, the other box, and that one's port's offset.
    left: list[tuple[float, Box, float]] = field(default_factory=list)
    right: list[tuple[float, Box, float]] = field(default_factory=list)


@dataclass(eq=False)
class Link:
    source: Box
    source_dy: float
    target: Box
    target_dy: float
    # Pairs of points: each pair is a level run, and a curve leads on to the next.
    # It stays empty for a link that runs backwards.
    route: list[Point] = field(default_factory=list)


def lay_out(boxes: list[Box], links: list[Link]) -> None:
    """Set each box's place, and each link's route."""
    columns = _columns(boxes, links, 0)
    column_of = {box: number for number, column in enumerate(columns) for box in column}
    lanes = _lanes(columns, column_of, links)
    _order(columns)
    for _ in range(_SWEEPS):
        for column in (*columns, *reversed(columns)):
            _settle(column, [_wanted(box, box.left + box.right) for box in column])
    _straighten(columns)
    spans = _spread(columns)
    for link, passed in lanes.items():
        first, start = column_of[link.source], link.source.y + link.source_dy
        end = link.target.y + link.target_dy
        link.route = [(link.source.x + link.source.width, start), (spans[first][1], start)]
        for number, lane in enumerate(passed, first + 1):
            link.route += [(spans[number][0], lane.y), (spans[number][1], lane.y)]
        link.route += [(spans[column_of[link.target]][0], end), (link.target.x, end)]


def _columns(boxes: list[Box], links: list[Link], depth: int) -> list[list[Box]]:
    """Sort boxes into columns. A loop gets its own, so that its frame holds nothing else."""
    item_of: dict[Box, Box | str] = {b: b.loops[depth] if b.loops[depth:] else b for b in boxes}
    after: dict[Box | str, list[Box | str]] = {item: [] for item in item_of.values()}
    for link in links:
        source, target = item_of.get(link.source), item_of.get(link.target)
        if source is not None and target is not None and source != target:
            after[source].append(target)
    ranks = _ranks(after)
    columns: list[list[Box]] = []
    for rank in sorted(set(ranks.values())):
        items = [item for item in after if ranks[item] == rank]
        if plain := [item for item in items if isinstance(item, Box)]:
            columns.append(plain)
        for loop in (item for item in items if isinstance(item, str)):
            columns += _columns([box for box in boxes if item_of[box] == loop], links, depth + 1)
    return columns


def _ranks(after: dict[Box | str, list[Box | str]]) -> dict[Box | str, int]:
    before: dict[Box | str, list[Box | str]] = {item: [] for item in after}
    for item, targets in after.items():
        for target in targets:
            before[target].append(item)
    ranks: dict[Box | str, int] = {}
    while len(ranks) < len(after):
        waiting = {i: sum(s not in ranks for s in before[i]) for i in after if i not in ranks}
        # A cycle is cut where it is entered.
        entry = min(waiting, key=lambda i: (waiting[i] == len(before[i]), waiting[i]))
        for item in [i for i, count in waiting.items() if not count] or [entry]:
            ranks[item] = max((ranks[s] + 1 for s in before[item] if s in ranks), default=0)
    # What gives more wires than it takes moves up to its consumers.
    for item in reversed(list(ranks)):
        later = [ranks[target] for target in after[item] if ranks[target] > ranks[item]]
        if len(later) > len(before[item]):
            ranks[item] = min(later) - 1
    return ranks


def _lanes(
    columns: list[list[Box]], column_of: dict[Box, int], links: list[Link]
) -> dict[Link, list[Box]]:
    """Return each link's lanes through the columns between. Those of one output are shared."""
    shared: dict[tuple[Box, float], list[Box]] = defaultdict(list)
    passed = {}
    for link in links:
        first, last = column_of[link.source], column_of[link.target]
        if last <= first:
            continue
        chain = shared[output := (link.source, link.source_dy)]
        while len(chain) < last - first - 1:
            lane = Box()
            _join(*((chain[-1], 0.0) if chain else output), lane, 0.0)
            chain.append(lane)
            columns[first + len(chain)].append(lane)
        own = passed[link] = chain[: last - first - 1]
        _join(*((own[-1], 0.0) if own else output), link.target, link.target_dy)
    return passed


def _join(source: Box, source_dy: float, target: Box, target_dy: float) -> None:
    source.right.append((source_dy, target, target_dy))
    target.left.append((target_dy, source, source_dy))


def _order(columns: list[list[Box]]) -> None:
    """Sweep to and fro, sorting by the neighbours' heights, and keep the fewest crossings."""
    for column in columns:
        _settle(column, [0.0] * len(column))
    tried = []
    for sweep in range(2 * _SWEEPS):
        for column in reversed(columns) if sweep % 2 else columns:
            wanted = {box: _wanted(box, box.right if sweep % 2 else box.left) for box in column}
            column.sort(key=lambda box: wanted[box] + box.height / 2)
            _settle(column, [wanted[box] for box in column])
        heights = [{box: box.y for box in column} for column in columns]
        tried.append((sum(map(_crossings, columns)), sweep, heights))
    for column, placed in zip(columns, min(tried)[2], strict=True):
        column[:] = placed
        for box, y in placed.items():
            box.y = y


def _wanted(box: Box, links: list[tuple[float, Box, float]]) -> float:
    heights = [other.y + other_dy - dy for dy, other, other_dy in links]
    return sum(heights) / len(heights) if heights else box.y


def _gap(above: Box, below: Box) -> float:
    nodes = bool(above.height) + bool(below.height)
    return (_LANE_GAP, _NODE_GAP * 0.6, _NODE_GAP)[nodes]


def _settle(column: list[Box], wanted: list[float]) -> None:
    """Move a column's boxes as near to `wanted` as their order and their gaps allow."""
    # Here, since every run imports this module, and SciPy would add 40 MB to it.
    from scipy.optimize import isotonic_regression

    stacked = np.cumsum([0.0, *(a.height + _gap(a, b) for a, b in pairwise(column))])
    weights = [len(box.left) + len(box.right) + 0.01 for box in column]
    fitted = isotonic_regression(np.array(wanted) - stacked, weights=weights).x + stacked
    for box, y in zip(column, fitted, strict=True):
        box.y = float(y)


def _straighten(columns: list[list[Box]]) -> None:
    """Let each lane go on level where there is room."""
    for column in columns:
        for step in (1, -1):
            for place in range(len(column))[::step]:
                lane = column[place]
                if lane.height:
                    continue
                y, above, below = _wanted(lane, lane.left), column[:place], column[place + 1 :]
                clear_above = all(y >= b.y + b.height + _gap(b, lane) - 0.01 for b in above[-1:])
                if clear_above and all(y <= b.y - _gap(lane, b) + 0.01 for b in below[:1]):
                    lane.y = y


def _ends(column: list[Box]) -> np.ndarray:
    ends = [(box.y + dy, other.y + other_dy) for box in column for dy, other, other_dy in box.right]
    return np.array(ends).reshape(-1, 2)


def _crossings(column: list[Box]) -> int:
    start, end = _ends(column).T
    return int(((start[:, None] < start) & (end[:, None] > end)).sum())


def _spread(columns: list[list[Box]]) -> list[Point]:
    """Return each column's left and right. Steep wires get a wider gap to turn in."""
    spans, x = [], 0.0
    around: set[str] = set()
    for column in columns:
        loops = set(column[0].loops).union(*(box.loops for box in column))
        x += LOOP_MARGIN * len(loops ^ around)
        width, around = max(box.width for box in column), loops
        for box in column:
            box.x, box.span = x + (width - box.width) / 2, (x, x + width)
        spans.append((x, x + width))
        steepest = np.abs(np.diff(_ends(column))).max(initial=0.0)
        x += width + min(44 + float(steepest) / 5, 130)
    return spans
