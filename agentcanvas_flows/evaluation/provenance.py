"""What a result depends on, as hashes that a resume or a comparison can check."""

from __future__ import annotations

import ast
import hashlib
import json
import platform
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from .. import __version__
from ..graph.display import to_plain
from ..graph.plan import Plan
from ..llm.profiles import ProfileStore
from ..nodes.importing import BUNDLED_PACKAGE, module_files
from ..paths import BUNDLED
from ..workspace import OpenGraph

_PACKAGES = ("prefect", "numpy", "scipy", "numba", "pillow", "trimesh", "torch", "transformers")
_MODEL_KEYS = ("provider", "model", "base_url", "api_type", "revision")
_COSMETIC_KEYS = ("position", "label", "name", "description")


def content_hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=_whole).encode()).hexdigest()[
        :16
    ]


def _whole(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else to_plain(value)


def fingerprints(opened: OpenGraph, plan: Plan, workspaces: list[Path]) -> dict[str, str]:
    sources = _main_files(opened, plan)
    return {
        "graph": content_hash(meaning(opened.graph.to_dict())),
        "hooks": content_hash([hook.model_dump() for hook in plan.hooks]),
        **{name: source_hash(file, workspaces) for name, file in sorted(sources.items())},
    }


def profiles(opened: OpenGraph, plan: Plan, workspaces: list[Path]) -> dict[str, Any]:
    """The model behind each profile that may be used: the active one, and any that is named."""
    store = ProfileStore.read(workspaces)
    text = json.dumps([node.config for node in plan.nodes], default=str).encode()
    for file in _main_files(opened, plan).values():
        text += b"".join(_sources(file, workspaces).values())
    quoted = (n for n in store.profiles if any(f"{q}{n}{q}".encode() in text for q in "'\""))
    found = {name: store.find(name) for name in ("", *quoted)}
    return {
        name: {key: profile[key] for key in _MODEL_KEYS if key in profile}
        for name, profile in found.items()
        if profile is not None
    }


def _main_files(opened: OpenGraph, plan: Plan) -> dict[str, Path]:
    catalog, types = opened.catalog, {node.type for node in plan.nodes}
    files = {f"nodeset {entry.name}": entry.file for entry in catalog.used_by(types)}
    return files | {f"node {t}": catalog.loose_files[t] for t in types & catalog.loose_files.keys()}


def meaning(graph: dict[str, Any]) -> dict[str, Any]:
    """The graph without what only changes its drawing."""

    def stripped(part: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in part.items() if key not in _COSMETIC_KEYS}
        return kept | ({"subgraph": meaning(kept["subgraph"])} if kept.get("subgraph") else {})

    parts = {key: list(map(stripped, graph.get(key, ()))) for key in ("nodes", "containers")}
    return stripped(graph) | parts


def source_hash(file: Path, workspaces: list[Path]) -> str:
    texts = _sources(file, workspaces).values()
    return content_hash(sorted(hashlib.sha256(text).hexdigest() for text in texts))


def _sources(file: Path, workspaces: list[Path]) -> dict[Path, bytes]:
    """A module, its package, and what they import from the workspace or the bundle."""
    pending = module_files(file)
    seen: dict[Path, bytes] = {}
    while pending:
        path = pending.pop()
        if path not in seen:
            seen[path] = path.read_bytes().replace(b"\r\n", b"\n")
            pending += _local_imports(path, seen[path], workspaces)
    return seen


@lru_cache(maxsize=1024)
def _import_statements(source: bytes) -> list[ast.AST]:
    try:
        statements = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    return [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]


def _local_imports(file: Path, source: bytes, workspaces: list[Path]) -> Iterator[Path]:
    roots = [("workspace.", root) for root in workspaces] + [("", r.parent) for r in workspaces]
    roots += [(f"{BUNDLED_PACKAGE}.", BUNDLED / "nodesets"), ("", file.parent)]
    for statement in _import_statements(source):
        places = roots
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module = statement.module or ""
            names = [module, *(f"{module}.{alias.name}".lstrip(".") for alias in statement.names)]
            if statement.level:
                places = [("", file.parents[min(statement.level, len(file.parents)) - 1])]
        else:
            continue
        for name in (n for n in names if not n.startswith("agentcanvas_flows.nodes.")):
            for prefix, root in (place for place in places if name.startswith(place[0])):
                stem = root.joinpath(*name.removeprefix(prefix).split("."))
                if not stem.is_relative_to(Path(__file__).parents[1]) or "_bundled" in stem.parts:
                    found = (stem.parent / f"{stem.name}.py", stem / "__init__.py")
                    yield from (path for path in found if path.is_file())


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
