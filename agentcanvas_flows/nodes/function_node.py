"""`@node`, which makes a node of a typed function, and what a function agent asks for."""

from __future__ import annotations

import inspect
from typing import Any, Callable, ClassVar, Mapping, Sequence, TypeVar

from ..errors import AgentCanvasError, InputError, suggest
from ..llm.call_record import current_call_record
from .actions import ACTIONS_PER_QUERY
from .base import BaseCanvasNode
from .context import Context
from .declarations import FireSpec, NodeUIConfig, PortDef
from .scripts import outside_loop
from .signatures import (
    SINGLE_OUTPUT,
    Setting,
    arguments_for,
    input_ports_of,
    output_ports_of,
    settings_of,
)
from .verbs import TRIGGER

Agent = TypeVar("Agent")


class FunctionNode(BaseCanvasNode):
    """What `@node` gives: a node type that can still be called as the function."""

    function: ClassVar[Callable[..., Any]]
    settings: ClassVar[Sequence[Setting]]
    gives_fields: ClassVar[bool]
    # The inputs that are arguments. A function that has none still gets a trigger.
    arguments: ClassVar[Sequence[str]]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return type(self).function(*arguments, **keywords)

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        return setting_faults(cls.settings, config)

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        function = type(self).function
        settings = {setting.name: setting.read(self.config) for setting in self.settings}
        given = {name: inputs.get(name) for name in self.arguments}
        result = outside_loop(function, **given, **arguments_for(function, settings, ctx))
        result = await result if inspect.isawaitable(result) else result
        if not self.gives_fields:
            return {SINGLE_OUTPUT: result}
        if result is None or isinstance(result, Mapping):
            return dict(result or {})
        names = [port.name for port in self.output_ports]
        if isinstance(result, tuple) and len(result) == len(names):
            return dict(zip(names, result))
        if not all(hasattr(result, name) for name in names):
            raise AgentCanvasError(f"it returned {result!r:.80}, which lacks {', '.join(names)}.")
        return {name: getattr(result, name) for name in names}


def setting_faults(settings: Sequence[Setting], config: Mapping[str, Any]) -> list[str]:
    known = [setting.name for setting in settings]
    faults = [
        f"it has no setting '{key}'.{suggest(key, known)}"
        for key in config
        if key not in (*known, "python", "hooks", ACTIONS_PER_QUERY)
    ]
    for setting in settings:
        try:
            setting.read(config)
        except InputError as error:
            faults.append(str(error))
    return faults


def node(function: Callable[..., Any] | None = None, *, node_type: str = "") -> Any:
    """Make a node of a function: arguments are inputs, and those with defaults are settings.

    Its type is the function's name, unless `node_type` gives another.
    """
    if function is None:
        return lambda function: node(function, node_type=node_type)
    if not inspect.isfunction(function):
        raise InputError(f"@node takes a function, not {function!r:.60}.")
    inputs, settings = input_ports_of(function), settings_of(function)
    outputs, gives_fields = output_ports_of(function)
    members = {
        "__module__": function.__module__,
        "__qualname__": function.__qualname__,
        "__doc__": function.__doc__,
        "node_type": node_type or function.__name__,
        "description": (inspect.getdoc(function) or "").partition("\n")[0],
        "input_ports": inputs or [PortDef(TRIGGER, "ANY", optional=True)],
        "output_ports": outputs,
        "ui_config": NodeUIConfig(config_fields=[setting.field() for setting in settings]),
        "function": staticmethod(function),
        "settings": settings,
        "gives_fields": gives_fields,
        "arguments": [port.name for port in inputs],
    }
    return type(function.__name__, (FunctionNode,), members)()


def observes(*names: str) -> Callable[[Agent], Agent]:
    """Ask for further entries in a function agent's `obs`, such as ground truth."""
    if not all(isinstance(name, str) for name in names):
        raise InputError('@observes takes the names of observations, as in @observes("rgb").')

    def marked(agent: Any) -> Any:
        agent.observes = (*getattr(agent, "observes", ()), *names)
        return agent

    return marked


def uses(name: str, node_type: str, /, **settings: Any) -> Callable[[Agent], Agent]:
    """Add a node to a function agent's graph, under the id `name`, for the agent to `call`."""
    if not (isinstance(name, str) and name.isidentifier() and isinstance(node_type, str)):
        raise InputError(
            '@uses takes a name and a type, as in @uses("find", "perception__detect").'
        )

    def marked(agent: Any) -> Any:
        used = FireSpec(node_type, config=settings, label=name)
        agent.used_nodes = (used, *getattr(agent, "used_nodes", ()))
        return agent

    return marked


def call(name: str, /, **inputs: Any) -> dict[str, Any]:
    """Fire the node that the playing agent `uses` under this name, and return its outputs."""
    if (call_node := current_call_record().call_node) is None:
        raise InputError(f"The node {name!r} can be called only while a function agent plays.")
    return call_node(name, inputs)
