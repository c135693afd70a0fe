"""Which loop each node belongs to, how loops nest, and what follows the root loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import combinations

from .flatten import FlatGraph, FlatNode
from .report import Report
from .storage import MAX_LOOPS


@dataclass(eq=False)
class Scope:
    """A loop. Nodes are named by their position in the flat graph."""

    iter_in: int
    iter_out: int
    # On a path between the pivots, or in a nested loop.
    members: set[int]
    parent: Scope | None = None
    # Dead-end branches: they lie in the graph scope, but fire at this loop's pace.
    side_branches: set[int] = field(default_factory=set)
    latches: list[int] = field(default_factory=list)

    def lineage(self) -> list[Scope]:
        """Return this loop and those around it, innermost first."""
        return [self, *(self.parent.lineage() if self.parent else ())]


@dataclass
class Scopes:
    index: dict[str, int]
    successors: list[list[int]]
    predecessors: list[list[int]]
    loops: list[Scope] = field(default_factory=list)
    # The innermost loop of each node that is in one.
    of_node: dict[int, Scope] = field(default_factory=dict)
    # The loop that `ctx.step` counts. Any other loop without a parent runs like an inner one.
    root: Scope | None = None
    band: set[int] = field(default_factory=set)
    # False when loops overlap, so that no node's scope can be trusted.
    sound: bool = True


def analyse_scopes(flat: FlatGraph, pairs: dict[str, str], report: Report) -> Scopes:
    nodes = flat.nodes
    index = {node.id: position for position, node in enumerate(nodes)}
    scopes = Scopes(index, [[] for _ in nodes], [[] for _ in nodes])
    for edge in flat.edges:
        source, target = index[edge.source], index[edge.target]
        scopes.successors[source].append(target)
        scopes.predecessors[target].append(source)
    if len(pairs) > MAX_LOOPS:
        report.error(f"It has {len(pairs):,} loops; the limit is {MAX_LOOPS}.")
        scopes.sound = False
    if not pairs or not scopes.sound:
        return scopes

    scopes.loops = [_between(index[a], index[b], scopes) for a, b in pairs.items()]
    scopes.sound = _nest(scopes.loops, nodes, report)
    if not scopes.sound:
        return scopes
    for loop in sorted(scopes.loops, key=lambda loop: len(loop.lineage())):
        scopes.of_node.update(dict.fromkeys(loop.members, loop))
    _place_boundary_nodes(scopes, nodes)
    for position, loop in scopes.of_node.items():
        for around in loop.lineage():
            around.members.add(position)

    outermost = [loop for loop in scopes.loops if loop.parent is None]
    root = scopes.root = min(outermost, key=lambda loop: len(nodes[loop.iter_in].level))
    scopes.band = reach(scopes.successors[root.iter_out], scopes.successors)
    for loop in scopes.loops:
        loop.side_branches = _side_branches(loop, scopes)
    return scopes


def reach(
    starts: Iterable[int], links: list[list[int]], passes: Callable[[int], bool] | None = None
) -> set[int]:
    """Return `starts` and all that follows them, going no further where `passes` fails."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if passes is None or passes(node):
            fresh = [other for other in links[node] if other not in seen]
            seen.update(fresh)
            pending += fresh
    return seen


def on_cycles(scopes: Scopes) -> set[int]:
    """Return the nodes on or after a cycle of plain edges, which no order can place."""
    waiting = [len(sources) for sources in scopes.predecessors]
    free = [node for node, count in enumerate(waiting) if not count]
    for node in free:
        for target in scopes.successors[node]:
            waiting[target] -= 1
            if not waiting[target]:
                free.append(target)
    return {node for node, count in enumerate(waiting) if count}


def _between(iter_in: int, iter_out: int, scopes: Scopes) -> Scope:
    after = reach([iter_in], scopes.successors, lambda node: node != iter_out)
    before = reach([iter_out], scopes.predecessors, lambda node: node != iter_in)
    return Scope(iter_in, iter_out, (after & before) | {iter_in, iter_out})


def _nest(loops: list[Scope], nodes: list[FlatNode], report: Report) -> bool:
    def holds(outer: Scope, inner: Scope) -> bool:
        # An inner loop that returns through a latch has its iterOut on no path outwards.
        crossed = outer.iter_in in inner.members or outer.iter_out in inner.members
        return inner.iter_in in outer.members and not crossed

    around: dict[Scope, list[Scope]] = {loop: [] for loop in loops}
    sound = True
    for first, second in combinations(loops, 2):
        if holds(first, second):
            around[second].append(first)
        elif holds(second, first):
            around[first].append(second)
        elif not first.members.isdisjoint(second.members):
            a, b = nodes[first.iter_in].id, nodes[second.iter_in].id
            shared = nodes[min(first.members & second.members)].place
            fix = "Put one wholly inside the other, or separate them."
            report.error(f"The loops of '{a}' and '{b}' overlap at {shared}. {fix}", a, b)
            sound = False

    placed: set[Scope] = set()
    while sound and len(placed) < len(loops):
        ready = [loop for loop in loops if loop not in placed and placed.issuperset(around[loop])]
        if not ready:
            ids = [nodes[loop.iter_in].id for loop in loops if loop not in placed]
            report.error(f"The loops of {', '.join(ids)} each lie inside another.", *ids)
            return False
        for loop in ready:
            loop.parent = max(around[loop], key=lambda outer: len(outer.lineage()), default=None)
        placed.update(ready)
    return sound


def _place_boundary_nodes(scopes: Scopes, nodes: list[FlatNode]) -> None:
    """Put each graphIn in the deepest loop it feeds, and graphOut in the deepest feeding it."""

    def loop_feeding(source: int) -> Scope | None:
        loop = scopes.of_node.get(source)
        if loop is None or source in loop.latches:
            return loop and loop.parent
        return None if source == loop.iter_out and loop.parent is None else loop

    def deepest(position: int, candidates: list[Scope | None]) -> Scope | None:
        loops = [loop for loop in (*candidates, scopes.of_node.get(position)) if loop]
        return max(loops, key=lambda loop: len(loop.lineage()), default=None)

    for position in (position for position, node in enumerate(nodes) if node.type == "graphIn"):
        targets = scopes.successors[position]
        # Any scope may seed a loop, so a seed decides only when nothing else is fed.
        targets = [target for target in targets if nodes[target].type != "iterIn"] or targets
        if loop := deepest(position, [scopes.of_node.get(target) for target in targets]):
            scopes.of_node[position] = loop
    # Composites' graphOuts first, as they may feed those of the graph around them.
    outs = [position for position, node in enumerate(nodes) if node.type == "graphOut"]
    for position in sorted(outs, key=lambda position: -len(nodes[position].level)):
        loop = deepest(position, [loop_feeding(source) for source in scopes.predecessors[position]])
        composite = nodes[position].level
        # A composite's output waits for its own loops, but not for a loop around the composite.
        if loop and nodes[loop.iter_in].level[: len(composite)] == composite:
            scopes.of_node[position] = loop
            loop.latches.append(position)


def _side_branches(loop: Scope, scopes: Scopes) -> set[int]:
    body = loop.members - {loop.iter_out, *loop.latches}
    reached = reach(body, scopes.successors, lambda n: n in body or n not in scopes.of_node)
    return {node for node in reached if node not in scopes.of_node}
