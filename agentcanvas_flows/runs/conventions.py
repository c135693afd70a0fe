"""The settings of a run that change its task or its scoring, and so are among its conventions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..nodes.base import BaseCanvasNode
from ..nodes.settings import NodeSettings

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
