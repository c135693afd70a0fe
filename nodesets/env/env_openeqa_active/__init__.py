"""Active OpenEQA (Majumdar et al. 2024), by 3D-Mem's rules, in HM3D and in generated houses."""

from __future__ import annotations

from agentcanvas_flows.nodes import BaseCanvasNode

from .environment import Environment
from .nodes import Evaluate, ObserveEgocentric, Reset, StepPose


class ActiveOpenEQANodeSet(Environment):
    name = "env_openeqa_active"
    description = "Explore a house, and answer a question about it in free text."

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in (Reset, ObserveEgocentric, StepPose, Evaluate)]
