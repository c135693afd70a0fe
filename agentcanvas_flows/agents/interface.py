"""What a function agent takes: its settings, and the observations that it asks for."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from ..errors import InputError
from ..nodes.builtin.python_nodes import context_name, loader_of, method_name
from ..nodes.signatures import CONTEXT, Setting, parameters_of, settings_of
from .references import References, is_users


class Interface(NamedTuple):
    settings: list[Setting]
    # By @observes.
    asked: list[str]
    # The strings in its code, among which are the keys that it reads from `obs`.
    named: set[str]


def read_interface(agent: Any, name: str) -> Interface:
    """Raises InputError if it cannot be called as an agent."""
    call, parameters, others = _calls(agent, name)
    if not parameters or parameters[0].kind is parameters[0].KEYWORD_ONLY:
        raise InputError(f"{name} must take the observations: write {name}(obs) or (obs, ctx).")
    known = (parameters[0].name, context_name(parameters), CONTEXT)
    for parameter in [*parameters, *(p for other in others for p in parameters_of(other))]:
        if parameter.default is parameter.empty and parameter.name not in known:
            raise InputError(
                f"The argument '{parameter.name}' of {name} has no default. Give it one, and it "
                f"becomes a setting for --set agent.{parameter.name}."
            )
    settings: dict[str, Setting] = {}
    for setting in (each for function in (*others, call) for each in settings_of(function)):
        if settings.setdefault(setting.name, setting).default != setting.default:
            raise InputError(f"{name} has two defaults for '{setting.name}'. Make them the same.")
    settings.pop(parameters[0].name, None)
    asked = getattr(getattr(agent, "func", agent), "observes", ())
    asked = [asked] if isinstance(asked, str) else [*asked, *getattr(call, "observes", ())]
    references = References(agent)
    if _has_idle_load(agent) and "load" not in references.names:
        raise InputError(
            f"{name}.load would never be called, since it needs an instance. Put @classmethod "
            "above it, and it is called once in each worker."
        )
    return Interface(list(settings.values()), list(dict.fromkeys(asked)), references.texts)


def _has_idle_load(agent: Any) -> bool:
    """Whether it has a plain method `load` of the user's, which needs no arguments."""
    load = inspect.getattr_static(agent, "load", None) if inspect.isclass(agent) else None
    if not inspect.isfunction(load) or not is_users(load):
        return False
    return all(parameter.default is not parameter.empty for parameter in parameters_of(load)[1:])


def _calls(agent: Any, name: str) -> tuple[Any, list[inspect.Parameter], list[Any]]:
    """What is called at each step, its arguments, and what is called before."""
    if not inspect.isclass(agent):
        if inspect.isclass(getattr(agent, "func", None)):
            raise InputError(
                f"The agent is a partial of the class {name}. Give the class itself, and its "
                'arguments as overrides={"agent.KEY": VALUE}.'
            )
        if not inspect.isfunction(inspect.unwrap(getattr(agent, "func", agent))):
            raise InputError(
                f"The agent {name} must be a function or a class, not an object: that would keep "
                "its memory from one episode to the next. Give its class."
            )
        return agent, parameters_of(agent), []
    method = method_name(agent)
    if not any(method in vars(base) for base in agent.__mro__):
        raise InputError(f"The class {name} needs a method act(self, obs), which gives the action.")
    call = getattr(agent, method)
    takes_self = inspect.isfunction(inspect.getattr_static(agent, method))
    return call, parameters_of(call)[takes_self:], list(filter(None, [loader_of(agent), agent]))
