"""Standing between a graph and its env: its end is final, and no value is shared with it."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

from ..graph.plan import Loop, Plan, PlanNode
from ..graph.scopes import reach
from ..nodes.verbs import ENDINGS, is_step, verb_of
from .metrics import as_table
from .records import Audience, Tap

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


class Ending(NamedTuple):
    """A step's word that the episode is over."""

    node: PlanNode
    ports: list[str]
    result: dict[str, Any]
    # Whether the loops that step the env end with their present iteration.
    stops_loops: bool


class EnvWatch:
    """Follows an env's steps, resets and scores. Nodes that it does not tap cost nothing."""

    def __init__(
        self, plan: Plan, counts: list[int], audience: Audience, end_is_final: bool
    ) -> None:
        self._plan, self._counts, self._audience = plan, counts, audience
        self._end_is_final = end_is_final
        # By env, for those whose episode is over.
        self.ended: dict[str, Ending] = {}
        # The env of each step node.
        self.steps: dict[PlanNode, str] = {}
        # The latest values of each evaluate node, with its env.
        self.scores: dict[PlanNode, tuple[str, dict[str, Any]]] = {}
        self._resets: dict[str, set[int]] = {}
        # How often each node had fired when the loop's present iteration began.
        self._before: dict[Loop, list[int]] = {}
        self._told: set[tuple[int, str]] = set()

    def taps_for(
        self, node: PlanNode, env: str, is_child: bool = False
    ) -> list[tuple[PlanNode, Tap]]:
        """Return whose results to hear, and with what, for a node of the env."""
        if not is_step(node.type, node.ports.inputs, node.ports.outputs):
            if verb_of(node.type) == "reset":
                self._resets.setdefault(env, set()).add(node.index)
            hear = {"reset": self._reset, "evaluate": self._scored}.get(verb_of(node.type))
            return [(node, partial(hear, node, env))] if hear else []
        self.steps[node] = env
        around = [loop for loop in self._plan.loops if node.index in loop.settles]
        # A fire list, or a cycle without pivots, steps several times on purpose.
        if is_child or node.on_cycle or not around:
            return [(node, partial(self._stepped, node, env, None))]
        loop = min(around, key=lambda loop: len(loop.settles))
        return [
            (loop.iter_in, partial(self._began, loop)),
            (node, partial(self._stepped, node, env, loop)),
        ]

    def answer_for_env(self, node: PlanNode) -> dict[str, Any] | None:
        """Return the result of a step that comes after the end, or None if the node may fire."""
        env = self.steps.get(node, "")
        if env not in self.ended or not self._end_is_final:
            return None
        ending = self.ended[env] = self.ended[env]._replace(stops_loops=True)
        said = f"'{ending.node.id}' had given '{ending.ports[0]}'"
        self._remark(node, f"Its step after the episode had ended was left out: {said}.")
        # Without a result, nothing more goes round a cycle that has no pivots.
        ports = () if node.on_cycle else node.ports.outputs
        return {port: 0.0 if port == "reward" else ending.result.get(port) for port in ports}

    def stops(self, loop: Loop) -> bool:
        """Return whether a loop that would go on must end, because the env that it steps has."""
        for env, ending in self.ended.items():
            steps_it = ending.stops_loops and ending.node.index in loop.settles
            # A loop that resets the env plays it several times on purpose.
            if steps_it and loop.settles.isdisjoint(self._resets.get(env, ())):
                said = f"It gave '{ending.ports[0]}', which is not wired to {loop.iter_out.id}.stop"
                self._remark(ending.node, f"{said}. The loop was ended, since the episode had.")
                return True
        return False

    def _began(self, loop: Loop, result: dict[str, Any]) -> None:
        self._before[loop] = self._counts.copy()

    def _reset(self, node: PlanNode, env: str, result: dict[str, Any]) -> None:
        if self.ended.pop(env, None):
            self._remark(node, "It began the episode again, so the score is not a first attempt's.")

    def _scored(self, node: PlanNode, env: str, result: dict[str, Any]) -> None:
        if result:
            self.scores[node] = env, detached(result | (as_table(result.get("metrics")) or {}))

    def _stepped(self, node: PlanNode, env: str, loop: Loop | None, result: dict[str, Any]) -> None:
        if env in self.ended:
            if not self._end_is_final:
                fault = "It stepped the env after the episode had ended."
                self._doubt(node, "STEPPED_AFTER_END", lambda: fault)
            return
        if loop in self._before and self._counts[node.index] - self._before[loop][node.index] > 1:
            self._doubt(node, "STEPPED_TWICE", partial(self._twice, node, self._before[loop]))
        if ports := [port for port in ENDINGS if port in result and is_true(result[port])]:
            # A graph that reads the ending may go on without stepping, as to give an answer.
            is_read = any(out in ports and into != "stop" for out, _, into, *_ in node.routes)
            self.ended[env] = Ending(node, ports, dict(result), self._end_is_final and not is_read)

    def _remark(self, node: PlanNode, text: str) -> None:
        if (node.index, "STEPPED_AFTER_END") not in self._told:
            self._told.add((node.index, "STEPPED_AFTER_END"))
            self._audience.remark(node, text, "STEPPED_AFTER_END")

    def _doubt(self, node: PlanNode, code: str, word: Callable[[], str]) -> None:
        if (node.index, code) not in self._told:
            self._told.add((node.index, code))
            self._audience.doubt(node, word(), code)

    def _twice(self, step: PlanNode, before: list[int]) -> str:
        plan = self._plan

        def repeats(index: int) -> bool:
            return self._counts[index] - before[index] > 1

        repeating = filter(repeats, sorted(reach([step.index], plan.predecessors, repeats)))
        first = [i for i in repeating if not any(map(repeats, plan.predecessors[i]))]
        causes = "; ".join(self._why_twice(plan.nodes[index]) for index in first)
        return f"It fired twice in one iteration, so the agent acted twice. {causes}."

    def _why_twice(self, node: PlanNode) -> str:
        wired = [
            port
            for index in dict.fromkeys(self._plan.predecessors[node.index])
            for _, target, port, *_ in self._plan.nodes[index].routes
            if target is node
        ]
        if node.required:
            ports = ", ".join(f"'{port}'" for port in sorted(node.required))
            return f"Node '{node.id}' got its input {ports} twice. Leave one wire to each"
        ports = ", ".join(f"'{port}'" for port in dict.fromkeys(wired))
        return (
            f"Node '{node.id}' fires whenever one of its optional inputs {ports} arrives, and "
            "they arrived apart. Make the last to arrive required"
        )


def is_true(value: Any) -> bool:
    """Return whether a flag is set. Some envs send theirs as text."""
    if isinstance(value, str):
        return value.strip().lower() in ("true", "1")
    try:
        return bool(value)
    except (ValueError, TypeError, RuntimeError):
        return False


def detached(value: Any, with_objects: bool = False) -> Any:
    """Return a copy that shares no data with the value.

    An object of a user's own class may be a handle on a simulator, so it is copied only
    `with_objects`, and only if it can be.
    """
    kind = type(value)
    if kind is dict:
        copied = value.copy()
        for key, item in value.items():
            if type(item) not in _IMMUTABLE:
                copied[key] = detached(item, with_objects)
        return copied
    if kind.__name__ == "ndarray" and not value.dtype.hasobject:
        return value.copy("K")
    if kind is list or kind is tuple:
        return kind([v if type(v) in _IMMUTABLE else detached(v, with_objects) for v in value])
    if kind in _IMMUTABLE or isinstance(value, Number):
        return value
    # Not deepcopy, which refuses a tensor that has a gradient.
    if kind.__module__ == "torch" and hasattr(value, "clone"):
        return value.clone()
    is_data = isinstance(value, Mapping | list | tuple | set | deque | bytearray)
    if (
        with_objects
        or is_data
        or hasattr(kind, "__array__")
        or hasattr(kind, "__array_interface__")
    ):
        try:
            return copy.deepcopy(value)
        except Exception:  # noqa: BLE001 - it holds a lock, a socket or native memory
            if isinstance(value, Mapping):
                return detached(dict(value), with_objects)
    return value
