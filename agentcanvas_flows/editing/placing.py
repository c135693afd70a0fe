"""Where the canvas shows each node: where its file says, else where the layout puts it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .cards import CONTAINER_HEIGHT, CONTAINER_WIDTH, Card
from .layout import Box, Link, lay_out
from .level import Level
from .raw import FARTHEST, Inside, Position, exact

# The layered layout takes seconds beyond this, so larger levels are set out as a grid.
_MAX_LAID_OUT, _MAX_WIRES_LAID_OUT = 400, 1200
_GAP, _ROW_WIDTH = 40, 3000
# The room that wires need between two cards: the least, and what each wire adds beside them.
_ROOM_BESIDE, _ROOM_BELOW, _ROOM_A_WIRE = 28, 18, 3


class ShownPositions:
    """Remembers what the layout gave, so that an edit moves no other node."""

    def __init__(self) -> None:
        # By level, id, and what the file gives as the position.
        self._shown: dict[Inside, dict[str, dict[str, Position]]] = {}

    def of_nodes(
        self, level: Level, cards: Mapping[str, Card], inside: Inside
    ) -> dict[str, Position]:
        shown = self._shown.setdefault(inside, {})
        stated = {node_id: block.node.position for node_id, block in level.blocks.items()}
        users = Counter(map(exact, stated.values()))
        found: dict[str, Position] = {}
        for node_id, given in stated.items():
            # Programs that write graphs give every node the same position.
            own = stated_position(given) if node_id in shown or users[exact(given)] == 1 else None
            if position := shown.get(node_id, {}).get(exact(given), own):
                found[node_id] = position
        if unplaced := [node_id for node_id in stated if node_id not in found]:
            laid_out = arrange(level, cards)
            crowded = any(
                _overlap(laid_out[new], cards[new], found[old], cards[old])
                for new in unplaced
                for old in found
            )
            if crowded and len(unplaced) < len(found):
                laid_out = _in_rows(unplaced, cards, floor_of(found, cards))
            found |= {node_id: laid_out[node_id] for node_id in unplaced}
        if not shown:
            order = sorted(found, key=lambda n: (n in unplaced, found[n].x, found[n].y))
            found |= _moved_apart({node_id: found[node_id] for node_id in order}, level, cards)
        for node_id, position in found.items():
            shown.setdefault(node_id, {})[exact(stated[node_id])] = position
        return found


def stated_position(given: Mapping[str, Any] | None) -> Position | None:
    x, y = ((given or {}).get(axis) for axis in "xy")
    if isinstance(x, int | float) and isinstance(y, int | float):
        near = abs(x) <= FARTHEST and abs(y) <= FARTHEST
        return Position().shifted(x, y) if near else None
    return None


def arrange(level: Level, cards: Mapping[str, Card]) -> dict[str, Position]:
    """Return positions from left to right, with the nodes that have no wire in rows below."""
    wired = {node_id for wire in level.wires for node_id, _ in (wire.source, wire.target)}
    fits = len(wired) <= _MAX_LAID_OUT and len(level.wires) <= _MAX_WIRES_LAID_OUT
    # The canvas gives each wire a track of its own, so a busy card gets more room on its sides.
    leaving = Counter(wire.source[0] for wire in level.wires)
    arriving = Counter(wire.target[0] for wire in level.wires)
    boxes = {
        node_id: Box(
            card.width + _ROOM_A_WIRE * (leaving[node_id] + arriving[node_id]),
            card.height + _GAP / 2,
            level.blocks[node_id].loops,
        )
        for node_id, card in cards.items()
        if fits and node_id in wired
    }
    links = [
        Link(
            boxes[source],
            cards[source].height_of(output, cards[source].outputs),
            boxes[target],
            cards[target].height_of(port, cards[target].inputs),
        )
        for (source, output), (target, port) in ((w.source, w.target) for w in level.wires if fits)
    ]
    lay_out(list(boxes.values()), links)
    found = {
        node_id: Position().shifted(box.x + _ROOM_A_WIRE * arriving[node_id], box.y)
        for node_id, box in boxes.items()
    }
    loose = [node_id for node_id in cards if node_id not in found]
    return found | _in_rows(loose, cards, floor_of(found, cards))


def floor_of(positions: Mapping[str, Position], cards: Mapping[str, Card]) -> Position:
    """Return the left end of the free space below these nodes."""
    left = min((position.x for position in positions.values()), default=0)
    bottom = max((p.y + cards[node_id].height for node_id, p in positions.items()), default=0)
    return Position().shifted(left, bottom + 2 * _GAP)


def container_position(number: int, floor: Position) -> Position:
    """Return a position for a container that has none, in rows below the nodes."""
    row, column = divmod(number, 8)
    return floor.shifted(column * (CONTAINER_WIDTH + _GAP), row * (CONTAINER_HEIGHT + _GAP))


def _moved_apart(
    positions: Mapping[str, Position], level: Level, cards: Mapping[str, Card]
) -> dict[str, Position]:
    """Return the positions, with each card that crowds an earlier one moved right or down.

    A file gives no sizes, and the editor that wrote it may have drawn smaller cards.
    """
    leaving = Counter(wire.source[0] for wire in level.wires)
    arriving = Counter(wire.target[0] for wire in level.wires)
    # Each is a left, a top, a right, a bottom, and the number of wires that leave on the right.
    taken = [
        (at.x, at.y, at.x + CONTAINER_WIDTH, at.y + CONTAINER_HEIGHT, 0)
        for spec in level.graph.containers
        if (at := stated_position(spec.position))
    ]
    moved = {}
    for node_id, at in positions.items():
        x, y, width, height = at.x, at.y, cards[node_id].width, cards[node_id].height
        while in_the_way := [
            (right + _GAP + _ROOM_A_WIRE * (wires + arriving[node_id]), bottom + _GAP)
            for left, top, right, bottom, wires in taken
            if left - width - _ROOM_BESIDE < x < right + _ROOM_BESIDE + wires + arriving[node_id]
            and top - height - _ROOM_BELOW < y < bottom + _ROOM_BELOW
        ]:
            free_x, free_y = map(max, zip(*in_the_way, strict=True))
            x, y = (free_x, y) if free_x - x < free_y - y else (x, free_y)
        taken.append((x, y, x + width, y + height, leaving[node_id]))
        moved[node_id] = Position().shifted(x, y)
    return moved


def _in_rows(ids: list[str], cards: Mapping[str, Card], start: Position) -> dict[str, Position]:
    found, x, y, bottom = {}, 0, 0, 0
    for node_id in ids:
        if x > _ROW_WIDTH:
            x, y = 0, bottom + _GAP
        found[node_id] = start.shifted(x, y)
        x, bottom = x + cards[node_id].width + _GAP, max(bottom, y + cards[node_id].height)
    return found


def _overlap(a: Position, first: Card, b: Position, second: Card) -> bool:
    return -first.width < a.x - b.x < second.width and -first.height < a.y - b.y < second.height
