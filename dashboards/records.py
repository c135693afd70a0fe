"""Choosing a stored run: an evaluation, or a single execution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from agentcanvas_flows.analysis.stored import changes_of
from agentcanvas_flows.errors import AgentCanvasError
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.experiments import ExperimentFolder
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.hashes import content_hash
from agentcanvas_flows.runs.options import CHANGEABLE

from .addresses import choose_run
from .places import outputs

SINGLE = "single:"


class _Described(NamedTuple):
    graph_name: str
    changes: str
    changes_but_seed: str
    seed: int
    # A hash of what was asked for, less the seed.
    kind: str
    search_id: str | None


def run_label(folder: RunFolder, with_seed: bool = True) -> str:
    """Return what tells a run apart in a picker: its id, name, graph and overrides."""
    with suppress(OSError, AgentCanvasError):
        run = _described(folder)
        changes = (run.changes if with_seed else run.changes_but_seed)[:200]
        parts = (folder.run_id, folder.labels().name, run.graph_name, changes and f"({changes})")
        return "  ".join(filter(None, parts))
    return f"{folder.run_id}  (unreadable)"


def graph_and_changes(folder: RunFolder) -> tuple[str, str]:
    """Return the name of a run's graph, and what its request changed in that."""
    run = _described(folder)
    return run.graph_name, run.changes


class _Membership(NamedTuple):
    experiment_id: str
    variant: int
    task: int


def _memberships() -> dict[str, _Membership]:
    """Return the place of each run that an experiment lists, by the run's id."""
    found = {}
    for folder in ExperimentFolder.all_in(outputs()):
        with suppress(OSError, AgentCanvasError):
            for entry in folder.record().runs:
                found[entry.run_id] = _Membership(folder.experiment_id, entry.variant, entry.task)
    return found


def experiment_of(run_id: str) -> str | None:
    """Return the id of the stored experiment that made this run, or None."""
    if member := _memberships().get(run_id):
        return member.experiment_id
    # A search's record lists only its held-out runs.
    with suppress(OSError, AgentCanvasError):
        if search_id := _described(RunFolder.find(outputs(), run_id)).search_id:
            return ExperimentFolder.find(outputs(), search_id).experiment_id
    return None


def seed_groups(newest_first: Sequence[RunFolder]) -> list[list[str]]:
    """Return the runs' ids in groups that were asked for alike but for the seed, newest first.

    A run that no experiment lists joins the latest such group that lacks its seed.
    """
    members, groups = _memberships(), []
    latest: dict[object, dict[int, str]] = {}
    for folder in reversed(newest_first):
        try:
            run = _described(folder)
            kind, seed = members.get(folder.run_id, run.kind), run.seed
        except (OSError, AgentCanvasError):
            kind, seed = folder.run_id, 0
        if kind not in latest or seed in latest[kind]:
            latest[kind] = {}
            groups.append(latest[kind])
        latest[kind][seed] = folder.run_id
    return [[group[seed] for seed in sorted(group)] for group in reversed(groups)]


def _described(folder: RunFolder) -> _Described:
    return _read_spec(folder.path, (folder.path / "spec.json").stat().st_mtime_ns)


@lru_cache(maxsize=10_000)
def _read_spec(path: Path, written_ns: int) -> _Described:
    # Remembered, since a spec lists every episode.
    spec = RunFolder(path).spec
    asked = spec.request.model_dump(exclude={*CHANGEABLE, "seed"}, warnings=False)
    kind = content_hash([asked, spec.fingerprints, spec.split, [e.key for e in spec.episodes]])
    changes = changes_of(spec), changes_of(spec, with_seed=False)
    search_id = spec.search.experiment_id if spec.search else None
    return _Described(spec.graph_name, *changes, spec.request.seed, kind, search_id)


def choose_record(on_change: Callable[[], None] | None = None) -> RunFolder | Execution | None:
    # Not from the index, whose check of every episode's file would slow each move of a slider.
    labels = {folder.run_id: run_label(folder) for folder in RunFolder.all_in(outputs())}
    singles = sorted(
        (path.parent.name for path in outputs().glob("runs/*/graph.json")), reverse=True
    )
    labels |= {SINGLE + name: f"{name}  (single run)" for name in singles}
    if not labels:
        st.info("Nothing has run yet. Start an evaluation under Runs, or play a graph under Graph.")
        return None
    chosen = choose_run("Run", "run", labels, ("episode", "step", "node"), on_change)
    if chosen.startswith(SINGLE):
        return Execution(outputs() / "runs" / chosen.removeprefix(SINGLE))
    return RunFolder.find(outputs(), chosen)


def address_of(execution: Execution) -> dict[str, str]:
    """The parameters that open it on the Episode page."""
    if execution.source == "eval":
        return {"run": execution.folder.parents[1].name, "episode": execution.folder.name}
    return {"run": SINGLE + execution.folder.name}
