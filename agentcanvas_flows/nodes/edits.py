"""`--swap`, `--set`, `--replace` and `--remove`: changing a graph's nodes for one run."""

from __future__ import annotations

import copy
import fnmatch
from typing import TYPE_CHECKING, Any, Mapping

from ..errors import GraphError, InputError, suggest
from ..graph.model import LOOP_ENDS
from .actions import ACTIONS_PER_QUERY, actions_per_query_in
from .importing import module_files
from .settings import NodeSettings

if TYPE_CHECKING:
    from ..graph.model import Graph, NodeDef
    from .catalog import Catalog

# As the KEY of a setting, it gives the node another type, or removes the node if the value is None.
NODE_TYPE = "@type"


class RespeltNumber(float):
    """A number from the command line that was written in another way, such as 1.10 for 1.1."""


def swap_nodesets(graph: Graph, swaps: Mapping[str, str]) -> None:
    # Every swap reads the types as saved, or a=b with b=a would leave a in both places.
    saved = [(node, node.type) for _, node in graph.walk()]
    for old, new in swaps.items():
        found = [(node, kind) for node, kind in saved if kind.startswith(f"{old}__")]
        if not found:
            used = {kind.partition("__")[0] for _, kind in saved if "__" in kind}
            raise InputError(f"--swap: the graph uses no nodeset '{old}'.{suggest(old, used)}")
        for node, kind in found:
            node.type = new + kind[len(old) :]


def in_words(target: str, value: Any) -> str:
    """Return a setting as a label shows it."""
    node_id, _, key = target.rpartition(".")
    if key != NODE_TYPE:
        return f"{target}={value}"
    return f"without {node_id}" if value is None else f"{node_id} as {value}"


def _set_type(graph: Graph, node: NodeDef, node_type: Any, catalog: Catalog) -> None:
    """Give a node another type, with its default settings, or remove it with its wires."""
    flag = f"--remove {node.id}" if node_type is None else f"--replace {node.id}={node_type}"
    if node.type in LOOP_ENDS:
        raise InputError(f"{flag}: it is an end of a loop. Save the variant as a graph instead.")
    if node_type is not None:
        if not isinstance(node_type, str) or node_type in LOOP_ENDS:
            raise InputError(f"{flag}: expected the name of a node type that is no end of a loop.")
        defaults = getattr(catalog.node_class(node_type), "default_config", None)
        node.type, node.config = node_type, copy.deepcopy(dict(defaults or {}))
        node.subgraph, node.is_group = None, False
        node.model_fields_set.difference_update({"subgraph", "is_group"})
        return
    for level in filter(None, [graph, *(each.subgraph for _, each in graph.walk())]):
        if any(each is node for each in level.nodes):
            level.nodes = [each for each in level.nodes if each is not node]
            level.edges = [e for e in level.edges if node.id not in (e.source, e.target)]
            if level.access_grants:
                level.access_grants = [g for g in level.access_grants if g.node_id != node.id]


def set_config(graph: Graph, name: str, catalog: Catalog, target: str, value: Any) -> list[str]:
    """Set "NODE.KEY" in the graph called `name`. Return a notice if it may do nothing."""
    pattern, _, key = target.rpartition(".")
    nodes, notices = dict(graph.walk()), []
    if not pattern or not key:
        raise InputError(f"--set {target}: expected NODE.KEY=VALUE.")
    chosen = ids_matching(pattern, nodes)
    if not chosen:
        asked = in_words(target, value) if key == NODE_TYPE else f"--set {target}"
        fault = f"{asked}: there is no node '{pattern}'.{suggest(pattern, nodes)}"
        raise GraphError(name, [fault])
    if key == NODE_TYPE:
        for node_id in chosen:
            _set_type(graph, nodes[node_id], value, catalog)
        return []
    known = {node_id: _config_keys(catalog, nodes[node_id]) for node_id in chosen}
    taking = [node_id for node_id in chosen if key in known[node_id]]
    if not taking and key == ACTIONS_PER_QUERY:
        try:
            actions_per_query_in({key: value})
        except InputError as error:
            raise GraphError(name, [f"--set {target}: {error}"]) from None
    elif not taking:
        hint = suggest(key, set().union(*known.values()))
        node_class = catalog.node_class(nodes[chosen[0]].type)
        # Only a node that declares all its settings can be known to ignore a key.
        if pattern not in nodes or (node_class and issubclass(node_class, NodeSettings)):
            raise GraphError(name, [f"--set {target}: no such setting '{key}'.{hint}"])
        if not _source_mentions(catalog, nodes[pattern].type, key):
            notices.append(f"--set {target}: the node's source never names '{key}'.{hint}")
    if isinstance(value, RespeltNumber):
        value = float(value)
        if any(_is_text(catalog, nodes[node_id], key) for node_id in taking):
            raise InputError(
                f"--set {target}: this setting is a text, and would become {value!r}. To keep "
                f"it as you wrote it, put it in quotes: '{target}=\"...\"'."
            )
    for node_id in taking or chosen:
        nodes[node_id].config = {**nodes[node_id].config, key: value}
    return notices


def ids_matching(pattern: str, nodes: Mapping[str, NodeDef]) -> list[str]:
    """Return the ids that match. An id with a wildcard's characters names only its own node."""
    return [pattern] if pattern in nodes else fnmatch.filter(nodes, pattern)


def _is_text(catalog: Catalog, node: NodeDef, key: str) -> bool:
    """Say whether a function takes this setting as text. Other nodes' text fields hold numbers."""
    resolve = getattr(catalog.node_class(node.type), "_resolve_ui", None)
    fields = resolve(node.config).config_fields if resolve else ()
    return any(field.name == key and field.field_type == "text" for field in fields)


def _config_keys(catalog: Catalog, node: NodeDef) -> set[str]:
    node_class = catalog.node_class(node.type)
    if node_class is None:
        return set(node.config)
    fields = getattr(node_class.ui_config, "config_fields", ())
    return {*node.config, *(node_class.default_config or ()), *(f.name for f in fields), "hooks"}


def _source_mentions(catalog: Catalog, node_type: str, key: str) -> bool:
    file = catalog.main_file(node_type)
    if file is None:
        return False
    files = module_files(file)
    return any(
        quote + key + quote in f.read_text(errors="replace") for f in files for quote in "'\""
    )
