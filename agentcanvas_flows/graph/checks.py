"""The rules that a flat graph must meet. Every check reports all that it finds."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .flatten import FlatEdge, FlatGraph, FlatNode
from .model import LOOP_ENDS, Graph, HookDef, StateSpec
from .ports import NodeTypes, Ports
from .report import Report
from .scopes import Scope, Scopes
from .storage import field_faults
from .wire_types import mismatch

REDUCERS = ("lastWrite", "accumulator", "counter")
LIFETIMES = ("forever", "step", "episode", "run", "custom")
HOOK_EVENTS = ("GraphStart", "PreNodeExecute", "PostNodeExecute", "GraphComplete", "GraphError")
_RAW_VALUE_TYPES = ("IMAGE", "DEPTH", "ACTION", "OBSERVATION", "STEP_RESULT", "STATE")
_HOOKS = TypeAdapter(list[HookDef])

_NO_START = "this loop has no starting value. Wire an earlier node to one of its initPorts."
_PASSING_ON = (*LOOP_ENDS, "graphIn", "graphOut")
_NEVER_NUMBERS = ("TEXT", "IMAGE", "DEPTH", "POSE", "CONTROL", "METRICS")
_MAX_CYCLES = 5
_MAX_NAMED = 12


def check_graph(graph: Graph, flat: FlatGraph, report: Report) -> None:
    if graph.budget < 1:
        report.error(f"`step_budget` is {graph.budget}; a loop needs at least 1.")
    if not graph.nodes:
        report.error('It has no "nodes".')
    if graph.eval_graph and not any(node.type == "graphOut" for node in graph.nodes):
        report.error('An eval graph needs a graphOut for its metrics, or "eval_graph": false.')
    for node in flat.nodes:
        stated = node.config.get("step_budget") if node.type == "iterIn" else None
        if stated not in (None, "") and loop_budget(node) is None:
            fault = f"`step_budget` is {stated!r}; use a whole number from 1."
            report.error(f"{node.place}: {fault}", node.id)


def loop_budget(iter_in: FlatNode) -> int | None:
    """Return the iterIn's own budget, if it states a usable one."""
    try:
        budget = float(str(iter_in.config.get("step_budget")))
    except ValueError:
        return None
    return int(budget) if budget.is_integer() and budget >= 1 else None


def check_wiring(
    flat: FlatGraph, ports: dict[str, Ports], called: Container[str], report: Report
) -> None:
    """Check each edge, and that all required inputs are wired, but for the `called` nodes."""
    nodes = {node.id: node for node in flat.nodes}
    fed: dict[str, set[str]] = {}
    for edge in flat.edges:
        fed.setdefault(edge.target, set()).add(edge.target_port)
        source, target = ports.get(edge.source), ports.get(edge.target)
        if source and edge.source_port not in source.outputs:
            _unknown_handle(edge, nodes[edge.source], "output", source.outputs, report)
        if target and edge.target_port not in target.inputs:
            _unknown_handle(edge, nodes[edge.target], "input", target.inputs, report)
        if source and target:
            why = mismatch(
                source.outputs.get(edge.source_port), target.inputs.get(edge.target_port)
            )
            if why:
                report.error(f"{edge.place}: {why}.", edge.source, edge.target)
    for node_id, port in _check_open_inputs(flat, ports, report):
        fed.setdefault(node_id, set()).add(port)
    for node_id, declared in ports.items():
        unwired = declared.required.difference(fed.get(node_id, ()))
        if unwired and node_id not in called:
            names = ", ".join(f"'{name}'" for name in sorted(unwired))
            report.error(f"{nodes[node_id].place}: wire its required input {names}.", node_id)
        elif node_id not in fed and nodes[node_id].type == "iterIn":
            report.warn(f"{nodes[node_id].place}: {_NO_START}", node_id)
        elif nodes[node_id].type == "iterOut" and fed.get(node_id, set()) <= {"stop"}:
            _never_closes(nodes[node_id], flat, ports, report)


def _check_open_inputs(
    flat: FlatGraph, ports: dict[str, Ports], report: Report
) -> list[tuple[str, str]]:
    """Report each unwired input of a composite. Return the nodes' inputs that starve by them."""
    if not flat.open_inputs:
        return []
    nodes, edges = {node.id: node for node in flat.nodes}, [*flat.edges, *flat.dangling]
    leaving: dict[str, list[FlatEdge]] = {}
    for edge in edges:
        leaving.setdefault(edge.source, []).append(edge)
    waiting = Counter(edge.target for edge in edges)
    # The edges that never carry a value, by the input that is to blame.
    dead = {node_id: list(leaving.get(node_id, ())) for node_id in flat.open_inputs}
    for found in dead.values():
        for edge in found:
            waiting[edge.target] -= 1
            if not waiting[edge.target] and nodes[edge.target].type == "graphIn":
                found += leaving.get(edge.target, ())
    live = set(edges).difference(*dead.values())
    fed = {(edge.target, edge.target_port) for edge in live}

    def starves(node_id: str, port: str) -> bool:
        if nodes[node_id].type == "iterIn" and not waiting[node_id]:
            return True
        return node_id in ports and port in ports[node_id].required and (node_id, port) not in fed

    starved = []
    for node_id, (composite, name, _) in flat.open_inputs.items():
        ends = [
            (e.target, e.target_port) for e in dead[node_id] if starves(e.target, e.target_port)
        ]
        starved += ends
        if ends:
            fault = f"wire its required input '{name}', which {'.'.join(ends[0])} needs."
            report.error(f"{composite.place}: {fault}", composite.id, node_id, ends[0][0])
        else:
            fault = f"nothing is wired to its input '{name}'. Wire it, or remove its graphIn."
            report.warn(f"{composite.place}: {fault}", composite.id, node_id)
    return starved


def _never_closes(node: FlatNode, flat: FlatGraph, ports: dict[str, Ports], report: Report) -> None:
    if not node.config.get("ports"):
        return
    port = next((name for name in ports[node.id].inputs if name != "stop"), None)
    stop = next((edge for edge in flat.edges if edge.target == node.id), None)
    source = "any output of the loop's last node"
    if stop is not None:
        offered = ports[stop.source].outputs if stop.source in ports else {}
        source = f"{stop.source}.{port if port in offered else stop.source_port}"
    target = f"{node.id}.{port}" if port else "a new entry of its `ports`"
    fault = "an iteration ends when a value reaches one of its `ports`, and none of them is wired"
    fix = f"Add a wire from {source} to {target}."
    report.warn(f"{node.place}: this loop can never iterate: {fault}. {fix}", node.id)


def _unknown_handle(
    edge: FlatEdge, node: FlatNode, side: str, known: Iterable[str], report: Report
) -> None:
    handle = edge.source_port if side == "output" else edge.target_port
    fault = f"{edge.place}: {node.place} declares no {side} '{handle}'."
    if node.type in LOOP_ENDS:
        report.error(fault + report.hint(handle, known), node.id)
    elif side == "input" or handle not in ("default", "error"):
        # Only a warning: nodes may emit and read keys that they do not declare.
        report.warn(fault + report.hint(handle, known), node.id)


def check_scopes(graph: Graph, flat: FlatGraph, scopes: Scopes, report: Report) -> None:
    root, nodes = scopes.root, flat.nodes
    if root is None:
        return
    after = scopes.band | {root.iter_out}
    verdict_rule = graph.eval_graph and graph.kind != "node" and not nodes[root.iter_in].level
    for edge in flat.edges:
        source, target = scopes.index[edge.source], scopes.index[edge.target]
        start, end = scopes.of_node.get(source), scopes.of_node.get(target)
        leaves = nodes[source].type in ("graphOut", "iterOut")
        enters = nodes[target].type in ("graphIn", "iterIn")
        if start and end and start is not end and not leaves and not enters:
            loops = f"'{nodes[start.iter_in].id}' and '{nodes[end.iter_in].id}'"
            fix = "Pass the value through an iterIn, iterOut, graphIn or graphOut."
            report.error(
                f"{edge.place} joins the loops of {loops}. {fix}", edge.source, edge.target
            )
        if target in scopes.band:
            fault = _band_fault(source, target, root, scopes, nodes)
            if fault:
                report.error(f"{edge.place}: {nodes[target].place} {fault}", edge.target)
        elif verdict_rule and source not in after and _is_verdict(nodes[target], end):
            fix = "Feed it from the iterOut's final side, so that it reports the last iteration."
            fault = f"{nodes[target].place} takes the score from before the loop's end. {fix}"
            report.error(f"{edge.place}: {fault}", edge.target)


def _band_fault(
    source: int, target: int, root: Scope, scopes: Scopes, nodes: list[FlatNode]
) -> str | None:
    level = nodes[root.iter_in].level
    loop = scopes.of_node.get(target)
    from_band = source in scopes.band or source == root.iter_out
    if loop is not None:
        outermost = loop.lineage()[-1]
        # A looping composite is one node to the graph around it, so it may follow a loop.
        beside_root = nodes[outermost.iter_in].level == level
        if beside_root and from_band and nodes[target].type != "graphOut":
            return (
                f"follows the root loop, but lies in the loop of '{nodes[loop.iter_in].id}'. "
                "To run loops in sequence, put them in composites or inside one outer loop."
            )
        if not (source in root.members and nodes[target].type == "graphOut" and not from_band):
            return None
    paced = source in root.members or source in root.side_branches
    released = source in root.latches and bool(level)
    if from_band or released or (not paced and nodes[source].level != level):
        return None
    if not paced and nodes[target].level[: len(level)] != level:
        return None
    return (
        "runs after the loop, so it may take values only from the iterOut's final side "
        "and from other after-loop nodes. Carry this value through the iterOut."
    )


def _is_verdict(node: FlatNode, loop: Scope | None) -> bool:
    named = node.type == "graphOut" and node.port_name in ("metrics", "success")
    return named and len(node.path) == 1 and (loop is None or loop.parent is None)


def check_score(graph: Graph, flat: FlatGraph, ports: dict[str, Ports], report: Report) -> None:
    """Report a table of metrics that ends at a graphOut whose name keeps it from the score."""
    outputs = [node for node in flat.nodes if node.type == "graphOut" and len(node.path) == 1]
    if graph.kind == "node" or all(node.port_name == "metrics" for node in outputs):
        return
    nodes = {node.id: node for node in flat.nodes}
    incoming: dict[tuple[str, str], list[FlatEdge]] = {}
    for edge in flat.edges:
        incoming.setdefault((edge.target, edge.target_port), []).append(edge)

    def wire_type(node_id: str, port: str) -> str | None:
        if port == "metrics" and nodes[node_id].type.endswith("__evaluate"):
            return "METRICS"
        return ports[node_id].outputs.get(port) if node_id in ports else None

    made = {node.id: _makers(node, nodes, incoming) for node in outputs}
    scored = {end for node in outputs if node.port_name == "metrics" for end in made[node.id]}
    may_score = (
        scored
        or any("done" in declared.outputs for declared in ports.values())
        or any(wire_type(*end) not in _NEVER_NUMBERS for ends in made.values() for end in ends)
    )
    tell = report.error if graph.eval_graph and not may_score else report.warn
    for node in outputs:
        if lost := [e for e in made[node.id] if wire_type(*e) == "METRICS" and e not in scored]:
            tell(
                f"{node.place}: the metrics of {'.'.join(lost[0])} do not reach the score, since "
                f"this graphOut is named '{node.port_name}'. Set its `portName` to 'metrics'.",
                node.id,
            )


def _makers(
    output: FlatNode, nodes: dict[str, FlatNode], incoming: dict[tuple[str, str], list[FlatEdge]]
) -> list[tuple[str, str]]:
    """Return the outputs whose values reach a graphOut, behind the pivots and boundaries."""
    found, inputs = [], [(output.id, "value")]
    seen = set(inputs)
    for end in inputs:
        for edge in incoming.get(end, ()):
            kind, port = nodes[edge.source].type, edge.source_port
            before = edge.source, port.removeprefix("final_") if kind == "iterOut" else port
            if kind not in _PASSING_ON or before not in incoming:
                found.append((edge.source, port))
            elif before not in seen:
                seen.add(before)
                inputs.append(before)
    return found


def check_containers(flat: FlatGraph, types: NodeTypes, report: Report) -> None:
    declared = Counter(container.id for container in flat.containers)
    for name in (name for name, count in declared.items() if count > 1):
        report.error(f"container '{name}': two containers have this id. Rename one.")
    for container in flat.containers:
        for name, state in container.states.items():
            for fault in _state_faults(state, types, report):
                report.error(f"container '{container.id}', state '{name}': {fault}")
    if not flat.grants:
        return
    node_ids = {node.id for node in flat.nodes}
    owned = types.container_ids({node.type for node in flat.nodes})
    for grant in flat.grants:
        if grant.node_id not in node_ids:
            report.warn(
                f"grant '{grant.id}' is ignored: the graph has no node '{grant.node_id}', or that "
                "node is a composite. Give the grant to a node that runs, or remove it."
            )
        elif grant.container_id not in declared and grant.authored_container_id not in owned:
            hint = report.hint(grant.container_id, {*declared, *owned})
            fault = f"there is no container '{grant.container_id}'.{hint}"
            report.error(f"grant '{grant.id}' of node '{grant.node_id}': {fault}", grant.node_id)


def _state_faults(state: StateSpec, types: NodeTypes, report: Report) -> list[str]:
    faults = [
        f"unknown {noun} '{given}'.{report.hint(given, known)}"
        for noun, given, known in (
            ("reducer", state.type, (*REDUCERS, *types.state_types())),
            ("lifetime", state.lifetime, LIFETIMES),
        )
        if given not in known
    ]
    if state.value_type in _RAW_VALUE_TYPES:
        faults.append(f"`value_type` {state.value_type} is for wires, not memory. Use ANY.")
    size, initial = state.config.get("max_size"), state.config.get("initial_value")
    if size not in (None, "") and not str(size).isdecimal():
        faults.append(f"`max_size` is {size!r}; use a whole number.")
    kinds = {"accumulator": (list, "a list"), "counter": (int | float, "a number")}
    kind, noun = kinds.get(state.type, (object, ""))
    if initial is not None and not isinstance(initial, kind):
        faults.append(f"`initial_value` is {initial!r:.60}; this reducer starts from {noun}.")
    return faults


def read_hooks(listed: Any, place: str, report: Report, *node_ids: str) -> tuple[HookDef, ...]:
    """Return the enabled hooks of a list, and report the faulty ones."""
    try:
        hooks = [hook for hook in _HOOKS.validate_python(listed) if hook.enabled]
    except ValidationError as error:
        for fault in field_faults(error, listed, "hooks"):
            report.error(f"{place}: {fault}", *node_ids)
        return ()
    for hook in hooks:
        if hook.event not in HOOK_EVENTS:
            hint = report.hint(hook.event, HOOK_EVENTS)
            report.error(f"{place}: unknown hook event '{hook.event}'.{hint}", *node_ids)
        if why := _command_fault(hook.command):
            report.warn(f"{place}: hook {hook.command!r} cannot start: {why}.", *node_ids)
    return tuple(hooks)


def _command_fault(command: str) -> str | None:
    try:
        words = shlex.split(command)
    except ValueError as error:
        return str(error)
    if not words:
        return "its `command` is empty"
    if "\0" in command:
        return "remove the NUL character"
    return "replace the no-break space with a plain one" if "\xa0" in words[0] else None


def check_cycles(
    graph: Graph, flat: FlatGraph, ports: dict[str, Ports], scopes: Scopes, report: Report
) -> None:
    """Report cycles that nothing can enter: as errors only if the graph provably cannot run."""
    incoming: dict[str, list[FlatEdge]] = {node.id: [] for node in flat.nodes}
    for edge in flat.edges:
        incoming[edge.target].append(edge)
    live = _can_fire(flat, ports, incoming)
    ids = [node.id for node in flat.nodes]
    needed = [
        ids[pivot]
        for loop in scopes.loops
        if loop is scopes.root or (loop.parent is None and not flat.nodes[loop.iter_in].level)
        for pivot in (loop.iter_in, loop.iter_out)
    ]
    outputs = [node.id for node in flat.nodes if node.type == "graphOut" and len(node.path) == 1]
    if graph.eval_graph and not needed and live.isdisjoint(outputs):
        needed = outputs
    visited: set[str] = set()
    told = 0
    for start, is_fatal in (*((n, True) for n in needed), *((n, False) for n in ids)):
        if told < _MAX_CYCLES and (cycle := _cycle_behind(start, live, ports, incoming, visited)):
            told += 1
            effect = f"so '{start}' never fires" if is_fatal else "so they never fire"
            (report.error if is_fatal else report.warn)(
                f"Nothing can enter the cycle {_spelled(cycle)}: each of its nodes waits for the "
                f"one before, {effect}. Remove one of these wires, or feed the cycle from outside.",
                *dict.fromkeys(edge.source for edge in cycle),
            )


def _can_fire(
    flat: FlatGraph, ports: dict[str, Ports], incoming: dict[str, list[FlatEdge]]
) -> set[str]:
    """Return the nodes that could fire, if every node sent all its outputs."""
    types = {node.id: node.type for node in flat.nodes}
    outgoing: dict[str, list[FlatEdge]] = {name: [] for name in types}
    for edge in flat.edges:
        outgoing[edge.source].append(edge)
    filled: dict[str, set[str]] = {name: set() for name in types}
    pending = [n for n in types if not incoming[n] and types[n] not in LOOP_ENDS]
    live = set(pending)
    while pending:
        for edge in outgoing[pending.pop()]:
            target, held = edge.target, filled[edge.target]
            held.add(edge.target_port)
            stop_alone = types[target] == "iterOut" and held == {"stop"}
            if target not in live and held >= ports[target].required and not stop_alone:
                live.add(target)
                pending.append(target)
    return live


def _cycle_behind(
    node: str,
    live: set[str],
    ports: dict[str, Ports],
    incoming: dict[str, list[FlatEdge]],
    visited: set[str],
) -> list[FlatEdge]:
    """Follow what a dead node waits for, until the trail meets itself."""
    trail: list[FlatEdge] = []
    while node not in live and node not in visited:
        visited.add(node)
        fed = {edge.target_port for edge in incoming[node] if edge.source in live}
        missing = ports[node].required - fed
        waits = (e for e in incoming[node] if e.source not in live)
        edge = next((e for e in waits if not missing or e.target_port in missing), None)
        if edge is None:
            return []
        trail.append(edge)
        node = edge.source
    first = next((place for place, edge in enumerate(trail) if edge.target == node), len(trail))
    return trail[first:][::-1]


def _spelled(cycle: list[FlatEdge]) -> str:
    wires = [f"{e.source}.{e.source_port} -> {e.target}.{e.target_port}" for e in cycle]
    more = f", and {len(wires) - _MAX_NAMED:,} more" if len(wires) > _MAX_NAMED else ""
    return f"({', '.join(wires[:_MAX_NAMED])}{more})"
