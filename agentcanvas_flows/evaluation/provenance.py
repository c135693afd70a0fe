"""What is known of a run before it plays: its graph, its code, its profiles and its machine.

The rest of what it depends on is observed as it plays; see `reads` and `runs.inputs`.
"""

from __future__ import annotations

import json
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.plan import CODE_TYPES, Plan
from ..lanes.watch import Expected
from ..llm.profiles import current_profiles, storable
from ..nodes.builtin.python_code import KEY, Code
from ..nodes.catalog import Catalog, NodesetEntry
from ..paths import cache_dir
from ..reads import Scope, is_cache, is_script, version_of
from ..runs.hashes import content_hash, source_hash, sources
from ..runs.results import Machine
from ..version import __version__
from ..workspace import OpenGraph
from .request import EvalRequest

_PACKAGES = ("prefect", "numpy", "scipy", "numba", "pillow", "torch", "transformers")
_COSMETIC_KEYS = ("position", "label", "name", "description", "seen_ports")


def fingerprints(opened: OpenGraph, plan: Plan) -> dict[str, str]:
    """Return the hashes of the graph and of the bundled nodesets that it uses."""
    bundled = (entry for entry in _nodesets(opened.catalog, plan) if entry.bundled)
    return {
        "graph": content_hash(meaning(opened.graph.to_dict())),
        **{f"nodeset {entry.name}": source_hash(entry.file, []) for entry in bundled},
    }


def _nodesets(catalog: Catalog, plan: Plan) -> list[NodesetEntry]:
    """Return those whose nodes or state types the graph uses."""
    states = {state.type for container in plan.containers for state in container.states.values()}
    return catalog.used_by({node.type for node in plan.nodes}) + [
        entry
        for entry in catalog.nodesets.values()
        if any(kind.state_type in states for kind in entry.instance.get_state_types())
    ]


def node_files(catalog: Catalog, plan: Plan) -> set[Path]:
    """Return the workspace's files that define the graph's nodesets and loose nodes."""
    loose = {catalog.loose_files.get(node.type) for node in plan.nodes}
    return {e.file for e in _nodesets(catalog, plan) if not e.bundled} | set(filter(None, loose))


def code_files(plan: Plan, workspaces: list[Path]) -> dict[str, Path]:
    """Return the files of function agents and nodes, by the text that the graph has for each."""
    found: dict[str, Path] = {}
    for code in _codes(plan):
        found |= zip(
            [code.file] if code.file else code.imports, code.files(workspaces), strict=True
        )
    for file in (file for file in found.values() if not file.is_file()):
        raise InputError(
            f"The graph runs code from {file}, which does not exist. To send such a file to "
            "another machine, keep it in the workspace."
        )
    return found


def _codes(plan: Plan) -> list[Code]:
    return [Code.of(node.config) for node in plan.nodes if node.type in CODE_TYPES]


def expected_inputs(
    opened: OpenGraph, plan: Plan, roots: list[Path], request: EvalRequest
) -> Expected:
    """Return the run's folders, its code, and the files that its settings name."""
    code = code_files(plan, roots)
    places = {"cwd": Path.cwd(), "workspace": roots[-1], "out": request.out, "data": request.data}
    places |= {"overlay": roots[0]} if len(roots) > 1 else {}
    places |= {f"code {n}": file.parent for n, file in enumerate(code.values())}
    places |= {f"import path {n}": folder for n, folder in enumerate(import_path())}
    expected = Expected({role: str(place) for role, place in places.items() if place})
    expected.code = sorted(map(str, {*code.values(), *node_files(opened.catalog, plan)}))
    expected.unwatched = [str(root / "profiles.json") for root in roots]

    bases = [Path.cwd(), *roots, *(file.parent for file in code.values())]
    bases += [Path(request.data)] if request.data else []
    settings = [{k: v for k, v in node.config.items() if k != KEY} for node in plan.nodes]
    models = [profile["model"] for profile in profiles(plan).values()]
    for text in texts_in([settings, request.selectors, request.episode_selectors, models]):
        found = (os.path.abspath(base / os.path.expanduser(text)) for base in bases)  # noqa: PTH100, PTH111
        path = next(filter(os.path.exists, found), None) if text.strip("./") else None
        if path and _may_be_input(path, expected.places):
            expected.named[text] = path
    unobserved = [*_hook_scripts(plan, roots), *(root / "hooks.json" for root in roots)]
    expected.named |= {str(path): str(path) for path in unobserved}
    expected.named |= {text: str(file) for text, file in code.items()}
    return expected


def _may_be_input(path: str, places: dict[str, str]) -> bool:
    """Return False for a device, a cache's file, and a folder to look in or to write to."""
    if not Path(path).is_dir():
        is_other = path.startswith(("/proc/", "/sys/")) or is_cache(str(Path(path).parent))
        return version_of(path) is not None and not is_other
    within = [places.get(role, "") for role in ("cwd", "workspace", "out", "data")]
    within += [str(Path.home()), tempfile.gettempdir(), str(cache_dir()), "/dev/shm"]
    return not any(Path(place).is_relative_to(path) for place in within)


def import_path() -> list[str]:
    """Return the folders of PYTHONPATH."""
    stated = os.environ.get("PYTHONPATH")
    return [str(Path(folder).resolve()) for folder in stated.split(os.pathsep)] if stated else []


def texts_in(data: Any) -> Iterator[str]:
    """Yield the strings among the values of JSON data."""
    if isinstance(data, str) and "\0" not in data:
        yield data
    elif isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from texts_in(value)


def with_texts(data: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of JSON data with each string among its values changed."""
    if isinstance(data, dict):
        return {key: with_texts(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_texts(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def _hook_scripts(plan: Plan, workspaces: list[Path]) -> Iterator[Path]:
    for hook in (*plan.hooks, *(hook for node in plan.nodes for hook in node.hooks)):
        for script in _scripts(hook.command):
            yield from sources(script, workspaces) if script.suffix == ".py" else [script]


def _scripts(command: str) -> Iterator[Path]:
    """Yield the user's programs that a command names. It may write to its other files."""
    with suppress(ValueError):
        words = shlex.split(command)
        for before, word in zip(["", *words], words, strict=False):
            path = os.path.abspath(word.replace(".", "/") + ".py" if before == "-m" else word)  # noqa: PTH100
            if before == "-c" and word != command:
                yield from _scripts(word)
            elif is_script(path) and path in Scope([], run_folder="/dev"):
                yield Path(path)


def profiles(plan: Plan) -> dict[str, dict[str, Any]]:
    """Return the active LLM profile and those that settings name, without their keys."""
    store = current_profiles()
    named = sorted(filter(store.defined, set(texts_in([node.config for node in plan.nodes]))))
    return {name: storable(found) for name in ("", *named) if (found := store.find(name))}


def pickled_sources(plan: Plan) -> dict[str, bytes]:
    """Return the text of the functions that the graph holds itself, by a file name for each."""
    codes = (code for code in _codes(plan) if code.source and code.name.isidentifier())
    return {f"{code.name}.py": code.source.encode() for code in codes}


def is_same_graph(a: Any, b: Any, is_same_path: Callable[[str, str], bool]) -> bool:
    """Return whether the `meaning` of two graphs differs only in where their files are."""
    if isinstance(a, dict) and isinstance(b, dict):
        # Which modules a function finds on its search path is observed.
        keys = (a.keys() | b.keys()) - ({"search_path"} if "format" in a else set())
        return all(k in a and k in b and is_same_graph(a[k], b[k], is_same_path) for k in keys)
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return all(is_same_graph(*pair, is_same_path) for pair in zip(a, b, strict=True))
    if isinstance(a, str) and isinstance(b, str):
        return a == b or is_same_path(a, b)
    return json.dumps(a) == json.dumps(b)


def meaning(graph: dict[str, Any]) -> dict[str, Any]:
    """Return the graph without what only changes its drawing."""

    def stripped(part: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in part.items() if key not in _COSMETIC_KEYS}
        return kept | ({"subgraph": meaning(kept["subgraph"])} if kept.get("subgraph") else {})

    parts = {key: list(map(stripped, graph.get(key, ()))) for key in ("nodes", "containers")}
    return stripped(graph) | parts


def versions() -> Machine:
    """Return the versions of Python, the system and the main packages."""
    machine = Machine(python=platform.python_version(), platform=platform.platform())
    machine.packages = {"agentcanvas-flows": __version__}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            machine.packages[name] = version(name)
    return machine


def environment(workspace: Path) -> Machine:
    """Return the versions, and the state of the workspace's repository."""
    machine, folder = versions(), workspace if workspace.is_dir() else Path.cwd()
    if commit := _git(folder, "rev-parse", "HEAD"):
        machine.git_commit = commit
        machine.git_dirty = bool(_git(folder, "status", "--porcelain", "-uno"))
    return machine


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
