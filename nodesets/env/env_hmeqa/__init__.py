"""Embodied question answering on HM-EQA (Ren et al. 2024) and on generated houses."""

from __future__ import annotations

from typing import Any

from agentcanvas_flows.nodes import BaseCanvasNode

from ..._simulator import HABITAT, habitat_python, prepare_backend, uses_habitat
from .environment import Environment
from .nodes import Evaluate, ObserveEgocentric, Reset, StepPose


class HMEQANodeSet(Environment):
    name = "env_hmeqa"
    description = "Four-choice questions about a house."
    # A step of these graphs makes four calls to a vision model, perhaps on a busy CPU.
    default_per_step_budget_sec = 180.0

    @property
    def server_python(self) -> str | None:  # type: ignore[override]
        return habitat_python()

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        return prepare_backend()

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in (Reset, ObserveEgocentric, StepPose, Evaluate)]

    def get_conventions(self) -> dict[str, str]:
        return {"simulator": HABITAT if uses_habitat() else "embedded"}
