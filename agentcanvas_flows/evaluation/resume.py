"""Planning the rest of an earlier run, or all of it again, as the same experiment."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from ..agents import is_agent_name
from ..agents.capture import capture
from ..agents.references import References, variables_of
from ..episodes.selection import check_limit
from ..errors import InputError
from ..files import read_json
from ..graph.model import Graph
from ..graph.storage import parse_graph, read_graph
from ..lanes.main import LaneWorker
from ..nodes.builtin.python_code import AGENT_FORMAT, Code
from ..nodes.builtin.python_nodes import PythonAgent
from ..paths import BUNDLED, using_data
from ..runs.conventions import STEP_BUDGET
from ..runs.error_bus import ErrorBus
from ..runs.folder import RunFolder
from ..runs.hashes import content_hash
from ..runs.inputs import read_inputs, some
from ..runs.marks import MarkBook
from ..runs.options import CHANGEABLE
from ..runs.results import RunSpec, RunState
from ..version import __version__
from .changes_since import changed_bundle, changes_since
from .job import Job, plan_job
from .projects import Move, restore
from .provenance import versions, with_texts
from .request import EvalRequest
from .sealing import copy_record

_CONTENT_CHECK_S = 60.0
# The options by which a resume extends a run.
_SIZES = {"sample", "episode_count"}


async def plan_resume(
    request: EvalRequest, agent: Callable[..., Any] | None = None, files: Sequence[Path] = ()
) -> Job:
    """Plan the episodes that a run lacks, or raise InputError if anything has changed.

    `agent` is the function agent, if the caller gave it again. For a rerun, `files` are further
    places to look for the files that it did not copy.
    """
    folder = RunFolder.locate(Path(str(request.out)), str(request.resume))
    if folder.is_held():
        raise InputError(f"Run {folder.run_id} is being run by another process.")
    earlier, inputs = folder.spec, read_inputs(folder.path)
    stored, move = read_graph(folder.path / "graph.json"), Move.of(folder, inputs, request)
    merged = _merged(request, earlier, move)
    if request.judge is None and (judge := MarkBook(folder.path).current):
        # `rescore` may have given it another judge than it began with.
        merged.judge = judge.profile
    if earlier.rerun_of and earlier.observed:
        restored = await restore(folder, inputs, merged, move, files)
        with restored.project.entered():
            job = await plan_job(restored.request.unedited(), restored.graph, earlier.env_revision)
        job.restored, notices = restored.folder, list[str]()
        changes = changed_bundle(job.spec.fingerprints, earlier)
    else:
        project = move.project(inputs)
        merged.workspace = merged.workspace and project.workspace_for(merged.workspace)
        with project.entered():
            job = await _plan_again(folder, request, merged, agent, stored, move)
            subject = job.subject
            changes, notices = await changes_since(
                folder, inputs, subject.opened, subject.plan, subject.workspace.roots, merged
            )
    job.subject.env_budget = earlier.env_budget
    spec = _extended(folder, merged, job.spec)
    if len(spec.episodes) > len(earlier.episodes):
        notices += [text for text in job.spec.notices if text not in earlier.notices]
        if spec.conventions != job.spec.conventions:
            spec.conventions = await _extended_conventions(earlier, job)
    changes += _changed_episodes(spec, job.spec)
    if not changes and not all(episode.content_hash for episode in earlier.episodes):
        changes, partly = await _changes_in_panel(job, folder)
        notices += partly
    if changes and not request.force:
        raise InputError(
            f"Run {earlier.rerun_of or folder.run_id} cannot be "
            f"{'played again' if earlier.rerun_of else 'resumed'}, because this changed: "
            f"{'; '.join(changes)}. Undo that, start a new run, or add --force to mix the results."
        )
    if changes:
        notices.append(
            f"Its results are mixed: it was resumed although this changed: {'; '.join(changes)}."
        )
    # A forced resume may have wired an oracle in, and release 0.1 did not look for one.
    unseen = [way for way in job.spec.privileged if way not in earlier.privileged]
    return Job(job.subject, spec, folder, notices, unseen, restored=job.restored, judge=job.judge)


def _check_growth(request: EvalRequest, earlier: RunSpec) -> None:
    """Raise InputError if the request asks for a size to which the run cannot be extended."""
    before, total = earlier.request, len(earlier.episodes)
    asked = request.model_dump(include=_SIZES, exclude_none=True)
    for name, count in ((n, c) for n, c in asked.items() if c != getattr(before, n)):
        flag = "--sample" if name == "sample" else "--episodes"
        if before.shard:
            why = "it is a shard. Merge the shards, and extend the merged run"
        elif before.sample is not None and name != "sample":
            why = "it is a sample. Give a larger --sample"
        elif before.sample is None and name == "sample":
            why = "its episodes are no sample. Start a new run"
        elif before.sample is None and (before.episode_indices or before.episode_selectors):
            why = "its episodes were chosen one by one. Play others in a new run, and merge the two"
        elif count != -1 and count < total:
            why = f"it has {total:,} episodes, and a run can only grow. Start a new run"
        else:
            check_limit(count)
            continue
        raise InputError(f"Run {earlier.run_id} cannot be resumed with {flag} {count}: {why}.")


def _extended(folder: RunFolder, request: EvalRequest, current: RunSpec) -> RunSpec:
    """Return the run's spec, with the further episodes that a larger size selects."""
    earlier, sizes = folder.spec, request.model_dump(include=_SIZES)
    if sizes == earlier.request.model_dump(include=_SIZES):
        return earlier
    own = {episode.key: episode for episode in earlier.episodes}
    # Not even --force allows this, since the result would be no sample of either split.
    is_resized = request.sample is not None and earlier.split_size != current.split_size
    if is_resized or own.keys() - {episode.key for episode in current.episodes}:
        raise InputError(
            f"Run {folder.run_id} cannot be extended, because the episodes that are selected now "
            f"do not go on from its own {len(own):,}. Check that its data is the same, or start a "
            "new run."
        )
    grown = {
        "request": earlier.request.model_copy(update=sizes),
        "episodes": [own.get(episode.key, episode) for episode in current.episodes],
        "split_size": current.split_size,
    }
    return earlier.model_copy(update=grown)


async def _extended_conventions(earlier: RunSpec, job: Job) -> dict[str, Any]:
    """Return the run's conventions, with those that its new episodes bring, as a scene may."""
    env, split = job.subject.env, earlier.split
    with using_data(job.request.data), ErrorBus().bridging_logs():
        own = await env.check_episodes(split, [e.episode_index for e in earlier.episodes])
        every = await env.check_episodes(split, [e.episode_index for e in job.spec.episodes])
    # Otherwise the env itself has changed, which the caller must see.
    is_same = all(earlier.conventions.get(name) == own.get(name) for name in own | every)
    return earlier.conventions | every if is_same else earlier.conventions


async def _plan_again(
    folder: RunFolder,
    given: EvalRequest,
    merged: EvalRequest,
    agent: Callable[..., Any] | None,
    stored: Graph,
    move: Move,
) -> Job:
    """Plan from the graph's own source where it still has one, so that an edit is noticed."""
    earlier, state = folder.spec, folder.state()
    source = Path(move.path(earlier.graph_path or ""))
    # A run that waited for a worker plays the graph as it was submitted, whatever was saved since.
    first_start = state.status == "queued" and len(state.submissions) == 1 and state.loaded is None
    is_bundled = source.is_relative_to(BUNDLED / "graphs")
    # An upgrade may have changed a bundled graph.
    is_superseded = earlier.release != __version__ if is_bundled else first_start
    plan = partial(plan_job, env_revision=earlier.env_revision)
    if agent is not None and not _is_stored(agent, stored):
        return await plan(merged, agent)
    # An agent of an earlier format would be compiled into another graph today.
    is_current = all(code.format == AGENT_FORMAT for code in _agents_in(stored))
    if is_agent_name(merged.graph_name) and is_current and not earlier.rerun_of:
        return await plan(merged)
    if source.is_file() and not is_superseded and not earlier.rerun_of:
        return await plan(merged.model_copy(update={"graph_name": str(source)}))
    moved = parse_graph(with_texts(stored.to_dict(), move.path), earlier.graph_name)
    return await plan(merged.unedited().model_copy(update={"overrides": given.overrides}), moved)


async def plan_rerun(run: str, options: Mapping[str, Any], files: Sequence[Path] = ()) -> Job:
    """Plan a new run of a stored run's code, files, settings and episodes.

    It is a copy of that run's record with no episode played, which is then resumed.
    """
    request = EvalRequest.build(resume=run, **options)
    for name in sorted(request.model_fields_set - CHANGEABLE):
        raise InputError(f"A rerun cannot change the run's {name}. Leave that out.")
    out = Path(str(request.out))
    source = RunFolder.locate(out, run)
    spec, state = source.spec.model_copy(), source.state()
    spec.rerun_of, spec.merged_from, spec.cap_group = source.run_id, [], None
    spec.request = spec.request.without("name", "tags", "ray_address", "ray_gpus")
    # The code that it plays is that of the first run's commit.
    commit = spec.environment.model_dump(include={"git_commit", "git_dirty"})
    spec.environment = versions().model_copy(update=commit)
    folder = RunFolder.create(out, spec, read_json(source.path / "graph.json"))
    try:
        copy_record(source.path, folder.path)
        if (whole := source.whole_selection()) is not None:
            folder.write_whole_selection(whole)
        kept = state.model_dump(include={"loaded", "fingerprints", "written_files"})
        folder.write_state(RunState(**kept))
        request.resume = str(folder.path)
        return await plan_resume(request, files=files)
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise


def _is_stored(agent: Callable[..., Any], stored: Graph) -> bool:
    """Return whether the graph holds this function. Its pickle differs from kernel to kernel."""
    now = capture(agent, ())
    return any(
        (code.name, code.source) == (now.name, now.source)
        and (not code.pickled or _behaviour(code.load()) == _behaviour(agent))
        for code in _agents_in(stored)
    )


def _agents_in(graph: Graph) -> list[Code]:
    return [Code.of(node.config) for node in graph.nodes if node.type == PythonAgent.node_type]


def _behaviour(agent: Callable[..., Any]) -> tuple[list[str], set[object]]:
    """Return a function's variables, bytecode and literals. A prompt keeps no source."""
    codes = [each for each in References(agent).objects if isinstance(each, CodeType)]
    literals = {c for code in codes for c in code.co_consts if isinstance(c, str | int | float)}
    return variables_of(agent), {code.co_code for code in codes} | literals


def _merged(request: EvalRequest, earlier: RunSpec, move: Move) -> EvalRequest:
    """Return the run's request, with its paths moved and with what the resume may change."""
    _check_growth(request, earlier)
    given = request.model_dump(exclude_unset=True)
    stored = with_texts(earlier.request.model_dump(), move.path)
    named = given.pop("graph_name", "") or earlier.graph_name
    if is_agent_name(named) and Path(named).name == Path(stored["graph_name"]).name:
        stored["graph_name"] = named
    same_graph = earlier.graph_name in (Path(named).name, Path(named).stem)
    # A setting may name its file in a new place. The graphs are compared later.
    overrides = given.get("overrides", {})
    if overrides and all(os.path.exists(os.path.expanduser(str(v))) for v in overrides.values()):  # noqa: PTH110, PTH111
        stored["overrides"] |= given.pop("overrides")
    fixed = [name for name in given.keys() - CHANGEABLE - _SIZES if given[name] != stored[name]]
    if fixed or not (same_graph or named == stored["graph_name"]):
        names = ", ".join(sorted(fixed) or ["graph_name"])
        raise InputError(
            f"A resume cannot change the run's {names}. Leave that out, or start a new run."
        )
    # A host that the first start attached to need not be up, and the labels may have been changed.
    kept = EvalRequest.checked(stored).without("force", "attach", "name", "tags")
    return kept.model_copy(update=given)


def _changed_episodes(earlier: RunSpec, current: RunSpec) -> list[str]:
    before, now = earlier.conventions, current.conventions
    # A resume keeps the run's budget, whatever the env's is by now.
    names = [n for n in before | now if before.get(n) != now.get(n) and n != STEP_BUDGET]
    changes = [f"the metrics' conventions ({', '.join(names)})"] if names else []
    if [e.key for e in earlier.episodes] != [e.key for e in current.episodes]:
        counts = f"{len(earlier.episodes)} to {len(current.episodes)}"
        return [*changes, f"the selected episodes, from {counts}"]
    pairs = zip(earlier.episodes, current.episodes, strict=True)
    return changes + _named([a.episode_index for a, b in pairs if a.content_hash != b.content_hash])


def _named(indices: list[int]) -> list[str]:
    return [f"the content of episode {some(list(map(str, indices)))}"] if indices else []


async def _changes_in_panel(job: Job, folder: RunFolder) -> tuple[list[str], list[str]]:
    """Choose finished episodes again, and return what changed and a notice if time ran out."""
    finished = [result for result in folder.results() if result.status == "completed"]
    changed, checked, deadline = [], 0, None
    with using_data(job.request.data):
        async with job.subject.query_lane() as query_lane:
            # From the end, where a change in the number of episodes shows.
            for result in reversed(finished):
                order = job.subject.order(result.model_copy(update={"episode_id": ""}))
                begun = await query_lane.ask(LaneWorker.begin, order)
                if content_hash(begun.content) != result.content_hash:
                    changed.append(result.episode_index)
                checked, deadline = checked + 1, deadline or time.monotonic() + _CONTENT_CHECK_S
                if time.monotonic() > deadline:
                    break
    partly = f"A resume checked the content of only {checked} of {len(finished)} episodes."
    return _named(sorted(changed)), [partly] if checked < len(finished) else []
