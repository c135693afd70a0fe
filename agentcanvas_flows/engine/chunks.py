"""Playing a node's Chunk, one action at each of its turns, as if it kept a queue of its own."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache
from numbers import Number
from pathlib import PurePath
from types import CodeType
from typing import Any, NamedTuple

from ..errors import AgentCanvasError
from ..graph.plan import Loop, Plan, PlanNode
from ..nodes.actions import ACTIONS_PER_QUERY, Chunk, actions_per_query_in
from ..nodes.signatures import CONTEXT

# By these a function may write to what outlives it, such as a list that it is given at every turn.
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")
_CHANGING_METHODS = ("append", "appendleft", "extend", "insert", "pop", "setdefault", "update")


class _Turn(NamedTuple):
    """Where a node stands in its chunk."""

    # One of the node's results for each action.
    results: list[dict[str, Any]]
    played: int


class Chunks:
    """The chunks of one episode. A graph that gives none pays only for looking at `pending`."""

    def __init__(
        self, plan: Plan, default: int | None, can_rest: Callable[[PlanNode], bool]
    ) -> None:
        self._plan, self._default, self._can_rest = plan, default, can_rest
        # By node, while it has actions left.
        self.pending: dict[PlanNode, _Turn] = {}
        # By node: its limit or, without one, the length of its longest chunk.
        self.in_force: dict[PlanNode, int] = {}
        # The nodes that work only for a node's next query, each with that node.
        self._resting: dict[PlanNode, PlanNode] = {}

    def begin(self, node: PlanNode, result: dict[str, Any]) -> dict[str, Any]:
        """Return a result with the first action for its Chunk, and keep those that follow."""
        chunks = {port: value.actions for port, value in result.items() if type(value) is Chunk}
        length, *others = {len(actions) for actions in chunks.values()}
        if others:
            raise AgentCanvasError(f"its Chunks {', '.join(chunks)} differ in length.")
        limit = actions_per_query_in(node.config) or self._default
        self.in_force[node] = limit or max(length, self.in_force.get(node, 0))
        count = min(length, limit or length)
        loop = self._loop_of(node)
        if count > 1 and loop is None and not node.on_cycle:
            raise AgentCanvasError(
                "it gave a Chunk outside any loop, where only one action could be played. Put "
                "the node in the loop that steps the env."
            )
        results = [result | {port: each[n] for port, each in chunks.items()} for n in range(count)]
        # A node that stops its loop means to stop after its actions.
        for output, target, port, *_ in node.routes:
            if (target.type, port) == ("iterOut", "stop") and output in result.keys() - chunks:
                for early in results[:-1]:
                    early[output] = False
        if count > 1:
            self.pending[node] = _Turn(results, 1)
            self._resting = {n: by for n, by in self._resting.items() if by is not node}
            self._resting |= dict.fromkeys(self._suppliers(node, loop) if loop else (), node)
        return results[0]

    def next_result(self, node: PlanNode) -> dict[str, Any] | None:
        """Return the node's result with its next action, or None if it must be asked."""
        if node not in self.pending:
            return None
        results, played = self.pending.pop(node)
        if played + 1 < len(results):
            self.pending[node] = _Turn(results, played + 1)
        return results[played]

    def stand_in(self, node: PlanNode) -> dict[str, Any] | None:
        """Return empty outputs, which keep the loop turning, if nobody would look at the node's."""
        if self._resting.get(node) not in self.pending:
            return None
        return {output: None for output, *_ in node.routes}

    def drop(self, result: dict[str, Any]) -> None:
        """Forget the actions that were meant for the world before an env's reset."""
        self.pending.clear()

    def unused_limits(self, counts: list[int]) -> list[PlanNode]:
        """Return the nodes that have the setting and fired, but gave no Chunk."""
        limited = (n for n in self._plan.nodes if n.config.get(ACTIONS_PER_QUERY) is not None)
        return [node for node in limited if counts[node.index] and node not in self.in_force]

    def _loop_of(self, node: PlanNode) -> Loop | None:
        around = (loop for loop in self._plan.loops if node.index in loop.settles)
        return min(around, key=lambda loop: len(loop.settles), default=None)

    def _suppliers(self, policy: PlanNode, loop: Loop) -> set[PlanNode]:
        """Return the nodes whose outputs reach nothing but the policy's next turn."""
        later = [policy]
        for node in later:
            if node is not loop.iter_out:
                later += {target for _, target, *_ in node.routes} - set(later)
        found = {
            node
            for node in map(self._plan.nodes.__getitem__, loop.settles)
            if node not in self.in_force and self._loop_of(node) is loop and self._can_rest(node)
        }

        def is_only_for_policy(node: PlanNode, target: PlanNode, port: str) -> bool:
            if target is not loop.iter_out:
                return target is policy or (
                    target in found and (target in later) == (node in later)
                )
            # What is made before the policy's turn, and carried, is for the turn after the next.
            if node not in later or port == "stop":
                return False
            if any(output in (f"final_{port}", "default") for output, *_ in target.routes):
                return False
            return all(
                reader is policy or (reader in found and reader not in later)
                for output, reader, *_ in loop.iter_in.routes
                if output in (f"iterout_{port}", "default")
            )

        while needed := {
            node
            for node in found
            if not all(is_only_for_policy(node, to, port) for _, to, port, *_ in node.routes)
        }:
            found -= needed
        return found


@lru_cache(maxsize=256)
def is_stateless(function: Callable[..., Any]) -> bool:
    """Return whether a function shows no way to remember, nor does the user's code that it calls.

    A doubt counts as memory, since a needless firing costs only time.
    """
    return CONTEXT not in inspect.signature(function).parameters and _is_fixed(function, set())


def _is_fixed(value: Any, seen: set[Any]) -> bool:
    """Return whether using the value can leave nothing behind in it."""
    if isinstance(value, tuple | frozenset):
        return all(_is_fixed(each, seen) for each in value)
    if isinstance(value, Number | str | bytes | range | slice | Enum | PurePath | None):
        return True
    if inspect.ismodule(value):
        return _is_library(value.__name__)
    # A method belongs to an object, as in `push = FRAMES.append`.
    if not callable(value) or not _is_fixed(getattr(value, "__self__", None), seen):
        return False
    is_code = inspect.isclass(value) or inspect.isroutine(value)
    if is_code and _is_library(value.__module__) and not hasattr(value, "__wrapped__"):
        return True
    if not inspect.isfunction(value):
        return False
    if value in seen:
        return True
    seen.add(value)
    try:
        held = [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # A variable of its closure has no value yet.
        return False
    held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    held += vars(value).values()
    for step in _instructions(value.__code__):
        name = step.argval
        if step.opname in _STORES or (step.opname in _LOOKUPS and name in _CHANGING_METHODS):
            return False
        # A library's generator is memory too: fewer draws would change all the later ones.
        if step.opname != "LOAD_CONST" and str(name).startswith("rand"):
            return False
        if step.opname == "IMPORT_NAME" and not _is_library(name):
            return False
        if step.opname == "LOAD_GLOBAL":
            held.append(value.__globals__.get(name))
    return all(_is_fixed(each, seen) for each in held)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield those of the code, and of the functions and comprehensions inside it."""
    for step in dis.get_instructions(code):
        # A function sets its own cells in this way too, for a comprehension to read.
        if step.opname != "STORE_DEREF" or step.argval in code.co_freevars:
            yield step
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)


def _is_library(name: str | None) -> bool:
    """Return whether a module is Python's or an installed one. A user's may hold anything."""
    top = (name or "").partition(".")[0]
    file = getattr(sys.modules.get(name or ""), "__file__", None) or ""
    return top in sys.stdlib_module_names or "site-packages" in PurePath(file).parts
