"""What differs between two runs: graph, settings, sources and models."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any, Literal, cast

from pydantic import BaseModel

from ..evaluation.provenance import meaning
from ..graph.plan import CODE_TYPES
from ..graph.storage import read_graph
from ..llm.profiles import Profile, storable
from ..runs import inputs
from ..runs.hashes import content_hash
from ..runs.options import OPTIONS, changing
from .stored import StoredRun

Kind = Literal["graph", "settings", "sources", "models"]
Facts = dict[str, Any]
_MAX_LISTED = 20


class Change(BaseModel):
    kind: Kind
    name: str
    # None where the run lacks it.
    a: Any
    b: Any


def changes_between(a: StoredRun, b: StoredRun) -> list[Change]:
    readers: dict[Kind, Callable[[StoredRun], Facts]] = {
        "graph": _graph,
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
    """In Python 1 equals True, but a node may tell them apart."""
    return json.dumps(value, sort_keys=True)


def _graph(run: StoredRun) -> Facts:
    return dict(_graph_facts(meaning(read_graph(run.folder.path / "graph.json").to_dict()), ""))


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
    for name in (name for name, option in OPTIONS.items() if option.bulky):
        if len(settings.get(name) or ()) > _MAX_LISTED:
            settings[name] = f"{len(settings[name]):,} entries, hash {content_hash(settings[name])}"
    return settings | {"step_budget": run.step_budget, "split": run.spec.split}


def _sources(run: StoredRun) -> Facts:
    every = run.state.fingerprints | run.spec.fingerprints
    hashes = {k: v for k, v in every.items() if k not in ("graph", "LLM profiles")}
    machine = run.spec.environment
    versions = {name: machine.get(name) for name in ("python", "git_commit", "git_dirty")}
    hashes |= {f"metrics of {each.function}": each.source_hash for each in run.summary.rescored}
    return hashes | versions | machine.get("packages", {})


def _models(run: StoredRun) -> Facts:
    read = {name: cast(Profile, p) for each in run.inputs for name, p in each.profiles.items()}
    used = run.spec.profiles | read
    profiles = {f"profile {n or '(active)'}": inputs.model_of(storable(p)) for n, p in used.items()}
    served = sorted({name for episode in run.summary.episodes for name in episode.served_models})
    return (run.state.loaded or {}) | profiles | {"answered by": served or None}
