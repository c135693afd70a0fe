"""What a result depends on, as hashes that a resume or a comparison can check."""

from __future__ import annotations

import json
import platform
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ..graph.plan import Plan
from ..llm.profiles import ProfileStore
from ..nodes.catalog import Catalog
from ..runs.hashes import content_hash, data_files, file_hash, source_hash, sources
from ..version import __version__
from ..workspace import OpenGraph

# These begin the names of the fingerprints that the first release did not take.
DATA_FILE, HOOK_SCRIPT = "file ", "hook script "
# A file that a source names, away from its own folder. It may be data, a cache or a record.
NAMED_FILE = "workspace file "
_PACKAGES = ("prefect", "numpy", "scipy", "numba", "pillow", "torch", "transformers")
_MODEL_KEYS: tuple[str, ...] = ("provider", "model", "base_url", "api_type", "revision")
_MODEL_KEYS += ("params", "omit", "reasoning_effort")
_COSMETIC_KEYS = ("position", "label", "name", "description")
_SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".js", ".mjs", ".rb", ".pl", ".jq", ".awk")


def fingerprints(opened: OpenGraph, plan: Plan, workspaces: list[Path]) -> dict[str, str]:
    """Of all that must be the same on every machine that plays the graph."""
    return {
        "graph": content_hash(meaning(opened.graph.to_dict())),
        "hooks": content_hash([hook.model_dump() for hook in plan.hooks]),
        **of_node_types(opened.catalog, {node.type for node in plan.nodes}, workspaces),
    }


def of_node_types(catalog: Catalog, types: Iterable[str], workspaces: list[Path]) -> dict[str, str]:
    found = {}
    for name, file in sorted(_main_files(catalog, set(types)).items()):
        found[name] = source_hash(file, workspaces)
        for path in sorted(data_files(file, workspaces)):
            root = next((root for root in workspaces if path.is_relative_to(root)), file.parents[1])
            kind = DATA_FILE if path.is_relative_to(file.parent) else NAMED_FILE
            found[kind + path.relative_to(root).as_posix()] = file_hash(path)
    return found


def of_hook_scripts(plan: Plan, workspaces: list[Path]) -> dict[str, str]:
    commands = {hook.command for hook in (*plan.hooks, *(h for n in plan.nodes for h in n.hooks))}
    return {
        HOOK_SCRIPT + name: source_hash(path, workspaces)
        if path.suffix == ".py"
        else file_hash(path)
        for command in sorted(commands)
        for name, path in _scripts(command)
    }


def _scripts(command: str) -> Iterator[tuple[str, Path]]:
    """Not every file that a command names: it may write to some."""
    with suppress(ValueError, OSError):
        words = shlex.split(command)
        for before, word in zip(["", *words], words, strict=False):
            if before == "-c" and word != command:
                yield from _scripts(word)
                continue
            path = Path(word.replace(".", "/") + ".py" if before == "-m" else word).absolute()
            if path.is_file() and (path.suffix in _SCRIPT_ENDINGS or _has_shebang(path)):
                yield word, path


def _has_shebang(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def profiles(opened: OpenGraph, plan: Plan, workspaces: list[Path]) -> dict[str, Any]:
    """The model behind each profile that may be used: the active one, and any that is named."""
    store = ProfileStore.read(workspaces)
    text = json.dumps([node.config for node in plan.nodes], default=str).encode()
    for file in _main_files(opened.catalog, {node.type for node in plan.nodes}).values():
        text += b"".join(sources(file, workspaces).values())
    quoted = (n for n in store.profiles if any(f"{q}{n}{q}".encode() in text for q in "'\""))
    found = {name: store.find(name) for name in ("", *quoted)}
    return {
        name: {key: profile[key] for key in _MODEL_KEYS if key in profile}
        for name, profile in found.items()
        if profile is not None
    }


def _main_files(catalog: Catalog, types: set[str]) -> dict[str, Path]:
    files = {f"nodeset {entry.name}": entry.file for entry in catalog.used_by(types)}
    return files | {f"node {t}": catalog.loose_files[t] for t in types & catalog.loose_files.keys()}


def meaning(graph: dict[str, Any]) -> dict[str, Any]:
    """The graph without what only changes its drawing."""

    def stripped(part: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in part.items() if key not in _COSMETIC_KEYS}
        return kept | ({"subgraph": meaning(kept["subgraph"])} if kept.get("subgraph") else {})

    parts = {key: list(map(stripped, graph.get(key, ()))) for key in ("nodes", "containers")}
    return stripped(graph) | parts


def environment(workspace: Path) -> dict[str, Any]:
    packages = {"agentcanvas-flows": __version__}
    for name in _PACKAGES:
        try:
            packages[name] = version(name)
        except PackageNotFoundError:
            continue
    folder = workspace if workspace.is_dir() else Path.cwd()
    commit = _git(folder, "rev-parse", "HEAD")
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": packages,
        "git_commit": commit,
        "git_dirty": bool(_git(folder, "status", "--porcelain", "-uno")) if commit else None,
    }


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
