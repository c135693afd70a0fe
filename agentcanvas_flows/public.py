"""The Python API. `agentcanvas_flows` exports these names; all other modules are internal."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, overload

from pydantic import BaseModel

from .agents import EnvChoice
from .analysis.comparison import compare_groups
from .analysis.experiments import conclude_experiment
from .analysis.exporting import episodes_as_frame
from .analysis.merging import merge_experiments, merge_runs
from .analysis.notebook import Comparison, Experiment, Search, Summary
from .analysis.rejudging import judge_runs
from .analysis.rescoring import GivenScorer, rescore_runs
from .analysis.search_planning import SearchOptions
from .analysis.seeds import SeedGroup
from .analysis.stored import StoredRun
from .analysis.stored_episode import StoredEpisode as StoredEpisode
from .builder.graph import Graph, NodeHandle
from .editing import drawing
from .editing.drawing import Drawing
from .editing.level import read_level
from .editing.saving import writing
from .episodes import env_check
from .errors import AgentCanvasError as AgentCanvasError
from .errors import GraphError as GraphError
from .errors import InputError, suggest
from .evaluation.judging import JudgeChoice
from .evaluation.request import EvalRequest
from .evaluation.single import RunResult, run_once
from .files import write_atomically
from .flows.launching import (
    Agents,
    asks_for_experiment,
    launch,
    launch_experiment,
    launch_search,
    prepare_evaluation,
    prepare_rerun,
)
from .flows.server import EmbeddedServer
from .graph.report import Report
from .graph.storage import read_graph_as, write_graph
from .llm.spending import Caps
from .nodes import Chunk as Chunk
from .nodes import call as call
from .nodes import node as node
from .nodes import observes as observes
from .nodes import uses as uses
from .paths import out_folder, workspace_folder
from .runs import results
from .runs.experiments import ExperimentFolder, runs_by_task
from .runs.folder import RunFolder
from .runs.index import stored_summary
from .runs.log import NodeLogEntry, read_firings
from .runs.options import (
    EvalOptions,
    ExperimentOptions,
    RunOptions,
    called_as,
    options_of,
    spelt_out,
)
from .runs.steps import RecordedSteps as RecordedSteps
from .runs.steps import read_recording as read_recording
from .workspace import Source, open_workspace

Result = TypeVar("Result")
Record = TypeVar("Record", bound=BaseModel)
# A sweep is an experiment.
Sweep = Experiment
# Ids, names or folders.
Runs: TypeAlias = "str | Path | Summary | Run | Experiment | Sequence[str | Path | Summary | Run]"


def load_graph(name_or_path: str | Path, *, workspace: str | Path | None = None) -> Graph:
    """Read a graph from a file, or by name from the workspace or the bundled graphs."""
    graph = read_graph_as(Graph, open_workspace(workspace).find_graph(str(name_or_path)))
    return graph.use_workspace(workspace) if workspace else graph


def agent_graph(
    agent: str | Callable[..., Any],
    env: str,
    *,
    env_args: Mapping[str, Any] | None = None,
    workspace: str | Path | None = None,
) -> Graph:
    """Return the graph that a function agent compiles to, to draw, extend, or save and deploy."""
    opened = open_workspace(workspace).open(agent, env=EnvChoice.of(env, env_args))
    graph = Graph.model_validate(opened.graph.model_dump(by_alias=True, exclude_unset=True))
    return graph.use_workspace(workspace) if workspace else graph


def save_graph(graph: Graph, path: str | Path) -> None:
    """Write a graph with every key that it was read with."""
    write_graph(graph, Path(path))


def validate(
    graph: Source,
    *,
    workspace: str | Path | None = None,
    swaps: Mapping[str, str] | None = None,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> Report:
    """Find every fault of a graph: see the result's `ok`, `errors` and `warnings`."""
    return open_workspace(workspace).check(
        _unchained(graph), swaps, env=EnvChoice.of(env, env_args)
    )


def draw(
    graph: Source, *, to: str | Path | None = None, workspace: str | Path | None = None
) -> Drawing:
    """Return a picture of a graph, which a notebook shows. `to` names an SVG file for it."""
    path = None if to is None else Path(to).expanduser()
    if path and path.suffix.lower() != ".svg":
        raise InputError(f"{path}: the picture is an SVG. End its name with .svg.")
    opened = open_workspace(workspace).open(_unchained(graph))
    picture = drawing.draw(read_level(opened.graph, opened.catalog))
    if path:
        with writing(path):
            write_atomically(path, picture.svg.encode())
    return picture


def check_env(
    name: str,
    *,
    workspace: str | Path | None = None,
    split: str | None = None,
    data: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> Report:
    """Find every fault of an env nodeset or of gym:ID: see `ok`, `errors` and `warnings`."""
    request = EvalRequest.build(split=split, data=data)
    space, choice = open_workspace(workspace), EnvChoice(name, env_args or {})
    return _off_the_loop(
        lambda: asyncio.run(env_check.check_env(choice, space, request.split, request.data))
    )


class _RunCall(RunOptions):
    graph: Source = field(kw_only=False)
    episode_index: int | None = None


class _EvaluateCall(EvalOptions):
    graph: Source | None = field(default=None, kw_only=False)


class _ExperimentCall(ExperimentOptions):
    graph: Agents = field(kw_only=False)


class _SweepCall(_ExperimentCall):
    values: Mapping[str, Sequence[Any]] = field(kw_only=False)


class _SearchCall(ExperimentOptions):
    agents: Agents = field(default=None, kw_only=False)
    budget: int | None = None
    ranges: Mapping[str, str | Sequence[Any]] | None = None
    trials: int | None = None
    metric: str | None = None
    better: str | None = None
    holdout: str | None = None


class _RerunCall(EvalOptions):
    run: str | Path | Summary | Run = field(kw_only=False)
    files: Sequence[str | Path] = ()


@called_as(_RunCall)
@spelt_out(RunOptions)
def run(graph: Source, *, episode_index: int | None = None, **options: Any) -> RunResult:
    """Play a graph or an agent once, in this process. It raises InputError if that is refused."""
    known = options_of(RunOptions)
    for name in options.keys() - set(known):
        raise InputError(f"run() has no option '{name}'. It has: {', '.join(known)}.")
    indices = None if episode_index is None else [episode_index]
    request = EvalRequest.build(episode_indices=indices, **options)
    if request.tasks:
        raise InputError("run() plays one episode. Give one env, dataset and split.")
    return _off_the_loop(lambda: asyncio.run(run_once(request, _unchained(graph))))


@overload
@called_as(_EvaluateCall)
def evaluate() -> Summary: ...  # type: ignore[overload-overlap]


@overload
@called_as(_ExperimentCall)
def evaluate() -> Experiment: ...


@spelt_out(ExperimentOptions)
def evaluate(graph: Agents = None, **options: Any) -> Summary | Experiment:
    """Evaluate a graph, or a function agent in an `env`, as a Prefect flow.

    It raises InputError if nothing could be played. Failed episodes do not raise: see `status`.
    Several agents (a list, or a dict by label), seeds, tasks or settings make an Experiment.
    """
    source = _unchained(graph)
    with EmbeddedServer.started_for(options) as server:
        if asks_for_experiment(source, options):
            return _result(Experiment, lambda: launch_experiment(source, options, server))
        source = source[0] if isinstance(source, list) else source
        return _result(Summary, lambda: launch(prepare_evaluation(source, options), server))


@called_as(_SweepCall)
@spelt_out(ExperimentOptions)
def sweep(graph: Agents, values: Mapping[str, Sequence[Any]], **options: Any) -> Experiment:
    """Evaluate every combination of `values`, keyed "NODE.KEY", on the same episodes and seeds."""
    if not values or options.get("sweep"):
        raise InputError('Give a sweep\'s settings as `values`, such as {"NODE.KEY": [a, b]}.')
    options["sweep"] = values
    with EmbeddedServer.started_for(options) as server:
        return _result(Experiment, lambda: launch_experiment(_unchained(graph), options, server))


@called_as(_SearchCall)
@spelt_out(ExperimentOptions)
def search(
    agents: Agents = None,
    *,
    budget: int | None = None,
    ranges: Mapping[str, str | Sequence[Any]] | None = None,
    trials: int | None = None,
    metric: str | None = None,
    better: str | None = None,
    holdout: str | None = None,
    **options: Any,
) -> Search:
    """Find the best variant within `budget` episodes, and score it on held-out episodes.

    The variants are the agents with each combination of `sweep`, or else `trials` draws from those
    and from `ranges`, such as {"NODE.KEY": (0, 1)}. The first is the baseline. With `resume`, they
    are added to a stored search, and `budget` and `trials` are its new totals.
    """
    own = SearchOptions(budget, ranges or {}, trials, metric, better, holdout)
    with EmbeddedServer.started_for(options) as server:
        return _result(Search, lambda: launch_search(_unchained(agents), options, own, server))


@called_as(_RerunCall)
def rerun(
    run: str | Path | Summary | Run, *, files: Sequence[str | Path] = (), **options: Any
) -> Summary:
    """Play a run's stored code, small files, profiles, settings and episodes again, as a new run.

    `files` are files or folders in which to look for what the run did not copy. Of the options, it
    takes those that a resume may change.
    """
    with EmbeddedServer.started_for(options) as server:
        return _result(
            Summary, lambda: launch(prepare_rerun(_name_of(run), options, files), server)
        )


def compare(
    a: Runs,
    b: Runs,
    *,
    out: str | Path | None = None,
    metric: str | None = None,
    gap: float | None = None,
    task: str | None = None,
) -> Comparison:
    """Compare B with A, each a run or several seeds. It raises InputError if it cannot.

    A side may be "EXPERIMENT/VARIANT". Of a suite, `task` names the task to compare them on.
    """
    pairs = sides_by_task(a, b, out, task)
    if len(pairs) > 1:
        raise InputError(f"Comparison is within each task. Give `task`: {', '.join(pairs)}.")
    ((first, second),) = pairs.values()
    return Comparison.model_validate(compare_groups(first, second, metric, gap))


def sides_by_task(
    a: Runs, b: Runs, out: str | Path | None, task: str | None
) -> dict[str, tuple[SeedGroup, SeedGroup]]:
    """Return A and B on each task that both have, or on the one given. No suite has one, ""."""
    sides = [runs_by_task(out_folder(out), _names_of(side)) for side in (a, b)]
    suites = [side for side in sides if "" not in side]
    labels = [label for label in suites[0] if label in suites[-1]] if suites else [""]
    if task is not None and (not suites or task not in labels):
        raise InputError(f"These are not both suites with a task '{task}'.{suggest(task, labels)}")
    if not labels or (len(suites) == 1 and task is None):
        raise InputError(
            f"A suite is compared within each task. Give one with --task: {', '.join(labels)}."
            if labels
            else "These suites have no task in common."
        )
    return {
        label: (_seed_group(sides[0], label), _seed_group(sides[1], label))
        for label in (labels if task is None else [task])
    }


def _seed_group(side: Mapping[str, list[RunFolder]], task: str) -> SeedGroup:
    runs = list(map(StoredRun, side.get(task) or side[""]))
    try:
        return SeedGroup.checked(runs)
    except InputError as error:
        raise InputError(f"{error} For one variant of an experiment, give EXPERIMENT/2.") from None


def merge(
    runs: Runs | Sequence[Experiment], *, name: str | None = None, out: str | Path | None = None
) -> Any:
    """Make one new run of an evaluation's shards, and return its Summary.

    Of an experiment's shards it makes an Experiment. Either is `incomplete` if one is missing.
    """
    root, texts = out_folder(out), _names_of(runs)
    parts = [
        part for text in texts for part in ([text] if Path(text).parent.name else text.split(","))
    ]
    found = [ExperimentFolder.all_meant_by(root, part.strip(), shards=True) for part in parts]
    if found and all(found):
        merged = merge_experiments([folder for each in found for folder in each], root, name)
        return Experiment.model_validate(conclude_experiment(merged))
    shards = RunFolder.locate_all(root, texts, shards=True)
    return Summary.model_validate(merge_runs(shards, root, name))


def rescore(
    run: str | Path | Summary | Run,
    metric: GivenScorer | None = None,
    *,
    judge: str | None = None,
    judge_max_cost: float | None = None,
    judge_max_tokens: int | None = None,
    data: str | Path | None = None,
    rates: Sequence[str] = (),
    workers: int | None = None,
    workspace: str | Path | None = None,
    out: str | Path | None = None,
) -> Summary:
    """Add what a function, a Scorer or "FILE.py:NAME" gives for each StoredEpisode.

    Or have `judge`, an LLM profile, mark the run's open answers.
    """
    folder = RunFolder.locate(out_folder(out), _name_of(run))
    if (metric is None) == (not judge):
        raise InputError("Give a metric to add, or a judge: one of the two.")
    if metric is None:
        choice = JudgeChoice(judge, Caps(judge_max_cost, judge_max_tokens), workers=workers)
        return _result(Summary, lambda: judge_runs([folder], choice, workspace, data)[0])
    root = workspace_folder(workspace)
    return _result(Summary, lambda: rescore_runs([folder], metric, root, rates, workers)[0])


def _unchained(graph: Any) -> Any:
    """Return the graph of a chain of calls that ended with `add`, and anything else as it is."""
    if isinstance(graph, list | tuple):
        return list(map(_unchained, graph)) or None
    if isinstance(graph, Mapping):
        return {label: _unchained(each) for label, each in graph.items()}
    return graph.graph if isinstance(graph, NodeHandle) else graph


def _names_of(runs: Runs | Sequence[Experiment]) -> list[str]:
    each = [runs] if isinstance(runs, str | Path | results.Summary | Run | Experiment) else runs
    return [one.experiment_dir if isinstance(one, Experiment) else _name_of(one) for one in each]


def _name_of(run: str | Path | Summary | Run) -> str:
    run = run.summary if isinstance(run, Run) else run
    return run.run_dir if isinstance(run, results.Summary) else str(run)


class Run:
    """A stored evaluation."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.path = folder.path
        self.summary = Summary.model_validate(stored_summary(folder))

    @property
    def graph(self) -> Graph:
        """The graph as it was run, with overrides and swaps applied."""
        return read_graph_as(Graph, self.path / "graph.json")

    def log(self, episode_index: int) -> Iterator[NodeLogEntry]:
        """Yield the firings of an episode's latest attempt, in order."""
        folder = self._folder.episode_dir(self._key_of(episode_index))
        return filter(None, read_firings(folder / "log.jsonl"))

    def episode(self, episode_index: int) -> StoredEpisode:
        """Return what was kept of an episode's latest attempt, as a scorer gets it."""
        if (result := self._folder.result(self._key_of(episode_index))) is None:
            raise InputError(f"Run {self._folder.run_id} has not played episode {episode_index}.")
        return StoredEpisode(self._folder, result)

    def _key_of(self, episode_index: int) -> str:
        keys = [e.key for e in self._folder.spec.episodes if e.episode_index == episode_index]
        if not keys:
            raise InputError(f"Run {self._folder.run_id} has no episode {episode_index}.")
        return keys[0]

    def to_dataframe(self) -> Any:
        """Return a pandas row for each selected episode, with `on_failure` where one failed."""
        return episodes_as_frame([StoredRun(self._folder)])


def open_run(id_or_path: str | Path, *, out: str | Path | None = None) -> Run:
    """Open an evaluation, finished or not, by its id, its name or its folder."""
    return Run(RunFolder.locate(out_folder(out), str(id_or_path)))


def open_experiment(id_or_path: str | Path, *, out: str | Path | None = None) -> Experiment:
    """Return the result of an experiment, finished or not, by its id, its name or its folder."""
    folder = ExperimentFolder.locate(out_folder(out), str(id_or_path))
    return Experiment.model_validate(conclude_experiment(folder))


def _result(kind: type[Record], work: Callable[[], BaseModel]) -> Record:
    return kind.model_validate(_off_the_loop(work))


def _off_the_loop(work: Callable[[], Result]) -> Result:
    """Do the work, in another thread if this one runs an event loop, as a notebook's does."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
    return work()
