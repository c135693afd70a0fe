"""Reading what releases 0.1 and 0.2 stored. The index has its migrations beside it."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.plan import Plan
from ..graph.storage import read_graph
from ..nodes.catalog import Catalog, bundled_nodesets
from .conventions import of_budget, of_settings
from .hashes import SMALL_FILE_BYTES, content_hash, source_hash
from .results import RunSpec, RunState

# The graph and the profiles are stored whole, and "hooks" covers those of the workspace.
_CHECKED_ELSEWHERE = ("graph", "LLM profiles", "workspace hooks")


def upgrade_spec(spec: RunSpec, graph_file: Path) -> None:
    """Add what a run under rules 1 had in force, but did not record."""
    if "allow_node_errors" not in spec.request.model_fields_set:
        spec.request.allow_node_errors = True
    spec.conventions |= of_budget(spec.loop_budget or spec.request.step_budget, spec.env_budget)
    overridden = f"overrides the bundled nodeset '{spec.env_nodeset}'"
    if not any(overridden in notice for notice in spec.notices):
        spec.conventions |= stored_settings(spec.env_nodeset, graph_file)


def stored_settings(env_nodeset: str, graph_file: Path) -> dict[str, Any]:
    """Return the settings by which a stored graph may change the task of a bundled env."""
    # A run whose graph is lost still opens.
    with suppress(InputError, OSError):
        every = (node for _, node in read_graph(graph_file).walk())
        nodes = [(n.type, n.config) for n in every if n.type.startswith(env_nodeset)]
        is_set = any(config for _, config in nodes)
        if is_set and (env := bundled_nodesets().get(env_nodeset)):
            return of_settings(env.tools, nodes)
    return {}


def changed_fingerprints(
    spec: RunSpec,
    state: RunState,
    catalog: Catalog,
    plan: Plan,
    roots: list[Path],
    code: list[Path],
) -> tuple[list[str], list[str]]:
    """Return the names of the fingerprints that differ, and apart from them the bundled nodesets'.

    Those releases stored them in place of inputs.jsonl. `code` lists the plan's functions' files.
    A bundled nodeset changes with the upgrade itself, which must not keep a run from resuming.
    """
    modules = {f"nodeset {name}": entry.file for name, entry in catalog.nodesets.items()}
    modules |= {f"node {node_type}": file for node_type, file in catalog.loose_files.items()}
    bases = [*roots, *(file.parent for file in code), *(f.parents[1] for f in modules.values())]

    def hashes_now(name: str) -> list[str]:
        kind, _, rest = name.removeprefix("workspace ").removeprefix("hook ").partition(" ")
        if kind == "hooks":
            return [content_hash([hook.model_dump() for hook in plan.hooks])]
        if kind == "code":
            return [source_hash(file, roots) for file in code if file.name == Path(rest).name]
        if kind == "script":
            files = [Path(rest), Path(rest.replace(".", "/") + ".py")]
            found = [file.absolute() for file in files if file.is_file()]
            return [source_hash(f, roots) if f.suffix == ".py" else _file_hash(f) for f in found]
        if kind == "file":
            return [_file_hash(base / rest) for base in bases if (base / rest).is_file()]
        return [source_hash(modules[name], roots)] if name in modules else []

    changed = [
        name
        for name, digest in sorted((state.fingerprints | spec.fingerprints).items())
        if name not in (*_CHECKED_ELSEWHERE, *state.written_files)
        and digest not in hashes_now(name)
    ]
    bundled = {f"nodeset {name}" for name, entry in catalog.nodesets.items() if entry.bundled}
    return [n for n in changed if n not in bundled], [n for n in changed if n in bundled]


def _file_hash(file: Path) -> str:
    if (size := file.stat().st_size) > SMALL_FILE_BYTES:
        return f"{size} bytes"
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
