"""What a function agent takes: its settings, and the observations that it asks for."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..errors import InputError
from ..nodes.builtin.python_nodes import context_name, loader_of, method_name
from ..nodes.signatures import CONTEXT, Setting, parameters_of, settings_of
from .capture import is_users

# A longer tuple is data, and no list of observations.
_MOST_KEYS = 100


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
    return Interface(list(settings.values()), list(dict.fromkeys(asked)), _texts_in(agent))


def _calls(agent: Any, name: str) -> tuple[Any, list[inspect.Parameter], list[Any]]:
    """What is called at each step, its arguments, and what is called before."""
    if not inspect.isclass(agent):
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


def _texts_in(agent: Any) -> set[str]:
    """The string constants of the agent, and of the user's code that it refers to."""
    texts: set[str] = set()
    waiting, met = [agent], {}
    while waiting:
        each = waiting.pop()
        if id(each) in met:
            continue
        met[id(each)] = each
        if isinstance(each, str):
            texts.add(each)
        elif isinstance(each, tuple | frozenset) and len(each) <= _MOST_KEYS:
            waiting += each
        elif isinstance(each, CodeType):
            waiting += each.co_consts
        elif isinstance(each, partial):
            waiting += [each.func, *each.args, *each.keywords.values()]
        elif isinstance(each, classmethod | staticmethod | MethodType):
            waiting.append(each.__func__)
        elif inspect.isfunction(each):
            waiting.append(getattr(each, "__wrapped__", None))
            if each is agent or is_users(each):
                waiting += [each.__code__, *(each.__defaults__ or ()), *_referred_to_by(each)]
        elif inspect.isclass(each) and (each is agent or is_users(each)):
            waiting += [*vars(each).values(), *each.__bases__]
        elif not inspect.isclass(each):
            waiting.append(type(each))
    return texts


def _referred_to_by(function: FunctionType) -> list[Any]:
    names = _names_in(function.__code__)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A variable that is not set yet.
            found.append(cell.cell_contents)
    modules = [vars(each) for each in found if inspect.ismodule(each) and is_users(each)]
    return found + [members[name] for members in modules for name in names if name in members]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
