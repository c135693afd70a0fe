"""Finding what changed since a stored run was played: graph, files, profiles or nodesets."""

from __future__ import annotations

import shlex
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..graph.plan import Plan
from ..graph.storage import read_graph
from ..lanes.watch import inputs_now
from ..llm.profiles import current_profiles, storable
from ..runs.earlier import changed_fingerprints
from ..runs.folder import RunFolder
from ..runs.inputs import (
    Inputs,
    are_same_path,
    differences,
    read_inputs,
    some,
)
from ..runs.results import RunSpec
from ..workspace import OpenGraph
from .provenance import code_files, expected_inputs, fingerprints, is_same_graph, meaning
from .request import EvalRequest


async def changes_since(
    folder: RunFolder,
    inputs: list[Inputs],
    opened: OpenGraph,
    plan: Plan,
    roots: list[Path],
    request: EvalRequest,
) -> tuple[list[str], list[str]]:
    """Return what has changed since a run was played, and notices of what cannot be checked."""
    earlier = folder.spec
    now = await inputs_now(expected_inputs(opened, plan, roots, request), inputs)
    store = current_profiles()
    before = [*inputs, Inputs(profiles={n: storable(p) for n, p in earlier.profiles.items()})]
    used = {name for each in before for name in each.profiles}
    now.profiles = {name: storable(store.find(name) or {}) for name in used}
    hashes, changes = fingerprints(opened, plan), []
    if hashes["graph"] != earlier.fingerprints["graph"]:
        then = inputs or [Inputs(places={"out": str(earlier.request.out)})]
        graphs = (read_graph(folder.path / "graph.json"), opened.graph)
        a, b = (meaning(graph.to_dict()) for graph in graphs)
        if not is_same_graph(a, b, partial(are_same_path, of_a=then, of_b=[now])):
            changes.append("graph")
    if names := [each.name for each in differences(before, [now])]:
        changes.append(some(names))
    if earlier.observed:
        return changes + changed_bundle(hashes, earlier), []
    state, code = folder.state(), list(code_files(plan, roots).values())
    changed, unchecked = changed_fingerprints(earlier, state, opened.catalog, plan, roots, code)
    notice = (
        "An earlier release began this run, so its resume could not check that these are the "
        f"same: {some(unchecked)}."
    )
    return changes + changed, [notice] if unchecked else []


def changed_bundle(hashes: dict[str, str], earlier: RunSpec) -> list[str]:
    """Return the bundled nodesets that have changed since a run began."""
    return sorted({name for name, _ in hashes.items() ^ earlier.fingerprints.items()} - {"graph"})


async def refuse_edited_run(
    opened: OpenGraph, plan: Plan, roots: list[Path], request: EvalRequest
) -> None:
    """Raise InputError if the graph is a run's own graph.json, and that run read other files."""
    run_dir = opened.path.parent if opened.path and opened.path.name == "graph.json" else None
    if run_dir is not None and (run_dir / "spec.json").is_file():
        folder, inputs = RunFolder(run_dir), read_inputs(run_dir)
        changes, _ = await changes_since(folder, inputs, opened, plan, roots, request)
        if changes := [name for name in changes if name != "graph"]:
            raise InputError(
                f"{opened.path} would not play what run {run_dir.name} played, because this "
                f"changed: {'; '.join(changes)}. To play the stored files, use: agentcanvas rerun "
                f"{shlex.quote(str(run_dir))}. To play today's, copy graph.json elsewhere."
            )
