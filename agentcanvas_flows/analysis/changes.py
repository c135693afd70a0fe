"""What differs between two runs: graph, settings, sources and models."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, Literal, cast

from pydantic import BaseModel

from ..evaluation.model_changes import ServedModels, model_changes
from ..evaluation.provenance import is_same_graph, meaning
from ..graph.plan import CODE_TYPES
from ..graph.storage import read_graph
from ..llm.profiles import Profile, storable
from ..runs import inputs
from ..runs.hashes import content_hash
from ..runs.options import BULKY, CHANGEABLE, changing
from .stored import StoredRun

Kind = Literal["graph", "settings", "sources", "models"]
Facts = dict[str, Any]
_MAX_LISTED = 20
_MOST_NAMED = 5


class Change(BaseModel):
    kind: Kind
    name: str
    # None where the run lacks it.
    a: Any
    b: Any


def changes_between(a: StoredRun, b: StoredRun) -> list[Change]:
    readers: dict[Kind, Callable[[StoredRun], Facts]] = {
        "graph": lambda run: dict(_graph_facts(_meaning(run), "")),
        "settings": _settings,
        "sources": _sources,
        "models": _models,
    }
    changes = []
    for kind, facts_of in readers.items():
        first, second = facts_of(a), facts_of(b)
        for name in first | second:
            if _spelled(first.get(name)) != _spelled(second.get(name)):
                changes.append(Change(kind=kind, name=name, a=first.get(name), b=second.get(name)))
    read = inputs.differences(
        a.inputs, b.inputs, same_episodes=a.episodes.keys() == b.episodes.keys()
    )
    # Profiles are among the models.
    files = [each for each in read if not isinstance(each.a, dict)]
    changes += [Change(kind="sources", **each._asdict()) for each in files[:_MAX_LISTED]]
    if more := len(files[_MAX_LISTED:]):
        changes.append(Change(kind="sources", name="further files", a=None, b=more))
    return changes


def _spelled(value: Any) -> str:
    """Return the value as JSON. In Python 1 equals True, but a node may tell them apart."""
    return json.dumps(value, sort_keys=True)


def _meaning(run: StoredRun) -> Facts:
    return meaning(read_graph(run.folder.path / "graph.json").to_dict())


def _graph_facts(graph: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for node in graph.pop("nodes"):
        name = prefix + node.pop("id")
        is_code = node["type"] in CODE_TYPES
        yield f"node {name}", node.pop("type")
        if inner := node.pop("subgraph", None):
            yield from _graph_facts(inner, f"{name}__")
        config = node.pop("config", 0) or {}
        if is_code and isinstance(code := config.pop("python", None), dict):
            yield f"code of {name}", code.get("source") or f"{code.get('file')}:{code.get('name')}"
            if "pickled" in code:
                yield f"hash of {name} with the values that it uses", content_hash(code["pickled"])
        yield from ((f"{name}.{key}", value) for key, value in config.items())
        yield from ((f"{key} of node {name}", value) for key, value in node.items())
    sources: dict[str, list[str]] = {}
    for wire in graph.pop("edges", ()):
        target = f"wires to {prefix}{wire['target']}.{wire.get('targetHandle')}"
        sources.setdefault(target, []).append(f"{wire['source']}.{wire.get('sourceHandle')}")
    yield from ((target, ", ".join(names)) for target, names in sources.items())
    yield from ((prefix + key, value) for key, value in graph.items() if value != [])


def _settings(run: StoredRun) -> Facts:
    settings = run.spec.request.model_dump(exclude=changing("graph", "nothing"))
    for name in BULKY:
        if len(settings.get(name) or ()) > _MAX_LISTED:
            settings[name] = f"{len(settings[name]):,} entries, hash {content_hash(settings[name])}"
    # It also follows from the length of the agent's chunks, which no setting shows.
    settings["actions per query"] = run.summary.actions_per_query
    return settings | {"step_budget": run.spec.step_budget, "split": run.spec.split}


def _sources(run: StoredRun) -> Facts:
    every = run.state.fingerprints | run.spec.fingerprints
    hashes = {k: v for k, v in every.items() if k not in ("graph", "LLM profiles")}
    machine = run.spec.environment
    versions = machine.model_dump(include={"python", "git_commit", "git_dirty"})
    hashes |= {f"metrics of {each.function}": each.source_hash for each in run.summary.rescored}
    return hashes | versions | machine.packages


def _models(run: StoredRun) -> Facts:
    read = {name: cast(Profile, p) for each in run.inputs for name, p in each.profiles.items()}
    used = run.spec.profiles | read
    profiles = {f"profile {n or '(active)'}": inputs.model_of(storable(p)) for n, p in used.items()}
    served = sorted({name for episode in run.summary.episodes for name in episode.served_models})
    return (run.state.loaded or {}) | profiles | {"answered by": served or None}


def differences(a: StoredRun, b: StoredRun, ignoring: Collection[str] = ()) -> list[str]:
    """Return why two runs are not of one experiment, in phrases. `ignoring` names options."""
    first, second = _facts(a, ignoring), _facts(b, ignoring)
    found = [
        f"{name} ({first.get(name)!r:.60} and {second.get(name)!r:.60})"
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    is_same_path = partial(inputs.are_same_path, of_a=a.inputs, of_b=b.inputs)
    found += _changed_sources(a, b, is_same_path)
    found += [each.name for each in inputs.differences(a.inputs, b.inputs)][:_MOST_NAMED]
    if a.state.loaded is not None and b.state.loaded is not None:
        changes = model_changes(a.state.loaded, b.state.loaded, is_same_path)
        found += [f"models: {change}" for change in changes]
    served = ServedModels(a.summary.episodes).mismatches(ServedModels(b.summary.episodes))
    return found + [f"models: {change}" for change in served]


def _changed_sources(a: StoredRun, b: StoredRun, is_same_path: Callable[..., bool]) -> list[str]:
    """Return the names of the fingerprints that differ."""
    names = {name for name, _ in a.spec.fingerprints.items() ^ b.spec.fingerprints.items()}
    fired = a.state.fingerprints.keys() & b.state.fingerprints.keys()
    names |= {name for name in fired if a.state.fingerprints[name] != b.state.fingerprints[name]}
    if "graph" in names and a.inputs and b.inputs:
        names -= {"graph"} if is_same_graph(_meaning(a), _meaning(b), is_same_path) else set()
    return sorted(names - {*a.state.written_files, *b.state.written_files})


def _facts(run: StoredRun, ignoring: Collection[str]) -> Facts:
    left_out = {*CHANGEABLE, *changing("episodes", "graph", "env"), *ignoring}
    settings = run.spec.request.model_dump(exclude=left_out)
    conventions = {f"convention for {name}": value for name, value in run.spec.conventions.items()}
    return settings | conventions | {"split": run.spec.split, "release": run.spec.release}
