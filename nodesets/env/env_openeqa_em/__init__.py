"""OpenEQA's episodic memory (Majumdar et al. 2024): open questions about a recorded walk."""

from __future__ import annotations

from collections.abc import Sequence

from agentcanvas_flows.nodes import BaseCanvasNode, Benchmark

from ..._openeqa import OPENEQA
from .environment import NAME, Environment
from .nodes import NODES


class OpenEQAMemoryNodeSet(Environment):
    name = NAME
    description = "Open questions about the frames of a walk through a house."
    # The one step shows a model up to 50 frames, perhaps on a CPU.
    default_per_step_budget_sec = 600.0

    def own_nodes(self) -> list[BaseCanvasNode]:
        return [node(self) for node in NODES]

    def get_benchmarks(self) -> Sequence[Benchmark]:
        return [OPENEQA]
