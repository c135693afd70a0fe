"""Planning the rest of an earlier run, once it is sure to be the same experiment."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

from ..agents import is_agent_name
from ..agents.capture import capture
from ..agents.references import References
from ..agents.variables import variables_of
from ..errors import InputError
from ..graph.model import Graph
from ..graph.storage import read_graph
from ..lanes.messages import Begin
from ..nodes.builtin.python_code import Code
from ..nodes.builtin.python_nodes import PythonAgent
from ..paths import BUNDLED, using_data
from ..runs.conventions import STEP_BUDGET
from ..runs.folder import RunFolder
from ..runs.hashes import content_hash
from ..runs.results import RunSpec, RunState
from ..version import __version__
from .job import Job, plan_job
from .provenance import DATA_FILE, HOOK_SCRIPT, NAMED_FILE
from .request import EvalRequest

# What may differ between the starts of one run, since no result depends on it.
CHANGEABLE = {
    *("resume", "force", "out", "workspace", "active_workspace_dir", "data", "worker_count"),
    *("retries", "per_step_budget_sec", "log_level", "model_cache", "hosted", "attach"),
    *("priority", "marginal_vram_mb", "exclusive_gpu", "ray_address", "ray_gpus"),
    *("max_cost", "max_tokens", "gpu_count", "name", "tags"),
}
_CONTENT_CHECK_S = 60.0


async def plan_resume(request: EvalRequest, agent: Callable[..., Any] | None = None) -> Job:
    """`agent` is the function agent, if the caller gave it again."""
    folder = RunFolder.locate(Path(str(request.out)), str(request.resume))
    if folder.is_held():
        raise InputError(f"Run {folder.run_id} is being run by another process.")
    earlier = folder.spec
    merged = _merged(request, earlier)
    source = Path(earlier.graph_path or "")
    # A run that waited for a worker plays the graph as it was submitted, whatever was saved since.
    state = folder.state()
    first_start = state.status == "queued" and len(state.submissions) == 1 and state.loaded is None
    as_submitted = first_start and not source.is_relative_to(BUNDLED / "graphs")
    # An upgrade may have changed a bundled graph.
    upgraded = source.is_relative_to(BUNDLED / "graphs") and earlier.release != __version__
    stored = read_graph(folder.path / "graph.json")
    if agent is not None and not _is_stored(agent, stored):
        job = await plan_job(merged, agent)
    elif is_agent_name(merged.graph_name):
        job = await plan_job(merged)
    elif source.is_file() and not as_submitted and not upgraded:
        job = await plan_job(merged.model_copy(update={"graph_name": earlier.graph_path}))
    else:
        # The stored graph already has the overrides and swaps in it.
        unedited = merged.model_copy(
            update={"overrides": {}, "swaps": {}, "env": None, "env_args": {}}
        )
        job = await plan_job(unedited, stored)
    job.subject.env_budget = earlier.env_budget
    changes, notices = _changed_files(job, earlier, state)
    changes += _changed_episodes(earlier, job.spec)
    if not changes and not all(episode.content_hash for episode in earlier.episodes):
        changes, partly = await _changes_in_panel(job, folder)
        notices += partly
    if changes and not request.force:
        raise InputError(
            f"Run {folder.run_id} cannot be resumed, because this changed: {'; '.join(changes)}. "
            "Undo that, start a new run, or add --force to mix the results."
        )
    if changes:
        notices.append(
            f"Its results are mixed: it was resumed although this changed: {'; '.join(changes)}."
        )
    # A forced resume may have wired an oracle in, and the first release did not look for one.
    unseen = [way for way in job.spec.privileged if way not in earlier.privileged]
    return Job(job.subject, earlier, folder, notices, unseen)


def _is_stored(agent: Callable[..., Any], stored: Graph) -> bool:
    """A new notebook kernel pickles one function to other bytes, so those cannot be compared."""
    codes = [Code.of(node.config) for node in stored.nodes if node.type == PythonAgent.node_type]
    now = capture(agent, ())
    return any(
        (code.name, code.source) == (now.name, now.source)
        and (not code.pickled or _behaviour(code.load()) == _behaviour(agent))
        for code in codes
    )


def _behaviour(agent: Callable[..., Any]) -> tuple[list[str], set[object]]:
    """With the bytecode, since Python keeps no source of what is typed at its prompt."""
    codes = [each for each in References(agent).objects if isinstance(each, CodeType)]
    literals = {c for code in codes for c in code.co_consts if isinstance(c, str | int | float)}
    return variables_of(agent), {code.co_code for code in codes} | literals


def _merged(request: EvalRequest, earlier: RunSpec) -> EvalRequest:
    given = request.model_dump(exclude_unset=True)
    stored = EvalRequest.model_validate(earlier.request).model_dump() | {"force": False}
    named = Path(given.pop("graph_name", "") or earlier.graph_name)
    same_graph = (
        earlier.graph_name in (named.name, named.stem) or str(named) == stored["graph_name"]
    )
    fixed = [name for name in given.keys() - CHANGEABLE if given[name] != stored[name]]
    if fixed or not same_graph:
        names = ", ".join(sorted(fixed) or ["graph_name"])
        raise InputError(
            f"A resume cannot change the run's {names}. Leave that out, or start a new run."
        )
    # A host that the first start attached to need not be up, and the labels may have been changed.
    return EvalRequest.model_validate(stored | {"attach": [], "name": None, "tags": []} | given)


def _changed_files(job: Job, earlier: RunSpec, state: RunState) -> tuple[list[str], list[str]]:
    """What forbids a resume, and notices of changes that may be harmless."""
    before = state.fingerprints | earlier.fingerprints
    now = job.subject.hash_fired(state.fired_types) | job.spec.fingerprints
    changes = [name for name in sorted({*before, *now}) if before.get(name) != now.get(name)]
    changes = [name for name in changes if name not in state.written_files]
    if earlier.audited:
        unsure = [name for name in changes if name.startswith(NAMED_FILE)]
        notice = f"This changed between two starts of the run: {_some(unsure)}."
    else:
        bundled = {f"nodeset {entry.name}" for entry in job.subject.nodesets if entry.bundled}
        kinds = (DATA_FILE, NAMED_FILE, HOOK_SCRIPT)
        unsure = [name for name in changes if name in bundled or name.startswith(kinds)]
        notice = (
            "An earlier release began this run, so its resume could not check that these are the "
            f"same: {_some(unsure)}."
        )
    return [name for name in changes if name not in unsure], [notice] if unsure else []


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")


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
    return [f"the content of episode {_some(list(map(str, indices)))}"] if indices else []


async def _changes_in_panel(job: Job, folder: RunFolder) -> tuple[list[str], list[str]]:
    """Without a listing, an episode's content is known only by choosing it again."""
    finished = [result for result in folder.results() if result.status == "completed"]
    changed, checked, deadline = [], 0, None
    with using_data(job.request.data):
        async with job.subject.query_lane() as query_lane:
            # From the end, where a change in the number of episodes shows.
            for result in reversed(finished):
                order = job.subject.order(result).model_copy(update={"listed_id": ""})
                begun = await query_lane.ask(Begin(order=order))
                if content_hash(begun.content) != result.content_hash:
                    changed.append(result.episode_index)
                checked, deadline = checked + 1, deadline or time.monotonic() + _CONTENT_CHECK_S
                if time.monotonic() > deadline:
                    break
    partly = f"A resume checked the content of only {checked} of {len(finished)} episodes."
    return _named(sorted(changed)), [partly] if checked < len(finished) else []
