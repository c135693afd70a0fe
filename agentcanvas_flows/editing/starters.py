"""What new nodesets and graphs start from: the worked example, or an env's loop."""

from __future__ import annotations

import json
import keyword
import re
from pathlib import Path

from ..agents.env_ports import EnvPorts
from ..agents.wiring import AGENT_ID, env_loop
from ..errors import InputError, suggest
from ..files import read_json
from ..nodes.catalog import Catalog, NodesetEntry
from ..nodes.verbs import ENV_VERBS, verb_of
from ..paths import BUNDLED
from ..workspace import Workspace
from .draft import Draft
from .edits import Add, Arrange, Remove, apply_edit
from .palette import Item
from .raw import Json

_EXAMPLE = "corridor"
_NODESET = BUNDLED / "workspace" / "nodesets" / f"{_EXAMPLE}.py"
_GRAPH = BUNDLED / "workspace" / "graphs" / f"{_EXAMPLE}_walk.json"
_MAX_NAME = 64


def new_nodeset(root: Path, name: str) -> Path:
    # It is a module's name too, and "__" parts it from a node's verb.
    is_plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name)
    if not is_plain or keyword.iskeyword(name) or len(name) > _MAX_NAME:
        raise InputError(
            f"'{name[:80]}' cannot name a nodeset. Use up to {_MAX_NAME} letters, digits and "
            "single underscores, such as my_agent, and no Python keyword."
        )
    catalog = Workspace(root).catalog
    taken = {entry.name: entry.file for entry in catalog.nodesets.values()}
    taken |= {failure.name: failure.file for failure in catalog.failures}
    _refuse_taken("nodeset", name, taken)
    source = _NODESET.read_text().replace(f'"{_EXAMPLE}', f'"{name}')
    return _create(root / "nodesets" / f"{name}.py", source)


def new_graph(root: Path, name: str, nodeset: str | None = None) -> list[Path]:
    """Write a graph, and a nodeset if the workspace has none that fits. Return their files."""
    name = name.removesuffix(".json")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or len(name) > _MAX_NAME - 8:
        raise InputError(
            f"'{name[:80]}' cannot name a graph. Use up to {_MAX_NAME - 8} letters, digits, "
            "underscores and hyphens, such as my_graph."
        )
    space, graph, files = Workspace(root), read_json(_GRAPH), []
    _refuse_taken("graph", name, {path.stem: path for path in space.graph_files().values()})
    nodes = [node for node in graph["nodes"] if node["type"].startswith(f"{_EXAMPLE}__")]
    verbs = [node["type"].removeprefix(_EXAMPLE) for node in nodes]
    fitting = _having(space.catalog, verbs)
    if nodeset is not None and nodeset not in fitting:
        needs = ", ".join(nodeset + verb for verb in verbs)
        raise InputError(
            f"--nodeset {nodeset}: the graph needs {needs}.{suggest(nodeset, fitting)}"
        )
    nodeset = nodeset or (name if name in fitting else next(iter(fitting), None))
    if nodeset is None:
        nodeset = re.sub(r"[_-]+", "_", f"{name}_world")
        files.append(new_nodeset(root, nodeset))
    for node, verb in zip(nodes, verbs, strict=True):
        node["type"] = nodeset + verb
    text = json.dumps(graph | {"name": name}, indent=2) + "\n"
    return [*files, _create(root / "graphs" / f"{name}.json", text)]


def _having(catalog: Catalog, verbs: list[str]) -> list[str]:
    """Return the workspace's nodesets with all these nodes, newest first."""
    own = (entry for entry in catalog.nodesets.values() if not entry.bundled)
    fitting = [entry for entry in own if all(entry.name + verb in entry.tools for verb in verbs)]
    return [entry.name for entry in sorted(fitting, key=lambda e: -e.file.stat().st_mtime)]


def _refuse_taken(noun: str, name: str, taken: dict[str, Path]) -> None:
    """Refuse a name that is taken in any case, since some file systems ignore case."""
    for other in (other for other in taken if other.lower() == name.lower()):
        raise InputError(f"There is a {noun} '{other}' in {taken[other]}. Choose another name.")


def _create(path: Path, text: str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(text)
    except OSError as error:
        fix = "Choose another name, or another --workspace."
        raise InputError(f"{path} cannot be made: {error.strerror}. {fix}") from None
    return path


def envs_with_loops(catalog: Catalog) -> list[str]:
    envs = (entry for entry in catalog.nodesets.values() if entry.is_env)
    return [e.name for e in sorted(envs, key=lambda e: (e.bundled, e.name)) if _has_loop(e)]


def empty_graph(name: str) -> Json:
    return {"name": name, "description": "", "nodes": [], "edges": [], "eval_graph": True}


def ready_loop(name: str, env: str, catalog: Catalog, root: Path) -> Json:
    """Return a function agent's graph, laid out, with a viewer and with a gap for the agent."""
    ports = EnvPorts(catalog, env)
    draft = Draft(env_loop(ports, ports.given, {}, {}).to_dict() | {"name": name})
    for picture in [each for each in ports.given.values() if each.wire_type == "IMAGE"][:1]:
        viewer = Item(kind="node", name="imageViewer")
        apply_edit(draft, Add(item=viewer, source=(picture.node.name, picture.port)), catalog, root)
    for edit in (Arrange(), Remove(nodes=[AGENT_ID])):
        apply_edit(draft, edit, catalog, root)
    return draft.data


def _has_loop(env: NodesetEntry) -> bool:
    return set(map(verb_of, env.tools)) >= set(ENV_VERBS)
