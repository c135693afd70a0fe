"""The two node types whose code a graph brings along: a `@node` function, and a function agent."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable
from typing import Any

from pydantic import JsonValue

from ...errors import ActionRejectedError, AgentCanvasError
from ..actions import Chunk, plain_action
from ..base import BaseCanvasNode
from ..context import Context, fresh_copy
from ..declarations import NodeUIConfig, PortDef
from ..function_node import FunctionNode, node, setting_faults
from ..signatures import settings_of
from .agent_calls import LoadedAgent, is_function, loader_of, method_name
from .observations import Moment
from .python_code import KEY, Code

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

    async def prepare(self, node_id: str, config: dict[str, Any], of_env: dict[str, Any]) -> Any:
        """Load a node's code, and return what is to be recorded with the run.

        `of_env` has the settings of the env's reset node.
        """
        raise NotImplementedError

    async def close(self, node_id: str) -> None:
        """Let a node's code free what it holds."""

    def rest(self, node_id: str) -> bool:
        """Return whether a node's code may stay loaded when a run ends, and need not be closed."""
        return True

    def carry_over(self, node_id: str, earlier: dict[str, Any], config: dict[str, Any]) -> bool:
        """Give a loaded node another config. Return False if that would have loaded otherwise."""
        code = self._loaded[node_id][0]
        if earlier[KEY] != config[KEY]:
            return False
        stale = [_new_defaults(code, each, self._functions(node_id)) for each in (earlier, config)]
        return stale[0] == stale[1]

    def _functions(self, node_id: str) -> list[Any]:
        """Return the functions that declare a loaded node's settings."""
        raise NotImplementedError

    def _warn_of_new_defaults(self, node_id: str, config: dict[str, Any]) -> None:
        for text in _new_defaults(self._loaded[node_id][0], config, self._functions(node_id)):
            logging.getLogger(__name__).warning(text)

    def _code(self) -> tuple[Code, Any]:
        if self.node_id not in self._loaded:
            raise AgentCanvasError(f"a {self.node_type} must be a node of the graph.")
        return self._loaded[self.node_id]


class PythonNode(CodeNode):
    node_type = "pythonNode"
    description = "A Python function that was added to the graph with Graph.add."

    async def prepare(self, node_id: str, config: dict[str, Any], of_env: dict[str, Any]) -> None:
        code = Code.of(config)
        loaded = code.load()
        self._loaded[node_id] = code, loaded if isinstance(loaded, FunctionNode) else node(loaded)
        self._warn_of_new_defaults(node_id, config)

    def _functions(self, node_id: str) -> list[Any]:
        return [type(self._loaded[node_id][1]).function]

    def function_of(self, node_id: str) -> FunctionNode:
        return self._loaded[node_id][1]

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> Any:
        code, function = self._code()
        with code.script:
            return await fresh_copy(function, self.node_id, self.config).forward(inputs, ctx)


class PythonAgent(CodeNode):
    node_type = "pythonAgent"
    description = "A function agent: it gets the observations, and gives the action."

    async def prepare(self, node_id: str, config: dict[str, Any], of_env: dict[str, Any]) -> Any:
        code = Code.of(config)
        loaded = LoadedAgent(code.load(of_env), code.name, _settings(code, config), code.script)
        self._loaded[node_id] = code, loaded
        self._warn_of_new_defaults(node_id, config)
        told = await loaded.load()
        return told if isinstance(told, dict) else None

    def _functions(self, node_id: str) -> list[Any]:
        agent = self._loaded[node_id][1].agent
        method = getattr(agent, method_name(agent)) if inspect.isclass(agent) else None
        is_code = inspect.isclass(agent) or is_function(agent)
        return list(filter(None, [agent, loader_of(agent), method])) if is_code else []

    def rest(self, node_id: str) -> bool:
        return bool(self._loaded[node_id][1].rest())

    def carry_over(self, node_id: str, earlier: dict[str, Any], config: dict[str, Any]) -> bool:
        code, loaded = self._loaded[node_id]
        is_same_code = super().carry_over(node_id, earlier, config)
        return is_same_code and bool(loaded.carry_over(_settings(code, config)))

    async def close(self, node_id: str) -> None:
        if node_id in self._loaded:
            await self._loaded.pop(node_id)[1].close()

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        code, agent = self._code()
        moment = Moment(ctx._executor.senses_of(self.node_id), code, ctx.step)
        ctx._executor.call_record.call_node = moment.call
        try:
            action = await agent.act(moment.observations(inputs), ctx)
        finally:
            moment.end()
        wire_type = code.outputs[0].wire_type
        if type(action) is Chunk:
            action = Chunk([plain_action(each, wire_type) for each in action])
        else:
            action = plain_action(action, wire_type)
        if len(code.outputs) > 1:
            return _with_answer(action, ctx.answer)
        if action is None:
            raise ActionRejectedError(f"{code.name} returned None. It must return an action.")
        return {ACTION: action}


def _new_defaults(code: Code, config: dict[str, Any], functions: Iterable[Any]) -> list[str]:
    """Return a warning for each setting whose default has changed since the graph was saved."""
    warnings = []
    now = {s.name: s.default for function in functions for s in settings_of(function)}
    for saved in code.settings:
        default = now.get(saved.name, saved.default)
        if default != saved.default == saved.read(config):
            warnings.append(
                f"The graph plays {code.name} with {saved.name}={saved.default!r}, but the default "
                f"in its code is now {default!r}. To use that, save the graph again."
            )
    return warnings


def _settings(code: Code, config: dict[str, Any]) -> dict[str, JsonValue]:
    return {setting.name: setting.read(config) for setting in code.settings}


def _with_answer(action: Any, answer: Any) -> dict[str, Any]:
    """Return the outputs for an env that asks a question, where no action ends the episode."""
    if action is None and answer is None:
        raise ActionRejectedError("it returned None. Return an action, or set ctx.answer to stop.")
    return {ANSWER: answer, STOP: True} if action is None else {ANSWER: answer, ACTION: action}
