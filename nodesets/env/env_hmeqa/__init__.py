"""Embodied question answering on HM-EQA (Ren et al. 2024) and on generated houses."""

from __future__ import annotations

from agentcanvas_flows.nodes import BaseCanvasNode

from ..._simulator import HABITAT, uses_habitat
from .environment import Environment
from .nodes import Evaluate, ObserveEgocentric, Reset, StepPose


class HMEQANodeSet(Environment):
    name = "env_hmeqa"
    description = "Four-choice questions about a house."

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in (Reset, ObserveEgocentric, StepPose, Evaluate)]

    def get_conventions(self) -> dict[str, str]:
        return {"simulator": HABITAT if uses_habitat() else "embedded"}
