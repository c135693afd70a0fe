"""Whether two runs are of one experiment: its parts, or its seeds."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ..evaluation.models import ServedModels, model_changes
from ..evaluation.provenance import NAMED_FILE
from ..evaluation.request import DEFAULTS
from ..evaluation.resume import CHANGEABLE
from .stored import StoredRun

# The request fields that choose episodes, which the runs' own lists of episodes show.
_SELECTING = {"shard", "episode_count", "start_episode_index", "episode_indices", "split"}
# These show in the graph's hash.
_IN_THE_GRAPH = {"graph_name", "overrides", "swaps", "env", "env_args"}


def differences(a: StoredRun, b: StoredRun, ignoring: Collection[str] = ()) -> list[str]:
    """What can change a result and differs, a phrase each. `ignoring` names request fields."""
    first, second = _facts(a, ignoring), _facts(b, ignoring)
    found = [
        f"{name} ({first.get(name)!r:.60} and {second.get(name)!r:.60})"
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    # A file that a node only may read would not stop a resume either.
    found += [name for name in _changed_files(a, b) if not name.startswith(NAMED_FILE)]
    if a.state.loaded is not None and b.state.loaded is not None:
        found += [f"models: {change}" for change in model_changes(a.state.loaded, b.state.loaded)]
    served = ServedModels(a.summary.episodes).mismatches(ServedModels(b.summary.episodes))
    return found + [f"models: {change}" for change in served]


def doubts(runs: Sequence[StoredRun]) -> list[str]:
    """A warning, if files that the code names but may not read were not the same for all."""
    changed = {name for run in runs[1:] for name in _changed_files(runs[0], run)}
    names = sorted(name for name in changed if name.startswith(NAMED_FILE))
    ids, more = ", ".join(run.folder.run_id for run in runs), " and more" * (len(names) > 5)
    warning = (
        f"This was not the same for the runs {ids}: {', '.join(names[:5])}{more}. "
        "If the agent reads it, they are not of one experiment."
    )
    return [warning] if names else []


def _changed_files(a: StoredRun, b: StoredRun) -> list[str]:
    """Without those that the nodes write."""
    names = {name for name, _ in a.spec.fingerprints.items() ^ b.spec.fingerprints.items()}
    fired = a.state.fingerprints.keys() & b.state.fingerprints.keys()
    names |= {name for name in fired if a.state.fingerprints[name] != b.state.fingerprints[name]}
    return sorted(names - {*a.state.written_files, *b.state.written_files})


def _facts(run: StoredRun, ignoring: Collection[str]) -> dict[str, Any]:
    left_out = {*CHANGEABLE, *_SELECTING, *_IN_THE_GRAPH, *ignoring}
    settings = {k: v for k, v in (DEFAULTS | run.spec.request).items() if k not in left_out}
    conventions = {f"convention for {name}": value for name, value in run.spec.conventions.items()}
    return settings | conventions | {"split": run.spec.split, "release": run.spec.release}
