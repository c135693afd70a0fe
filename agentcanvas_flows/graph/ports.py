"""The ports of each flat node: from its class, or for loop pivots from the pair's config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError

from ..errors import describe
from .flatten import FlatGraph, FlatNode
from .model import LOOP_ENDS, PortEntry
from .report import Report
from .storage import field_faults

_RETIRED_TYPES = {
    "initialize": "Declare its ports in the iterIn's `initPorts`.",
    "termination": "Wire its signal to the iterOut's `stop`.",
}
_PORT_ENTRIES = TypeAdapter(list[PortEntry])


class NodeTypes(Protocol):
    """What validation asks of a catalogue."""

    def node_class(self, node_type: str) -> Any | None: ...

    def is_deferred(self, node_type: str) -> bool: ...

    def explain_unknown(self, node_type: str) -> str: ...

    def import_failures(self, node_type: str) -> list[str]: ...

    def failure_of_type(self, node_type: str) -> str | None: ...

    def container_ids(self, node_types: set[str]) -> set[str]: ...

    def state_types(self) -> Mapping[str, type]: ...


@dataclass(frozen=True, slots=True)
class Ports:
    """Wire types by port name; None is unchecked."""

    inputs: dict[str, str | None]
    outputs: dict[str, str | None]
    required: frozenset[str] = frozenset()
    # The slots of an iterIn that keep their value when it fires.
    persistent: frozenset[str] = frozenset()
    # The outputs and the inputs that are marked so.
    ground_truth: frozenset[str] = frozenset()
    scoring_only: frozenset[str] = frozenset()
    verdict: frozenset[str] = frozenset()


def pair_pivots(flat: FlatGraph, report: Report) -> dict[str, str]:
    """Return each iterIn's iterOut, in node order."""
    pivots = {node.id: node for node in flat.nodes if node.type in LOOP_ENDS}
    claims: dict[str, list[str]] = {n.id: [] for n in pivots.values() if n.type == "iterIn"}
    for node in pivots.values():
        other = node.config.get("pairedWith")
        wanted = "iterOut" if node.type == "iterIn" else "iterIn"
        if isinstance(other, str) and other in pivots and pivots[other].type == wanted:
            if wanted == "iterIn":
                claims[other].append(node.id)
        elif other or wanted == "iterIn":
            hint = report.hint(other, [n.id for n in pivots.values() if n.type == wanted])
            fault = f"`pairedWith` is {other!r}, but must name an {wanted}.{hint}"
            report.error(f"{node.place}: {fault}", node.id)
    pairs = {}
    for iter_in, claimants in claims.items():
        place, named = pivots[iter_in].place, pivots[iter_in].config.get("pairedWith")
        if not claimants:
            report.error(f"{place}: no iterOut names this iterIn in `pairedWith`.", iter_in)
        elif len(claimants) > 1:
            fault = f"the iterOuts {', '.join(claimants)} all claim it; a loop has one."
            report.error(f"{place}: {fault}", iter_in, *claimants)
        else:
            pairs[iter_in] = claimants[0]
            if isinstance(named, str) and named in pivots and named != claimants[0]:
                fault = f"it is paired with '{named}', but claimed by '{claimants[0]}'."
                report.error(f"{place}: {fault}", iter_in)
    return pairs


def resolve_ports(
    flat: FlatGraph, pairs: dict[str, str], types: NodeTypes, report: Report
) -> dict[str, Ports]:
    """Return ports by node id. A node whose ports cannot be known is reported and left out."""
    ports = _pivot_ports(flat, pairs, report)
    # Keyed by the identity of the port lists, which the value keeps alive.
    converted: dict[tuple[int, int], tuple[Ports, Any, Any]] = {}
    unknown: list[FlatNode] = []
    for node in flat.nodes:
        if node.type in LOOP_ENDS:
            continue
        node_class = types.node_class(node.type)
        if node_class is None:
            unknown.append(node)
            continue
        try:
            faults = node_class.check_config(node.config)
            for fault in faults or _tool_faults(node_class, node.config, types):
                report.error(f"{node.place}: {fault}", node.id)
            inputs, outputs = node_class._resolve_ports(node.config)
            key = (id(inputs), id(outputs))
            if key not in converted:
                converted[key] = (declared_ports(inputs, outputs), inputs, outputs)
            ports[node.id] = converted[key][0]
        except Exception as error:  # noqa: BLE001 - a user's class, on a user's config
            report.error(f"{node.place}: its config cannot be read: {describe(error)}", node.id)
    _report_unknown(unknown, types, report)
    return ports


def _tool_faults(node_class: Any, config: dict[str, Any], types: NodeTypes) -> Iterator[str]:
    """Yield the faults of the nodes that a node's config offers to a model."""
    for tool in node_class._tools_of(config) if hasattr(node_class, "_tools_of") else ():
        name = tool.node_type
        if (tool_class := types.node_class(name)) is not None:
            yield from (f"its tool {name}: {each}" for each in tool_class.check_config(tool.config))
        elif not types.is_deferred(name):
            fault = f"config 'tools' names the unknown type '{name}'.{types.explain_unknown(name)}"
            yield " ".join([fault, *types.import_failures(name)])


def declared_ports(inputs: list[Any], outputs: list[Any]) -> Ports:
    return Ports(
        {port.name: str(port.wire_type or "ANY") for port in inputs},
        {port.name: str(port.wire_type or "ANY") for port in outputs},
        frozenset(port.name for port in inputs if not port.optional),
        ground_truth=frozenset(p.name for p in outputs if getattr(p, "ground_truth", False)),
        scoring_only=frozenset(p.name for p in inputs if getattr(p, "scoring_only", False)),
        verdict=frozenset(p.name for p in inputs if getattr(p, "verdict", False)),
    )


def _report_unknown(nodes: list[FlatNode], types: NodeTypes, report: Report) -> None:
    """Report each node, but only once for a nodeset that may have failed to import."""
    groups: dict[str | int, list[FlatNode]] = {}
    for position, node in enumerate(nodes):
        key = node.type.partition("__")[0] if types.import_failures(node.type) else position
        groups.setdefault(key, []).append(node)
    explained: dict[str, str] = {}
    told: set[str] = set()
    for node, *others in groups.values():
        if node.type not in explained:
            brief = len(explained) > 50
            explained[node.type] = "" if brief else _explain_unknown(node.type, types)
        causes = [cause for cause in types.import_failures(node.type) if cause not in told]
        told.update(causes)
        more = f" and {len(others):,} more of its nodeset" if others else ""
        said = f"unknown type '{node.type}'.{explained[node.type]}"
        if types.import_failures(node.type) and types.failure_of_type(node.type):
            said = f"its type '{node.type}' did not load."
        fault = " ".join([said, *causes])
        report.error(f"{node.place}{more}: {fault}", node.id, *(other.id for other in others))


def _explain_unknown(node_type: str, types: NodeTypes) -> str:
    if node_type in _RETIRED_TYPES:
        return f" It is retired. {_RETIRED_TYPES[node_type]}"
    if node_type == "compositeNode":
        return " A composite needs a `subgraph`."
    return types.explain_unknown(node_type)


def _entries(node: FlatNode, key: str, report: Report) -> list[PortEntry]:
    listed = node.config.get(key) or []
    if isinstance(listed, list) and (bare := [e for e in listed if isinstance(e, str)]):
        # Read on as it was meant, or each wire to these ports would be one more fault.
        listed = [{"name": entry} if isinstance(entry, str) else entry for entry in listed]
        fix = f'Write {{"name": "{bare[0]:.60}"}} for "{bare[0]:.60}".'
        report.error(f"{node.place}: each entry of config.{key} is an object. {fix}", node.id)
    try:
        return _PORT_ENTRIES.validate_python(listed)
    except ValidationError as error:
        for fault in field_faults(error, listed, f"config.{key}"):
            report.error(f'{node.place}: {fault} The shape is [{{"name": "x"}}].', node.id)
        return []


def _pivot_ports(flat: FlatGraph, pairs: dict[str, str], report: Report) -> dict[str, Ports]:
    ports: dict[str, Ports] = {}
    carried: dict[str, list[PortEntry]] = {}
    for node in (n for n in flat.nodes if n.type == "iterOut"):
        entries = carried[node.id] = _entries(node, "ports", report)
        if not node.config.get("ports"):
            fault = (
                "an iterOut needs `ports`: the values that the loop carries, such as "
                '[{"name": "x"}]. With nothing to carry, wire any output of the loop\'s last node '
                "to one: its arrival closes the iteration."
            )
            report.error(f"{node.place}: {fault}", node.id)
        types: dict[str, str | None] = {e.name: e.wire_type or "ANY" for e in entries}
        types["stop"] = None
        ports[node.id] = Ports(
            types,
            {f"final_{name}": wire_type for name, wire_type in types.items()},
            frozenset(entry.name for entry in entries if entry.required),
        )

    iter_ins = [node for node in flat.nodes if node.type == "iterIn"]
    wired: dict[str, list[str]] = {node.id: [] for node in iter_ins}
    for edge in flat.edges if iter_ins else ():
        if edge.target in wired:
            wired[edge.target].append(edge.target_port)
    for node in iter_ins:
        for retired in ("init_ports", "loop_ports"):
            if retired in node.config:
                fix = "Use `initPorts` here, and `ports` on the iterOut."
                report.error(f"{node.place}: `{retired}` is retired. {fix}", node.id)
        seeds = {f"init_{e.name}": e for e in _entries(node, "initPorts", report)}
        carries = {f"iterout_{e.name}": e for e in carried.get(pairs.get(node.id, ""), [])}
        slots: dict[str, str | None] = {
            handle: entry.wire_type or "ANY" for handle, entry in (seeds | carries).items()
        }
        slots |= {handle: "ANY" for handle in wired[node.id] if handle not in slots}
        persistent = [handle for handle, entry in seeds.items() if entry.persist]
        persistent += [handle for handle, entry in carries.items() if entry.persist is not False]
        required = frozenset(handle for handle, entry in seeds.items() if entry.required)
        # Saved graphs run without such a seed, so the loop does not wait for it.
        for handle in sorted(required.difference(wired[node.id])):
            fault = f"the seed '{handle}' is marked required, but nothing is wired to it."
            report.warn(f"{node.place}: {fault} The loop starts without it.", node.id)
        awaited = required.intersection(wired[node.id])
        ports[node.id] = Ports(slots, {**slots, "step": None}, awaited, frozenset(persistent))
    return ports
