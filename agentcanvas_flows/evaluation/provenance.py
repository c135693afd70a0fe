"""What a result depends on, as hashes that a resume or a comparison can check."""

from __future__ import annotations

import json
import os
import platform
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.plan import CODE_TYPES, Plan
from ..llm.profiles import ProfileStore
from ..nodes.builtin.python_code import Code
from ..nodes.catalog import Catalog
from ..paths import BUNDLED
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
        **_of_code(plan, workspaces),
        **_of_state_types(opened.catalog, plan, workspaces),
    }


def _of_state_types(catalog: Catalog, plan: Plan, workspaces: list[Path]) -> dict[str, str]:
    used = {state.type for container in plan.containers for state in container.states.values()}
    return {
        f"nodeset {entry.name}": source_hash(entry.file, workspaces)
        for entry in catalog.nodesets.values()
        if any(kind.state_type in used for kind in entry.instance.get_state_types())
    }


def _code_files(plan: Plan, workspaces: list[Path]) -> list[Path]:
    codes = (Code.of(node.config) for node in plan.nodes if node.type in CODE_TYPES)
    files = sorted({file for code in codes for file in code.files(workspaces)})
    for file in (file for file in files if not file.is_file()):
        raise InputError(
            f"The graph runs code from {file}, which does not exist. To send such a file to "
            "another machine, keep it in the workspace."
        )
    return files


def _of_code(plan: Plan, workspaces: list[Path]) -> dict[str, str]:
    found = {}
    for file in _code_files(plan, workspaces):
        found[f"code {file.parent.name}/{file.name}"] = source_hash(file, workspaces)
        for path in sorted(data_files(file, [*workspaces, file.parent])):
            # A folder that it names, such as "outputs", may hold anything.
            kind = DATA_FILE if path.parent == file.parent else NAMED_FILE
            found[kind + os.path.relpath(path, file.parent)] = file_hash(path)
    return found


def save_sources(folder: Path, plan: Plan, workspaces: list[Path]) -> None:
    """Keep the text of function agents and nodes, and of what they import from beside them."""
    files = _code_files(plan, workspaces)
    texts = {path: text for file in files for path, text in sources(file, workspaces).items()}
    texts = {
        path: text for path, text in texts.items() if not path.is_relative_to(BUNDLED / "nodesets")
    }
    common = os.path.commonpath([path.parent for path in texts]) if texts else ""
    named = {path.relative_to(common): text for path, text in texts.items()}
    for code in (Code.of(node.config) for node in plan.nodes if node.type in CODE_TYPES):
        if code.source and code.name.isidentifier():
            named.setdefault(Path(f"{code.name}.py"), code.source.encode())
    for name, text in named.items():
        (folder / "sources" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "sources" / name).write_bytes(text)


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
    files = _main_files(opened.catalog, {node.type for node in plan.nodes}).values()
    for file in (*files, *_code_files(plan, workspaces)):
        text += b"".join(sources(file, workspaces).values())
    # In JSON, the source of a pickled function has its quotes escaped.
    text = text.replace(b'\\"', b'"')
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
