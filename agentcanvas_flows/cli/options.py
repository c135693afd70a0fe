"""Options that several commands take, and their conversion to request fields."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from ..errors import InputError, suggest


def _folder(name: str, text: str) -> Any:
    return Option(
        f"--{name}", metavar="DIR", help=f"{text} Can also be set with AGENTCANVAS_{name.upper()}."
    )


def _pairs(flag: str, shape: str, text: str) -> Any:
    return Option(flag, metavar=shape, help=f"{text} Repeatable.")


GRAPH_HELP = "A graph's name or file, or a function agent as FILE.py:NAME."
GraphName = Annotated[str, Argument(metavar="GRAPH", help=GRAPH_HELP)]
RunId = Annotated[str, Argument(metavar="RUN_ID", help="A run's id, name or folder.")]
RunIds = Annotated[
    list[str],
    Argument(
        metavar="RUN...", help="Run ids, folders or names. A name selects all runs that have it."
    ),
]
NameFilter = Annotated[str | None, Option("--name", help="Only runs of this name.")]
TagFilter = Annotated[list[str] | None, _pairs("--tag", "TAG", "Only runs that have this tag.")]
GraphFilter = Annotated[str | None, Option("--graph", help="Only runs of this graph.")]
StatusFilter = Annotated[
    list[str] | None,
    _pairs("--status", "STATUS", "Only runs with this status, such as incomplete."),
]
WorkspaceDir = Annotated[
    Path | None,
    _folder("workspace", "The folder of your graphs and nodesets. Default: ./workspace."),
]
OutDir = Annotated[Path | None, _folder("out", "The folder for results. Default: ./outputs.")]
DataDir = Annotated[Path | None, _folder("data", "The folder of datasets and scenes.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Split = Annotated[
    str | None,
    Option(
        help="The split (a named list of episodes). Default: the one that the graph names, or "
        "else the env's default."
    ),
]
Dataset = Annotated[str | None, Option(help="The dataset, if the env has several.")]
Count = Annotated[
    int | None,
    Option("--episodes", metavar="N", help="The number of episodes. Default: the whole split."),
]
Seed = Annotated[
    int | None,
    Option(metavar="N", help="The seed from which each episode's seed is derived. Default: 0."),
]
StepBudget = Annotated[
    int | None,
    Option(
        metavar="N",
        help="The most steps that an episode may take. Default: the env's limit, or else the "
        "graph's.",
    ),
]
LogLevel = Annotated[
    str | None,
    Option(
        envvar="AGENTCANVAS_LOG_LEVEL",
        help="How much to log each time a node runs: off, timing, values, or full (values and "
        "images; the default).",
    ),
]
CheckValues = Annotated[
    bool,
    Option("--check-values", help="Check that every value has the type that its port declares."),
]
AllowNodeErrors = Annotated[
    bool,
    Option(
        "--allow-node-errors",
        help="Score an episode in which a node logs an error or a hook fails, and warn.",
    ),
]
Sets = Annotated[
    list[str] | None,
    _pairs(
        "--set",
        "NODE.KEY=VALUE",
        "Change a node's setting. NODE is its id, and may contain * wildcards.",
    ),
]
Sweeps = Annotated[
    list[str] | None,
    _pairs(
        "--sweep", "NODE.KEY=A,B", "Make one run for each value of a setting, and compare the runs."
    ),
]
Swaps = Annotated[
    list[str] | None,
    _pairs("--swap", "OLD=NEW", "Use the nodeset NEW wherever the graph uses OLD."),
]
Hosted = Annotated[
    list[str] | None, _pairs("--host", "NODESET", "Run a nodeset in a process of its own.")
]
Attach = Annotated[
    list[str] | None,
    _pairs(
        "--attach", "NODESET", "Use the copy of this nodeset that `agentcanvas host` keeps loaded."
    ),
]
Selects = Annotated[
    list[str] | None,
    _pairs(
        "--select", "FIELD=VALUE", "Choose episodes by a field of the env's own, such as a task."
    ),
]
Env = Annotated[
    str | None, Option(metavar="NODESET|gym:ID", help="The env that a function agent plays in.")
]
EnvArgs = Annotated[
    list[str] | None,
    _pairs("--env-arg", "KEY=VALUE", "For a gym: env, an argument to pass to gymnasium.make."),
]


def pairs(texts: Sequence[str] | None, flag: str, shape: str) -> dict[str, str] | None:
    for text in texts or ():
        if "=" not in text or text.startswith("="):
            raise InputError(f"{flag} {text}: expected {shape}.")
    split = (text.partition("=") for text in texts or ())
    return {name.strip(): value for name, _, value in split} or None


def parse_value(text: str) -> Any:
    """JSON where it is JSON, else text. Python's spellings count: the text "False" is truthy."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text


def edits(
    sets: list[str] | None, swaps: list[str] | None, selects: list[str] | None = None
) -> dict[str, Any]:
    """The request fields for --set, --swap and --select."""
    return {
        "overrides": _typed(pairs(sets, "--set", "NODE.KEY=VALUE")),
        "swaps": pairs(swaps, "--swap", "OLD=NEW"),
        "selectors": _typed(pairs(selects, "--select", "FIELD=VALUE")),
    }


def env_arguments(texts: list[str] | None) -> dict[str, Any] | None:
    return _typed(pairs(texts, "--env-arg", "KEY=VALUE"))


def _typed(texts: dict[str, str] | None) -> dict[str, Any] | None:
    return texts and {name: parse_value(text) for name, text in texts.items()}


def parse_sweeps(texts: Sequence[str]) -> dict[str, list[Any]]:
    lists = pairs(texts, "--sweep", "NODE.KEY=a,b,c") or {}
    if len(lists) < len(texts):
        raise InputError("--sweep names a setting twice; give all its values in one list.")
    return {target: _parse_list(target, text) for target, text in lists.items()}


def _parse_list(target: str, text: str) -> list[Any]:
    """As JSON if it can be, so that a value may hold commas."""
    if isinstance(values := parse_value(f"[{text}]"), list):
        return values
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise InputError(f'--sweep {target}: a value is empty. For empty text, write "".')
    if any(part[0] in '"[{' and parse_value(part) == part for part in parts):
        raise InputError(f"--sweep {target}: to put a comma in a value, write all values as JSON.")
    return [parse_value(part) for part in parts]


def statuses(given: list[str] | None) -> Sequence[str]:
    from ..runs.results import RunStatus

    known = (*get_args(RunStatus), "unreadable")
    for status in (status for status in given or () if status not in known):
        raise InputError(f"--status {status}: there is no such status.{suggest(status, known)}")
    return given or ()


def parse_numbers(text: str | None, flag: str) -> list[int] | None:
    if text is None:
        return None
    try:
        return [int(part) for part in text.split(",") if part.strip()]
    except ValueError:
        raise InputError(f"{flag} {text}: expected whole numbers, such as 3,7.") from None
