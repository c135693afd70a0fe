"""The form that a model's answer, or a tool's arguments, must have. Runs on Python 3.8."""

from __future__ import annotations

import importlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Mapping

from ..errors import InputError, describe

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_MAX_FAULTS = 5
# The oldest release of each that serves, and a name that much older ones lack.
_LIBRARIES = {"pydantic": ("2", "TypeAdapter"), "jsonschema": ("4.18", "Draft202012Validator")}


class MisfitError(ValueError):
    """What a model wrote does not have the form asked for. The message is meant for the model."""


@dataclass(frozen=True)
class Schema:
    json_schema: dict[str, Any]
    # Returns the value that a text of valid JSON stands for, or raises MisfitError.
    convert: Callable[[str], Any]

    def read(self, text: str) -> Any:
        """Return the value of the JSON in a text, which may have a fence or words around it."""
        braced = text[text.find("{") : text.rfind("}") + 1]
        for candidate in (text, *_FENCED.findall(text), braced):
            if is_json(candidate):
                return self.convert(candidate)
        raise MisfitError("it is not one JSON value")


def is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        # Python would take NaN, which passes every bound.
        json.loads(text, parse_constant=int)
        return True
    return False


def schema_of(stated: Any) -> Schema:
    """Return the Schema for a JSON Schema, or for a type such as a pydantic model."""
    return _of_json(dict(stated)) if isinstance(stated, Mapping) else _of_type(stated)


def library(name: str) -> Any:
    """Return a library that a host's own Python may lack."""
    release, sign = _LIBRARIES[name]
    with suppress(ImportError):
        if hasattr(module := importlib.import_module(name), sign):
            return module
    raise InputError(f'this Python needs a further library. Run: pip install "{name}>={release}"')


def _of_json(stated: dict[str, Any]) -> Schema:
    jsonschema = library("jsonschema")
    from referencing import Registry

    kind = jsonschema.validators.validator_for(stated, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(stated)
    except jsonschema.SchemaError as error:
        raise InputError(f"the schema is invalid at {error.json_path}: {error.message}") from None
    if not stated.keys() & kind.VALIDATORS.keys():
        example = '{"type": "object", "properties": {...}, "required": [...]}'
        raise InputError(f"the schema asks for nothing. Write a JSON Schema, such as {example}.")
    # With a registry of its own, it fetches no `$ref` from the network.
    validator = kind(stated, registry=Registry())

    def convert(text: str) -> Any:
        value = json.loads(text)
        if faults := [(e.absolute_path, e.message) for e in validator.iter_errors(value)]:
            raise _misfit(faults)
        return value

    return Schema(stated, convert)


def _of_type(stated: Any) -> Schema:
    pydantic = library("pydantic")
    try:
        adapter = pydantic.TypeAdapter(stated)
        json_schema = adapter.json_schema()
    except Exception as error:  # noqa: BLE001 - pydantic's errors here share no base
        cause = describe(error).partition(". ")[0].partition("\n")[0]
        raise InputError(f"{stated!r:.60} cannot be written as a JSON Schema: {cause}") from None

    def convert(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise _misfit((fault["loc"], fault["msg"]) for fault in error.errors()) from None

    return Schema(json_schema, convert)


def _misfit(faults: Iterable[tuple[Iterable[object], str]]) -> MisfitError:
    told = [f"{'.'.join(map(str, path)) or 'the value'}: {fault:.300}" for path, fault in faults]
    return MisfitError("; ".join(told[:_MAX_FAULTS]))
