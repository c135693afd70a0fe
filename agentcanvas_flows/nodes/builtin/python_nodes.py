"""The two node types whose code a graph brings along: a `@node` function, and a function agent."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pydantic import JsonValue

from ...errors import ActionRejectedError, AgentCanvasError, InputError, describe, suggest
from ..base import BaseCanvasNode
from ..context import Context, fresh_copy
from ..declarations import NodeUIConfig, PortDef
from ..function_node import FunctionNode, node, setting_faults
from ..importing import place_in_workspace
from ..loaded import settled
from ..signatures import CONTEXT, arguments_for, parameters_of, settings_of
from ..verbs import TRIGGER
from .python_code import Code

ACTION, ANSWER, STOP = "action", "answer", "stop"


class CodeNode(BaseCanvasNode):
    """A node whose config holds its code, ports and settings, so validating runs no code."""

    def __init__(self) -> None:
        super().__init__()
        # By node id. Every firing's copy shares it.
        self._loaded: dict[str, tuple[Code, Any]] = {}

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        code = Code.of(config)
        return code.inputs, code.outputs

    @classmethod
    def _resolve_ui(cls, config: dict[str, Any]) -> NodeUIConfig:
        return NodeUIConfig(config_fields=[s.field() for s in Code.of(config).settings])

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        return setting_faults(Code.of(config).settings, config)

    async def prepare(self, node_id: str, config: dict[str, Any]) -> Any:
        """Load a node's code, and return what is to be recorded with the run."""
        code = Code.of(config)
        self._loaded[node_id] = code, code.load()

    def _code(self) -> tuple[Code, Any]:
        if self.node_id not in self._loaded:
            raise AgentCanvasError(f"a {self.node_type} must be a node of the graph.")
        return self._loaded[self.node_id]


class PythonNode(CodeNode):
    node_type = "pythonNode"
    description = "A Python function that was added to the graph with Graph.add."

    async def prepare(self, node_id: str, config: dict[str, Any]) -> None:
        code = Code.of(config)
        loaded = code.load()
        self._loaded[node_id] = code, loaded if isinstance(loaded, FunctionNode) else node(loaded)
        _warn_of_new_defaults(code, config, [type(self._loaded[node_id][1]).function])

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> Any:
        return await fresh_copy(self._code()[1], self.node_id, self.config).forward(inputs, ctx)


class PythonAgent(CodeNode):
    node_type = "pythonAgent"
    description = "A function agent: it gets the observations, and gives the action."

    async def prepare(self, node_id: str, config: dict[str, Any]) -> Any:
        await super().prepare(node_id, config)
        code, agent = self._loaded[node_id]
        load = loader_of(agent)
        method = getattr(agent, method_name(agent)) if inspect.isclass(agent) else None
        _warn_of_new_defaults(code, config, filter(None, [agent, load, method]))
        if load is None:
            return None
        try:
            told = await settled(load(**arguments_for(load, _settings(code, config), None)))
        except Exception as error:
            cause = describe(error) + place_in_workspace(error)
            raise InputError(f"{code.name}.load() failed: {cause}") from error
        return told if isinstance(told, dict) else None

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        code, agent = self._code()
        # `ctx` lasts for one episode, and so does an agent that is a class.
        if ctx.bound_agent is None:
            ctx.bound_agent = _BoundAgent(agent, _settings(code, self.config))
        obs = Observations(inputs)
        obs.pop(TRIGGER, None)
        obs.code = code
        action = ctx.bound_agent.act(obs, ctx)
        if inspect.isawaitable(action):
            action = await action
        if len(code.outputs) > 1:
            return _with_answer(action, ctx.answer)
        if action is None:
            raise ActionRejectedError(f"{code.name} returned None. It must return an action.")
        return {ACTION: action}


class _BoundAgent:
    """An agent with its settings. It holds no `ctx`, so that a checkpoint can copy it."""

    def __init__(self, agent: Any, settings: dict[str, JsonValue]) -> None:
        self._agent, self._settings = agent, settings
        self._call: Callable[..., Any] | None = None
        self._context_name: str | None = None

    def act(self, obs: Observations, ctx: Context) -> Any:
        if self._call is None:
            call = self._agent
            if inspect.isclass(call):
                instance = call(**arguments_for(call, self._settings, ctx))
                call = getattr(instance, method_name(self._agent))
            self._context_name = context_name(parameters_of(call))
            arguments = arguments_for(call, self._settings, None)
            arguments.pop(CONTEXT, None)
            self._call = partial(call, **arguments)
        if self._context_name is None:
            return self._call(obs)
        return self._call(obs, **{self._context_name: ctx})


class _NotObservedError(AgentCanvasError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Observations(dict[str, Any]):
    """A function agent's `obs`."""

    code: Code

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - this is `get`

    def __contains__(self, key: Any) -> bool:
        """Raise for what is made only on request, or the agent would quietly be scored blind."""
        if key in self.code.on_request and key not in self.code.ground_truth:
            self.__missing__(key)
        return super().__contains__(key)

    def __missing__(self, key: Any) -> Any:
        ask = f'Put @acf.observes("{key}") above the agent'
        if key in self.code.ground_truth:
            fix = f" It is ground truth. {ask}, and the run will be marked as privileged."
        elif key in self.code.on_request:
            fix = f" It is made only on request. {ask}."
        elif any(port.name == key for port in self.code.inputs):
            fix = " The env did not send it at this step. Use obs.get()."
        else:
            known = [*self, *self.code.on_request]
            fix = f"{suggest(key, known).partition(' Known:')[0]} It has: {', '.join(self)}."
        raise _NotObservedError(f"obs has no {key!r}.{fix}")


def method_name(agent: type) -> str:
    return "act" if hasattr(agent, "act") else "__call__"


def loader_of(agent: Any) -> Callable[..., Any] | None:
    """Return the `load` of an agent's class, if it can be called without an instance."""
    declared = inspect.getattr_static(agent, "load", None) if inspect.isclass(agent) else None
    return agent.load if isinstance(declared, classmethod | staticmethod) else None


def context_name(parameters: Iterable[inspect.Parameter]) -> str | None:
    """Return the argument that takes the context: `ctx`, else a second one with no default."""
    others = list(parameters)[1:]
    if any(parameter.name == CONTEXT for parameter in others):
        return CONTEXT
    return others[0].name if others and others[0].default is others[0].empty else None


def _warn_of_new_defaults(code: Code, config: dict[str, Any], functions: Iterable[Any]) -> None:
    """Warn of each setting whose default has changed since the graph was saved with it."""
    now = {s.name: s.default for function in functions for s in settings_of(function)}
    for saved in code.settings:
        default = now.get(saved.name, saved.default)
        if default != saved.default == saved.read(config):
            logging.getLogger(__name__).warning(
                f"The graph plays {code.name} with {saved.name}={saved.default!r}, but the default "
                f"in its code is now {default!r}. To use that, save the graph again."
            )


def _settings(code: Code, config: dict[str, Any]) -> dict[str, JsonValue]:
    return {setting.name: setting.read(config) for setting in code.settings}


def _with_answer(action: Any, answer: Any) -> dict[str, Any]:
    """Return the outputs for an env that asks a question, where no action ends the episode."""
    if action is None and answer is None:
        raise ActionRejectedError("it returned None. Return an action, or set ctx.answer to stop.")
    return {ANSWER: answer, STOP: True} if action is None else {ANSWER: answer, ACTION: action}
