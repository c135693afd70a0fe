"""Any Gymnasium env. Episode i is the env's seed i."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode

from .environment import Environment
from .making import MakeArguments, import_gymnasium
from .nodes import Render, Reset, Simulator, Step, StepControl


class GymNodeSet(Environment):
    name = "env_gym"
    description = "Any Gymnasium env, named on the reset node. Episode i is its seed i."

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in (Reset, Step, StepControl, Render, Simulator)]

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        renders = any(node_type == Render.node_type for node_type, _ in nodes)
        return self.open(_recipe(nodes), renders)

    async def check_episodes(
        self, split: str, indices: list[int], nodes: list[tuple[str, dict[str, Any]]] | None = None
    ) -> dict[str, Any] | None:
        """Runs on different envs have the same episode ids, so the conventions tell them apart."""
        import_gymnasium()
        return None if nodes is None else _recipe(nodes).conventions()


def _recipe(nodes: list[tuple[str, dict[str, Any]]]) -> MakeArguments:
    return MakeArguments.of([config for node_type, config in nodes if node_type == Reset.node_type])
