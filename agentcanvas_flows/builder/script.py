"""Writing a graph's JSON as the Python script that builds it again."""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..editing.raw import Json, unused
from ..errors import InputError
from ..graph.model import NodeDef
from ..graph.ports import Ports
from ..graph.wire_types import mismatch
from .handles import Lookup, free_id, port_entries

# A port as an expression, and its wire type.
Expression = tuple[str, str | None]

_WIDTH = 100
_LISTS = ("nodes", "edges", "containers", "access_grants", "hooks")


def write_script(graph: Json, lookup: Lookup) -> str:
    names = {"acf", "graph", "inf", "nan"}
    body = "\n".join(_Level(graph, "graph", names, lookup).lines())
    # These are how Python prints two floats that it has no literal for.
    numbers = "from math import inf, nan\n\n" if re.search(r"\b(inf|nan)\b[,)\]}]", body) else ""
    return f"{numbers}import agentcanvas_flows as acf\n\n{body}\n"


def _literal(value: Any) -> str:
    """Return a value as Python: on one line if it is short, else with a line for each item."""
    if len(repr(value)) <= _WIDTH - 24:
        return repr(value)
    if isinstance(value, dict):
        return _block("{", (f"{key!r}: {_literal(item)}," for key, item in value.items()), "}")
    if isinstance(value, list):
        return _block("[", (f"{_literal(item)}," for item in value), "]")
    if isinstance(value, str) and "\n" in value:
        return _block("(", map(repr, value.splitlines(keepends=True)), ")")
    return repr(value)


def _block(opening: str, parts: Iterable[str], closing: str) -> str:
    return "\n".join([opening, *(textwrap.indent(part, "    ") for part in parts), closing])


def _call(head: str, arguments: Iterable[str] = (), keywords: Json | None = None) -> str:
    named = keywords or {}
    plain = {k: v for k, v in named.items() if k.isascii() and _is_name(k)}
    parts = [*arguments, *(f"{key}={_literal(value)}" for key, value in plain.items())]
    if odd := {key: value for key, value in named.items() if key not in plain}:
        parts.append(f"**{_literal(odd)}")
    line = f"{head}({', '.join(parts)})"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    return _block(f"{head}(", (f"{part}," for part in parts), ")")


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and text != "__debug__"


def _rest(part: Json, *keys: str) -> Json:
    return {key: value for key, value in part.items() if key not in keys}


class _Level:
    """The graph itself, or the inside of one composite."""

    def __init__(self, graph: Json, name: str, names: set[str], lookup: Lookup) -> None:
        self._graph, self._name, self._names = graph, name, names
        self._lookup = lookup
        self._nodes: list[Json] = graph.get("nodes", [])
        # By node id, and then by port.
        self._inputs: dict[str, dict[str, Expression]] = {}
        self._outputs: dict[str, dict[str, Expression]] = {}
        # The variable of each loop that is still open, by the place of its iterOut.
        self._open_loops: dict[int, str] = {}

    def lines(self) -> Iterator[str]:
        graph, name = self._graph, self._name
        fields = {key: value for key, value in graph.items() if key not in _LISTS or not value}
        yield _call(f"{name} = acf.Graph", (), fields)
        if self._lookup.folder:
            yield _call(f"{name}.use_workspace", [repr(str(self._lookup.folder))])
        for place, node in enumerate(self._nodes):
            yield from self._node(place, node)
        yield ""
        yield from self._wires()
        for each in graph.get("containers", []):
            yield _call(f"{name}.container", [repr(each["id"])], _rest(each, "id"))
        for each in graph.get("access_grants", []):
            ends = [repr(each["node_id"]), repr(each["container_id"])]
            yield _call(f"{name}.grant", ends, _rest(each, "node_id", "container_id"))
        for each in graph.get("hooks", []):
            what = [repr(each["event"]), repr(each["command"])]
            yield _call(f"{name}.hook", what, _rest(each, "event", "command"))

    def _variable(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        stem = stem if _is_name(stem) else f"node_{stem}"
        name = unused(stem, self._names)
        self._names.add(name)
        return name

    def _node(self, place: int, node: Json) -> Iterator[str]:
        rest = _rest(node, "id", "type", "config")
        if place in self._open_loops:
            loop = self._open_loops.pop(place)
            yield f"{loop}.close()"
            handle = f"{loop}.end"
        elif (end := self._end_of_loop(place, node)) is not None:
            loop = self._open_loops[end] = self._variable(node["id"])
            yield self._loop(loop, node, self._nodes[end])
            handle = f"{loop}.start"
        else:
            handle, kind = self._variable(node["id"]), repr(node.get("type", ""))
            if node.get("subgraph"):
                kind = self._variable(f"{handle}_inside")
                inner = _Level(rest.pop("subgraph"), kind, self._names, self._lookup)
                yield from ("", *inner.lines(), "")
                rest |= (
                    {} if node.get("type") == "compositeNode" else {"type": node.get("type", "")}
                )
            yield _call(
                f"{handle} = {self._name}.add", [repr(node["id"]), kind], node.get("config")
            )
            ports = Ports({}, {})
            with suppress(InputError):
                ports = self._lookup.ports_of(NodeDef.model_validate(node))
            inputs, outputs = ports.inputs, ports.outputs
            self._inputs[node["id"]] = {p: (f"{handle}.in_({p!r})", t) for p, t in inputs.items()}
            self._outputs[node["id"]] = {p: (f"{handle}.out({p!r})", t) for p, t in outputs.items()}
        rest |= {} if "config" in node else {"config": None}
        if rest:
            yield _call(f"{handle}.update", (), rest)

    def _end_of_loop(self, place: int, start: Json) -> int | None:
        """Return the place of an iterIn's iterOut, if `Graph.loop` can write both as they are."""
        config = start.get("config") or {}
        places = [n for n, node in enumerate(self._nodes) if node["id"] == config.get("pairedWith")]
        if start.get("type") != "iterIn" or len(places) != 1 or places[0] < place:
            return None
        end = self._nodes[places[0]]
        closing = end.get("config") or {}
        is_plain = (
            end.get("type") == "iterOut"
            and closing.keys() == {"pairedWith", "ports"}
            and closing["pairedWith"] == start["id"]
            and config.keys().isdisjoint(("init", "carry", "end"))
            and all(map(_is_port_list, (config.get("initPorts"), closing["ports"])))
            and sum(node["id"] == start["id"] for node in self._nodes) == 1
        )
        return places[0] if is_plain else None

    def _loop(self, loop: str, start: Json, end: Json) -> str:
        seeds, carried = start["config"]["initPorts"], end["config"]["ports"]
        inputs, outputs = self._inputs, self._outputs
        inputs[start["id"]], outputs[start["id"]] = {}, {"step": (f"{loop}.step()", None)}
        inputs[end["id"]] = {"stop": (f"{loop}.stop()", None)}
        outputs[end["id"]] = {"final_stop": (f"{loop}.final()", None)}
        slots = {e["name"]: (f"iterout_{e['name']}", e) for e in carried}
        slots |= {e["name"]: (f"init_{e['name']}", e) for e in seeds}
        for name, (handle, entry) in slots.items():
            inputs[start["id"]][handle] = f"{loop}.seed({name!r})", entry.get("wire_type")
            outputs[start["id"]][handle] = f"{loop}.feed({name!r})", entry.get("wire_type")
        for name, kind in ((entry["name"], entry.get("wire_type")) for entry in carried):
            inputs[end["id"]][name] = f"{loop}.carry({name!r})", kind
            outputs[end["id"]][f"final_{name}"] = f"{loop}.final({name!r})", kind
        is_carried = {entry["name"] for entry in carried}.__contains__
        keywords = {
            "init": [e if is_carried(e["name"]) else _short(e, persist=True) for e in seeds],
            "carry": [_short(entry) for entry in carried],
            "end": end["id"],
            **_rest(start["config"], "pairedWith", "initPorts"),
        }
        return _call(f"{loop} = {self._name}.loop", [repr(start["id"])], keywords)

    def _wires(self) -> Iterator[str]:
        ids: list[str] = []
        for edge in self._graph.get("edges", []):
            fields = _rest(edge, "source", "target", *(["id"] * (edge["id"] == free_id("e", ids))))
            ids.append(edge["id"])
            source = self._outputs.get(edge["source"], {}).get(edge.get("sourceHandle", ""))
            target = self._inputs.get(edge["target"], {}).get(edge.get("targetHandle", ""))
            # A handle refuses what a file may hold: an undeclared port, or types that do not fit.
            if source and target and not mismatch(source[1], target[1]):
                ends, fields = [source[0], target[0]], _rest(fields, "sourceHandle", "targetHandle")
                yield _call(f"{self._name}.connect", ends, fields) if fields else " >> ".join(ends)
                continue
            ends = []
            for side in ("source", "target"):
                port = fields.get(f"{side}Handle")
                is_plain = isinstance(port, str) and "." not in port
                ends.append(repr(f"{edge[side]}.{fields.pop(f'{side}Handle') if is_plain else ''}"))
            yield _call(f"{self._name}.connect", ends, fields)


def _is_port_list(entries: Any) -> bool:
    return isinstance(entries, list) and all(
        isinstance(entry, dict)
        and isinstance(entry.get("name"), str)
        and isinstance(entry.get("wire_type"), str | None)
        for entry in entries
    )


def _short(entry: Json, **usual: Any) -> Any:
    """Return the shortest form that `Graph.loop` reads as this entry."""
    forms: tuple[Any, ...] = (entry["name"], (entry["name"], entry.get("wire_type")))
    return next((form for form in forms if port_entries([form], **usual) == [entry]), entry)
