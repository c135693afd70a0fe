"""A new graph that holds an env's loop, with room for the agent."""

from __future__ import annotations

from pathlib import Path

from ..agents.env_ports import EnvPorts
from ..agents.wiring import AGENT_ID, env_loop
from ..nodes.catalog import Catalog, NodesetEntry
from ..nodes.verbs import ENV_VERBS, verb_of
from .draft import Draft
from .edits import Add, Arrange, Remove, apply_edit
from .palette import Item
from .raw import Json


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
