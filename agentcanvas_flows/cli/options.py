"""The arguments and flags that commands share. A request's flags derive from its fields."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from typer import Argument, Option

from ..errors import InputError
from ..runs.options import DEFAULTS, OPTIONS, TYPES

Command = TypeVar("Command", bound=Callable[..., None])
_SUITE = " Repeat it to make a suite."


def taking(*names: str, repeated: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each of these options. It gets them as `**flags`, to `parse`.

    Those that are `repeated` take several values, to make a suite.
    """

    def decorate(command: Any) -> Any:
        *own, rest = inspect.signature(command, eval_str=True).parameters.values()
        flags = [
            inspect.Parameter(
                name,
                rest.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[list[str] | None, _flag(name, _SUITE)]
                if name in repeated
                else Annotated[_typed_as(name) | None, _flag(name)],
            )
            for name in names
            if OPTIONS[name].flag is not None
        ]
        command.__signature__ = inspect.Signature([*own, *flags])
        return command

    return decorate


def parse(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request's fields for the flags that were given, or raise InputError."""
    return {name: _parsed(name, given) for name, given in flags.items() if given not in (None, [])}


def _parsed(name: str, given: Any) -> object:
    kind = _kind(name)
    if name == "sweep":
        return parse_sweeps(given)
    if kind == list[int]:
        return _parse_numbers(given, _spelling(name))
    if get_origin(kind) is not dict:
        return given
    texts = pairs(given, _spelling(name), OPTIONS[name].metavar or "KEY=VALUE")
    read = _parse_setting if name == "overrides" else parse_value
    return texts if kind == dict[str, str] else {key: read(texts[key]) for key in texts}


def _kind(name: str) -> Any:
    """Return an option's type, without the None that leaves it unset."""
    kind = TYPES[name]
    return get_args(kind)[0] if type(None) in get_args(kind) else kind


def _typed_as(name: str) -> Any:
    """Return the type that Typer reads. The request checks choices and limits."""
    kind = _kind(name)
    if kind == list[str] or get_origin(kind) is dict:
        return list[str]
    if OPTIONS[name].metavar == "DIR":
        return Path
    return kind if kind in (bool, int, float) else str


def _spelling(name: str) -> str:
    return OPTIONS[name].flag or f"--{name.replace('_', '-')}"


def _flag(name: str, more: str = "") -> Any:
    option, kind, default = OPTIONS[name], _typed_as(name), DEFAULTS[name]
    text = option.help + more
    if kind == list[str]:
        text += " Repeatable."
    elif kind is not bool and default is not None:
        text += f" Default: {default}."
    metavar = option.metavar or ("N" if kind in (int, float) else None)
    return Option(_spelling(name), metavar=metavar, help=text, envvar=option.envvar)


def repeatable(flag: str, shape: str, text: str) -> Any:
    return Option(flag, metavar=shape, help=f"{text} Repeatable.")


GRAPH_HELP = OPTIONS["graph_name"].help
GraphName = Annotated[str, Argument(metavar="GRAPH", help=GRAPH_HELP)]
RunId = Annotated[str, Argument(metavar="RUN_ID", help="A run's id, name or folder.")]
RunIds = Annotated[
    list[str],
    Argument(
        metavar="RUN...", help="Run ids, folders or names. A name selects all runs that have it."
    ),
]
WorkspaceDir = Annotated[Path | None, _flag("workspace")]
OutDir = Annotated[Path | None, _flag("out")]
DataDir = Annotated[Path | None, _flag("data")]
FOLDERS = ("workspace", "out", "data")
JudgeProfile = Annotated[
    str | None,
    Option("--judge", metavar="PROFILE", help="The LLM profile that marks open answers."),
]
JudgeMaxCost = Annotated[
    float | None,
    Option(metavar="USD", min=0, help="Stop the judge once it has cost this many US dollars."),
]
JudgeMaxTokens = Annotated[
    int | None, Option(metavar="N", min=1, help="Stop the judge once it has used this many tokens.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


def pairs(texts: Sequence[str] | None, flag: str, shape: str) -> dict[str, str]:
    """Split each NAME=VALUE, or raise InputError."""
    for text in texts or ():
        if "=" not in text or text.startswith("="):
            raise InputError(f"{flag} {text}: expected {shape}.")
    split = (text.partition("=") for text in texts or ())
    return {name.strip(): value for name, _, value in split}


def parse_value(text: str) -> Any:
    """Read text as JSON, or as Python's True, False or None. Other text stays text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text


def _parse_setting(text: str) -> Any:
    from ..nodes.edits import RespeltNumber

    value = parse_value(text)
    return RespeltNumber(value) if type(value) is float and repr(value) != text.strip() else value


def parse_sweeps(texts: Sequence[str]) -> dict[str, list[Any]]:
    lists = pairs(texts, "--sweep", "NODE.KEY=a,b,c")
    if len(lists) < len(texts):
        raise InputError("--sweep names a setting twice; give all its values in one list.")
    return {target: _parse_list(target, text) for target, text in lists.items()}


def _parse_list(target: str, text: str) -> list[Any]:
    """Split a sweep's values. They are read as JSON if they can be, so one may hold commas."""
    parts = [part.strip() for part in text.split(",")]
    if isinstance(values := parse_value(f"[{text}]"), list) and len(values) != len(parts):
        return values
    if not all(parts):
        raise InputError(f'--sweep {target}: a value is empty. For empty text, write "".')
    if any(part[0] in '"[{' and parse_value(part) == part for part in parts):
        raise InputError(f"--sweep {target}: to put a comma in a value, write all values as JSON.")
    return [_parse_setting(part) for part in parts]


def _parse_numbers(text: str, flag: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",") if part.strip()]
    except ValueError:
        raise InputError(f"{flag} {text}: expected whole numbers, such as 3,7.") from None
