"""One firing: a node's hooks, its `forward`, its children, and whether it failed."""

from __future__ import annotations

import asyncio
import copy
import os
import traceback
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from ..errors import ActionRejectedError, AgentCanvasError, StopExecution, describe, suggest
from ..graph.plan import Plan, PlanNode
from ..graph.ports import declared_ports
from ..graph.wire_types import value_fault
from ..llm.call_record import DOUBT, NOTICE, Booked, CallRecord, LogEntry, MadeCall
from ..llm.tools import Tool
from ..nodes.actions import ACTIONS_PER_QUERY, Chunk
from ..nodes.builtin.observations import Senses, Source
from ..nodes.builtin.python_nodes import PythonNode
from ..nodes.containers import StateContainer
from ..nodes.context import NodeContext, fresh_copy
from ..nodes.declarations import FireList, FireSpec
from ..nodes.forks import end_child, ending_children
from ..nodes.function_node import FunctionNode
from ..nodes.importing import place_in_workspace
from ..nodes.loaded import SERVER_URLS, get_env_panel, settled
from ..nodes.logged import LoggedError
from ..nodes.node_tools import is_same_function, node_tool, unlisted_node_tool
from ..nodes.verbs import ENV_VERBS, TRIGGER, verb_of
from . import action_sanity
from .absent_outputs import misspelling
from .chunks import Chunks, is_stateless
from .env_watch import EnvWatch, detached
from .hooks import hooks_for, run_hooks
from .metrics import TABLE, Claim, as_table
from .records import (
    NODE_ERROR,
    REJECTED,
    Audience,
    EngineWarning,
    Failure,
    Firing,
    RunSettings,
    Tap,
)
from .toolbox import Toolbox

_STRUCTURAL_TYPES = ("iterIn", "iterOut", "graphIn", "graphOut")
_MAX_FIRE_LIST_DEPTH = 16
_AGGREGATORS = ("passthrough_last", "passthrough_index", "merge_all", "rename")
# The keys of `_self_log` that become warnings, with their codes.
_WARNING_KEYS = {"error": NODE_ERROR, "exception": NODE_ERROR, "fallback": "FALLBACK"}
_WARNING_KEYS[DOUBT] = "MODEL"
_ALLOWING = "(To score such episodes all the same, use --allow-node-errors.)"


class FirstError(Exception):
    """Skips to the final side, when the settings ask to stop at the first error."""


class Firer:
    """Fires the nodes of one run, and holds what they share. Nodes see it as `ctx._executor`."""

    get_server_url = staticmethod(SERVER_URLS.get)
    get_env_panel = staticmethod(get_env_panel)

    def __init__(
        self, plan: Plan, toolbox: Toolbox, settings: RunSettings, audience: Audience
    ) -> None:
        self.step = 0
        self.counts = [0] * len(plan.nodes)
        self.child_counts: dict[str, int] = {}
        # When each node last fired, on a clock that ticks once a firing.
        self.fired_at = [0] * len(plan.nodes)
        self.clock = 0
        self.failures: list[Failure] = []
        # The last result with both `done` and `metrics`: of the env, and of each other node.
        self.verdicts: dict[str | int, Claim] = {}
        self.panel_reads: dict[PlanNode, set[str]] = {}
        self.fired_types: dict[PlanNode, set[str]] = {}
        # Of each function agent that has fired, by its id.
        self.senses: dict[str, Senses] = {}
        self.containers = {
            spec.id: StateContainer(spec, toolbox.catalog.state_types()) for spec in plan.containers
        }
        self.bindings: dict[PlanNode, tuple[Any, dict[str, Any], NodeContext]] = {}
        self.call_record = CallRecord(settings.scored, settings.episode_seed)
        self.call_record.announce = self._announce
        self.call_record.node_tool = self._node_tool
        # The node of the graph that is firing, and its log. A model's tools fire as its children.
        self._firing: tuple[PlanNode, list[LogEntry]]
        self._tools_fired = 0
        self.call_record.keep_call = self._keep_call
        # The children of fire lists that are firing, the innermost last.
        self._children: list[PlanNode] = []
        self.watched = bool(audience.listeners("view"))
        self.taps: dict[PlanNode, list[Tap]] = {}
        # Of the nodes in `taps`.
        self.last_inputs: dict[PlanNode, dict[str, Any]] = {}
        # The model calls that only mark the agent's answer.
        self.judges: set[PlanNode] = set()
        self._plan, self._toolbox, self._settings = plan, toolbox, settings
        self._audience = audience
        self._announces = bool(audience.listeners("node_start"))
        self._reports = bool(audience.listeners("node_finish") or audience.listeners("node_error"))
        self._hooked = bool(plan.hooks) or any(node.hooks for node in plan.nodes)
        self._checks_values = settings.check_values
        self._pid = os.getpid()
        self.env_watch = EnvWatch(plan, self.counts, audience, not settings.earlier_rules)
        self.chunks = Chunks(plan, settings.actions_per_query, self._can_rest)
        self._pending = self.chunks.pending
        # Whether a node has ever left out an output that is wired.
        self.has_left_out: Callable[[PlanNode], bool] = lambda node: False
        # The action port of each step that takes arrays, and copies of what they were given.
        self._action_ports: dict[PlanNode, str] = {}
        self._actions: list[Any] = []
        # The nodes of envs in this process, and whether to copy even objects for each.
        self._detaching: dict[PlanNode, bool] = {}
        if any(nodeset.panel for nodeset in toolbox.nodesets.values()):
            for node in plan.nodes:
                self._watch(node)

    def _announce(self, entries: list[LogEntry]) -> None:
        # A forked worker may call a model, but the record is its parent's to write.
        if os.getpid() == self._pid:
            self._audience.tell("inner_log", entries)

    def _keep_call(self, call: MadeCall) -> None:
        if os.getpid() == self._pid and self.fired_at:
            latest = self._plan.nodes[self.fired_at.index(max(self.fired_at))]
            self._audience.tell("model_call", [latest, *self._children][-1], self.step, call)

    def env_of(self, node: PlanNode) -> str | None:
        owner = self._toolbox.owners.get(node.type)
        return owner.name if owner is not None and owner.panel else None

    def _watch(self, node: PlanNode, is_child: bool = False) -> None:
        if (env := self.env_of(node)) is None:
            return
        for tapped, tap in self.env_watch.taps_for(node, env, is_child):
            self.taps.setdefault(tapped, []).append(tap)
        if verb_of(node.type) == "reset":
            self.taps.setdefault(node, []).append(self.chunks.drop)
        if self._settings.continuous_actions and node in self.env_watch.steps:
            self._action_ports[node] = next(port for port in node.ports.inputs if port != TRIGGER)
        # What crosses to a host is a copy already.
        if (owner := self._toolbox.owners[node.type]).nodeset is not None:
            self._detaching[node] = owner.is_native_env and verb_of(node.type) in ENV_VERBS

    def _can_rest(self, node: PlanNode) -> bool:
        """Return whether leaving out a firing of the node can change nothing but its outputs."""
        # A recording, or a person at the controls, looks at every step.
        if self._settings.record or self._settings.interactive:
            return False
        if node.special or node.when_read or node.grants or self.has_left_out(node):
            return False
        if self._hooked and hooks_for(node, self._plan.hooks):
            return False
        if self.env_of(node) is not None:
            verb, takes = verb_of(node.type), node.ports.inputs.keys() - {TRIGGER}
            only_looks = verb == "observe" or (
                bool(node.routes) and not (verb in ENV_VERBS or takes)
            )
            return only_looks and not self._only_gives_path(node)
        if node not in self.bindings:
            return False
        tool, _, ctx = self.bindings[node]
        tool = tool.function_of(node.id) if isinstance(tool, PythonNode) else tool
        if isinstance(tool, FunctionNode):
            return bool(node.routes) and is_stateless(type(tool).function)
        # Any other node of a user's may remember what it saw, as a stack of frames does.
        is_builtin = type(tool).__module__.startswith(PythonNode.__module__.rpartition(".")[0])
        return is_builtin and not ctx._memory()

    def _only_gives_path(self, node: PlanNode) -> bool:
        """Return whether the node gives a pose, for the episode's path, and no picture."""
        types = set(node.ports.outputs.values())
        return "POSE" in types and types.isdisjoint(("IMAGE", "DEPTH", "LIST[IMAGE]"))

    def remark_on_actions(self) -> None:
        """Tell of suspect actions, and of an `actions_per_query` that did nothing."""
        spec = self._settings.continuous_actions
        if spec and (text := action_sanity.suspicion(self._actions, spec)):
            self._audience.tell("warning", EngineWarning("LOG", text, puts_in_doubt=False))
        for node in () if self.failures else self.chunks.unused_limits(self.counts):
            tool = self._toolbox.tools[node.type]
            resolve = getattr(tool, "_resolve_ui", None)
            ui = resolve(node.config) if resolve else getattr(tool, "ui_config", None)
            if all(field.name != ACTIONS_PER_QUERY for field in getattr(ui, "config_fields", ())):
                text = f"Its {ACTIONS_PER_QUERY} did nothing, since it gave no Chunk."
                self._audience.remark(node, text, "LOG")

    async def fire(
        self, node: PlanNode, inputs: dict[str, Any], spawner: PlanNode | None = None
    ) -> dict[str, Any] | None:
        """Return the node's result: {"error": message} if it failed, None if it was blocked."""
        if self._pending and (stand_in := self.chunks.stand_in(node)) is not None:
            return stand_in
        hooks = hooks_for(node, self._plan.hooks) if self._hooked else None
        if hooks:
            blocked, changes = await run_hooks(
                hooks,
                self.report_error,
                "PreNodeExecute",
                node.type,
                node_id=node.id,
                inputs=inputs,
            )
            if blocked:
                return None
            inputs = {**inputs, **(changes or {})}
        if spawner is None:
            self.counts[node.index] += 1
            self.fired_at[node.index] = self.clock = self.clock + 1
        else:
            self.child_counts[node.id] = self.child_counts.get(node.id, 0) + 1
        if self._announces:
            self._audience.tell("node_start", node, self.step)

        tool, config, ctx = self.bindings.get(node) or self._bind(node)
        ctx.step = self.step
        instance = fresh_copy(tool, node.id, config)
        if spawner is None and not (node.when_read or node.when_called):
            self._firing, self._tools_fired = (node, instance._log_buffer), 0
        started = perf_counter() if self._reports else 0.0
        raised: BaseException | None = None
        with_objects = self._detaching.get(node)
        try:
            if self._checks_values:
                _check_values(node.ports.inputs, inputs, "input", node in self.env_watch.steps)
            result: Any = self.env_watch.answer_for_env(node) if self.env_watch.ended else None
            if result is None and self._pending:
                result = self.chunks.next_result(node)
            if result is None:
                if node in self._action_ports and len(self._actions) < action_sanity.MOST:
                    self._actions.append(detached(inputs.get(self._action_ports[node])))
                given = inputs if with_objects is None else detached(inputs, with_objects)
                result = await instance.forward(given, ctx)
            if os.getpid() != self._pid:
                end_child()
            if type(result) is not dict:
                result = await self._unfold(node, instance, result)
            if with_objects is not None:
                result = detached(result, with_objects)
            for value in result.values():
                # A fire list's child, or a called node, hands its Chunk to the node that fired it.
                if type(value) is Chunk and spawner is None and not node.when_called:
                    result = self.chunks.begin(node, result)
                    break
            if self._checks_values:
                _check_values(node.ports.outputs, result, "output")
                if fault := misspelling(node, result):
                    raise AgentCanvasError(f"it {fault}")
        except BaseException as error:
            if os.getpid() != self._pid:
                end_child(error)
            if not isinstance(error, Exception | SystemExit | asyncio.CancelledError):
                raise
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            raised, result = error, {}

        if node in self.taps:
            self.last_inputs[node] = inputs
            for tap in self.taps[node]:
                tap(result)
        if raised is None and not hooks and not self.call_record.touched and "error" not in result:
            if self._reports or instance._log_buffer:
                log, took_s = instance._log_buffer, perf_counter() - started
                self._report(Firing(node, self.step, inputs, result, log, took_s), spawner)
            if "metrics" in result:
                self._note_verdict(node, result)
            return result
        log, took_s = instance._log_buffer, perf_counter() - started
        firing = Firing(node, self.step, inputs, result, log, took_s)
        return await self._conclude(firing, raised, spawner)

    async def _conclude(
        self, firing: Firing, raised: BaseException | None, spawner: PlanNode | None
    ) -> dict[str, Any]:
        """End an uncommon firing: one with hooks, model calls, a failure or an early stop."""
        node, result = firing.node, firing.outputs
        # A read comes in the middle of the agent's firing, which is then booked the calls of both.
        error = None if node.when_read else self._book_calls(node, firing.inner_log)
        if error is not None and node in self.judges:
            # A judge's failure is not the agent's. It gave no mark, and the answer is kept.
            self._audience.remark(node, f"It gave no mark, since {error}", "MODEL")
            error, raised, result = None, None, {"response": "", "responses": []}
        stopping, model_failed = isinstance(raised, StopExecution), error is not None
        if raised is not None and not stopping:
            said = describe(raised)
            error = said if error is None or error in said else f"{error} (then {said})"
        if self._hooked:
            _, replaced = await run_hooks(
                hooks_for(node, self._plan.hooks),
                self.report_error,
                "PostNodeExecute",
                node.type,
                node_id=node.id,
                outputs=result if error is None else {"error": error},
                error=error,
            )
            result = result if replaced is None else replaced
        is_final = _is_rejection(raised) and not self._settings.earlier_rules
        code = REJECTED if is_final and not model_failed else "NODE_EXEC_FAIL"
        if error is None and "error" in result and "error" not in node.ports.outputs:
            error, code = str(result["error"]), "NODE_RESULT_ERROR"
        # Only people are told the place: hooks and `error` edges get the message as it was.
        place = _place_of(raised)
        firing.outputs, firing.error = result, error and error + place
        self._report(firing, spawner)
        if error is not None and (node.when_read or node.when_called):
            raise AgentCanvasError(f"node '{node.id}' failed: {error}{place}") from raised
        if error is not None and spawner is not None:
            raise AgentCanvasError(
                f"its child '{node.id}' ({node.type}) failed: {error}{place}"
            ) from raised
        if error is not None:
            self.record_failure(node, error + place, code, raised)
            if self._settings.stop_at_first_error and raised is not None:
                raise FirstError
            result = {"error": str(raised) if raised is not None and str(raised) else error}
        elif "metrics" in result:
            self._note_verdict(node, result)
        if isinstance(raised, StopExecution):
            raise raised
        return result

    def _note_verdict(self, node: PlanNode, result: dict[str, Any]) -> None:
        metrics = result["metrics"]
        # A node that passes `done` on with no metrics must not wipe those that the env gave.
        if result.get("done") and (table := as_table(metrics)):
            self.verdicts[self.env_of(node) or node.index] = Claim(node, TABLE, table)

    def _book_calls(self, node: PlanNode, log: list[LogEntry]) -> str | None:
        """Book model calls and panel reads to the node. Return why a call failed, if one did."""
        entries, failure = self.call_record.drain()
        log += entries
        if keys := self.call_record.panel_reads:
            # A fire list's child stands for the node of the graph that fired it.
            self.panel_reads.setdefault(self._plan.nodes[node.index], set()).update(keys)
            keys.clear()
        return failure

    def record_failure(
        self, node: PlanNode | None, error: str, code: str, raised: BaseException | None = None
    ) -> None:
        trace = "".join(traceback.format_exception(raised)) if raised else ""
        node_id, node_type, path = (node.id, node.type, node.path) if node else ("", "", ())
        self.failures.append(Failure(node_id, node_type, self.step, error, code, trace, path))
        self._audience.tell("failure", self.failures[-1])

    def report_error(self, node: PlanNode | None, text: str, code: str = NODE_ERROR) -> None:
        """Fail the episode for an error that a node or a hook went on from, unless allowed."""
        if self._settings.allow_node_errors:
            self._audience.doubt(node, text, code)
        elif not any((f.node_id, f.code) == (node.id if node else "", code) for f in self.failures):
            said = f"it reported an error: {text}" if node else text
            self.record_failure(node, f"{said} {_ALLOWING}", code)

    def report_logged(self, node: PlanNode | None, error: LoggedError) -> None:
        report = self._audience.doubt if error.of_library else self.report_error
        report(node, error.text, NODE_ERROR)

    def senses_of(self, agent_id: str) -> Senses:
        """Return the means by which a function agent fires the nodes that it reads or calls."""
        if agent_id in self.senses:
            return self.senses[agent_id]
        nodes = {node.id: node for node in self._plan.nodes}
        agent, warned = nodes[agent_id], set[str]()

        async def fire(node_id: str, inputs: dict[str, Any] | None = None) -> dict[str, Any]:
            given = {TRIGGER: self.step} if inputs is None else inputs
            try:
                return await self.fire(nodes[node_id], given) or {}
            finally:
                # What happens from here on, a hang too, is the agent's again.
                self.fired_at[agent.index] = self.clock = self.clock + 1
                self._audience.tell("node_start", agent, self.step)

        async def call(node_id: str, inputs: dict[str, Any]) -> dict[str, Any]:
            node = nodes[node_id]
            # The agent's own model calls and pictures must not be booked to the node.
            failure = self._book_calls(agent, self._firing[1])
            try:
                return await fire(node_id, inputs)
            finally:
                # No wire leaves the node, so to the audit the agent did all that the node did.
                fired = self.fired_types.setdefault(agent, set())
                fired.update((node.type,), self.fired_types.get(node, ()))
                if keys := self.panel_reads.get(node):
                    self.panel_reads.setdefault(agent, set()).update(keys)
                if failure:
                    self.call_record.fail(failure)

        def warn(text: str) -> None:
            # The entries of one node fail for one reason.
            if (reason := text.partition(": ")[2]) not in warned:
                warned.add(reason)
                self._audience.remark(agent, text, "OBS_UNAVAILABLE")

        sources = {
            key: Source(node.id, output)
            for node in self._plan.nodes
            for output, target, key, *_ in node.routes
            if node.when_read and target is agent
        }
        called = {n.id: n.ports for n in nodes.values() if n.when_called and not self.env_of(n)}
        self.senses[agent_id] = Senses(
            agent.ports.inputs, sources, fire, self.call_record.fail, warn, called, call
        )
        return self.senses[agent_id]

    def wired_inputs(self, node_id: str) -> set[str]:
        routes = (route for node in self._plan.nodes for route in node.routes)
        return {port for _, target, port, *_ in routes if target.id == node_id}

    def publish_view(self, node_id: str, render: Callable[[], dict[str, Any]]) -> None:
        self._audience.tell("view", node_id, self.step, render)

    def _report(self, firing: Firing, spawner: PlanNode | None) -> None:
        node, error = firing.node, firing.error
        if firing.inner_log:
            told = [entry for entry in firing.inner_log if "shown" not in entry]
            if len(told) < len(firing.inner_log):
                self._audience.tell("shown", node, [e for e in firing.inner_log if "shown" in e])
            self.call_record.announce([entry for entry in told if type(entry) is not Booked])
            for entry in told if error is None else ():
                if code := _warning_code(entry):
                    report = self.report_error if code == NODE_ERROR else self._audience.doubt
                    report(node, f"{entry['value']!s:.400}", code)
                elif entry["key"] == NOTICE:
                    self._audience.remark(node, str(entry["value"]), "MODEL")
        if spawner is not None:
            firing.parent_node_id = spawner.id
            firing.dynamic_index = int(node.id.rpartition("::dyn")[2])
        self._audience.tell("node_finish" if error is None else "node_error", firing)

    def _bind(self, node: PlanNode) -> tuple[Any, dict[str, Any], NodeContext]:
        owner = self._toolbox.owners.get(node.type)
        containers = dict(owner.containers) if owner and owner.containers else {}
        for seen_as, container_id in node.grants.items() if node.grants else ():
            containers[seen_as] = self._container(container_id)
        ctx = NodeContext(self, containers, self._settings.episode_seed, self._settings.episode_dir)
        # A copy for each run, so that a node which edits its config cannot reach the next episode.
        config = node.config.copy()
        for key, value in node.config.items():
            if type(value) is dict or type(value) is list:
                config[key] = copy.deepcopy(value)
        binding = self.bindings[node] = (self._toolbox.tools[node.type], config, ctx)
        return binding

    def _container(self, container_id: str) -> Any:
        places = [self.containers, *(n.containers for n in self._toolbox.nodesets.values())]
        return next(place[container_id] for place in places if container_id in place)

    async def _unfold(self, node: PlanNode, instance: Any, result: Any) -> dict[str, Any]:
        """Return the dict that a result of another kind stands for."""
        if result is None or isinstance(result, Mapping):
            return dict(result or {})
        if not isinstance(result, FireList):
            raise AgentCanvasError(f"forward() returned {type(result).__name__}, not a dict.")
        if node.id.count("::dyn") >= _MAX_FIRE_LIST_DEPTH:
            raise AgentCanvasError(f"fire lists are nested deeper than {_MAX_FIRE_LIST_DEPTH}.")
        # The spawner's own model calls must not be booked to its first child.
        if failure := self._book_calls(node, instance._log_buffer):
            raise AgentCanvasError(failure)
        results = [await self._fire_child(node, i, spec) for i, spec in enumerate(result.specs)]
        if result.aggregator:
            folded = _aggregate(result.aggregator, results)
        else:
            with ending_children():
                folded = await settled(instance.aggregate(results))
        if not isinstance(folded, dict):
            raise AgentCanvasError(f"aggregate() returned {type(folded).__name__}, not a dict.")
        return {**result.spawner_outputs, **folded}

    async def _node_tool(self, stated: Any) -> Tool:
        """Return a model's tool for a node's type, a FireSpec, a node or its class."""
        node_type = getattr(stated, "node_type", stated)
        if isinstance(stated, FunctionNode):
            listed = self._toolbox.catalog.node_class(node_type)
            if not is_same_function(listed, stated):
                return unlisted_node_tool(stated, self.bindings[self._firing[0]][2])
        spec = stated if isinstance(stated, FireSpec) else FireSpec(node_type)
        return node_tool(await self._toolbox.find(node_type), spec, self._fire_tool)

    async def _fire_tool(self, spec: FireSpec) -> dict[str, Any]:
        spawner, log = self._firing
        # The caller's own model calls must not be booked to the tool.
        failure = self._book_calls(spawner, log)
        self._tools_fired += 1
        try:
            return await self._fire_child(spawner, self._tools_fired - 1, spec)
        finally:
            if failure:
                self.call_record.fail(failure)

    async def _fire_child(self, spawner: PlanNode, number: int, spec: FireSpec) -> dict[str, Any]:
        if spec.node_type in _STRUCTURAL_TYPES:
            raise AgentCanvasError(f"a fire list cannot fire a node of type {spec.node_type}.")
        tool = await self._toolbox.find(spec.node_type)
        ports = declared_ports(*tool._resolve_ports(spec.config))
        child_id = f"{spawner.id}::dyn{number}"
        child = PlanNode(
            spawner.index, child_id, spec.node_type, spec.label, spec.config, (), ports, frozenset()
        )
        child.grants = spawner.grants
        self.fired_types.setdefault(self._plan.nodes[spawner.index], set()).add(spec.node_type)
        self._watch(child, is_child=True)
        self._children.append(child)
        try:
            result = await self.fire(child, dict(spec.inputs), spawner) or {}
        finally:
            self._children.remove(child)
            self.bindings.pop(child, None)
            self.last_inputs.pop(child, None)
            for by_node in (self.taps, self._detaching, self._action_ports, self.env_watch.steps):
                by_node.pop(child, None)
        kept = spec.capture_outputs
        return result if kept is None else {key: result[key] for key in kept if key in result}


def _aggregate(recipe: dict[str, Any], results: list[dict[str, Any]]) -> dict[str, Any]:
    """Fold the results of a fire list's children into their spawner's."""
    kind = recipe.get("kind")
    if kind == "passthrough_last":
        return results[-1] if results else {}
    if kind == "passthrough_index":
        index = int(recipe.get("index", 0))
        return results[index] if 0 <= index < len(results) else {}
    if kind == "merge_all":
        return {key: value for result in results for key, value in result.items()}
    if kind == "rename":
        names = recipe.get("map") or {}
        inner = _aggregate(recipe.get("inner") or {}, results)
        return {names.get(key, key): value for key, value in inner.items()}
    raise AgentCanvasError(f"unknown aggregator kind {kind!r}.{suggest(kind, _AGGREGATORS)}")


def _warning_code(entry: LogEntry) -> str | None:
    """Return a log entry's warning code. Text under `*_error` has one, and a number has none."""
    key, value = str(entry["key"]).lower(), entry["value"]
    if not isinstance(value, str | dict | list | BaseException | bool) or not value:
        return None
    is_text = isinstance(value, str | BaseException)
    return _WARNING_KEYS.get(key) or (NODE_ERROR if is_text and key.endswith("_error") else None)


def _is_rejection(raised: BaseException | None) -> bool:
    """Return whether an env rejected an action, even that of a fire list's child."""
    while raised is not None and type(raised) is AgentCanvasError:
        raised = raised.__cause__
    return isinstance(raised, ActionRejectedError)


def _place_of(raised: BaseException | None) -> str:
    """Return where a user's code raised. This package's own messages need no place."""
    if raised is None or isinstance(raised, AgentCanvasError | StopExecution):
        return ""
    return place_in_workspace(raised)


def _check_values(
    types: dict[str, str | None], values: dict[str, Any], side: str, is_action: bool = False
) -> None:
    for port, value in values.items():
        fault = None if type(value) is Chunk else value_fault(types.get(port), value)
        if fault:
            raise (ActionRejectedError if is_action else AgentCanvasError)(
                f"{side} '{port}': {fault}."
            )
