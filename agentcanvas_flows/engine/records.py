"""What goes into a run, and what it tells its caller and its observers."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import describe
from ..graph.plan import Plan, PlanNode
from ..llm.call_record import LogEntry, MadeCall
from ..nodes.containers import StateContainer
from ..nodes.declarations import ActionSpec

logger = logging.getLogger(__name__)
Listener = Callable[..., None]
# Hears each result of one node.
Tap = Callable[[dict[str, Any]], None]
# The code of a warning about an error that a node reported, and went on from.
NODE_ERROR = "NODE_ERROR"
# The code of a failure that is the agent's result: the env rejected its action or answer.
REJECTED = "REJECTED"


def _strict_from_environment() -> bool:
    return os.environ.get("AGENTCANVAS_STRICT_ERRORS") == "1"


@dataclass(frozen=True)
class RunSettings:
    # Of a loop that has no budget of its own, and the user's, which wins over that too.
    step_budget: int | None = None
    requested_budget: int | None = None
    step_delay_s: float = 0.0
    episode_seed: int = 0
    episode_dir: Path | None = None
    check_values: bool = False
    # Keep the env's observations and actions. The rollout sees to that, and not the engine.
    record: bool = False
    # A node's logged error and a hook's failure are warnings, and not failures.
    allow_node_errors: bool = False
    # For the rest of a run that began when a step after the end, or a replaced metric, only warned.
    earlier_rules: bool = False
    # An evaluation's episode: an absent model, or no metric, is a failure.
    scored: bool = False
    # The metrics that the env declares to be rates.
    rates: tuple[str, ...] = ()
    # The env's default for a Chunk, and its ActionSpec if an action is an array.
    actions_per_query: int | None = None
    continuous_actions: ActionSpec | None = None
    # Somebody is at the controls: keep checkpoints, and let the event loop run between firings.
    interactive: bool = False
    stop_at_first_error: bool = field(default_factory=_strict_from_environment)
    # Budgets limit loops; only a cycle without pivots needs a guard.
    max_cycle_firings: int = 250_000


@dataclass(frozen=True)
class Failure:
    node_id: str
    node_type: str
    step: int
    error: str
    code: str = "NODE_EXEC_FAIL"
    traceback: str = ""
    # Where the node was authored: the composites around it, then its own id.
    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        # A stall is booked to a pivot, which is seldom its cause; its text names the cause.
        if not self.node_id or self.code == "STALL":
            return self.error
        return f"Node '{self.node_id}' ({self.node_type}) failed at step {self.step}: {self.error}"


@dataclass(frozen=True)
class EngineWarning:
    """Something that the run went on from."""

    code: str
    text: str
    node: PlanNode | None = None
    # Whether the episode's result may be other than the graph's author meant.
    puts_in_doubt: bool = True

    def __str__(self) -> str:
        if self.node is None:
            return self.text
        went_on = " reported an error and went on" if self.code == NODE_ERROR else ""
        return f"Node '{self.node.id}' ({self.node.type}){went_on}: {self.text}"


@dataclass(slots=True)
class Firing:
    """One finished firing. Its values are the live objects, not copies."""

    node: PlanNode
    step: int
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    inner_log: list[LogEntry]
    duration_s: float
    error: str | None = None
    parent_node_id: str | None = None
    dynamic_index: int | None = None


@dataclass
class Outcome:
    # done, error, or stopped for a run that somebody stopped.
    status: str
    outputs: dict[str, Any]
    steps: int
    firings: dict[str, int]
    failures: list[Failure]
    metrics: dict[str, float]
    elapsed_s: float
    # The ids of the nodes that gave the metrics.
    scored_by: list[str]
    # By node: the keys that it read through an env's panel, and the types that it fired.
    panel_reads: dict[PlanNode, set[str]]
    fired_types: dict[PlanNode, set[str]]
    # The entries of `obs` that function agents read.
    obs_read: list[str]
    # The limit on a Chunk or, without one, the longest. None if no node gave one.
    actions_per_query: int | None = None

    @property
    def failed(self) -> list[str]:
        return list(dict.fromkeys(f.node_id for f in self.failures if f.node_id))

    @property
    def rejected(self) -> bool:
        """Whether the first failure was a rejection. A later one may be the effect of a crash."""
        return bool(self.failures) and self.failures[0].code == REJECTED

    @property
    def errors(self) -> list[str]:
        """Each node's first failure, since a node in a loop may fail hundreds of times."""
        first: dict[tuple[str, str], Failure] = {}
        for failure in self.failures:
            first.setdefault((failure.node_id, failure.code), failure)
        return [str(failure) for failure in first.values()]


@dataclass(frozen=True)
class Peephole:
    """A view into a run that costs it nothing between two looks. Any thread may look."""

    plan: Plan
    step: Callable[[], int]
    # When each node last began to fire, on a clock that ticks once a firing.
    fired_at: list[int]
    # The state containers that live in this process, by id, each with its owner.
    containers: Callable[[], dict[str, tuple[str, StateContainer]]]
    # What is added here is called with each result of its node, and must not raise.
    taps: dict[PlanNode, list[Tap]]


class Observer:
    """Override the events of interest. An observer that raises does not affect the run."""

    def attach(self, peephole: Peephole) -> None:
        """Take a view into the run, once, before it starts."""

    def graph_start(self, plan: Plan) -> None: ...

    def node_start(self, node: PlanNode, step: int) -> None: ...

    def node_finish(self, firing: Firing) -> None: ...

    def node_error(self, firing: Firing) -> None: ...

    def inner_log(self, entries: list[LogEntry]) -> None:
        """Hear what a firing logged, which is cheaper than hearing every node_finish."""

    def shown(self, node: PlanNode, entries: list[LogEntry]) -> None:
        """Hear what a firing gave to `ctx.log`."""

    def model_call(self, node: PlanNode, step: int, call: MadeCall) -> None:
        """Hear that a call of a model has ended, in the thread that made it."""

    def failure(self, failure: Failure) -> None:
        """Hear any failure of the run: a node's, a stall, or a metric that is not a number."""

    def warning(self, warning: EngineWarning) -> None: ...

    def step_end(
        self, step: int, outputs: dict[str, Any], containers: dict[str, StateContainer]
    ) -> None:
        """Hear that a root iteration has closed."""

    def view(self, node_id: str, step: int, render: Callable[[], dict[str, Any]]) -> None:
        """Hear that a viewer fired. Nothing is encoded until any thread calls `render`."""

    def graph_complete(self, outcome: Outcome) -> None: ...

    def graph_error(self, outcome: Outcome) -> None: ...


class Audience:
    """Passes events to observers, whose faults must not reach the run."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._listeners: dict[str, list[Listener]] = {}
        self._reported: set[Listener] = set()

    def listeners(self, event: str) -> list[Listener]:
        """Return the methods that override this event, so that an unheard event costs nothing."""
        if event not in self._listeners:
            inherited = getattr(Observer, event)
            methods = (getattr(observer, event, None) for observer in self._observers)
            self._listeners[event] = [
                m for m in methods if m and getattr(m, "__func__", None) is not inherited
            ]
        return self._listeners[event]

    def doubt(self, node: PlanNode | None, text: str, code: str) -> None:
        self.tell("warning", EngineWarning(code, text, node))

    def remark(self, node: PlanNode, text: str, code: str) -> None:
        self.tell("warning", EngineWarning(code, text, node, puts_in_doubt=False))

    def tell(self, event: str, *details: Any) -> None:
        for listener in self._listeners.get(event) or self.listeners(event):
            try:
                listener(*details)
            except Exception as error:  # noqa: BLE001 - reported once; the run goes on
                if listener not in self._reported:
                    self._reported.add(listener)
                    logger.warning("An observer of %s failed: %s", event, describe(error))
