"""Whether two runs are of one experiment: its parts, or its seeds."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from ..evaluation.models import ServedModels, model_changes
from ..evaluation.provenance import is_same_graph, meaning
from ..graph.storage import read_graph
from ..runs import inputs
from ..runs.options import CHANGEABLE, changing
from .stored import StoredRun

_MOST_NAMED = 5


def differences(a: StoredRun, b: StoredRun, ignoring: Collection[str] = ()) -> list[str]:
    """What can change a result and differs, a phrase each. `ignoring` names request fields."""
    first, second = _facts(a, ignoring), _facts(b, ignoring)
    found = [
        f"{name} ({first.get(name)!r:.60} and {second.get(name)!r:.60})"
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    found += _changed_sources(a, b)
    found += [each.name for each in inputs.differences(a.inputs, b.inputs)][:_MOST_NAMED]
    if a.state.loaded is not None and b.state.loaded is not None:
        changes = model_changes(a.state.loaded, b.state.loaded, _path_test(a, b))
        found += [f"models: {change}" for change in changes]
    served = ServedModels(a.summary.episodes).mismatches(ServedModels(b.summary.episodes))
    return found + [f"models: {change}" for change in served]


def _path_test(a: StoredRun, b: StoredRun) -> Callable[[str, str], bool]:
    return partial(inputs.are_same_path, of_a=a.inputs, of_b=b.inputs)


def _changed_sources(a: StoredRun, b: StoredRun) -> list[str]:
    """Return the names of the fingerprints that differ."""
    names = {name for name, _ in a.spec.fingerprints.items() ^ b.spec.fingerprints.items()}
    fired = a.state.fingerprints.keys() & b.state.fingerprints.keys()
    names |= {name for name in fired if a.state.fingerprints[name] != b.state.fingerprints[name]}
    if "graph" in names and a.inputs and b.inputs:
        graphs = (meaning(read_graph(run.folder.path / "graph.json").to_dict()) for run in (a, b))
        names -= {"graph"} if is_same_graph(next(graphs), next(graphs), _path_test(a, b)) else set()
    return sorted(names - {*a.state.written_files, *b.state.written_files})


def _facts(run: StoredRun, ignoring: Collection[str]) -> dict[str, Any]:
    left_out = {*CHANGEABLE, *changing("episodes", "graph", "env"), *ignoring}
    settings = run.spec.request.model_dump(exclude=left_out)
    conventions = {f"convention for {name}": value for name, value in run.spec.conventions.items()}
    return settings | conventions | {"split": run.spec.split, "release": run.spec.release}
