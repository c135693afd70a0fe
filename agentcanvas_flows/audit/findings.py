"""The ways by which ground truth reaches an action or an answer, and what an agent perceives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from ..graph.plan import Plan, PlanNode
from ..graph.report import Privilege
from ..nodes.catalog import Catalog
from ..nodes.verbs import ENDINGS
from .flow import Flow, Place, way_to
from .roles import OPEN_KEYS, Roles

_MAX_NAMED_KEYS = 6
# Texts by the node that they are about.
ByNode = Mapping[PlanNode, Collection[str]]


class Audit:
    """It follows what could flow, so a node is taken to use every input and container it has."""

    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        self._plan, self._roles = plan, Roles(catalog)
        containers = {node: found for node in plan.nodes if (found := self._roles.containers(node))}
        self._flow = Flow(plan, containers, self._roles.enters)

    def of_graph(self) -> list[Privilege]:
        """What the wiring alone shows."""
        return self._privileges(self._marked_sources(), set())

    def of_episode(self, panel_reads: ByNode, fired: ByNode) -> list[Privilege]:
        """What only playing shows: reads through a panel, and the types that fire lists fired."""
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
        if not sources and not stepping:
            return []
        known = self.of_graph()
        found = self._privileges([*self._marked_sources(), *sources], stepping)
        return [privilege for privilege in found if privilege not in known]

    def possible_panel_reads(self) -> list[Privilege]:
        """Where a node's source names the panel. Only playing tells what it reads there."""
        types = {node.type for node in self._plan.nodes}
        reading = set(filter(self._roles.may_read_panel, types))
        nodes = (node for node in self._plan.nodes if node.type in reading)
        return self._privileges((("the env's panel", Place("inside", n)) for n in nodes), set())

    def env_outputs(self) -> dict[str, str]:
        """Those that reach an action or an answer, as {"<node type>.<port>": wire type}."""
        used = {}
        for node in (node for node in self._plan.nodes if self._roles.is_of_env(node.type)):
            wired = {handle for handle, *_ in node.routes}
            for port, wire_type in node.ports.outputs.items():
                if wired & {port, "default"} and port not in ENDINGS:
                    reached = self._flow.spread(Place("output", node, port))
                    if any(self._is_decision(place, set()) for place in reached):
                        used[f"{node.type}.{port}"] = wire_type or "ANY"
        return dict(sorted(used.items()))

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
        return place.kind == "input" and self._roles.decides(place, self._plan.outputs)

    def _privileges(
        self, sources: Iterable[tuple[str, Place]], stepping: set[PlanNode]
    ) -> list[Privilege]:
        found = []
        for source, start in sources:
            came_from = self._flow.spread(start)
            ways = [way_to(p, came_from) for p in came_from if self._is_decision(p, stepping)]
            # A way that goes on to a later decision is told once, whole.
            passed = {place for way in ways for place in way[:-1]}
            for way in (way for way in ways if way[-1] not in passed):
                path = list(dict.fromkeys([source, *map(str, _named(way))]))
                found.append(Privilege(source=source, target=str(way[-1]), path=path))
        return found


def _named(way: list[Place]) -> Iterator[Place]:
    """A node's inside is left out where one of its ports names it."""
    with_ports = {place.node for place in way if place.kind in ("input", "output")}
    return (p for p in way if p.kind != "inside" or p.node not in with_ports)
