"""Following ground truth through a Plan, to any action or answer that it reaches."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from .graph.answers import ANSWER_NAME, Judging
from .graph.plan import AGENT_TYPE, Plan, PlanNode
from .graph.ports import Ports, declared_ports
from .graph.report import Privilege
from .nodes.catalog import Catalog
from .nodes.episode import TASK
from .nodes.verbs import ENDINGS, ENV_VERBS, TRIGGER, is_step, verb_of

_ACTION_NAMES = ("action", "final_action")
# What an agent is meant to know of its episode, and what a report may name it by.
OPEN_KEYS = frozenset(
    (
        *("episode_id", "instr_id", "episode_index", "scene_id", "scan", TASK),
        *("instruction", "question", "choices"),
    )
)
_MAX_NAMED_KEYS = 6
# Texts by the node that they are about.
ByNode = Mapping[PlanNode, Collection[str]]


class Place(NamedTuple):
    # `inside` is a node's own code. For a `container`, the name is its id and the node its writer.
    kind: Literal["output", "input", "inside", "container"]
    node: PlanNode
    name: str = ""

    def __str__(self) -> str:
        if self.kind == "container":
            return f"container {self.name}"
        return f"{self.node.id}.{self.name}" if self.name else self.node.id


class Flow:
    """Where a value can go: along wires, around loops, through nodes and containers."""

    def __init__(self, plan: Plan, roles: Roles, fired: ByNode | None = None) -> None:
        self._containers = {
            node: found
            for node in plan.nodes
            if (found := roles.containers(node, (fired or {}).get(node, ())))
        }
        self._enters = roles.enters
        self._after_loop = set(plan.band)
        self._users: dict[str, list[PlanNode]] = {}
        for node, names in self._containers.items():
            for name in names:
                self._users.setdefault(name, []).append(node)

    def spread(self, start: Place, ends: Collection[Place] = ()) -> dict[Place, Place | None]:
        """Return each place that is reached, nearest first, with the one before it.

        Nothing goes on from `ends`.
        """
        came_from: dict[Place, Place | None] = {start: None}
        places = [start]
        for place in places:
            for onward in () if place in ends else self._next(place):
                if onward not in came_from:
                    came_from[onward] = place
                    places.append(onward)
        return came_from

    def containers_of(self, node: PlanNode) -> Iterator[Place]:
        return (Place("container", node, name) for name in self._containers.get(node, ()))

    def _next(self, place: Place) -> Iterator[Place]:
        kind, node, name = place
        if kind == "output":
            # The handle `default` carries the whole result.
            whole = "default" not in node.ports.outputs
            for handle, target, port, *_ in node.routes:
                if handle == name or (whole and handle == "default"):
                    yield Place("input", target, port)
        elif kind == "container":
            # What is written after the loop cannot reach back into it.
            late = node in self._after_loop
            for user in self._users[name]:
                if user is not node and (user in self._after_loop or not late):
                    yield Place("inside", user)
        elif kind == "inside":
            yield from (Place("output", node, handle) for handle, *_ in node.routes)
            yield from self.containers_of(node)
        elif node.loop is None:
            yield from [Place("inside", node)] if self._enters(place) else ()
        elif node is node.loop.iter_in:
            yield Place("output", node, name)
        elif name != "stop":
            yield Place("output", node, f"final_{name}")
            yield Place("output", node.loop.iter_in, f"iterout_{name}")


def _way_to(end: Place, came_from: Mapping[Place, Place | None]) -> list[Place]:
    way = [end]
    while (before := came_from[way[-1]]) is not None:
        way.append(before)
    return way[::-1]


class Roles:
    """What each node is to the audit: where it gives ground truth, and where it decides."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def is_of_env(self, node_type: str) -> bool:
        owner = self._catalog.owners.get(node_type)
        return owner is not None and owner.is_env

    def is_env_verb(self, node_type: str) -> bool:
        """Return whether the node is part of the world. An env's nodeset may hold an agent."""
        return self.is_of_env(node_type) and verb_of(node_type) in ENV_VERBS

    def is_step(self, node_type: str, ports: Ports) -> bool:
        return self.is_of_env(node_type) and is_step(node_type, ports.inputs, ports.outputs)

    def ports_of(self, node_type: str) -> Ports:
        """Return the ports that the class declares, for a node that is not in the graph."""
        node_class = self._catalog.node_class(node_type)
        sides = (node_class.input_ports, node_class.output_ports) if node_class else ([], [])
        return declared_ports(*sides)

    def ground_truth(self, node_type: str, ports: Ports) -> list[str]:
        """Return the marked outputs, all of an env's evaluate node, and a scorer's metrics."""
        if self._evaluates(node_type):
            return list(ports.outputs)
        marked = ports.ground_truth | self._namesake(node_type).ground_truth
        scores = "METRICS" if ports.scoring_only else ""
        return [port for port, kind in ports.outputs.items() if port in marked or kind == scores]

    def marks(self, node: PlanNode) -> Ports:
        """Return the node's ports, with its inherited marks. Only envs take verdicts."""
        verdict = node.ports.verdict | self._namesake(node.type).verdict
        return replace(
            node.ports,
            ground_truth=frozenset(self.ground_truth(node.type, node.ports)),
            verdict=verdict if self.is_of_env(node.type) else frozenset(),
        )

    def judged_rates(self, node_type: str) -> Collection[str] | None:
        """Return the rates of the node's env if a graph may judge its answers, or else None."""
        owner = self._catalog.owners.get(node_type)
        env = owner.instance if owner else None
        return getattr(env, "rates", ()) if getattr(env, "takes_graphs_answer", False) else None

    def enters(self, place: Place) -> bool:
        """Return whether this input can shape what its node sends, other than via the world."""
        _, node, port = place
        if self._only_scores(place) or self.is_step(node.type, node.ports):
            return False
        return not (self.is_of_env(node.type) and (port == TRIGGER or self._evaluates(node.type)))

    def decides(self, place: Place, outputs: dict[PlanNode, str]) -> bool:
        """Return whether a value that arrives at this input is an action or an answer."""
        _, node, port = place
        if node.loop is not None:
            return node is node.loop.iter_out and port == "stop"
        if node in outputs:
            return outputs[node].lower() in _ACTION_NAMES or bool(
                ANSWER_NAME.fullmatch(outputs[node])
            )
        if port == TRIGGER or self._only_scores(place):
            return False
        if self.is_of_env(node.type):
            return verb_of(node.type) not in ("reset", "observe")
        # A node that compares with the truth scores its other inputs.
        return bool(node.ports.scoring_only)

    def containers(self, node: PlanNode, fired: Iterable[str] = ()) -> list[str]:
        """Return the containers that a node reaches, itself or through the types that it fired."""
        shared = (name for each in (node.type, *sorted(fired)) for name in self.shared_by(each))
        return list(dict.fromkeys([*(node.grants or {}).values(), *shared]))

    def shared_by(self, node_type: str) -> list[str]:
        owner = self._catalog.owners.get(node_type)
        # An env's own containers are its world, which its ports stand for.
        shared = owner.instance.get_containers() if owner and not self.is_of_env(node_type) else []
        return [container.id for container in shared]

    def may_read_panel(self, node_type: str) -> bool:
        """Return whether the node's source names the panel, whatever it reads there."""
        owner, node_class = self._catalog.owners.get(node_type), self._catalog.node_class(node_type)
        users = not owner.bundled if owner else node_type in self._catalog.loose_files
        if users and node_class and not self.is_env_verb(node_type):
            with suppress(OSError, TypeError):
                return "get_env_panel" in inspect.getsource(node_class)
        return False

    def _evaluates(self, node_type: str) -> bool:
        return self.is_of_env(node_type) and verb_of(node_type) == "evaluate"

    def _only_scores(self, place: Place) -> bool:
        _, node, port = place
        return port in node.ports.scoring_only or port in self._namesake(node.type).scoring_only

    def _namesake(self, node_type: str) -> Ports:
        """Return the ports of the bundled node of this name, whose marks an override keeps."""
        bundled = self._catalog.bundled.get(node_type.partition("__")[0])
        tool = bundled.tools.get(node_type) if bundled else None
        return declared_ports(tool.input_ports, tool.output_ports) if tool else Ports({}, {})


class Audit:
    """Finds what could flow: a node is taken to use every input and container that it has."""

    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        self._plan, self._roles = plan, Roles(catalog)
        self._flow = Flow(plan, self._roles)
        self._judging = Judging(plan, self._roles.marks)

    def of_graph(self) -> list[Privilege]:
        """Return the privileges that the wiring alone shows."""
        return [*self._privileges(self._marked_sources(), set()), *self._past_the_judge()]

    def of_episode(self, panel_reads: ByNode, fired: ByNode) -> list[Privilege]:
        """Return the privileges that only playing shows: by a panel, a fire list or a tool."""
        roles, sources, stepping = self._roles, [], set()
        for node, keys in panel_reads.items():
            hidden = sorted(set(keys) - OPEN_KEYS)
            if hidden and not roles.is_env_verb(node.type):
                named = ", ".join(f"'{key}'" for key in hidden[:_MAX_NAMED_KEYS])
                sources.append((f"{named} of the env's panel", Place("inside", node)))
        for node, types in fired.items():
            for node_type in sorted(types):
                ports = roles.ports_of(node_type)
                if roles.is_step(node_type, ports):
                    stepping.add(node)
                elif roles.ground_truth(node_type, ports):
                    sources.append((f"{node_type} in a fire list", Place("inside", node)))
        shares = any(roles.shared_by(node_type) for types in fired.values() for node_type in types)
        if not sources and not stepping and not shares:
            return []
        known, flow = self.of_graph(), Flow(self._plan, roles, fired)
        found = self._privileges([*self._marked_sources(), *sources], stepping, flow)
        return [privilege for privilege in found if privilege not in known]

    def possible_panel_reads(self) -> list[Privilege]:
        """Return the privileges that nodes whose source names the panel may turn out to have."""
        types = {node.type for node in self._plan.nodes}
        reading = set(filter(self._roles.may_read_panel, types))
        nodes = (node for node in self._plan.nodes if node.type in reading)
        return self._privileges((("the env's panel", Place("inside", n)) for n in nodes), set())

    def env_outputs(self) -> dict[str, str]:
        """Return the outputs that reach a decision, as {"<node type>.<port>": wire type}."""
        used = {
            f"{node.type}.{port}": node.ports.outputs[port] or "ANY"
            for _, node, port in self._used_outputs()
        }
        return dict(sorted(used.items()))

    def obs_keys(self) -> dict[str, list[str]]:
        """Return those of `env_outputs` whose every way leads through `obs`, with their keys."""
        agents = (node for node in self._plan.nodes if node.type == AGENT_TYPE)
        entries = {Place("input", node, key) for node in agents for key in node.ports.inputs}
        keys: dict[str, set[str]] = {}
        direct = set()
        for output in self._used_outputs() if entries else ():
            name, reached = f"{output.node.type}.{output.name}", self._flow.spread(output, entries)
            keys.setdefault(name, set()).update(place.name for place in reached.keys() & entries)
            if any(self._is_decision(place, set()) for place in reached):
                direct.add(name)
        return {name: sorted(keys[name]) for name in sorted(keys.keys() - direct)}

    def _used_outputs(self) -> Iterator[Place]:
        for node in (node for node in self._plan.nodes if self._roles.is_of_env(node.type)):
            wired = {handle for handle, *_ in node.routes}
            for port in node.ports.outputs:
                if wired & {port, "default"} and port not in ENDINGS:
                    output = Place("output", node, port)
                    if any(self._is_decision(place, set()) for place in self._flow.spread(output)):
                        yield output

    def _marked_sources(self) -> Iterator[tuple[str, Place]]:
        for node in self._plan.nodes:
            ports = self._roles.ground_truth(node.type, node.ports)
            yield from ((f"{node.id}.{port}", Place("output", node, port)) for port in ports)
            # It may also write what it knows into a container that the graph granted it.
            if ports and node.grants and not node.ports.scoring_only:
                yield from ((node.id, place) for place in self._flow.containers_of(node))

    def _is_decision(self, place: Place, stepping: set[PlanNode]) -> bool:
        if place.kind == "inside":
            return place.node in stepping
        if place.kind != "input" or (place.node, place.name) in self._judging.judged:
            return False
        if judge := self._judging.judges.get(place.node):
            return place.name not in judge.truth_ports
        return self._roles.decides(place, self._plan.outputs)

    def _past_the_judge(self) -> Iterator[Privilege]:
        """Yield each way from a true answer into the score that the env does not read."""
        read = {Place("input", *end) for end in self._judging.verdicts}
        for source, start in self._marked_sources():
            rates = self._roles.judged_rates(start.node.type)
            if rates is None or start.node.ports.outputs.get(start.name) == "METRICS":
                continue
            came_from = self._flow.spread(start, read)
            for end, before in came_from.items():
                is_scored = end.kind == "input" and end.node in self._plan.scored
                if before is None or not is_scored or self._is_decision(end, set()):
                    continue
                # Any other output counts only if it is a number.
                is_text = before == start or before.node.ports.outputs.get(before.name) == "TEXT"
                if self._plan.outputs[end.node] in ("metrics", *rates) or not is_text:
                    yield _privilege(source, _way_to(end, came_from))

    def _privileges(
        self,
        sources: Iterable[tuple[str, Place]],
        stepping: set[PlanNode],
        flow: Flow | None = None,
    ) -> list[Privilege]:
        found = []
        for source, start in sources:
            came_from = (flow or self._flow).spread(start)
            ways = [_way_to(p, came_from) for p in came_from if self._is_decision(p, stepping)]
            # A way that goes on to a later decision is told once, whole.
            passed = {place for way in ways for place in way[:-1]}
            found += [_privilege(source, way) for way in ways if way[-1] not in passed]
        return found


def _privilege(source: str, way: list[Place]) -> Privilege:
    path = list(dict.fromkeys([source, *map(str, _named(way))]))
    return Privilege(source=source, target=str(way[-1]), path=path)


def _named(way: list[Place]) -> Iterator[Place]:
    """Return the way without the inside of each node that one of its ports names."""
    with_ports = {place.node for place in way if place.kind in ("input", "output")}
    return (p for p in way if p.kind != "inside" or p.node not in with_ports)
