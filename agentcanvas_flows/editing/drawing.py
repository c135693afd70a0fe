"""A level of a graph as SVG. Every text from the graph passes through `_tag`, which escapes it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise

from ..errors import InputError
from ..graph.wire_types import item_type
from .layout import LOOP_MARGIN, Box, Link, lay_out
from .level import Block, Level, Wire
from .looks import NEUTRAL, WIRE_COLOURS, base_type, wire_colour

MAX_NODES, MAX_WIRES = 300, 1000
_HEAD, _ROW, _PORT_CHAR, _TITLE_CHAR, _MAX_PORT, _MAX_TITLE = 40, 16, 6.3, 7.6, 28, 26
# Plain selectors and colours, which the programs that put SVG into papers understand too.
_STYLE = """
text { fill: #1f2937; font-family: Helvetica, Arial, sans-serif; }
.paper { fill: white; }
.card, .stack { fill: #f3f4f6; stroke: #8490a3; }
.inferred .card { stroke-dasharray: 5 3; }
.error .card { stroke: #dc2626; }
.error .badge { fill: #dc2626; }
.warning .card { stroke: #d97706; }
.warning .badge { fill: #d97706; }
.mark { fill: white; font-size: 12px; font-weight: 700; text-anchor: middle; }
.title { font-size: 13px; font-weight: 600; }
.kind { font-size: 10px; fill: #6b7280; }
.port { font-size: 11px; }
.list { fill: white; stroke-width: 2.5; }
.wire { fill: none; stroke-width: 1.6; }
.faulty { stroke: #dc2626; stroke-dasharray: 2 3; stroke-width: 3; }
.grant { stroke: #8b5cf6; stroke-dasharray: 7 5; }
.container rect { fill: #efe9fe; stroke: #8b5cf6; }
.loop { fill: #fef9f0; stroke: #d99a2b; stroke-width: 1.5; }
.loop-name { font-size: 16px; font-weight: 600; fill: #c27c0e; }
"""
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Drawing:
    """A graph as a picture. A notebook shows it."""

    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass
class _Card:
    block: Block
    box: Box
    inputs: list[str]
    outputs: list[str]


def draw(level: Level) -> Drawing:
    if len(level.blocks) > MAX_NODES or len(level.wires) > MAX_WIRES:
        raise InputError(
            f"Up to {MAX_NODES} nodes and {MAX_WIRES:,} wires are drawn. Put some into composites."
        )
    cards = {node_id: _card(block) for node_id, block in level.blocks.items()}
    links = {wire: _link(wire, cards) for wire in level.wires}
    wired = {box for link in links.values() for box in (link.source, link.target)}
    placed = [card.box for card in cards.values() if card.box in wired or card.box.loops]
    lay_out(placed, list(links.values()))
    heights = [y for link in links.values() for _, y in link.route]
    floor = max([*heights, *(box.y + box.height for box in placed)], default=0.0) + 30
    x = 0.0
    for box in (card.box for card in cards.values() if card.box not in placed):
        box.x, box.y, x = x, floor + 110, x + box.width + 30
    containers, containers_end = _containers(level, cards, floor + 20)
    backwards = [link for link in links.values() if not link.route]
    parts = [
        *_loops(cards, list(links.values())),
        *containers,
        *(_wire(wire, link, floor, backwards) for wire, link in links.items()),
        *map(_node, cards.values()),
    ]
    boxes = [card.box for card in cards.values()]
    margin = 24 + LOOP_MARGIN * 2.2 * max((len(box.loops) for box in boxes), default=0)
    top = min([*heights, *(box.y for box in boxes)], default=0.0) - margin
    bottom = max([floor + 70 * bool(containers), *(box.y + box.height for box in boxes)]) + margin
    legend, legend_end = _legend(level, bottom)
    right = max(containers_end, legend_end, *(box.x + box.width for box in boxes)) + margin
    frame = {"x": -margin, "y": top, "width": right + margin, "height": bottom + 20 - top}
    svg = _tag(
        "svg",
        _tag("style", text=_STYLE),
        _tag("rect", class_="paper", text="", **frame),
        *parts,
        legend,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=" ".join(map(_short, frame.values())),
        width=frame["width"],
        height=frame["height"],
    )
    return Drawing(_NOT_IN_XML.sub("\ufffd", svg))


def _legend(level: Level, y: float) -> tuple[str, float]:
    """Return a row of the colours of the wire types in use, and the row's end."""
    sides = (side for block in level.blocks.values() for side in (block.inputs, block.outputs))
    used = {base_type(wire_type) for side in sides for wire_type in side.values()}
    colours = {name: colour for name, colour in WIRE_COLOURS.items() if name in used}
    parts, x = [], 0.0
    for name, colour in (colours | {"ANY": NEUTRAL}).items():
        parts.append(_tag("circle", cx=x, cy=y, r=4, fill=colour))
        parts.append(_tag("text", text=name, class_="port", x=x + 9, y=y + 4))
        x += 30 + 7.5 * len(name)
    return _tag("g", *parts, class_="legend"), x


def _tag(name: str, *children: str, text: str = "", **attributes: object) -> str:
    """Return an element. `children` are markup; `text` and the attributes are escaped."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_short(value))}"'
        for key, value in attributes.items()
    )
    return f"<{name}{pairs}>{escape(text)}{''.join(children)}</{name}>"


def _short(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _title(block: Block) -> str:
    return block.node.label or block.node.id


def _card(block: Block) -> _Card:
    node, outputs = block.node, list(block.outputs)
    inputs = [port for port, _ in block.wirable_inputs]
    longest = sum(min(max(map(len, side), default=0), _MAX_PORT) for side in (inputs, outputs))
    width = max(
        120.0,
        longest * _PORT_CHAR + 30,
        min(len(_title(block)), _MAX_TITLE) * _TITLE_CHAR + 22,
        min(len(node.type), 32) * 5.6 + 20,
    )
    height = max(_HEAD + _ROW * max(len(inputs), len(outputs)) + 6.0, 70.0)
    return _Card(block, Box(width, height, block.loops), inputs, outputs)


def _row(ports: list[str], port: str) -> float:
    return _HEAD + _ROW * (ports.index(port) + 0.5)


def _link(wire: Wire, cards: dict[str, _Card]) -> Link:
    source, target = cards[wire.source[0]], cards[wire.target[0]]
    start, end = _row(source.outputs, wire.source[1]), _row(target.inputs, wire.target[1])
    return Link(source.box, start, target.box, end)


def _wire(wire: Wire, link: Link, floor: float, backwards: list[Link]) -> str:
    if link.route:
        path = "M{:.1f} {:.1f}".format(*link.route[0])
        for number, ((before, y0), (x, y)) in enumerate(pairwise(link.route)):
            middle = (before + x) / 2
            curve = f"C{middle:.1f} {y0:.1f} {middle:.1f} {y:.1f} {x:.1f} {y:.1f}"
            path += curve if number % 2 else f"H{x:.1f}"
    else:
        x, y = link.source.x + link.source.width, link.source.y + link.source_dy
        end, end_y = link.target.x, link.target.y + link.target_dy
        # Down beside its column, back below all nodes, and up beside the other column.
        aside = 8 + 14 * backwards.index(link) / len(backwards)
        down, up, below = link.source.span[1] + aside, link.target.span[0] - aside, floor - aside
        path = f"M{x:.1f} {y:.1f}H{down:.1f}V{below:.1f}H{up:.1f}V{end_y:.1f}H{end:.1f}"
    tip = f"{'.'.join(wire.source)} → {'.'.join(wire.target)} ({wire.wire_type or 'type unknown'})"
    return _tag(
        "path",
        _tag("title", text=tip),
        class_="wire faulty" if wire.faulty else "wire",
        d=path,
        stroke=wire_colour(wire.wire_type),
        data_source=wire.source[0],
        data_target=wire.target[0],
    )


def _node(card: _Card) -> str:
    block, box, node, title = card.block, card.box, card.block.node, _title(card.block)
    severities = {fault.severity for fault in block.faults}
    state = "error" if "error" in severities else "warning" if severities else ""
    tip = "\n".join([title, f"{node.id}: {node.type}", *(f.message for f in block.faults)])
    kind = "composite" if node.is_composite else node.type
    room = box.width - 20
    parts = [
        _tag("title", text=tip),
        _tag("rect", class_="stack", x=5, y=5, width=box.width, height=box.height, rx=7)
        * node.is_composite,
        _tag("rect", class_="card", width=box.width, height=box.height, rx=7),
        _tag("text", text=_cut(title, int(room / _TITLE_CHAR)), class_="title", x=10, y=18),
        _tag("text", text=_cut(kind, int(room / 5.5)), class_="kind", x=10, y=32),
        *(_port(p, block.inputs[p], 0.0, _row(card.inputs, p)) for p in card.inputs),
        *(_port(p, block.outputs[p], box.width, _row(card.outputs, p)) for p in card.outputs),
    ]
    if state:
        parts.append(_tag("circle", class_="badge", cx=box.width - 2, cy=1, r=8))
        parts.append(_tag("text", text="!", class_="mark", x=box.width - 2, y=5))
    classes = ["node", state, "composite" * node.is_composite, "inferred" * (not block.declared)]
    return _tag(
        "g",
        *parts,
        class_=" ".join(filter(None, classes)),
        transform=f"translate({box.x:.1f} {box.y:.1f})",
        data_id=node.id,
    )


def _port(name: str, wire_type: str | None, x: float, y: float) -> str:
    tip = _tag("title", text=f"{name}: {wire_type or 'type unknown'}")
    colour = wire_colour(wire_type)
    if item_type(wire_type or ""):
        dot = _tag("rect", tip, class_="list", x=x - 5, y=y - 5, width=10, height=10, stroke=colour)
    else:
        dot = _tag("circle", tip, cx=x, cy=y, r=4, fill=colour)
    side = {"x": x - 9, "text_anchor": "end"} if x else {"x": 9}
    return dot + _tag("text", text=_cut(name, _MAX_PORT), class_="port", y=y + 3.5, **side)


def _loops(cards: dict[str, _Card], links: list[Link]) -> list[str]:
    parts = []
    for loop in dict.fromkeys(loop for card in cards.values() for loop in card.box.loops):
        held = [card.box for card in cards.values() if loop in card.box.loops]
        nested = max(len(box.loops) - box.loops.index(loop) for box in held)
        pad = LOOP_MARGIN * nested
        inner = (link for link in links if link.source in held and link.target in held)
        heights = [y for link in inner for _, y in link.route]
        heights += [y for box in held for y in (box.y, box.y + box.height)]
        x, y = min(b.x for b in held) - pad, min(heights) - pad * 2.2
        width = max(b.x + b.width for b in held) + pad - x
        height = max(heights) + pad - y
        parts.append(_tag("rect", class_="loop", x=x, y=y, width=width, height=height, rx=14))
        name = f"Loop: {_cut(_title(cards[loop].block), 40)}"
        parts.append(_tag("text", text=name, class_="loop-name", x=x + 14, y=y + 22))
    return parts


def _containers(level: Level, cards: dict[str, _Card], y: float) -> tuple[list[str], float]:
    """Return a row of containers, each below the nodes that are granted it, and its end."""
    specs = {spec.id: spec for spec in level.graph.containers}
    users: dict[str, list[str]] = {container_id: [] for container_id in specs}
    for grant in (grant for grant in level.graph.access_grants if grant.node_id in cards):
        users.setdefault(grant.container_id, []).append(grant.node_id)
    wanted = {c: sum(cards[n].box.x for n in ids) / max(len(ids), 1) for c, ids in users.items()}
    parts, x, width = [], -1000.0, 250
    for container_id in sorted(wanted, key=lambda container_id: wanted[container_id]):
        x, spec = max(wanted[container_id], x + width + 30), specs.get(container_id)
        for node_id in users[container_id]:
            path = _grant(cards[node_id].box, x + width / 2, y)
            parts.append(_tag("path", class_="wire grant", d=path, data_source=node_id))
        title = (spec and spec.label) or container_id
        states = ", ".join(spec.states) if spec else "not declared in this graph"
        parts.append(
            _tag(
                "g",
                _tag("title", text=f"{title}\n{container_id}: {states}"),
                _tag("rect", width=width, height=50, rx=18),
                _tag("text", text=_cut(title, 29), class_="title", x=14, y=21),
                _tag("text", text=_cut(states, 36), class_="port", x=14, y=38),
                class_="container",
                transform=f"translate({x:.1f} {y:.1f})",
            )
        )
    return parts, x + width


def _grant(box: Box, x: float, y: float) -> str:
    """Return a path from a node to the container whose top has its middle at `x`, `y`."""
    start = box.x + box.width / 2
    if box.y > y:
        return f"M{start:.1f} {box.y:.1f}L{x:.1f} {y + 50:.1f}"
    beside, above = box.span[1] + 6, y - 22
    return f"M{start:.1f} {box.y + box.height:.1f}v8H{beside:.1f}V{above:.1f}L{x:.1f} {y:.1f}"
