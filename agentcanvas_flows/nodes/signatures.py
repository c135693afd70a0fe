"""The ports and the settings that a Python function's signature stands for."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import json
import math
import sys
import typing
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, Callable, Mapping, NamedTuple

from ..errors import InputError
from ..graph.wire_types import WIRE_TYPES, item_type
from ..keys import keys_in, remember
from .declarations import ConfigField, PortDef

CONTEXT = "ctx"
SINGLE_OUTPUT = "value"
# Config keys that the framework reads.
_RESERVED = ("python", "hooks")
_KINDS = {bool: "toggle", str: "text", int: "number", float: "number"}
_WIRE_TYPES = {bool: "BOOL", str: "TEXT"}


class Setting(NamedTuple):
    """A keyword argument whose default is JSON data."""

    name: str
    # toggle, text, count, number or json
    kind: str
    default: Any

    def field(self) -> ConfigField:
        widget, step = {"count": ("number", 1), "number": ("number", 0.01)}.get(
            self.kind, (self.kind, None)
        )
        return ConfigField(self.name, widget, self.name, self.default, step=step)

    def read(self, config: Mapping[str, Any]) -> Any:
        value = config.get(self.name, self.default)
        if value is None:
            return value
        if self.kind == "json":
            return self._collection(value)
        if self.kind == "text":
            # The command line reads 3 as a number.
            return value if isinstance(value, str) else json.dumps(value)
        if self.kind == "toggle" and str(value).lower() in ("true", "false", "1", "0"):
            return str(value).lower() in ("true", "1")
        number = _number(value)
        if self.kind == "number" and number is not None:
            return _number_like(self.default, number)
        if self.kind == "count" and number is not None and number == int(number):
            return int(number)
        wanted = {"toggle": "true or false", "count": "a whole number", "number": "a number"}
        raise InputError(f"config '{self.name}' is {value!r:.60}; use {wanted[self.kind]}.")

    def _collection(self, value: Any) -> Any:
        """Return a list or a dict like the default. It may be written as JSON or as Python."""
        try:
            is_literal = isinstance(value, str) and (
                self.default is not None or value.lstrip()[:1] in ("(", "[", "{")
            )
            return _like(self.default, _literal(value) if is_literal else value)
        except ValueError:
            if self.default is None:
                return value
            kind = "a dict" if isinstance(self.default, dict) else "a list"
            raise InputError(
                f"config '{self.name}' is {value!r:.60}; use {kind} like its default, "
                f"{json.dumps(self.default):.60}."
            ) from None


def _literal(text: str) -> Any:
    """Return the JSON data that a text spells. Raise ValueError if it spells none."""
    try:
        with suppress(ValueError):
            return json.loads(text)
        value = ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(text) from None
    if not _survives_json(value):
        raise ValueError(text)
    return json.loads(json.dumps(value, allow_nan=False))


def _like(default: Any, value: Any) -> Any:
    """Return a value as the type of its default, entry by entry. Raise ValueError if it is none."""
    if default is None or value is None:
        return value
    if isinstance(default, list) and isinstance(value, (list, tuple)):
        # Entries of several types, as in ("small", 3), say nothing about a new one.
        kinds = {float if type(entry) is int else type(entry) for entry in default}
        is_flat = len(kinds) == 1 and kinds.isdisjoint((list, dict))
        model = default[0] if is_flat else next(iter(kinds))() if len(kinds) == 1 else None
        return [_like(model, entry) for entry in value]
    if isinstance(default, dict) and isinstance(value, dict):
        return {key: _like(default.get(key), entry) for key, entry in value.items()}
    if type(default) in (int, float) and (number := _number(value)) is not None:
        return _number_like(default, number)
    if type(default) in (str, bool) and type(value) is type(default):
        return value
    raise ValueError(value)


def _number_like(default: Any, number: float) -> float:
    """Return a number as its default's type. A fraction stays one, as for `temperature=0`."""
    if type(default) is int:
        return int(number) if number == int(number) else number
    return float(number) if type(default) is float else number


def _number(value: Any) -> float | None:
    """Return the value as a finite number, or None. Editors save numbers as text."""
    try:
        number = json.loads(value) if isinstance(value, str) else value
        return number if type(number) in (int, float) and math.isfinite(number) else None
    except (ValueError, OverflowError, RecursionError):
        return None


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the function's parameters, without *args and **kwargs."""
    every = inspect.signature(function).parameters.values()
    return [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def settings_of(function: Callable[..., Any]) -> list[Setting]:
    """Return a setting for each argument whose default is JSON data. Others keep theirs."""
    settings = []
    for parameter in parameters_of(function):
        name, default = parameter.name, parameter.default
        if default is parameter.empty or name == CONTEXT:
            continue
        try:
            plain = json.loads(json.dumps(default, allow_nan=False))
        except (TypeError, ValueError):
            continue
        # JSON would turn the keys of {0: "left"} into text, and an enum into its value.
        if not _survives_json(default):
            continue
        # A setting is stored. The function still gets a key, as its own default.
        if keys := [text for _, text in keys_in(plain, name)]:
            for key in keys:
                remember(key)
            continue
        if name in _RESERVED:
            raise InputError(f"A setting cannot be called '{name}'. Rename that argument.")
        stated = _without_none(_evaluated(parameter.annotation, function))[0]
        kind = (
            "count" if stated is int else _KINDS.get(type(default) if plain is not None else stated)
        )
        settings.append(Setting(name, kind or "json", plain))
    return settings


def _survives_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _survives_json(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(_survives_json, value))
    return value is None or type(value) in _KINDS


def arguments_for(
    function: Callable[..., Any], settings: Mapping[str, Any], ctx: Any
) -> dict[str, object]:
    """Return those of the settings that it takes, and `ctx` if it names that."""
    arguments = {}
    for parameter in parameters_of(function):
        if parameter.name == CONTEXT:
            arguments[CONTEXT] = ctx
        elif parameter.name in settings:
            arguments[parameter.name] = _with_tuples(parameter.default, settings[parameter.name])
    return arguments


def _with_tuples(default: Any, value: Any) -> Any:
    """Return JSON data with tuples wherever its default has them."""
    if isinstance(default, dict) and isinstance(value, dict):
        return {key: _with_tuples(default.get(key), entry) for key, entry in value.items()}
    if isinstance(default, (list, tuple)) and isinstance(value, list):
        models = chain(default, repeat(default[-1] if default else None))
        entries = list(map(_with_tuples, models, value))
        return tuple(entries) if isinstance(default, tuple) else entries
    return value


def input_ports_of(function: Callable[..., Any]) -> list[PortDef]:
    """Return a port for each argument without a default. It is optional if it may be None."""
    ports = []
    for parameter in parameters_of(function):
        if parameter.default is parameter.empty and parameter.name != CONTEXT:
            annotation, optional = _without_none(_evaluated(parameter.annotation, function))
            ports.append(PortDef(parameter.name, _wire_type(annotation), optional=optional))
    return ports


def output_ports_of(function: Callable[..., Any]) -> tuple[list[PortDef], bool]:
    """Return the ports, and whether they are the fields of the result."""
    result = _evaluated(inspect.signature(function).return_annotation, function)
    if result is None or result is type(None):
        return [], True
    result = _without_none(result)[0]
    is_record = inspect.isclass(result) and (
        dataclasses.is_dataclass(result)
        or hasattr(result, "_fields")
        or hasattr(result, "__total__")
    )
    fields = _fields_of(result) if is_record else {SINGLE_OUTPUT: result}
    stated = {name: _without_none(_evaluated(kind, function))[0] for name, kind in fields.items()}
    ports = [
        PortDef(name, _wire_type(kind), ground_truth="ground_truth" in _marks(kind))
        for name, kind in stated.items()
    ]
    return ports, is_record


def _fields_of(record: Any) -> dict[str, object]:
    if dataclasses.is_dataclass(record):
        return {field.name: field.type for field in dataclasses.fields(record)}
    annotations = getattr(record, "__annotations__", {})
    return {name: annotations.get(name) for name in getattr(record, "_fields", annotations)}


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    """Return what an annotation means. As text, it may name what only a type checker imports."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if not isinstance(text, str) or (item_type(text) or text) in WIRE_TYPES:
        return text
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(inspect.unwrap(function), "__globals__", None) or getattr(
        module, "__dict__", {}
    )
    try:
        return eval(text, dict(names))
    except Exception:  # noqa: BLE001 - any expression; its port then takes any value
        return Any


def _without_none(annotation: Any) -> tuple[Any, bool]:
    """Return `T | None` as T, and whether it was that."""
    is_union = getattr(annotation, "__origin__", None) is typing.Union
    if not (is_union or type(annotation).__name__ == "UnionType"):
        return annotation, False
    kinds = [kind for kind in annotation.__args__ if kind is not type(None)]
    return kinds[0] if len(kinds) == 1 else Any, len(kinds) < len(annotation.__args__)


def _marks(annotation: Any) -> list[str]:
    """Return the texts in `Annotated[T, ...]`."""
    return [mark for mark in getattr(annotation, "__metadata__", ()) if isinstance(mark, str)]


def _wire_type(annotation: Any) -> str:
    for text in [annotation] if isinstance(annotation, str) else _marks(annotation):
        if (item_type(text) or text) in WIRE_TYPES:
            return text
    if hasattr(annotation, "__metadata__"):
        return _wire_type(annotation.__origin__)
    if getattr(annotation, "__origin__", None) is list:
        item = _wire_type(next(iter(getattr(annotation, "__args__", ())), Any))
        # A LIST port joins its wires and wraps a single value, which plain data does not expect.
        return "ANY" if item == "ANY" or item_type(item) else f"LIST[{item}]"
    return _WIRE_TYPES.get(annotation, "ANY") if inspect.isclass(annotation) else "ANY"
