"""Whether two runs are of one experiment: its parts, or its seeds."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..evaluation.models import model_changes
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
    # A file that a node writes, or only may read, would not stop a resume either.
    written = {*a.state.written_files, *b.state.written_files}
    found = [
        f"{name} ({first.get(name)!r:.60} and {second.get(name)!r:.60})"
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    hashes = a.spec.fingerprints.items() ^ b.spec.fingerprints.items()
    fired = a.state.fingerprints.keys() & b.state.fingerprints.keys()
    names = {name for name, _ in hashes}
    names |= {name for name in fired if a.state.fingerprints[name] != b.state.fingerprints[name]}
    found += [name for name in sorted(names - written) if not name.startswith(NAMED_FILE)]
    if a.state.loaded is not None and b.state.loaded is not None:
        found += [f"models: {change}" for change in model_changes(a.state.loaded, b.state.loaded)]
    return found


def _facts(run: StoredRun, ignoring: Collection[str]) -> dict[str, Any]:
    left_out = {*CHANGEABLE, *_SELECTING, *_IN_THE_GRAPH, *ignoring}
    settings = {k: v for k, v in (DEFAULTS | run.spec.request).items() if k not in left_out}
    release = run.spec.environment.get("packages", {}).get("agentcanvas-flows")
    conventions = {f"convention for {name}": value for name, value in run.spec.conventions.items()}
    return settings | conventions | {"split": run.spec.split, "release": release}
