"""What is called of a function agent, and when: `load`, `reset`, `act` and `close`."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic import JsonValue

from ...errors import AgentCanvasError, InputError, StopExecution, describe
from ..context import Context
from ..importing import place_in_workspace
from ..scripts import Script
from ..signatures import CONTEXT, arguments_for, parameters_of

_OBS, _SEED = "obs", "seed"
_OF_EPISODE = ("instruction", "episode_id", "scene_id")
# What `reset` is given, by the name of its argument.
_FOR_RESET = dict.fromkeys((_OBS, "observation", "observations"), _OBS)
_FOR_RESET |= {CONTEXT: CONTEXT, "context": CONTEXT} | {n: n for n in (_SEED, *_OF_EPISODE)}


class LoadedAgent:
    """An agent with its settings, from `load` to `close`."""

    def __init__(
        self, agent: Any, name: str, settings: dict[str, JsonValue], script: Script
    ) -> None:
        self.agent, self._name, self._settings, self._script = agent, name, settings, script
        self._as_loaded = {name: repr(value) for name, value in settings.items()}
        # What has `close`: for a class, its latest instance.
        self._latest = owner_of(agent)
        # The parts of a user's own torch module that were in training mode.
        self._training: list[Any] = []

    async def load(self) -> Any:
        """Return what the agent's `load` gave, if it has one."""
        if is_torch_module(self._latest) and not inspect.isclass(self._latest):
            self._training = [part for part in self._latest.modules() if part.training]
            self._latest.eval()
        if (load := loader_of(self.agent)) is None:
            return None
        with self._blaming("load", InputError):
            return await self._script.call(load, **arguments_for(load, self._settings, None))

    async def act(self, obs: Mapping[str, Any], ctx: Context) -> Any:
        # `ctx` lasts for one episode, and a checkpoint copies what it holds.
        if ctx.bound_agent is None:
            ctx.bound_agent = await self._begin_episode(obs, ctx)
        call, name = ctx.bound_agent
        return await self._script.call(call, obs, **({name: ctx} if name else {}))

    def carry_over(self, settings: dict[str, JsonValue]) -> bool:
        """Take another run's settings. Return False if `load` would get other arguments."""
        load = loader_of(self.agent)
        names = arguments_for(load, settings, None).keys() - {CONTEXT} if load else ()
        # `load` may have changed a list that it was given.
        self._settings = settings | {name: self._settings[name] for name in names}
        # As text, since 1 equals 1.0 and True.
        return all(repr(settings[name]) == self._as_loaded[name] for name in names)

    def rest(self) -> bool:
        """Forget the last episode's instance. Return False if the agent is to be closed instead."""
        if self._closer() is not None:
            return False
        self._latest = owner_of(self.agent)
        return True

    def _closer(self) -> Any:
        return getattr(self._latest, "close", None) or _beside(self._latest, "close")

    async def close(self) -> None:
        """Call the agent's `close`, and raise AgentCanvasError if that fails."""
        for part in self._training:
            part.training = True
        close = self._closer()
        # A class that played no episode has no instance to close.
        if callable(close) and not (inspect.isclass(self._latest) and _needs_self(self._latest)):
            with self._blaming("close", AgentCanvasError):
                await self._script.call(close)

    async def _begin_episode(
        self, obs: Mapping[str, Any], ctx: Context
    ) -> tuple[Callable[..., Any], str | None]:
        """Return what to call at each step, and the name under which that takes `ctx`."""
        # A copy, since the agent may change a list that it is given.
        agent, settings = self.agent, copy.deepcopy(self._settings)
        if inspect.isclass(agent):
            # The last one's memory is freed first, since it may hold a model.
            self._latest = agent
            agent = await self._script.call(agent, **arguments_for(agent, settings, ctx))
            self._latest = agent
            if is_torch_module(agent):
                agent.eval()
        elif is_torch_module(agent) and reset_of(agent) is None:
            agent = self._copy_sharing_weights(agent)
        call, declared = acting_of(agent)
        if (reset := reset_of(agent)) is not None:
            arguments = arguments_for(reset, settings, ctx)
            given = {_OBS: obs, CONTEXT: ctx, _SEED: ctx.episode_seed}
            for name, meant in reset_arguments(parameters_of(reset), parameters_of(declared)):
                if name not in arguments:
                    arguments[name] = given[meant] if meant in given else obs[meant]
            with self._blaming("reset", AgentCanvasError):
                await self._script.call(reset, **arguments)
        arguments = arguments_for(declared, settings, None)
        arguments.pop(CONTEXT, None)
        return partial(call, **arguments), context_name(parameters_of(declared))

    def _copy_sharing_weights(self, module: Any) -> Any:
        """Return a module for one episode, so that no hidden state reaches the next."""
        try:
            return copy.deepcopy(module, {id(each): each for each in module.parameters()})
        except Exception as error:
            raise AgentCanvasError(
                f"{self._name} cannot be copied for each episode ({describe(error):.200}). Give "
                "it a method reset() that clears its memory, and it is not copied."
            ) from error

    @contextmanager
    def _blaming(self, method: str, kind: type[AgentCanvasError]) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if method == "reset" and isinstance(error, StopExecution):
                raise
            cause = describe(error) + place_in_workspace(error)
            raise kind(f"{self._name}.{method}() failed: {cause}") from error


def is_torch_module(agent: Any) -> bool:
    """Return whether it is a `torch.nn.Module`, or a class of them."""
    torch, kind = sys.modules.get("torch"), agent if inspect.isclass(agent) else type(agent)
    return torch is not None and issubclass(kind, torch.nn.Module)


def is_function(agent: Any) -> bool:
    """Return whether it is a function, or a partial of one, and so no object or method of one."""
    inner = agent.func if isinstance(agent, partial) else agent
    return not inspect.ismethod(inner) and inspect.isfunction(inspect.unwrap(inner))


def owner_of(agent: Any) -> Any:
    """Return what may have the agent's `reset` and `close`: for a method, its object."""
    inner = agent.func if isinstance(agent, partial) else agent
    return inner.__self__ if inspect.ismethod(inner) else inner


def method_name(agent: Any) -> str:
    """Return the method of a class or an object whose arguments are those of a step."""
    if is_torch_module(agent):
        # A module's `act` may as well be its activation, which is no method.
        kind = agent if inspect.isclass(agent) else type(agent)
        return "act" if hasattr(kind, "act") else "forward"
    return "act" if hasattr(agent, "act") else "__call__"


def acting_of(agent: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return what to call at each step, and what declares its arguments. `agent` is no class."""
    if isinstance(agent, partial) or inspect.ismethod(agent) or is_function(agent):
        return agent, agent
    name = method_name(agent)
    # Calling the module itself runs its hooks.
    return agent if name == "forward" else getattr(agent, name), getattr(agent, name)


def loader_of(agent: Any) -> Callable[..., Any] | None:
    """Return the `load` of an agent's class, if it can be called without an instance."""
    declared = inspect.getattr_static(agent, "load", None) if inspect.isclass(agent) else None
    return agent.load if isinstance(declared, classmethod | staticmethod) else None


def reset_of(agent: Any) -> Callable[..., Any] | None:
    owner = owner_of(agent)
    reset = getattr(owner, "reset", None) or _beside(owner, "reset", _FOR_RESET)
    # In a recurrent module, a layer may have that name.
    return reset if callable(reset) and not is_torch_module(reset) else None


def _beside(agent: Any, name: str, given: Container[str] = ()) -> Callable[..., Any] | None:
    """Return the function of this name that an agent function's own file defines.

    One that needs other arguments than `given`, such as `close(a, b)`, is there for something else.
    """
    if not is_function(agent):
        return None
    function = inspect.unwrap(agent)
    found = function.__globals__.get(name)
    if not inspect.isfunction(found) or found is agent or found.__module__ != function.__module__:
        return None
    fits = all(p.default is not p.empty or p.name in given for p in parameters_of(found))
    return found if fits else None


def parameters_of_method(owner: Any, method: str) -> list[inspect.Parameter]:
    """Return the parameters of a class's or an object's method, without `self`."""
    takes_self = inspect.isclass(owner) and _needs_self(owner, method)
    return parameters_of(getattr(owner, method))[takes_self:]


def _needs_self(kind: type, method: str = "close") -> bool:
    return not isinstance(inspect.getattr_static(kind, method, None), classmethod | staticmethod)


def context_name(parameters: Iterable[inspect.Parameter]) -> str | None:
    """Return the argument that takes the context: `ctx`, else a second one with no default."""
    others = list(parameters)[1:]
    if any(parameter.name == CONTEXT for parameter in others):
        return CONTEXT
    return others[0].name if others and others[0].default is others[0].empty else None


def reset_arguments(
    of_reset: list[inspect.Parameter], of_act: list[inspect.Parameter]
) -> Iterator[tuple[str, str]]:
    """Yield each argument of `reset` that we fill in, and what it stands for."""
    meanings = _FOR_RESET | {of_act[0].name: _OBS, context_name(of_act) or CONTEXT: CONTEXT}
    for parameter in of_reset:
        is_open = parameter.default is parameter.empty or parameter.default is None
        if is_open and parameter.name in meanings:
            yield parameter.name, meanings[parameter.name]


def check_reset_and_close(
    agent: Any, name: str, of_act: list[inspect.Parameter], settings: Iterable[str]
) -> None:
    """Raise InputError if the agent's `reset` or `close` needs what it would not be given."""
    owner = owner_of(agent)
    if reset_of(agent) is not None and hasattr(owner, "reset"):
        parameters = parameters_of_method(owner, "reset")
        filled = {*settings, *dict(reset_arguments(parameters, of_act))}
        for needed in (p.name for p in parameters if p.default is p.empty and p.name not in filled):
            raise InputError(
                f"The argument '{needed}' of {name}.reset has no default. Give it one, or name "
                f"it obs, ctx, seed, {', '.join(_OF_EPISODE)} or after a setting."
            )
    if callable(getattr(owner, "close", None)):
        parameters = parameters_of_method(owner, "close")
        for needed in (p.name for p in parameters if p.default is p.empty):
            raise InputError(f"The argument '{needed}' of {name}.close needs a default.")
