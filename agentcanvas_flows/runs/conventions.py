"""The settings of a run that change its task or its scoring, and so are among its conventions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.model import Graph
from ..graph.storage import read_graph
from ..nodes.base import BaseCanvasNode
from ..nodes.catalog import bundled_nodesets
from ..nodes.settings import NodeSettings
from .results import RunSpec

STEP_BUDGET = "step_budget"
# A node's type and config.
Configured = tuple[str, dict[str, Any]]


def of_settings(tools: Mapping[str, BaseCanvasNode], nodes: Iterable[Configured]) -> dict[str, Any]:
    """Return each declared setting that a node changes; a list, if the nodes differ in it."""
    values: dict[str, list[Any]] = defaultdict(list)
    changed: set[str] = set()
    for node_type, config in nodes:
        if isinstance(tool := tools.get(node_type), NodeSettings):
            for name in tool.conventions:
                if (value := tool.read_setting(config, name)) not in values[name]:
                    values[name].append(value)
                if value != tool.read_setting({}, name):
                    changed.add(name)
    return {
        name: sorted(each, key=repr) if len(each) > 1 else each[0]
        for name, each in values.items()
        if name in changed
    }


def of_budget(requested: int | None, of_env: int | None) -> dict[str, int]:
    """Return a budget above the env's. A lower one is no other task: any agent may give up."""
    return {STEP_BUDGET: requested} if requested and of_env and requested > of_env else {}


def of_earlier_run(spec: RunSpec, graph_file: Path) -> dict[str, Any]:
    """Return the conventions that a run had in force, before releases recorded them all."""
    asked = None if spec.loop_budget else spec.request.get("step_budget")
    found: dict[str, Any] = of_budget(asked, spec.env_budget)
    overridden = f"overrides the bundled nodeset '{spec.env_nodeset}'"
    # A run whose graph is lost still opens.
    with suppress(InputError, OSError):
        nodes = [
            n for n in _configured(read_graph(graph_file)) if n[0].startswith(spec.env_nodeset)
        ]
        is_set = any(config for _, config in nodes)
        is_ours = is_set and not any(overridden in notice for notice in spec.notices)
        if is_ours and (env := bundled_nodesets().get(spec.env_nodeset)):
            found |= of_settings(env.tools, nodes)
    return spec.conventions | found


def _configured(graph: Graph) -> Iterable[Configured]:
    for node in graph.nodes:
        yield node.type, node.config
        if node.subgraph is not None:
            yield from _configured(node.subgraph)
