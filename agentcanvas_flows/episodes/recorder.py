"""`--record`: pairing each action that an env takes with what it had shown before."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..audit import Roles
from ..engine.env_watch import is_true
from ..engine.records import EngineWarning, Firing, Observer
from ..engine.toolbox import Toolbox
from ..graph.plan import Plan, PlanNode
from ..nodes.builtin.python_nodes import PythonAgent
from ..nodes.verbs import ENDINGS, ENV_VERBS, TRIGGER, is_step, verb_of
from ..runs.steps import Step, StepWriter, snapshot

_NO_OBSERVATIONS = (*ENDINGS, "reward", "info", "metrics", "error")


class StepRecorder(Observer):
    """Hears each firing of the env, before any other node has its outputs.

    The env was given a copy of the action, so the firing's own is still as the agent sent it.
    """

    def __init__(
        self,
        plan: Plan,
        toolbox: Toolbox,
        env: str,
        folder: Path,
        warn: Callable[[EngineWarning], None],
    ) -> None:
        self._toolbox, self._env, self._warn = toolbox, env, warn
        self._roles, self._writer = Roles(toolbox.catalog), StepWriter(folder)
        nodes = [node for node in plan.nodes if self._is_of_env(node)]
        agents = [node for node in plan.nodes if node.type == PythonAgent.node_type]
        # The output behind each key, by node.
        self._keys = _keys_of_agent(nodes, agents[0]) if len(agents) == 1 else {}
        self._is_of_agent = bool(self._keys)
        # By key, the type and config of the looking node that has it.
        self._owners: dict[str, tuple[str, dict[str, Any]]] = {}
        for node in sorted(nodes, key=lambda node: verb_of(node.type) != "observe"):
            self._keys_for(node)
        others = (keys for node, keys in self._keys.items() if verb_of(node.type) != "reset")
        # An older env's reset gives the first frame, which must not stand in for later ones.
        self._changing = {key for keys in others for key in keys}
        self._seen: dict[str, Any] = {}
        self._lasting: dict[str, Any] | None = None
        self._has_ended = self._has_stepped = False
        self._warned: set[str] = set()
        self._failure: Exception | None = None

    def node_finish(self, firing: Firing) -> None:
        if self._failure is None and self._is_of_env(firing.node):
            try:
                self._hear(firing)
            except Exception as error:  # noqa: BLE001 - `close` raises it; the engine would not
                self._failure = error

    def close(self) -> None:
        """Finish the recording, and raise what kept a step from being written."""
        self._writer.close(None if self._failure else Step(self._seen, self._lasting))
        if self._failure is not None:
            raise self._failure

    def _hear(self, firing: Firing) -> None:
        node, outputs = firing.node, firing.outputs
        is_reset = verb_of(node.type) == "reset"
        if self._steps_env(node):
            # The engine answers a step after the end itself, and the env never takes it.
            if self._has_ended:
                return
            self._write(firing)
        elif is_reset:
            self._seen = {} if self._has_stepped else self._seen
            self._lasting, self._has_ended, self._has_stepped = {}, False, False
        for key, port in self._keys_for(node).items():
            if outputs.get(port) is not None:
                lasting = self._lasting if is_reset and key not in self._changing else None
                # What a reset gives may well be an object, such as the action space.
                on_foreign = partial(self._left_out, node, key if lasting is None else "")
                if (value := snapshot(outputs[port], on_foreign)) is not None:
                    (self._seen if lasting is None else lasting)[key] = value

    def _write(self, firing: Firing) -> None:
        node, outputs = firing.node, firing.outputs
        ports = [port for port in node.ports.inputs if port != TRIGGER]
        given = {port: firing.inputs[port] for port in ports if port in firing.inputs}
        action = given if len(ports) > 1 else given.get(ports[0])
        terminated, truncated, done = (is_true(outputs.get(port)) for port in ENDINGS)
        step = Step(
            observation=self._seen,
            lasting=self._lasting,
            action=snapshot(action, partial(self._left_out, node, "action")),
            reward=snapshot(outputs.get("reward"), partial(self._left_out, node, "reward")),
            terminated=terminated or (done and not truncated),
            truncated=truncated,
        )
        self._writer.write(step)
        self._seen, self._lasting, self._has_stepped = {}, None, True
        self._has_ended = terminated or truncated or done

    def _keys_for(self, node: PlanNode) -> dict[str, str]:
        """Return the outputs of a node that are observations, by their keys."""
        if node in self._keys or self._is_of_agent:
            return self._keys.get(node, {})
        wired = {port for port, target, *_ in node.routes if not self._steps_env(target)}
        hidden = set(self._roles.ground_truth(node.type, node.ports))
        if verb_of(node.type) not in ENV_VERBS:
            # What goes only to a step, as from an oracle, is the action and no observation.
            hidden |= {port for port, *_ in node.routes}
        hidden -= wired
        ports = [port for port in node.ports.outputs if port not in hidden]
        if self._steps_env(node):
            keys = {port: port for port in ports if port in wired and port not in _NO_OBSERVATIONS}
        elif verb_of(node.type) in ("reset", "evaluate"):
            keys = {port: port for port in ports if verb_of(node.type) == "reset"}
        else:
            # Two cameras may both have `rgb`. Two nodes of one camera share the key.
            sense = node.type, node.config
            name = node.type.partition("__")[2] if "::dyn" in node.id else node.id
            is_first = {port: self._owners.setdefault(port, sense) == sense for port in ports}
            keys = {port if is_first[port] else f"{name}_{port}": port for port in ports}
        # A fire list makes new children each time.
        return keys if "::dyn" in node.id else self._keys.setdefault(node, keys)

    def _is_of_env(self, node: PlanNode) -> bool:
        owner = self._toolbox.owners.get(node.type)
        return owner is not None and owner.name == self._env

    def _steps_env(self, node: PlanNode) -> bool:
        return self._is_of_env(node) and is_step(node.type, node.ports.inputs, node.ports.outputs)

    def _left_out(self, node: PlanNode, key: str, value: Any) -> None:
        if key and key not in self._warned:
            self._warned.add(key)
            text = (
                f"--record leaves out a {type(value).__name__} in '{key}'. It keeps arrays, "
                "numbers, text, lists and dicts."
            )
            self._warn(EngineWarning("RECORD", text, node, puts_in_doubt=False))


def _keys_of_agent(nodes: list[PlanNode], agent: PlanNode) -> dict[PlanNode, dict[str, str]]:
    """Return the keys of a function agent's `obs`, if the env's own nodes fill it."""
    keys = {
        node: {key: port for port, target, key, *_ in node.routes if target is agent}
        for node in nodes
    }
    if not any(keys.values()):
        return {}
    # A reset's outputs reach the agent by way of the loop.
    for node in (node for node in nodes if verb_of(node.type) == "reset"):
        taken = {key for each in keys.values() for key in each}
        keys[node] |= {p: p for p in node.ports.outputs if p in agent.ports.inputs.keys() - taken}
    return keys
