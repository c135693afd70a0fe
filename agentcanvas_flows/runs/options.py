"""The options of a run, each defined once.

One field here gives a flag of the command line, a Python keyword, a key of the API, a parameter of
the deployments and an attribute of `EvalRequest`. `--help` reads this module, so it imports only
the standard library.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, ParamSpec, TypeVar, dataclass_transform, get_type_hints

Kept = TypeVar("Kept")
Given = TypeVar("Given")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])
Call = ParamSpec("Call")
MAX_WORKERS = 256
# off: nothing. timing: who fired and how long. values: ports too. full: frames as well.
LogLevel = Literal["off", "timing", "values", "full"]
Effect = Literal[
    # Runs that differ in it are different experiments.
    "result",
    # Which episodes are played. A run's own list of episodes shows that.
    "episodes",
    # The graph, or the env that a function agent's graph is built for. The graph's hash shows both.
    "graph",
    "env",
    # Whether an episode completes, but not its score. A resume may change it; `compare` shows it.
    "completion",
    # No result depends on it, so a resume may change it.
    "nothing",
]


@dataclass(frozen=True)
class Option:
    """What the front ends need to know of an option, besides its type and its default."""

    help: str
    changes: Effect = "result"
    # By default the option's name, with dashes. None keeps it off the command line.
    flag: str | None = ""
    metavar: str | None = None
    envvar: str | None = None
    over_http: bool = True
    # It grows with the number of episodes, and is left out where only settings are wanted.
    bulky: bool = False


def option(default: object, help: str, **traits: Any) -> Any:
    """Declare an option. The traits are fields of `Option`, and pydantic's `ge`, `gt` and `le`."""
    limits = {name: traits.pop(name) for name in ("ge", "gt", "le") if name in traits}
    metadata = {"description": help, "option": Option(help, **traits)} | limits
    return field(default=default, kw_only=True, metadata=metadata)


class Accepting(Generic[Given, Kept]):
    """Tells type checkers that a keyword takes a wider type than the request keeps."""

    def __get__(self, request: object, owner: type) -> Kept:
        raise NotImplementedError

    def __set__(self, request: object, value: Given) -> None: ...

    def __class_getitem__(cls, types: tuple[type, type]) -> type:
        return types[1]


Folder = Accepting[str | Path | None, str | None]
Names = Accepting[Sequence[str] | None, list[str]]
Numbers = Accepting[Sequence[int] | None, list[int] | None]
Values = Accepting[Mapping[str, Any] | None, dict[str, Any]]
Objects = Accepting[Sequence[Mapping[str, Any]] | None, list[dict[str, Any]]]
# Several make a suite.
OneOrSeveral = Accepting[str | Sequence[str] | None, str | None]


def _folder(help: str, variable: str, changes: Effect = "nothing") -> Any:
    help += f" Can also be set with {variable}."
    return option(None, help, changes=changes, metavar="DIR", over_http=False)


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Keywords:
    """Type checkers and editors read a subclass's fields as the keywords of a call."""


class RunOptions(Keywords):
    """The options that `run` and `eval` share."""

    env: OneOrSeveral = option(
        None,
        "The env that a function agent plays in: a nodeset's name, or gym:ID.",
        changes="env",
        metavar="NODESET|gym:ID",
    )
    env_args: Values = option(
        {},
        "For a gym: env, the arguments to pass to gymnasium.make.",
        changes="env",
        flag="--env-arg",
        metavar="KEY=VALUE",
    )
    split: OneOrSeveral = option(
        None,
        "The split (a named list of episodes). Default: the one that the graph names, or else the "
        "env's default.",
        changes="episodes",
    )
    dataset: OneOrSeveral = option(None, "The dataset, if the env has several.")
    selectors: Values = option(
        {},
        "Choose episodes by a field of the env's own, such as a task.",
        flag="--select",
        metavar="FIELD=VALUE",
    )
    seed: int = option(0, "The seed from which each episode's seed is derived.")
    step_budget: int | None = option(
        None,
        "The most steps that an episode may take. Default: the env's limit, or else the graph's.",
        ge=1,
    )
    overrides: Values = option(
        {},
        "Change nodes' settings, each named NODE.KEY. NODE is an id, and may contain * wildcards.",
        changes="graph",
        flag="--set",
        metavar="NODE.KEY=VALUE",
    )
    swaps: Accepting[Mapping[str, str] | None, dict[str, str]] = option(
        {},
        "Use a new nodeset wherever the graph uses an old one.",
        changes="graph",
        flag="--swap",
        metavar="OLD=NEW",
    )
    log_level: LogLevel = option(
        "full",
        "How much to log each time a node runs: off, timing, values, or full (values and images).",
        changes="nothing",
        envvar="AGENTCANVAS_LOG_LEVEL",
    )
    record: bool = option(
        False,
        "Keep every observation, action and reward exactly, as data to train on.",
        changes="nothing",
    )
    check_values: bool = option(
        False, "Check that every value has the type that its port declares."
    )
    allow_node_errors: bool = option(
        False, "Score an episode in which a node logs an error or a hook fails, and warn."
    )
    hosted: Names = option(
        [],
        "Nodesets to run in processes of their own.",
        changes="nothing",
        flag="--host",
        metavar="NODESET",
    )
    workspace: Folder = _folder(
        "The folder of your graphs and nodesets. Default: ./workspace.", "AGENTCANVAS_WORKSPACE"
    )
    active_workspace_dir: Folder = option(
        None,
        "A second workspace, whose graphs and nodesets override those of the first.",
        changes="nothing",
        flag=None,
    )
    out: Folder = _folder("The folder for results. Default: ./outputs.", "AGENTCANVAS_OUT")
    data: Folder = _folder("The folder of datasets and scenes.", "AGENTCANVAS_DATA", "completion")


class EvalOptions(RunOptions):
    """The options of one run of `eval`."""

    episode_count: int | None = option(
        None,
        "The number of episodes. Default, or -1: the whole split.",
        changes="episodes",
        flag="--episodes",
        ge=-1,
    )
    sample: int | None = option(
        None,
        "Play this many episodes, spread over the split's scenes and tasks in proportion. A larger "
        "sample holds a smaller one. With --indices, it is drawn from those episodes.",
        changes="episodes",
        metavar="N",
        ge=1,
    )
    sample_seed: int = option(
        0, "The seed that draws the sample. --seed does not change a sample.", changes="episodes"
    )
    start_episode_index: int = option(
        0, "The index of the first episode.", changes="episodes", flag="--start", ge=0
    )
    episode_indices: Numbers = option(
        None,
        "Play only the episodes with these indices.",
        changes="episodes",
        flag="--indices",
        metavar="3,7",
        bulky=True,
    )
    episode_selectors: Accepting[
        Sequence[Mapping[str, Any]] | None, list[dict[str, Any]] | None
    ] = option(
        None,
        "Selectors that differ by episode: one object for each selected episode.",
        flag=None,
        bulky=True,
    )
    shard: str | None = option(
        None,
        "I/N divides the episodes into N parts and plays only part I, counted from 0. Join the "
        "parts with `agentcanvas merge`.",
        changes="episodes",
        metavar="I/N",
    )
    worker_count: int = option(
        1, "Episodes played at once.", changes="nothing", flag="--workers", ge=1, le=MAX_WORKERS
    )
    gpu_count: int | None = option(
        None,
        "Spread the workers over this many GPUs. Default: as few as they fit on.",
        changes="nothing",
        flag="--gpus",
        ge=1,
    )
    name: str | None = option(
        None,
        "A name for the run or the experiment, which other commands accept instead of its id.",
        changes="nothing",
    )
    tags: Names = option(
        [], "Tags for finding the run later.", changes="nothing", flag="--tag", metavar="TAG"
    )
    per_step_budget_sec: float | None = option(
        None,
        "Seconds allowed per step. An episode's time limit is this times its step budget.",
        changes="completion",
        flag="--step-timeout",
        metavar="SECONDS",
        gt=0,
    )
    retries: int = option(
        0, "How many times to retry a failed episode.", changes="completion", ge=0, le=100
    )
    strict: bool = option(
        False,
        "Fail an episode if a warning puts its result in doubt, as when a node uses a fallback in "
        "place of an answer.",
    )
    max_cost: float | None = option(
        None,
        "Stop once the run, or the whole experiment, has cost this many US dollars.",
        changes="nothing",
        metavar="USD",
        gt=0,
    )
    max_tokens: int | None = option(
        None,
        "Stop once the run, or the whole experiment, has used this many tokens.",
        changes="nothing",
        ge=1,
    )
    judge: str | None = option(
        None,
        "The LLM profile that marks open answers, or none to only collect them. Default: the "
        "profile named judge.",
        changes="completion",
        metavar="PROFILE",
    )
    judge_max_cost: float | None = option(
        None,
        "Stop the judge once it has cost this many US dollars on one run.",
        changes="nothing",
        metavar="USD",
        gt=0,
    )
    judge_max_tokens: int | None = option(
        None,
        "Stop the judge once it has used this many tokens on one run.",
        changes="nothing",
        ge=1,
    )
    model_cache: Literal["local", "all", "replay", "off"] | None = option(
        None,
        "Which model calls to cache: local (models on this machine; the default), all, replay (use "
        "only the cache, and fail on a miss) or off.",
        changes="completion",
        flag="--cache",
    )
    resume: str | None = option(
        None,
        "A run or an experiment to continue: only its missing and failed episodes are played. A "
        "larger --sample or --episodes extends it.",
        changes="nothing",
        metavar="RUN_ID",
        over_http=False,
    )
    force: bool = option(
        False,
        "Resume or rerun even if the graph, code, models or data changed, and mark the run as "
        "mixed.",
        changes="nothing",
    )
    attach: Names = option(
        [],
        "Nodesets to use from `agentcanvas host`, which keeps them loaded.",
        changes="nothing",
        metavar="NODESET",
    )
    priority: Literal["high", "normal", "low"] = option(
        "normal",
        "Which run starts first when several wait for memory: high, normal or low.",
        changes="nothing",
    )
    marginal_vram_mb: int = option(
        0,
        "GPU memory to reserve, if no earlier run has measured what the graph needs.",
        changes="nothing",
        flag="--vram",
        metavar="MB",
        ge=0,
    )
    exclusive_gpu: bool = option(False, "Let no other run use this run's GPU.", changes="nothing")
    ray_address: str | None = option(
        None,
        "Play the episodes on the Ray cluster at this address.",
        changes="nothing",
        flag="--ray",
        metavar="ADDRESS",
        over_http=False,
    )
    ray_gpus: float | None = option(
        None,
        "GPUs for each worker on Ray. Default: 1 if the graph asks for GPU memory.",
        changes="nothing",
        ge=0,
    )


class ExperimentOptions(EvalOptions):
    """The options of `eval`, with those that make an experiment of several runs."""

    seeds: Numbers = option(
        None, "Make one run for each of these seeds, and report them together.", metavar="0,1,2"
    )
    sweep: Accepting[Mapping[str, Sequence[Any]] | None, dict[str, list[Any]]] = option(
        {},
        "Make a variant for each value of a setting, and compare them.",
        metavar="NODE.KEY=A,B",
    )
    replace: Names = option(
        [], "Add a variant in which a node has another type.", metavar="NODE=TYPE"
    )
    remove: Names = option([], "Add a variant without this node and its wires.", metavar="NODE")
    variants: Objects = option(
        [],
        "The agents to compare. Each is an object with any of label, graph_name, overrides and "
        "swaps.",
        flag=None,
    )
    tasks: Objects = option(
        [],
        "The tasks of a suite. Each is an object with any of label, env, env_args, dataset, split "
        "and overrides.",
        flag=None,
    )


class AllOptions(ExperimentOptions):
    """Every field of a request."""

    graph_name: str = option(
        "",
        "A graph's name or file, a function agent as FILE.py:NAME, or a policy server as "
        "openpi:ws://HOST:PORT or vla-eval:ws://HOST:PORT.",
        changes="graph",
        flag=None,
    )


TYPES = get_type_hints(AllOptions)
OPTIONS: dict[str, Option] = {name: getattr(AllOptions, name).metadata["option"] for name in TYPES}
DEFAULTS = {name: getattr(AllOptions, name).default for name in TYPES}


def options_of(keywords: object) -> list[str]:
    """Return the names of the options that a subclass of `Keywords` has."""
    return [name for name in OPTIONS if hasattr(keywords, name)]


def changing(*effects: Effect) -> set[str]:
    """Return the names of the options that have one of these effects."""
    return {name for name, each in OPTIONS.items() if each.changes in effects}


def called_as(
    keywords: Callable[Call, Keywords],
) -> Callable[[Callable[..., Result]], Callable[Call, Result]]:
    """Have type checkers and editors take a function's parameters from a subclass of `Keywords`."""
    return lambda function: function


def spelt_out(keywords: type[Keywords]) -> Callable[[Function], Function]:
    """Show each of a function's `**options` in its signature and docstring, as notebooks need."""

    def decorate(function: Any) -> Any:
        signature, names = inspect.signature(function), options_of(keywords)
        *own, rest = signature.parameters.values()
        named = [
            inspect.Parameter(n, rest.KEYWORD_ONLY, default=DEFAULTS[n], annotation=TYPES[n])
            for n in names
        ]
        # A misspelt name still arrives, so that it can be answered with the closest one.
        function.__signature__ = signature.replace(parameters=[*own, *named, rest])
        lines = "".join(f"\n    {name}: {OPTIONS[name].help}" for name in names)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:{lines}"
        return function

    return decorate


# What may differ between the starts of one run.
CHANGEABLE = changing("nothing", "completion")
OF_EXPERIMENTS = [name for name in options_of(ExperimentOptions) if not hasattr(EvalOptions, name)]
# Several values of these make a suite, in which each combination is a task.
OF_TASKS = ("env", "dataset", "split")
BULKY = {name for name, each in OPTIONS.items() if each.bulky}
