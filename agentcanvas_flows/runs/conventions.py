"""The settings of a run that change its task or its scoring, and so are among its conventions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..graph.answers import Judging
from ..graph.plan import Plan
from ..nodes.actions import ACTIONS_PER_QUERY, actions_per_query_in
from ..nodes.base import BaseCanvasNode
from ..nodes.builtin.llm_call import LlmCall
from ..nodes.settings import NodeSettings
from .hashes import content_hash

STEP_BUDGET = "step_budget"
_OF_A_JUDGE = ("template", "system_prompt", "temperature", "max_tokens", "stop", "schema")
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


def of_graphs_judges(plan: Plan) -> dict[str, Any]:
    """Return the model of each judge inside the graph, and a hash of its prompt and settings."""
    judges = []
    for node in Judging(plan).judges:
        profile = LlmCall.profile_of(node.config)
        asked = {name: LlmCall.read_setting(node.config, name) for name in _OF_A_JUDGE}
        model = f"{profile.get('provider')}/{profile.get('model')}" if profile else "no model"
        judges.append(f"{model}, prompt {content_hash(asked)}")
    return {"graph_judge": "; ".join(sorted(judges))} if judges else {}


def of_budget(requested: int | None, of_env: int | None) -> dict[str, int]:
    """Return a budget above the env's. A lower one is no other task: any agent may give up."""
    return {STEP_BUDGET: requested} if requested and of_env and requested > of_env else {}


def of_chunks(declared: Mapping[str, Any], configs: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the nodes' `actions_per_query`, if it replaces one that the env's protocol states."""
    if ACTIONS_PER_QUERY not in declared:
        return {}
    limits = sorted({limit for config in configs if (limit := actions_per_query_in(config))})
    return {ACTIONS_PER_QUERY: limits if len(limits) > 1 else limits[0]} if limits else {}
